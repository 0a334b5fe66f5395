"""A scatter at one place, as `x.at[1:-1].set(y)` writes, becomes an update of a slice."""

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.attributes import integers
from hlosim.hlo.ops.collectives import reducer_opcode


def single_scatter(builder: Builder, scatter: Instruction) -> Instruction | None:
    if scatter.shape.is_tuple or integers(scatter, "input_batching_dims"):
        return None
    array, indices, update = scatter.operands
    axes, combiner = integers(scatter, "scatter_dims_to_operand_dims"), scatter.callee("to_apply")
    replaces, opcode = combiner.root is combiner.parameters[1], reducer_opcode(combiner)
    if indices.shape.element_count != len(axes) or not (replaces or opcode):
        return None
    flat = builder.reshape(indices, [len(axes)])
    starts = [builder.constant(0, indices.shape.element_type)] * array.shape.rank
    for number, axis in enumerate(axes):
        starts[axis] = builder.reshape(builder.slice_along(flat, 0, number, number + 1), [])
    sizes = [update.shape.dims[d] for d in integers(scatter, "update_window_dims")]
    for axis in integers(scatter, "inserted_window_dims"):
        sizes.insert(axis, 1)
    update = builder.reshape(update, sizes)
    if opcode and not replaces:
        old = builder.op("dynamic-slice", array, *starts, dynamic_slice_sizes=sizes)
        update = builder.op(opcode, old, update)
    return builder.op("dynamic-update-slice", array, update, *starts)
