"""Which instructions of a computation are sure to hold the same value."""

from collections.abc import Hashable

from hlosim.hlo.evaluator.values import is_elided
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ops.opcodes import ELEMENTWISE, REARRANGING, SLICING

_REPEATABLE = ELEMENTWISE | REARRANGING | SLICING | {"constant", "get-tuple-element"}
_ANNOTATIONS = ("backend_config", "frontend_attributes", "metadata", "origin", "sharding")


def first_equals(
    computation: Computation, through_barriers: bool
) -> dict[Instruction, Instruction]:
    """Map each instruction to the first that does the same cheap operation on equal operands."""
    first: dict[Instruction, Instruction] = {}
    by_recipe: dict[Hashable, Instruction] = {}
    for each in computation.instructions:
        operands = tuple(first[operand] for operand in each.operands)
        if each.opcode == "get-tuple-element" and operands[0].opcode == "tuple":
            first[each] = first[operands[0].operands[attributes.integer(each, "index")]]
        elif through_barriers and each.opcode in ("copy", "opt-barrier"):
            first[each] = operands[0]
        elif each.opcode in _REPEATABLE and not is_elided(each):
            first[each] = by_recipe.setdefault((operands, _recipe(each)), each)
        else:
            first[each] = each
    return first


def _recipe(instruction: Instruction) -> Hashable:
    written = frozenset(
        item for item in instruction.attributes.items() if item[0] not in _ANNOTATIONS
    )
    read_as = (
        instruction.operands[0].shape.minor_to_major if instruction.opcode == "bitcast" else ()
    )
    shape = instruction.shape.with_explicit_layout()
    return instruction.opcode, shape, written, instruction.payload, read_as
