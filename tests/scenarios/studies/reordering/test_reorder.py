"""`hlosim reorder`, with less effort than it usually takes."""

import json
from pathlib import Path
from random import Random

import pytest

import hlosim
from hlosim.scenarios.studies.reordering import study
from hlosim.scenarios.studies.reordering.gains import SIMULATED_ONLY
from hlosim.schedules.ordering.search.graph import Graph
from hlosim.sim.verdicts import judge, kind_of_change
from in_place_programs import random_program
from support import BUNDLED, DATA, SAMPLES, module_of

CHAIN = BUNDLED / "regather16.3.hlo.gz", "--hardware", "h100:4x4"
LLAMA = DATA / "corpus/gpu/llama_8b_fsdp8.hlo.gz", "--hardware", "h100:1x8"


@pytest.fixture(autouse=True)
def _little_effort(monkeypatch):
    monkeypatch.setattr(study, "_VISITS", 400_000)
    monkeypatch.setattr(study, "_OTHER_VISITS", 40_000)
    monkeypatch.setattr(study, "_THRESHOLDS", 2)


def figures(result):
    return result["step_seconds"], result["peak_memory_bytes"]


@pytest.mark.parametrize(
    ("source", "options"),
    [
        (LLAMA, ()),
        ((BUNDLED / "regather_partitions16.hlo.gz", *CHAIN[1:]), ()),
        (CHAIN, ("--pass", "regather:distance=10")),
        (CHAIN, ("--cost", "all-gather=1ms")),
    ],
    ids=["finished", "from before the backend", "after a pass", "with a given cost"],
)
def test_its_figures_are_those_of_running_the_source_and_the_written_module(cli, source, options):
    found = json.loads(cli("reorder", *source, *options, "--json", "--out", "out").out)
    own, best = found["points"][0], found["points"][found["recommended"]]
    assert figures(own) == figures(json.loads(cli("run", *source, *options, "--json").out))
    costs = options if "--cost" in options else ()
    rerun = cli("run", "out/reordered.hlo", *source[1:], *costs, "--json")
    assert figures(best) == figures(json.loads(rerun.out))
    within = [x for x in found["points"] if x["peak_memory_bytes"] <= own["peak_memory_bytes"]]
    assert best == min(within, key=figures) and best["step_seconds"] < 0.97 * own["step_seconds"]
    for point in found["points"][1:]:
        assert point["peak_memory_bytes"] <= point["settings"]["limit_bytes"]
        assert point["step_seconds"] >= found["lower_bound_seconds"] > 0
        assert point["speedup"] == pytest.approx(own["step_seconds"] / point["step_seconds"])
        low, high = point["speedup_range"]
        assert all(low <= speedup <= high for speedup in point["perturbed_speedups"].values())
        assert (point["verdict"] == "faster") == (low > 1)


