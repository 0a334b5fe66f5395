"""Finds the arrays that are gathered twice, and adds a gather where readers lie far apart."""

from collections.abc import Hashable
from itertools import pairwise
from typing import NamedTuple

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.transfers import CollectiveEnds, find_transfers, transfer_like
from hlosim.hlo.evaluator.values import is_elided
from hlosim.hlo.ir import Computation, Instruction, Users
from hlosim.hlo.ops.async_forms import is_async
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, ELEMENTWISE, LOCAL, VIEWS
from hlosim.schedules.memory.buffers import find_buffers, overwritten_operands

_LEAST_GAP = 8
"""The instructions between two readers, below which a second gather could free nothing."""
_UNARY_VIEWS = ELEMENTWISE | {"bitcast", "copy", "fusion", "get-tuple-element", "transpose"}
_ANNOTATIONS = ("backend_config", "channel_id", "frontend_attributes", "metadata", "sharding")


class RepeatedGather(NamedTuple):
    """Two gathers of one value. When the second is off, its readers take the first's result."""

    first: CollectiveEnds
    second: CollectiveEnds
    is_on: bool


def offer_repeats(builder: Builder, computation: Computation) -> list[RepeatedGather]:
    users, buffers = computation.users(), find_buffers(computation)
    position = {instruction: place for place, instruction in enumerate(computation.instructions)}
    by_value: dict[Hashable, list[CollectiveEnds]] = {}
    readers = {}
    for gather in find_transfers(computation, users, ["all-gather"], {}):
        found = _views_and_readers(gather.done, users)
        if gather.done.shape.is_tuple or not found[1] or computation.root in found[0]:
            continue
        gathered = buffers.values[gather.done][()]
        if all(_only_reads(x) and gathered not in buffers.values[x].values() for x in found[1]):
            readers[gather] = found
            value = _recipe(gather.start), _value(gather.start.operands[0])
            by_value.setdefault(value, []).append(gather)
    repeats, added = [], {}
    for first, *others in by_value.values():
        if others:
            repeats.append(RepeatedGather(first, others[0], is_on=True))
            continue
        views, reading = readers[first]
        reading.sort(key=position.__getitem__)
        gaps = [position[later] - position[earlier] for earlier, later in pairwise(reading)]
        if max(gaps, default=0) < _LEAST_GAP:
            continue
        second = transfer_like(builder, first, first.start.operands, first.shapes, first.is_async)
        twins = {first.done: second.done}
        for view in views[1:]:
            twins[view] = view.copy(builder.names.fresh("bitcast"), [twins[view.operands[0]]])
        for reader in reading[gaps.index(max(gaps)) + 1 :]:
            reader.operands = [twins.get(operand, operand) for operand in reader.operands]
        added[first.start] = second.start
        repeats.append(RepeatedGather(first, second, is_on=False))
    # Straight after the first, it is sure to come before whatever writes over their operand.
    computation.instructions = [
        instruction
        for old in computation.instructions
        for instruction in (old, added.get(old))
        if instruction
    ]
    computation.restore_order()
    return repeats


def _views_and_readers(
    done: Instruction, users: Users
) -> tuple[list[Instruction], list[Instruction]]:
    views, readers = [done], dict[Instruction, None]()
    for view in views:
        for user in users[view]:
            if user.opcode == "bitcast":
                views.append(user)
            else:
                readers[user] = None
    return views, list(readers)


def _only_reads(reader: Instruction) -> bool:
    return not (reader.opcode in VIEWS | CONTROL_FLOW or is_async(reader))


def _value(instruction: Instruction) -> Hashable:
    """Describe a shard by the chain of cheap steps that makes it, such as a convert."""
    steps = []
    while (
        instruction.opcode in _UNARY_VIEWS
        and len(instruction.operands) == 1
        and not overwritten_operands(instruction)
        and (recipe := _recipe(instruction))
    ):
        steps.append(recipe)
        instruction = instruction.operands[0]
    return tuple(steps), instruction


def _recipe(instruction: Instruction) -> Hashable:
    """Describe what it does, whatever its name. It is None if that cannot be told."""
    inside: list[Hashable] = []
    for fused in instruction.called:
        number = {inner: place for place, inner in enumerate(fused.instructions)}
        if any(inner.opcode not in LOCAL or is_elided(inner) for inner in number):
            return None
        inside += [(_recipe(inner), *map(number.get, inner.operands)) for inner in number]
        inside.append(number[fused.root])
    written = sorted(item for item in instruction.attributes.items() if item[0] not in _ANNOTATIONS)
    has_channel = "channel_id" in instruction.attributes
    head = instruction.opcode, str(instruction.shape), instruction.payload, has_channel
    return *head, tuple(written), tuple(inside)
