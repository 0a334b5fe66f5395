"""Sequence parallelism, a sharded optimiser, a chunked loss, fp8, and the refusals."""

from collections import Counter

import numpy as np
import pytest

import hlosim
import xla
from hlosim.hlo.ir.attributes import metadata
from hlosim.scenarios.models.catalogue import MODELS
from hlosim.scenarios.workloads.transformer.programs import generate
from small_transformers import (
    EXACT,
    LLAMA,
    Step,
    assert_gradients_of_one_device,
    simulated,
    spec_of,
    written_out,
)

SMALL = EXACT | {"sequence": 4}
FP8 = {"compute_dtype": "f8e4m3fn"}
EXPERTS = {"experts": 2, "experts_per_token": 2}


@pytest.mark.parametrize(
    "changes",
    [
        {"sequence_parallel": True, "mesh": {"fsdp": 2, "tp": 2}},
        {"sequence_parallel": True, "mesh": {"pp": 2, "tp": 2}, "remat": "none", "loss_chunks": 2},
        {"sequence_parallel": True, "mesh": {"ep": 2, "tp": 2}, "loop": "unrolled", **EXPERTS},
        {"loss_chunks": 4, "mesh": {"tp": 2}, "accumulation": 2, "tied_embeddings": True},
    ],
)
def test_it_gives_the_gradients_of_one_device(changes):
    model = {key: changes[key] for key in (*EXPERTS, "tied_embeddings") if key in changes}
    assert_gradients_of_one_device(SMALL | model, changes)


def two_updates(spec):
    """Give each device's weights after two steps, so that the second reads the first's state."""
    step = Step(spec)
    arguments = [
        [*result[:-1], *step.tokens(place)]
        for result, place in zip(step.run(), step.places, strict=True)
    ]
    count = len(step.shards(step.weights, step.places[0]))
    return [result[:count] for result in hlosim.evaluate(step.module, arguments)]


@pytest.mark.parametrize(
    "changes",
    [
        {"mesh": {"dp": 3}, "batch": 6, "accumulation": 2},  # 3 does not divide the norms
        {"mesh": {"dp": 2, "ep": 2, "tp": 2}, "sequence_parallel": True, **EXPERTS},
        {"mesh": {"pp": 2, "dp": 2, "fsdp": 2}, "devices": "replicas"},
    ],
)
def test_a_sharded_optimiser_makes_the_same_update(changes):
    whole, sharded = (two_updates(spec_of(SMALL, **changes, shard_optimizer=x)) for x in (0, 1))
    for expected, found in zip(whole, sharded, strict=True):
        for pair in zip(expected, found, strict=True):
            np.testing.assert_allclose(*pair, rtol=0, atol=2e-6)  # a step moves a weight by 4e-5


def test_master_weights_keep_an_update_that_is_too_small_for_bf16():
    step = Step(spec_of(SMALL, compute_dtype="bf16", master_weights=True, accumulation=2))
    weights, (results,) = step.shards(step.weights, step.places[0]), step.run()
    for old, new, master in zip(weights, results, results[3 * len(weights) :], strict=False):
        # Adam's first step is the rate, times 0.1 g over the root of 0.05 g squared.
        assert np.median(abs(master - old)) == pytest.approx(1e-4 * 0.1 / 0.05**0.5, 0.05)
        np.testing.assert_array_equal(new, master.astype(new.dtype))


@pytest.mark.parametrize(
    "changes",
    [
        {"pipeline": "gpipe"},
        {"pipeline": "gpipe", "loop": "unrolled"},
        {"pipeline": "1f1b", "loop": "unrolled", "tied_embeddings": True},
        {"pipeline": "interleaved", "layers": 4, "accumulation": 2},
    ],
)
def test_with_master_weights_a_pipeline_sums_its_gradients_in_f32(changes):
    module = generate(spec_of(SMALL, mesh={"pp": 2}, master_weights=True, **FP8, **changes))
    ending = (SMALL["d_ffn"], SMALL["d_model"])  # only the MLP's last matrix has it
    sums = [x for x in module.instructions() if x.opcode == "add" and x.shape.dims[-2:] == ending]
    backward = [x for x in sums if "transpose" in metadata(x)["op_name"]]
    assert {each.shape.element_type for each in backward} == {"f32"}
    assert hlosim.simulate(module).step_seconds > 0


