import numpy as np
import pytest

import hlosim
import xla
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.models.attention import attention_weights
from hlosim.scenarios.models.catalogue import MODELS
from hlosim.scenarios.workloads.transformer.attention import Attention
from hlosim.scenarios.workloads.transformer.graph import GraphBuilder
from hlosim.scenarios.workloads.transformer.programs import generate
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor
from hlosim.sim.costs.library_calls import library_matmul
from small_transformers import UNFUSED_F32, Step, assert_gradients_of_one_device, slopes, spec_of

TINY = {"layers": 2, "d_model": 12, "d_ffn": 8, "heads": 4, "kv_heads": 2, "head_dim": 4}
TINY |= {"vocab": 8, "sequence": 12, "batch": 4}
EXACT = TINY | UNFUSED_F32
LATENT = {"kv_heads": 4, "latent": {"q_rank": 4, "kv_rank": 8, "rope_dim": 4, "value_dim": 3}}
ONE_QUERY_MATRIX = LATENT | {"latent": LATENT["latent"] | {"q_rank": None}}
SLIDING, CHUNKED = {"window": 5}, {"window": 5, "window_kind": "chunked"}
RING = {"context": "ring"}
LLAMA = MODELS["llama3-8b"] | {"layers": 2, "sequence": 32768, "batch": 1}
DEEPSEEK = LLAMA | {"heads": 128, "kv_heads": 128, "head_dim": 128, "d_model": 7168}
DEEPSEEK |= {"latent": MODELS["deepseek-v3"]["latent"]}


