"""What `--out` writes. All is rendered first, so a failure leaves an earlier report whole."""

import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hlosim.hlo.errors import SettingError
from hlosim.hlo.ir import Module
from hlosim.reports.exports.pgle import pgle_profile
from hlosim.reports.exports.trace import trace_events
from hlosim.reports.html.page import page, run_page
from hlosim.reports.summaries.differences import summarise_difference
from hlosim.reports.summaries.memory_tables import memory_tables
from hlosim.reports.summaries.plans import summarise_plan
from hlosim.reports.summaries.runs import RunReport
from hlosim.reports.summaries.summary import summarise_sweep
from hlosim.scenarios.studies.differences import Difference
from hlosim.scenarios.studies.plans import Plan
from hlosim.scenarios.studies.sweeps import Sweep


def check_folder(folder: Path) -> None:
    """Before the work, so that none of it is lost to a bad path."""
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise SettingError(
            f"cannot write in {existing}. Give --out a folder that you can write to."
        )


def write_run(run: RunReport, module: Module, folder: Path) -> list[str]:
    result, summary = run.result, run.summary(in_full=True)
    summary = replace(summary, tables=[*summary.tables, *memory_tables(result.memory)])
    files = {
        "report.html": run_page(summary, result),
        "result.json": _json(run.to_dict()),
        "trace.json": json.dumps(trace_events(result)).encode(),
    }
    if result.schedule == "dumped":  # only then are the names and kernels the compiler's
        files["profile.pbtxt"] = pgle_profile(result, module).encode(errors="replace")
    return write_files(folder, files)


def write_difference(found: Difference, folder: Path) -> list[str]:
    report = run_page(summarise_difference(found, in_full=True), found.after)
    return write_files(folder, {"report.html": report, "result.json": _json(found.to_dict())})


def write_sweep(sweep: Sweep, folder: Path) -> list[str]:
    # pandas and matplotlib take a second to import, which a single run need not pay.
    from hlosim.reports.exports.frames import frame_csv, sweep_frame
    from hlosim.reports.plots.drawing import render
    from hlosim.reports.plots.trade_off import trade_off_figure

    plots = render("trade-off", lambda: trade_off_figure(sweep))
    return write_files(
        folder,
        {
            "report.html": page(summarise_sweep(sweep), plots),
            "result.json": _json(sweep.to_dict()),
            "points.csv": frame_csv(sweep_frame(sweep)).encode(),
            **plots,
        },
    )


def write_plan(plan: Plan, folder: Path) -> list[str]:
    from hlosim.reports.exports.frames import frame_csv, plan_frame
    from hlosim.reports.plots.plans import PLOT_FILES, render_plan

    plots = render_plan(frame := plan_frame(plan))
    return write_files(
        folder,
        {
            "report.html": page(summarise_plan(plan, every_point=True), plots),
            "result.json": _json(plan.to_dict()),
            "points.csv": frame_csv(frame).encode(),
            **plots,
        },
        outdated=PLOT_FILES,
    )


def _json(content: dict[str, Any]) -> bytes:
    return json.dumps(content, indent=2, default=str).encode() + b"\n"


def write_files(folder: Path, files: dict[str, bytes], outdated: Sequence[str] = ()) -> list[str]:
    """`outdated` are those that an earlier report may have left, and this one may lack."""
    drafts = {name: folder / f".{name}.{os.getpid()}.part" for name in files}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            drafts[name].write_bytes(content)
        for name, draft in drafts.items():
            draft.replace(folder / name)
        for name in set(outdated) - files.keys():
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()
        raise SettingError(
            f"cannot write to {folder}: {error.strerror}. Choose another --out."
        ) from None
    return list(files)
