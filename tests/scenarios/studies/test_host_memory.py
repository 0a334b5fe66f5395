"""A step that offloads more than its host has does not fit."""

import json

import pytest

import hlosim
from hlosim.scenarios.models.least_memory import offloaded_bytes
from hlosim.scenarios.workloads.transformer.programs import generate
from hlosim.sim.hardware.files import load_hardware
from small_transformers import spec_of

SIZES = {"layers": 4, "d_model": 512, "d_ffn": 1024, "heads": 4, "sequence": 1024, "batch": 8}
OFFLOADING = SIZES | {"remat": {"offload": ["layer_input"]}}
LAYER_INPUTS = 4 * 8 * 1024 * 512 * 2


def job(host_memory, **more):
    hardware = {"extends": "h100", "size": "1x1", "chip": {"host_memory": host_memory}}
    return {"workload": {"transformer": OFFLOADING}, "hardware": hardware} | more


@pytest.mark.parametrize(
    ("host_memory", "fit"),
    [(LAYER_INPUTS - 1, "does not fit"), (2 * LAYER_INPUTS, "fits"), (None, "fits")],
)
def test_the_verdict(host_memory, fit):
    assert hlosim.run(job(host_memory)).fit == fit


@pytest.mark.parametrize(
    ("command", "more"),
    [
        ("run", {}),
        ("sweep", {"sweep": {"transformer.batch": [8, 16]}}),
        ("plan", {"plan": {"chips": [1]}}),
        ("plan", {"plan": {"chips": [1, 8]}}),
    ],
)
def test_the_summary_names_the_host(cli, tmp_path, command, more):
    (file := tmp_path / "job.yaml").write_text(json.dumps(job("1 MiB", **more)))
    printed = cli(command, str(file), *(["--jobs", "1"] if more else [])).out
    assert "host memory is short" in " ".join(printed.split())


def test_a_plan_accumulates_until_the_host_has_room():
    points = hlosim.plan(job(LAYER_INPUTS // 3, plan={"chips": [1]}), jobs=1)
    assert points[points.fit == "fits"].accumulation.tolist() == [4]


@pytest.mark.parametrize("hardware", ["h100", "v5e"])
@pytest.mark.parametrize(
    "layout",
    [
        {"mesh": {"tp": 2}, "sequence_parallel": True, "accumulation": 2},
        {"mesh": {"pp": 2}, "pipeline": "1f1b"},
        {"mesh": {"pp": 2}},
        {"loop": "unrolled"},
    ],
)
def test_the_bound_on_host_memory_is_sound(hardware, layout):
    spec = spec_of(SIZES, remat={"offload": ["layer_input", "query", "mlp_in"]}, **layout)
    bound = offloaded_bytes(spec)
    assert bound <= hlosim.simulate(generate(spec), hardware).host_bytes
    assert bound or spec.loop == "unrolled"


@pytest.mark.parametrize(("name", "gib"), [("h100", 234), ("h200", 369), ("7x", 240), ("v3", 85)])
def test_a_preset_s_chip_has_its_share_of_the_host(name, gib):
    chip = load_hardware(name).chip
    assert chip.host_memory * chip.devices == gib * 2**30
