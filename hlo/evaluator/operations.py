"""The table of everything that one device computes from arrays alone."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hlosim.hlo.evaluator.contractions import CONTRACTIONS
from hlosim.hlo.evaluator.elementwise import apply_elementwise
from hlosim.hlo.evaluator.movement import MOVEMENT
from hlosim.hlo.evaluator.reductions import REDUCTIONS
from hlosim.hlo.evaluator.values import Array, shaped_like
from hlosim.hlo.ir import Instruction
from hlosim.hlo.ops.opcodes import ELEMENTWISE

OPERATIONS: dict[str, Callable[..., Array | list[Array]]] = {
    **dict.fromkeys(ELEMENTWISE, apply_elementwise),
    **MOVEMENT,
    **CONTRACTIONS,
    **REDUCTIONS,
}


def apply_operation(instruction: Instruction, *operands: Array) -> Any:
    """Compute an instruction's array, or tuple of them, in its own element types."""
    with np.errstate(all="ignore"):
        result = OPERATIONS[instruction.opcode](instruction, *operands)
        return shaped_like(instruction.shape, result if isinstance(result, list) else [result])