@pytest.mark.parametrize(
    ("changes", "bytes_a_parameter"),
    [
        ({}, 12),
        ({"shard_optimizer": True}, 4 + 8 / 8),
        ({"master_weights": True}, 2 + 12),
        ({"master_weights": True, "shard_optimizer": True}, 2 + 12 / 8),
    ],
)
def test_the_state_has_the_size_that_the_zero_paper_gives(changes, bytes_a_parameter):
    spec = spec_of(LLAMA, mesh={"dp": 8}, **changes)
    held = sum(each.shape.data_bytes for each in generate(spec).entry.parameters[:-2])
    assert held == bytes_a_parameter * 8_030_261_248


def saved(before, after, kind):
    return before.memory.peak_bytes_by_kind[kind] - after.memory.peak_bytes_by_kind[kind]


def test_a_chunked_loss_frees_the_logits_and_makes_them_twice():
    whole, chunked = (simulated(sequence=32768, batch=8, loss_chunks=n) for n in (1, 16))
    logits = 32768 * 128256
    # The logits' gradient takes their buffer, so the whole loss holds them once.
    assert saved(whole, chunked, "temporary") == pytest.approx(2 * logits * 15 / 16, 0.01)
    assert chunked.flops - whole.flops == pytest.approx(2 * logits * 4096, 0.02)


def test_sequence_parallelism_splits_the_saved_inputs():
    plain, split = (simulated(mesh={"tp": 8}, sequence_parallel=x) for x in (False, True))
    inputs = 32 * 16 * 4096 * 4096 * 2
    assert saved(plain, split, "loop state") == pytest.approx(inputs * 7 / 8, 0.05)
    assert plain.peak_memory_bytes - split.peak_memory_bytes > inputs * 7 / 8


def test_prefill_with_sequence_parallelism_gives_the_logits_of_one_device():
    def logits(**changes):
        results = Step(spec_of(SMALL, task="prefill", **changes)).run()
        return np.concatenate([each[-1] for each in results], -1)

    np.testing.assert_allclose(logits(mesh={"tp": 2}, sequence_parallel=True), logits(), 1e-4, 1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {"mesh": {"dp": 8}, "shard_optimizer": True},
        {"mesh": {"dp": 8}, "shard_optimizer": True, "master_weights": True, "accumulation": 2},
        {"mesh": {"tp": 8}, "sequence_parallel": True, "loss_chunks": 64, "remat": "none"},
    ],
)
def test_the_bound_that_plans_prune_by_is_below_the_peak(changes):
    peak = simulated(**changes).peak_memory_bytes
    assert 0.4 * peak < spec_of(LLAMA, **changes).least_bytes() <= peak


def test_narrow_moments_save_two_bytes_each():
    wide, narrow = (simulated(layers=2, moments_dtype=x).argument_bytes for x in (None, "bf16"))
    assert wide - narrow == pytest.approx(4 * spec_of(LLAMA, layers=2).parameters / 8, 1e-3)


def test_delayed_scaling_looks_for_no_maximum_and_gathers_fp8():
    def found(scaling):
        module = generate(spec_of(LLAMA, mesh={"fsdp": 8}, fp8_scaling=scaling, **FP8))
        return {(x.opcode, x.shape.element_type) for x in module.instructions()}

    delayed, current = found("delayed"), found("current")
    assert ("all-gather", "f8e4m3fn") in delayed - current
    assert ("abs", "bf16") in current - delayed
    assert ("reduce-scatter", "f8e4m3fn") not in delayed


def test_fp8_experts_are_faster_than_bf16_on_7x():
    sizes = MODELS["qwen3-235b-a22b"] | {"layers": 4, "sequence": 4096, "batch": 512}
    wide, narrow = (
        hlosim.simulate(generate(spec_of(sizes, mesh={"fsdp": 128}, **x)), "7x") for x in ({}, FP8)
    )
    assert narrow.step_seconds < wide.step_seconds


@pytest.mark.parametrize("changes", [{}, {"mesh": {"fsdp": 2, "tp": 2}, "sequence_parallel": True}])
@pytest.mark.parametrize("scaling", ["delayed", "current"])
def test_fp8_gives_the_gradients_of_f32_to_within_its_rounding(changes, scaling):
    """`f8e5m2` rounds by up to an eighth, and a lost scale would be wrong by hundreds of times."""
    step = Step(spec_of(SMALL, layers=1, fp8_scaling=scaling, **FP8, **changes))
    expected = step.shards(written_out(SMALL | {"layers": 1})[1], step.places[0])
    for gradient, wanted in zip(step.train()[1][0], expected, strict=True):
        assert np.linalg.norm(gradient - wanted) < 0.3 * np.linalg.norm(wanted)


