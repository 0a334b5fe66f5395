"""The plot of a sweep, which shows step time against peak memory."""

import itertools
import math
import textwrap
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.reports.plots.drawing import (
    BUDGET_STYLE,
    COLOURS,
    LIMIT_COLOUR,
    label_point,
    titled_figure,
)
from hlosim.reports.text import short_key, value_text
from hlosim.scenarios.studies.compiled_points import FinishedPoint
from hlosim.scenarios.studies.sweeps import Point, Sweep

_SERIES = {"dump": "Simulated", "estimate": "Estimate", "xla": "Real compiler"}
_FINISHED_COLOUR = "#222222"
_LEGEND_CHARACTERS = 90
_MOST_LIMIT_RATIO = 1.6
"""A memory limit up to this many times the largest peak shares the axis. Others get a break."""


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
    far = [capacity for capacity in limits if capacity > _MOST_LIMIT_RATIO * largest]
    if far:
        axes, beyond = figure.subplots(1, 2, sharey=True, width_ratios=(7, 1))
        _mark_break(axes, beyond, [capacity / units.memory_bytes for capacity in far])
    else:
        axes = beyond = figure.subplots()
    _draw_points(axes, sweep, units)
    _draw_finished(axes, sweep, units)
    for capacity, (name, usable) in limits.items():
        _draw_limit(beyond if capacity in far else axes, name, capacity, usable, units)
    draw_budgets(axes, sweep, units, largest)
    _widen_flat_axis(axes)
    _label_points(axes, sweep, units)

    axes.set_xlabel(f"Peak memory per device ({units.memory})")
    axes.set_ylabel(f"Step time ({units.time})")
    axes.grid()
    axes.set_title(
        f"Points are labelled with {sweep.keys[-1]}", loc="left", fontsize=9, color="#555"
    )
    handles, names = axes.get_legend_handles_labels()
    columns = min(max(_LEGEND_CHARACTERS // max(map(len, names)), 1), 3)
    figure.legend(handles, names, loc="outside lower center", ncols=columns)
    return figure


def _memory_limits(sweep: Sweep) -> dict[int, tuple[str, int]]:
    """Map each HBM capacity to the chip's name and the largest peak that leaves headroom."""
    return {
        result.memory_capacity_bytes: (
            result.hardware.partition(":")[0],
            result.usable_memory_bytes,
        )
        for result in (point.result for point in sweep.points)
    }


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
        label_point(axes, label, units.place(point), (-6, -13), ha="right", fontweight="bold")


def _draw_limit(axes: Axes, name: str, capacity: int, usable: int, units: AxisUnits) -> None:
    limit = capacity / units.memory_bytes
    axes.axvline(limit, color=LIMIT_COLOUR, linestyle="--")
    axes.axvspan(usable / units.memory_bytes, limit, color=LIMIT_COLOUR, alpha=0.1, linewidth=0)
    label, coordinates = f"{name} HBM limit (shaded: tight)", ("data", "axes fraction")
    upright = {"rotation": 90, "ha": "right", "va": "top", "color": LIMIT_COLOUR}
    label_point(axes, label, (limit, 0.98), (-3, 0), xycoords=coordinates, **upright)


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


def _mark_break(axes: Axes, beyond: Axes, limits: list[float]) -> None:
    beyond.set_xlim(0.6 * min(limits), 1.1 * max(limits))
    beyond.set_xticks(limits, [f"{limit:,.0f}" for limit in limits])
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
    """Label as many points as have room, the recommended one and the two ends first."""
    points, best = sweep.points, sweep.points[sweep.recommended or 0]
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    taken: list[tuple[float, float]] = []
    for point in (best, points[0], points[-1], *points):
        x, y = units.place(point)
        spot = ((x - left) / (right - left), 0.7 * (y - bottom) / (top - bottom))
        if all(math.dist(spot, other) > 0.06 for other in taken):
            taken.append(spot)
            label = textwrap.shorten(value_text(point.settings[sweep.keys[-1]]), 40)
            label_point(axes, label, (x, y), (7, 8))