def by_definition(spec, x, w):
    """The attention of one sequence, a query at a time, with rotation as a complex product."""

    def turned(heads):
        half = heads.shape[-1] // 2
        angles = np.arange(len(x))[:, None, None] * 10_000.0 ** (-np.arange(half) / half)
        pairs = (heads[..., :half] + 1j * heads[..., half:]) * np.exp(1j * angles)
        return np.concatenate([pairs.real, pairs.imag], -1) if spec.rotary else heads

    def normed(rows, scale):
        return rows / np.sqrt((rows**2).mean(-1, keepdims=True) + 1e-6) * scale

    def heads(rows, matrix):
        return np.tensordot(rows, matrix, 1).reshape(len(x), -1, matrix.shape[-1])

    if spec.latent:
        h = normed(x @ w["query_down"], w["query_norm"]) if spec.latent.q_rank else x
        plain, rotary = np.split(heads(h, w["query"]), [spec.width], -1)
        q = np.concatenate([plain, turned(rotary)], -1)
        latent, rotary = np.split(x @ w["kv_down"], [spec.latent.kv_rank], -1)
        plain, v = np.split(heads(normed(latent, w["kv_norm"]), w["kv_up"]), [spec.width], -1)
        k = np.concatenate([plain, turned(rotary[:, None]).repeat(spec.heads, 1)], -1)
    else:
        q, k, v = turned(heads(x, w["query"])), turned(heads(x, w["key"])), heads(x, w["value"])
        k, v = (each.repeat(spec.heads // spec.kv, 1) for each in (k, v))
    rows, window = [], spec.window or len(x)
    for at in range(len(x)):
        first = at - at % window if spec.window_kind == "chunked" else max(at + 1 - window, 0)
        chances = np.exp((k[first : at + 1] * q[at]).sum(-1) / np.sqrt(q.shape[-1]))
        context = np.einsum("th,thk->hk", chances / chances.sum(0), v[first : at + 1])
        rows.append(context.ravel() @ w["out"].reshape(-1, spec.d_model))
    return rows


@pytest.mark.parametrize(
    "model", [{}, {"rotary": False}, SLIDING, CHUNKED, LATENT, ONE_QUERY_MATRIX]
)
def test_attention_is_what_its_definition_says(model):
    spec, random = spec_of(EXACT, **model), np.random.default_rng(0)
    graph = GraphBuilder("attention", spec.grid, uses_replicas=False)
    shapes = {"x": ("bsd", (1, spec.sequence, spec.d_model))} | attention_weights(spec, 1)
    arrays = {name: random.normal(0, 0.5, dims) for name, (_, dims) in shapes.items()}
    given = {
        name: Tensor(graph.parameter(name, Shape("f32", dims), number), axes)
        for number, (name, (axes, dims)) in enumerate(shapes.items())
    }
    output, _ = Attention(spec, Tape(graph, spec.policy)).apply(
        given["x"], given, None, spec.window
    )
    module = graph.finish([each.value for each in given.values()], graph.tuple_of([output.value]))
    ((found,),) = hlosim.evaluate(module, [list(arrays.values())])
    np.testing.assert_allclose(found[0], by_definition(spec, arrays["x"][0], arrays), 1e-3, 1e-4)


@pytest.mark.parametrize("model", [CHUNKED, LATENT])
def test_the_gradients_are_the_slopes_of_the_loss(model):
    sizes = EXACT | model | {"layers": 1}
    for name, length, slope in slopes(sizes, attention_weights(spec_of(sizes), 1), 1e-2):
        assert slope == pytest.approx(length, rel=0.02), name


@pytest.mark.parametrize(
    ("model", "layout"),
    [
        ({}, {"mesh": {"fsdp": 2, "cp": 2}, "gathers": "dus", "devices": "replicas"}),
        ({}, RING | {"mesh": {"cp": 3, "tp": 2}, "sequence_parallel": True}),
        ({}, RING | {"mesh": {"pp": 2, "cp": 2}, "remat": "none"}),
        ({}, RING | {"mesh": {"cp": 3}, "remat": {"offload": ["scores"]}, "loop": "unrolled"}),
        ({}, {"mesh": {"dp": 2, "tp": 4}}),
        (
            {"kv_heads": 1},
            {"mesh": {"cp": 2, "tp": 2}, "sequence_parallel": True, "accumulation": 2},
        ),
        ({"experts": 2, "experts_per_token": 2}, {"mesh": {"ep": 2, "cp": 2}, "loss_chunks": 2}),
        (SLIDING, RING | {"mesh": {"cp": 3}, "remat": {"offload": ["context", "key"]}}),
        (CHUNKED, {"mesh": {"cp": 3}, "remat": "none"}),
        (CHUNKED | LATENT, RING | {"mesh": {"cp": 2, "tp": 2}}),
        (LATENT, {"mesh": {"fsdp": 2, "tp": 2}, "sequence_parallel": True, "remat": "none"}),
    ],
)
def test_every_layout_gives_the_gradients_of_one_device(model, layout):
    assert_gradients_of_one_device(EXACT | model, layout)


def test_a_sharded_optimiser_leaves_weights_whole_along_cp():
    step = assert_gradients_of_one_device(EXACT, {"mesh": {"cp": 2}, "shard_optimizer": True})
    whole = generate(spec_of(EXACT)).entry.parameters[:-2]
    count, own = len(whole) // 3, step.module.entry.parameters
    assert [each.shape for each in own[:count]] == [each.shape for each in whole[:count]]
    assert 2 * own[count].shape.element_count == whole[count].shape.element_count


@pytest.mark.parametrize("context", ["all-gather", "ring"])
def test_prefill_over_cp_gives_the_logits_and_the_cache_of_one_device(context):
    model = EXACT | {"task": "prefill", "window": 6}
    ((keys, _, logits),) = Step(spec_of(model)).run()
    for place, found in enumerate(Step(spec_of(model, mesh={"cp": 3}, context=context)).run()):
        np.testing.assert_allclose(found[-1], logits, 1e-3, 1e-5)
        np.testing.assert_allclose(found[0], keys[:, :, place::3], 1e-3, 1e-5)


@pytest.mark.parametrize(
    ("changes", "elements"),
    [
        (SLIDING, 5 * 2 * 2 * 4),
        (CHUNKED, 5 * 2 * 2 * 4),
        ({"mesh": {"tp": 4}}, 12 * 2 * 4),
        (LATENT | {"mesh": {"tp": 2}}, 12 * (8 + 4)),
    ],
)
def test_decoding_the_last_token_gives_the_logits_of_prefill(changes, elements):
    """`elements` is the size of one device's cache, for one layer and sequence."""
    step = Step(spec_of(EXACT | changes, task="prefill"))
    arguments, filled = [], step.run()
    for place, (*caches, _) in zip(step.places, filled, strict=True):
        assert sum(each[0, 0].size for each in caches) == elements
        earlier = [np.concatenate([x[:, :, :-1], 0 * x[:, :, -1:]], 2) for x in caches]
        weights = step.shards(step.weights, place)
        arguments.append([*weights, step.data[0][:, -1:], *earlier])
    decoded = hlosim.evaluate(generate(spec_of(EXACT | changes, task="decode")), arguments)
    for found, expected in zip(decoded, filled, strict=True):
        np.testing.assert_allclose(found[-1], expected[-1], 1e-3, 1e-5)


def attention_flops(cp, **changes):
    """Attention is the part of a device's FLOPs that grows with the square of the sequence."""
    sizes = LLAMA | {"mesh": {"cp": cp}, "remat": "none"} | changes
    short, long = (
        hlosim.simulate(generate(spec_of(sizes, sequence=tokens)), "h100").flops
        for tokens in (32768, 65536)
    )
    return (long - 2 * short) / 2


@pytest.mark.parametrize("context", ["all-gather", "ring"])
def test_cp_8_does_an_eighth_of_flash_attention(context):
    """Two layers have 32 heads, each with seven matmuls over half of the pairs."""
    whole = 2 * 32 * 7 * 32768**2 * 128
    assert attention_flops(8, context=context) == pytest.approx(whole / 8, 1e-3)


@pytest.mark.parametrize(("remat", "matmuls"), [("none", 6), (["context"], 7), ("full", 8)])
@pytest.mark.parametrize("context", ["all-gather", "ring"])
def test_cp_8_does_an_eighth_of_unfused_attention(context, remat, matmuls):
    """Two layers have 32 heads, and forward matmuls that are not saved run again.

    The softmax adds up to 4% to the matmuls, and a ring's takes fewer steps.
    """
    layout = {"attention": "unfused", "context": context, "remat": remat}
    found, eighth = attention_flops(8, **layout), attention_flops(1, **layout) / 8
    assert 2 * 32 * matmuls * 2 * 32768**2 * 128 / 8 < found < 1.01 * eighth
    assert found == pytest.approx(eighth, 0.02 if context == "ring" else 0.01)


def test_a_ring_that_keeps_the_context_holds_the_scores_of_one_block():
    sizes = LLAMA | RING | {"mesh": {"cp": 8}, "attention": "unfused", "remat": ["context"]}
    largest = max(
        x.shape.element_count
        for x in generate(spec_of(sizes, vocab=8)).instructions()
        if not x.shape.elements
    )
    assert largest == 32 * 4096 * 4096


@pytest.mark.parametrize("context", ["all-gather", "ring"])
def test_llama3_70b_fits_256_v6e_chips_at_128k_tokens(context):
    sizes = MODELS["llama3-70b"] | {"sequence": 131072, "batch": 32, "context": context}
    spec = spec_of(
        sizes, mesh={"fsdp": 32, "cp": 8}, loss_chunks=8, remat={"offload": ["layer_input"]}
    )
    assert hlosim.simulate(generate(spec), "v6e:16x16").peak_memory_bytes < 30e9


@pytest.mark.parametrize("hardware", ["h100:1x8", "v5p:2x2x2"])
def test_a_ring_hides_its_transfers_behind_long_attention(hardware):
    spec = spec_of(LLAMA | RING, sequence=131072, mesh={"cp": 8}, task="prefill")
    result = hlosim.simulate(generate(spec), hardware)
    ring = result.collectives["collective-permute"]
    assert ring.exposed_seconds < 0.1 * ring.seconds


@pytest.mark.parametrize("layout", [{}, {"mesh": {"cp": 8}}, RING | {"mesh": {"cp": 8}}])
@pytest.mark.parametrize(
    ("model", "products"),
    [
        (LLAMA | {"window": 1024}, 32 * 256 * np.minimum(np.arange(32768) + 1, 1024).sum()),
        (
            LLAMA | {"window": 6000, "window_kind": "chunked"},
            32 * 256 * (np.arange(32768) % 6000 + 1).sum(),
        ),
        (DEEPSEEK, 128 * (192 + 128) * (np.arange(32768) + 1).sum()),
    ],
)
def test_a_fused_call_costs_the_pairs_that_its_mask_shows(model, products, layout):
    spec = spec_of(model | layout, task="prefill")
    module = generate(spec)
    call, *_ = (x for c in module.computations for x in c.instructions if x.opcode == "custom-call")
    calls = 8 if spec.context == "ring" else 1
    assert calls * library_matmul(call).flops == pytest.approx(2 * products / spec.grid.cp, 1e-3)


@pytest.mark.parametrize(
    "sizes",
    [
        LLAMA | {"mesh": {"cp": 8}, "remat": "none"},
        LLAMA | {"mesh": {"tp": 16}, "remat": "none"},
        LLAMA | {"window": 1024, "task": "prefill", "mesh": {"cp": 2}},
        LLAMA | {"window": 1024, "task": "decode"},
        DEEPSEEK | RING | {"mesh": {"cp": 2, "tp": 2}, "remat": "none"},
        DEEPSEEK | {"task": "decode", "batch": 16},
    ],
)
def test_the_bounds_hold(sizes):
    spec = spec_of(sizes)
    result = hlosim.simulate(generate(spec), "h100")
    assert spec.least_bytes() <= result.peak_memory_bytes
    assert 0.8 < spec.model_flops / spec.grid.devices / result.flops <= 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mesh": {"cp": 5}}, r"sequence \(12\).*cp \(5\).* 4 and 6"),
        ({"mesh": {"cp": 4, "fsdp": 2}}, r"d_model \(12\).*fsdp x cp \(8\).* fsdp that works is 1"),
        ({"mesh": {"cp": 2}, "task": "decode"}, "not `cp`"),
        ({"mesh": {"tp": 8}}, r"heads \(4\).*tp \(8\).* is 4"),
        (
            {"heads": 12, "kv_heads": 4, "d_ffn": 12, "mesh": {"tp": 6}},
            r"kv_heads \(4\).* 4 and 12",
        ),
        (LATENT | {"mesh": {"fsdp": 3}, "batch": 12}, r"latent.q_rank \(4\).* 2 and 4"),
    ],
)
def test_a_layout_that_does_not_divide_attention_is_refused(changes, message):
    with pytest.raises(SettingError, match=message):
        generate(spec_of(TINY | changes))


@pytest.mark.parametrize(
    "changes",
    [
        LATENT | RING | {"mesh": {"cp": 2}},
        CHUNKED | {"mesh": {"cp": 2, "tp": 4}, "loop": "unrolled"},
        LATENT | {"task": "decode"},
    ],
)
@xla.needed
def test_xla_reads_it(changes):
    assert "cosine" in xla.reprinted(str(generate(spec_of(TINY | changes))))
