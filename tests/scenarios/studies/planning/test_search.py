"""The search of a plan, against running every point."""

import itertools
import re
from pathlib import Path

import pytest

import hlosim
from hlosim.hlo.support.errors import SettingError
from hlosim.questions import Question
from hlosim.reports.exports.frames import plan_frame
from hlosim.reports.plots.plans import render_plan
from hlosim.scenarios.models.layout_checks import divides
from hlosim.scenarios.models.mesh import Mesh
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.workers import Workers
from hlosim.scenarios.settings.sources import configure, load_scenario
from hlosim.scenarios.studies.planning import planner, search
from hlosim.scenarios.studies.planning.candidates import deployments
from hlosim.scenarios.studies.planning.groups import mesh_groups
from hlosim.scenarios.studies.planning.space import Tier

SMALL = "layers: 4, d_model: 1024, d_ffn: 4096, heads: 8, vocab: 1024"

pytestmark = pytest.mark.usefixtures("no_sensitivities")


def loaded(model, plan):
    Path("s.yaml").write_text(f"workload: {{transformer: {{{model}}}}}\nplan: {{{plan}}}")
    return load_scenario("s.yaml")


def planned(scenario):
    return planner.run_plan(scenario, Batch(Workers(1)))


def groups_of(scenario):
    plan = scenario.settings.plan
    return [
        each
        for deployment in deployments(scenario, plan, [])
        for each in mesh_groups(deployment, [])
    ]


def points_of(scenario):
    chains = [
        x for each in groups_of(scenario) for x in each.chains(Tier.VARIANT, Tier.LAST_RESORT)
    ]
    return [candidate for chain in chains for candidate in chain]


def v5e_with(memory):
    return f"{{extends: v5e, chip: {{memory: {memory}}}}}"


def exhaustive(scenario, **axes):
    """Run the whole product of the axes, and give the least time that fits by `pp` and `tp`."""
    (deployment,) = deployments(scenario, scenario.settings.plan, [])
    best = {}
    for values in itertools.product(*axes.values()):
        changes = {f"transformer.{key}": value for key, value in zip(axes, values, strict=True)}
        point = deployment.scenario.with_settings(changes)
        if divides(point.transformer) and (result := Question(point, {}).run()).fit == "fits":
            key = (point.transformer.grid.pp, point.transformer.grid.tp)
            best[key] = min(result.step_seconds, best.get(key, result.step_seconds))
    return best


def best_of_each(plan):
    best = {}
    for point in sorted(plan.points, key=lambda each: -each.result.step_seconds):
        if point.result.fit == "fits":
            mesh = point.settings["mesh"]
            best[mesh["pp"], mesh["tp"]] = point.result.step_seconds
    return best


def test_the_best_of_each_mesh_group_is_that_of_an_exhaustive_search():
    scenario = loaded(
        f"{SMALL}, sequence: 2048, batch: 8, sequence_parallel: false, shard_optimizer: false",
        f"hardware: [{v5e_with('1.5 GiB')}], chips: 2, mesh: {{pp: 1}}, remat: [full, none]",
    )
    expected = exhaustive(
        scenario,
        mesh=[{"dp": 2}, {"fsdp": 2}, {"tp": 2}],
        remat=["full", "none"],
        accumulation=[1, 2, 4, 8],
    )
    plan = planned(scenario)
    assert len(expected) == 2 and best_of_each(plan) == expected
    assert plan.effort.pruned and plan.effort.simulated < 20


