"""The plot of a search for an order: XLA's threshold curve, the orders found, and the bound."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hlosim.reports.plots.drawing import COLOURS, add_legend, titled_figure
from hlosim.reports.plots.labels import label_point
from hlosim.reports.plots.trade_off import AxisUnits, draw_budgets
from hlosim.reports.text import value_text
from hlosim.scenarios.studies.compiled_points import FinishedPoint
from hlosim.scenarios.studies.reordering.answer import UNROLLED, Reordering
from hlosim.scenarios.studies.sweeps import Point

_CAVEAT = "Times are simulated. No searched order has run on several GPUs."


def reordering_figure(found: Reordering) -> Figure:
    figure, units = titled_figure(found.name), AxisUnits.for_points(found.points)
    axes, (own, *searched) = figure.subplots(), found.points
    is_estimate = own.result.compiler == "estimate"
    label = "XLA's threshold, estimated" if is_estimate else "XLA's threshold"
    _draw_curve(axes, found.thresholds, units, label, marker="o", color=COLOURS[1])
    label = "XLA's threshold, real compiler"
    _draw_curve(axes, found.finished, units, label, marker="D", color=COLOURS[5], linestyle=":")
    curve = found.finished or found.thresholds
    for end in (*curve[:1], *curve[-1:]):
        text = ", ".join(map(value_text, end.settings.values()))
        label_point(axes, text, units.place(end))
    label = "The compiler's order"
    axes.scatter(*units.place(own), s=110, marker="s", fc="none", ec="k", zorder=4, label=label)
    plain = [point for point in searched if point.settings["order"] != UNROLLED]
    _draw_curve(axes, plain, units, "Best orders found", marker="o", color=COLOURS[0], lw=2)
    unrolled = [point for point in searched if point not in plain]
    _draw_curve(
        axes, unrolled, units, "With loops unrolled by 2", marker="s", color=COLOURS[3], ms=13
    )
    if found.recommended is not None:
        best = units.place(found.points[found.recommended])
        axes.scatter(*best, s=260, marker="*", c="#F0E442", ec="k", zorder=5, label="Recommended")
    bound = found.lower_bound_seconds / units.time_seconds
    axes.axhline(bound, color=COLOURS[2], linestyle="--", label="Lower bound")
    draw_budgets(axes, found, units, max(x.result.peak_memory_bytes for x in found.points))
    axes.margins(0.08, 0.12)
    axes.set_xlabel(f"Peak memory per device ({units.memory})")
    axes.set_ylabel(f"Step time ({units.time})")
    axes.grid()
    axes.set_title(_CAVEAT if searched else "", loc="left")
    add_legend(figure, axes)
    return figure


def _draw_curve(
    axes: Axes, points: Sequence[Point | FinishedPoint], units: AxisUnits, label: str, **style: Any
) -> None:
    if not points:
        return
    x, y = zip(*map(units.place, points), strict=True)
    axes.plot(x, y, label=label, **{"ms": 5, "lw": 1, **style})
