"""Value numbering: which instructions of a computation are sure to hold the same value."""

from collections.abc import Callable, Hashable

from hlosim.hlo.evaluator.values import is_elided
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ops.collectives import reducer_opcode
from hlosim.hlo.ops.opcodes import ELEMENTWISE, REARRANGING, SLICING

_CHEAP = ELEMENTWISE | REARRANGING | SLICING | {"constant", "get-tuple-element"}
_ANNOTATIONS = ("metadata", "origin", "sharding")
_SETTINGS = ("backend_config", "frontend_attributes")
"""These tell two matmuls or collectives apart, but say nothing about a cheap operation's value."""


def first_equals(
    computation: Computation,
    through_barriers: bool,
    may_merge: Callable[[Instruction], bool] = lambda instruction: instruction.opcode in _CHEAP,
) -> dict[Instruction, Instruction]:
    """Map each instruction to the first that does the same operation on equal operands."""
    first: dict[Instruction, Instruction] = {}
    by_key: dict[Hashable, Instruction] = {}
    for instruction in computation.instructions:
        operands = tuple(map(first.get, instruction.operands, instruction.operands))
        if through_barriers and instruction.opcode in ("copy", "opt-barrier"):
            first[instruction] = operands[0]
        elif not may_merge(instruction) or is_elided(instruction):
            first[instruction] = instruction
        elif instruction.opcode == "get-tuple-element" and operands[0].opcode == "tuple":
            element = operands[0].operands[attributes.integer(instruction, "index")]
            first[instruction] = first[element]
        else:
            first[instruction] = by_key.setdefault((operands, _key(instruction)), instruction)
    return first


def _key(instruction: Instruction) -> Hashable:
    opcode, shape = instruction.opcode, instruction.shape.with_explicit_layout()
    ignored = _ANNOTATIONS + _SETTINGS if opcode in _CHEAP else _ANNOTATIONS
    written = frozenset(item for item in instruction.attributes.items() if item[0] not in ignored)
    read_as = instruction.operands[0].shape.minor_to_major if opcode == "bitcast" else ()
    called = instruction.called if instruction.callees else ()
    reducers = [reducer_opcode(callee) or callee for callee in called]
    return opcode, shape, written, instruction.payload, read_as, *reducers
