"""report.html, opened from a file in headless Chromium."""

from dataclasses import replace

import pytest

import hlosim
from hlosim.reports.html.page import difference_page, page, run_page
from hlosim.reports.summaries.cells import Cell, bytes_cell, count_cell, seconds_cell, share_cell
from hlosim.reports.summaries.summary import Summary, Table
from hlosim.scenarios.studies.advice.adviser import Advice, Suggestion
from hlosim.scenarios.studies.differences import Difference
from support import SAMPLES, looped, module_of, round_hardware

HOSTILE = "</title></svg></script><img src=x onerror=document.title=1><b id=made>&amp;"
BOTH_WIDTHS = pytest.mark.parametrize("width", [390, 1280])
MODULE = SAMPLES / "two-gathers.hlo"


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
    def chart(result, **options):
        (tmp_path / "p.html").write_bytes(run_page(Summary("t", ["v"], []), result))
        return opened(tmp_path / "p.html", **options)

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


def test_a_diffs_links_share_one_scale_of_colours(opened, tmp_path):
    def at(share):
        run = scanned(2)
        return replace(run, links=[replace(link, utilisation=share) for link in run.links])

    # On a scale of its own, to 1%, A would have the hottest shade. B's scale goes to 50%.
    found = Difference(("a", "b"), at(0.009), at(0.35), [], [])
    (tmp_path / "p.html").write_bytes(difference_page(Summary("t", ["v"], []), found))
    a, b = opened(tmp_path / "p.html").locator("#links figure").all()
    assert a.locator(".legend").inner_text() == b.locator(".legend").inner_text()
    shades = [side.locator("line").first.get_attribute("class") for side in (a, b)]
    assert shades == ["shade1", "shade4"]


def bar_widths(figure):
    return figure.locator("rect.compute").evaluate_all(
        "bars => bars.map(bar => bar.width.baseVal.value)"
    )


def names_of(tab, keys):
    return [tab.keyboard.press(key) or tab.inner_text("#tip").split("\n")[0] for key in keys]


@BOTH_WIDTHS
def test_keys_go_from_bar_to_bar_and_show_their_details(charted, width):
    tab = charted(scanned(2), width=width)
    tab.get_by_text("Reset").first.focus()
    assert names_of(tab, ["Tab", "ArrowRight", "ArrowLeft", "ArrowLeft"]) == ["a", "y", "a", "a"]
    assert "Time: 2.00 ms" in tab.inner_text("#tip")
    # Zoomed in on one bar, the others are out of view until the arrows bring them in.
    assert names_of(tab, ["Enter", *["ArrowRight"] * 4]) == ["a", "y", "a", "y", "y"]
    assert tab.locator("rect.selected").bounding_box()["width"] > 1
    assert names_of(tab, ["0", "Tab", "Tab"])[1:] == ["b", "b"]  # the transfer, and its wait
    assert "Cause: synchronous" in tab.inner_text("#tip")
    tab.keyboard.press("Escape")
    assert tab.is_hidden("#tip")


def test_the_tooltip_follows_what_a_pan_brings_under_the_mouse(charted):
    tab = charted(scanned(2), width=1280)
    first = tab.locator("rect.compute.whole").first
    first.dblclick()
    tab.locator("svg[data-lane=compute]").hover()
    assert names_of(tab, ["Shift", "ArrowRight", "ArrowRight", "ArrowRight"])[::3] == ["a", "y"]