def test_the_answer_fits_a_screen_and_says_everywhere_that_gains_are_simulated(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    outcome = cli("reorder", "reorder-gpu", "--out", "out")
    lines = outcome.out.splitlines()
    assert outcome.status == 0 and len(lines) < 24 and max(map(len, lines)) <= 100
    assert SIMULATED_ONLY in " ".join(outcome.out.split())
    assert f'hlosim.reordering("h100:4x4", peak_memory={3 * 2**30})' in outcome.out
    for name in ("report.html", "result.json"):
        assert SIMULATED_ONLY in Path("out", name).read_text()
    plot = Path("out/trade-off.svg").read_text()
    for words in ("threshold", "Best orders found", "Lower bound", "Times are simulated"):
        assert words in plot
    found = json.loads(Path("out/result.json").read_text())
    best, curve = found["points"][found["recommended"]], found["finished"] + found["thresholds"]
    assert best["peak_memory_bytes"] <= 3 * 2**30
    assert best["step_seconds"] < min(
        x["step_seconds"] for x in curve if x["peak_memory_bytes"] <= 3 * 2**30
    )


def test_a_limit_that_no_order_meets_is_reported_with_the_least_memory_found(cli):
    outcome = cli("reorder", *CHAIN, "--set", "budget.peak_memory=100MB", "--json", "--out", "out")
    found = json.loads(outcome.out)
    peaks = [point["peak_memory_bytes"] for point in found["points"]]
    assert (outcome.status, found["recommended"]) == (1, None)
    assert found["least_memory_bytes"] == min(peaks) < peaks[0] / 2
    assert f"least memory that was found is {min(peaks) / 2**30:.2f} GiB" in " ".join(
        found["notes"]
    )
    assert not Path("out/reordered.hlo").exists()


@pytest.mark.parametrize(("memory", "fit"), [("4.1GiB", "tight"), ("100MB", "does not fit")])
def test_the_fastest_order_within_the_budget_is_recommended_on_a_full_chip(memory, fit):
    found = hlosim.reorder(CHAIN[0], CHAIN[2], settings={"hardware.chip.memory": memory})
    own, best = found.points[0].result, found.points[found.recommended].result
    within = [x.result for x in found.points if x.result.peak_memory_bytes <= own.peak_memory_bytes]
    assert best.step_seconds == min(x.step_seconds for x in within) < own.step_seconds
    assert own.fit == best.fit == fit


def test_an_order_that_the_chip_holds_is_preferred_to_a_faster_one_that_it_does_not():
    found = hlosim.reorder(CHAIN[0], CHAIN[2], settings={"hardware.chip.memory": "3GiB"})
    assert found.points[found.recommended].result.peak_memory_bytes <= 3 * 2**30


def test_a_budget_with_a_sign_is_relative_to_the_compilers_order():
    found = hlosim.reorder(CHAIN[0], CHAIN[2], settings={"budget.peak_memory": "-25%"})
    own, best = found.points[0].result, found.points[found.recommended].result
    assert 0.6 < best.peak_memory_bytes / own.peak_memory_bytes <= 0.75
    assert hlosim.simulate(found.module, CHAIN[2]).step_seconds == best.step_seconds


def test_an_unrolled_order_stands_beside_the_best_that_needs_no_edit(monkeypatch):
    monkeypatch.setattr(study, "_LIMIT_SHARES", (1,))
    found = hlosim.reorder(DATA / "corpus/gpu/llama_70b_fsdp8_tp8.hlo.gz", "h100:8x8")
    own, unrolled, plain = (point.result for point in found.points)
    assert unrolled.step_seconds < plain.step_seconds < own.step_seconds
    assert unrolled.flops == pytest.approx(own.flops)
    assert found.how.endswith(f"={own.peak_memory_bytes}):  # and give lax.scan unroll=2")


def test_no_line_for_a_job_is_given_for_a_gain_that_a_job_would_decline():
    found = hlosim.reorder(DATA / "corpus/gpu/moe_ep8.hlo.gz", "h100:1x8").to_dict()
    assert found["speedup"] > 1 and (found["verdict"], found["how"]) == ("unsure", None)


def test_a_gain_is_no_surer_because_the_order_gathers_again():
    found = hlosim.reorder(CHAIN[0], CHAIN[2], settings={"budget.peak_memory": "-20%"})
    own, best = found.points[0].result, found.points[found.recommended].result
    assert kind_of_change(own, best) == "traffic" and best.step_seconds < own.step_seconds
    assert found.gain.judgement.speedup_range[0] <= judge(own, best, "overlap").speedup_range[0]


def test_a_tpu_module_gets_the_bound_and_no_search(cli):
    found = hlosim.reorder("threshold-tpu")
    (only,) = (point.result for point in found.points)
    assert only.compute_seconds - only.overlap_slowdown_seconds <= found.lower_bound_seconds
    assert found.lower_bound_seconds < only.step_seconds
    assert "the search is not offered for TPUs" in cli("reorder", "threshold-tpu").out


def test_a_module_with_nothing_to_gain_keeps_its_order():
    found = hlosim.reorder(module_of("x = f32[8] parameter(0)\ny = f32[8] negate(x)"), "h100:1x1")
    assert (len(found.points), found.recommended) == (1, 0)
    assert found.lower_bound_seconds == pytest.approx(found.points[0].result.step_seconds)


def test_an_order_that_fails_its_check_is_never_offered(monkeypatch):
    monkeypatch.setattr(Graph, "_add_hazards", lambda *_: None)
    found = hlosim.reorder(random_program(Random(0)), "h100:1x2")
    assert len(found.points) == 1 and "failed its check" in found.not_searched


def test_it_does_not_write_over_a_users_module(cli):
    Path("out").mkdir()
    Path("out/reordered.hlo").write_text("mine")
    outcome = cli("reorder", SAMPLES / "two-gathers.hlo", "--hardware", "h100", "--out", "out")
    assert outcome.status == 2 and "reordered.hlo" in outcome.err
    assert Path("out/reordered.hlo").read_text() == "mine"
