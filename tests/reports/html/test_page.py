"""report.html, opened from a file in headless Chromium."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import hlosim
from hlosim.reports.html.page import difference_page, page, run_page
from hlosim.reports.summaries.cells import Cell, bytes_cell, count_cell, seconds_cell, share_cell
from hlosim.reports.summaries.summary import Summary, Table
from hlosim.scenarios.studies.advice.adviser import Advice, Suggestion
from hlosim.scenarios.studies.differences import Difference
from support import SAMPLES, looped, round_hardware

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
        if tab.locator("#timeline").count():
            tab.wait_for_selector("#timeline rect")
        assert tab.evaluate("document.documentElement.scrollWidth") <= 400
        return tab

    yield open_
    tab.close()
    assert problems == []


def tip_of(tab, bar):
    bar.hover()
    return tab.inner_text("#tip").splitlines()


def scanned(count, communicates=True):
    """On round hardware, each iteration has two products of 2 ms, and may swap 4 MB."""
    x, dot = "f32[1000,1000]", "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
    place = f'metadata={{op_name="{HOSTILE}" source_file="{HOSTILE}.py" source_line=7}}'
    body = f"a = {x} dot(x, x), {dot}, {place}\n y = {x} dot(a, a), {dot}"
    if communicates:
        body += f"\n b = {x} collective-permute(x), source_target_pairs={{{{0,1}},{{1,0}}}}"
    module = looped(body, x, count, header="is_scheduled=true", replicas=2)
    return hlosim.simulate(module, round_hardware("switch"))


@pytest.fixture
def charted(opened, tmp_path):
    def chart(result):
        (tmp_path / "p.html").write_bytes(run_page(Summary("t", ["v"], []), result))
        return opened(tmp_path / "p.html")

    return chart


@pytest.mark.parametrize(("capacity", "fill"), [(1, "rgb(213, 94, 0)"), (1e9, "rgb(86, 180, 233)")])
def test_skipped_iterations_are_orange_only_above_the_limit(charted, capacity, fill):
    tab = charted(replace(scanned(50), memory_capacity_bytes=capacity))
    assert tab.eval_on_selector("#memory .ceiling", "bar => getComputedStyle(bar).fill") == fill


@pytest.mark.parametrize("communicates", [False, True], ids=["only computes", "fast-forwarded"])
@pytest.mark.parametrize("count", [12, 1_000_000])
def test_a_loop_shows_one_iteration_with_its_count(charted, count, communicates):
    tab = charted(scanned(count, communicates))
    iteration = tab.locator(".zoomable").nth(1)
    assert iteration.locator("h3").inner_text().startswith(f"One of the {count:,} iterations")
    products = iteration.locator("rect.compute.whole")
    assert products.count() == 2
    assert tip_of(tab, products.first) == [
        "a",
        "Time: 2.00 ms",
        "dot f32[1000,1000]",
        "Size: 3.81 MiB",
        f"Source: {HOSTILE}.py:7",
        f"op_name: {HOSTILE}",
    ]
    assert tab.locator("img, #made").count() == 0


@pytest.mark.parametrize("communicates", [False, True], ids=["only computes", "fast-forwarded"])
def test_the_whole_step_draws_every_iteration(charted, communicates):
    step = charted(scanned(8, communicates)).locator(".zoomable").first
    assert step.locator("rect.compute.whole").count() == 2 * 8
    assert step.locator("rect.waiting").count() == (8 if communicates else 0)


def test_a_wait_gives_its_cause_and_size(charted):
    tab = charted(scanned(2))
    tip = tip_of(tab, tab.locator("rect.waiting").first)
    assert {"b", "Size: 3.81 MiB", "Cause: synchronous"} <= set(tip)


def test_zooming_and_panning(charted):
    from playwright.sync_api import expect

    tab = charted(scanned(8))
    step = tab.locator(".zoomable").first
    loop = step.locator("rect.loops")  # it starts in the first half, and is cut off at the edges

    def product_width():
        return step.locator("rect.compute").evaluate_all(
            "bars => Math.max(...bars.map(bar => bar.width.baseVal.value))"
        )

    whole = product_width()
    step.get_by_label("Zoom in").click()
    assert product_width() == pytest.approx(2 * whole, rel=1e-3)
    tab.keyboard.press("0")
    assert product_width() == whole

    plot = step.locator("svg").first.bounding_box()
    left, middle = plot["x"] + 1, plot["y"] + 5
    before = float(start := loop.get_attribute("x"))
    tab.mouse.move(left, middle)
    tab.keyboard.down("Control")
    tab.mouse.wheel(0, -100)
    tab.keyboard.up("Control")
    expect(loop).not_to_have_attribute("x", start)  # a wheel's event arrives later
    assert float(loop.get_attribute("x")) == pytest.approx(2 * before, abs=2)

    tab.mouse.move(left + 100, middle)
    tab.mouse.down()
    tab.mouse.move(left + 80, middle)
    tab.mouse.up()
    assert float(loop.get_attribute("x")) == pytest.approx(2 * before - 20, abs=2)

    step.locator("rect.compute.whole").first.dblclick()
    assert product_width() > 0.8 * plot["width"]


def test_a_diff_charts_both_by_name_on_one_scale(opened, tmp_path):
    found = Difference(("old" + HOSTILE, "new"), scanned(8), scanned(4), [], [])
    (tmp_path / "p.html").write_bytes(difference_page(Summary("t", ["v"], []), found))
    tab = opened(tmp_path / "p.html")
    assert tab.locator("#memory h3").all_text_contents() == [f"A: old{HOSTILE}", "B: new"]
    step = tab.locator(".zoomable").first
    first, second = step.locator("h3").all_text_contents()
    assert first.startswith(f"A: old{HOSTILE}.")
    assert second.startswith("B: new.")
    for _ in range(2):  # before zooming, and after
        a, b = (each.locator("rect.compute").first for each in step.locator(".chart").all())
        assert a.bounding_box()["width"] == pytest.approx(b.bounding_box()["width"], rel=0.01)
        step.get_by_label("Zoom in").click()


def test_a_long_source_is_shown_whole(opened, tmp_path):
    row = ["jit(step)/" + "transpose(jvp(layer))/" * 12, "/a/long/path" * 12 + "/model.py:40"]
    table = Table(["op_name", "Source"], [row])
    (tmp_path / "p.html").write_bytes(page(Summary("t", ["v"], [table])))
    tab = opened(tmp_path / "p.html")
    assert tab.locator("td").all_text_contents() == row
    assert tab.locator(".table").evaluate("table => table.scrollWidth <= table.clientWidth")


@pytest.mark.parametrize(
    ("hardware", "strokes"),
    # A 2x2 mesh has 4 links; each of 4 GPUs has one to its switch, and between hosts a NIC.
    [("v5e:2x2", 8), ("h100:1x4", 8), ("h100:2x2", 16)],
)
def test_a_run_has_its_answer_then_charts_then_tables(opened, cli, hardware, strokes):
    assert cli("run", MODULE, "--hardware", hardware, "--out", "out").status == 0
    tab = opened("out/report.html")
    parts = [".figures", "#time", ".cause", "nav", "#timeline", "table", "#memory", "#links", "ul"]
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
        list(map(seconds_cell, [0, 950e-9, 900e-6, 1.2e-3, 2])),
        list(map(bytes_cell, [12, 900 * 2**20, 1022 * 2**20, 2**30])),
        list(map(share_cell, [-0.12, -0.035, 0.09, 0.1])),
        list(map(count_cell, [9, 900, 1200, 1e9])),
        [Cell("12.9 h", 46_440), Cell("3.7 days", 319_680)],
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
        MODULE.read_text()
        .replace("parameter(0)", f'parameter(0), metadata={{op_name="{HOSTILE}"}}')
        # As a finished module, or else the backend would combine its gathers under a new name.
        .replace("num_partitions", "is_scheduled=true, num_partitions")
    )
    module.name = HOSTILE + "x" * 200
    for each in module.entry.instructions:
        each.name += HOSTILE
    advice = Advice([Suggestion(HOSTILE, 0, 0, "fits", HOSTILE, title="\x1b[2J")], [], [])
    run = hlosim.simulate(module, "h100")
    hlosim.report(replace(run, advice=advice), tmp_path)
    tab = opened(tmp_path / "report.html")
    assert tab.locator("img, #made").count() == 0
    assert tab.locator("script").count() == 1
    assert tab.title().startswith(HOSTILE)
    assert {HOSTILE, "1. \\x1b[2J"} <= set(tab.locator("td").all_text_contents())
    assert tip_of(tab, tab.locator("rect.waiting").first)[0].endswith(HOSTILE)
    tab.locator("rect.waiting").first.dblclick()
    assert any(HOSTILE[:12] in each for each in tab.locator("#timeline text").all_text_contents())
    assert tab.locator("img, #made").count() == 0
    assert HOSTILE in tab.inner_text("#memory")


def test_a_step_that_takes_no_time_has_a_page(tmp_path):
    module = hlosim.parse("HloModule m\nENTRY e {\n ROOT x = f32[0] parameter(0)\n}")
    assert tmp_path / "report.html" in (hlosim.report(hlosim.simulate(module, "h100"), tmp_path))
