"""What a plan tells its user to do."""

import csv
import json
from pathlib import Path

import pytest

from hlosim.reports.exports.frames import frame_csv, plan_frame
from hlosim.reports.summaries.plans import summarise_plan
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.workers import Workers
from hlosim.scenarios.settings.sources import load_scenario
from hlosim.scenarios.studies.planning import planner
from support import SAMPLES

TINY = "layers: 2, d_model: 1024, d_ffn: 4096, heads: 8, vocab: 1024, sequence: 1024, batch: 4"
WORKLOAD = f"workload: {{transformer: {{{TINY}, remat: full}}}}"
FIXED = WORKLOAD.replace("full", "full, accumulation: 1, loss_chunks: 1")

pytestmark = pytest.mark.usefixtures("no_sensitivities")


def planned(plan, workload=WORKLOAD):
    Path("s.yaml").write_text(f"{workload}\nplan: {{{plan}}}")
    return planner.run_plan(load_scenario("s.yaml"), Batch(Workers(1)))


@pytest.mark.parametrize(
    ("workload", "plan"),
    [
        (f"{WORKLOAD}\npasses: [dce]", "hardware: h100, chips: 2, mesh: {tp: 2}"),
        (WORKLOAD, "hardware: [{extends: v5e, chip: {memory_bandwidth: 99 GB/s}}], chips: 1"),
        (WORKLOAD, "hardware: 'v5e:2,slices=2', mesh: {fsdp: 4}"),
        ("workload: {hlo: m.hlo}\nbudget: {step_time: 1 s}", "hardware: v5e"),
    ],
)
def test_the_printed_scenario_reruns_to_the_same_figure_from_another_folder(cli, workload, plan):
    Path("m.hlo").write_text((SAMPLES / "two-gathers.hlo").read_text())
    found = planned(plan, workload)
    (text,) = summarise_plan(found, True).commands.values()
    Path("elsewhere").mkdir()
    Path("elsewhere/chosen.yaml").write_text(text)
    again = json.loads(cli("run", "elsewhere/chosen.yaml", "--json").out)
    chosen = found.to_dict()["points"][found.recommended]
    for key in ("step_seconds", "peak_memory_bytes", "hardware"):
        assert again[key] == chosen[key]


def test_a_padded_pipeline_reports_its_bubble_and_reruns_to_the_same_figure(cli):
    step = "remat: full, pipeline: 1f1b, microbatches: 4, loss_chunks: 1"
    workload = f"workload: {{transformer: {{{TINY.replace('layers: 2', 'layers: 11')}, {step}}}}}"
    found = planned("hardware: v5e, chips: 2, mesh: {pp: 2}", workload)
    point, summary = found.to_dict()["points"][found.recommended], summarise_plan(found, True)
    assert "padded layers" in summary.verdict[0]
    # One tick in five is the bubble, and the vocabulary and the update are outside the ticks.
    assert 0.15 < point["bubble_seconds"] / point["compute_seconds"] < 0.2
    rows = list(csv.DictReader(frame_csv(plan_frame(found)).splitlines()))
    assert float(rows[found.recommended]["bubble_seconds"]) == point["bubble_seconds"]
    Path("chosen.yaml").write_text(*summary.commands.values())
    again = json.loads(cli("run", "chosen.yaml", "--json").out)
    assert all(again[key] == point[key] for key in ("step_seconds", "bubble_seconds"))


def test_goodput_scales_time_and_cost_but_not_the_step():
    plan = "hardware: v5e, chips: 1, tokens: 1e9, price_per_chip_hour: {v5e: 2}"
    (whole,), (half,) = (
        planned(plan + more).to_dict()["points"] for more in ("", ", goodput: 0.5")
    )
    for key in ("train_seconds", "work_seconds", "chip_hours", "cost"):
        assert half[key] == pytest.approx(2 * whole[key])
    for key in ("step_seconds", "mfu", "tokens_per_second"):
        assert half[key] == whole[key]


@pytest.mark.parametrize("goodput", [0, 90])
def test_goodput_is_a_share(cli, goodput):
    outcome = cli("plan", "plan-70b", f"--set=plan.goodput={goodput}")
    assert (outcome.status, "goodput" in outcome.err) == (2, True)


def test_near_equal_points_are_listed_once_and_close_ones_are_named():
    found = planned(
        "hardware: v5e, chips: 1",
        f"{WORKLOAD}\nsweep: {{hardware.chip.matmul_efficiency: [0.8, 0.799, 0.77, 0.1]}}",
    )
    assert found.listed_under == [0, 0, 2, 3]
    assert found.to_dict()["within_error"]["recommended"] == [2]
    summary = summarise_plan(found, every_point=True)
    assert ["+1 near-equal" in row[1] for row in summary.tables[1].rows] == [True, False, False]
    (line,) = (each for each in summary.verdict if "than the known error" in each)
    assert "matmul_efficiency=0.77)" in line


