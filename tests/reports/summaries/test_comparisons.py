"""Sweeps, plans and diffs mark lower bounds, and their tables keep the values of their figures."""

import re
from pathlib import Path

import pytest

from support import text_of

MATRIX = "bf16[8192,8192]"
UNKNOWN = 'custom-call(x), custom_call_target="mine"'
COMMANDS = {
    "sweep": ["a.hlo", "--over", "hardware=h100:1,a100:1", "--jobs", "1"],
    "plan": ["a.hlo", "--set", "plan.hardware=[h100]", "--jobs", "1"],
    "diff": ["a.hlo", "a.hlo", "--hardware", "h100:1"],
}


@pytest.mark.parametrize("operation", [UNKNOWN, "negate(x)"])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_lower_bound_is_called_one_and_nothing_else_is(cli, command, operation):
    Path("a.hlo").write_text(text_of(f"x = {MATRIX} parameter(0)\nROOT y = {MATRIX} {operation}"))
    done = cli(command, *COMMANDS[command])
    assert done.status == 0, done.err
    findings = " ".join(done.out.partition("Assumptions")[0].split())
    marked = re.search(r"at least [\d.]+ .?s", findings)
    said = {bool(marked), "lower bound" in findings, "--cost mine=TIME" in findings}
    assert said == {operation == UNKNOWN}


def test_a_plan_s_time_to_train_sorts_by_its_seconds(cli):
    workload = "{transformer: {model: llama3-8b, layers: 2, batch: 8, sequence: 512}}"
    search = "{hardware: [h100], chips: [8], tokens: 2e11}"
    Path("p.yaml").write_text(f"format: 1\nworkload: {workload}\nplan: {search}\n")
    done = cli("plan", "p.yaml", "--jobs", "1", "--out", "out")
    assert done.status == 0, done.err
    cells = re.findall(r'data-value="([^"]+)">([\d.]+) days<', Path("out/report.html").read_text())
    assert cells
    for seconds, days in cells:
        assert float(seconds) / 86_400 == pytest.approx(float(days), abs=0.05)
