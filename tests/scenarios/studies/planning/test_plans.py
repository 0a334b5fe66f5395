"""Capacity plans, and the workloads that they search over."""

import json
from pathlib import Path

import pytest

import hlosim
from hlosim.scenarios.settings.sources import load_scenario
from support import SAMPLES

MODEL = "layers: 4, d_model: 1024, d_ffn: 4096, heads: 8, vocab: 1024, sequence: 2048"
SEARCH = "hardware: [h100, v5e], chips: [4, 16], mesh: {tp: [1, 2], pp: 1, dp: 1}, remat: full"


def scenario(plan=SEARCH, model=f"{MODEL}, batch: 64", more=""):
    Path("s.yaml").write_text(f"workload:\n  transformer: {{{model}}}\nplan: {{{plan}}}\n{more}")
    return "s.yaml"


def planned(cli, *arguments, **parts):
    outcome = cli("plan", scenario(**parts), "--json", "--jobs", "1", *arguments)
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


def test_the_figures_and_answers_follow_from_the_step_times(cli):
    prices = {"h100": 100, "v5e": 1}
    found = planned(
        cli,
        "--out",
        "out",
        model=f"{MODEL}, batch: 64, sequence_parallel: false",
        plan=f"{SEARCH}, tokens: 1e12, price_per_chip_hour: {{H100: 100, v5e: 1}}",
    )
    points, tokens = found["points"], 64 * 2048
    assert len(points) == 8
    # Six FLOPs for each weight and token, and the causal half of attention's twelve.
    flops = 6 * tokens * (4 * (16 * 1024**2 + 1024 * 2048) + 1024**2)
    for point in points:
        name, chips, step = point["settings"]["hardware"], point["chips"], point["step_seconds"]
        assert point["devices"] == chips
        assert point["tokens_per_second"] == pytest.approx(tokens / step)
        assert point["cost"] == pytest.approx(1e12 / tokens * step / 3600 * chips * prices[name])
        assert point["mfu"] == pytest.approx(
            flops / step / chips / {"h100": 989e12, "v5e": 197e12}[name], 0.01
        )
        beaten = any(p["step_seconds"] < step and p["cost"] < point["cost"] for p in points)
        assert point["pareto"] != beaten
    assert points[found["recommended"]] == min(points, key=lambda p: p["step_seconds"])
    assert points[found["cheapest"]] == min(points, key=lambda p: p["cost"])
    assert points[found["fewest_chips"]]["chips"] == 4
    for line in found["sensitivities"]:
        assert (
            line["step_seconds"][line["factors"].index(1)] == points[line["point"]]["step_seconds"]
        )
    assert (
        found["sensitivities"][0]["step_seconds"][0] > found["sensitivities"][0]["step_seconds"][-1]
    )
    plots = {
        f"{name}.{kind}"
        for name in ("cost", "scaling", "memory", "meshes", "bandwidth")
        for kind in ("png", "svg")
    }
    assert {path.name for path in Path("out").iterdir()} == {
        "report.html",
        "result.json",
        "points.csv",
        *plots,
    }


def test_a_deadline_rules_out_the_slow(cli, no_sensitivities):
    plan = "hardware: [v5e, h100], chips: 1, remat: full, tokens: 1e12, price_per_chip_hour: {v5e: 1, h100: 100}"
    frame = hlosim.plan(scenario(plan), jobs=1)
    assert frame[frame.cheapest].hardware.item() == "v5e"
    assert planned(cli, plan=f"{plan}, days: {frame.train_seconds.mean() / 86400}")["cheapest"] == 1
    out = cli("plan", scenario(f"{plan}, days: 0.001")).out
    assert "Nothing finishes within 0.001 days" in out
    assert out.splitlines()[0].endswith("(compiler: estimate)")


def test_accumulation_that_makes_it_worse_is_dropped(cli, no_sensitivities):
    plan, model = (
        "hardware: h100, chips: 8, mesh: {dp: 8}, remat: full",
        "model: llama3-8b, sequence: 128, batch: 16",
    )
    (chosen,), (plain,) = (
        planned(cli, plan=plan, model=model + more)["points"] for more in ("", ", accumulation: 1")
    )
    assert chosen["peak_memory_bytes"] <= plain["peak_memory_bytes"]


def test_shapes_stay_apart_and_small_clusters_are_named(cli, no_sensitivities):
    plan = "hardware: ['v5e:4x4', 'v5e:2x4,slices=2', 'v5e:1'], mesh: {tp: 1, pp: 1, dp: 1}, remat: full"
    found = planned(cli, plan=plan, model="model: llama3-8b, sequence: 128, batch: 16")
    assert [p["settings"]["hardware"] for p in found["points"]] == ["v5e:4x4", "v5e:2x4,slices=2"]
    assert [(x["hardware"], x["is_bound"]) for x in found["ruled_out"]] == [("v5e:1", True)]


