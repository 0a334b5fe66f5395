"""Value numbering: which instructions of a computation are sure to hold the same value."""

from collections.abc import Callable, Hashable

from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.evaluator.values import is_elided
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.collectives import reducer_opcode
from hlosim.hlo.ops.opcodes import ELEMENTWISE, REARRANGING, SLICING

_CHEAP = ELEMENTWISE | REARRANGING | SLICING | {"constant", "get-tuple-element"}
_ANNOTATIONS = ("metadata", "origin", "sharding")
_SETTINGS = ("backend_config", "frontend_attributes")
"""These tell two matmuls or collectives apart, but say nothing about a cheap operation's value."""
_MAX_DEPTH = 100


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


class ValueNumbers:
    """Numbers that are equal for equal values, even in different loops, calls and fusions.

    Dimensions of size 1 do not count. In a scope of many iterations, a number stands for the
    whole sequence of values.
    """

    def __init__(self) -> None:
        self._by_source: dict[Hashable, int] = {}
        self._by_key: dict[Hashable, int] = {}

    def of(self, value: Instruction, scope: Scope, depth: int = 0) -> int:
        scope, maker, index = scope.source(value)
        source = scope.execution, maker, index
        if source not in self._by_source:
            key: Hashable = source
            is_index = value.shape.is_integer and not value.shape.rank
            if is_index and (known := scope.value(maker, index)) is not None:
                key = value.shape.element_type, known.tobytes()
            elif maker.opcode in _CHEAP and not is_elided(maker) and depth < _MAX_DEPTH:
                operands = tuple(self.of(operand, scope, depth + 1) for operand in maker.operands)
                shapes = [operand.shape for operand in maker.operands]
                if maker.opcode == "reshape" and long_dims(shapes[0]) == long_dims(maker.shape):
                    self._by_source[source] = operands[0]
                    return operands[0]
                if maker.opcode in ELEMENTWISE:
                    key = maker.opcode, maker.shape.element_type, _written(maker), operands
                else:
                    key = _key(maker), operands, *(shape.dims for shape in shapes)
            self._by_source[source] = self._by_key.setdefault(key, len(self._by_key))
        return self._by_source[source]


def long_dims(shape: Shape) -> tuple[int, ...]:
    return tuple(size for size in shape.dims if size != 1)


def argument_name(value: Instruction, scope: Scope) -> str:
    """Name the argument that cheap operations made a value from, as JAX does: `weights[3]`."""
    scope, maker, _ = scope.source(value)
    while maker.opcode in _CHEAP and maker.operands:
        scope, maker, _ = scope.source(maker.operands[0])
    return (attributes.op_name(maker) or maker.loaded_name) if maker.opcode == "parameter" else ""


def _key(instruction: Instruction) -> Hashable:
    opcode, shape = instruction.opcode, instruction.shape.with_explicit_layout()
    read_as = instruction.operands[0].shape.minor_to_major if opcode == "bitcast" else ()
    called = instruction.called if instruction.callees else ()
    reducers = [reducer_opcode(callee) or callee for callee in called]
    return opcode, shape, _written(instruction), instruction.payload, read_as, *reducers


def _written(instruction: Instruction) -> Hashable:
    ignored = _ANNOTATIONS + _SETTINGS if instruction.opcode in _CHEAP else _ANNOTATIONS
    return frozenset(item for item in instruction.attributes.items() if item[0] not in ignored)
