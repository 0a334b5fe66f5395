"""Budgets bind sweeps, plans, advice and diffs, and none is passed over without a word."""

import json
import tarfile
from pathlib import Path

import pytest

import hlosim
from hlosim.scenarios.studies import sweeps
from support import SAMPLES

MODULE = SAMPLES / "two-gathers.hlo"
DOT = """HloModule m
ENTRY main {
  x = bf16[ROWS,8192] parameter(0)
  w = bf16[8192,8192] parameter(1)
  ROOT work = bf16[ROWS,8192] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
}"""
TINY = "layers: 4, d_model: 1024, d_ffn: 4096, heads: 8, vocab: 1024, sequence: 2048, batch: 8"


@pytest.fixture
def sides(cli):
    """A takes 10 ms and B 14 ms, and B's arrays are 32 MiB larger than A's 160 MiB."""
    for name, rows, time in (("a", 1024, "10 ms"), ("b", 2048, "14 ms")):
        Path(f"{name}.hlo").write_text(DOT.replace("ROWS", str(rows)))
        workload = f"workload: {{hlo: {name}.hlo, costs: {{work: {time}}}}}"
        Path(f"{name}.yaml").write_text(f"{workload}\nhardware: v5e\n")


def add(file, text):
    Path(file).write_text(Path(file).read_text() + text)


@pytest.mark.parametrize(
    ("limit", "status"),
    [
        *((f"step_time={x}", 1) for x in ("+5%", "+39 %", "+3ms", "13ms", "-5%")),
        *((f"step_time={x}", 0) for x in ("+41%", "+5ms", "15ms")),
        *((f"peak_memory={x}", 1) for x in ("+19%", "+30MiB", "190MiB")),
        *((f"peak_memory={x}", 0) for x in ("+21%", "+34MiB", "194MiB")),
    ],
)
def test_a_diff_is_a_gate(cli, sides, limit, status):
    outcome = cli("diff", "a.yaml", "b.yaml", f"--set=budget.{limit}", "--json")
    assert (outcome.status, len(json.loads(outcome.out)["over_budget"])) == (status, status)
    assert ("over the budget" in outcome.err) == bool(status)


def test_a_limit_with_no_sign_is_for_b_alone_and_no_change_is_within_zero(cli, sides):
    assert cli("diff", "b.yaml", "a.yaml", "--set=budget.step_time=12ms").status == 0
    assert cli("diff", "a.yaml", "a.yaml", "--set=budget.step_time=+0%").status == 0


@pytest.mark.parametrize("file", ["a.yaml", "b.yaml"])
def test_a_budget_in_either_file_binds(cli, sides, file):
    add(file, "budget: {step_time: +5%}")
    assert cli("diff", "a.yaml", "b.yaml").status == 1


@pytest.mark.parametrize("limit", ["5%", "+5", "+", "+5 GiB", "-100%", "+nan%", "+-5ms", "-1"])
def test_a_limit_that_could_be_misread_is_refused(cli, sides, limit):
    outcome = cli("diff", "a.yaml", "b.yaml", f"--set=budget.step_time={limit}")
    assert (outcome.status, "budget.step_time" in outcome.err) == (2, True)


def test_a_stored_result_is_a_baseline(cli, sides):
    cli("run", "a.yaml", "--out", "base")
    gate = ("base/result.json", "b.yaml", "--set=budget.step_time=+5%")
    stored = cli("diff", *gate, "--out", "out")
    assert (stored.status, "The collectives are the same" in stored.out) == (1, False)
    found = json.loads(Path("out/result.json").read_text())
    assert found["change"] == hlosim.diff("a.yaml", "b.yaml").to_dict()["change"]
    assert cli("diff", "out/result.json", *gate[1:]).status == 0  # a diff stands for its B
    assert cli("diff", *gate, "--out", "base").status == 2  # the baseline is never replaced
    assert "--hardware" in cli("diff", "base/result.json", "b.hlo").err


def test_the_results_of_earlier_releases_are_baselines(cli):
    with tarfile.open(SAMPLES / "reports-format-1.tar.xz") as reports:
        reports.extractall(filter="data")
    for file in ("run/result.json", SAMPLES / "result-format-1.json"):
        found = hlosim.diff(file, MODULE, "h100")
        assert found.before.step_seconds == json.loads(Path(file).read_text())["step_seconds"]
        assert cli("diff", file, MODULE, "--hardware=h100", "--out=out").status == 0
    assert "not the result of one run" in cli("diff", "sweep/result.json", MODULE).err


@pytest.mark.parametrize("change", [{"step_seconds": float("nan")}, {"format": 9}, {"memory": 1}])
def test_a_damaged_baseline_is_refused(cli, change):
    stored = json.loads((SAMPLES / "result-format-1.json").read_text())
    Path("r.json").write_text(json.dumps(stored | change))
    outcome = cli("diff", "r.json", MODULE)
    assert (outcome.status, "r.json" in outcome.err) == (2, True)


