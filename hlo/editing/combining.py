"""Joins independent collectives into one, for the pass and for the estimate of the compiler."""

import heapq
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import chain

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.transfers import CollectiveEnds, find_transfers, transfer_like
from hlosim.hlo.ir import Computation, Instruction, attributes, post_order
from hlosim.hlo.ir.origins import scaled
from hlosim.hlo.ir.shapes import Layout, Shape
from hlosim.hlo.ops.collectives import reducer_opcode
from hlosim.hlo.ops.groups import Grid, comparable_groups
from hlosim.hlo.ops.opcodes import previous_effects

CombinedGroup = list[CollectiveEnds]
Effects = Mapping[Instruction, Instruction]
"""A computation's `previous_effects`, which combining leaves as they are."""

MAX_COMPILER_CLASSES = 32
"""Each class costs a walk of the computation. Real programs have a few for each mesh axis."""


@dataclass(frozen=True)
class Combiner:
    """Joins neighbouring collectives of one class: the same kind, groups, reduction and `key`."""

    limit_bytes: Mapping[str, int]
    """The largest combined collective, by kind. Other kinds are left alone."""
    size_bytes: Callable[[CollectiveEnds], int]
    key: Callable[[Instruction], Hashable] = lambda _: None
    accepts: Callable[[CollectiveEnds], bool] = lambda _: True
    max_count: int | None = None
    max_classes: int | None = None
    in_post_order: bool = False
    """Whether to take one kind after another and find neighbours in post order, as XLA does."""

    def apply(
        self,
        builder: Builder,
        computation: Computation,
        grid: Grid | None,
        refusals: dict[str, str],
    ) -> bool:
        """Say whether any were joined, and note in `refusals` why others were not."""
        effects, limits, changed = previous_effects(computation), self.limit_bytes, False
        if self.in_post_order:
            _put_in_post_order(computation, effects)
        alike: dict[Hashable, list[CollectiveEnds]] = {}
        transfers = find_transfers(computation, computation.users(), limits, refusals)
        for transfer in filter(self.accepts, transfers):
            if self.size_bytes(transfer) > limits[transfer.kind]:
                refusals[transfer.start.name] = "it is larger than threshold_bytes"
            else:
                key = _common_key(transfer, grid), self.key(transfer.start)
                alike.setdefault(key, []).append(transfer)
        classes = [members for members in alike.values() if len(members) > 1]
        if self.in_post_order:
            classes.sort(key=lambda members: list(limits).index(members[0].kind))
        # One class after the other: two that were planned together could close a cycle.
        for members in classes[: self.max_classes]:
            batches = self._batches(computation, effects, members)
            for (alone,) in (batch for batch in batches if len(batch) == 1):
                refusals[alone.start.name] = "its neighbours depend on it or would overfill it"
            if batches := [batch for batch in batches if len(batch) > 1]:
                combine(builder, computation, effects, batches)
                changed = True
                if self.in_post_order:
                    _put_in_post_order(computation, effects)
        return changed

    def _batches(
        self, computation: Computation, effects: Effects, transfers: list[CollectiveEnds]
    ) -> list[CombinedGroup]:
        """Return runs of neighbours. One ends where the next would depend on it or overfill it."""
        by_start = {transfer.start: transfer for transfer in transfers}
        batches: list[CombinedGroup] = [[]]
        dependents, size = set[Instruction](), 0
        for instruction in computation.instructions:
            depends = not dependents.isdisjoint(instruction.predecessors)
            depends |= effects.get(instruction) in dependents
            if transfer := by_start.get(instruction):
                overfills = size + self.size_bytes(transfer) > self.limit_bytes[transfer.kind]
                if depends or overfills or len(batches[-1]) == self.max_count:
                    batches.append([])
                    dependents, size = set(), 0
                batches[-1].append(transfer)
                size += self.size_bytes(transfer)
            if depends or transfer:
                dependents.add(instruction)
        return batches


def _common_key(transfer: CollectiveEnds, grid: Grid | None) -> Hashable:
    start = transfer.start
    reduction = [(reducer_opcode(c) or c, transfer.shapes[0].element_type) for c in start.called]
    return (
        start.opcode,
        comparable_groups(start, grid),
        "channel_id" in start.attributes,
        *reduction,
    )


