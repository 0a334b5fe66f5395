"""Files as each release stored them. Add samples; never edit one."""

import json
import shutil

import pytest

import hlosim
from support import SAMPLES


def test_a_format_1_scenario():
    points = hlosim.sweep(SAMPLES / "scenario-format-1.yaml")
    assert points["all-gather.count"].tolist() == [2, 1, 2, 1]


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


def test_an_unfinished_sweep_of_format_1_resumes(tmp_path):
    shutil.copy(SAMPLES / "unfinished-format-1.jsonl", tmp_path / "unfinished.jsonl")
    points = hlosim.sweep(
        SAMPLES / "two-gathers.hlo", hardware=SAMPLES / "hardware-format-1.yaml", resume=tmp_path
    )
    assert (len(points), points.attrs["notes"][0][:19]) == (2, "Resumed: 1 point(s)")


def test_a_plan_of_format_1():
    (point,) = hlosim.plan(SAMPLES / "plan-format-1.yaml", jobs=1).itertuples()
    assert (point.chips, point.remat, point.cheapest) == (8, {"offload": ["query"]}, True)
    assert point.peak_host_bytes > 0
