"""Random models in random layouts, so that every pair of features meets."""

import random

import pytest

import hlosim
from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.workloads.transformer.programs import generate
from small_transformers import EXPERTS, UNFUSED_F32, assert_gradients_of_one_device, spec_of

SMALL = {"d_model": 8, "d_ffn": 8, "heads": 4, "head_dim": 2, "vocab": 8, "sequence": 8}
SMALL |= {"batch": 8} | UNFUSED_F32
LARGE = {"d_model": 1024, "d_ffn": 4096, "head_dim": 256, "vocab": 4096, "sequence": 4096}
LATENT = {"kv_rank": 4, "rope_dim": 2, "value_dim": 3}
ODD = {"start": 1, "step": 2}
REMATS = ["full", "none", ["context"], ["scores", "mlp_in"], {"offload": ["layer_input", "key"]}]


def random_model(pick):
    model = SMALL | {"layers": pick([2, 3, 4]), "tied_embeddings": pick([False, True])}
    latent = {"latent": LATENT | {"q_rank": pick([4, None])}}
    model |= pick([{"kv_heads": 1}, {"kv_heads": 2}, latent])
    experts = {"shared_experts": pick([0, 1]), "expert_layers": pick([None, {"start": 1}, ODD])}
    model |= pick([{}, EXPERTS | experts])
    window = {"window": 3, "window_kind": pick(["sliding", "chunked"])}
    return model | pick([{}, window | {"full_attention_layers": pick([None, ODD])}])


def random_layout(pick):
    mesh = {}
    for _ in range(3):
        axis = pick(["pp", "pp", "dp", "fsdp", "ep", "cp", "cp", "tp", "tp"])
        mesh[axis] = 2 * mesh.get(axis, 1)
    return {
        "mesh": mesh,
        "pipeline": pick(["gpipe", "1f1b", "interleaved"]),
        "pad_layers": True,
        "context": pick(["all-gather", "ring"]),
        "sequence_parallel": pick([False, True]),
        "shard_optimizer": pick([False, True]),
        "loss_chunks": pick([1, 2]),
        "accumulation": pick([1, 1, 2]),
        "remat": pick(REMATS),
        "loop": pick(["scan", "scan", "unrolled"]),
        "gathers": pick(["all-gather", "dus"]),
        "devices": pick(["partitions", "replicas"]),
    } | pick([{}, {}, {"compute_dtype": "f8e4m3fn", "master_weights": pick([False, True])}])


def crossing(seed):
    """Give a model, and a layout that divides it."""
    pick = random.Random(seed).choice
    while True:
        model, layout = random_model(pick), random_layout(pick)
        try:
            spec_of(model, **layout).check_mesh()
        except SettingError:
            continue
        return model, layout


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_it_gives_the_gradients_of_one_device(seed):
    assert_gradients_of_one_device(*crossing(seed))


@pytest.mark.parametrize("seed", range(4))
def test_the_bound_that_plans_prune_by_is_below_the_peak(seed):
    model, layout = crossing(seed)
    spec = spec_of(model | LARGE | layout, attention="flash")
    peak = hlosim.simulate(generate(spec), ["h100", "v5p"][seed % 2]).peak_memory_bytes
    assert spec.least_bytes() <= peak


@pytest.mark.slow
def test_fp8_differs_from_f32_by_its_rounding_alone():
    """Rounding can move such small gradients by a third. The scales and the layout do not."""
    model = SMALL | EXPERTS | {"layers": 4, "batch": 2, "latent": LATENT, "expert_layers": ODD}
    layout = {"mesh": {"pp": 2, "cp": 2}, "pipeline": "interleaved", "context": "ring"}
    layout |= {"loss_chunks": 2, "remat": "none", "gathers": "dus"}
    assert_gradients_of_one_device(model, layout | {"compute_dtype": "f8e4m3fn"})
