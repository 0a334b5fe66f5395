"""Finds the indexed array that each instruction is, folding work into constant tables.

multiply(gather({1,2,3}, ids), broadcast(10))  is  {10,20,30} indexed by ids
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hlosim.hlo.analysis.indexed_arrays import Constant, Expr, Reshaped, ScalarIndexed, Unknown
from hlosim.hlo.evaluator.movement import broadcast, clamped
from hlosim.hlo.evaluator.operations import apply_operation
from hlosim.hlo.evaluator.values import Array, NotEvaluableError
from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.ir.attributes import integer, integers
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.opcodes import BINARY, UNARY
from hlosim.hlo.ops.shape_inference import free_dimensions
from hlosim.hlo.support.errors import InvalidModuleError

Nodes = dict[Instruction, Expr]


def describe(computation: Computation, builds_tables: bool = False) -> Nodes:
    """Describe each array as a table, a look-up or something opaque.

    With `builds_tables`, a look-up by constants that is looked up again counts as a table.
    """
    nodes: Nodes = {}
    for instruction in computation.instructions:
        try:
            node = _describe(instruction, nodes, builds_tables)
        except (NotEvaluableError, InvalidModuleError, LookupError, TypeError, ValueError):
            node = None  # the module is not verified, so the operands may not even suit
        nodes[instruction] = node or Unknown(instruction.shape, instruction)
    return nodes


def is_lookup(node: Expr) -> bool:
    return isinstance(node, ScalarIndexed) and isinstance(node.source, Constant)


def last_lookups(computation: Computation, nodes: Nodes) -> list[Instruction]:
    """List the look-ups into constant tables that something other than a look-up uses."""
    lookups = [instruction for instruction, node in nodes.items() if is_lookup(node)]
    users = computation.users() if lookups else {}

    def is_absorbed(each: Instruction, user: Instruction) -> bool:
        node = nodes[user]
        return (
            isinstance(node, ScalarIndexed) and is_lookup(node) and node.indices is not nodes[each]
        )

    return [
        each
        for each in lookups
        if each is computation.root or not all(is_absorbed(each, user) for user in users[each])
    ]


def gather_obstacle(gather: Instruction) -> str | None:
    """Say why a gather is not scalar-indexed."""
    source, indices = (operand.shape for operand in gather.operands)
    indexed = integers(gather, "start_index_map")
    if integer(gather, "index_vector_dim") != indices.rank:
        return "its indices have an explicit index dimension"
    if len(indexed) != 1 or integers(gather, "collapsed_slice_dims") != indexed:
        return "it does not index and collapse exactly one dimension"
    whole = tuple(1 if d in indexed else size for d, size in enumerate(source.dims))
    if integers(gather, "operand_batching_dims") or integers(gather, "slice_sizes") != whole:
        return "it does not take the other dimensions whole"
    return None


def _describe(instruction: Instruction, nodes: Nodes, builds_tables: bool) -> Expr | None:
    opcode, shape = instruction.opcode, instruction.shape
    if shape.is_tuple or shape.dynamic_dims:
        return None
    if opcode == "constant":
        return Constant(shape, instruction)
    operands = [nodes[operand] for operand in instruction.operands]
    if opcode == "gather" and not gather_obstacle(instruction):
        source = _as_table(operands[0]) if builds_tables else operands[0]
        (axis,) = integers(instruction, "start_index_map")
        output_dims = free_dimensions(shape.rank, integers(instruction, "offset_dims"))
        return _compose(ScalarIndexed(shape, source, operands[1], axis, tuple(output_dims)))
    if opcode == "reshape":
        return _reshape(operands[0], shape.dims)
    lookups = [node for node in operands if isinstance(node, ScalarIndexed) and is_lookup(node)]
    if len(lookups) != 1:
        return None
    (lookup,) = lookups
    if opcode == "dot":
        return _fold_dot(instruction, lookup, operands)
    if opcode in UNARY | BINARY | {"bitcast-convert", "copy"} and shape.dims == lookup.shape.dims:
        return _fold_elementwise(instruction, lookup, nodes)
    return None


def _table(node: Expr) -> Array:
    if not isinstance(node, Constant) or node.table is None:
        raise NotEvaluableError("its data is not known")
    return node.table


def _has_table(node: Expr) -> bool:
    return isinstance(node, Constant) and node.table is not None


def _constant(element_type: str, table: Array) -> Constant:
    return Constant(Shape(element_type, table.shape), table)


def _as_table(node: Expr) -> Expr:
    if not (
        isinstance(node, ScalarIndexed) and _has_table(node.source) and _has_table(node.indices)
    ):
        return node
    rows = np.moveaxis(_table(node.source), node.axis, 0)
    taken = rows[clamped(_table(node.indices), len(rows) - 1), ...]
    table = np.moveaxis(taken, range(len(node.output_dims)), node.output_dims)
    return _constant(node.shape.element_type, table)


def _compose(outer: ScalarIndexed) -> ScalarIndexed:
    """(A by X) by Y is A by (X by Y), if Y indexes a dimension that came from X."""
    inner = outer.source
    if not isinstance(inner, ScalarIndexed) or outer.axis not in inner.output_dims:
        return outer
    origins = ["X" if d in inner.output_dims else "A" for d in range(inner.shape.rank)]
    del origins[outer.axis]
    for d in outer.output_dims:
        origins.insert(d, "Y")
    output_dims = tuple(d for d, origin in enumerate(origins) if origin != "A")
    indices = ScalarIndexed(
        inner.indices.shape.with_dims(outer.shape.dims[d] for d in output_dims),
        inner.indices,
        outer.indices,
        inner.output_dims.index(outer.axis),
        tuple(map(output_dims.index, outer.output_dims)),
    )
    return ScalarIndexed(outer.shape, inner.source, indices, inner.axis, output_dims)


def _reshape(node: Expr, dims: Sequence[int]) -> Expr:
    shape = node.shape.with_dims(dims)
    if shape.dims == node.shape.dims:
        return node
    if _has_table(node):
        return _constant(shape.element_type, _table(node).reshape(dims))
    if isinstance(node, ScalarIndexed) and _has_table(node.source) and shape.element_count:
        return _reshape_lookup(node, shape) or Reshaped(shape, node)
    return Reshaped(shape, node)


def _reshape_lookup(lookup: ScalarIndexed, target: Shape) -> ScalarIndexed | None:
    """Reshape a look-up, if each indexed dimension survives.

    An output dimension reappears where its size and the product of later sizes do.
    """
    old, new, table = lookup.shape.dims, target.dims, _table(lookup.source)
    places = {(size, math.prod(new[d + 1 :])): d for d, size in enumerate(new) if size != 1}
    wanted = [(old[d], math.prod(old[d + 1 :])) for d in lookup.output_dims if old[d] != 1]
    if not places.keys() >= set(wanted):
        return None
    output_dims = tuple(places[each] for each in wanted)
    others = [size for d, size in enumerate(new) if d not in output_dims]
    row = math.prod(table.shape[lookup.axis + 1 :])
    axis = next((d for d in range(len(others) + 1) if math.prod(others[d:]) == row), None)
    if axis is None:
        return None
    table = table.reshape([*others[:axis], table.shape[lookup.axis], *others[axis:]])
    indices = _reshape(lookup.indices, [size for size, _ in wanted])
    return ScalarIndexed(target, _constant(target.element_type, table), indices, axis, output_dims)


def _fold_elementwise(instruction: Instruction, lookup: ScalarIndexed, nodes: Nodes) -> Expr | None:
    table = _table(lookup.source)
    # The dimensions of the result that are the table's, and their places in it.
    in_result = free_dimensions(lookup.shape.rank, lookup.output_dims)
    places = dict(zip(in_result, free_dimensions(table.ndim, [lookup.axis]), strict=True))
    arguments = []
    for operand in instruction.operands:
        if nodes[operand] is lookup:
            arguments.append(table)
        elif operand.opcode == "broadcast" and operand.operands[0].opcode == "constant":
            kept = integers(operand, "dimensions")
            if not places.keys() >= set(kept):
                return None  # it varies with the position of the index, and not with its value
            constant = _table(nodes[operand.operands[0]])
            arguments.append(broadcast(constant, [places[d] for d in kept], table.shape))
        elif operand.opcode == "constant" and not operand.shape.rank:
            arguments.append(_table(nodes[operand]))
        else:
            return None
    if instruction.opcode != "copy":
        on_table = replace(instruction, shape=instruction.shape.with_dims(table.shape))
        table = apply_operation(on_table, *arguments)
    if instruction.opcode == "bitcast-convert" and (table != table).any():
        return None  # a literal would lose the bits that tell one NaN from another
    source = _constant(instruction.shape.element_type, table)
    return replace(lookup, shape=instruction.shape, source=source)


def _fold_dot(dot: Instruction, lookup: ScalarIndexed, operands: list[Expr]) -> Expr | None:
    side, table = operands.index(lookup), _table(lookup.source)
    free = [
        free_dimensions(
            node.shape.rank,
            integers(dot, f"{name}_batch_dims"),
            integers(dot, f"{name}_contracting_dims"),
        )
        for node, name in zip(operands, ("lhs", "rhs"), strict=True)
    ]
    is_indexed_by_row = len(free[side]) == 1 and tuple(free[side]) == lookup.output_dims
    if not is_indexed_by_row or lookup.axis < table.ndim - 2:
        return None
    position = len(integers(dot, "lhs_batch_dims")) + side * len(free[0])
    dims = list(dot.shape.dims)
    dims[position] = table.shape[lookup.axis]
    rows = np.moveaxis(table, lookup.axis, free[side][0])
    arguments = [rows if node is lookup else _table(node) for node in operands]
    product = apply_operation(replace(dot, shape=dot.shape.with_dims(dims)), *arguments)
    source = _constant(dot.shape.element_type, product)
    return ScalarIndexed(dot.shape, source, lookup.indices, position, (position,))
