"""The files that `--out` writes for each kind of answer, by name and with the page first.

Each function is given the summary for the page and the folder. They import pandas and matplotlib
only when they run, since those take a second to load.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hlosim.reports.folders import TUNED_PROFILES
from hlosim.reports.ownership import digest
from hlosim.reports.summaries.summary import Summary
from hlosim.sim.answers import Answer
from hlosim.sim.result import Result

if TYPE_CHECKING:
    import pandas as pd

    from hlosim.reports.html.overviews import Overview
    from hlosim.reports.plots.drawing import Plot
    from hlosim.scenarios.studies.differences import Difference
    from hlosim.scenarios.studies.planning.plans import Plan
    from hlosim.scenarios.studies.reordering.answer import Reordering
    from hlosim.scenarios.studies.sweeps import Sweep
    from hlosim.scenarios.studies.tuning.answer import Tuning
    from hlosim.scenarios.studies.validation import Validation

PAGE, POINTS, REORDERED = "report.html", "points.csv", "reordered.hlo"
Files = Iterator[tuple[str, bytes]]


def page_alone(_: Answer, summary: Summary, out: Path) -> Files:
    return _page_and_plots(summary)


def run_files(result: Result, summary: Summary, out: Path) -> Files:
    from hlosim.reports.exports.trace import trace_events
    from hlosim.reports.html.page import roofline_files, run_page
    from hlosim.scenarios.compilers.profiles import pgle_profile
    from hlosim.scenarios.studies.runs import Run

    yield PAGE, run_page(summary, result)
    yield "trace.json", json.dumps(trace_events(result)).encode()
    yield from roofline_files(result).items()
    # Only in a dumped schedule are the kernels the compiler's.
    if isinstance(result, Run) and result.program and result.schedule == "dumped":
        yield "profile.pbtxt", pgle_profile(result, result.program).encode(errors="replace")


def difference_files(found: "Difference", summary: Summary, out: Path) -> Files:
    from hlosim.reports.html.page import difference_page

    yield PAGE, difference_page(summary, found)


def sweep_files(sweep: "Sweep", summary: Summary, out: Path) -> Files:
    from hlosim.reports.exports.frames import sweep_frame
    from hlosim.reports.html.overviews import sweep_overview
    from hlosim.reports.plots.drawing import render
    from hlosim.reports.plots.trade_off import trade_off_figure

    plot = render("trade-off", lambda: trade_off_figure(sweep))
    return _page_and_plots(summary, sweep_overview(sweep), [plot], sweep_frame(sweep))


def plan_files(plan: "Plan", summary: Summary, out: Path) -> Files:
    from hlosim.reports.exports.frames import plan_frame
    from hlosim.reports.html.overviews import plan_overview
    from hlosim.reports.plots.plans import render_plan

    frame = plan_frame(plan)
    return _page_and_plots(summary, plan_overview(plan), render_plan(frame), frame)


def tuning_files(tuning: "Tuning", summary: Summary, out: Path) -> Files:
    from hlosim.reports.exports.frames import tuning_frame
    from hlosim.reports.html.overviews import sweep_overview
    from hlosim.reports.plots.tuning import render_tuning
    from hlosim.schedules.gpu.flags import PROFILE

    overview = sweep_overview(tuning, "Point 0")
    yield from _page_and_plots(summary, overview, render_tuning(tuning), tuning_frame(tuning))
    # The search has already written its profiles. They are given so that the record lists them.
    named = {str(point.result.flags.get(PROFILE)) for point in tuning.points}
    for file in sorted(out.resolve().glob(TUNED_PROFILES)):
        if str(file) in named and digest(content := file.read_bytes())[:12] in file.name:
            yield file.name, content


def reordering_files(found: "Reordering", summary: Summary, out: Path) -> Files:
    from hlosim.reports.exports.frames import sweep_frame
    from hlosim.reports.html.overviews import reordering_overview
    from hlosim.reports.plots.drawing import render
    from hlosim.reports.plots.reordering import reordering_figure

    plot = render("trade-off", lambda: reordering_figure(found))
    yield from _page_and_plots(summary, reordering_overview(found), [plot], sweep_frame(found))
    if found.module:
        yield REORDERED, str(found.module).encode(errors="replace")


def validation_files(found: "Validation", summary: Summary, out: Path) -> Files:
    from hlosim.reports.html.overviews import validation_overview
    from hlosim.reports.plots.validation import render_validation

    return _page_and_plots(summary, validation_overview(found), [render_validation(found)])


def _page_and_plots(
    summary: Summary,
    overview: "Overview | None" = None,
    plots: Sequence["Plot"] = (),
    points: "pd.DataFrame | None" = None,
) -> Files:
    from hlosim.reports.html.page import page

    yield PAGE, page(summary, overview, [(x.title, x.svg, x.narrow_svg) for x in plots])
    if points is not None:
        from hlosim.reports.exports.frames import frame_csv

        yield POINTS, frame_csv(points).encode()
    for plot in plots:
        yield f"{plot.name}.png", plot.png
        yield f"{plot.name}.svg", plot.svg
