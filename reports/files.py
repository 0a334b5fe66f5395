"""What `--out` writes. All is rendered first, so a failure leaves an earlier report whole."""

import json
from dataclasses import replace
from typing import Any

from hlosim.hlo.ir import Module
from hlosim.reports.exports.trace import trace_events
from hlosim.reports.folders import OutFolder
from hlosim.reports.html.page import difference_page, page, roofline_files, run_page
from hlosim.reports.summaries.differences import summarise_difference
from hlosim.reports.summaries.inspection import summarise_inspection
from hlosim.reports.summaries.memory_tables import memory_tables
from hlosim.reports.summaries.plans import summarise_plan
from hlosim.reports.summaries.runs import RunReport
from hlosim.reports.summaries.sweeps import summarise_sweep
from hlosim.reports.summaries.tuning import summarise_tuning
from hlosim.reports.summaries.validation import summarise_validation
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
        "result.json": _json(run.to_dict()),
        "trace.json": json.dumps(trace_events(result)).encode(),
        **roofline_files(result),
    }
    if module and result.schedule == "dumped":  # only then are the kernels the compiler's
        files["profile.pbtxt"] = pgle_profile(result, module).encode(errors="replace")
    return write_report(folder, files)


def page_of_difference(found: Difference) -> bytes:
    return difference_page(summarise_difference(found, in_full=True), found)


def write_difference(found: Difference, folder: OutFolder) -> list[str]:
    report = page_of_difference(found)
    return write_report(folder, {PAGE: report, "result.json": _json(found.to_dict())})


def sweep_files(sweep: Sweep) -> dict[str, bytes]:
    # pandas and matplotlib take a second to import, which a single run need not pay.
    from hlosim.reports.exports.frames import frame_csv, sweep_frame
    from hlosim.reports.plots.drawing import render
    from hlosim.reports.plots.trade_off import trade_off_figure

    plots = render("trade-off", lambda: trade_off_figure(sweep))
    return {
        PAGE: page(summarise_sweep(sweep), plots),
        "result.json": _json(sweep.to_dict()),
        "points.csv": frame_csv(sweep_frame(sweep)).encode(),
        **plots,
    }


def plan_files(plan: Plan) -> dict[str, bytes]:
    from hlosim.reports.exports.frames import frame_csv, plan_frame
    from hlosim.reports.plots.plans import render_plan

    plots = render_plan(frame := plan_frame(plan))
    return {
        PAGE: page(summarise_plan(plan, every_point=True), plots),
        "result.json": _json(plan.to_dict()),
        "points.csv": frame_csv(frame).encode(),
        **plots,
    }


def tuning_files(tuning: Tuning) -> dict[str, bytes]:
    from hlosim.reports.exports.frames import frame_csv, tuning_frame
    from hlosim.reports.plots.tuning import render_tuning

    plots = render_tuning(tuning)
    return {
        PAGE: page(summarise_tuning(tuning), plots),
        "result.json": _json(tuning.to_dict()),
        "points.csv": frame_csv(tuning_frame(tuning)).encode(),
        **plots,
    }


def validation_files(found: Validation) -> dict[str, bytes]:
    from hlosim.reports.plots.validation import render_validation

    plots = render_validation(found)
    report = page(summarise_validation(found, in_full=True), plots)
    return {PAGE: report, "result.json": _json(found.to_dict()), **plots}


def inspection_files(found: Inspection) -> dict[str, bytes]:
    return {PAGE: page(summarise_inspection(found)), "result.json": _json(found.to_dict())}


def _json(content: dict[str, Any]) -> bytes:
    return json.dumps(content, indent=2, default=str).encode() + b"\n"


def write_report(folder: OutFolder, files: dict[str, bytes]) -> list[str]:
    return folder.write(files, stale=folder.written_with("result.json", _earlier_files(folder)))


def _earlier_files(folder: OutFolder) -> list[str]:
    """Name the files that came with the `result.json` in a folder. Any others are the user's."""
    earlier = folder.earlier_record("result.json")
    if "sensitivities" in earlier:
        from hlosim.reports.plots.plans import PLOT_FILES

        return ["points.csv", *PLOT_FILES]
    if "environment" in earlier:  # its profile stays, since a job's script may name it
        from hlosim.reports.plots import tuning

        return ["points.csv", *tuning.PLOT_FILES]
    if "measured_step_seconds" in earlier:
        return ["scatter.png", "scatter.svg"]
    if "points" in earlier:
        return ["points.csv", "trade-off.png", "trade-off.svg"]
    if "step_seconds" in earlier:
        profile = ["profile.pbtxt"] if earlier.get("schedule") == "dumped" else []
        plot = ["roofline.svg"] if earlier.get("costliest") else []
        return ["trace.json", *profile, *plot]
    return []
