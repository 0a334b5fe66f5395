"""The plots of a search for flags: each point's time by its parts, and time against memory."""

import textwrap
from dataclasses import replace

from matplotlib.figure import Figure

from hlosim.reports.plots.drawing import COLOURS, render, titled_figure
from hlosim.reports.plots.trade_off import trade_off_figure
from hlosim.scenarios.studies.tuning.answer import Tuning

_MOST_BARS = 32


def render_tuning(tuning: Tuning) -> dict[str, bytes]:
    numbered = [replace(p, settings={"their numbers": str(n)}) for n, p in enumerate(tuning.points)]
    return render("search", lambda: _search_figure(tuning)) | render(
        "trade-off", lambda: trade_off_figure(replace(tuning, points=numbered))
    )


def _search_figure(tuning: Tuning) -> Figure:
    results = [point.result for point in tuning.points]
    by_time = sorted(range(len(results)), key=lambda n: results[n].step_seconds)
    shown = {0, tuning.recommended or 0, *by_time[: _MOST_BARS - 2]}
    numbers = [n for n in reversed(by_time) if n in shown]
    labels = [textwrap.fill(f"{n}: {tuning.labels[n]}", 90, max_lines=2) for n in numbers]
    compute = [results[n].compute_seconds * 1e3 for n in numbers]
    exposed = [results[n].exposed_communication_seconds * 1e3 for n in numbers]

    figure = titled_figure(tuning.name, (11, 1.6 + 0.32 * len(numbers)))
    axes, rows = figure.subplots(), range(len(numbers))
    axes.barh(rows, compute, color=COLOURS[0], label="Compute")
    bars = axes.barh(rows, exposed, left=compute, color=COLOURS[1], label="Exposed communication")
    axes.bar_label(bars, [_remark(tuning, n) for n in numbers], padding=3, fontsize=8)
    axes.axvline(
        results[0].step_seconds * 1e3, color="#555", linewidth=0.8, zorder=0, label="Point 0"
    )
    axes.set_yticks(rows, labels, fontsize=8)
    axes.set_xlabel("Step time (ms)")
    axes.margins(x=0.3, y=0.01)
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _remark(tuning: Tuning, number: int) -> str:
    result, first = tuning.points[number].result, tuning.points[0].result.step_seconds
    remarks = [
        f"{result.step_seconds / first - 1:+.1%}" if number and first else "",
        result.fit if result.fit != "fits" else "",
        "recommended" if number == tuning.recommended else "",
    ]
    return ", ".join(filter(None, remarks))
