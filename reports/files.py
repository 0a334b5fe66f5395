"""What `--out` writes. All is rendered first, so a failure leaves an earlier report whole."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hlosim.hlo.errors import SettingError
from hlosim.reports.memory_tables import memory_tables
from hlosim.reports.page import page, run_page
from hlosim.reports.plan_summary import summarise_plan
from hlosim.reports.summary import Table, summarise_run, summarise_sweep
from hlosim.reports.trace import trace_events
from hlosim.scenarios.plans import Plan
from hlosim.scenarios.sweeps import Sweep
from hlosim.sim.result import Result


def check_folder(folder: Path) -> None:
    """Before the work, so that none of it is lost to a bad path."""
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise SettingError(
            f"cannot write in {existing}. Give --out a folder that you can write to."
        )


def write_run(
    result: Result,
    folder: Path,
    extra_tables: Sequence[Table] = (),
    extra_files: Mapping[str, bytes] | None = None,
) -> list[str]:
    """The extra tables come before the run's own."""
    summary, memory = summarise_run(result, in_full=True), memory_tables(result.memory)
    # The page lists the peak in more detail than the summary does.
    detailed = {table.headers[0] for table in memory}
    others = [table for table in summary.tables if table.headers[0] not in detailed]
    summary = replace(summary, tables=[*extra_tables, *others, *memory])
    return write_files(
        folder,
        {
            "report.html": run_page(summary, result),
            "result.json": _json(result.to_dict()),
            "trace.json": json.dumps(trace_events(result)).encode(),
            **(extra_files or {}),
        },
    )


def write_sweep(sweep: Sweep, folder: Path) -> list[str]:
    # pandas and matplotlib take a second to import, which a single run need not pay.
    from hlosim.reports.drawing import render
    from hlosim.reports.frames import frame_csv, sweep_frame
    from hlosim.reports.plots import trade_off_figure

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
    from hlosim.reports.frames import frame_csv, plan_frame
    from hlosim.reports.plan_plots import render_plan

    plots = render_plan(frame := plan_frame(plan))
    return write_files(
        folder,
        {
            "report.html": page(summarise_plan(plan, every_point=True), plots),
            "result.json": _json(plan.to_dict()),
            "points.csv": frame_csv(frame).encode(),
            **plots,
        },
    )


def _json(content: dict[str, Any]) -> bytes:
    return json.dumps(content, indent=2, default=str).encode() + b"\n"


def write_files(folder: Path, files: dict[str, bytes]) -> list[str]:
    drafts = {name: folder / f".{name}.{os.getpid()}.part" for name in files}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            drafts[name].write_bytes(content)
        for name, draft in drafts.items():
            draft.replace(folder / name)
    except OSError as error:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()
        raise SettingError(
            f"cannot write to {folder}: {error.strerror}. Choose another --out."
        ) from None
    return list(files)
