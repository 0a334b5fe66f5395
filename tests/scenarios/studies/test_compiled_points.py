"""A sweep sets the real compiler's modules beside its estimate, when they answer the same question."""

import json
from pathlib import Path

import pytest

from support import BUNDLED, DATA

KEY = "all-gather-cse.distance_threshold"


def swept(cli, *arguments):
    return json.loads(cli("sweep", *arguments, "--over", f"{KEY}=0,100000", "--json").out)


def test_the_gpu_demo_has_the_peaks_that_xla_reported(cli):
    recorded = json.loads((DATA / "corpus/recompiled/regather16.json").read_text())["points"]
    finished = swept(cli, "threshold-gpu")["finished"]
    assert [each["compiler"] for each in finished] == ["dump"] * 4
    for ours, xla in zip(finished, recorded, strict=True):
        assert xla["passes"] == [f"all-gather-cse:distance_threshold={ours['settings'][KEY]}"]
        assert ours["peak_memory_bytes"] == pytest.approx(xla["peak_memory_bytes"], rel=0.01)


@pytest.mark.parametrize("change", ["--hardware=v5e:4x4", "--pass=simplify", "--schedule=memory"])
def test_they_are_left_out_of_another_question(cli, change):
    sweep = swept(cli, "threshold-tpu", change)
    assert sweep["finished"] == []
    assert any("left out" in note for note in sweep["notes"])


@pytest.mark.parametrize(
    ("name", "at", "complaint"),
    [
        ("missing.hlo", "max_prefetch", "missing.hlo"),
        ("regather16.0.hlo.gz", "schedule", "a value for each swept setting"),
        ("regather_partitions16.hlo.gz", "max_prefetch", "before the backend"),
    ],
)
def test_a_wrong_entry_is_refused(cli, name, at, complaint):
    scenario = {
        "workload": {"hlo": str(BUNDLED / "regather_partitions16.hlo.gz")},
        "sweep": {"max_prefetch": [1]},
        "finished": [{"hlo": str(BUNDLED / name), "at": {at: 1}}],
    }
    Path("s.yaml").write_text(json.dumps(scenario))
    assert complaint in cli("sweep", "s.yaml").err
