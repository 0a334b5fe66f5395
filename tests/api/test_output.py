"""Output is never lost, left stale, or written over an input."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hlosim
from support import FAULTS, SAMPLES

MODULE = SAMPLES / "two-gathers.hlo"
TIMINGS = "collective,size_bytes,seconds,gpus\nall-reduce,1e6,3e-5,8\nall-reduce,1e9,5e-3,8\n"


def names():
    return {path.name for path in Path("out").iterdir()}


def test_a_report_removes_what_is_left_of_the_one_before(cli):
    hlosim.sweep(MODULE, hardware="b200", resume="out")
    Path("out/cost.png").write_text("the user's")
    kept = {"unfinished.jsonl", "cost.png", "report.html", "result.json"}
    cli("sweep", MODULE, "--out", "out")
    cli("run", FAULTS / "scan_scheduled.hlo", "--out", "out")
    assert names() == kept | {"trace.json", "profile.pbtxt", "roofline.svg"}
    cli("diff", MODULE, MODULE, "--out", "out")
    assert names() == kept


def test_a_file_that_hlosim_did_not_write_or_that_was_changed_stays(cli):
    Path("out").mkdir()
    Path("out/points.csv").write_text("the user's")
    cli("run", MODULE, "--out", "out")
    Path("out/trace.json").write_text("edited")
    cli("diff", MODULE, MODULE, "--out", "out")
    assert names() == {"points.csv", "trace.json", "report.html", "result.json"}


def test_an_input_with_the_name_of_an_output_is_neither_replaced_nor_removed(cli):
    module, trace = FAULTS / "scan_scheduled.hlo", FAULTS / "scan.trace.json"
    cli("run", module, "--out", "out")
    shutil.copy(trace, "out/trace.json")
    arguments = ["--profile", "out/trace.json", "--out", "out"]
    assert "which is an input" in cli("run", module, *arguments).err
    assert cli("diff", module, module, *arguments).status == 0
    assert Path("out/trace.json").read_bytes() == trace.read_bytes()


@pytest.mark.parametrize("out", ["t.csv", "new/../t.csv", "mine.yaml", "base.yaml"])
def test_calibrate_overwrites_none_of_its_inputs(cli, out):
    inputs = {"t.csv": TIMINGS, "mine.yaml": "extends: base.yaml", "base.yaml": "extends: h100"}
    for name, text in inputs.items():
        Path(name).write_text(text)
    outcome = cli("calibrate", "t.csv", "--hardware", "mine.yaml:1x8", "--out", out)
    assert (outcome.status, "which is an input" in outcome.err) == (2, True)
    assert {path.name: path.read_text() for path in Path().iterdir()} == inputs


@pytest.mark.parametrize(
    "arguments", [["run", MODULE], ["inspect", MODULE, "--json"], ["transform", MODULE], ["--help"]]
)
def test_a_closed_pipe_ends_quietly(arguments):
    ended = into_closed_pipe(arguments)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_closed_pipe_does_not_hide_a_budget_that_is_exceeded():
    ended = into_closed_pipe(["run", MODULE, "--set", "budget.step_time=1us"])
    assert (ended.returncode, "over the budget" in ended.stderr) == (1, True)


def test_messages_may_go_into_the_closed_pipe_too(tmp_path):
    (tmp_path / "t.csv").write_text(TIMINGS)
    for arguments in (["calibrate", tmp_path / "t.csv"], ["run", MODULE, "--out", tmp_path]):
        assert into_closed_pipe(arguments, subprocess.STDOUT).returncode == 0


def into_closed_pipe(arguments, stderr=subprocess.PIPE):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "hlosim", *arguments]
    ended = subprocess.run(command, stdout=writer, stderr=stderr, text=True)
    os.close(writer)
    return ended


def test_a_write_that_is_cut_short_is_an_error(tmp_path):
    resource = pytest.importorskip("resource", reason="needs a limit on the size of files")
    with (tmp_path / "cut.hlo").open("wb") as file:
        ended = subprocess.run(
            [sys.executable, "-uB", "-m", "hlosim", "transform", MODULE],
            stdout=file,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        )
    assert (ended.returncode, b"incomplete" in ended.stderr) == (2, True)


def test_no_control_character_reaches_the_csv_or_the_terminal(cli):
    outcome = cli(
        "sweep", MODULE, "--hardware", "h100", "--over", "hardware.name=a\x1b[2J", "--out", "out"
    )
    text = Path("out/points.csv").read_text()
    assert "a\\x1b[2J" in text
    assert "\x1b" not in text + outcome.out + outcome.err
