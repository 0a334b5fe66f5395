"""`framework: megatron`: what it saves and overlaps, and its pipelines against closed forms."""

import pytest

import hlosim
from hlosim.scenarios.workloads.transformer.programs import generate
from small_transformers import (
    DENSE_FIRST,
    EXACT,
    LLAMA,
    assert_gradients_of_one_device,
    named,
    spec_of,
)

MEGATRON = {"framework": "megatron", "master_weights": True, "remat": "none"}
SMALL = LLAMA | MEGATRON | {"layers": 8, "vocab": 8}


def run(hardware="h100", schedule="auto", **changes):
    return hlosim.simulate(generate(spec_of(SMALL, **changes)), hardware, schedule=schedule)


@pytest.mark.parametrize(
    ("model", "layout"),
    [
        (EXACT, {"mesh": {"dp": 2}, "accumulation": 2, "shard_optimizer": True, "remat": "none"}),
        (EXACT, {"mesh": {"fsdp": 2}}),
        (DENSE_FIRST, {"mesh": {"ep": 2}, "remat": "none"}),
        (DENSE_FIRST, {"mesh": {"tp": 2}, "sequence_parallel": True}),
        (DENSE_FIRST, {"mesh": {"tp": 2}, "remat": "none"}),
        (
            EXACT | {"sequence": 4},
            {"mesh": {"tp": 2}, "sequence_parallel": True, "remat": "none"}
            | {"compute_dtype": "f8e4m3fn"},
        ),
    ],
)
def test_without_a_pipeline_it_gives_the_gradients_of_one_device(model, layout):
    assert_gradients_of_one_device(model, layout | {"framework": "megatron"})


def test_nothing_is_recomputed_and_weight_gradients_are_summed_in_their_matmuls():
    result = run(batch=4, accumulation=4)
    assert set(result.breakdown.by_phase) == {"forward", "backward", "optimiser"}
    assert result.flops == pytest.approx(result.model_flops, 0.02)
    sums = [x for x in result.costliest if x.shape == "f32[4096,14336]"]
    assert {x.kind for x in sums} == {"matmul"}
    assert result.step_seconds < run(batch=4, accumulation=4, framework="jax").step_seconds


def test_fp8_weights_are_cast_once_a_step():
    module = generate(spec_of(SMALL, accumulation=16, compute_dtype="f8e4m3fn"))
    casts = [x for x in module.entry.having("convert") if x.shape.element_type == "f8e4m3fn"]
    assert len(casts) == 7


@pytest.mark.parametrize(
    "layout",
    [
        {"mesh": {"dp": 16}, "batch": 64, "accumulation": 2, "shard_optimizer": True},
        {"mesh": {"fsdp": 8}},
        {"mesh": {"tp": 2}, "batch": 2, "sequence_parallel": True},
        {"mesh": {"pp": 4}},
    ],
)
def test_transfers_overlap_unless_another_order_is_asked_for(layout):
    overlapped, serial = (run(schedule=name, **layout) for name in ("auto", "memory"))
    assert overlapped.exposed_communication_seconds < 0.2 * serial.exposed_communication_seconds


def test_gradients_overlap_one_microbatch_and_no_more():
    slow = {"extends": "h100", "network": {"bandwidth": "1 GB/s"}}
    few, many = (run(slow, mesh={"dp": 16}, batch=16 * n, accumulation=n) for n in (2, 8))
    assert few.exposed_communication_seconds > few.compute_seconds
    hidden_more = few.exposed_communication_seconds - many.exposed_communication_seconds
    assert abs(hidden_more) < 0.1 * many.compute_seconds / 8  # a longer step runs a little slower


@pytest.mark.parametrize("laps", [1, 2])
def test_the_bubble_is_that_of_the_megatron_paper(laps):
    """Narayanan et al. (2021) give (p - 1) / (v m) of the useful time."""
    result = run(mesh={"pp": 4}, pipeline="interleaved", virtual_stages=laps)
    useful = result.compute_seconds - result.bubble_seconds
    assert result.bubble_seconds / useful == pytest.approx(3 / (laps * 16), 0.05)


def test_the_first_stage_holds_a_microbatch_for_each_stage():
    def peak(stages, count):
        return run(layers=2 * stages, mesh={"pp": stages}, batch=count).peak_memory_bytes

    # For each token: the inputs and outputs of two norms, queries, keys, values, the context and
    # its sums, and three arrays of the MLP.
    layer_bytes = 4096 * (2 * (6 * 4096 + 2 * 1024 + 3 * 14336) + 4 * 32)
    assert peak(8, 16) - peak(4, 16) == pytest.approx(4 * 2 * layer_bytes, 0.01)
    assert peak(8, 64) == pytest.approx(peak(8, 16), 1e-3)
    assert peak(8, 4) == pytest.approx(peak(4, 16), 1e-3)