@pytest.mark.parametrize("preset", ["h100", "7x"])
def test_fp8_matmuls_run_at_the_fp8_rate(preset, tmp_path):
    module = generate(spec_of(LLAMA, batch=4, layers=2, vocab=8, **FP8))
    (tmp_path / "no.yaml").write_text(f"extends: {preset}\nchip: {{matmul: {{fp8: null}}}}")
    fast, slow = (hlosim.simulate(module, each) for each in (preset, tmp_path / "no.yaml"))
    peak = {"h100": 989e12, "7x": 1155e12}[preset]
    assert 0.4 < (slow.step_seconds - fast.step_seconds) / (fast.flops / peak) < 0.9


def test_weights_stored_in_fp8_are_multiplied_as_they_are():
    module = generate(spec_of(LLAMA, task="decode", **FP8))
    dots = [x for x in module.instructions() if x.opcode == "dot"]
    narrow = [x for x in dots if x.operands[0].shape.element_type == "f8e4m3fn"]
    assert len(narrow) == 7
    assert all(sorted(y.opcode for y in x.operands) == ["convert", "reshape"] for x in narrow)


@xla.needed
def test_xla_reads_them_all_together():
    keys = dict.fromkeys(("sequence_parallel", "shard_optimizer", "master_weights"), True)
    spec = spec_of(SMALL, mesh={"dp": 2, "tp": 2}, loss_chunks=2, **keys, **FP8)
    assert "f8e5m2" in xla.reprinted(str(generate(spec)))


@pytest.mark.parametrize("loop", ["scan", "unrolled"])
def test_op_names_tell_the_passes_and_the_parts_apart(loop):
    module = generate(spec_of(LLAMA, layers=1, loop=loop, accumulation=2))
    names = {
        opcode: Counter(metadata(x)["op_name"] for x in module.instructions() if x.opcode == opcode)
        for opcode in ("dot", "sqrt")
    }
    again = "transpose(jvp())/checkpoint/rematted_computation"
    counts = {"jvp()/attention": 4, "jvp()/mlp": 3, "jvp()/loss": 1}
    counts |= {f"{again}/attention": 4, f"{again}/mlp": 2}  # no gradient needs the last product
    counts |= {f"transpose(jvp())/{x}": n for x, n in (("attention", 8), ("mlp", 6), ("loss", 2))}
    assert names["dot"] == {f"jit(step)/{path}/dot_general": n for path, n in counts.items()}
    assert list(names["sqrt"]) == ["jit(step)/optimizer/sqrt"]


@pytest.mark.parametrize(("changes", "routers"), [({}, 0), (EXPERTS, 1)])
def test_with_no_remat_the_only_matmul_that_is_done_again_is_the_router_s(changes, routers):
    module = generate(spec_of(LLAMA, remat="none", **changes))
    dots = [x for x in module.instructions() if x.opcode == "dot"]
    again = [x.shape.dims[-1] for x in dots if "rematted" in metadata(x)["op_name"]]
    assert again == [EXPERTS["experts"]] * routers


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mesh": {"tp": 3}}, r"heads \(32\) must be a multiple of tp \(3\).* are 2 and 4\."),
        ({"mesh": {"pp": 5}}, r"layers \(32\) must be a multiple of pp \(5\).* are 4 and 8\."),
        ({"mesh": {"dp": 32}}, r"batch \(16\) must be a multiple of dp.* is 16\."),
        ({"accumulation": 3}, r"\(16\) must be a multiple of accumulation \(3\).* are 2 and 4\."),
        ({"loss_chunks": 10}, r"\(4096\) must be a multiple of loss_chunks \(10\).* 8 and 16\."),
        ({"mesh": {"tp": 8}, "sequence": 12, "sequence_parallel": True}, r"\(12\).* is 4\."),
        ({"task": "decode", "sequence_parallel": True}, "Remove `sequence_parallel`"),
    ],
)
def test_a_layout_that_does_not_divide_is_refused_with_the_nearest_that_do(changes, message):
    with pytest.raises(hlosim.HlosimError, match=message):
        generate(spec_of(LLAMA, **changes))
