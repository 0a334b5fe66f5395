"""Each function does what its command does, and its answer can be shown and reported."""

import json
import pickle
import shlex
import shutil
from html.parser import HTMLParser
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import pandas as pd
import pytest
from shown_output import assert_on_one_screen

import hlosim
from hlosim.scenarios.workloads import capture
from hlosim.scenarios.workloads.capture.targets import target_of
from support import FAULTS, SAMPLES

MODULE, PLAN = SAMPLES / "two-gathers.hlo", SAMPLES / "plan-format-1.yaml"
SCHEDULED, TRACE = FAULTS / "scan_scheduled.hlo", FAULTS / "scan.trace.json"
TIMINGS = "collective,size_bytes,seconds,gpus\nall-reduce,1e6,3e-5,8\nall-reduce,1e9,5e-3,8\n"
DOT = """HloModule dot, is_scheduled=true
ENTRY e {
  x = f32[4096,4096] parameter(0)
  ROOT y = f32[4096,4096] dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}"""
KERNEL = {
    "ph": "X",
    "pid": 0,
    "name": "gemm",
    "ts": 0,
    "dur": 900,
    "args": {"hlo_op": "y", "hlo_module": "dot"},
}
HOSTILE = '"></iframe><img id=made src=x onerror=alert(1)>&lt;'
ANSWERS = {
    "run": (lambda: hlosim.run(MODULE, "v5e"), ["run", MODULE, "--hardware=v5e"]),
    "simulate": (lambda: hlosim.simulate(hlosim.load(SCHEDULED)), ["run", SCHEDULED]),
    "advise": (
        lambda: hlosim.advise(MODULE, compiler="estimate"),
        ["run", MODULE, "--advise", "--compiler=estimate"],
    ),
    "diff": (
        lambda: hlosim.diff(MODULE, MODULE, passes=["all-gather-cse"]),
        ["diff", MODULE, MODULE, "--pass=all-gather-cse"],
    ),
    "validate": (
        lambda: hlosim.validate("dot.hlo", "dot.json"),
        ["validate", "dot.hlo", "dot.json"],
    ),
    "calibrate": (lambda: hlosim.calibrate("timings.csv"), ["calibrate", "timings.csv"]),
    "inspect": (lambda: hlosim.inspect(MODULE), ["inspect", MODULE]),
    "sweep": (lambda: hlosim.sweep(MODULE, jobs=1), ["sweep", MODULE, "--jobs=1"]),
    "plan": (lambda: hlosim.plan(PLAN, jobs=1), ["plan", PLAN, "--jobs=1"]),
}
FRAMES = ("sweep", "plan")


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    @property
    def frame(self):
        return next(attributes for tag, attributes in self.tags if tag == "iframe")


@pytest.fixture(autouse=True)
def _measurements(cli):
    Path("dot.hlo").write_text(DOT)
    Path("dot.json").write_text(json.dumps({"traceEvents": [KERNEL]}))
    Path("timings.csv").write_text(TIMINGS)


@pytest.fixture
def step_function(cli):
    Path("step.py").write_text("def make(devices, d):\n    return d\n")
    spec = spec_from_file_location("step", "step.py")
    spec.loader.exec_module(module := module_from_spec(spec))
    return module.make


def contents(folder):
    return {file.name: file.read_bytes() for file in Path(folder).iterdir()}


@pytest.mark.parametrize("name", [name for name in ANSWERS if name not in FRAMES])
def test_an_answer_is_the_commands_json_and_has_a_short_repr(cli, name):
    function, command = ANSWERS[name]
    answer = function()
    assert answer.to_dict() == json.loads(cli(*command, "--json").out)
    assert len(repr(answer)) < 120
    assert Parsed(answer._repr_html_()).frame["srcdoc"].startswith("<!doctype html>")


@pytest.mark.parametrize("name", [name for name in ANSWERS if name != "inspect"])
def test_report_writes_what_out_does(cli, name):
    function, command = ANSWERS[name]
    assert cli(*command, "--out", "theirs").status == 0
    written = hlosim.report(function(), "ours")
    assert contents("ours") == contents("theirs")
    assert sorted(written) == sorted(Path("ours").iterdir())


