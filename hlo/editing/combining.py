"""Joins independent collectives into one, for the pass and for the estimate of the compiler."""

import heapq
from collections.abc import Callable, Mapping
from dataclasses import replace

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.transfers import CollectiveEnds, transfer_like
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ir.origins import scaled
from hlosim.hlo.ir.shapes import Layout, Shape

Batch = list[CollectiveEnds]
Effects = Mapping[Instruction, Instruction]
"""A computation's `previous_effects`, which combining leaves as they are."""


def plan_batches(
    computation: Computation,
    effects: Effects,
    transfers: list[CollectiveEnds],
    size_of: Callable[[CollectiveEnds], int],
    limit_bytes: int,
    most: int | None = None,
) -> list[Batch]:
    """Return runs of neighbours, each of which ends where the next would need or overfill it."""
    by_start = {transfer.start: transfer for transfer in transfers}
    batches: list[Batch] = [[]]
    needs_batch, size = set[Instruction](), 0
    for each in computation.instructions:
        depends = not needs_batch.isdisjoint(each.predecessors) or effects.get(each) in needs_batch
        if transfer := by_start.get(each):
            if depends or size + size_of(transfer) > limit_bytes or len(batches[-1]) == most:
                batches.append([])
                needs_batch, size = set(), 0
            batches[-1].append(transfer)
            size += size_of(transfer)
        if depends or transfer:
            needs_batch.add(each)
    return batches


def combine(
    builder: Builder, computation: Computation, effects: Effects, batches: list[Batch]
) -> None:
    """Make one collective of each batch, and move as little else as that allows."""
    position = {each: place for place, each in enumerate(computation.instructions)}
    replacements, old_starts = {}, set()
    for batch in batches:
        combined, results = _combined(builder, batch)
        position[combined.done] = min(position[each.done] for each in batch)
        position[combined.start] = position[batch[0].start]
        elements = iter(results)
        for each in batch:
            own = [next(elements) for _ in each.shapes]
            replacements[each.done] = builder.tuple_of(own) if each.done.shape.is_tuple else own[0]
            old_starts.add(each.start)
    computation.replace(replacements)
    kept = [each for each in computation.instructions if each not in old_starts]
    computation.instructions = _least_moved(kept, position, effects)


def _combined(builder: Builder, batch: Batch) -> tuple[CollectiveEnds, list[Instruction]]:
    """Return the one collective, and what stands for each array of the batch.

    Arrays that are split along different dimensions are viewed with that dimension first.
    """
    is_mixed = len({attributes.integers(each.start, "dimensions") for each in batch}) > 1
    arrays = [
        (operand, shape, attributes.integers(each.start, "dimensions")[0] if is_mixed else 0)
        for each in batch
        for operand, shape in zip(each.start.operands, each.shapes, strict=True)
    ]

    def view(value: Instruction, axis: int) -> Instruction:
        return builder.make("bitcast", _swapped(value.shape, axis), [value]) if axis else value

    operands = [view(operand, axis) for operand, _, axis in arrays]
    shapes = [_swapped(shape, axis) for _, shape, axis in arrays]
    combined = transfer_like(builder, batch[0], operands, shapes, batch[0].is_async)
    if is_mixed:
        combined.start.attributes["dimensions"] = "{0}"
    starts = [each.start for each in batch]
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
    wanted = sorted(instructions, key=lambda each: position.get(each, -1))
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
