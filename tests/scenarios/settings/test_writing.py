"""Hardware is written as its preset and what differs, and reads back the same."""

from pathlib import Path

import pytest

from hlosim.scenarios.settings.sources import module_scenario
from hlosim.scenarios.settings.writing import scenario_content
from hlosim.sim.hardware.files import hardware_from_mapping


@pytest.mark.parametrize(
    "changes",
    [
        {"chip": {"matmul": {"bf16": 5e14}}},  # scales the other peaks
        {"chip": {"matmul": {"bf16": 5e14, "fp8": 1979e12}}},
        {"chip": {"matmul_efficiency": 0.5}},
        {"network": {"bandwidth": "9 GB/s"}, "slow_chips": {3: 0.5}, "size": "2x8"},
    ],
)
def test_changed_hardware_reads_back(changes):
    scenario = module_scenario("m.hlo").with_settings({"hardware": {"extends": "h100"} | changes})
    written = scenario_content(scenario)["hardware"]
    assert written.keys() == {"extends", *changes}
    assert hardware_from_mapping(written, Path()) == scenario.hardware
