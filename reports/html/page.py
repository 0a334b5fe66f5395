"""Renders report.html, one file that needs no network."""

import base64
import hashlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hlosim.reports.html.link_chart import links_chart
from hlosim.reports.html.roofline_chart import roofline_of
from hlosim.reports.html.run_charts import memory_chart
from hlosim.reports.html.timeline_chart import timeline_chart
from hlosim.reports.summaries.summary import Summary
from hlosim.reports.text import printable
from hlosim.scenarios.studies.differences import Difference
from hlosim.sim.result import Result

if TYPE_CHECKING:
    from jinja2 import Environment

_TEMPLATES = Path(__file__).parent / "templates"


def page(summary: Summary, plots: dict[str, bytes] | None = None) -> bytes:
    """Render a summary as a page. `plots` are by file name, and those in SVG are shown."""
    images = {
        name.removesuffix(".svg"): base64.b64encode(data).decode()
        for name, data in (plots or {}).items()
        if name.endswith(".svg")
    }
    return _rendered(summary, plots=images)


def run_page(summary: Summary, result: Result) -> bytes:
    return _rendered(summary, roofline=roofline_of(result), **_charts({"": result}))


def difference_page(summary: Summary, found: Difference) -> bytes:
    first, second = found.names
    return _rendered(summary, **_charts({f"A: {first}": found.before, f"B: {second}": found.after}))


def _charts(results: dict[str, Result]) -> dict[str, Any]:
    """Chart results on shared scales, each under its name."""
    curves = {name: memory_chart(run, list(results.values())) for name, run in results.items()}
    links = {name: links_chart(run.links, run.devices) for name, run in results.items()}
    return {
        "timeline": timeline_chart(results),
        "curves": {name: chart for name, chart in curves.items() if chart},
        "topologies": {name: chart for name, chart in links.items() if chart},
    }


def roofline_files(result: Result) -> dict[str, bytes]:
    """Render the page's roofline plot as a file of its own, if the run has one."""
    if not (roofline := roofline_of(result)):
        return {}
    template = _environment().get_template("roofline.svg.j2")
    return {"roofline.svg": template.render(roofline=roofline).encode()}


def _rendered(summary: Summary, **figures: Any) -> bytes:
    scripts = ["sort.js", "timeline.js"] if figures.get("timeline") else ["sort.js"]
    script = "".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in scripts)
    # The page's policy lets this script run, and no other.
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    template = _environment().get_template("report.html.j2")
    return template.render(summary=summary, script=script, digest=digest, **figures).encode()


def _environment() -> "Environment":
    import jinja2  # slow to import, and only --out needs it

    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )


def _shown(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return printable(str(value)) if is_text else value
