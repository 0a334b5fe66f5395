"""The plot of a sweep, which shows step time against peak memory."""

import itertools
import math
import textwrap
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.reports.plots.drawing import (
    BUDGET_STYLE,
    COLOURS,
    LIMIT_COLOUR,
    add_legend,
    is_narrow,
    titled_figure,
)
from hlosim.reports.plots.labels import label_point
from hlosim.reports.text import short_key, value_text
from hlosim.scenarios.studies.compiled_points import FinishedPoint
from hlosim.scenarios.studies.sweeps import Point, Sweep
from hlosim.sim.result import Result

_SERIES = {"dump": "Simulated", "estimate": "Estimate", "xla": "Real compiler"}
_FINISHED_COLOUR = "#222222"
_DASHES = ("--", ":", (0, (8, 3)), "-")
_MOST_LABELS = 14
_MOST_LIMIT_RATIO = 1.6
"""A memory limit up to this many times the largest peak shares the axis with the points."""


@dataclass(frozen=True)
class AxisUnits:
    """The units of the two axes, each with its name and its size."""

    memory: str
    memory_bytes: float
    time: str
    time_seconds: float

    @classmethod
    def for_points(cls, points: list[Point]) -> "AxisUnits":
        largest = max(point.result.peak_memory_bytes for point in points)
        slowest = max(point.result.step_seconds for point in points)
        memory = ("GiB", 2**30) if largest >= 2**29 else ("MiB", 2**20)
        return cls(*memory, *(("s", 1) if slowest >= 2 else ("ms", 1e-3)))

    def place(self, point: Point | FinishedPoint) -> tuple[float, float]:
        result = point.result
        return result.peak_memory_bytes / self.memory_bytes, result.step_seconds / self.time_seconds


def trade_off_figure(sweep: Sweep) -> Figure:
    units = AxisUnits.for_points(sweep.points)
    figure = titled_figure(sweep.name)
    everything: list[Point | FinishedPoint] = [*sweep.points, *sweep.finished]
    largest = max(point.result.peak_memory_bytes for point in everything)
    limits = _memory_limits(sweep)
    if min(limits) > _MOST_LIMIT_RATIO * largest:
        axes, beyond = figure.subplots(1, 2, sharey=True, width_ratios=(7, 1 + is_narrow() / 2))
        _mark_break(axes, beyond, min(limits) / units.memory_bytes)
    else:
        axes = beyond = figure.subplots()
    _draw_points(axes, sweep, units)
    _draw_finished(axes, sweep, units)
    most_bytes = max(min(limits), _MOST_LIMIT_RATIO * largest)
    _draw_limits(axes, beyond, {k: v for k, v in limits.items() if k <= most_bytes}, units)
    draw_budgets(axes, sweep, units, largest)
    _widen_flat_axis(axes)
    _label_points(axes, sweep, units)

    axes.set_xlabel(f"Peak memory per device ({units.memory})")
    axes.set_ylabel(f"Step time ({units.time})")
    axes.grid()
    remark = f"Points are labelled with {sweep.keys[-1]}."
    if further := [_chips(results) for size, results in limits.items() if size > most_bytes]:
        remark += f" The HBM limit is off the scale for {', '.join(further)}."
    axes.set_title(remark, loc="left")
    add_legend(figure, axes)
    return figure


def _memory_limits(sweep: Sweep) -> dict[int, list[Result]]:
    """Group the results by their chips' HBM, the smallest first."""
    limits: dict[int, list[Result]] = {}
    for point in sorted(sweep.points, key=lambda point: point.result.memory_capacity_bytes):
        limits.setdefault(point.result.memory_capacity_bytes, []).append(point.result)
    return limits


def _draw_points(axes: Axes, sweep: Sweep, units: AxisUnits) -> None:
    *others, _ = keys = sweep.keys
    series: dict[str, list[Point]] = {}
    for point in sweep.points:
        name = ", ".join(f"{short_key(k, keys)}: {value_text(point.settings[k])}" for k in others)
        series.setdefault(name or _SERIES[point.result.compiler], []).append(point)
    is_numeric = all(isinstance(p.settings[keys[-1]], int | float) for p in sweep.points)
    styles = itertools.cycle(itertools.product("os^D", COLOURS))
    for (name, points), (marker, colour) in zip(series.items(), styles, strict=False):
        x, y = zip(*map(units.place, points), strict=True)
        width = 1 if is_numeric else 0
        axes.plot(x, y, marker=marker, color=colour, markersize=4.5, linewidth=width, label=name)
    x, y = zip(*(units.place(point) for point in sweep.points if point.pareto), strict=True)
    axes.scatter(
        x, y, s=95, facecolors="none", edgecolors="black", linewidths=0.8, label="Pareto front"
    )
    if sweep.recommended is not None:
        best = units.place(sweep.points[sweep.recommended])
        axes.scatter(*best, s=260, marker="*", c="#F0E442", ec="k", zorder=5, label="Recommended")
    axes.margins(0.08, 0.12)


