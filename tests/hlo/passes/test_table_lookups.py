import pytest

import hlosim
from hlosim.scenarios.studies.inspection import inspect_module
from support import after, expression, kept, module_of

GIVEN = """ids = s32[7] parameter(0)
  grid = s32[5,4] parameter(1)
  p = s32[3,2] parameter(2)
  t = s32[3,2] constant({{1,2},{3,4},{5,6}})
"""
T = "(constant s32[3,2])"


def take(name, source, indices, axis=0, offsets="1", sizes="1,2"):
    rank = 2 if indices == "grid" else 1
    return f"{name} = gather({source}, {indices}), offset_dims={{{offsets}}}, collapsed_slice_dims={{{axis}}}, start_index_map={{{axis}}}, index_vector_dim={rank}, slice_sizes={{{sizes}}}\n"


ROWS = take("g", "t", "ids")
CUBE = "c = s32[2,3,2] constant({{{1,2},{3,4},{5,6}},{{7,8},{9,1},{2,3}}})\n"


def described(lines, print_constants=False):
    """Folding the look-ups must keep the values, which checks each expression by execution."""
    module = module_of(GIVEN + lines)
    (after if "..." in lines else kept)(module, "fold-table-lookups")
    return hlosim.indexed_array(module, print_constants)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("ROOT r = negate(p)", "%r"),
        ("", T),
        (ROWS, f"(scalar-indexed-const {T} %ids 0->[0])"),
        (take("g", "p", "grid", 1, "1", "3,1"), "(scalar-indexed %p %grid 1->[0,2])"),
        (ROWS + take("h", "g", "grid", 0, "1"), f"(scalar-indexed-const {T} (scalar-indexed %ids %grid 0->[0,1]) 0->[0,2])"),
        (take("g", "p", "grid", 0, "1") + take("h", "g", "ids", 2, "1,2", "5,2,1"), "(scalar-indexed %p (scalar-indexed %grid %ids 1->[0]) 0->[0,1])"),
        (ROWS + take("h", "g", "ids", 1, "0", "7,1"), f"(scalar-indexed (scalar-indexed-const {T} %ids 0->[0]) %ids 1->[1])"),
        (ROWS + "r = s32[7,2] reshape(g)", f"(scalar-indexed-const {T} %ids 0->[0])"),
        ("r = s32[6] reshape(t)", "(constant s32[6])"),
        ("r = s32[6] reshape(p)", "(reshape %p to s32[6])"),
        (ROWS + "r = s32[1,7,2,1] reshape(g)", "(scalar-indexed-const (constant s32[3,1,2,1]) %ids 0->[1])"),
        (CUBE + take("g", "c", "ids", 0, "1,2", "1,3,2") + "r = s32[7,6] reshape(g)", "(scalar-indexed-const (constant s32[2,6]) %ids 0->[0])"),
        ("one = s32[1] slice(ids), slice={[0:1]}\n" + take("g", "t", "one") + "r = s32[1,1,2] reshape(g)", "(scalar-indexed-const (constant s32[3,1,1,2]) (reshape %one to s32[]) 0->[])"),
        (ROWS + "r = s32[14] reshape(g)", f"(reshape (scalar-indexed-const {T} %ids 0->[0]) to s32[14])"),
        (ROWS + "r = s32[2,7] reshape(g)", f"(reshape (scalar-indexed-const {T} %ids 0->[0]) to s32[2,7])"),
        (CUBE + take("g", "c", "ids", 1, "1,2", "2,1,2") + "r = s32[7,4] reshape(g)", "(reshape (scalar-indexed-const (constant s32[2,3,2]) %ids 1->[0]) to s32[7,4])"),
        (ROWS + "r = f32[7,2] convert(g)", "(scalar-indexed-const (constant f32[3,2]) %ids 0->[0])"),
        (take("g", "t", "ids", 0, "0") + "r = dot(t, g), lhs_contracting_dims={1}, rhs_contracting_dims={0}", "(scalar-indexed-const (constant s32[3,3]) %ids 1->[1])"),
        (take("g", "t", "ids", 1, "0", "3,1") + "r = dot(g, t), lhs_contracting_dims={0}, rhs_contracting_dims={0}", "(scalar-indexed-const (constant s32[2,2]) %ids 0->[0])"),
        (CUBE + take("g", "c", "ids", 1, "0,1", "2,1,2") + "r = dot(c, g), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}", "(scalar-indexed-const (constant s32[2,3,3]) %ids 2->[2])"),
    ],
)  # fmt: skip
def test_expressions(lines, expected):
    assert described(lines) == expected


