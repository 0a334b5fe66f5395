"""What `--out` writes. All is rendered first, so a failure leaves an earlier report whole."""

import json
from dataclasses import replace
from pathlib import Path

from hlosim.hlo.ir import Module
from hlosim.reports.exports.trace import trace_events
from hlosim.reports.folders import TUNED_PROFILES, OutFolder
from hlosim.reports.html.page import difference_page, page, roofline_files, run_page
from hlosim.reports.ownership import digest
from hlosim.reports.summaries.differences import summarise_difference
from hlosim.reports.summaries.inspection import summarise_inspection
from hlosim.reports.summaries.memory_tables import memory_tables
from hlosim.reports.summaries.plans import summarise_plan
from hlosim.reports.summaries.runs import RunReport
from hlosim.reports.summaries.sweeps import summarise_sweep
from hlosim.reports.summaries.tuning import summarise_tuning
from hlosim.reports.summaries.validation import summarise_validation
from hlosim.scenarios.compilers.flags import PROFILE
from hlosim.scenarios.compilers.profiles import pgle_profile
from hlosim.scenarios.studies.differences import Difference
from hlosim.scenarios.studies.inspection import Inspection
from hlosim.scenarios.studies.planning.plans import Plan
from hlosim.scenarios.studies.sweeps import Sweep
from hlosim.scenarios.studies.tuning.answer import Tuning
from hlosim.scenarios.studies.validation import Validation

PAGE = "report.html"


def page_of_run(run: RunReport) -> bytes:
    result, summary = run.result, run.summary(in_full=True)
    summary = replace(summary, tables=[*summary.tables, *memory_tables(result.memory)])
    return run_page(summary, result)


def write_run(run: RunReport, module: Module | None, folder: OutFolder) -> list[str]:
    """Write a run's files. Without its `module`, no profile for the compiler is among them."""
    result = run.result
    files = {
        PAGE: page_of_run(run),
        "trace.json": json.dumps(trace_events(result)).encode(),
        **roofline_files(result),
    }
    if module and result.schedule == "dumped":  # only then are the kernels the compiler's
        files["profile.pbtxt"] = pgle_profile(result, module).encode(errors="replace")
    return folder.write_with_record(run.to_dict(), files)


def page_of_difference(found: Difference) -> bytes:
    return difference_page(summarise_difference(found, in_full=True), found)


def sweep_files(sweep: Sweep) -> dict[str, bytes]:
    # pandas and matplotlib take a second to import, which a single run need not pay.
    from hlosim.reports.exports.frames import frame_csv, sweep_frame
    from hlosim.reports.plots.drawing import render
    from hlosim.reports.plots.trade_off import trade_off_figure

    plots = render("trade-off", lambda: trade_off_figure(sweep))
    return {
        PAGE: page(summarise_sweep(sweep), plots),
        "points.csv": frame_csv(sweep_frame(sweep)).encode(),
        **plots,
    }


def plan_files(plan: Plan) -> dict[str, bytes]:
    from hlosim.reports.exports.frames import frame_csv, plan_frame
    from hlosim.reports.plots.plans import render_plan

    plots = render_plan(frame := plan_frame(plan))
    return {
        PAGE: page(summarise_plan(plan, every_point=True), plots),
        "points.csv": frame_csv(frame).encode(),
        **plots,
    }


def tuning_files(tuning: Tuning) -> dict[str, bytes]:
    from hlosim.reports.exports.frames import frame_csv, tuning_frame
    from hlosim.reports.plots.tuning import render_tuning

    plots = render_tuning(tuning)
    return {
        PAGE: page(summarise_tuning(tuning), plots),
        "points.csv": frame_csv(tuning_frame(tuning)).encode(),
        **plots,
    }


def tuned_profiles(tuning: Tuning, folder: Path) -> dict[str, bytes]:
    """Read the profiles that the search has left in a folder, so that the record lists them."""
    named = {str(point.result.flags.get(PROFILE)) for point in tuning.points}
    files = sorted(folder.resolve().glob(TUNED_PROFILES))
    found = {file.name: file.read_bytes() for file in files if str(file) in named}
    return {name: content for name, content in found.items() if digest(content)[:12] in name}


def validation_files(found: Validation) -> dict[str, bytes]:
    from hlosim.reports.plots.validation import render_validation

    plots = render_validation(found)
    report = page(summarise_validation(found, in_full=True), plots)
    return {PAGE: report, **plots}


def inspection_files(found: Inspection) -> dict[str, bytes]:
    return {PAGE: page(summarise_inspection(found))}
