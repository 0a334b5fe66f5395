"""Operations that do a fixed amount for each element."""

import pytest
from pytest import approx

import hlosim
from hlosim.hlo.ir.shapes import HBM_SPACE
from hlosim.sim.costs.kernel_work import work_of
from support import module_of, named

ELEMENTS = 64 * 4096
INPUTS = """x = f32[64,4096] parameter(0)
row = f32[64] parameter(1)
bits = u32[64,4096] parameter(2)
key = u64[2] parameter(3)
dy = f32[64,4096] parameter(4)
"""
STEP = """step {
  value = f32[64] parameter(0)
  carry = f32[64] parameter(1)
  total = f32[64] add(value, carry)
  ROOT both = (f32[64], f32[64]) tuple(total, total)
}
"""
NORM = "epsilon=0.001, feature_index=0"


@pytest.mark.parametrize(
    ("call", "operations", "passes"),
    [
        ("(f32[64,4096], f32[64]) scan(x, row), dimensions={1}, num_carries=1, is_associative=true, to_apply=step", 1, 2),
        ("s32[64,4096] stochastic-convert(x, bits)", 1, 3),
        ("(u64[2], u32[64,4096]) rng-bit-generator(key), algorithm=rng_philox", 25, 1),
        ("(u64[2], u32[64,4096]) rng-bit-generator(key), algorithm=rng_three_fry", 58, 1),
        (f"f32[64,4096] batch-norm-inference(x, row, row, row, row), {NORM}", 4, 2),
        (f"(f32[64,4096], f32[64], f32[64]) batch-norm-training(x, row, row), {NORM}", 7, 3),
        (f"(f32[64,4096], f32[64], f32[64]) batch-norm-grad(x, row, row, row, dy), {NORM}", 9, 5),
        ('f32[64,4096] custom-call(x, row), custom_call_target="te_norm_forward_ffi"', 0, 2),
        ('f32[64,4096] custom-call(x), custom_call_target="te_dbias_quantize_ffi"', 0, 2),
    ],
)  # fmt: skip
def test_its_arithmetic_and_its_passes_over_memory(call, operations, passes):
    module = module_of(f"{INPUTS}y = {call}", STEP)
    work = work_of(named(module, "y"))
    assert work.flops == approx(operations * ELEMENTS)
    assert work.moved_bytes[HBM_SPACE] == approx(passes * 4 * ELEMENTS, rel=0.01)
    assert not hlosim.simulate(module, "h100:1").uncosted
