import json

import numpy as np
import pytest

import hlosim
import xla
from hlosim.hlo.support.units import bytes_text
from hlosim.scenarios.models.catalogue import MODELS, model_sizes
from hlosim.scenarios.workloads.transformer.programs import generate
from small_transformers import (
    EXACT,
    GROUPED,
    LLAMA,
    Step,
    assert_gradients_of_one_device,
    simulated,
    slopes,
    spec_of,
    written_out,
)
from support import opcodes, topics


@pytest.mark.parametrize(
    ("name", "published", "tolerance"),
    [
        ("llama2-7b", 6_738_415_616, 0),
        ("llama3-8b", 8_030_261_248, 0),
        ("llama3-70b", 70_553_706_496, 0),
        ("llama3-405b", 405_853_388_800, 0),
        ("mixtral-8x7b", 46_702_792_704, 0),
        ("gpt3-175b", 174_600_000_000, 1e-3),  # with biases and learned positions
    ],
)
def test_named_models_have_their_published_parameter_counts(name, published, tolerance):
    spec = spec_of(MODELS[name], sequence=1, batch=1, task="prefill")
    arguments = sum(each.shape.element_count for each in generate(spec).entry.parameters[:-1])
    assert arguments == spec.parameters == pytest.approx(published, rel=tolerance, abs=0)


def test_a_hugging_face_config(tmp_path):
    config = {
        "model_type": "mixtral",
        "hidden_size": 4096,
        "intermediate_size": 14336,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
    }
    config |= {
        "num_key_value_heads": 8,
        "vocab_size": 32000,
        "num_local_experts": 8,
        "num_experts_per_tok": 2,
        "head_dim": None,
    }
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert spec_of(model_sizes(".", tmp_path), sequence=1, batch=1).parameters == 46_702_792_704


@pytest.mark.parametrize(
    "changes",
    [{}, {"gated": False, "tied_embeddings": True}, {"experts": 2, "experts_per_token": 2}],
)
def test_the_gradients_are_the_slopes_of_the_loss(changes):
    """Every token visits every expert: the loss has no slope where a nudge changes the routing."""
    names = {name for _, name in written_out(EXACT | changes)[1]}
    for name, length, slope in slopes(EXACT | changes, sorted(names), 1e-3):
        assert slope == pytest.approx(length, rel=0.02, abs=5e-4), name


@pytest.mark.parametrize(
    "changes",
    [
        {"mesh": {"dp": 2, "fsdp": 2, "tp": 2}},
        {"mesh": {"fsdp": 4}, "gathers": "dus", "devices": "replicas"},
        {"mesh": {"dp": 2}, "accumulation": 2},
        {"mesh": {"pp": 2, "fsdp": 2}},
        {
            "mesh": {"pp": 2, "tp": 2},
            "microbatches": 2,
            "accumulation": 2,
            "loop": "unrolled",
            "remat": "none",
        },
        {"mesh": {"fsdp": 2}, "loop": "unrolled"},
        {"remat": "none"},
        {"remat": {"keep": ["context"], "offload": ["layer_input", "query"]}},
        {"mesh": {"ep": 2, "fsdp": 2, "tp": 2}, "experts": 2, "experts_per_token": 2},
    ],
)
def test_every_way_to_run_it_gives_the_gradients_of_one_device(changes):
    model = {key: changes[key] for key in ("experts", "experts_per_token") if key in changes}
    step = assert_gradients_of_one_device(EXACT | model, changes)
    assert hlosim.simulate(step.module).step_seconds > 0