@pytest.mark.parametrize(("dtype", "read_bytes"), [("bf16", 2), ("f8e4m3fn", 1)])
def test_a_visit_to_an_expert_saves_its_input_and_not_its_result(dtype, read_bytes):
    def held(visits):
        sizes = {"experts": 8, "experts_per_token": visits, "d_ffn": 256, "compute_dtype": dtype}
        result = run(layers=4, mesh={"pp": 4}, **sizes)
        return next(x.bytes for x in result.memory.peak_buffers if "in_flight" in x.op_name)

    # What its two matmuls read, the two halves of the activation's input, and a gate.
    visit_bytes = read_bytes * (4096 + 256) + 2 * 2 * 256 + 2
    assert held(4) - held(2) == 3 * 4096 * 2 * visit_bytes


@pytest.mark.parametrize("dtype", ["bf16", "f8e4m3fn"])
def test_gradients_in_bf16_save_two_bytes_a_weight_and_half_of_their_traffic(dtype):
    layout = {"mesh": {"dp": 2}, "accumulation": 8, "shard_optimizer": True, "compute_dtype": dtype}
    wide, narrow = (run(gradients_dtype=sums, **layout) for sums in (None, "bf16"))
    weights = spec_of(SMALL).parameters
    assert wide.peak_memory_bytes - narrow.peak_memory_bytes == pytest.approx(2 * weights, 0.1)
    sent = [x.collectives["reduce-scatter"].bytes for x in (wide, narrow)]
    assert sent == pytest.approx([4 * weights, 2 * weights], 0.01)
    with pytest.raises(ValueError, match="is for `framework: megatron`"):
        spec_of(LLAMA, gradients_dtype="bf16")


def test_the_last_stage_runs_the_whole_head_unless_it_has_a_layer_less():
    def head_flops(layers):
        with_head, bare = (run(layers=layers, mesh={"pp": 4}, vocab=n) for n in (32008, 8))
        return with_head.flops - bare.flops

    one_microbatch = 6 * 4096 * 4096 * 32000
    assert head_flops(8) == pytest.approx(16 * one_microbatch, 0.01)
    shorter = spec_of(SMALL, layers=14, mesh={"pp": 4}, vocab=32000, pad_layers=True)
    full = spec_of(SMALL, layers=16, mesh={"pp": 4}, vocab=32000)
    saved = hlosim.simulate(generate(full), "h100").flops
    saved -= hlosim.simulate(generate(shorter), "h100").flops
    assert saved == pytest.approx(15 * one_microbatch, 0.01)


@pytest.mark.parametrize("framework", ["jax", "megatron"])
def test_llama_405b_is_padded_to_16_stages_of_8(framework):
    layout = {"mesh": {"pp": 16, "tp": 8}, "pipeline": "interleaved", "virtual_stages": 8}
    spec = named("llama3-405b", framework=framework, pad_layers=True, **layout)
    spec.check_mesh()
    assert spec.stack.depth == 8


@pytest.mark.parametrize(
    "layout",
    [
        {"mesh": {"pp": 4, "dp": 2}, "pipeline": "interleaved", "shard_optimizer": True},
        {"mesh": {"pp": 2}, "remat": {"offload": ["layer_input"]}, "accumulation": 2},
        {"mesh": {"tp": 2}, "loop": "unrolled", "loss_chunks": 2, "accumulation": 8},
        {"mesh": {"tp": 2}, "task": "decode"},
    ],
)
def test_the_bound_that_plans_prune_by_is_below_the_peak(layout):
    sizes = layout | {"vocab": 128256}
    peak = run(**sizes).peak_memory_bytes
    assert 0.3 * peak < spec_of(SMALL, **sizes).least_bytes() <= peak


@pytest.mark.parametrize("framework", ["jax", "megatron"])
def test_only_a_jax_job_is_told_to_raise_its_memory_pool(framework):
    sizes = {"framework": framework, "layers": 2, "batch": 1}
    nearly_full = {"extends": "h100", "chip": {"memory": int(1.2 * run(**sizes).peak_memory_bytes)}}
    said = " ".join(run(nearly_full, **sizes).assumptions)
    assert ("XLA_PYTHON_CLIENT_MEM_FRACTION" in said) == (framework == "jax")


def test_it_is_refused_on_a_tpu_and_by_the_real_compiler():
    with pytest.raises(hlosim.HlosimError, match="Megatron runs on GPUs"):
        run("v5p")
    with pytest.raises(hlosim.HlosimError, match="framework: jax"):
        hlosim.run({"workload": {"transformer": SMALL}, "hardware": "h100:1x1", "compiler": "xla"})
