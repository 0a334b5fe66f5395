"""Schedules gathers as chains: one at a time, each fused with the matmuls that it overlaps.

Working from the end, a gather takes the nearest matmuls that no later one has taken, until they
cover it. It reaches back past the gather before it only for time that the earlier gathers can
spare. So where gathers are the bottleneck each spans one matmul, and none waits in memory for its
user. One that is left without a matmul stays synchronous.
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import fields, replace
from itertools import accumulate, pairwise

from hlosim.hlo.editing.starts import split_into_start_and_done
from hlosim.hlo.ir import Computation, Instruction, Names, post_order
from hlosim.hlo.ops.async_forms import is_async, start_shape, wrapped_instructions
from hlosim.hlo.ops.opcodes import COLLECTIVES, MAIN_WORK, VIEWS, has_side_effect
from hlosim.schedules.target import Costs


class GatherChains:
    """The synchronous gathers of one computation, and the matmuls that they could overlap."""

    def __init__(self, computation: Computation, costs: Costs, names: Names) -> None:
        self._computation, self._costs, self._names = computation, costs, names
        gather_when_needed(computation)
        self._order = order = computation.instructions
        self._places = [place for place, each in enumerate(order) if each.opcode == "all-gather"]
        self._matmuls = [
            p for p, each in enumerate(order) if self._places and can_overlap_chain(each)
        ]
        self._floors = _floors(order, self._places, set(self._matmuls)) if self._places else []
        self._synchronous = [replace(order[place]) for place in self._places]
        self._spare_from = self._first_spare_matmuls()

    def _first_spare_matmuls(self) -> list[int]:
        """Return, for each gather, the place from which no earlier one needs the matmuls.

        That is where the gather before it would end, if each started as early as it could.
        """
        matmuls, found, free_at = self._matmuls, [], 0.0
        lengths = (self._costs.compute_seconds(self._order[place]) for place in matmuls)
        starts = [0.0, *accumulate(lengths)]
        middles = [(start + end) / 2 for start, end in pairwise(starts)]
        for place, floor in zip(self._places, self._floors, strict=True):
            first = bisect_left(middles, free_at)
            found.append(matmuls[first] if first < len(matmuls) else place)
            begin = max(free_at, starts[bisect_left(matmuls, floor)])
            end = begin + collective_seconds(self._order[place], self._costs)
            free_at = min(end, starts[bisect_left(matmuls, place)])
        return found

    def place(self, reach: int) -> None:
        """Start each gather at most `reach` matmuls before its place, undoing an earlier try."""
        order, matmuls = self._order, self._matmuls
        ahead_of: dict[int, list[Instruction]] = defaultdict(list)  # by place, the latest first
        slot_taken_at = len(order)
        for number, place in reversed(list(enumerate(self._places))):
            gather, end = order[place], min(place, slot_taken_at)
            for field in fields(gather):
                setattr(gather, field.name, getattr(self._synchronous[number], field.name))
            ahead_of[end].append(gather)
            first = max(
                bisect_left(matmuls, self._floors[number]), bisect_left(matmuls, place) - reach
            )
            previous = self._places[number - 1] if number else -1
            free = matmuls[first : bisect_left(matmuls, end)]
            del free[: min(bisect_left(free, self._spare_from[number]), len(free) - 1)]
            slot_taken_at = self._covering(gather, free, previous) if free else end
            if free:
                name, gather.name = gather.name, self._names.fresh(f"{gather.name}-done")
                start = split_into_start_and_done(gather, self._names)
                start.name = name  # traces and errors name a transfer by its start
                ahead_of[slot_taken_at].append(start)
        wanted: list[Instruction] = []
        for place, own in enumerate(order):
            wanted += [*reversed(ahead_of.get(place, ())), own]
        self._computation.instructions = post_order(wanted)

    def _covering(self, gather: Instruction, free: list[int], previous: int) -> int:
        """Return the place of the first matmul that the gather takes from the end of `free`."""
        *earlier, taken = free
        uncovered = collective_seconds(gather, self._costs) - self._costs.compute_seconds(
            self._order[taken]
        )
        for matmul in reversed(earlier):
            seconds = self._costs.compute_seconds(self._order[matmul])
            # One that would mostly go to waste is left to the gather before, if that can use it.
            if uncovered <= (seconds / 2 if matmul < previous else 0):
                break
            uncovered, taken = uncovered - seconds, matmul
        return taken


def gather_when_needed(computation: Computation) -> None:
    """Move each synchronous gather down to the first instruction that reads it."""
    lazy = set(computation.having("all-gather"))
    if not lazy:
        return
    for instruction in computation.instructions:
        if instruction.opcode in VIEWS and not lazy.isdisjoint(instruction.operands):
            lazy.add(instruction)
    computation.instructions = post_order(sorted(computation.instructions, key=lazy.__contains__))


def can_overlap_chain(instruction: Instruction) -> bool:
    """Say whether it is a matmul, a kernel of the user's, or a loop that may hold either."""
    if instruction.opcode == "fusion":
        return any(inner.opcode in MAIN_WORK for inner in wrapped_instructions(instruction))
    return instruction.opcode in MAIN_WORK


def _floors(order: list[Instruction], gathers: list[int], matmuls: set[int]) -> list[int]:
    """Return the earliest place of each gather, which takes along the light work that feeds it.

    Gathers keep their order, so none is below that of the one before.
    """
    earliest: dict[Instruction, int] = {}
    for place, instruction in enumerate(order):
        is_fixed = (
            place in matmuls
            or (instruction.opcode in COLLECTIVES and instruction.opcode != "all-gather")
            or is_async(instruction)
            or has_side_effect(instruction)
        )
        needed = max([0, *map(earliest.__getitem__, instruction.predecessors)])
        earliest[instruction] = place + 1 if is_fixed else needed
    return list(accumulate((earliest[order[place]] for place in gathers), max))


def collective_seconds(collective: Instruction, costs: Costs) -> float:
    """Return how long a synchronous collective takes alone."""
    start = collective.copy(collective.name, collective.operands)
    start.opcode = f"{collective.opcode}-start"
    start.shape = start_shape(collective.opcode, collective.operands, collective.shape)
    transfer = costs.transfer(start)
    return transfer.seconds if transfer else 0