def test_every_kind_of_source_gives_the_same_run():
    mapping = {"workload": {"hlo": MODULE}, "hardware": "v5e", "passes": ("all-gather-cse",)}
    expected = hlosim.run(MODULE, "v5e", passes=["all-gather-cse"])
    assert hlosim.run(mapping) == expected
    assert hlosim.run(hlosim.load(MODULE), "v5e", passes=["all-gather-cse"]) == expected
    assert hlosim.run(MODULE, "h100") != expected
    assert hlosim.diff(hlosim.load(MODULE), mapping, "v5e").after == expected
    assert pickle.loads(pickle.dumps(expected)) == expected


def test_a_plan_takes_a_module_or_a_mapping():
    search = {"hardware": ["h100", "v5e"]}
    of_mapping = hlosim.plan({"workload": {"hlo": MODULE}, "plan": search}, jobs=1)
    of_module = hlosim.plan(hlosim.load(MODULE), settings={"plan": search}, jobs=1)
    assert list(of_module.step_seconds) == list(of_mapping.step_seconds)
    assert len(of_module) == 2


def test_a_budget_is_reported_and_not_raised():
    run = hlosim.run({"workload": {"hlo": MODULE}, "budget": {"peak_memory": "1 kB"}})
    assert "over the budget" in run.over_budget[0]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"workload": {"hlo": MODULE}, "hardwar": "v5e"}, r"scenario\['hardwar'\].*hardware"),
        ({"workload": {"hlo": MODULE}, "format": 2}, "upgrade"),
        ({}, "workload"),
        (3, "a module or a mapping, not a int"),
    ],
)
def test_a_bad_source_is_named(source, message):
    with pytest.raises(hlosim.HlosimError, match=message):
        hlosim.run(source)


def test_a_frame_stays_plain_and_only_the_whole_one_is_reported():
    frame = hlosim.sweep(MODULE, jobs=1)
    for made in (frame.copy(), frame.head(1), pickle.loads(pickle.dumps(frame))):
        assert (type(made), made.attrs) == (pd.DataFrame, frame.attrs)
    assert json.dumps(frame.attrs)  # as `to_parquet` does
    shown = Parsed(frame._repr_html_())
    assert "<img" in shown.frame["srcdoc"]
    assert "step_seconds" in shown.text
    with pytest.raises(hlosim.HlosimError, match="the frame itself"):
        hlosim.report(frame.head(1), "out")


def test_report_never_replaces_an_input():
    shutil.copy(TRACE, "trace.json")
    run = hlosim.simulate(hlosim.load(SCHEDULED), profile="trace.json")
    with pytest.raises(hlosim.HlosimError, match="is an input"):
        hlosim.report(run, ".")
    assert Path("trace.json").read_bytes() == TRACE.read_bytes()


def test_a_users_text_stays_text_in_a_notebook():
    module = hlosim.load(MODULE)
    module.name = HOSTILE
    cell = Parsed(hlosim.simulate(module)._repr_html_())
    assert {tag for tag, _ in cell.tags} == {"div", "p", "b", "br", "iframe"}
    assert cell.frame["sandbox"] == "allow-scripts"
    page = Parsed(cell.frame["srcdoc"])
    assert HOSTILE in cell.text
    assert HOSTILE in page.text
    assert all(attributes.get("id") != "made" for _, attributes in page.tags)


def test_the_results_inside_an_answer_show_themselves():
    assert "A step takes" in hlosim.diff(MODULE, MODULE).before._repr_html_()


def test_calibrate_takes_a_module():
    of_module = hlosim.calibrate(hlosim.parse(DOT), "h100", profile="dot.json")
    assert of_module.figures == hlosim.calibrate(["dot.hlo", "dot.json"], "h100").figures


