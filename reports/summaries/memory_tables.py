"""What fills HBM at the peak, buffer by buffer."""

from hlosim.hlo.support.units import bytes_text
from hlosim.reports.summaries.cells import bytes_cell, count_cell, seconds_cell
from hlosim.reports.summaries.summary import Table
from hlosim.sim.analysis.memory import Memory
from hlosim.sim.analysis.padding import PaddedArrays
from hlosim.sim.result import Result

_NOTABLE_PADDING_SHARE = 0.05
_LEAST_PADDING_BYTES = 2**20


def memory_tables(memory: Memory) -> list[Table]:
    tables = _idle_gathers(memory), _padding(memory), _peak_buffers(memory)
    return [table for table in tables if table.rows]


def few_buffers(memory: Memory) -> Table:
    return _peak_buffers(memory).only("Largest at the peak", "Shape", "Bytes", "Source")


def padding_lines(result: Result) -> list[str]:
    """Name the worst padding and its cure, if padding is a notable part of the peak."""
    memory = result.memory
    least = max(_NOTABLE_PADDING_SHARE * result.peak_memory_bytes, _LEAST_PADDING_BYTES)
    if not memory.padded or memory.padding_bytes < least:
        return []
    worst = memory.padded[0]
    return [
        f"Tile padding wastes {bytes_text(memory.padding_bytes)} of the peak, most in "
        f"`{worst.name}`, {worst.shape}, whose {_stretch(worst)}. {_cure(worst)}."
    ]


def _stretch(padded: PaddedArrays) -> str:
    return f"dimension {padded.dimension} grows from {padded.size:,} to {padded.padded_size:,}"


def _cure(padded: PaddedArrays) -> str:
    return f"Make that a multiple of {padded.tile_size}, or merge it with another by a reshape"


def _padding(memory: Memory) -> Table:
    rows = [
        [
            arrays.name,
            arrays.shape,
            count_cell(arrays.count),
            bytes_cell(arrays.padding_bytes),
            _stretch(arrays),
            _cure(arrays),
            arrays.source,
        ]
        for arrays in memory.padded
        if arrays.padding_bytes >= _LEAST_PADDING_BYTES
    ]
    headers = ["Padded at the peak", "Shape", "Count", "Wasted", "Why", "Cure", "Source"]
    caption = "A TPU stores whole tiles of an array's two innermost dimensions."
    return Table(headers, rows, caption=caption)


def _idle_gathers(memory: Memory) -> Table:
    rows = [
        [row.name, bytes_cell(row.bytes), seconds_cell(row.idle_seconds), row.next_use, row.source]
        for row in memory.idle_gathers
    ]
    caption = (
        f"{bytes_text(memory.idle_gather_bytes)} of gathered weights sit unused at the peak. "
        "Gathering them later, or again, would free that memory there."
    )
    headers = ["Idle at the peak", "Bytes", "Idle for", "Next use", "Source"]
    return Table(headers, rows, caption=caption)


def _peak_buffers(memory: Memory) -> Table:
    rows = [
        [
            buffer.name,
            bytes_cell(buffer.bytes),
            buffer.shape,
            buffer.kind,
            bytes_cell(buffer.padding_bytes),
            "" if buffer.live_seconds is None else seconds_cell(buffer.live_seconds),
            buffer.until,
            buffer.source,
            buffer.op_name,
        ]
        for buffer in memory.peak_buffers
    ]
    headers = ["Largest at the peak", "Bytes", "Shape", "Kind", "Padding", "Lifetime"]
    caption = "Bytes include padding. In a loop, a lifetime is that of the first iteration."
    return Table([*headers, "Last reader", "Source", "op_name"], rows, caption=caption)
