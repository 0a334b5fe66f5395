"""Every way in which XLA writes an operation that overlaps others, and how its ends pair up.

- A start, any number of updates, and a done: `all-gather-start`, `copy-start`, `send` and so on.
- The same around a computation: `async-start`, `fusion-start`, and the `call-start` or
  `custom-call-start` that runs on SparseCore or on a second GPU stream.
- A TPU chain: a fusion that starts a collective, fusions that carry it along, and one that
  finishes it. Each of them repeats the collective, and it is one transfer.

The parser gives each of these one spelling: see `async_spellings`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Literal

from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.shapes import Shape, ShapeIndex, tuple_of
from hlosim.hlo.ops.custom_calls import Role, role_of

ChainEnd = Literal["start", "done"]

_MESSAGES = ("send", "recv")
_CONTROL_FLOW = ("call", "conditional", "while")
_CHAIN_ENDS: dict[Role, ChainEnd] = {Role.CHAIN_START: "start", Role.CHAIN_DONE: "done"}
_WRAPPED_STEMS = ("async", "custom-call", "fusion", *_CONTROL_FLOW)
_WRAPPERS = frozenset({"custom-call", "fusion", *(f"{stem}-start" for stem in _WRAPPED_STEMS)})
# Most starts are ((operands), result, context...). These are the others.
_RESULT_AT: dict[str, ShapeIndex] = {"all-reduce": (), "copy": (0,), "recv": (0,), "send": (2,)}
_OPERANDS_AT: dict[str, ShapeIndex | None] = {"all-reduce": None, "copy": (1,), "recv": None}


@cache
def async_parts(opcode: str) -> tuple[str, str]:
    """Split `all-gather-start` into ("all-gather", "start"). A plain opcode has the step ""."""
    stem, _, step = opcode.rpartition("-")
    return (stem, step) if step in ("start", "update", "done") else (opcode, "")


def stem_of(instruction: Instruction) -> str:
    """Return the opcode without its `-start`, `-update` or `-done`."""
    return async_parts(instruction.opcode)[0]


def is_start(instruction: Instruction) -> bool:
    """Say whether it opens an asynchronous operation, as a send and a recv do too."""
    return instruction.opcode.endswith("-start") or instruction.opcode in _MESSAGES


def is_done(instruction: Instruction) -> bool:
    return instruction.opcode.endswith("-done")


def follows_start(instruction: Instruction) -> bool:
    """Say whether it is an update or a done."""
    return instruction.opcode.endswith(("-done", "-update"))


def is_async(instruction: Instruction) -> bool:
    return is_start(instruction) or follows_start(instruction)


def start_of(instruction: Instruction) -> Instruction | None:
    """Return the start of an update or a done, or None if a tuple or a loop lies between."""
    first = steps_before(instruction)[0]
    return first if is_start(first) else None


def steps_before(instruction: Instruction) -> list[Instruction]:
    """Return the start and the updates that lead to an update or a done, in order."""
    steps = [instruction.operands[0]]
    while steps[-1].opcode.endswith("-update"):
        steps.append(steps[-1].operands[0])
    return steps[::-1]


def bound_operands(done: Instruction) -> list[Instruction]:
    """Return the operands of the whole operation, which updates may add to its start's."""
    start, *updates = steps_before(done)
    return [*start.operands, *(operand for each in updates for operand in each.operands[1:])]


def result_index(stem: str) -> ShapeIndex:
    """Return the index, in a start's tuple shape, of the result that its done returns."""
    return _RESULT_AT.get(stem, (1,))


def operands_index(stem: str) -> ShapeIndex | None:
    """Return the index, in a start's tuple shape, of its aliased operands, if it has them."""
    return _OPERANDS_AT.get(stem, (0,))


def start_shape(kind: str, operands: Sequence[Instruction], result: Shape) -> Shape:
    if kind == "all-reduce":
        return result
    inputs = [operand.shape for operand in operands]
    is_bare = kind in ("all-gather", "collective-permute") and len(inputs) == 1
    return tuple_of([inputs[0] if is_bare else tuple_of(inputs), result])


def started_result(start: Instruction) -> Shape:
    """Return the shape that a start will deliver. For a send, that is what it sends."""
    index = (0,) if start.opcode == "send" else result_index(stem_of(start))
    if index and len(start.shape.elements) < 2:
        raise start.error(
            f"is {start.shape}, but a start is a tuple of its operands and its result."
        )
    return start.shape.at(index)


def synchronous_twin(start: Instruction) -> Instruction:
    """Return the plain operation that a start stands for. It belongs to no computation."""
    stem = stem_of(start)
    return replace(start, opcode="fusion" if stem == "async" else stem, shape=started_result(start))


def is_forced_synchronous(start: Instruction) -> bool:
    """Say whether the GPU compiler, which writes every collective as a start, forbade overlap."""
    return attributes.config_value(start, "collective_backend_config", "is_sync") is True


def is_between_slices(instruction: Instruction) -> bool:
    """Say whether this send or recv is the TPU runtime's way to reach another slice."""
    return "_xla_megascale_transfer_type" in instruction.attributes.get("frontend_attributes", "")


def is_wrapper(instruction: Instruction) -> bool:
    """Say whether it runs its callees as one operation, as a fusion or an async call does."""
    return bool(instruction.callees) and instruction.opcode in _WRAPPERS


def wrapped_instructions(instruction: Instruction) -> list[Instruction]:
    """List everything inside a wrapper, however deep, and nothing for other instructions."""
    return _instructions_below(instruction) if is_wrapper(instruction) else []


def _instructions_below(caller: Instruction) -> list[Instruction]:
    found = []
    for callee in caller.called:
        for inner in callee.instructions:
            found.append(inner)
            if inner.callees and (inner.opcode in _WRAPPERS or inner.opcode in _CONTROL_FLOW):
                found += _instructions_below(inner)
    return found


def chain_end(instruction: Instruction) -> ChainEnd | None:
    """Say which end of a TPU chain this custom-call is, or this fusion holds."""
    for each in (instruction, *wrapped_instructions(instruction)):
        if each.opcode == "custom-call" and (end := _CHAIN_ENDS.get(role_of(each))):
            return end
    return None