def test_accumulation_rises_until_it_fits(cli, no_sensitivities):
    plan, model = "hardware: v5e, chips: 1, remat: none", f"{MODEL}, batch: 256"
    (point,) = planned(cli, plan=plan, model=model)["points"]
    assert point["fit"] == "fits" and point["settings"]["accumulation"] > 1
    assert planned(cli, plan=plan, model=f"{model}, accumulation: 1")["recommended"] is None


def test_when_nothing_fits_it_names_the_nearest(cli):
    path = scenario(
        "hardware: [v5e, h100], chips: 2, mesh: {tp: 1, pp: 1}",
        "model: llama3-70b, sequence: 128, batch: 2",
    )
    outcome = cli("plan", path, "--out", "out", "--jobs", "1")
    assert (outcome.status, "Nothing fits. The nearest is 2 h100 (fsdp=2" in outcome.out) == (
        0,
        True,
    )
    assert Path("out/memory.png").exists()


def test_a_plan_crosses_its_sweep_and_ranks_by_throughput(cli, no_sensitivities):
    found = planned(
        cli,
        plan="hardware: h100, chips: 8, mesh: {tp: 1, pp: 1, dp: 1}, remat: full",
        more="sweep: {transformer.batch: [8, 64]}",
    )
    small, large = found["points"]
    assert small["step_seconds"] < large["step_seconds"]
    assert found["recommended"] == found["fewest_chip_hours"] == 1


def test_a_dump_is_planned_across_hardware(cli):
    Path("s.yaml").write_text(
        f"workload: {{hlo: {SAMPLES / 'two-gathers.hlo'}}}\nplan: {{hardware: [h100, v5e]}}"
    )
    assert cli("plan", "s.yaml", "--out", "out").status == 0
    assert [p["chips"] for p in json.loads(Path("out/result.json").read_text())["points"]] == [4, 4]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plan-70b", "plan-moe"])
def test_the_bundled_plans_find_a_fit(cli, name):
    narrow = [
        "--set=plan.hardware=h100",
        "--set=plan.chips=256",
        "--set=plan.mesh.tp=1",
        "--set=plan.mesh.pp=1",
        "--set=plan.remat=full",
    ]
    found = json.loads(cli("plan", name, "--json", "--jobs", "1", *narrow).out)
    assert 0.2 < found["points"][found["recommended"]]["mfu"] < 0.75  # full remat allows 3/4


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"plan": "hardware: [h100, h10]"}, "line 3: `h10` is neither"),
        ({"plan": "hardware: h100"}, "gives h100 no size"),
        ({"plan": "hardware: 'v5e:4x4', chips: 8"}, "has a size"),
        ({"more": "sweep: {transformer.remat: [none]}"}, "both `plan.remat`"),
        ({"more": "sweep: {hardware: [a100]}"}, "both `plan.hardware`"),
        ({"plan": "hardware: h100, chips: 16, mesh: {tp: 16}"}, "heads (8) must be"),
        ({"plan": "chips: 8"}, "names no hardware"),
        ({"plan": "hardware: h100, chips: 7"}, "No mesh of 7 devices"),
        ({"plan": f"{SEARCH}, days: 3"}, "`days` needs `tokens`"),
        ({"plan": "mesh: {tpp: 2}"}, "`tp`"),
        ({"plan": "remat: [some]"}, "`some` is not"),
        ({"model": "model: lama3-8b"}, "line 2: `lama3-8b` is neither"),
        ({"model": f"{MODEL}, batch: 8k"}, "write it in digits, as 8000 or 8192"),
        ({"plan": "tokens: lots"}, "such as 0.5 or 2e12"),
        ({"model": MODEL}, "line 2: `batch` is missing"),
    ],
)
def test_bad_plans(cli, parts, message):
    outcome = cli("plan", scenario(**parts))
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


@pytest.mark.parametrize(("written", "tokens"), [("2T", 2e12), ("1.5b", 1.5e9)])
def test_tokens_may_be_in_billions_or_trillions(cli, written, tokens):
    assert load_scenario(scenario(f"tokens: {written}")).settings.plan.tokens == tokens


def test_a_swept_mesh_replaces_the_one_given_and_none_shards_over_the_hardware(cli):
    path = scenario(
        model=f"{MODEL}, batch: 8, mesh: {{fsdp: 8}}", more="sweep: {transformer.mesh: [{tp: 2}]}"
    )
    assert hlosim.sweep(path).devices.tolist() == [2]
    assert json.loads(cli("run", scenario(), "--hardware", "v5e:2x4", "--json").out)["devices"] == 8


@pytest.mark.parametrize("command", ["run", "sweep", "plan", "inspect", "transform"])
def test_a_scenario_runs_no_code_unless_allowed(cli, command):
    Path("train.py").write_text("open('ran', 'w')")
    Path("s.yaml").write_text("workload: {jax: train.py:make}\nhardware: v5e:4\nplan: {chips: 4}")
    outcome = cli(command, "s.yaml")
    assert (outcome.status, "--allow-code" in outcome.err, Path("ran").exists()) == (2, True, False)
