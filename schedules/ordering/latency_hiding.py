"""Puts compute between each transfer's start and its done, and no more than covers it.

A reduction starts as soon as its input exists, so its done is moved later. What remains uncovered,
gathers above all, has its start moved earlier. Memory is a cap and never a target: a scheduler that
prefetched all it could would make every gather long-lived, and hide what merging them costs.
"""

import heapq
from collections import Counter
from dataclasses import dataclass

from hlosim.hlo.editing.starts import placement_hint, span_whole_iteration
from hlosim.hlo.ir import Computation, Instruction, post_order
from hlosim.hlo.ops.async_forms import is_async, is_done, start_of, wrapped_instructions
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, MAIN_WORK, has_side_effect
from hlosim.schedules.memory.buffers import Buffer, Buffers
from hlosim.schedules.memory.liveness import Liveness
from hlosim.schedules.target import Costs, TransferEstimate

DEFAULT_PREFETCH = 1

_MOST_TIMES_HELD = 16
"""Without a limit, a chain of transfers would be held back whole behind each of its links."""
_CAPPED = (
    "Some transfers were not overlapped, because that would need more than the usable memory. "
    "With more of it the step could be faster."
)


def hide_latency(
    liveness: Liveness, costs: Costs, max_prefetch: int, limit_bytes: int, only_new: bool = False
) -> None:
    """Reorder every computation. With `only_new`, move only the gathers that a pass has added."""
    allowance = _allowances(liveness, limit_bytes)
    for computation in liveness.computations:
        live = liveness.update(computation).live_bytes
        order = computation.instructions
        estimates = {each: found for each in order if (found := costs.transfer(each))}
        transfers = {
            s: each for s, each in estimates.items() if placement_hint(s) != "whole-iteration"
        }
        movable = {s for s in transfers if not only_new or placement_hint(s)}
        if not (movable if only_new else estimates):
            continue
        state = _OverlapState(
            liveness.buffers[computation],
            transfers,
            seconds={each: costs.compute_seconds(each) for each in order},
            room_bytes={
                each: allowance[computation] - n for each, n in zip(order, live, strict=True)
            },
        )
        late = _starts_at_dones(order, movable) if only_new else _sink_dones(order, state)
        computation.instructions = _hoist_starts(late, state, max_prefetch, movable)
        span_whole_iteration(computation)
        if liveness.update(computation).peak_bytes > max(allowance[computation], *live):
            computation.instructions = order  # the state is an estimate; the cap is not
            liveness.update(computation)
            state.met_cap = True
        if state.met_cap and _CAPPED not in liveness.module.notes:
            liveness.module.notes.append(_CAPPED)


def _allowances(liveness: Liveness, limit_bytes: int) -> dict[Computation, int]:
    """Work out the bytes that each computation may use, given what is live in its callers."""
    allowance = {liveness.module.entry: limit_bytes - liveness.argument_bytes}
    for computation in reversed(liveness.computations):
        own_bytes = liveness.footprints[computation].own_bytes
        for instruction, outside in zip(computation.instructions, own_bytes, strict=True):
            for callee in instruction.called if instruction.opcode in CONTROL_FLOW else ():
                left = allowance[computation] - outside
                allowance[callee] = min(left, allowance.get(callee, left))
    return allowance


@dataclass
class _OverlapState:
    """Which compute already covers a transfer, and how much memory is left at each instruction."""

    buffers: Buffers
    transfers: dict[Instruction, TransferEstimate]
    seconds: dict[Instruction, float]
    room_bytes: dict[Instruction, int]
    met_cap: bool = False

    def __post_init__(self) -> None:
        self.unclaimed_seconds = dict(self.seconds)
        self.uncovered_seconds = {start: each.seconds for start, each in self.transfers.items()}

    def has_room(self, instruction: Instruction, size_bytes: int) -> bool:
        fits = size_bytes <= max(self.room_bytes[instruction], 0)
        self.met_cap |= not fits
        return fits

    def cover(self, start: Instruction, compute: Instruction) -> None:
        claimed = min(self.uncovered_seconds[start], self.unclaimed_seconds[compute])
        self.uncovered_seconds[start] -= claimed
        self.unclaimed_seconds[compute] -= claimed

    def relieve(self, compute: Instruction, newcomers: list[Instruction]) -> None:
        """Work that lands just before `compute` can cover what it covered, and so free it."""
        for each in newcomers if self.seconds[compute] else ():
            claimed = self.seconds[compute] - self.unclaimed_seconds[compute]
            taken_over = min(claimed, self.unclaimed_seconds[each])
            self.unclaimed_seconds[each] -= taken_over
            self.unclaimed_seconds[compute] += taken_over

    def start_finished_by(self, instruction: Instruction) -> Instruction | None:
        start = start_of(instruction) if is_done(instruction) else None
        return start if start in self.transfers else None

    def is_gather_done(self, instruction: Instruction) -> bool:
        start = self.start_finished_by(instruction)
        return start is not None and self.transfers[start].is_gather


@dataclass(eq=False)
class _Postponed:
    """A done that is being held back, and then the instructions that wait for it."""

    start: Instruction
    instructions: list[Instruction]
    held_bytes: int


def _starts_at_dones(order: list[Instruction], starts: set[Instruction]) -> list[Instruction]:
    return post_order(each for each in order if each not in starts)