def test_calibrate_takes_the_module_of_a_scenario():
    expected = hlosim.calibrate(["dot.hlo", "dot.json"], "h100").figures
    Path("dot.yaml").write_text("workload: {hlo: dot.hlo}\nhardware: a100")
    for source in ({"workload": {"hlo": "dot.hlo"}}, "dot.yaml"):
        assert hlosim.calibrate(source, "h100", profile="dot.json").figures == expected
    for source in ("dot.yaml", "threshold-tpu"):
        with pytest.raises(hlosim.HlosimError, match="Also give the hardware"):
            hlosim.calibrate(source, profile="dot.json")


def test_capture_of_a_function_is_the_commands_capture_of_its_file(cli, monkeypatch, step_function):
    asked = []

    def compiled(target, hardware, arguments, folder, flags):
        asked.append((Path(target).absolute(), hardware, arguments, flags))
        return capture.Capture(SCHEDULED, None, ((0, 0),), {}, False, [])

    monkeypatch.setattr(capture, "capture", compiled)
    found = hlosim.capture(step_function, "h100:1", {"d": 8})
    command = ["capture", "step.py:make", "--hardware=h100:1", "--arg=d=8"]
    assert found.to_dict() == json.loads(cli(*command, "--json").out)
    assert asked[0] == asked[1]
    assert sorted(hlosim.report(found, "out")) == sorted(Path("out").iterdir())
    assert "h100:1" in found._repr_html_()


def test_a_capture_fits_one_screen(screen, monkeypatch, step_function):
    found = capture.Capture(SCHEDULED, None, None, {}, False, ["A `note`."] * 50)
    monkeypatch.setattr(capture, "capture", lambda *_: found)
    outcome = screen("capture", "step.py:make", "--hardware=h100:1", "--out", "folder" * 30)
    assert "hlosim run" in outcome.out
    assert_on_one_screen(outcome.out + outcome.err)


def test_a_shell_reads_the_command_that_capture_prints(cli, monkeypatch, step_function):
    found = capture.Capture(SCHEDULED, None, None, {}, False, [])
    monkeypatch.setattr(capture, "capture", lambda *_: found)
    monkeypatch.setenv("COLUMNS", "40")
    folder = "it's $HOME; and a name that is wider than the terminal"
    printed = cli("capture", "step.py:make", "--hardware=h100:1", "--out", folder, "--full").out
    command = ["hlosim", "run", folder]
    assert shlex.split(printed.splitlines()[-1]) == command


def test_capture_takes_a_scenario_only_with_leave(monkeypatch):
    asked = []

    def compiled(target, hardware, arguments, folder, flags, needs_before_cse):
        asked.append((target, arguments))
        return capture.Capture(SCHEDULED, None, None, {}, False, [])

    monkeypatch.setattr(capture, "capture", compiled)
    scenario = {"workload": {"jax": "step.py:make", "arguments": {"d": 8}}, "hardware": "h100:1x8"}
    with pytest.raises(hlosim.HlosimError, match="allow_code"):
        hlosim.capture(scenario)
    assert hlosim.capture(scenario, arguments={"n": 2}, allow_code=True).scheduled == SCHEDULED
    assert asked == [("step.py:make", {"d": 8, "n": 2})]
    with pytest.raises(hlosim.HlosimError, match="a `jax` workload"):
        hlosim.capture(MODULE, "h100:1x8")


def test_a_function_that_its_file_would_not_give_is_refused(step_function):
    with pytest.raises(hlosim.HlosimError, match="top level"):
        target_of(lambda devices: None)
    exec("def typed(devices): pass", cell := {})
    with pytest.raises(hlosim.HlosimError, match="writefile"):
        target_of(cell["typed"])
    Path("step.py").write_text("def make(devices, d):\n    return 2 * d\n")
    with pytest.raises(hlosim.HlosimError, match="has changed"):
        target_of(step_function)


def test_a_diff_of_two_clusters_names_each_side_by_its_own():
    sides = [{"workload": {"hlo": "dot.hlo"}, "hardware": each} for each in ("h100:1x1", "v5e:1x1")]
    assert hlosim.diff(*sides).names == ("scenario on h100:1x1", "scenario on v5e:1x1")
