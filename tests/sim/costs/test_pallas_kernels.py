"""Pallas kernels for GPUs, which state no cost."""

import pytest
from pytest import approx

import hlosim
from support import FAULTS, module_of

HEADS, STATISTICS = "f16[2,4096,8,128]", "f32[2,8,4096]"
ONE_MATMUL = 2 * 2 * 8 * 4096 * 4096 * 128
TRITON, MOSAIC = "__gpu$xla.gpu.triton", "mosaic_gpu_v2"
# Among the primitives that JAX's own kernels name in their bytecode.
UNMASKED = {TRITON: "dot_general exp2 iota lt scan", MOSAIC: "wgmma exp2 lt scan select_n"}
CAUSAL = {TRITON: "dot_general exp2 ge select_n while", MOSAIC: "wgmma exp2 ge select_n while"}
BACKWARD = [HEADS] * 4 + [STATISTICS] * 2


def simulated(target, primitives, operands, results, name="kernel"):
    lines = [f"p{number} = {shape} parameter({number})" for number, shape in enumerate(operands)]
    names = ", ".join(f"p{number}" for number in range(len(operands)))
    code = "".join(rf"\00{primitive}:\00{primitive}" for primitive in primitives.split())
    lines.append(
        f'y = ({", ".join(results)}) custom-call({names}), custom_call_target="{target}", '
        rf'backend_config={{ir = "ML\EFR{code}\00", name = "{name}"}}'
    )
    return hlosim.simulate(module_of("\n".join(lines)), "h100:1")


@pytest.mark.parametrize("target", [TRITON, MOSAIC])
@pytest.mark.parametrize(("code", "share"), [(UNMASKED, 1), (CAUSAL, 1 / 2)])
@pytest.mark.parametrize(
    ("operands", "results", "matmuls"),
    [
        ([HEADS] * 3, [HEADS, STATISTICS], 2),
        ([HEADS] * 3 + ["s32[2,4096]"], [HEADS], 2),
        ([HEADS] + ["f16[2,4096,2,128]"] * 2, [HEADS], 2),
        (["f16[2,8,4096,128]"] * 3, ["f16[2,8,4096,128]"], 2),
        (BACKWARD, [HEADS], 3),
        (BACKWARD, [HEADS] * 2, 4),
        (BACKWARD, [HEADS] * 3, 5),
    ],
)
def test_attention_by_its_code(target, code, share, operands, results, matmuls):
    result = simulated(target, code[target], operands, results)
    assert result.flops == approx(matmuls * share * ONE_MATMUL)
    assert not result.uncosted


def test_decoding_with_the_keys_split_among_blocks():
    operands = ["f16[2,8,4,128]"] + ["f16[2,8,16,64,128]"] * 2
    results = ["f16[2,8,16,4,128]", "f32[2,8,16,4]"]
    flops = simulated(TRITON, CAUSAL[TRITON], operands, results).flops
    assert flops == approx(2 * 2 * 2 * 8 * 4 * 1024 * 128)


def test_attention_that_only_its_name_shows_is_taken_to_be_causal_and_may_not_be():
    guessed = simulated(MOSAIC, "", [HEADS] * 3, [HEADS], name="flash_fwd")
    unmasked = simulated(MOSAIC, UNMASKED[MOSAIC], [HEADS] * 3, [HEADS])
    assert guessed.flops == approx(ONE_MATMUL)
    assert guessed.step_seconds_range[1] > unmasked.step_seconds


def test_a_compiled_step_forward_and_back():
    result = hlosim.simulate(hlosim.load(FAULTS / "sdpa_pallas.scheduled.hlo.gz"), "h100:1x8")
    assert result.flops == approx(7 * 2 * 2 * 32 * 4096**2 * 128 / 2, rel=1e-3)
    assert not result.uncosted


@pytest.mark.parametrize(
    ("primitives", "is_known"), [("add mul exp", True), ("add while", False), ("wgmma add", False)]
)
def test_only_a_kernel_with_no_product_and_no_loop_is_bound_by_its_bytes(primitives, is_known):
    result = simulated(MOSAIC, primitives, [HEADS] * 3, [HEADS])
    assert (result.flops, result.is_lower_bound) == (0, not is_known)


def test_a_paged_kernel_may_read_little_of_its_cache_or_all():
    queries, pages = "f16[8,32,128]", "f16[8,65536,16,128]"
    operands = [queries, pages, pages, "s32[8,64]"]
    result = simulated(TRITON, CAUSAL[TRITON], operands, [queries], name="paged_attention")
    whole_cache_seconds = 2 * 8 * 65536 * 16 * 128 * 2 / 3352e9
    assert result.is_lower_bound
    assert 100 * result.step_seconds < whole_cache_seconds < result.step_seconds_range[1]
