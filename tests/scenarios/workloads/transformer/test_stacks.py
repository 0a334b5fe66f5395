"""Shared experts, routing, and stacks whose layers are of several kinds."""

import re

import numpy as np
import pytest

import hlosim
import xla
from hlosim.scenarios.workloads.transformer.programs import generate
from small_transformers import (
    ALTERNATING,
    DENSE_FIRST,
    EXPERTS,
    TINY,
    WINDOWS,
    Step,
    assert_gradients_of_one_device,
    named,
    slopes,
    spec_of,
)


@pytest.mark.parametrize(
    ("model", "changes"),
    [
        (ALTERNATING, {"remat": "none"}),
        (WINDOWS, {"remat": {"offload": ["layer_input"]}}),
        (DENSE_FIRST, {"mesh": {"ep": 2, "tp": 2}, "sequence_parallel": True}),
        (DENSE_FIRST, {"mesh": {"pp": 2, "fsdp": 2}}),
        (DENSE_FIRST, {"mesh": {"pp": 2}, "pipeline": "1f1b", "remat": "none"}),
        (ALTERNATING, {"mesh": {"pp": 2}, "pipeline": "1f1b"}),
        (DENSE_FIRST, {"mesh": {"pp": 2}, "pipeline": "interleaved"}),
        (WINDOWS, {"mesh": {"pp": 2}, "pipeline": "interleaved"}),
        (WINDOWS, {"mesh": {"pp": 2}, "loop": "unrolled"}),
        (TINY | {"layers": 3}, {"mesh": {"pp": 2}, "pad_layers": True}),
        pytest.param(
            WINDOWS,
            {"mesh": {"pp": 2, "cp": 2}, "pipeline": "1f1b", "context": "ring"},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            DENSE_FIRST | {"latent": {"q_rank": 2, "kv_rank": 4, "rope_dim": 2, "value_dim": 3}},
            {"mesh": {"pp": 2, "cp": 2, "tp": 2}, "pipeline": "interleaved"}
            | {"sequence_parallel": True, "loss_chunks": 2},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_every_arrangement_gives_the_gradients_of_one_device(model, changes):
    step = assert_gradients_of_one_device(model, changes)
    assert step.spec.least_bytes() <= hlosim.simulate(step.module).peak_memory_bytes


def test_the_gradients_of_routing_are_the_slopes_of_the_loss():
    """Each token skips an expert, and the queues have a spare place."""
    model = TINY | EXPERTS | {"layers": 1, "experts": 3, "batch": 1}
    names = ("mlp_norm", "router", "up", "down", "shared_up")
    for name, length, slope in slopes(model, names, 1e-2):
        assert slope == pytest.approx(length, rel=0.02), name


def test_decoding_with_caches_of_two_lengths_gives_the_logits_of_prefill():
    step = Step(spec_of(WINDOWS, task="prefill"))
    weights, tokens = step.shards(step.weights, step.places[0]), step.data[0]
    ((*caches, logits),) = step.run()
    decode = generate(spec_of(WINDOWS, task="decode"))
    lengths = [each.shape.dims[2] for each in decode.entry.parameters[-len(caches) :]]
    assert lengths == [2, 2, 4, 4, 2, 2]
    caches = [
        np.concatenate([x[:, :, -length:-1], 0 * x[:, :, -1:]], 2)
        for x, length in zip(caches, lengths, strict=True)
    ]
    (results,) = hlosim.evaluate(decode, [[*weights, tokens[:, -1:], *caches]])
    np.testing.assert_allclose(results[-1], logits, 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("name", "changes", "loops"),
    [
        ("deepseek-v3", {}, [(1, 3), (1, 58)]),
        ("llama4-maverick", {}, [(4, 12)]),
        ("llama4-maverick", {"sequence": 8192}, [(2, 24)]),
        ("gemma3-27b", {}, [(6, 10), (1, 2)]),
        ("qwen3-235b-a22b", {}, [(1, 94)]),
    ],
)
def test_a_stack_is_scanned_by_its_period(name, changes, loops):
    blocks = named(name, **changes).stack.blocks
    assert [(len(block), len(block[0].places)) for block in blocks] == loops


@pytest.mark.parametrize("name", ["deepseek-v3", "gemma3-27b", "llama4-maverick", "gpt-oss-120b"])
@pytest.mark.parametrize("pipeline", ["gpipe", "interleaved"])
def test_every_layer_has_one_place_of_its_kind_in_order(name, pipeline):
    for stages in range(2, 17):
        spec = named(name, mesh={"pp": stages}, pipeline=pipeline)
        stack, laps = spec.stack, spec.pipeline_laps
        order = np.array(stack.stages).reshape(stages, laps, -1).swapaxes(0, 1).flat
        assert [n for n in order if n is not None] == [*range(stack.leading_layers, spec.layers)]
        for _, kind, rows in (group for block in stack.blocks for group in block):
            held = {stage[row] for stage in stack.stages for row in rows} - {None}
            assert {spec.layer_kinds[n] for n in held} == {kind}


def test_the_result_says_how_deepseek_is_pipelined():
    notes = " ".join(generate(named("deepseek-v3", mesh={"pp": 16, "ep": 8})).notes)
    assert "before layer 3 run ahead of the pipeline" in notes
    assert "58 layers are padded to 64, which is 4 a stage" in notes
    assert "programs of their own" not in notes


def test_the_result_says_when_filler_costs_more_than_uneven_stages():
    notes = " ".join(generate(named("gemma3-27b", mesh={"pp": 8})).notes)
    assert "at most 8 layers, not 12" in notes


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("qwen3-235b-a22b", {"mesh": {"pp": 8}}, "layers (94) must be a multiple of pp (8)"),
        ("deepseek-v3", {"mesh": {"pp": 64}}, "pp (64) cannot be above layers (61)"),
        ("llama3-405b", {"mesh": {"pp": 8}}, "is 2. Or even out the stages with `pad_layers"),
        (
            "deepseek-v3",
            {"mesh": {"pp": 16}, "pipeline": "interleaved", "virtual_stages": 5},
            "of a stage (4). The nearest value of virtual_stages that works is 4.",
        ),
        ("llama4-scout", {"mesh": {"pp": 8}, "pad_layers": False}, "layers of different kinds"),
        ("deepseek-v3", {"mesh": {"tp": 4}, "d_expert": 6}, "d_expert (6) must be a multiple"),
    ],
)
def test_refusals(name, changes, message):
    with pytest.raises(hlosim.HlosimError, match=re.escape(message)):
        generate(named(name, **changes))


@pytest.mark.parametrize(
    ("name", "active"), [("deepseek-v3", 37.55e9), ("llama4-maverick", 17.18e9)]
)
def test_the_model_s_flops_count_only_the_experts_that_a_token_visits(name, active):
    spec = named(name, sequence=1)
    multiplied = active - spec.vocab * spec.d_model  # the embedding is looked up
    assert spec.model_flops == pytest.approx(6 * multiplied * spec.batch, rel=1e-3)


def test_routing_makes_no_array_of_tokens_by_copies_by_experts():
    text = str(generate(named("deepseek-v3", sequence=1000, batch=1)))
    assert "[1000,8,256]" not in text
    scatters = [line for line in text.splitlines() if " scatter(" in line]
    assert sorted("unique_indices=true" in line for line in scatters) == [False, True]  # embedding


@xla.needed
def test_xla_reads_it():
    spec = spec_of(ALTERNATING, mesh={"pp": 2, "ep": 2})
    assert "unique_indices=true" in xla.reprinted(str(generate(spec)))
