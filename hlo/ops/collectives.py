"""One view of a collective, whichever of its synchronous and asynchronous forms is written."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace

from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.async_forms import async_parts, started_result, wrapped_instructions
from hlosim.hlo.ops.opcodes import COLLECTIVES, LOCAL

_OPENING = COLLECTIVES | {f"{kind}-start" for kind in COLLECTIVES}


@dataclass(frozen=True)
class Collective:
    kind: str
    instruction: Instruction
    """The instruction that carries the groups."""
    inputs: tuple[Shape, ...]
    output: Shape

    @property
    def size_bytes(self) -> int:
        """The larger of input and output on one device."""
        return max(sum(shape.data_bytes for shape in self.inputs), self.output.data_bytes)


def as_collective(instruction: Instruction) -> Collective | None:
    """Describe a synchronous collective or the start of one. Anything else gives None."""
    if instruction.opcode not in _OPENING:
        return None
    kind, step = async_parts(instruction.opcode)
    inputs = tuple(operand.shape for operand in instruction.operands)
    output = started_result(instruction) if step else instruction.shape
    if kind == "ragged-all-to-all" or "slice_sizes" in instruction.attributes:
        inputs = inputs[:1]  # the others are the output's buffer and offsets
    elif attributes.flag(instruction, "has_dynamic_root"):
        inputs = inputs[:-1]  # the last says which member is the root
    return Collective(kind, instruction, inputs, output)


def collectives_of(module: Module) -> Iterator[Collective]:
    """Yield each collective once, as it is written, inside fusions too."""
    return _collectives_among(module.instructions())


def _collectives_among(instructions: Iterable[Instruction]) -> Iterator[Collective]:
    return filter(None, map(as_collective, [x for x in instructions if x.opcode in _OPENING]))


def wrapped_collectives(instruction: Instruction) -> list[Collective]:
    """Return the collectives inside a fusion or an asynchronous call."""
    if not instruction.callees:
        return []
    inner = wrapped_instructions(instruction)
    return [
        replace(collective, kind="reduce-scatter")
        if _is_only_sliced(collective, inner)
        else collective
        for collective in _collectives_among(inner)
    ]


def _is_only_sliced(collective: Collective, fused: list[Instruction]) -> bool:
    """Say whether it is an all-reduce fused with a slice, which is a TPU's reduce-scatter."""
    views, readers = {collective.instruction}, set()
    for instruction in fused if collective.kind == "all-reduce" else ():
        if not views.isdisjoint(instruction.operands):
            if instruction.opcode in ("bitcast", "get-tuple-element"):
                views.add(instruction)
            else:
                readers.add(instruction.opcode)
    return readers == {"dynamic-slice"}


def collectives_in(instruction: Instruction) -> list[Collective]:
    """Return the collective that it is or starts, or else those that it wraps."""
    own = as_collective(instruction)
    return [own] if own else wrapped_collectives(instruction)


def metadata_source(instruction: Instruction) -> Instruction:
    """Return the wrapped collective if it has metadata. A wrapper's may describe other work."""
    wrapped = (collective.instruction for collective in wrapped_collectives(instruction))
    return next(filter(attributes.metadata, wrapped), instruction)


def chain_key(collective: Collective) -> Hashable:
    """Return what the fusions of one TPU chain have in common, each in its own collective."""
    instruction = collective.instruction
    return (
        instruction.attributes.get("channel_id"),
        attributes.frontend_attributes(instruction).get("chain_id"),
        collective.output.text_without_layout,
    )


def is_ordering_token(shape: Shape, collective: Collective) -> bool:
    """Say whether it is the dummy scalar operand that PyTorch/XLA adds to order collectives."""
    return not shape.rank and len(collective.inputs) > 1


def reducer_opcode(reducer: Computation) -> str | None:
    """Return the one operation that a reducer applies to its two parameters, in either order."""
    parameters = reducer.parameters
    is_plain = len(parameters) == 2 and reducer.root.operands in (parameters, parameters[::-1])
    return reducer.root.opcode if is_plain else None


def unused_channel_id(module: Module) -> int:
    others = [each for each in module.instructions() if each.opcode not in LOCAL]
    numbered = [instruction for instruction in others if "channel_id" in instruction.attributes]
    return max([0, *(attributes.integer(each, "channel_id") for each in numbered)]) + 1
