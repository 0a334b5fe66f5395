"""Matmuls in every spelling, against the FLOPs that their shapes imply."""

import itertools

import pytest
from pytest import approx

import hlosim
from hlosim.sim.costs.kernel_work import work_of
from support import FAULTS, module_of, named, topics


def matmul(module):
    (found,) = [m for i in module.instructions() if (w := work_of(i)) for m in w.matmuls]
    return found


@pytest.mark.parametrize(
    ("name", "flops", "element_type"),
    [
        ("experts_ragged", 2 * 32768 * 2048 * 4096, "bf16"),
        ("block_scaled_small", 2 * 4096 * 8192 * 2048, "f8e5m2"),
        ("grouped_gemm", 2 * 16384 * 4096 * 7168, "f16"),
        ("older_cublas", 2 * 8192 * 4096 * 16384, "f16"),
        ("engine_gemm", 2 * 8192 * 4096 * 14336, "f8e4m3fn"),
        ("gmm", 2 * 16384 * 4096 * 4096, "bf16"),
        ("tpu_ragged_dot", 2 * 16384 * 4096 * 4096, "bf16"),
        ("tpu_splash", 2 * 2 * 32 * 8192 * 8192 * 128 / 2, "bf16"),
    ],
)
def test_flops_and_type(name, flops, element_type):
    found = matmul(hlosim.load(FAULTS / f"{name}.hlo"))
    assert (found.flops, found.element_type) == (approx(flops), element_type)


def test_a_block_scaled_call_inside_a_call():
    result = hlosim.simulate(hlosim.load(FAULTS / "gpu_block_scaled.hlo"), "b200:1")
    assert result.flops == approx(2 * 8192**3)


def test_attention_with_no_stated_cost_says_what_mask_it_assumed():
    result = hlosim.simulate(hlosim.load(FAULTS / "tpu_splash.hlo"), "v6e:1")
    assert "attention mask" in topics(result)


@pytest.mark.parametrize(("kernel", "is_backward"), [("fwd", False), ("dq", True), ("dkv", True)])
def test_a_splash_kernel_is_named_after_its_pass(kernel, is_backward, tmp_path):
    text = (FAULTS / "tpu_splash.hlo").read_text().replace("mha_fwd", f"mha_{kernel}")
    (path := tmp_path / "splash.hlo").write_text(text)
    assert matmul(hlosim.load(path)).is_backward == is_backward


@pytest.mark.parametrize(
    "call",
    [
        "f32[4,16,32] ragged-dot(a, g, n), lhs_contracting_dims={0}, rhs_contracting_dims={0}, lhs_ragged_dims={0}",
        'f32[4,16,32] custom-call(a, s, g, s, n), custom_call_target="te_grouped_gemm_ffi"',
        'f32[64,32] custom-call(a, s, w, s, n), custom_call_target="te_grouped_gemm_ffi"',
    ],
)
def test_each_row_meets_one_expert_forwards_and_backwards(call):
    inputs = {
        "a": "f32[64,16]",
        "g": "f32[64,32]",
        "w": "f32[4,16,32]",
        "n": "s32[4]",
        "s": "f32[1]",
    }
    lines = [f"{name} = {shape} parameter({n})" for n, (name, shape) in enumerate(inputs.items())]
    assert matmul(module_of("\n".join([*lines, f"ROOT y = {call}"]))).flops == 2 * 64 * 16 * 32


@pytest.mark.parametrize(
    ("algorithm", "peak"),  # the H100's data sheet
    [
        ("dot_tf32_tf32_f32", 495e12),
        ("dot_tf32_tf32_f32_x3", 495e12 / 3),
        ("dot_bf16_bf16_f32", 989e12),
        ("dot_bf16_bf16_f32_x6", 989e12 / 6),
        ("dot_f32_f32_f32", 67e12),
    ],
)
def test_an_algorithm_sets_the_type_and_the_passes(algorithm, peak):
    text = (FAULTS / "three_passes.hlo").read_text().replace("dot_tf32_tf32_f32_x3", algorithm)
    result = hlosim.simulate(hlosim.parse(text), "h100:1")
    assert 0.6 < result.flops / peak / result.step_seconds < 1


def test_an_unknown_call_is_costed_by_the_computation_that_it_wraps():
    inner = "f {\n a = f32[8,8] parameter(0)\n ROOT d = f32[8,8] dot(a, a), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n}"
    body = 'x = f32[8,8] parameter(0)\n ROOT y = f32[8,8] custom-call(x), custom_call_target="mine", called_computations={f}'
    assert work_of(named(module_of(body, inner), "y")).flops == 2 * 8**3


@pytest.mark.parametrize(
    ("lhs", "rhs", "result", "batch"),
    [("64,16", "32,16", "64,32", 1), ("4,16,64", "4,16,32", "4,64,32", 4)],
)
def test_a_cublas_call_with_no_dimension_numbers_is_sized_by_its_shapes(lhs, rhs, result, batch):
    body = f"""a = f16[{lhs}] parameter(0)
      b = f16[{rhs}] parameter(1)
      ROOT c = f16[{result}] custom-call(a, b), custom_call_target="__cublas$gemm"
    """
    assert matmul(module_of(body)).flops == 2 * batch * 64 * 16 * 32


def convolution_flops(length, size, stride=1, pad=0, spacing=1, reach=1):
    positions = ((length - 1) * spacing + 2 * pad - (size - 1) * reach) // stride + 1
    window = f"size={size} stride={stride} pad={pad}_{pad} lhs_dilate={spacing} rhs_dilate={reach}"
    body = f"""a = f32[1,{length},1] parameter(0)
      b = f32[{size},1,1] parameter(1)
      ROOT c = f32[1,{positions},1] convolution(a, b), window={{{window}}}, dim_labels=b0f_0io->b0f"""
    return matmul(module_of(body)).flops, positions


def test_only_taps_on_real_input_count():
    for case in itertools.product((3, 7), (1, 2, 3), (0, 4), (1, 2, 4, 6), (1, 2)):
        size, stride, pad, spacing, reach = case
        flops, positions = convolution_flops(13, *case)
        places = [p * stride - pad + tap * reach for p in range(positions) for tap in range(size)]
        assert flops == 2 * sum(place in range(0, 13 * spacing, spacing) for place in places), case


@pytest.mark.parametrize(("length", "size"), [(2 * 10**9, 3), (100_000, 50_000)])
def test_a_long_convolution_is_counted_without_listing_its_taps(length, size):
    assert convolution_flops(length, size)[0] == 2 * size * (length - size + 1)
