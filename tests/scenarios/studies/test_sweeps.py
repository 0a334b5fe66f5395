import json
from pathlib import Path

import pytest

import hlosim
from hlosim.scenarios.running import journal
from support import FAULTS, SAMPLES

MODULE = SAMPLES / "two-gathers.hlo"


def test_a_file_s_sweep_of_costs_is_run(cli):
    points = json.loads(cli("sweep", FAULTS / "sweep_costs.yaml", "--json").out)["points"]
    assert [each["step_seconds"] for each in points] == pytest.approx(
        [8e-3, 40e-3, 72e-3], abs=1e-3
    )


def test_a_part_that_the_caller_gives_holds_in_a_sweep_of_the_whole():
    points = hlosim.sweep(
        MODULE,
        hardware="h100",
        passes=["all-gather-cse"],
        settings={"hardware.chip.memory": "40 GB"},
        over={"hardware": ["h100", "v5e"], "passes": [["dce"]]},
    )
    assert points["memory_capacity_bytes"].tolist() == [40e9, 40e9]
    assert points["all-gather.count"].tolist() == [1, 1]


def test_a_given_setting_is_not_swept_however_it_is_spelled():
    points = hlosim.sweep(
        FAULTS / "sweep_batch.yaml",
        settings={"workload.transformer.batch": 16},
        over={"max_prefetch": [1]},
    )
    assert (points["tokens_per_second"] * points["step_seconds"]).tolist() == pytest.approx(
        [16 * 1024]
    )


def test_steps_with_unequal_tokens_are_ranked_by_tokens_per_second():
    points = hlosim.sweep(FAULTS / "sweep_batch.yaml")
    assert points["step_seconds"].is_monotonic_increasing
    assert points[["recommended", "pareto"]].values.tolist() == [[False, True], [True, True]]


def test_points_that_do_different_work_get_no_recommendation(cli):
    printed = cli("sweep", FAULTS / "scan.hlo", "--over", "trip_counts.layers=2,4").out
    assert "changes the work" in printed
    assert "Recommended:" not in printed


@pytest.mark.parametrize("section", ["plan", "sweep"])
def test_two_clusters_written_in_place_keep_a_row_each(cli, section):
    clusters = [
        {"extends": "h100", "size": "1x4", "interconnect": {"bandwidth": rate}}
        for rate in ("10 GB/s", "400 GB/s")
    ]
    content = {"workload": {"hlo": str(MODULE)}, "plan": {}} | {section: {"hardware": clusters}}
    Path("s.yaml").write_text(json.dumps(content))
    points = hlosim.plan("s.yaml")
    assert points["hardware"].tolist() == ["h100 #1", "h100 #2"]
    assert points["best_of_cluster"].all()


def test_any_edit_of_the_model_changes_its_digest(tmp_path, monkeypatch):
    monkeypatch.setattr(journal.sim, "__path__", [str(tmp_path)])
    (tmp_path / "deep").mkdir()
    digests = set()
    for name, text in (("a.py", "x = 1"), ("a.py", "x = 2"), ("deep/chip.yaml", "memory: 1")):
        (tmp_path / name).write_text(text)
        digests.add(journal.model_digest.__wrapped__())
    assert len(digests) == 3


@pytest.mark.parametrize(
    ("key", "is_same_model"), [("tied_embeddings", False), ("sequence_parallel", True)]
)
def test_a_sweep_that_changes_the_model_warns(cli, tmp_path, key, is_same_model):
    model = "layers: 1, d_model: 64, d_ffn: 64, heads: 2, vocab: 64, sequence: 8, batch: 1"
    path = tmp_path / "s.yaml"
    path.write_text(
        f"workload: {{transformer: {{{model}}}}}\nhardware: h100:1\n"
        f"sweep: {{transformer.{key}: [false, true]}}"
    )
    found = json.loads(cli("sweep", path, "--json").out)
    assert any(key in note for note in found["notes"]) != is_same_model
