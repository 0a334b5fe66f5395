"""Reducers, comparators and mapped computations, applied to whole arrays at once."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlosim.hlo.evaluator.elementwise import apply_elementwise
from hlosim.hlo.evaluator.values import Array, NotEvaluableError, dtype_of, literal_leaves
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ops.opcodes import ELEMENTWISE

_RENAMING = ("bitcast", "broadcast", "copy", "opt-barrier", "reshape")


def apply_to_elements(function: Computation, arguments: Sequence[Array]) -> list[Array]:
    """Apply a function of scalars to whole arrays, and return an array for each result."""
    dims = np.broadcast_shapes(*(argument.shape for argument in arguments))
    result = _run(function, arguments)
    return [np.broadcast_to(x, dims) for x in (result if isinstance(result, tuple) else [result])]


def _run(function: Computation, arguments: Sequence[Any]) -> Any:
    values: dict[Instruction, Any] = {}
    for each in function.instructions:
        if each.opcode == "parameter":
            values[each] = arguments[int(each.payload)]
        else:
            values[each] = _apply(each, [values[operand] for operand in each.operands])
    return values[function.root]


def _apply(instruction: Instruction, operands: list[Any]) -> Any:
    opcode, shape = instruction.opcode, instruction.shape
    if any(leaf.element_count != 1 for leaf in shape.leaves.values()):
        raise NotEvaluableError(f"`{instruction.name}` makes an array inside a function of scalars")
    if opcode in ELEMENTWISE:
        return apply_elementwise(instruction, *operands)
    match opcode:
        case "constant":
            return literal_leaves(instruction)[0].reshape(())
        case "tuple":
            return tuple(operands)
        case "get-tuple-element":
            return operands[0][attributes.integer(instruction, "index")]
        case "call" | "fusion":
            return _run(instruction.called[0], operands)
        case _ if opcode in (*_RENAMING, "bitcast-convert"):
            return operands[0] if shape.is_tuple else operands[0].view(dtype_of(shape.element_type))
    raise NotEvaluableError(f"it has no rule for {opcode} inside a function of scalars")
