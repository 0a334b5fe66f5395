"""One view of a collective, whichever of its synchronous and asynchronous forms is written."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from hlosim.hlo import attributes
from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.opcodes import COLLECTIVES, async_parts, is_start
from hlosim.hlo.shapes import Shape

_OPENING = COLLECTIVES | {f"{kind}-start" for kind in COLLECTIVES}


@dataclass(frozen=True)
class Collective:
    kind: str
    instruction: Instruction
    """The one that carries the groups."""
    inputs: tuple[Shape, ...]
    output: Shape

    @property
    def size_bytes(self) -> int:
        """The larger of input and output on one device."""
        return max(sum(shape.data_bytes for shape in self.inputs), self.output.data_bytes)


def as_collective(instruction: Instruction) -> Collective | None:
    """For a synchronous collective or the start of an asynchronous one."""
    if instruction.opcode not in _OPENING:
        return None
    kind, step = async_parts(instruction.opcode)
    inputs = tuple(operand.shape for operand in instruction.operands)
    output = started_result(instruction) if step else instruction.shape
    if kind == "ragged-all-to-all" or "slice_sizes" in instruction.attributes:
        inputs = inputs[:1]  # the others are the output's buffer and offsets
    return Collective(kind, instruction, inputs, output)


def started_result(start: Instruction) -> Shape:
    """The shape that an asynchronous start will deliver."""
    if start.opcode == "all-reduce-start":
        return start.shape
    if len(start.shape.elements) < 2:
        raise start.error(
            f"is {start.shape}, but a start is a tuple of its operands and its result."
        )
    return start.shape.elements[0 if start.opcode in ("copy-start", "send", "recv") else 1]


def start_of(instruction: Instruction) -> Instruction | None:
    """The start of an update or a done; None if it reaches it through a tuple or a loop."""
    current = instruction.operands[0]
    while async_parts(current.opcode)[1] == "update":
        current = current.operands[0]
    return current if is_start(current) else None


def collectives_of(module: Module) -> Iterator[Collective]:
    """Each one as it is written, once, inside fusions too."""
    return filter(None, map(as_collective, module.instructions()))


def wrapped_instructions(instruction: Instruction) -> Iterator[Instruction]:
    """Everything inside a fusion or an `async-start`, however deeply."""
    if instruction.opcode in ("fusion", "async-start", "fusion-start"):
        for inner in instruction.callee("calls").instructions:
            yield inner
            if inner.callees:
                yield from wrapped_instructions(inner)


def wrapped_collectives(instruction: Instruction) -> list[Collective]:
    """The collectives inside a fusion or an `async-start`."""
    inner = list(wrapped_instructions(instruction))
    return [
        replace(collective, kind="reduce-scatter")
        if _is_only_sliced(collective, inner)
        else collective
        for collective in filter(None, map(as_collective, inner))
    ]


def _is_only_sliced(collective: Collective, fused: list[Instruction]) -> bool:
    """An all-reduce fused with a dynamic-slice is how the TPU compiler writes a reduce-scatter."""
    views, readers = {collective.instruction}, set()
    for each in fused if collective.kind == "all-reduce" else ():
        if not views.isdisjoint(each.operands):
            if each.opcode in ("bitcast", "get-tuple-element"):
                views.add(each)
            else:
                readers.add(each.opcode)
    return readers == {"dynamic-slice"}


def is_forced_synchronous(start: Instruction) -> bool:
    """The GPU compiler writes every collective as a start, and marks any that must not overlap."""
    return attributes.config_value(start, "collective_backend_config", "is_sync") is True


def chain_mark(instruction: Instruction) -> str:
    """`AsyncCollectiveStart` or `...Done`, for the two ends of a TPU chain or their fusions."""
    targets = map(attributes.custom_call_target, (instruction, *wrapped_instructions(instruction)))
    return next((target for target in targets if target.startswith("AsyncCollective")), "")


def is_between_slices(instruction: Instruction) -> bool:
    """Whether this send or recv is the TPU runtime's way to reach another slice."""
    return "_xla_megascale_transfer_type" in instruction.attributes.get("frontend_attributes", "")


def reducer_opcode(reducer: Computation) -> str | None:
    """The one operation that a reducer applies to its two parameters, in either order."""
    parameters = reducer.parameters
    is_plain = len(parameters) == 2 and reducer.root.operands in (parameters, parameters[::-1])
    return reducer.root.opcode if is_plain else None


def unused_channel_id(module: Module) -> int:
    used = (attributes.integer(each, "channel_id", 0) for each in module.instructions())
    return max(used, default=0) + 1
