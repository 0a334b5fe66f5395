"""What holds for the page of every command, at both widths, by mouse, keyboard and touch."""

import base64
import re
from dataclasses import replace
from functools import cache

import pytest
from ruamel.yaml import YAML

import hlosim
from hlosim.scenarios.studies.tuning.answer import Tuning
from support import FAULTS, SAMPLES

MODULE = SAMPLES / "two-gathers.hlo"
MODEL = {"layers": 2, "d_model": 1024, "d_ffn": 4096, "heads": 8, "vocab": 1024, "sequence": 2048}
PLAN = {
    "workload": {"transformer": {**MODEL, "batch": 64}},
    "plan": {
        "hardware": ["h100", "v5e"],
        "chips": [4],
        "mesh": {"tp": [1, 2], "pp": 1, "dp": 1},
        "remat": "full",
        "tokens": 1e12,
        "price_per_chip_hour": {"h100": 100, "v5e": 1},
    },
}


def tuning():
    """Dress a sweep's points as a search for flags, which would need the real compiler."""
    sweep = answer_of("sweep")
    return Tuning(
        "flags",
        [replace(point, settings={}) for point in sweep.points],
        [],
        [],
        labels=[f"some flags {n}" for n in range(len(sweep.points))],
        failure_labels=[],
        chosen=sweep.recommended,
        environment={"XLA_FLAGS": "--xla_gpu_enable_latency_hiding_scheduler=true"},
        trusted=None,
        trusted_environment={},
        skipped={},
        most_compiles=8,
    )


ANSWERS = {
    "run": lambda: hlosim.run(MODULE, "v5e:2x2"),
    "diff": lambda: hlosim.diff(MODULE, MODULE, "v5e:2x2", passes=["all-gather-cse"]),
    "sweep": lambda: hlosim.sweep(
        {"workload": {"hlo": MODULE}, "sweep": {"hardware": ["v5e", "a100", "h100"]}}, jobs=1
    ),
    "plan": lambda: hlosim.plan(PLAN, jobs=1),
    "tune": tuning,
    "reorder": lambda: hlosim.reorder("reorder-gpu"),
    "validate": lambda: hlosim.validate(
        FAULTS / "smooth.hlo", FAULTS / "with_op_line.trace.json", "h100:1x8"
    ),
}
QUICK = {("run", 1280), ("run", 390), ("diff", 390), ("sweep", 390), ("validate", 1280)}
EVERY_PAGE = pytest.mark.parametrize(
    ("kind", "width"),
    [
        pytest.param(kind, width, marks=[] if (kind, width) in QUICK else [pytest.mark.slow])
        for kind in ANSWERS
        for width in (390, 1280)
    ],
)


@cache
def answer_of(kind):
    found = ANSWERS[kind]()
    return getattr(found, "answer", found)


@pytest.fixture(scope="module")
def page_of(tmp_path_factory):
    @cache
    def written(kind):
        hlosim.report(answer_of(kind), folder := tmp_path_factory.mktemp(kind))
        return folder / "report.html"

    return written


def smallest_plot_text(image):
    """Give the height in pixels of a plot's smallest font. Glyphs are drawn 100 points high."""
    source = image.evaluate("image => image.currentSrc").partition(",")[2]
    svg = base64.b64decode(source).decode()
    points = 100 * min(map(float, re.findall(r"scale\(([\d.]+) -[\d.]+\)", svg)))
    return points * image.bounding_box()["width"] / float(re.search(r'width="([\d.]+)pt', svg)[1])


def brightness(tab, style):
    colour = tab.evaluate(f"getComputedStyle(document.body).{style}")
    return sum(map(int, re.findall(r"\d+", colour))) / 3


@EVERY_PAGE
def test_it_opens_with_its_answer_and_is_legible(opened, page_of, kind, width):
    tab = opened(page_of(kind), width)
    assert tab.locator(".figures .value").count() >= 3
    for part in (".headline", ".figures", ".split", ".cause h2"):
        assert tab.locator(part).first.bounding_box()["y"] < 800, part
    assert "What to try" in tab.inner_text(".cause")
    bars = [bar.bounding_box()["width"] for bar in tab.locator(".split").first.locator("*").all()]
    assert 0 < sum(bars) <= width
    assert tab.locator("nav a").all_inner_texts() == tab.locator("main h2").all_inner_texts()
    assert not re.findall(r"`|\de[+-]\d\d\b|-0(?:\.0+)?%|\d of \d+ (?:answers|points)", text(tab))
    for image in tab.locator("img").all():
        assert smallest_plot_text(image) >= 10
    for label in tab.locator("#roofline text:visible").all():
        assert label.bounding_box()["height"] >= 11
    for box in tab.locator(".listing").all():
        sizes = "box => [box.scrollHeight - box.clientHeight, box.scrollWidth - box.clientWidth]"
        below, beside = box.locator(".table").evaluate(sizes)
        assert (below, beside > 1) == (0, box.locator(".cue").is_visible())
        box.locator(".table").evaluate("box => box.scrollTo(9999, 0)")
        assert box.locator("td.pinned").first.bounding_box()["x"] >= 0
    assert all(row.is_visible() for row in tab.locator(".highlighted").all())
    assert brightness(tab, "color") < 60 < 200 < brightness(tab, "backgroundColor")
    tab.emulate_media(color_scheme="dark")
    assert brightness(tab, "backgroundColor") < 60 < 200 < brightness(tab, "color")


def text(tab):
    return tab.inner_text("header") + tab.inner_text("main")


@EVERY_PAGE
def test_mouse_keyboard_and_touch_each_work_it(opened, page_of, kind, width):
    from playwright.sync_api import expect

    tab = opened(page_of(kind), width, has_touch=True)
    header = tab.locator("th.number").first
    for use, order in (
        (lambda control: control.click(), "ascending"),
        (lambda control: control.press("Enter"), "descending"),
        (lambda control: control.tap(), "ascending"),
    ):
        tab.evaluate("scrollTo(0, 0)")
        use(tab.locator("nav a").last)
        expect(tab.locator("main h2").last).to_be_in_viewport()
        use(header.locator("button"))
        assert header.get_attribute("aria-sort") == order
        for button in tab.locator("#to-to-copy button").all()[:1]:
            tab.evaluate("getSelection().empty()")
            use(button)
            assert tab.evaluate("String(getSelection())") == tab.inner_text("#to-to-copy pre")


@pytest.mark.slow
def test_every_point_of_a_plan_has_a_scenario_that_gives_its_time(opened, page_of):
    plan, tab = answer_of("plan"), opened(page_of("plan"), has_touch=True)
    offered = tab.locator("#to-every-point pre").all_text_contents()
    times = [hlosim.run(YAML(typ="safe").load(each)).step_seconds for each in offered]
    assert sorted(times) == sorted(point.result.step_seconds for point in plan.points)
    tab.locator("#to-every-point").get_by_role("button", name="Scenario").first.tap()
    assert tab.locator("#to-every-point pre").first.is_visible()
    tab.keyboard.press("Escape")
    assert tab.locator("#to-every-point pre").first.is_hidden()
    assert "1 trillion tokens" in tab.inner_text(".figures")


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("sweep", "For hardware=a100: The hardware is taken to be a100"),
        pytest.param(
            "plan", "For the cheapest: The hardware is taken to be v5e", marks=pytest.mark.slow
        ),
    ],
)
def test_an_assumption_says_which_points_it_holds_for(page_of, kind, line):
    assert line in page_of(kind).read_text()
