"""Files as each release stored them. Add samples; never edit one."""

import json

import pytest

import hlosim
from support import SAMPLES


def test_a_format_1_scenario():
    points = hlosim.sweep(SAMPLES / "scenario-format-1.yaml")
    # By bytes, since the GPU compiler combines two gathers that are not merged into one transfer.
    assert (points["all-gather.bytes"] / 2**21).tolist() == [2, 1, 2, 1]


def test_format_1_hardware():
    seconds = hlosim.collective_seconds(SAMPLES / "hardware-format-1.yaml", "all-gather", 1e9)
    assert seconds == pytest.approx(4e-6 + 3 * 1e-6 + 3 / 4 * 1e9 / 50e9)


def types_in(value, path=()):
    if isinstance(value, dict):
        return {each for key in value for each in types_in(value[key], (*path, key))}
    return {(path, float if type(value) is int else type(value))}


def test_a_result_still_has_every_field_of_format_1():
    stored = json.loads((SAMPLES / "result-format-1.json").read_text())
    now = hlosim.simulate(hlosim.load(SAMPLES / "two-gathers.hlo"), "h100").to_dict()
    assert types_in(stored) <= types_in(now)


@pytest.mark.parametrize(("schedule", "compiler"), [("dumped", "dump"), ("memory", "estimate")])
def test_a_result_of_the_first_release_is_migrated(schedule, compiler):
    stored = json.loads((SAMPLES / "result-format-1.json").read_text()) | {"schedule": schedule}
    result = hlosim.Result.from_dict(stored)
    assert (result.compiler, result.breakdown, result.mfu) == (compiler, None, None)
    assert (result.step_seconds, result.assumptions) == (
        stored["step_seconds"],
        stored["assumptions"],
    )
    assert hlosim.Result.from_dict(result.to_dict()) == result


def test_an_unfinished_sweep_of_format_1_is_read_and_its_point_is_run_again(tmp_path):
    stored = json.loads((SAMPLES / "unfinished-format-1.jsonl").read_text())
    stored["result"]["step_seconds"] = 123.0  # so that it shows if it is used
    (tmp_path / "unfinished.jsonl").write_text(json.dumps(stored))
    source, hardware = SAMPLES / "two-gathers.hlo", SAMPLES / "hardware-format-1.yaml"
    points = hlosim.sweep(source, hardware=hardware, resume=tmp_path)
    assert points.attrs["notes"][0].startswith("Run again: 1 point in")
    assert points.equals(hlosim.sweep(source, hardware=hardware))
    again = hlosim.sweep(source, hardware=hardware, resume=tmp_path)
    assert again.attrs["notes"] == ["Resumed: 2 points from unfinished.jsonl."]


def test_a_plan_of_format_1():
    (point,) = hlosim.plan(SAMPLES / "plan-format-1.yaml", jobs=1).itertuples()
    assert (point.chips, point.remat, point.cheapest) == (8, {"offload": ["query"]}, True)
    assert point.peak_host_bytes > 0
