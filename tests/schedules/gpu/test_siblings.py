"""Sibling reductions read their array once, unless one needs the other."""

import pytest

import hlosim
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ops.verifier import verify
from hlosim.schedules.gpu.siblings import fuse_siblings
from hlosim.schedules.steps.fusion import fuse
from support import assert_same, module_of, random_arguments


@pytest.mark.parametrize(
    ("factor", "axis", "kernels"), [("x", 0, 1), ("x", 1, 2), ("spread", 0, 2)]
)
def test_only_independent_reductions_of_the_same_axis_merge(factor, axis, kernels):
    original = module_of(f"""
      x = f32[8,8] parameter(0)
      zero = f32[] constant(0)
      a = f32[8] reduce(x, zero), dimensions={{0}}, to_apply=sum
      spread = f32[8,8] broadcast(a), dimensions={{1}}
      product = f32[8,8] multiply(x, {factor})
      b = f32[8] reduce(product, zero), dimensions={{{axis}}}, to_apply=sum
      ROOT both = (f32[8], f32[8]) tuple(a, b)""")
    module = hlosim.transform(original, ["dce"])
    fuse(module, bool, fuses_around_matmuls=False)
    fuse_siblings(Builder(module), module.entry, bool)
    module.restore_order()
    module = hlosim.transform(module, ["dce"])
    verify(module)
    assert sum(each.opcode == "fusion" for each in module.entry.instructions) == kernels
    arguments = random_arguments(original)
    assert_same(hlosim.evaluate(module, arguments), hlosim.evaluate(original, arguments))
