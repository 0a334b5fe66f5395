import re

import pytest

import hlosim
from hlosim.scenarios.compilers.profiles import pgle_profile
from support import looped, module_of, round_hardware

X = "f32[1000,1000]"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def microseconds(result, module):
    costs = re.findall(r'name: "(.*)" cost_us: (.*) \}', pgle_profile(result, module))
    return {name: float(cost) for name, cost in costs}


def test_the_slowest_device_has_a_profile_although_it_is_not_traced():
    """Stage n of 16 multiplies 100 (n + 1) rows, at 1 TFLOP/s."""
    stages = "".join(
        f"""stage{n} {{
          p{n} = {X} parameter(0)
          c{n} = f32[{100 * (n + 1)},1000] constant({{...}})
          d{n} = f32[{100 * (n + 1)},1000] dot(c{n}, p{n}), {DOT}
          ROOT t{n} = () tuple()
        }}\n"""
        for n in range(16)
    )
    body = f"""x = {X} parameter(0)
      id = u32[] partition-id()
      stage = s32[] convert(id)
      c = () conditional(stage, {", ".join(["x"] * 16)}),
        branch_computations={{{", ".join(f"stage{n}" for n in range(16))}}}"""
    module = module_of(body, stages, "is_scheduled=true", partitions=16)
    result = hlosim.simulate(module, round_hardware("switch", "2x8"))
    assert (result.timelines[0].first_device, result.timelines[0].spans) == (15, [])
    assert microseconds(result, module)["d15"] == pytest.approx(3200)


def test_the_kernels_of_a_loop_that_only_computes_are_in_the_profile():
    module = looped(f"y = {X} dot(x, x), {DOT}", X, 50, header="is_scheduled=true")
    found = microseconds(hlosim.simulate(module, round_hardware("switch")), module)
    assert (found["y"], found["loop"]) == pytest.approx((2000, 50 * 2000))