def test_a_cluster_that_is_ruled_out_says_what_fills_it_and_what_was_considered():
    found = planned(
        "hardware: [v5e, b200], chips: 1",
        "workload: {transformer: {model: llama2-7b, sequence: 128, batch: 1}}",
    )
    (cluster,) = found.ruled_out
    # Weights and Adam's two moments, in f32.
    assert cluster.bytes_by_kind["weights and optimiser state"] == pytest.approx(12 * 6.74e9, 0.01)
    assert {"offload": ["layer_input"]} in cluster.considered["remat"]
    assert cluster.saved_bytes_by_weights_dtype == {"bf16": pytest.approx(6 * 6.74e9, 0.01)}
    (line,) = (each for each in summarise_plan(found, True).verdict if "1 v5e" in each)
    assert "optimiser state 75." in line and "offload layer_input" in line
    assert "`weights_dtype: bf16`" in line and "Points simulated: 0. Considered" in line


@pytest.mark.parametrize("choice", ["", ", weights_dtype: f32", ", master_weights: true"])
def test_f32_weights_are_an_assumption_and_a_cure_only_if_the_user_chose_none(choice):
    plan = "hardware: {extends: v5e, chip: {memory: 1 MB}}, chips: 1"
    summary = summarise_plan(planned(plan, FIXED.replace("full", f"full{choice}")), True)
    verdict = " ".join(summary.verdict)
    assert any("taken to be f32" in each for each in summary.assumptions) == (not choice)
    assert ("`weights_dtype: bf16`" in verdict) == (not choice)
    assert verdict.count("one device") == 1


def test_a_faster_tight_point_is_named_and_a_point_is_described_once():
    (roomy,) = planned("hardware: v5e, chips: 1", FIXED).points
    brimful = {"memory": roomy.result.peak_memory_bytes + 1}

    def against(efficiency):
        chips = ({"matmul_efficiency": 0.5}, {"matmul_efficiency": efficiency} | brimful)
        listed = [{"extends": "v5e", "name": f"c{n}", "chip": x} for n, x in enumerate(chips)]
        return planned(f"hardware: {json.dumps(listed)}, chips: 1", FIXED)

    assert against(0.502).faster_but_tight is None
    summary = summarise_plan(against(0.9))
    assert summary.verdict[1].startswith("Faster, but tight: 1 c1")
    assert summary.verdict[2] == "Fewest chips that fit: the same as the fastest."
    assert [row[-2:] for row in summary.tables[0].rows] == [["fits", ">"], ["tight", "*"]]


def test_a_tight_point_is_not_hidden_by_a_slower_variant_that_fits():
    large = FIXED.replace("batch: 4", "batch: 16").replace("1024, seq", "32768, seq")
    (whole,) = planned("hardware: h100, chips: 1", large).points
    chip = f"{{extends: h100, chip: {{memory: {whole.result.peak_memory_bytes + 1}}}}}"
    found = planned(f"hardware: {chip}, chips: 1", large.replace(", loss_chunks: 1", ""))
    assert found.points[found.recommended].settings["loss_chunks"] > 1
    assert found.points[found.faster_but_tight].result.step_seconds == whole.result.step_seconds


def test_a_changed_figure_holds_for_each_hardware_and_is_printed_as_a_change(cli):
    Path("s.yaml").write_text(f"{FIXED}\nplan: {{hardware: [h100, v5e], chips: 1}}")
    change = "--set=hardware.chip.memory=40GB"
    found = json.loads(cli("plan", "s.yaml", change, "--json", "--jobs=1").out)
    assert [each["memory_capacity_bytes"] for each in found["points"]] == [40e9, 40e9]
    written = {"extends": "h100", "chip": {"memory": 40e9}, "size": [1]}
    assert found["scenario"]["hardware"] == written
    assert "Name it with --hardware" in cli("run", "s.yaml", change).err


def test_the_number_of_compiles_is_told_before_the_first(cli, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Batch, "attempt", stop)
    plan = "plan: {hardware: h100, chips: 4, mesh: {pp: 1}}"
    Path("s.yaml").write_text(f"{WORKLOAD}\ncompiler: xla\n{plan}")
    assert "about 3 to 32 compiles" in cli("plan", "s.yaml").err
