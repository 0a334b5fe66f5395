import pytest

import hlosim
from hlosim.hlo.ops.verifier import verify
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.schedules.steps.fusion import fuse
from support import assert_same, module_of, random_arguments

DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
SQUARES = "x = f32[8,8] parameter(0)\nw = f32[8,8] parameter(1)\nzero = f32[] constant(0)\n"


def kernels(body):
    """What each kernel holds, once it is shown that the values are the same."""
    module = module_of(body)
    fused = module.clone()
    fuse(fused, lambda _: True, fuses_around_matmuls=True)
    remove_dead_code(fused)
    verify(fused)
    arguments = random_arguments(module)
    assert_same(hlosim.evaluate(fused, arguments), hlosim.evaluate(module, arguments))
    free = ("parameter", "constant", "tuple", "get-tuple-element")
    return sorted(
        sorted(origin.name for origin in each.origins if origin.opcode not in free)
        for each in fused.entry.instructions
        if each.opcode not in free
    )


def test_a_matmul_and_a_reduction_of_its_result():
    body = f"""y = dot(x, w), {DOT}
        s = f32[8] reduce(y, zero), dimensions={{1}}, to_apply=sum
        ROOT out = tuple(y, s)"""
    assert kernels(SQUARES + body) == [["s", "y"]]


def test_an_optimiser_writes_its_three_arrays_from_one_kernel():
    body = """g = multiply(x, w)
        m = add(g, x)
        v = multiply(g, g)
        p = subtract(m, v)
        ROOT out = tuple(p, m, v)"""
    assert kernels(SQUARES + body) == [["g", "m", "p", "v"]]


def test_a_producer_stays_apart_if_its_consumer_needs_another_of_its_users():
    body = f"""a = add(x, w)
        b = f32[8,8] copy(a)
        c = multiply(a, b)
        ROOT d = dot(c, w), {DOT}"""
    assert kernels(SQUARES + body) == [["a"], ["b"], ["c", "d"]]


def test_what_a_kernel_reads_only_part_of_is_not_one_of_its_outputs():
    body = """a = add(x, w)
        b = f32[2,8] slice(a), slice={[0:2], [0:8]}
        ROOT out = tuple(a, b)"""
    assert kernels(SQUARES + body) == [["a"], ["b"]]


def test_elementwise_work_is_repeated_in_the_matmuls_that_it_feeds():
    body = f"a = add(x, w)\nb = dot(a, w), {DOT}\nc = dot(a, x), {DOT}\nROOT out = tuple(b, c)"
    assert kernels(SQUARES + body) == [["a", "b"], ["a", "c"]]


@pytest.mark.parametrize(("length", "count"), [(2048, 1), (2049, 2)])
def test_short_rows_are_reduced_twice_in_one_kernel(length, count):
    body = f"""x = f32[2,{length}] parameter(0)
        zero = f32[] constant(0)
        top = f32[2] reduce(x, zero), dimensions={{1}}, to_apply=sum
        tops = f32[2,{length}] broadcast(top), dimensions={{0}}
        shifted = subtract(x, tops)
        ROOT sum = f32[2] reduce(shifted, zero), dimensions={{1}}, to_apply=sum"""
    assert len(kernels(body)) == count
