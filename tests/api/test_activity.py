"""What a command shows while the user waits."""

import io
import sys
import time
from unittest.mock import Mock

import pytest

import hlosim
from hlosim import activity
from hlosim.console import tell
from hlosim.scenarios.running.batches import Batch


class Stream(io.StringIO):
    is_terminal = False

    def isatty(self):
        return self.is_terminal

    def wait_for(self, text):
        deadline = time.monotonic() + 30
        while text not in self.getvalue():
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_long_work_shows_the_points_of_all_its_rounds(monkeypatch, is_terminal):
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(activity, "_QUIET_SECONDS", 0.01)
    monkeypatch.setattr(activity, "_FIRST_LOG_SECONDS", 0.01)
    monkeypatch.setattr(activity, "_LOG_SECONDS", 0.01)
    stream.is_terminal, batch = is_terminal, Batch()
    with activity.working("Planning", batch):
        assert list(batch.progress("ab", 2)) == ["a", "b"]
        next(batch.progress("cde", 3))
        stream.wait_for("Planning: 3 of 5 simulations")
        tell("[red]as typed")
    assert "[red]as typed" in stream.getvalue()
    assert ("\x1b" in stream.getvalue(), sys.stderr) == (is_terminal, stream)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_quick_work_shows_nothing(monkeypatch, is_terminal):
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    stream.is_terminal = is_terminal
    with activity.working("Reading"):
        pass
    assert stream.getvalue() == ""


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_function_shows_its_work_only_to_someone_who_watches(monkeypatch, is_terminal):
    monkeypatch.setattr(sys, "stderr", stream := Stream())
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    monkeypatch.setattr(activity, "working", shown := Mock(wraps=activity.working))
    stream.is_terminal = is_terminal
    module = hlosim.parse("x = f32[8] parameter(0)")
    hlosim.sweep(module, over={"hardware": ["v5e"]})
    hlosim.simulate(module, "v5e")
    hlosim.run(module, "v5e")
    titles = ["Sweeping", "Simulating", "Reading and simulating"]
    assert [call.args[0] for call in shown.call_args_list] == titles * is_terminal