@pytest.mark.slow
@pytest.mark.parametrize("hardware", ["{extends: h100, chip: {memory: 6 GiB}}", v5e_with("6 GiB")])
def test_every_way_of_searching_finds_the_best_of_a_wider_space(hardware, monkeypatch):
    model = "layers: 4, d_model: 2048, d_ffn: 8192, heads: 16, sequence: 4096, batch: 8"
    scenario = loaded(
        f"{model}, shard_optimizer: false, sequence_parallel: true, loss_chunks: 4, pipeline: 1f1b",
        f"hardware: [{hardware}], chips: 4, mesh: {{pp: [1, 2], tp: [1, 2], cp: 1}}, "
        "remat: [full, none]",
    )
    meshes = [
        {"pp": pp, "tp": tp, axis: 4 // (pp * tp)}
        for pp, tp, axis in itertools.product((1, 2), (1, 2), ("dp", "fsdp"))
    ]
    expected = exhaustive(scenario, mesh=meshes, remat=["full", "none"], accumulation=[1, 2, 4, 8])
    thorough = planned(scenario.with_settings({"plan.thorough": True}))
    found = best_of_each(thorough)
    assert thorough.effort.passed_over == 0
    assert all(found[key] <= seconds for key, seconds in expected.items())
    monkeypatch.setattr(search, "BUDGET_SIMULATIONS", 0)  # as if the plan were large
    hasty = planned(scenario)
    assert min(best_of_each(hasty).values()) <= 1.01 * min(expected.values())
    assert hasty.effort.simulated < thorough.effort.simulated


@pytest.mark.parametrize(
    ("model", "hardware", "count"),
    [
        (f"{SMALL}, sequence: 8192, batch: 16", "h100", 4),
        (f"{SMALL}, experts: 8, experts_per_token: 2, sequence: 2048, batch: 16", "v6e", 3),
        *(
            pytest.param(
                f"model: {name}, layers: 8, sequence: 16384, batch: 16",
                hardware,
                16,
                marks=pytest.mark.slow,
            )
            for name in ("llama3-8b", "mixtral-8x7b", "deepseek-v3", "gemma3-27b")
            for hardware in ("h100", "v6e")
        ),
    ],
)
def test_no_simulation_goes_below_the_bounds(model, hardware, count):
    points = points_of(loaded(model, f"hardware: {hardware}, chips: 4"))
    for point in points[:: len(points) // count]:
        result = Question(point.scenario, {}).run()
        assert point.scenario.transformer.model_dump() == point.spec.model_dump()
        assert point.least_bytes <= result.peak_memory_bytes, point.choices
        assert 0 < point.least_seconds <= result.step_seconds, point.choices


@pytest.mark.parametrize(
    ("model", "padded"),
    [
        ("qwen3-235b-a22b", {1: None, 2: None, 4: True, 8: True, 16: True}),
        ("llama3-405b", {1: None, 2: None, 4: True, 8: True, 16: True}),
        ("llama3-405b, pad_layers: false", {1: None, 2: None}),
        ("llama3-405b, layers: 6", {1: None, 2: None}),  # four stages would be a quarter filler
    ],
)
def test_a_little_filler_lets_a_plan_try_depths_that_do_not_divide_the_layers(model, padded):
    scenario = loaded(
        f"model: {model}, sequence: 512, batch: 16, remat: full",
        "hardware: h100, chips: 16, mesh: {ep: 1, tp: 1, dp: 1}",
    )
    firsts = [next(iter(next(group.chains()))) for group in groups_of(scenario)]
    assert {x.spec.grid.pp: x.choices.get("pad_layers") for x in firsts} == padded
    assert all(x.scenario.transformer.model_dump() == x.spec.model_dump() for x in firsts)


def test_the_forecast_follows_the_layers_that_a_model_has():
    def first(model, pp=1):
        plan = f"hardware: h100, chips: 8, mesh: {{pp: {pp}, ep: 1, tp: 1, dp: 1}}"
        step = "sequence: 4096, batch: 8, remat: full, pipeline: 1f1b"
        (group,) = groups_of(loaded(f"model: {model}, {step}", plan))
        return next(iter(next(group.chains())))

    # No layer has the dense MLP, so its width counts for nothing.
    wide, narrow = (first(f"qwen3-235b-a22b, d_expert: 1536, d_ffn: {n}") for n in (65536, 8))
    assert (wide.forecast, wide.working_bytes) == (narrow.forecast, narrow.working_bytes)
    # Whole periods take 12 places a stage, where layers of one kind take 8.
    periodic, plain = (first(f"gemma3-27b, window: {n}", pp=8) for n in (4095, 4096))
    assert periodic.forecast.compute / plain.forecast.compute == pytest.approx(12 / 8, 0.01)


@pytest.mark.parametrize("hardware", ["h100:8x8", "v6e:8x8", "v5p:4x4x4"])
def test_the_forecast_s_collectives_take_as_long_as_the_simulator_s(hardware):
    scenario = loaded(f"{SMALL}, sequence: 512, batch: 64", f"hardware: '{hardware}'")
    (deployment,) = deployments(scenario, scenario.settings.plan, [])
    mesh = Mesh(fsdp=16, tp=4)
    along = {
        "tp": [range(first, first + 4) for first in range(0, 64, 4)],
        "fsdp": [range(first, 64, 4) for first in range(4)],
    }
    for (axis, members), size in itertools.product(along.items(), (4e6, 4e8)):
        expected = hlosim.collective_seconds(hardware, "all-gather", size, members)
        assert deployment.network.seconds("all-gather", mesh, axis, size) == expected


def test_hardware_that_cannot_be_built_fails_alone():
    unusable = "{extends: h100, name: odd, placement: [[0, 0]]}"
    model = f"{SMALL}, sequence: 512, batch: 2, remat: full"
    plan = planned(loaded(model, f"hardware: [h100, {unusable}], chips: 2, mesh: {{tp: 2}}"))
    assert {point.settings["hardware"] for point in plan.points} == {"h100"}
    assert {settings["hardware"] for settings, _ in plan.sweep.failures} == {"odd"}


def test_time_has_no_bound_once_a_pass_may_remove_work():
    scenario = loaded(f"{SMALL}, sequence: 128, batch: 1", "hardware: h100, chips: 1")
    flattened = configure(scenario, {"passes": ["flatten-control-flow"]})
    assert {each.least_seconds for each in points_of(flattened)} == {0}


def test_the_search_covers_every_key_unless_the_user_set_it():
    model = f"{SMALL}, experts: 128, sequence: 1024, batch: 256, vocab: 262144".replace(
        "vocab: 1024, ", ""
    )
    meshes = [
        x for each in groups_of(loaded(model, "hardware: h100, chips: 128")) for x in each.meshes
    ]
    assert {mesh.ep for mesh in meshes} == {1, 2, 4, 8, 16, 32, 64, 128}
    assert {mesh.pp for mesh in meshes} == {1, 2, 4}
    assert {mesh.cp for mesh in meshes} == {1, 2}

    plan = "hardware: h100, chips: 8, mesh: {pp: 2, ep: 1, tp: 2, dp: 2}"
    specs = [each.spec for each in points_of(loaded(model, plan))]
    assert {each.pipeline for each in specs} == {"gpipe", "1f1b", "interleaved"}
    assert {each.local_batch // each.microbatches for each in specs} == {1, 2, 4, 8}
    for key in ("sequence_parallel", "shard_optimizer", "loss_chunks", "accumulation"):
        assert len({getattr(each, key) for each in specs}) > 1
    assert any(each.policy.offload for each in specs)

    fixed = "pipeline: gpipe, microbatches: 4, loss_chunks: 2, shard_optimizer: false"
    specs = [each.spec for each in points_of(loaded(f"{model}, {fixed}", plan))]
    assert {(x.pipeline, x.microbatches, x.loss_chunks, x.shard_optimizer) for x in specs} == {
        ("gpipe", 4, 2, False)
    }


@pytest.mark.parametrize(("memory", "offloads"), [("16 GiB", False), ("2 GiB", True)])
def test_it_offloads_only_where_nothing_else_fits(memory, offloads):
    model = "layers: 128, d_model: 256, d_ffn: 256, heads: 2, vocab: 256, sequence: 32768, batch: 1"
    plan = planned(loaded(model, f"hardware: [{v5e_with(memory)}], chips: 1"))
    assert plan.points[plan.recommended].result.fit == "fits"
    assert {"offload" in each.settings["remat"] for each in plan.points} == {offloads}


@pytest.mark.slow
@pytest.mark.parametrize(("sequence", "batch"), [(32768, 128), (131072, 32)])
def test_llama_3_70b_fits_256_v6e_chips_at_long_context(sequence, batch, monkeypatch):
    monkeypatch.setattr(search, "BUDGET_SIMULATIONS", 0)
    model = f"model: llama3-70b, sequence: {sequence}, batch: {batch}"
    plan = planned(loaded(model, "hardware: v6e, chips: 256, mesh: {pp: 1, tp: 1}"))
    assert plan.points[plan.recommended].result.fit == "fits"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["plan-deepseek", "plan-long-context"])
def test_the_large_bundled_plans_fit_on_each_hardware(name):
    scenario = load_scenario(name)
    plan = planned(scenario)
    fitting = {each.settings["hardware"] for each in plan.points if each.result.fit == "fits"}
    assert fitting == set(scenario.settings.plan.hardware)


@pytest.mark.parametrize("task", ["prefill", "decode"])
def test_with_no_forecast_every_point_is_simulated(task, monkeypatch):
    monkeypatch.setattr(search, "BUDGET_SIMULATIONS", 0)
    model = f"{SMALL}, task: {task}, sequence: 512, batch: 4, sequence_parallel: false"
    scenario = loaded(model, "hardware: v5e, chips: 2")
    plan = planned(scenario)
    assert best_of_each(plan) == exhaustive(scenario, mesh=[{"dp": 2}, {"fsdp": 2}, {"tp": 2}])
    assert plan.effort.passed_over == 0


@pytest.mark.parametrize("budget", [0, 1, 60])
def test_a_plan_that_passed_over_nothing_has_tried_the_variants_too(budget, monkeypatch):
    monkeypatch.setattr(search, "BUDGET_SIMULATIONS", budget)
    monkeypatch.setattr(search, "highest_gain", lambda *_, **__: None)  # it predicts no gain
    model = f"{SMALL}, sequence: 512, batch: 1, remat: full, loss_chunks: 1"
    effort = planned(loaded(model, "hardware: v5e, chips: 2, mesh: {tp: 2}")).effort
    # There are two points: with sequence parallelism, and the variant without.
    assert (effort.simulated, effort.passed_over) == ((2, 0) if budget == 60 else (1, 1))


def test_a_pipeline_that_cannot_win_is_forecast_and_not_simulated(monkeypatch):
    monkeypatch.setattr(search, "BUDGET_SIMULATIONS", 0)
    model = "model: llama2-7b, layers: 4, sequence: 4096, batch: 4, remat: full, pipeline: 1f1b"
    plan = planned(loaded(model, "hardware: h100, chips: 4, mesh: {tp: 1}"))
    assert set(best_of_each(plan)) == {(1, 1)}
    forecasts = {each.mesh["pp"]: each for each in plan.forecasts}
    assert set(forecasts) == {2, 4}

    listed = planned(loaded(model, "hardware: h100, chips: 4, mesh: {tp: 1, pp: 4}"))
    best = listed.recommended
    assert not listed.forecasts
    assert forecasts[4].step_seconds == pytest.approx(listed.points[best].result.step_seconds, 0.2)
    assert forecasts[4].mfu == pytest.approx(listed.economics[best].mfu, 0.2)
    plots = {plot.name: plot for plot in render_plan(plan_frame(plan))}
    marked = re.findall(r"~\d+", plots["meshes"].svg.decode())
    assert marked == [f"~{100 * each.mfu:.0f}" for each in plan.forecasts]


def test_a_pipeline_that_wins_is_found_though_the_plan_lists_none(monkeypatch):
    """On slow links, passing activations on costs far less than summing every gradient."""
    monkeypatch.setattr(search, "BUDGET_SIMULATIONS", 0)
    slow = "{extends: h100, interconnect: {bandwidth: 5 GB/s}}"
    model = "model: llama2-7b, layers: 8, vocab: 1024, sequence: 1024, batch: 16, remat: full"
    plan = planned(loaded(model, f"hardware: [{slow}], chips: 2, mesh: {{tp: 1}}"))
    assert plan.points[plan.recommended].settings["mesh"]["pp"] == 2


def test_a_slower_pipeline_is_tried_if_all_else_is_tight(monkeypatch):
    monkeypatch.setattr(search, "BUDGET_SIMULATIONS", 0)
    model = (
        "model: llama2-7b, layers: 16, vocab: 1024, sequence: 4096, batch: 2, remat: full, "
        "shard_optimizer: false, loss_chunks: 1, pipeline: 1f1b"
    )
    mesh = "chips: 2, mesh: {tp: 1, fsdp: 1, cp: 1}"
    roomy = planned(loaded(model, f"hardware: h100, {mesh}"))
    assert set(best_of_each(roomy)) == {(1, 1)}
    memory = int(1.02 * roomy.points[roomy.recommended].result.peak_memory_bytes)
    plan = planned(
        loaded(model, f"hardware: [{{extends: h100, chip: {{memory: {memory}}}}}], {mesh}")
    )
    assert plan.points[plan.recommended].settings["mesh"]["pp"] == 2
    assert plan.faster_but_tight is not None


@pytest.mark.parametrize("model", ["deepseek-v3", "llama3-8b, compute_dtype: f8e4m3fn"])
@pytest.mark.parametrize("hardware", ["h100", "v5p"])
def test_the_forecast_tracks_the_simulator(model, hardware):
    step = f"model: {model}, layers: 4, sequence: 4096, batch: 32, remat: full"
    (group,) = groups_of(
        loaded(step, f"hardware: {hardware}, chips: 8, mesh: {{pp: 1, ep: 1, tp: 1, dp: 1}}")
    )
    point = next(iter(next(group.chains())))
    simulated = Question(point.scenario, {}).run().step_seconds
    assert point.least_seconds <= simulated == pytest.approx(point.forecast.likely, 0.2)


def widths(model, plan):
    return {each.meshes[0].tp for each in groups_of(loaded(model, plan))}


def test_a_wide_tp_is_for_inference_and_for_training_that_has_no_other_mesh():
    model, plan = "model: llama3-70b, sequence: 512", "hardware: v5e, chips: 16, mesh: {pp: 1}"
    assert widths(f"{model}, batch: 16, task: decode", plan) == {1, 2, 4, 8, 16}
    assert widths(f"{model}, batch: 16", plan) == {1, 2, 4, 8}
    assert widths(f"{model}, batch: 1", plan) == {16}


def test_a_cp_that_the_plan_lists_is_no_last_resort():
    plan = "hardware: h100, chips: 4, mesh: {pp: 1, tp: 1, dp: 1, cp: [1, 2, 4]}"
    (group,) = groups_of(loaded(f"{SMALL}, sequence: 2048, batch: 4", plan))
    assert {next(iter(each)).spec.grid.cp for each in group.chains()} == {1, 2, 4}


@pytest.mark.parametrize(
    ("batch", "mesh", "cure"),
    [
        (100, "tp: 1, pp: 1, cp: 1", "a batch of 64 or 128"),
        (64, "tp: 3", "tp that work are 2 and 4"),
    ],
)
def test_a_cluster_with_no_mesh_names_what_the_user_can_change(batch, mesh, cure):
    plan = f"hardware: h100, chips: 64, mesh: {{{mesh}}}"
    with pytest.raises(SettingError, match=cure):
        planned(loaded(f"{SMALL}, sequence: 512, batch: {batch}", plan))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("step", "chips", "by_hand"),
    [
        ("llama3-405b, sequence: 4096, batch: 4096", 1024, {"accumulation": 2, "loss_chunks": 4}),
        ("llama3-70b, sequence: 8192, batch: 128", 64, {"loss_chunks": 8}),
    ],
)
def test_tight_points_do_not_end_the_search(step, chips, by_hand):
    """In the first, the winner is found behind a tight point. In the second, all are tight."""
    scenario = loaded(
        f"model: {step}", f"hardware: v6e, chips: {chips}, mesh: {{pp: 1, tp: [1, 4]}}"
    )
    offloaded = ["layer_input", "query", "key", "value", "context"]
    layout = {"mesh": {"fsdp": chips}, "remat": {"offload": offloaded}, **by_hand}
    (deployment,) = deployments(scenario, scenario.settings.plan, [])
    point = deployment.scenario.with_settings({f"transformer.{k}": v for k, v in layout.items()})
    expected, plan = Question(point, {}).run(), planned(scenario)
    found = plan.points[plan.recommended].result
    assert found.fit == expected.fit and found.step_seconds <= expected.step_seconds