def _put_in_post_order(computation: Computation, effects: Effects) -> None:
    earlier = {instruction: instruction.predecessors for instruction in computation.instructions}
    earlier |= {each: [*each.predecessors, effect] for each, effect in effects.items()}
    needed = set(chain.from_iterable(earlier.values()))
    ends = [instruction for instruction in computation.instructions if instruction not in needed]
    computation.instructions = post_order(ends, earlier.__getitem__)


def combine(
    builder: Builder, computation: Computation, effects: Effects, batches: list[CombinedGroup]
) -> None:
    """Make one collective of each batch, and move as little else as that allows."""
    position = {instruction: place for place, instruction in enumerate(computation.instructions)}
    replacements, old_starts = {}, set()
    for batch in batches:
        combined, results = _combined(builder, batch)
        position[combined.done] = min(position[transfer.done] for transfer in batch)
        position[combined.start] = position[batch[0].start]
        elements = iter(results)
        for each in batch:
            own = [next(elements) for _ in each.shapes]
            replacements[each.done] = builder.tuple_of(own) if each.done.shape.is_tuple else own[0]
            old_starts.add(each.start)
    computation.replace(replacements)
    kept = [each for each in computation.instructions if each not in old_starts]
    computation.instructions = _least_moved(kept, position, effects)


def _combined(builder: Builder, batch: CombinedGroup) -> tuple[CollectiveEnds, list[Instruction]]:
    """Return the one collective, and what stands for each array of the batch.

    Arrays that are split along different dimensions are viewed with that dimension first.
    """
    is_mixed = len({attributes.integers(transfer.start, "dimensions") for transfer in batch}) > 1
    arrays = [
        (operand, shape, attributes.integers(transfer.start, "dimensions")[0] if is_mixed else 0)
        for transfer in batch
        for operand, shape in zip(transfer.start.operands, transfer.shapes, strict=True)
    ]

    def view(value: Instruction, axis: int) -> Instruction:
        return builder.make("bitcast", _swapped(value.shape, axis), [value]) if axis else value

    operands = [view(operand, axis) for operand, _, axis in arrays]
    shapes = [_swapped(shape, axis) for _, shape, axis in arrays]
    combined = transfer_like(builder, batch[0], operands, shapes, batch[0].is_async)
    if is_mixed:
        combined.start.attributes["dimensions"] = "{0}"
    starts = [transfer.start for transfer in batch]
    sizes = [sum(operand.shape.data_bytes for operand in start.operands) for start in starts]
    total = sum(operand.shape.data_bytes for operand in operands)
    parts = [size / total if total else 1 for size in sizes]
    combined.start.inherited = tuple(
        origin
        for start, part in zip(starts, parts, strict=True)
        for origin in scaled(start.origins, part=part)
    )
    elements = zip(builder.elements(combined.done), arrays, strict=True)
    return combined, [view(element, axis) for element, (_, _, axis) in elements]


def _swapped(shape: Shape, axis: int) -> Shape:
    """Describe the same memory with the numbers of this dimension and of the first exchanged."""
    if not axis:
        return shape
    other = {0: axis, axis: 0}
    dims = tuple(shape.dims[other.get(d, d)] for d in range(shape.rank))
    order = tuple(other.get(d, d) for d in shape.minor_to_major)
    layout = replace(shape.layout, minor_to_major=order) if shape.layout else Layout(order)
    return replace(shape.with_dims(dims), layout=layout)


def _least_moved(
    instructions: list[Instruction], position: dict[Instruction, int], effects: Effects
) -> list[Instruction]:
    """Restore the old order, except that whatever needs a combined result waits for it."""
    wanted = sorted(instructions, key=lambda instruction: position.get(instruction, -1))
    placed: dict[Instruction, None] = {}
    followers: dict[Instruction, list[int]] = {}
    waiting_for: dict[int, int] = {}
    for turn, each in enumerate(wanted):
        needed = [*each.predecessors, effects[each]] if each in effects else each.predecessors
        ready = [turn]
        for earlier in needed:
            if earlier not in placed:
                followers.setdefault(earlier, []).append(turn)
                waiting_for[turn], ready = waiting_for.get(turn, 0) + 1, []
        while ready:
            placed[newest := wanted[heapq.heappop(ready)]] = None
            for follower in followers.get(newest, ()):
                waiting_for[follower] -= 1
                if not waiting_for[follower]:
                    heapq.heappush(ready, follower)
    return list(placed)
