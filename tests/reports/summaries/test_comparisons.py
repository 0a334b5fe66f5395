"""Sweeps, plans and diffs mark lower bounds, and their tables keep the values of their figures."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import hlosim
from hlosim.hlo.support.assumptions import Assumption
from hlosim.reports.summaries.sweeps import shared_assumptions
from support import DATA, SAMPLES, text_of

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


OFFLOADED = DATA / "programs/jax-0.12/offloaded_optimiser.finished.hlo.gz"
FOR_A_CPU = DATA / "corpus/cpu/regather_fsdp16.hlo.gz"


def test_no_line_counts_waits_for_copies_as_compute(cli):
    result = hlosim.run(OFFLOADED, "h100")
    assert result.breakdown.by_kind["wait for a copy"] > 0.9 * result.compute_seconds
    text = cli("run", OFFLOADED, "--hardware=h100", "--full").out
    (compute,) = re.findall(r"([\d.]+ us) of compute, [\d.]+ ms of waits for host copies", text)
    assert "Compute: elementwise 99%" in text
    assert "wait for a copy" not in text.partition("Compute by kind")[2].partition("\n\n")[0]
    text = cli("diff", OFFLOADED, OFFLOADED, "--hardware=h100").out
    assert re.search(rf"Compute +no change +{compute}", text)
    assert re.search(r"Waits for copies +no change +[\d.]+ ms", text)


def test_a_module_for_another_chip_is_flagged_where_the_answer_is(cli):
    done = cli("diff", FOR_A_CPU, FOR_A_CPU, "--hardware=h100", "--out=out")
    warning = "compiled for a CPU, so time and memory can be far off"
    assert warning in done.out
    page = Path("out/report.html").read_text()
    assert page.partition('<dl class="figures">')[0].count(warning) == 1


@pytest.mark.parametrize(("other", "is_named"), [("a100:1", False), ("h100:2", True)])
def test_a_verdict_names_its_measure_only_if_the_work_differs(cli, other, is_named):
    body = f"x = {MATRIX} parameter(0)\nROOT y = {MATRIX} negate(x)"
    for name, hardware in (("a", "h100:1"), ("b", other)):
        header = f"replica_count={hardware[-1]}"
        Path("m.hlo").write_text(text_of(body, header=header))
        cli("run", "m.hlo", "--hardware", hardware, "--out", name)
    text = cli("diff", "a/result.json", "b/result.json").out
    assert re.search(r"Verdict: slower\. .* is 0\.\d\dx, and known errors allow 0\.\d\dx to", text)
    assert ("steps a second on each device" in text) == is_named


def test_a_guess_that_differs_only_in_its_detail_is_listed_once():
    def point(name, *assumptions):
        return SimpleNamespace(name=name, result=SimpleNamespace(assumptions=assumptions))

    small, large = (Assumption("data", "It varies.", f"By {n} ms.") for n in (1, 2))
    points = [point("a", small), point("b", large, "Odd."), point("c", small)]
    listed = shared_assumptions(points, lambda some: " and ".join(each.name for each in some))
    assert listed == ["It varies. For a and c: By 1 ms. For b: By 2 ms.", "For b: Odd."]


def test_a_plan_without_prices_promises_no_cost(cli):
    done = cli("plan", SAMPLES / "two-gathers.hlo", "--set=plan.hardware=[h100]", "--jobs=1")
    assert "cheaper in chip-hours" in done.out
    assert "with the cost of" not in done.out


def test_the_real_compiler_s_table_has_its_title_above_it(cli):
    text = cli("sweep", "threshold-tpu", "--jobs=1").out
    assert re.search(r"\n\nA check: modules that the real compiler.*\ndistance_threshold", text)