@pytest.mark.parametrize("loop", ["scan", "unrolled"])
def test_decoding_the_last_token_gives_the_logits_of_prefill(loop):
    step = Step(spec_of(EXACT, task="prefill", loop=loop))
    weights, ((*caches, logits),) = step.shards(step.weights, step.places[0]), step.run()
    caches = [
        np.concatenate([x[..., :-1, :, :], 0 * x[..., -1:, :, :]], -3).reshape(-1, *x.shape[-4:])
        for x in caches
    ]
    decode = generate(spec_of(EXACT, task="decode", loop=loop))
    np.testing.assert_allclose(
        hlosim.evaluate(decode, [[*weights, step.data[0][:, -1:], *caches]])[0][-1],
        logits,
        1e-4,
        1e-5,
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"mesh": {"pp": 2, "ep": 2, "tp": 2}, "experts": 2},
        {"task": "decode", "weights_dtype": "s8", "mesh": {"fsdp": 2}},
    ],
)
@xla.needed
def test_xla_reads_it(changes):
    assert "all-" in xla.reprinted(str(generate(spec_of(GROUPED, **changes))))


def test_saving_more_costs_memory_and_saves_time():
    full, offloaded, none = (
        simulated(remat=each) for each in ("full", {"offload": ["layer_input"]}, "none")
    )
    inputs = 32 * 2 * 4096 * 4096 * 2
    assert offloaded.memory.peak_bytes_by_space["host"] == pytest.approx(inputs, 0.05)
    needs = f"needs {bytes_text(offloaded.memory.peak_bytes_by_space['host'])} of host memory"
    assert needs in " ".join(offloaded.assumptions)
    assert "host memory" in topics(offloaded) - topics(full)
    assert offloaded.peak_memory_bytes < full.peak_memory_bytes < none.peak_memory_bytes
    assert none.flops == pytest.approx(spec_of(LLAMA).model_flops / 8, 0.03)
    assert none.step_seconds < 0.9 * full.step_seconds


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"remat": "none"},
        {"task": "decode"},
        {"task": "prefill"},
        {"mesh": {"pp": 4, "tp": 2}},
        {"accumulation": 2},
    ],
)
def test_the_bound_that_plans_prune_by_is_below_the_peak(changes):
    assert (
        spec_of(LLAMA, **{"mesh": {"fsdp": 8}} | changes).least_bytes()
        <= simulated(**changes).peak_memory_bytes
    )


def test_a_pipeline_has_its_bubble():
    few, many = (simulated(mesh={"pp": 4}, microbatches=each, vocab=8).flops for each in (4, 16))
    assert few / many == pytest.approx((7 / 4) / (19 / 16), 0.01)


def test_decode_reads_its_weights_and_its_cache_once():
    result = simulated(task="decode", mesh={}, batch=32)
    assert result.step_seconds == pytest.approx(result.argument_bytes / (3352e9 * 0.85), 0.35)


def test_passes_work_on_it_as_on_a_dump():
    module = generate(spec_of(GROUPED, mesh={"fsdp": 2}, gathers="dus", loop="unrolled"))
    gathers = hlosim.transform(module, ["dus-to-all-gather"])
    merged = hlosim.transform(
        gathers, ["all-gather-cse:through_barriers=true,distance_threshold=10000"]
    )
    assert [opcodes(each)["all-gather"] for each in (module, gathers, merged)] == [
        0,
        2 + 2 * 2 * 7,
        2 + 2 * 7,
    ]


def test_a_config_of_another_family(tmp_path):
    starcoder = {
        "model_type": "gpt_bigcode",
        "multi_query": True,
        "n_embd": 6144,
        "n_head": 48,
        "n_layer": 40,
        "vocab_size": 49152,
    }
    (tmp_path / "config.json").write_text(json.dumps(starcoder))
    assert spec_of(model_sizes(".", tmp_path), sequence=1, batch=1).parameters == pytest.approx(
        15.5e9, 0.01
    )
    (tmp_path / "config.json").write_text(json.dumps(starcoder | {"model_type": "new"}))
    with pytest.raises(hlosim.HlosimError, match="`gated`"):
        model_sizes(".", tmp_path)


@pytest.mark.parametrize("hardware", ["h100", "v5p"])
def test_decoding_with_half_the_bytes_is_faster(hardware):
    specs = (spec_of(LLAMA, task="decode", batch=1, weights_dtype=each) for each in ("bf16", "s8"))
    wide, narrow = (hlosim.simulate(generate(each), hardware).step_seconds for each in specs)
    assert 0.5 * wide < narrow < 0.85 * wide
