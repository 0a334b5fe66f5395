"""What `--out` writes. All is rendered first, so a failure leaves an earlier report whole."""

import base64
import json
import os
from pathlib import Path
from typing import Any

from hlosim.hlo.errors import SettingError
from hlosim.reports.plan_summary import summarise_plan
from hlosim.reports.summary import Summary, summarise_run, summarise_sweep
from hlosim.reports.trace import trace_events
from hlosim.scenarios.plans import Plan
from hlosim.scenarios.sweeps import Sweep
from hlosim.sim.result import Result

_TEMPLATE = Path(__file__).parent / "templates" / "report.html.j2"


def check_folder(folder: Path) -> None:
    """Before the work, so that none of it is lost to a bad path."""
    existing = next(each for each in (folder, *folder.absolute().parents) if each.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK):
        raise SettingError(
            f"cannot write in {existing}. Give --out a folder that you can write to."
        )


def write_run(result: Result, folder: Path) -> list[str]:
    return write_files(
        folder,
        {
            "report.html": _page(summarise_run(result)),
            "result.json": _json(result.to_dict()),
            "trace.json": json.dumps(trace_events(result)).encode(),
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
            "report.html": _page(summarise_sweep(sweep), plots),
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
            "report.html": _page(summarise_plan(plan, every_point=True), plots),
            "result.json": _json(plan.to_dict()),
            "points.csv": frame_csv(frame).encode(),
            **plots,
        },
    )


def _json(content: dict[str, Any]) -> bytes:
    return json.dumps(content, indent=2, default=str).encode() + b"\n"


def _page(summary: Summary, plots: dict[str, bytes] | None = None) -> bytes:
    import jinja2  # slow to import, and only --out needs it

    template = jinja2.Template(
        _TEMPLATE.read_text(encoding="utf-8"), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    images = {
        name.removesuffix(".svg"): base64.b64encode(data).decode()
        for name, data in (plots or {}).items()
        if name.endswith(".svg")
    }
    page: str = template.render(summary=summary, plots=images)
    return page.encode(errors="replace")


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
