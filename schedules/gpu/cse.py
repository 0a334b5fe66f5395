"""Ordinary CSE: instructions that do the same to the same operands become one.

Two collectives are the same only if their channels are, so a partitioner's repeated gathers stay.
"""

from collections.abc import Callable

from hlosim.hlo.analysis.equal_values import first_equals
from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.ops.opcodes import (
    COLLECTIVES,
    ELEMENTWISE,
    MATMULS,
    REARRANGING,
    SLICING,
    family,
)

_PURE = (
    (ELEMENTWISE | REARRANGING | SLICING | MATMULS | COLLECTIVES)
    | family("constant dynamic-update-slice get-tuple-element partition-id reduce replica-id")
) - {"copy"}


def merge_equal_instructions(
    computation: Computation, may_merge: Callable[[Instruction], bool]
) -> None:
    ordered = computation.control_ends()
    first = first_equals(
        computation,
        through_barriers=False,
        may_merge=lambda x: x.opcode in _PURE and x not in ordered and may_merge(x),
    )
    computation.redirect(
        {later: earlier for later, earlier in first.items() if later is not earlier}
    )
    computation.instructions = [x for x in computation.instructions if first[x] is x]
