"""What fills HBM at the peak, buffer by buffer."""

from hlosim.hlo.units import bytes_text, seconds_text
from hlosim.reports.summaries.summary import Table
from hlosim.sim.analysis.memory import Memory


def memory_tables(memory: Memory) -> list[Table]:
    return [each for each in (_idle_gathers(memory), _peak_buffers(memory)) if each.rows]


def _idle_gathers(memory: Memory) -> Table:
    rows = [
        [
            each.name,
            bytes_text(each.bytes),
            seconds_text(each.idle_seconds),
            each.next_use,
            each.source,
        ]
        for each in memory.idle_gathers
    ]
    caption = (
        f"{bytes_text(memory.idle_gather_bytes)} of gathered weights sit unused at the peak. "
        "Gathering them later, or again, would free that memory there."
    )
    headers = ["Idle at the peak", "Bytes", "Idle for", "Next use", "Source"]
    return Table(headers, rows, range(1, 3), caption=caption)


def _peak_buffers(memory: Memory) -> Table:
    rows = [
        [
            each.name,
            each.shape,
            each.kind,
            bytes_text(each.bytes),
            bytes_text(each.padding_bytes),
            "" if each.live_seconds is None else seconds_text(each.live_seconds),
            each.until,
            each.source,
            each.op_name,
        ]
        for each in memory.peak_buffers
    ]
    headers = ["Largest at the peak", "Shape", "Kind", "Bytes", "Padding", "Lifetime"]
    caption = "Bytes include padding. In a loop, a lifetime is that of the first iteration."
    return Table([*headers, "Last reader", "Source", "op_name"], rows, range(3, 6), caption=caption)