def _draw_finished(axes: Axes, sweep: Sweep, units: AxisUnits) -> None:
    if not sweep.finished:
        return
    x, y = zip(*map(units.place, sweep.finished), strict=True)
    axes.plot(x, y, "D:", color=_FINISHED_COLOUR, markersize=6, label="Real compiler's modules")
    for point in sweep.finished:
        label = textwrap.shorten(value_text(point.settings[sweep.keys[-1]]), 40)
        label_point(axes, label, units.place(point), fontweight="bold")


def _draw_limits(
    axes: Axes, beyond: Axes, limits: dict[int, list[Result]], units: AxisUnits
) -> None:
    """Draw each limit as a line. The legend names them, as names beside the lines would collide."""
    for (capacity, results), dashes in zip(limits.items(), itertools.cycle(_DASHES), strict=False):
        style: dict[str, Any] = {"color": LIMIT_COLOUR, "linestyle": dashes}
        limit = capacity / units.memory_bytes
        usable = min(result.usable_memory_bytes for result in results) / units.memory_bytes
        beyond.axvline(limit, **style)
        beyond.axvspan(usable, limit, color=LIMIT_COLOUR, alpha=0.1, linewidth=0)
        axes.plot([], [], label=f"{_chips(results)} HBM limit, {bytes_text(capacity)}", **style)
    axes.fill_between([], [], color=LIMIT_COLOUR, alpha=0.1, linewidth=0, label="Tight")


def _chips(results: list[Result]) -> str:
    return ", ".join(dict.fromkeys(result.hardware.partition(":")[0] for result in results))


def draw_budgets(axes: Axes, sweep: Sweep, units: AxisUnits, largest_bytes: int) -> None:
    """Draw each limit as a line. One far above the points would squash them, so is only named."""
    most_seconds = _MOST_LIMIT_RATIO * max(point.result.step_seconds for point in sweep.points)
    sizes = {point.limits.peak_memory_bytes for point in sweep.points}
    times = {point.limits.step_seconds for point in sweep.points}
    for limits, most, text, unit, draw in (
        (sizes, _MOST_LIMIT_RATIO * largest_bytes, bytes_text, units.memory_bytes, axes.axvline),
        (times, most_seconds, seconds_text, units.time_seconds, axes.axhline),
    ):
        for limit in sorted(limits - {math.inf}):
            if limit <= most:
                draw(limit / unit, label=f"Budget: {text(limit)}", **BUDGET_STYLE)
            else:
                axes.plot([], [], label=f"Budget: {text(limit)} (off the scale)", **BUDGET_STYLE)


def _mark_break(axes: Axes, beyond: Axes, limit: float) -> None:
    beyond.set_xlim(0.6 * limit, 1.1 * limit)
    beyond.set_xticks([limit], [f"{limit:,.0f}"])
    beyond.spines.left.set_visible(False)
    beyond.tick_params(left=False)
    slash = [(-1, -2), (1, 2)]
    for side, x in ((axes, 1), (beyond, 0)):
        side.plot(x, 0, "k", marker=slash, markersize=10, transform=side.transAxes, clip_on=False)


def _widen_flat_axis(axes: Axes) -> None:
    """Widen the time axis, so that a tiny difference does not look like a cliff."""
    low, high = axes.get_ylim()
    slack = max(0.025 * high - (high - low) / 2, 0)
    axes.set_ylim(max(low - slack, 0), high + slack)


def _label_points(axes: Axes, sweep: Sweep, units: AxisUnits) -> None:
    """Label a spread of the points, the recommended one and the two ends first."""
    points, best = sweep.points, sweep.points[sweep.recommended or 0]
    values: dict[tuple[float, float], list[Any]] = {}
    for point in (best, points[0], points[-1], *points):
        values.setdefault(units.place(point), []).append(point.settings[sweep.keys[-1]])
    spread = list(values.items())
    for place, found in spread[:3] + spread[3 :: math.ceil(len(spread) / _MOST_LABELS)]:
        # Names that share a place are listed. Of numbers on a plateau, the first says enough.
        names = dict.fromkeys(map(value_text, found if isinstance(found[0], str) else found[:1]))
        text = ", ".join(names)
        label_point(axes, text if len(text) <= 30 else f"{text[:27]}...", place)
