"""The table of everything that one device computes from arrays alone."""

from collections.abc import Callable

import numpy as np

from hlosim.hlo.evaluator.elementwise import apply_elementwise
from hlosim.hlo.evaluator.movement import MOVEMENT
from hlosim.hlo.evaluator.values import Array, dtype_of
from hlosim.hlo.ir import Instruction
from hlosim.hlo.opcodes import ELEMENTWISE

OPERATIONS: dict[str, Callable[..., Array]] = {
    **dict.fromkeys(ELEMENTWISE, apply_elementwise),
    **MOVEMENT,
}


def apply_operation(instruction: Instruction, *operands: Array) -> Array:
    """The result in the instruction's own element type."""
    result = np.asarray(OPERATIONS[instruction.opcode](instruction, *operands))
    return result.astype(dtype_of(instruction.shape.element_type), copy=False)
