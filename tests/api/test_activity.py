"""What a user sees on standard error while waiting."""

import io
import logging
import sys
import time

import pytest

import hlosim
from hlosim.activity import follow_the_compiler, working
from hlosim.scenarios.running.jobs import Job
from support import SAMPLES

MODULE = SAMPLES / "two-gathers.hlo"


class Stream(io.StringIO):
    is_terminal = False

    def isatty(self):
        return self.is_terminal


def watched(monkeypatch, is_terminal):
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    stream.is_terminal = is_terminal
    return stream


def slow_down_v5e(monkeypatch, is_over, patience_seconds=30):
    run, deadline = Job.run, time.monotonic() + patience_seconds

    def slowly(job, module):
        while job.hardware.preset == "v5e" and not is_over() and time.monotonic() < deadline:
            time.sleep(0.01)
        return run(job, module)

    monkeypatch.setattr(Job, "run", slowly)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_command_counts_its_simulations(monkeypatch, is_terminal):
    from hlosim.cli import app

    stream = watched(monkeypatch, is_terminal)
    slow_down_v5e(monkeypatch, lambda: "1 of 2" in stream.getvalue())
    app(["sweep", str(MODULE), "--over=hardware=h100,v5e", "--jobs=1"], standalone_mode=False)
    assert "1 of 2" in stream.getvalue()
    assert is_terminal or stream.getvalue().count("\n") == 1
    assert ("\x1b" in stream.getvalue(), sys.stderr) == (is_terminal, stream)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_function_shows_its_work_only_on_a_terminal(monkeypatch, is_terminal):
    stream = watched(monkeypatch, is_terminal)
    slow_down_v5e(monkeypatch, stream.getvalue, 30 if is_terminal else 2.5)
    hlosim.run(MODULE, "v5e")
    assert bool(stream.getvalue()) == is_terminal


def test_quick_work_shows_nothing(monkeypatch):
    module = hlosim.parse("x = f32[8] parameter(0)")
    stream = watched(monkeypatch, True)
    hlosim.transform(module, [])
    assert stream.getvalue() == ""


def test_many_compiles_are_one_line_in_a_log(monkeypatch):
    stream = watched(monkeypatch, False)
    monkeypatch.setattr("hlosim.activity._FIRST_LOG_SECONDS", 0.2)
    follow_the_compiler()
    with working("Tuning"):
        for number in range(3):
            logging.getLogger("hlosim.compiler").info("Compiling %d.", number)
            time.sleep(0.1)
    assert stream.getvalue().count("\n") == 1
