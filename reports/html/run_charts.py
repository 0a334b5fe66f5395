"""The memory curve of a run, as shapes for the page to draw.

Places are percentages of the plot, which stretches with the window while its labels do not.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.sim.analysis.memory_curve import Level, memory_curve
from hlosim.sim.analysis.schedule_times import slowest_recorded
from hlosim.sim.lowering.steps import PICOSECONDS, picoseconds
from hlosim.sim.result import Result

_MOST_LEVELS = 1200
"""Narrower steps of the curve are merged, to keep the page small."""
_ROOM_ABOVE = 1.15


class Bar(NamedTuple):
    """A rectangle of a chart, with the text that hovering over it shows."""

    left: float
    width: float
    tip: str
    share: float = 1
    """How much of the chart's height it fills."""
    style: str = ""


class AxisLabel(NamedTuple):
    """A label at a place along an axis."""

    at: float
    text: str


@dataclass(frozen=True)
class Curve:
    """The chart of HBM in use over time."""

    bars: list[Bar]
    ticks: list[AxisLabel]
    sizes: list[AxisLabel]
    """The labels of the vertical axis. Their places are heights, as for `lines` and `peak`."""
    lines: dict[str, AxisLabel]
    """The limit and the start of the headroom, by their styles. One above 100 is only named."""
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


def memory_chart(result: Result, beside: Sequence[Result]) -> Curve | None:
    """Chart a result on axes that also hold all the results `beside` it."""
    if not (levels := slowest_curve(result, _MOST_LEVELS)):
        return None
    timeline = slowest_recorded(result.timelines)
    end = max(slowest_recorded(run.timelines).end for run in beside if run.timelines)
    peak = result.peak_memory_bytes
    capacity = result.memory_capacity_bytes
    highest = max(1, *(run.peak_memory_bytes for run in beside))
    # A limit far above would flatten the curve into a line.
    limits = [r.memory_capacity_bytes for r in beside if r.memory_capacity_bytes <= 4 * highest]
    top = _ROOM_ABOVE * max([highest, *limits])
    bars = [
        Bar(
            100 * level.start / end,
            100 * (level.end - level.start) / end,
            _level_tip(level),
            level.bytes / top,
            _level_style(level, result),
        )
        for level in levels
    ]
    unit = 1024 ** int(math.log(top, 1024))
    when = result.memory.peak_seconds
    caption = f"The peak is at {result.memory.peak_at}"
    caption += f", after {seconds_text(when)}." if when is not None else "."
    if idle := result.memory.idle_gather_bytes:
        caption += f" Of it, {bytes_text(idle)} is gathered weights that sit idle."
    if any(level.is_ceiling for level in levels):
        caption += (
            " The pale part is the highest point of iterations that were not followed one by one."
        )
    if timeline.is_truncated:
        caption += " There were too many events to record the rest."
    elif max(level.bytes for level in levels) < peak:
        caption += " This device does not run that instruction, but memory is set aside for it."
    limit = f"HBM limit {bytes_text(capacity)}{'' if capacity <= top else ', far above'}"
    lines = {"limit": AxisLabel(100 * capacity / top, limit)}
    if (usable := result.usable_memory_bytes) < capacity <= top:
        text = f"Tight above {bytes_text(usable)}, as the allocator needs headroom"
        lines["headroom"] = AxisLabel(100 * usable / top, text)
    return Curve(
        bars,
        _time_ticks(end),
        [AxisLabel(100 * n * unit / top, bytes_text(n * unit)) for n in _round_numbers(top / unit)],
        lines,
        AxisLabel(100 * peak / top, f"Peak {bytes_text(peak)}"),
        None if when is None else 100 * picoseconds(when) / end,
        caption,
    )


def _level_style(level: Level, result: Result) -> str:
    colour = "tight" if level.bytes > result.usable_memory_bytes else "memory"
    colour = "over" if level.bytes > result.memory_capacity_bytes else colour
    return f"{colour} ceiling" if level.is_ceiling else colour


def _level_tip(level: Level) -> str:
    tip = f"{bytes_text(level.bytes)} from {picoseconds_text(level.start)}"
    return f"at most {tip}" if level.is_ceiling else tip


def picoseconds_text(duration: float) -> str:
    return seconds_text(duration / PICOSECONDS)


def _time_ticks(end: int) -> list[AxisLabel]:
    return [AxisLabel(100 * tick / end, picoseconds_text(tick)) for tick in _round_numbers(end)]


def _round_numbers(top: float) -> list[float]:
    """Choose up to five ticks from 0, none so near the top that its label would not fit."""
    from matplotlib.ticker import MaxNLocator  # slow to import, and only a page needs it

    ticks = MaxNLocator(nbins=5, steps=[1, 2, 5, 10]).tick_values(0, top)
    return [float(tick) for tick in ticks if 0 <= tick <= 0.92 * top]
