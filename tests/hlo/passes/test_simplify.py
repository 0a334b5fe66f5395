import pytest

import hlosim
from hlosim.hlo.passes.simplify import Simplify
from support import after, expression, kept, module_of, opcodes

GIVEN = """
  acc = f32[1,6,5] parameter(0)
  m = f32[6,5] parameter(1)
  row = f32[1,5] parameter(2)
  i = s32[] parameter(3)
  j = s32[] parameter(4)
  k = s32[6] parameter(5)
  s = f32[] parameter(6)
  none = f32[0,5] parameter(7)
  zero = f32[] constant(0)
  o = s32[] constant(0)
"""
ZEROS = "zeros = f32[6,5] broadcast(zero), dimensions={}\n"
PLACED = "d = dynamic-update-slice(m, row, i, o)"
JOINED = "c = concatenate(m, row, m), dimensions={0}\n"


def simplified(lines, options=""):
    root = kept(module_of(GIVEN + lines), f"simplify:{options}").entry.root
    return expression(root).replace("dynamic-update-slice", "DUS").replace("dynamic-slice", "DS")


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (f"{ZEROS} d = dynamic-update-slice(zeros, row, i, o)\n r = add(acc, f32[1,6,5] reshape(d))", "DUS(acc, add(DS(acc, 0, i, 0), reshape(row)), 0, i, 0)"),
        (f"{ZEROS} r = add(dynamic-update-slice(zeros, row, i, o), m)", "DUS(m, add(DS(m, i, 0), row), i, 0)"),
        (f"{PLACED}\n r = f32[6,5,1,1] reshape(d)", "DUS(reshape(m), reshape(row), i, 0, 0, 0)"),
        ("d = dynamic-update-slice(acc, f32[1,1,5] reshape(row), j, i, o)\n r = f32[6,5] reshape(d)", "DUS(reshape(acc), row, i, 0)"),
        ("d = dynamic-update-slice(m, row, s32[2] constant({3,0}))\n r = f32[6,1,5] reshape(d)", "DUS(reshape(m), reshape(row), reshape(slice({3,0})), 0, 0)"),
        ("r = f32[3,10] reshape(f32[30] reshape(m))", "reshape(m)"),
        ("r = f32[6,5] reshape(f32[30] reshape(m))", "m"),
        ("r = multiply(i, o)", "0"),
        ("z = s32[6] broadcast(o), dimensions={}\n r = multiply(z, k)", "broadcast(0)"),
        ("a = slice(m), slice={[1:6], [2:5]}\n r = slice(a), slice={[1:4], [0:1]}", "slice(m)"),
        ("r = slice(m), slice={[0:6], [0:5]}", "m"),
        ("r = dynamic-slice(m, i, j), dynamic_slice_sizes={6,5}", "m"),
        ("r = f32[] dynamic-slice(s), dynamic_slice_sizes={}", "s"),
        ("r = dynamic-update-slice(m, negate(m), i, j)", "negate(m)"),
        ("r = f32[] dynamic-update-slice(zero, s)", "s"),
        ("r = dynamic-update-slice(m, none, i, j)", "m"),
        ("r = dynamic-slice(m, i, j), dynamic_slice_sizes={2,5}", "DS(m, i, 0)"),
        (f"{ZEROS} r = f32[30] reshape(zeros)", "broadcast(0)"),
        (f"{ZEROS} r = reverse(zeros), dimensions={{0}}", "broadcast(0)"),
        (f"{ZEROS} r = transpose(zeros), dimensions={{1,0}}", "broadcast(0)"),
        (f"{ZEROS} r = sort(zeros), dimensions={{0}}, to_apply={{ a = f32[] parameter(0)\n b = f32[] parameter(1)\n c = compare(a, b), direction=LT }}", "broadcast(0)"),
        (JOINED + "r = reduce(c, zero), dimensions={0}, to_apply=sum", "map(map(reduce(m, 0), reduce(row, 0)), reduce(m, 0))"),
        (JOINED + "r = reduce(c, s), dimensions={0,1}, to_apply=largest", "map(map(reduce(m, s), reduce(row, s)), reduce(m, s))"),
        (JOINED + "r = reduce(c, f32[] constant(1)), dimensions={0}, to_apply=product", "map(map(reduce(m, 1), reduce(row, 1)), reduce(m, 1))"),
        ("r = f32[3] constant({2.5, 2.5, 2.5})", "broadcast(2.5)"),
        ("r = c64[2] constant({(1, -2), (1, -2)})", "broadcast((1,-2))"),
        (f"{ZEROS} r = power(m, zeros)", "broadcast(1)"),
        ("r = power(s, f32[] constant(-1))", "divide(1, s)"),
        ("r = multiply(exponential(s), exponential(abs(s)))", "exponential(add(s, abs(s)))"),
        ("n = s32[0,5] convert(none)\n r = dot(n, n), lhs_contracting_dims={0}, rhs_contracting_dims={0}", "broadcast(0)"),
        ("r = convolution(none, none), dim_labels=fb_io->bf", "broadcast(0)"),
    ],
)  # fmt: skip
def test_fires(lines, expected):
    assert simplified(lines) == expected


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        (f"{PLACED}\n r = f32[1,6,5] reshape(d)", "layout_sensitive=true"),
        (f"{PLACED}\n r = f32[5,6] reshape(d)", ""),
        (f"{PLACED}, sharding={{replicated}}\n r = f32[1,6,5] reshape(d)", ""),
        ("b = negate(m), sharding={replicated}\n r = f32[1,6,5] reshape(dynamic-update-slice(b, row, i, o))", ""),
        (f"{PLACED}\n r = tuple(f32[1,6,5] reshape(d), d)", ""),
        ("ones = f32[6,5] broadcast(f32[] constant(1)), dimensions={}\n r = add(m, dynamic-update-slice(ones, row, i, o))", ""),
        (f"{ZEROS} r = subtract(m, dynamic-update-slice(zeros, row, i, o))", ""),
        ("r = multiply(s, zero)", ""),
        ("r = multiply(i, s32[] constant(2))", ""),
        ("a = slice(m), slice={[0:6:2], [0:5]}\n r = slice(a), slice={[1:2], [0:5]}", ""),
        ("a = slice(m), slice={[1:6], [0:5]}\n r = slice(a), slice={[0:4:2], [0:5]}", ""),
        ("r = dynamic-slice(m, i, j), dynamic_slice_sizes={5,4}", ""),
        ("r = f32[6,5]{0,1} dynamic-slice(m, o, o), dynamic_slice_sizes={6,5}", "layout_sensitive=true"),
        ("r = f32[6,5]{0,1} reshape(m)", "layout_sensitive=true"),
        ("r = f32[30] bitcast(f32[6,5]{0,1} reshape(m))", ""),
        ("b = s32[6,2] broadcast(k), dimensions={0}\n r = reverse(b), dimensions={0}", ""),
        (f"{ZEROS} r = sort(zeros, m), dimensions={{0}}, to_apply=sum", ""),
        (JOINED + "r = reduce(c, zero), dimensions={1}, to_apply=sum", ""),
        (JOINED + "r = reduce(c, f32[] constant(10)), dimensions={0}, to_apply=sum", ""),
        (JOINED + "r = reduce(c, s), dimensions={0}, to_apply=sum", ""),
        (JOINED + "r = reduce(c, zero), dimensions={0}, to_apply=sum", "enable_unconditional_reduce_of_concat_replacement=false"),
        ("r = f32[2] constant({0, -0})", ""),
        ("r = f32[20] constant({...})", ""),
        ("r = power(i, s32[] constant(-1))", ""),
        ("r = power(s, f32[] constant(3))", ""),
        ("r = multiply(exponential(s), s)", ""),
        ("n = negate(m)\n r = f32[6,5] reshape(m), control-predecessors={n}", ""),
    ],
)  # fmt: skip
def test_must_not_fire(lines, options):
    module = module_of(GIVEN + lines)
    result = hlosim.transform(module, [f"simplify:{options}"])
    assert str(result) == str(module)


