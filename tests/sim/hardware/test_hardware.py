"""The presets' facts, the choice of a default, and the limits of a hardware file."""

import pytest

import hlosim
from hlosim.sim.costs.matmul_times import peak_rate
from hlosim.sim.costs.matmuls import Matmul
from hlosim.sim.hardware.architectures import preset_for_dump
from hlosim.sim.hardware.files import load_hardware, with_changes
from support import FAULTS, module_of

NEGATE = module_of("x = f32[8] parameter(0)\n y = negate(x)")


@pytest.mark.parametrize(
    ("name", "gib"), [("v4", 30.75), ("v5e", 15.75), ("v5p", 95.74), ("v6e", 31.25), ("7x", 94.75)]
)
def test_a_tpu_has_the_memory_that_libtpu_allows(name, gib):
    assert hlosim.simulate(NEGATE, name).memory_capacity_bytes == round(gib * 2**30)


@pytest.mark.parametrize(
    ("name", "element_type", "rate"),
    [
        ("v5e", "s4", 788e12),
        ("v5p", "u4", 1840e12),
        ("v6e", "s4", 3680e12),
        ("v4", "s4", 275e12),
        ("7x", "s4", 1155e12),
        ("h100", "pred", 1978e12),
        ("b200", "f4e2m1fn", 9000e12),
    ],
)
def test_peaks_of_narrow_types(name, element_type, rate):
    assert peak_rate(Matmul(element_type, 1, 1, 1), load_hardware(name).chip) == pytest.approx(rate)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("v4-8", "2x2x1"),
        ("v4-64", "2x4x4"),
        ("v5p-256", "4x4x8"),
        ("v5p-640", "4x4x20"),
        ("v5p-768", "4x8x12"),
        ("v5p-17920", "16x20x28"),
        ("tpu7x-2", "1x1x1"),
        ("tpu7x-384", "4x4x12"),
    ],
)
def test_slices_have_the_shapes_that_cloud_sells(name, shape):
    assert hlosim.simulate(NEGATE, name).hardware.endswith(f":{shape}")


@pytest.mark.parametrize(
    ("architecture", "preset"),
    [
        ("sm_80", "a100"),
        ("sm_8.0", "a100"),
        ("sm_9.0a", "h100"),
        ("sm_100", "b200"),
        ("sm_10.0", "b200"),
        ("sm_10.3a", "b300"),
        ("gfx950", "mi355x"),
        ("cpu", None),
    ],
)
def test_the_architecture_in_a_dump_s_name(architecture, preset):
    found = preset_for_dump(
        f"sm_70/module_1.jit_prism_80.{architecture}_gpu_after_optimizations.txt"
    )
    assert (found and found.preset) == preset


def test_an_amd_dump_runs_on_an_mi300x():
    module = hlosim.load(FAULTS / "module_0004.jit_layer.gfx942_gpu_after_optimizations.txt")
    assert hlosim.simulate(module).hardware == "mi300x:1x8"


@pytest.mark.parametrize(("name", "advised"), [("h100", True), ("h200", False), ("v5p", False)])
def test_a_peak_past_jax_s_default_pool(name, advised):
    # 75 GB with 7% of headroom is 94.5% of an H100's 84.9 GB.
    assumptions = " ".join(hlosim.simulate(hlosim.load(FAULTS / "75gb.hlo"), name).assumptions)
    assert ("XLA_PYTHON_CLIENT_MEM_FRACTION to 0.95" in assumptions) == advised
    assert ("MEM_FRACTION" in assumptions) == advised


def test_the_greek_letter_mu():
    assert load_hardware("mu.yaml", FAULTS).chip.launch == 2e-6


def test_aliases_work_until_they_multiply(tmp_path):
    (tmp_path / "a.yaml").write_text("extends: h100\nchip: {launch: &t 2 us, matmul_launch: *t}")
    assert load_hardware("a.yaml", tmp_path).chip.matmul_launch == 2e-6
    with pytest.raises(hlosim.HlosimError, match=r"line 8: aliases.*limit of 1,000,000"):
        load_hardware("aliases.yaml", FAULTS)


def numbers_in(content, keys=()):
    for key, value in content.items():
        if isinstance(value, dict):
            yield from numbers_in(value, (*keys, key))
        elif type(value) in (int, float) and key != "format":
            yield (*keys, key)


@pytest.mark.parametrize(
    "absurd",
    [1e300, 10**400, float("inf"), float("nan"), -1, "1e308 TB"],
    ids=lambda each: str(each)[:8],
)
def test_every_number_is_bounded(absurd):
    hardware = load_hardware("h100")
    every = list(numbers_in(hardware.model_dump()))
    assert len(every) > 40
    for keys in every:
        change = absurd
        for key in reversed(keys):
            change = {key: change}
        with pytest.raises(hlosim.HlosimError, match=keys[-1]):
            with_changes(hardware, change)


def test_a_cost_is_refused_past_the_limit_and_simulated_at_it():
    with pytest.raises(hlosim.HlosimError, match="outside the limits for a time"):
        hlosim.simulate(NEGATE, "h100", costs={"y": 1e300})
    assert hlosim.simulate(NEGATE, "h100", costs={"y": 1e6}).step_seconds == pytest.approx(1e6)
