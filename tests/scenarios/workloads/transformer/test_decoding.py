"""Decoding is bound by what it reads: its cache's type, its weights' type, and HBM's rate."""

import pytest

import hlosim
from hlosim.scenarios.workloads.transformer.programs import generate
from small_transformers import named

AWQ = {"dtype": "s4", "group_size": 128, "zero_points": True}


def step(hardware, **given):
    spec = named("llama3-8b", **{"layers": 8, "task": "decode", "sequence": 16, "batch": 8} | given)
    return hlosim.simulate(generate(spec), hardware)


@pytest.mark.parametrize("preset", ["h100", "v5p"])
@pytest.mark.parametrize(("dtype", "bits"), [("s8", 8), ("f8e4m3fn", 8), ("s4", 4)])
def test_a_narrow_cache_is_held_and_read_as_it_is(preset, dtype, bits):
    hardware = {"extends": preset, "chip": {"memory_bandwidth": 1e9, "memory_efficiency": 1}}
    hardware["chip"]["vmem"] = 0
    wide, narrow = (step(hardware, sequence=8192, cache_dtype=each) for each in (None, dtype))
    saved = 8 * 8 * 8192 * 2 * 1024 * (16 - bits) / 8
    assert wide.peak_memory_bytes - narrow.peak_memory_bytes == pytest.approx(saved, rel=0.01)
    assert (wide.step_seconds - narrow.step_seconds) * 1e9 == pytest.approx(saved, rel=0.02)


def test_prefill_writes_the_cache_in_its_type():
    spec = named("llama3-8b", layers=2, task="prefill", sequence=64, batch=1, cache_dtype="s8")
    *caches, _ = generate(spec).entry.root.shape.elements
    assert sum(each.data_bytes for each in caches) == 2 * 64 * 2 * 1024


def test_training_has_no_cache():
    with pytest.raises(ValueError, match="Remove `cache_dtype`"):
        named("llama3-8b", sequence=64, batch=1, cache_dtype="s8")


@pytest.mark.parametrize("hardware", ["v5e:1", "v6e:1", "h100:1"])
def test_fewer_bits_a_weight_decode_faster(hardware):
    formats = ({}, {"quantization": {"dtype": "s8"}}, {"quantization": AWQ})
    wide, eight, four = (step(hardware, **each).step_seconds for each in formats)
    assert four < eight < wide


def test_a_v5e_streams_weights_as_fast_as_a_timed_kernel():
    """Tokamax (openxla/tokamax) timed 8 rows against 256 MiB of weights at 365 us."""
    module = hlosim.parse(
        """HloModule streaming
        ENTRY main {
          x = bf16[8,4096] parameter(0)
          w = bf16[4096,32768] parameter(1)
          ROOT y = bf16[8,32768] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
        }"""
    )
    assert hlosim.simulate(module, "v5e:1").step_seconds == pytest.approx(365e-6, rel=0.03)


@pytest.mark.parametrize("loop", ["scan", "unrolled"])
def test_weights_are_read_into_vmem_during_all_reduces_but_no_faster_than_hbm_allows(loop):
    def on(vmem, launch):
        hardware = {"extends": "v5e", "chip": {"vmem": vmem}, "interconnect": {"launch": launch}}
        return step(hardware, mesh={"tp": 4}, loop=loop).step_seconds

    added = 16 * 10e-6  # two all-reduces in each layer
    assert on(0, "11 us") - on(0, "1 us") >= added
    assert on("128 MiB", "11 us") - on("128 MiB", "1 us") < 0.3 * added
    weight_bytes = 2 * (8 * 4096 * (2 * 128 * 40 + 3 * 14336) + 128256 * 4096) / 4
    assert on("128 MiB", "1 us") > weight_bytes / 820e9