@pytest.mark.parametrize(
    "lines",
    [
        "r = gather(t, s32[7,1] reshape(ids)), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,2}",
        "r = gather(t, ids), offset_dims={1,2}, collapsed_slice_dims={}, start_index_map={0}, index_vector_dim=1, slice_sizes={1,2}",
        take("r", "t", "ids", sizes="1,1"),
        "r = gather(t, p), offset_dims={}, collapsed_slice_dims={1}, start_index_map={1}, operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=2, slice_sizes={1,1}",
        "r = tanh(f32[3,2] convert(p))",
        take("g", "p", "ids") + "r = negate(g)",
        ROWS + "r = add(g, g)",
        ROWS + "b = s32[7,2] broadcast(s32[7] constant({1,2,3,4,5,6,7})), dimensions={0}\n r = add(g, b)",
        ROWS + "r = add(g, s32[7,2] constant({" + "{1,2}," * 6 + "{1,2}}))",
        take("g", "s32[3,2] constant({...})", "ids") + "r = negate(g)",
        ROWS + "b = s32[7,2] broadcast(s32[2] constant({...})), dimensions={1}\n r = add(g, b)",
        ROWS + "r = dot(g, p), lhs_contracting_dims={1}, rhs_contracting_dims={1}",
        ROWS + "r = dot(g, s32[7] constant({1,2,3,4,5,6,7})), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
        take("g", "t", "grid", 0, "2") + "r = dot(g, t), lhs_contracting_dims={2}, rhs_contracting_dims={1}",
        CUBE + take("g", "c", "ids", 0, "1,2", "1,3,2") + "r = dot(g, t), lhs_contracting_dims={1,2}, rhs_contracting_dims={0,1}",
    ],
)  # fmt: skip
def test_unknown(lines):
    assert described(lines) == "%r"


def test_an_evaluation_failure_is_unknown():
    assert (
        hlosim.indexed_array(
            module_of(
                GIVEN
                + ROWS
                + "b = s32[7,2] broadcast(s32[] constant(1)), dimensions={}\n r = compare(g, b), direction=UP"
            )
        )
        == "%r"
    )


@pytest.mark.parametrize(
    ("operation", "table"),
    [
        ("multiply(g, b)", "s32[3,2] { {10, 0}, {30, 0}, {50, 0} }"),
        ("subtract(b, g)", "s32[3,2] { {9, -2}, {7, -4}, {5, -6} }"),
        ("divide(g, b)", "s32[3,2] { {0, -1}, {0, -1}, {0, -1} }"),
        ("compare(g, b), direction=GT", "pred[3,2] { {false, true}, {false, true}, {false, true} }"),
        ("reduce-precision(f32[7,2] convert(g)), exponent_bits=8, mantissa_bits=1", "f32[3,2] { {1, 2}, {3, 4}, {4, 6} }"),
    ],
)  # fmt: skip
def test_tables(operation, table):
    lines = f"{ROWS} b = s32[7,2] broadcast(s32[2] constant({{10,0}})), dimensions={{1}}\n r = {operation}"
    assert (
        described(lines, True)
        == f"(scalar-indexed-const (constant {table.split()[0]} {table}) %ids 0->[0])"
    )


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (ROWS + "r = abs(negate(g))", "gather({{1,2},{3,4},{5,6}}, ids)"),
        (ROWS + take("h", "g", "ids"), "gather({{1,2},{3,4},{5,6}}, gather(ids, ids))"),
        (take("g", "t", "s32[2] constant({9,0})") + take("h", "g", "ids"), "gather({{5,6},{1,2}}, ids)"),
        (ROWS + "r = tuple(g, negate(g))", "tuple(gather({{1,2},{3,4},{5,6}}, ids), gather({{-1,-2},{-3,-4},{-5,-6}}, ids))"),
        (take("g", "p", "ids") + take("h", "g", "ids"), "gather(gather(p, ids), ids)"),
    ],
)  # fmt: skip
def test_the_pass(lines, expected):
    assert expression(kept(module_of(GIVEN + lines), "fold-table-lookups").entry.root) == expected


def test_inspect_lists_look_ups():
    found = inspect_module(module_of(GIVEN + ROWS + "n = negate(g)\n r = tuple(n)"))
    assert found.table_lookups == {"n": f"(scalar-indexed-const {T} %ids 0->[0])"}
