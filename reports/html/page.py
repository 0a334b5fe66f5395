"""Renders report.html, one file that needs no network."""

import base64
import hashlib
import re
from collections.abc import Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hlosim.hlo.support.units import seconds_text
from hlosim.reports.html.link_chart import links_charts
from hlosim.reports.html.overviews import Overview, difference_overview, run_overview
from hlosim.reports.html.roofline_chart import NARROW_PIXELS, roofline_of
from hlosim.reports.html.run_charts import memory_chart
from hlosim.reports.html.timeline_chart import timeline_chart
from hlosim.reports.summaries.summary import Summary
from hlosim.reports.text import printable, yaml_text
from hlosim.scenarios.studies.differences import Difference
from hlosim.sim.result import Result

if TYPE_CHECKING:
    from jinja2 import Environment

_TEMPLATES = Path(__file__).parent / "templates"
_RUN_SECTIONS = ("Timeline", "Communication", "Compute", "Memory", "Link use")


def page(
    summary: Summary,
    overview: Overview | None = None,
    plots: Sequence[tuple[str, bytes, bytes]] = (),
) -> bytes:
    """Render a summary as a page. A plot is its title, and its SVG for wide and narrow windows."""
    images = [(title, _base64(wide), _base64(narrow)) for title, wide, narrow in plots]
    return _rendered(summary, overview or Overview(), {"Plots": images})


def run_page(summary: Summary, result: Result) -> bytes:
    wide = roofline_of(result)
    rooflines = wide and {"wide": wide, "narrow": roofline_of(result, NARROW_PIXELS)}
    return _rendered(summary, run_overview(result), {"Compute": rooflines, **_charts({"": result})})


def difference_page(summary: Summary, found: Difference) -> bytes:
    first, second = found.names
    charts = _charts({f"A: {first}": found.before, f"B: {second}": found.after})
    return _rendered(summary, difference_overview(found), charts)


def _charts(results: dict[str, Result]) -> dict[str, Any]:
    """Chart results on shared scales, each under its name. The charts are by their sections."""
    curves = {name: memory_chart(run, list(results.values())) for name, run in results.items()}
    return {
        "Timeline": timeline_chart(results),
        "Memory": {name: chart for name, chart in curves.items() if chart},
        "Link use": links_charts(results),
    }


def roofline_files(result: Result) -> dict[str, bytes]:
    """Render the page's roofline plot as a file of its own, if the run has one."""
    if not (roofline := roofline_of(result)):
        return {}
    template = _environment().get_template("roofline.svg.j2")
    return {"roofline.svg": template.render(roofline=roofline).encode()}


def prose(sentence: str) -> str:
    """Turn a sentence into HTML, in which what stood between backticks is code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(printable(sentence), quote=False))


def _rendered(summary: Summary, overview: Overview, charts: dict[str, Any]) -> bytes:
    charts = {section: chart for section, chart in charts.items() if chart}
    scripts = ["page.js", "tables.js", *(["timeline.js"] if "Timeline" in charts else [])]
    script = "".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in scripts)
    headline = overview.headline or next(iter(summary.verdict), "")
    said = {headline, *overview.alerts, *(cause.cure for cause in overview.causes)}
    findings = [line for line in summary.verdict if line not in said]
    template = _environment().get_template("report.html.j2")
    return template.render(
        summary=summary,
        overview=overview,
        headline=headline,
        findings=findings,
        sections=_sections(summary, overview, list(charts), bool(findings)),
        charts=charts,
        script=script,
        digest=_base64(hashlib.sha256(script.encode()).digest()),  # the only script that may run
    ).encode()


def _sections(
    summary: Summary, overview: Overview, charts: list[str], has_findings: bool
) -> list[str]:
    names = [*(["To copy"] if summary.commands else []), *charts]
    names = list(dict.fromkeys([*names, *(each.section for each in summary.tables if each.rows)]))
    names.sort(key=lambda name: _RUN_SECTIONS.index(name) if name in _RUN_SECTIONS else -1)
    if has_findings:  # those that the top of the page has said in its own words can wait
        names.insert(len(names) if overview.covers_findings else 0, "Findings")
    return [*names, *(["Assumptions"] if summary.assumptions else [])]


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _environment() -> "Environment":
    import jinja2  # slow to import, and only --out needs it
    from markupsafe import Markup

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_shown,
    )
    environment.filters |= {
        "prose": lambda sentence: Markup(prose(sentence)),
        "seconds": seconds_text,
        "slug": lambda name: re.sub(r"\W+", "-", name.lower()),
        "yaml": yaml_text,
    }
    return environment


def _shown(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return printable(str(value)) if is_text else value
