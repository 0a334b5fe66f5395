"""report.html, opened from a file in headless Chromium."""

import os
import shutil
from pathlib import Path

import pytest

import hlosim
from hlosim.reports.files import write_run
from hlosim.reports.folders import OutFolder
from hlosim.reports.html.page import page
from hlosim.reports.summaries.runs import RunReport
from hlosim.reports.summaries.summary import Summary, Table
from hlosim.scenarios.studies.advice import Advice, Suggestion
from support import SAMPLES

CHROMIUM = shutil.which(os.environ.get("HLOSIM_CHROMIUM", "chromium")) or shutil.which(
    "chromium-browser"
)
HOSTILE = "</title></svg></script><img src=x onerror=document.title=1><b id=made>&amp;"
MODULE = SAMPLES / "two-gathers.hlo"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("needs Chromium (on the PATH, or in $HLOSIM_CHROMIUM)")
    driver = pytest.importorskip("playwright.sync_api", reason="needs Playwright")
    with driver.sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def opened(browser):
    """Opens a page 400 px wide. It must fit, log nothing and request nothing."""
    tab, problems = browser.new_page(viewport={"width": 400, "height": 800}, offline=True), []

    def open_(path):
        address = Path(path).absolute().as_uri()
        tab.on("console", lambda message: problems.append(message.text))
        tab.on("pageerror", problems.append)
        tab.on("request", lambda request: request.url != address and problems.append(request.url))
        tab.goto(address)
        assert tab.evaluate("document.documentElement.scrollWidth") <= 400
        return tab

    yield open_
    tab.close()
    assert problems == []


@pytest.mark.parametrize(
    ("hardware", "strokes"),
    # A 2x2 mesh has 4 links; each of 4 GPUs has one to its switch, and between hosts a NIC.
    [("v5e:2x2", 8), ("h100:1x4", 8), ("h100:2x2", 16)],
)
def test_a_run_has_its_verdict_then_charts_then_tables(opened, cli, hardware, strokes):
    assert cli("run", MODULE, "--hardware", hardware, "--out", "out").status == 0
    tab = opened("out/report.html")
    parts = [".verdict", "#timeline", "#memory", "#links", "table", "ul"]
    tops = [tab.locator(each).first.bounding_box()["y"] for each in parts]
    assert tops == sorted(tops)
    assert "HBM limit" in tab.inner_text("#memory")
    assert tab.locator("#timeline rect.compute").count() >= 4  # the dots
    assert tab.locator("#links line").count() == strokes


def test_a_sweep_shows_its_plot(opened, cli):
    assert cli("sweep", MODULE, "--out", "out").status == 0
    assert opened("out/report.html").evaluate("document.images[0].naturalWidth") > 0


@pytest.mark.parametrize(
    "ascending",
    [
        ["0 s", "950 ns", "900.0 us", "1.20 ms", "2.00 s"],
        ["12 B", "900.0 MiB", "1,022 MiB", "1.00 GiB"],
        ["-2.00 ms", "-900.0 us", "+5.00 us", "+1.00 ms"],
        ["-12%", "-3.5%", "9%", "10%"],
        ["9", "900", "1,200", "1e9"],
        ["dot.2", "dot.10", "fusion"],
    ],
    ids=lambda cells: cells[-1],
)
def test_tables_sort_by_value_with_keyboard_or_mouse(opened, tmp_path, ascending):
    rows = [[cell] for cell in ["", *ascending[1:], ascending[0]]]
    (tmp_path / "p.html").write_bytes(page(Summary("t", ["v"], [Table(["Column"], rows)])))
    tab = opened(tmp_path / "p.html")
    for key in ("Tab", "Tab", "Enter"):  # past the table's scroll area, to its header
        tab.keyboard.press(key)
    assert tab.locator("td").all_text_contents() == [*ascending, ""]
    tab.click("th button")
    assert tab.locator("td").all_text_contents() == [*reversed(ascending), ""]
    assert tab.get_attribute("th", "aria-sort") == "descending"


def test_names_stay_text(opened, tmp_path):
    module = hlosim.parse(
        MODULE.read_text().replace(
            "parameter(0)", f'parameter(0), metadata={{op_name="{HOSTILE}"}}'
        )
    )
    module.name = HOSTILE + "x" * 200
    for each in module.entry.instructions:
        each.name += HOSTILE
    advice = Advice([Suggestion(HOSTILE, 0, 0, "fits", HOSTILE, title="\x1b[2J")], [], [])
    write_run(
        RunReport(hlosim.simulate(module, "h100", schedule="memory"), [], advice),
        module,
        OutFolder(tmp_path),
    )
    tab = opened(tmp_path / "report.html")
    assert tab.locator("img, #made").count() == 0
    assert tab.locator("script").count() == 1
    assert tab.title().startswith(HOSTILE)
    assert {HOSTILE, "1. \\x1b[2J"} <= set(tab.locator("td").all_text_contents())
    assert all(HOSTILE in tip for tip in tab.locator("rect.waiting title").all_text_contents())
    assert HOSTILE in tab.inner_text("#memory")


def test_a_step_that_takes_no_time_has_a_page(tmp_path):
    module = hlosim.parse("HloModule m\nENTRY e {\n ROOT x = f32[0] parameter(0)\n}")
    assert "report.html" in write_run(
        RunReport(hlosim.simulate(module, "h100"), []), module, OutFolder(tmp_path)
    )
