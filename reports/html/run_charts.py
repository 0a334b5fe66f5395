"""The timeline and the memory curve of a run, as shapes for the page to draw.

Places are percentages of the plot, which stretches with the window while its labels do not.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from hlosim.hlo.units import bytes_text, seconds_text
from hlosim.sim.analysis.memory_curve import Level, memory_curve
from hlosim.sim.analysis.schedule_times import slowest_recorded
from hlosim.sim.engine.timeline import Span, Stream
from hlosim.sim.lowering.steps import PICOSECONDS, picoseconds
from hlosim.sim.result import Result

_SLICES = 600
"""The number of slices of the time axis. Anything narrower is merged, to keep the page small."""
_LANES: dict[Stream, str] = {
    "compute": "Compute",
    "communication": "Transfers",
    "waiting": "Exposed",
    "copies": "Copies",
}
_HEADROOM = 1.15


class Bar(NamedTuple):
    """A rectangle of a chart, with the text that hovering over it shows."""

    left: float
    width: float
    tip: str
    share: float = 1
    """How much of its time or height is filled."""
    style: str = ""


class AxisLabel(NamedTuple):
    """A label at a place along an axis."""

    at: float
    text: str


@dataclass(frozen=True)
class Streams:
    """The timeline chart, which has a lane of bars for each stream."""

    lanes: dict[str, list[Bar]]
    ticks: list[AxisLabel]
    caption: str


@dataclass(frozen=True)
class Curve:
    """The chart of HBM in use over time."""

    bars: list[Bar]
    ticks: list[AxisLabel]
    sizes: list[AxisLabel]
    """The labels of the vertical axis. Their places are heights, as for `limit` and `peak`."""
    limit: AxisLabel
    peak: AxisLabel
    peak_left: float | None
    caption: str


def slowest_curve(result: Result, most_levels: int) -> list[Level]:
    if not result.timelines:
        return []
    peak = None
    if result.memory.peak_seconds is not None:
        instant = picoseconds(result.memory.peak_seconds)
        peak = Level(instant, instant, result.peak_memory_bytes)
    return memory_curve(slowest_recorded(result.timelines), most_levels, peak)


def streams_chart(result: Result) -> Streams | None:
    if not result.timelines or not (timeline := slowest_recorded(result.timelines)).spans:
        return None
    by_stream: dict[Stream, list[Span]] = defaultdict(list)
    for span in timeline.spans:
        by_stream[span.track].append(span)
    repeats = _bars(by_stream["repeats"], timeline.end, "repeats")
    lanes = {
        label: _bars(by_stream[stream], timeline.end, stream) + repeats
        for stream, label in _LANES.items()
        if by_stream[stream]
    }
    caption = f"Device {timeline.first_device}, the slowest"
    if timeline.end < result.timelines[0].end:
        caption += " of those that were recorded"
    caption += ". Exposed is where it waits for a transfer. A paler bar is partly idle."
    if repeats:
        caption += " Grey stands for iterations that repeat the one before."
    if timeline.is_truncated:
        caption += " There were too many events to record the rest."
    return Streams(lanes, _time_ticks(timeline.end), caption)


def memory_chart(result: Result) -> Curve | None:
    if not (levels := slowest_curve(result, 2 * _SLICES)):
        return None
    timeline = slowest_recorded(result.timelines)
    end, peak = timeline.end, result.peak_memory_bytes
    capacity = result.memory_capacity_bytes
    # A limit far above would flatten the curve into a line.
    shows_limit = capacity <= 4 * peak
    top = _HEADROOM * (max(peak, capacity) if shows_limit else max(peak, 1))
    bars = [
        Bar(
            100 * each.start / end,
            100 * (each.end - each.start) / end,
            _level_tip(each),
            each.bytes / top,
            "repeats" if each.is_ceiling else "over" if each.bytes > capacity else "memory",
        )
        for each in levels
    ]
    unit = 1024 ** int(math.log(top, 1024))
    when = result.memory.peak_seconds
    caption = f"The peak is at {result.memory.peak_at}"
    caption += f", after {seconds_text(when)}." if when is not None else "."
    if idle := result.memory.idle_gather_bytes:
        caption += f" Of it, {bytes_text(idle)} is gathered weights that sit idle."
    if any(each.is_ceiling for each in levels):
        caption += " Grey is the highest point of iterations that were not followed one by one."
    if timeline.is_truncated:
        caption += " There were too many events to record the rest."
    elif max(each.bytes for each in levels) < peak:
        caption += " This device does not run that instruction, but memory is set aside for it."
    return Curve(
        bars,
        _time_ticks(end),
        [AxisLabel(100 * n * unit / top, bytes_text(n * unit)) for n in _round_numbers(top / unit)],
        AxisLabel(
            100 * capacity / top if shows_limit else 100,
            f"HBM limit {bytes_text(capacity)}{'' if shows_limit else ', far above'}",
        ),
        AxisLabel(100 * peak / top, f"peak {bytes_text(peak)}"),
        None if when is None else 100 * picoseconds(when) / end,
        caption,
    )


def _level_tip(level: Level) -> str:
    tip = f"{bytes_text(level.bytes)} from {_time(level.start)}"
    return f"at most {tip}" if level.is_ceiling else tip


def _bars(spans: list[Span], end: int, style: str) -> list[Bar]:
    width, bars = end / _SLICES, []
    narrow: dict[int, list[Span]] = defaultdict(list)
    for span in spans:
        if (length := span.end - span.start) < width:
            narrow[int(span.start / width)].append(span)
        else:
            tip = f"{span.name}: {_time(length)}"
            bars.append(Bar(100 * span.start / end, 100 * length / end, tip, 1, style))
    for group in narrow.values():
        first, last = min(each.start for each in group), max(each.end for each in group)
        busy = sum(each.end - each.start for each in group)
        longest = max(group, key=lambda each: each.end - each.start)
        more = f" and {len(group) - 1:,} more" if len(group) > 1 else ""
        tip, share = f"{longest.name}{more}: {_time(busy)}", min(busy / (last - first), 1)
        bars.append(Bar(100 * first / end, 100 * (last - first) / end, tip, share, style))
    return bars


def _time(duration: float) -> str:
    return seconds_text(duration / PICOSECONDS)


def _time_ticks(end: int) -> list[AxisLabel]:
    return [AxisLabel(100 * each / end, _time(each)) for each in _round_numbers(end)]


def _round_numbers(top: float) -> list[float]:
    """Choose up to five ticks from 0, none so near the top that its label would not fit."""
    from matplotlib.ticker import MaxNLocator  # slow to import, and only a page needs it

    ticks = MaxNLocator(nbins=5, steps=[1, 2, 5, 10]).tick_values(0, top)
    return [float(each) for each in ticks if 0 <= each <= 0.92 * top]
