"""The plots of a search for flags: each point's time by its parts, and time against memory."""

import textwrap
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from hlosim.reports.plots.drawing import Plot, add_legend, is_narrow, render, titled_figure
from hlosim.reports.plots.labels import BACKING
from hlosim.reports.plots.trade_off import trade_off_figure
from hlosim.reports.summaries.time_parts import TimePart, time_parts
from hlosim.reports.text import printable
from hlosim.scenarios.studies.tuning.answer import Tuning

_MOST_BARS = 32
_PART_COLOURS: dict[TimePart, str] = {  # as on the page
    "Compute": "#0072B2",
    "Matmuls and attention": "#0072B2",
    "Other kernels": "#56B4E9",
    "Idle": "#9AA3AD",
    "Waits for copies": "#A8568A",
    "Waits for host copies": "#7A4FC9",
    "Exposed communication": "#D55E00",
}


def render_tuning(tuning: Tuning) -> list[Plot]:
    numbered = [replace(p, settings={"their numbers": str(n)}) for n, p in enumerate(tuning.points)]
    return [
        render("search", lambda: _search_figure(tuning)),
        render("trade-off", lambda: trade_off_figure(replace(tuning, points=numbered))),
    ]


def _search_figure(tuning: Tuning) -> Figure:
    results = [point.result for point in tuning.points]
    by_time = sorted(range(len(results)), key=lambda n: results[n].step_seconds)
    shown = {0, tuning.recommended or 0, *by_time[: _MOST_BARS - 2]}
    numbers = [n for n in reversed(by_time) if n in shown]
    labels = [
        f"Point {n}" if is_narrow() else textwrap.fill(f"{n}: {tuning.labels[n]}", 44, max_lines=2)
        for n in numbers
    ]
    parts = [time_parts(results[n]) for n in numbers]

    figure = titled_figure(tuning.name, (7, 1.8 + 0.34 * len(numbers)))
    axes, rows, left = figure.subplots(), range(len(numbers)), np.zeros(len(numbers))
    for name, colour in _PART_COLOURS.items():
        if (lengths := np.array([1e3 * each.get(name, 0) for each in parts])).any():
            axes.barh(rows, lengths, left=left, color=colour, label=name)
            left = left + lengths
    bars = axes.barh(rows, left, fill=False, linewidth=0)
    axes.bar_label(
        bars, [_remark(tuning, n) for n in numbers], padding=3, fontsize=8.5, bbox=BACKING
    )
    axes.axvline(
        results[0].step_seconds * 1e3, color="#555", linewidth=0.8, zorder=0, label="Point 0"
    )
    axes.set_yticks(rows, list(map(printable, labels)), fontsize=8.5)
    axes.set_xlabel("Step time (ms)")
    axes.margins(x=0.75, y=0.01)
    add_legend(figure, axes)
    return figure


def _remark(tuning: Tuning, number: int) -> str:
    result, first = tuning.points[number].result, tuning.points[0].result.step_seconds
    remarks = [
        f"{result.step_seconds / first - 1:+z.1%}" if number and first else "",
        result.fit if result.fit != "fits" else "",
        "recommended" if number == tuning.recommended else "",
    ]
    return textwrap.fill(", ".join(filter(None, remarks)), 20)