@pytest.mark.parametrize("command", ["run", "sweep", "plan", "inspect", "transform"])
def test_a_relative_budget_outside_a_diff_is_never_silent(cli, sides, command):
    add("a.yaml", "plan: {}\nbudget: {step_time: +5%}")
    outcome = cli(command, "a.yaml")
    assert (outcome.status, "not checked" in outcome.out + outcome.err) == (0, True)
    assert cli(command, "a.yaml", "--set=budget.step_time=+5%").status == 2


@pytest.mark.parametrize("command", [["run"], ["sweep"], ["transform"], ["diff", "s.yaml"]])
def test_a_pass_that_the_scenario_has_already_says_so(cli, command):
    Path("s.yaml").write_text(f"workload: {{hlo: {MODULE}}}\npasses: [all-gather-cse]")
    for given, is_idle in (
        ("all-gather-cse", True),
        ("all-gather-cse:distance_threshold=1", False),
    ):
        outcome = cli(*command, "s.yaml", "--pass", given)
        assert ("has it already" in outcome.out + outcome.err) == is_idle


def test_a_sweep_recommends_within_its_budget_or_says_first_that_nothing_is(cli):
    over = {"all-gather-cse.distance_threshold": [0, 19, 100]}
    free = hlosim.sweep("threshold-tpu", over=over, jobs=1)
    limit = int(free.peak_memory_bytes[free.recommended].item()) - 1
    bound = hlosim.sweep("threshold-tpu", over=over, jobs=1, settings={"budget.peak_memory": limit})
    fastest = free[free.peak_memory_bytes <= limit].step_seconds.min()
    assert bound.step_seconds[bound.recommended].item() == fastest
    limits = ("--set=budget.step_time=1us", "--set=budget.peak_memory=1MiB")
    outcome = cli("sweep", MODULE, *limits, "--out", "out")
    assert (outcome.status, outcome.out.split("\n", 1)[1].split()[:3]) == (1, ["No", "point", "is"])
    assert json.loads(Path("out/result.json").read_text())["recommended"] is None
    plot = Path("out/trade-off.svg").read_text()
    assert "Budget: 1.00 us" in plot and "Budget: 1.00 MiB" in plot


def test_a_thinned_sweep_finds_the_best_that_the_budget_allows(monkeypatch):
    options = {"over": {"all-gather-cse.distance_threshold": "auto"}, "jobs": 1}
    monkeypatch.setattr(sweeps, "MAX_AUTO_VALUES", 2)
    ends = hlosim.sweep("threshold-tpu", **options)
    limit = ends.peak_memory_bytes.mean()
    found = hlosim.sweep("threshold-tpu", settings={"budget.peak_memory": limit}, **options)
    best = found[found.recommended]
    assert best.step_seconds.item() < ends.step_seconds[0] and not best.over_budget.item()
    assert len(found) < 10


def planned(plan, **budget):
    Path("s.yaml").write_text(f"workload: {{transformer: {{{TINY}}}}}\nplan: {{{plan}}}")
    return hlosim.plan("s.yaml", jobs=1, settings={"budget": budget}).answer


def test_a_plan_saves_memory_to_meet_its_budget(cli):
    plan = "hardware: h100, chips: 1, remat: none"
    (free,) = planned(plan).points
    limit = free.result.peak_memory_bytes // 2
    found = planned(plan, peak_memory=limit)
    assert found.points[found.recommended].result.peak_memory_bytes <= limit


def test_every_answer_of_a_plan_is_within_its_budget(cli):
    plan = "hardware: h100, chips: [1, 4], remat: none, mesh: {tp: 1, pp: 1, dp: 1}"
    slow, fast = (point.result.step_seconds for point in planned(plan).points)
    found = planned(f"{plan}, price_per_chip_hour: {{h100: 1}}", step_time=(slow + fast) / 2)
    answers = (found.recommended, found.fewest_chips, found.cheapest, found.fewest_chip_hours)
    assert {found.economics[n].chips for n in answers} == {4}
    outcome = cli("plan", "s.yaml", "--set=budget.step_time=1ms", "--jobs=1", "--out=out")
    assert (outcome.status, outcome.out.split("\n", 1)[1].split()[:3]) == (1, ["No", "point", "is"])
    assert "Budget: 1.00 ms" in Path("out/cost.svg").read_text()


def test_advice_stays_within_the_budget():
    options = {"compiler": "estimate", "settings": {"passes": []}}
    free = hlosim.advise("fsdp-gpu", **options)
    options["settings"]["budget.peak_memory"] = free.peak_memory_bytes
    bound = hlosim.advise("fsdp-gpu", **options)
    assert any(suggestion.bytes_added > 0 for suggestion in free.suggestions)
    assert bound.suggestions == [x for x in free.suggestions if x.bytes_added <= 0]
    assert all(gain.bytes_added <= 0 for gain in bound.advice.unsure)