@pytest.mark.parametrize(
    "lines",
    ["c = concatenate(m, m), dimensions={0}\n r = reduce(c, zero), dimensions={0}, to_apply=sum", JOINED + "r = reduce(c, zero), dimensions={0,1}, to_apply=sum"],
)  # fmt: skip
def test_equal_pieces_and_scalar_results_are_always_split(lines):
    assert simplified(lines, "enable_unconditional_reduce_of_concat_replacement=false").startswith(
        "map"
    )


def test_an_added_index_has_the_type_of_the_others():
    lines = "u = u8[] convert(i)\n r = f32[6,1,5] reshape(dynamic-update-slice(m, row, u, u))"
    root = kept(module_of(GIVEN + lines), "simplify").entry.root
    assert {start.shape.element_type for start in root.operands[2:]} == {"u8"}


def test_scalars_and_empty_updates_are_not_reshaped_into_malformed_updates():
    assert simplified("r = f32[1] reshape(f32[] dynamic-update-slice(zero, s))") == "reshape(s)"
    empty = "d = dynamic-update-slice(row, none, i, j)\n r = f32[5] reshape(d)"
    assert simplified(empty) == "reshape(row)"


def test_fusion_bodies_keep_their_form():
    inner = "inner { p = f32[4] parameter(0)\n r = f32[4] reshape(p) }"
    module = module_of("x = f32[4] parameter(0)\n f = fusion(x), kind=kLoop, calls=inner", inner)
    assert opcodes(after(module, "simplify"))["reshape"] == 1
    assert not Simplify().apply(module)


def test_the_sign_of_a_nan_and_a_sharding_survive():
    assert simplified("r = f32[2] constant({-nan, -nan})") == "broadcast(-nan)"
    module = module_of(GIVEN + "r = f32[3,10] reshape(f32[30] reshape(m)), sharding={replicated}")
    assert after(module, "simplify").entry.root.attributes == {"sharding": "{replicated}"}


def test_a_broadcast_of_a_uniform_constant_is_one_broadcast():
    assert (
        simplified("r = f32[3,2] broadcast(f32[2] constant({7,7})), dimensions={1}")
        == "broadcast(7)"
    )
