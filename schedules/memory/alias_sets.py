"""Alias sets: the buffers that must share an address, with their live ranges over the module."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.ops.async_forms import is_async
from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.schedules.memory.buffers import Buffer, Value, overwritten_operands
from hlosim.schedules.memory.liveness import Liveness


class LiveRange(NamedTuple):
    """The times at which memory is first written and last read, and its buffer at each.

    Time counts the instructions of the whole module, with each callee once, before its caller.
    """

    first: int
    written: Buffer
    last: int
    read: Buffer


@dataclass(eq=False, slots=True)
class AliasSet:
    """Buffers that must have one address, such as a loop's state inside the loop and outside."""

    buffer: Buffer
    """The outermost of them."""
    live_ranges: list[LiveRange]
    has_one_value: bool
    """Whether one kernel writes it, and nothing updates it."""
    has_all_ranges: bool = True
    """False in a computation that has several callers, since the ranges are those of one."""

    def free_between(self, last: int, read: Buffer, first: int, written: Buffer) -> None:
        """Leave the memory free between an old value's last use and the new value."""
        for number, live_range in enumerate(self.live_ranges):
            if live_range.first <= last < first <= live_range.last:
                self.live_ranges[number : number + 1] = (
                    live_range._replace(last=last, read=read),
                    live_range._replace(first=first, written=written),
                )
                return


def find_alias_sets(liveness: Liveness) -> dict[Buffer, AliasSet]:
    """Give every buffer of the module its alias set."""
    lengths: dict[Computation, int] = {}
    callers: Counter[Computation] = Counter()
    for computation in liveness.computations:
        callees = [c for caller in computation.having(*CONTROL_FLOW) for c in caller.called]
        lengths[computation] = len(computation.instructions) + sum(
            map(lengths.__getitem__, callees)
        )
        callers.update(callees)
    alias_sets: dict[Buffer, AliasSet] = {}
    starts = {liveness.module.entry: 0}
    for computation in reversed(liveness.computations):  # callers first
        times, entered = [starts[computation]], []
        for instruction in computation.instructions:
            time = times[-1]
            for callee in _callees_in_order(instruction):
                if callee not in starts:
                    starts[callee] = time
                    entered.append((instruction, callee))
                callers[callee] += callers[computation] > 1
                time += lengths[callee]
            times.append(time + 1)
        _add_alias_sets(liveness, computation, times, callers[computation] <= 1, alias_sets)
        for caller, callee in entered:
            for inner, outer in _passed(liveness, computation, caller, callee):
                for index in inner.keys() & outer.keys():
                    alias_sets.setdefault(inner[index], alias_sets[outer[index]])
    return alias_sets


def _add_alias_sets(
    liveness: Liveness,
    computation: Computation,
    times: list[int],
    has_one_caller: bool,
    alias_sets: dict[Buffer, AliasSet],
) -> None:
    """Add those that no caller passed in. `times` has when each instruction's callees begin."""
    buffers, homes = liveness.buffers[computation], liveness.homes[computation]
    start, end = times[0], times[-1]
    last_read = {buffer: times[place + 1] - 1 for buffer, place in buffers.last_reads().items()}
    last_read |= dict.fromkeys(buffers.results.values(), end)
    for parameter in computation.parameters:
        for buffer in buffers.allocated[parameter]:
            alias_sets.setdefault(
                buffer, AliasSet(buffer, [LiveRange(start, buffer, end, buffer)], False)
            )
    for position, instruction in enumerate(computation.instructions):
        first, allocated = times[position], buffers.allocated[instruction]
        for buffer in allocated:
            if buffer in alias_sets:
                continue
            if home := homes.get(buffer):
                alias_sets[buffer] = alias_sets[home]
                alias_sets[home].free_between(last_read.get(home, start), home, first, buffer)
            else:
                live_range = LiveRange(
                    first, buffer, last_read.get(buffer, times[position + 1] - 1), buffer
                )
                is_kernel = not is_async(instruction) and instruction.opcode not in CONTROL_FLOW
                alias_sets[buffer] = AliasSet(buffer, [live_range], is_kernel, has_one_caller)
        value = buffers.values[instruction]
        if buffers.read[instruction] and len(allocated) < len(value):
            for index in overwritten_operands(instruction).keys() & value.keys():
                alias_sets[value[index]].has_one_value = False


def _callees_in_order(caller: Instruction) -> list[Computation]:
    if caller.opcode == "while":
        return [caller.callee("condition"), caller.callee("body")]
    return caller.called if caller.opcode in CONTROL_FLOW else []


def _passed(
    liveness: Liveness, computation: Computation, caller: Instruction, callee: Computation
) -> Iterator[tuple[Value, Value]]:
    """Pair a callee's parameters and results with the caller's values that they are."""
    inside, outside = liveness.buffers[callee], liveness.buffers[computation].values
    operands = caller.operands
    if caller.opcode == "conditional":
        operands = [operands[1 + caller.branches.index(callee)]]
    for parameter, operand in zip(callee.parameters, operands, strict=False):
        yield inside.values[parameter], outside[operand]
    if caller.opcode != "while":  # a body's results go to its parameter
        yield inside.results, outside[caller]
