"""The matmuls that the GPU compiler writes out as something else."""

import math

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.attributes import integers, list_text
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.shape_inference import free_dimensions
from hlosim.schedules.gpu.scans import Running

_SIDES = ("lhs", "rhs")


def masked_dot(builder: Builder, ragged: Instruction) -> Instruction | None:
    """Give each group a copy of all rows, with zeros in those of other groups, and multiply it all.

    before: f32[m,n] ragged-dot(f32[m,k], f32[g,k,n], sizes)
    after:  f32[m,n] dot(f32[g,m,k], f32[g,k,n]), which sums over g and k
    """
    lhs, rhs, sizes = ragged.operands
    (axis,) = integers(ragged, "lhs_ragged_dims")
    batch, summed = (
        [list(integers(ragged, f"{side}_{kind}_dims")) for side in _SIDES]
        for kind in ("batch", "contracting")
    )

    def after_groups(dims: list[int]) -> list[int]:
        return [d + 1 for d in dims]

    if axis in summed[0]:  # a weight's gradient, with a result for each group
        lhs = _masked(builder, lhs, axis, sizes, batch[0])
        rhs = _masked(builder, rhs, summed[1][summed[0].index(axis)], sizes, batch[1])
        batch = [[0, *after_groups(dims)] for dims in batch]
        summed = [after_groups(dims) for dims in summed]
    elif axis not in batch[0]:
        lhs = _masked(builder, lhs, axis, sizes, batch[0])
        batch[0] = after_groups(batch[0])
        summed = [[0, *after_groups(summed[0])], [*integers(ragged, "rhs_group_dims"), *summed[1]]]
    dot = builder.make("dot", ragged.shape, [lhs, rhs])
    dot.attributes |= {k: v for k, v in ragged.attributes.items() if k == "operand_precision"}
    for number, side in enumerate(_SIDES):
        dot.attributes[f"{side}_batch_dims"] = list_text(batch[number])
        dot.attributes[f"{side}_contracting_dims"] = list_text(summed[number])
    return dot


def _masked(
    builder: Builder, x: Instruction, axis: int, sizes: Instruction, batch: list[int]
) -> Instruction:
    """Return a copy of `x` for each group, along a new first axis."""
    kind, last = sizes.shape.element_type, sizes.shape.rank - 1
    dims = (sizes.shape.dims[last], *x.shape.dims)
    # Sizes may differ along the batch, and along what else lies before the ragged axis.
    leading = [*batch, *(d for d in range(x.shape.rank) if d != axis and d not in batch)][:last]
    ends = Running(builder, "add", builder.constant(0, kind)).over(sizes, last)
    low, high = (
        builder.make("broadcast", Shape(kind, dims), [x], dimensions=[*(d + 1 for d in leading), 0])
        for x in (builder.op("subtract", ends, sizes), ends)
    )
    row = builder.make("iota", Shape(kind, dims), iota_dimension=axis + 1)
    inside = builder.op(
        "and",
        builder.op("compare", low, row, direction="LE"),
        builder.op("compare", row, high, direction="LT"),
    )
    copies = builder.make("broadcast", x.shape.with_dims(dims), [x], dimensions=range(1, len(dims)))
    return builder.op("select", inside, copies, builder.fill(0, copies.shape))


def plain_dot(builder: Builder, dot: Instruction) -> Instruction | None:
    return _matrix_by_vector(builder, dot) or _batch_first(builder, dot)


def _batch_first(builder: Builder, dot: Instruction) -> Instruction | None:
    """Transpose an operand whose batch, such as attention's heads, lies among its other axes."""
    made = dot.copy(builder.names.fresh(dot.name), dot.operands)
    for number, (side, x) in enumerate(zip(_SIDES, dot.operands, strict=True)):
        batch = integers(dot, f"{side}_batch_dims")
        order = [*batch, *free_dimensions(x.shape.rank, batch)]
        if (moved := [d for d in order if x.shape.dims[d] > 1]) != sorted(moved):
            made.operands[number] = builder.transpose(x, order)
            for key in (f"{side}_batch_dims", f"{side}_contracting_dims"):
                made.attributes[key] = list_text(map(order.index, integers(dot, key)))
    return made if made.operands != dot.operands else None


def _matrix_by_vector(builder: Builder, dot: Instruction) -> Instruction | None:
    """A dot with a single row on one side, as in decoding, becomes a product and a sum."""
    batch, summed = (
        [integers(dot, f"{side}_{kind}_dims") for side in _SIDES]
        for kind in ("batch", "contracting")
    )
    free = [free_dimensions(x.shape.rank, batch[n], summed[n]) for n, x in enumerate(dot.operands)]
    rows = [math.prod(x.shape.dims[d] for d in free[n]) for n, x in enumerate(dot.operands)]
    if min(rows) > 1 or dot.shape.element_type not in ("bf16", "f16", "f32", "f64"):
        return None
    narrow = rows.index(1)
    wide, kind = 1 - narrow, "f64" if dot.shape.element_type == "f64" else "f32"
    matrix, vector = (builder.convert(dot.operands[n], kind) for n in (wide, narrow))
    places = dict(zip(batch[narrow] + summed[narrow], batch[wide] + summed[wide], strict=True))
    kept = sorted(places)
    vector = builder.reshape(vector, [vector.shape.dims[d] for d in kept])
    spread = builder.make("broadcast", matrix.shape, [vector], dimensions=[places[d] for d in kept])
    total, order = builder.op("multiply", matrix, spread), [*batch[wide], *free[wide]]
    if summed[wide]:
        shape = total.shape.with_dims(total.shape.dims[d] for d in sorted(order))
        zero = builder.constant(0, kind)
        total = builder.make("reduce", shape, [total, zero], dimensions=summed[wide])
        total.callees = builder.scalar_function("add", [kind] * 2)
        total.inherited = dot.origins
    total = builder.transpose(total, [sorted(order).index(d) for d in order])
    return builder.convert(builder.reshape(total, dot.shape.dims), dot.shape.element_type)
