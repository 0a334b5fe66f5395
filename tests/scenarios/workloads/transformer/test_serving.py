"""Inference as it is deployed: narrow weights, idle experts, and the default mesh."""

import numpy as np
import pytest

import hlosim
from hlosim.scenarios.workloads.transformer.meshes import usual_mesh
from hlosim.scenarios.workloads.transformer.programs import generate
from hlosim.sim.hardware.files import load_hardware
from small_transformers import named

ONE_TOKEN = {"task": "decode", "sequence": 16, "batch": 1}
AWQ = {"dtype": "s4", "group_size": 128, "zero_points": True}
MXFP4 = {"dtype": "f4e2m1fn", "group_size": 32, "scale_dtype": "u8"}
FP8 = {"dtype": "f8e4m3fn", "group_size": 128 * 128, "scale_dtype": "f32"}
BANDWIDTH = 1e9


def on_slow_memory(spec, preset="h100"):
    """Simulate where only memory traffic takes time to speak of."""
    chip = {"memory_bandwidth": BANDWIDTH, "memory_efficiency": 1, "vmem": 0, "memory": 2**40}
    return hlosim.simulate(generate(spec), {"extends": preset, "chip": chip})


@pytest.mark.parametrize("preset", ["h100", "v5p"])
@pytest.mark.parametrize(
    ("given", "bits", "table_bits"),
    [
        ({"weights_dtype": "s4"}, 4, 4),
        ({"weights_dtype": "f4e2m1fn", "loop": "unrolled"}, 4, 4),
        ({"quantization": AWQ}, 4 + 20 / 128, 16),
        ({"quantization": MXFP4}, 4.25, 16),
        ({"quantization": FP8}, 8, 16),
        ({"quantization": FP8, "compute_dtype": "f8e4m3fn"}, 8, 16),
    ],
)
def test_narrow_weights_are_held_and_read_as_they_are(preset, given, bits, table_bits):
    result = on_slow_memory(named("llama3-8b", layers=8, **ONE_TOKEN, **given), preset)
    layers = 8 * 4096 * (2 * 128 * 40 + 3 * 14336) * bits / 8
    table = 128256 * 4096 * table_bits / 8
    assert result.peak_memory_bytes == pytest.approx(layers + 2 * table, rel=0.01)
    assert result.step_seconds * BANDWIDTH == pytest.approx(layers + table, rel=0.01)


@pytest.mark.parametrize("mesh", [{"tp": 8}, {"ep": 4, "tp": 2}, {"fsdp": 4, "ep": 2}])
@pytest.mark.parametrize("task", ["prefill", "decode"])
def test_the_bound_on_memory_holds_when_quantised(mesh, task):
    spec = named(
        "deepseek-v3", layers=5, task=task, sequence=64, batch=8, mesh=mesh, quantization=AWQ
    )
    result = hlosim.simulate(generate(spec), "h200")
    assert 0.97 * result.argument_bytes < spec.least_bytes() <= result.peak_memory_bytes


@pytest.mark.parametrize("preset", ["h100", "v5p"])
@pytest.mark.parametrize(
    ("given", "experts_read", "bits"),
    [
        ({}, 2, 16),
        ({"batch": 3}, 5, 16),  # 8 * (1 - (6 / 8) ** 3) is 4.6
        ({"batch": 16}, 8, 16),
        ({"task": "prefill", "sequence": 1}, 2, 16),
        ({"quantization": MXFP4}, 2, 4.25),
    ],
)
def test_only_the_experts_in_use_are_read(preset, given, experts_read, bits):
    result = on_slow_memory(named("mixtral-8x7b", layers=4, **ONE_TOKEN | given), preset)
    layer = 4096 * (2 * 128 * 40 + experts_read * 3 * 14336) * bits / 8
    assert result.step_seconds * BANDWIDTH == pytest.approx(4 * layer + 32000 * 4096 * 2, rel=0.02)
    assert result.peak_memory_bytes > 4 * 8 * 3 * 4096 * 14336 * bits / 8


@pytest.mark.parametrize(("batch", "mesh"), [(4, {}), (32, {"dp": 2}), (16, {"ep": 4})])
def test_the_experts_in_use_are_those_that_random_routing_reaches(batch, mesh):
    spec = named("qwen3-235b-a22b", **ONE_TOKEN | {"batch": batch, "mesh": mesh})
    scores = np.random.default_rng(0).random((500, batch // spec.grid.dp, 128))
    chosen = scores.argsort()[..., :8]
    reached = np.mean([len(set(trial[trial < 128 // spec.grid.ep])) for trial in chosen])
    assert spec.experts_in_use == pytest.approx(reached, abs=1)


@pytest.mark.parametrize(
    ("name", "given", "hardware", "devices", "mesh"),
    [
        ("llama3-8b", {}, "h100", 16, {"dp": 2, "tp": 8}),
        ("qwen3-235b-a22b", {}, "h100", 8, {"tp": 8}),
        ("qwen3-235b-a22b", {}, "h100", 16, {"dp": 2, "tp": 8}),
        ("qwen3-235b-a22b", {}, "b300", 8, {"dp": 2, "tp": 4}),
        ("qwen3-235b-a22b", {"batch": 1}, "b300", 8, {"tp": 8}),
        ("llama3-405b", {}, "h100", 16, {"tp": 16}),
        ("llama3-70b", {}, "v5e", 32, {"dp": 2, "tp": 16}),
        ("llama4-maverick", {}, "h100", 16, {"ep": 2, "tp": 8}),
        ("deepseek-v3", {"batch": 2048}, "h200", 16, {"ep": 2, "tp": 8}),
        ("qwen3-235b-a22b", {"task": "prefill"}, "h100", 8, {"tp": 8}),
    ],
)
def test_the_default_mesh_fits_where_a_usual_one_does(name, given, hardware, devices, mesh):
    step = {"task": "decode", "sequence": 512, "batch": 16} | given
    found = usual_mesh(named(name, **step), devices, load_hardware(hardware))
    assert found.model_dump(exclude_defaults=True) == mesh
    assert hlosim.simulate(generate(named(name, **step, mesh=mesh)), hardware).fit == "fits"
