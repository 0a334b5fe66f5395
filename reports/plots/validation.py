"""The scatter plot of each instruction's predicted time against its measured time."""

from itertools import product

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from hlosim.hlo.support.units import seconds_text
from hlosim.reports.plots.drawing import COLOURS, Plot, add_legend, is_narrow, render, titled_figure
from hlosim.reports.plots.labels import label_point
from hlosim.scenarios.studies.validation import Validation

_NAMED = 3
_SMALLEST_SHARE = 1e-6
"""A time below this share of the step, zero included, is drawn at the edge."""


def render_validation(found: Validation) -> Plot:
    return render("scatter", lambda: _scatter_figure(found))


def _scatter_figure(found: Validation) -> Figure:
    floor = _SMALLEST_SHARE * found.measured_step_seconds
    points = {
        timing: (max(timing.measured_seconds, floor), max(timing.predicted_seconds, floor))
        for timing in found.instructions
    }
    step = found.measured_step_seconds, max(found.predicted_step_seconds, floor)
    times = [time for point in (step, *points.values()) for time in point]
    ends = min(times) / 2, max(times) * 2

    title = f"{found.result.module} on {found.result.hardware}: {found.error:+z.1%} for the step"
    figure = titled_figure(title, (7, 4.4 if is_narrow() else 6))
    axes = figure.subplots()
    axes.plot(ends, ends, color="#555", linewidth=0.8, label="Predicted = measured")
    below, above = [end / 2 for end in ends], [end * 2 for end in ends]
    axes.fill_between(ends, below, above, color="#555", alpha=0.08, label="Within a factor of 2")
    for kind, (marker, colour) in zip(found.by_kind, product("os^", COLOURS), strict=False):
        if own := [point for timing, point in points.items() if timing.kind == kind]:
            xs, ys = zip(*own, strict=True)
            axes.scatter(xs, ys, s=22, color=colour, marker=marker, alpha=0.75, label=kind)
    axes.scatter(*step, s=140, color="black", marker="*", label="The whole step")
    for timing in found.instructions[:_NAMED]:
        label_point(axes, timing.name[:40], points[timing])
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends)
    axes.set(xlabel="Measured time in a step", ylabel="Predicted time in a step")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(FuncFormatter(lambda seconds, _: seconds_text(seconds)))
        axis.set_minor_formatter(NullFormatter())
    add_legend(figure, axes)
    return figure
