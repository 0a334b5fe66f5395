"""Chooses the buffers that live in VMEM, as the TPU compiler does once the order is fixed.

Loop bodies choose first, since they run most often. Within a computation, the buffers that are
used most often for the time that they are held go first. A loop's state is in VMEM if the caller's
buffer is. Otherwise an input that each iteration reads whole is copied in before the loop.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from hlosim.hlo.ir import Computation, Instruction, Names
from hlosim.hlo.ir.shapes import VMEM_SPACE, ShapeIndex
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, SLICING, family
from hlosim.schedules.memory.buffers import Buffer, Buffers
from hlosim.schedules.memory.liveness import Liveness
from hlosim.schedules.steps.copies import copied

_PARTIAL = SLICING | {"dynamic-update-slice"}
_PASSING_ON = family("bitcast convert pad reshape transpose")
_LOOP_USES = 4
"""How many uses by kernels it counts for when a loop's body has kept room for a buffer."""


@dataclass
class _VmemPlan:
    temporaries: set[Buffer] = field(default_factory=set)
    state: dict[ShapeIndex, Buffer] = field(default_factory=dict)
    """For a loop's body, the parts of its parameter that it has kept room for."""
    peak_bytes: int = 0


def assign_vmem(liveness: Liveness, room_bytes: int, names: Names) -> None:
    """Move buffers of a scheduled module into that much VMEM, in place."""
    callers = [i for c in liveness.computations for i in c.instructions if i.opcode in CONTROL_FLOW]
    calls = Counter(callee for caller in callers for callee in caller.called)
    loops = {
        each.callee("body"): each
        for each in callers
        if each.opcode == "while" and all(calls[callee] == 1 for callee in each.called)
    }
    plans: dict[Computation, _VmemPlan] = {}
    for computation in liveness.computations:
        plans[computation] = _plan(liveness, computation, loops, plans, room_bytes)

    given: dict[Computation, set[ShapeIndex]] = {}
    for computation in reversed(liveness.computations):
        buffers, placed = liveness.buffers[computation], plans[computation].temporaries
        for index in given.get(computation, ()):
            placed.add(buffers.values[computation.parameters[0]][index])
            placed.update([buffers.results[index]] if computation in loops else [])
        order: list[Instruction] = []
        for each in computation.instructions:
            parts = {index for index, buffer in buffers.values[each].items() if buffer in placed}
            if each.opcode == "while" and (body := each.callee("body")) in loops:
                inner = liveness.buffers[body]
                fetched = {i for i, b in plans[body].state.items() if inner.results[i] is b} - parts
                each.operands[0] = copied(each.operands[0], fetched, order, names, VMEM_SPACE)
                given |= dict.fromkeys(each.called, parts | fetched)
            _move(each, parts)
            order.append(each)
        computation.instructions = order


def _move(instruction: Instruction, parts: set[ShapeIndex]) -> None:
    if not parts:
        return
    instruction.shape = instruction.shape.in_space(VMEM_SPACE, parts)
    if instruction.opcode == "fusion":
        root = instruction.called[0].root
        root.shape = instruction.shape
        if root.opcode == "tuple":
            for output, shape in zip(root.operands, root.shape.elements, strict=True):
                output.shape = shape


def _plan(
    liveness: Liveness,
    computation: Computation,
    loops: dict[Computation, Instruction],
    plans: dict[Computation, _VmemPlan],
    room_bytes: int,
) -> _VmemPlan:
    buffers, order = liveness.buffers[computation], computation.instructions
    left = np.full(len(order) + 1, room_bytes)
    uses: dict[Buffer, int] = defaultdict(int)
    reserved: dict[Buffer, list[int]] = defaultdict(list)  # where a loop has counted it already
    pinned = set(buffers.results.values())
    for place, instruction in enumerate(order):
        if instruction.opcode not in CONTROL_FLOW:
            for buffer in _used_whole(instruction, buffers):
                uses[buffer] += 1
            continue
        left[place] -= max(plans[callee].peak_bytes for callee in instruction.called)
        if instruction.opcode != "while" or (body := instruction.callee("body")) not in loops:
            pinned.update(buffers.read[instruction], buffers.values[instruction].values())
            continue
        movable = _movable_state(liveness.buffers[body])
        for index, buffer in buffers.values[instruction].items():
            if index in plans[body].state:
                uses[buffer] += _LOOP_USES
                reserved[buffer].append(place)
            elif index not in movable:
                pinned.add(buffer)

    spans = {
        buffer: (first, last)
        for buffer, first, last, sign in liveness.footprints[computation].lifetimes
        if sign > 0 and buffer not in pinned
    }
    state = _movable_state(buffers) if computation in loops else {}
    held = pinned - set(buffers.results.values())
    for index, buffer in state.items():
        if buffer not in held and buffers.results[index] not in held:
            spans[buffer] = (0, len(order))
            if (result := buffers.results[index]) is not buffer:
                uses[buffer] += uses[result]

    def worth(buffer: Buffer) -> float:
        return uses[buffer] / (spans[buffer][1] - spans[buffer][0] + 1)

    placed = set()
    for buffer in sorted(spans, key=worth, reverse=True):
        first, last = spans[buffer]
        is_read = uses[buffer] > (buffer.owner.opcode != "parameter")  # the write is one use
        if not (is_read and buffer.shape.rank and 0 < buffer.size_bytes <= room_bytes // 2):
            continue
        after = left[first : last + 1] - buffer.size_bytes
        for place in set(reserved[buffer]):
            after[place - first] += buffer.size_bytes
        if after.min() >= 0:
            left[first : last + 1] = after
            placed.add(buffer)
    return _VmemPlan(
        placed - set(state.values()),
        {index: buffer for index, buffer in state.items() if buffer in placed},
        room_bytes - int(left.min()),
    )


def _movable_state(body: Buffers) -> dict[ShapeIndex, Buffer]:
    """Return the parts of a loop's state that share their memory with no other part."""
    state, results = body.values[body.computation.parameters[0]], body.results
    returned = Counter(results.values())
    return {
        index: buffer
        for index, buffer in state.items()
        if returned[results[index]] == 1
        and (results[index] is buffer or not returned[buffer])
        and (results[index] is buffer or results[index].owner.opcode != "parameter")
    }


def _used_whole(instruction: Instruction, buffers: Buffers) -> list[Buffer]:
    """Return the buffers that it writes or reads, but for those of which it touches a window."""
    if instruction.opcode == "parameter" or not (
        buffers.read[instruction] or buffers.allocated[instruction]
    ):
        return []
    if instruction.opcode == "fusion":
        whole = _read_whole(instruction.called[0])
        operands = [x for n, x in enumerate(instruction.operands) if n in whole]
    else:
        operands = instruction.operands[instruction.opcode in _PARTIAL :]
    read = (buffer for operand in operands for buffer in buffers.values[operand].values())
    return [*buffers.allocated[instruction], *read]


def _read_whole(fused: Computation) -> set[int]:
    """Return the numbers of the parameters that are not just sliced or updated."""
    whole = {fused.root}
    for instruction in reversed(fused.instructions):
        if instruction in whole or instruction.opcode not in _PASSING_ON:
            whole.update(instruction.operands[instruction.opcode in _PARTIAL :])
    return {int(instruction.payload) for instruction in whole if instruction.opcode == "parameter"}