def _sink_dones(order: list[Instruction], state: _OverlapState) -> list[Instruction]:
    position = {each: p for p, each in enumerate(order)}
    urgent = _leading_to_main_work(order, state)
    todo = list(range(len(order)))
    result: list[Instruction] = []
    postponed: list[_Postponed] = []
    holder: dict[Instruction, _Postponed] = {}
    times_held: Counter[Instruction] = Counter()

    def release(held: _Postponed) -> None:
        postponed.remove(held)
        result.append(held.instructions[0])
        for each in held.instructions:
            del holder[each]
        for each in held.instructions[1:]:
            heapq.heappush(todo, position[each])

    while todo or postponed:
        if not todo:
            release(postponed[0])
            continue
        each = order[todo[0]]
        blockers = [holder[p] for p in each.predecessors if p in holder] if holder else []
        is_free = not state.seconds[each] and each not in state.transfers
        may_wait = blockers and (is_free or each not in urgent) and not has_side_effect(each)
        if may_wait and times_held[each] < _MOST_TIMES_HELD:
            times_held[each] += 1
            holder[each] = max(blockers, key=postponed.index)
            holder[each].instructions.append(order[heapq.heappop(todo)])
        elif due := blockers or _in_the_way(each, postponed, state):
            release(due[0])
        elif (start := state.start_finished_by(each)) and not state.is_gather_done(each):
            held_bytes = sum(buffer.size_bytes for buffer in state.buffers.read[each])
            holder[each] = _Postponed(start, [order[heapq.heappop(todo)]], held_bytes)
            postponed.append(holder[each])
        else:
            result.append(order[heapq.heappop(todo)])
            for held in postponed:
                state.cover(held.start, each)
                state.room_bytes[each] -= held.held_bytes
    return result


def _in_the_way(
    each: Instruction, postponed: list[_Postponed], state: _OverlapState
) -> list[_Postponed]:
    """List the dones that must come before `each`: covered, over the cap, or in its lane."""
    if not state.has_room(each, sum(held.held_bytes for held in postponed)):
        return postponed
    lane = state.transfers[each].lane if each in state.transfers else None
    return [
        held
        for held in postponed
        if state.uncovered_seconds[held.start] <= 0
        or state.transfers[held.start].lane == lane
        or has_side_effect(each)
    ]


def _leading_to_main_work(order: list[Instruction], state: _OverlapState) -> set[Instruction]:
    """Find what may not be postponed.

    The rest, such as an optimiser's update, can wait for a done.
    """
    urgent: set[Instruction] = set()
    for each in reversed(order):
        if (
            each in urgent
            or any(part.opcode in MAIN_WORK for part in (each, *wrapped_instructions(each)))
            or any(map(state.is_gather_done, (each, *each.operands)))
        ):
            urgent.update((each, *each.predecessors))
    return urgent


def _hoist_starts(
    order: list[Instruction], state: _OverlapState, max_prefetch: int, movable: set[Instruction]
) -> list[Instruction]:
    result: list[Instruction] = []
    unused_gathers: list[set[Buffer]] = []
    prefetches: dict[Instruction, int] = {}  # gathers that are started, and first used later on
    for each in order:
        if state.seconds[each] or each in state.transfers:
            read = state.buffers.read[each]
            unused_gathers = [buffers for buffers in unused_gathers if buffers.isdisjoint(read)]
        prefetches[each] = len(unused_gathers)
        result.append(each)
        if each in movable:
            _hoist_last(result, state, prefetches, max_prefetch)
            if state.transfers[each].is_gather:
                unused_gathers.append(set(state.buffers.allocated[each]))
    return result


def _hoist_last(
    result: list[Instruction],
    state: _OverlapState,
    prefetches: dict[Instruction, int],
    max_prefetch: int,
) -> None:
    """Move the start at the end of `result` earlier, along with the last work that feeds it."""
    start = result[-1]
    transfer = state.transfers[start]
    moving, needed = [start], set(start.predecessors)
    moving_seconds, moving_bytes = 0.0, _allocated_bytes(start, state)
    may_push = not transfer.is_gather  # the start ahead of it in its lane, which it must not pass
    crossed: list[tuple[Instruction, int]] = []
    settled = (len(result) - 1, 1, 0)  # the last place that gained cover, and both lists there
    for place in reversed(range(len(result) - 1)):
        each = result[place]
        other = state.transfers.get(each)
        is_ahead = other is not None and other.lane == transfer.lane
        if state.uncovered_seconds[start] <= 0 or (is_ahead and not may_push):
            break
        if is_ahead or each in needed:
            if is_ahead:
                may_push, moving_seconds = False, 0
            elif moving_seconds > transfer.seconds or not _may_move(each):
                break
            moving_seconds += state.seconds[each]
            moving.append(each)
            needed.update(each.predecessors)
            moving_bytes += _allocated_bytes(each, state)
            continue
        is_full = transfer.is_gather and prefetches[each] >= max_prefetch
        if (is_full and state.seconds[each]) or not state.has_room(each, moving_bytes):
            break
        crossed.append((each, moving_bytes))
        state.relieve(each, moving)
        if state.unclaimed_seconds[each] > 0:
            state.cover(start, each)
            settled = (place, len(moving), len(crossed))
    place, moved, passed = settled
    for each, held_bytes in crossed[:passed]:
        prefetches[each] += transfer.is_gather
        state.room_bytes[each] -= held_bytes
    result[place:] = [*moving[:moved][::-1], *(each for each, _ in crossed[:passed][::-1])]


def _allocated_bytes(instruction: Instruction, state: _OverlapState) -> int:
    if instruction.opcode == "parameter":
        return 0
    return sum(buffer.size_bytes for buffer in state.buffers.allocated[instruction])


def _may_move(producer: Instruction) -> bool:
    return not (is_async(producer) or producer.opcode in CONTROL_FLOW or has_side_effect(producer))
