"""Ordinary CSE: instructions that do the same to the same operands become one.

Two collectives are the same only if their channels are, so a partitioner's repeated gathers stay.
"""

from collections.abc import Callable, Hashable

from hlosim.hlo.evaluator.values import is_elided
from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.ops.collectives import reducer_opcode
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
_ANNOTATIONS = ("metadata", "origin", "sharding")


def merge_equal_instructions(
    computation: Computation, may_merge: Callable[[Instruction], bool]
) -> None:
    ordered = computation.control_ends()
    first: dict[Hashable, Instruction] = {}
    merged: dict[Instruction, Instruction] = {}
    for each in computation.instructions:
        if each.opcode in _PURE and each not in ordered and not is_elided(each) and may_merge(each):
            operands = tuple(map(merged.get, each.operands, each.operands))
            if (earlier := first.setdefault((operands, _recipe(each)), each)) is not each:
                merged[each] = earlier
    computation.redirect(merged)
    computation.instructions = [each for each in computation.instructions if each not in merged]


def _recipe(each: Instruction) -> Hashable:
    written = [item for item in each.attributes.items() if item[0] not in _ANNOTATIONS]
    reducers = [reducer_opcode(callee) or callee for callee in each.called] if each.callees else []
    return each.opcode, each.shape, each.payload, frozenset(written), *reducers