@BOTH_WIDTHS
def test_fingers_tap_pinch_and_pan(charted, width):
    tab = charted(scanned(2), width=width, has_touch=True)
    figure, session = tab.locator(".zoomable").first, tab.context.new_cdp_session(tab)
    figure.locator("rect.waiting").first.tap()
    assert tab.is_visible("#tip") and tab.inner_text("#tip").startswith("b")
    lane, whole = figure.locator("svg").first.bounding_box(), max(bar_widths(figure))

    def touch(*moves):
        for number, places in enumerate([*moves, ()]):
            kind = "touchEnd" if not places else "touchMove" if number else "touchStart"
            points = [{"x": lane["x"] + x, "y": lane["y"] + 9} for x in places]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    touch((100, 160), (85, 175), (70, 190))
    assert max(bar_widths(figure)) == pytest.approx(2 * whole, rel=0.02)
    assert tab.is_hidden("#tip")
    before = float(figure.locator("rect.waiting").first.get_attribute("x"))
    touch((110,), (130,), (150,))
    assert float(figure.locator("rect.waiting").first.get_attribute("x")) == pytest.approx(
        before + 40, abs=1
    )
    tab.locator("#memory svg").tap(position={"x": 20, "y": 185})
    assert "MiB from" in tab.inner_text("#tip")


def test_transfers_that_overlap_get_rows_of_their_own(charted):
    run = scanned(2)
    (timeline, *_), transfers = run.timelines, []
    for span in (span for span in timeline.spans if span.stream == "communication"):
        transfers.append(span._replace(start=1000 * len(transfers), end=timeline.end))
    tab = charted(replace(run, timelines=[replace(timeline, spans=transfers)]), width=1280)
    upper, lower = (label.bounding_box() for label in tab.locator("#timeline text").all())
    assert abs(upper["y"] - lower["y"]) >= upper["height"]


def test_a_wait_for_a_host_copy_is_not_shown_as_compute(opened, tmp_path):
    x, host = "f32[1000,1000]", "f32[1000,1000]{1,0:S(5)}"
    body = f"""x = {x} parameter(0)
        out = ({host}, {x}, u32[]) copy-start(x)
        ROOT done = {host} copy-done(out)"""
    hlosim.report(hlosim.simulate(module_of(body, header="is_scheduled=true"), "h100"), tmp_path)
    tab = opened(tmp_path / "report.html")
    assert tab.inner_text(".cause h2").startswith("Waits for host copies")
    assert "of waits for host copies" in tab.inner_text("#to-findings")
    wait = tab.locator("rect.copy-waits")
    assert tip_of(tab, wait)[0] == "wait for a host copy: out"
    colour = wait.evaluate("bar => getComputedStyle(bar).fill")
    part = tab.locator(".split .part-waits-for-host-copies")
    assert part.evaluate("part => getComputedStyle(part).backgroundColor") == colour
    assert colour != "rgb(0, 114, 178)"


def test_a_tight_run_has_a_line_where_its_headroom_begins(charted):
    peak = (run := scanned(2)).peak_memory_bytes
    sizes = {"usable_memory_bytes": 0.9 * peak, "memory_capacity_bytes": 1.05 * peak}
    tab = charted(replace(run, fit="tight", **sizes))
    plot = tab.locator("#memory svg").bounding_box()
    headroom, limit = (
        plot["y"] + plot["height"] - tab.locator(f".tall .{line}").bounding_box()["y"] - 2
        for line in ("headroom", "limit")
    )
    assert headroom / limit == pytest.approx(0.9 / 1.05, abs=0.01)
    assert tab.locator(".cause h2").first.inner_text().startswith("Memory is tight")


def test_a_long_table_says_what_it_hides_and_never_hides_its_marked_row(opened, tmp_path):
    table = Table(["Name"], [[f"row {n}"] for n in range(40)], highlighted=33)
    (tmp_path / "p.html").write_bytes(page(Summary("t", ["v"], [table])))
    tab = opened(tmp_path / "p.html")
    assert tab.locator("td:visible").all_text_contents()[-2:] == ["row 9", "row 33"]
    tab.get_by_text("Show all 40 rows").press("Enter")
    assert tab.locator("td:visible").count() == 40


def test_backticks_mark_code_and_what_is_between_them_stays_text(opened, tmp_path):
    (tmp_path / "p.html").write_bytes(page(Summary("t", [f"See `{HOSTILE}`, {HOSTILE}."], [])))
    tab = opened(tmp_path / "p.html")
    assert tab.inner_text(".headline") == f"See {HOSTILE}, {HOSTILE}."
    assert tab.inner_text(".headline code") == HOSTILE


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
