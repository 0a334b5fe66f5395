"""Independent collectives of one kind become one, which saves latency and loses overlap.

before: a = all-reduce(x); b = all-reduce(y)
after:  (a, b) = all-reduce(x, y)
"""

import heapq
from collections.abc import Hashable

from hlosim.hlo import attributes
from hlosim.hlo.async_forms import is_forced_synchronous
from hlosim.hlo.collectives import reducer_opcode
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.starts import wish_of
from hlosim.hlo.editing.transfers import (
    CollectiveEnds,
    find_transfers,
    share_of_bytes,
    transfer_like,
)
from hlosim.hlo.groups import Grid, comparable_groups
from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.ir.origins import scaled
from hlosim.hlo.opcodes import ordering_predecessors, sequenced_computations
from hlosim.hlo.passes.base import slice_grid
from hlosim.hlo.passes.what_if import Refusals, WhatIf
from hlosim.hlo.units import Bytes

_KINDS = ("all-gather", "all-reduce", "reduce-scatter")


class CombineCollectives(WhatIf):
    """Join independent collectives of one kind among the same devices, up to a size."""

    name = "combine-collectives"
    replaces = "combiners"

    threshold_bytes: Bytes = 31457287

    def rewrite(self, builder: Builder, refusals: Refusals) -> bool:
        grid, changed = slice_grid(builder.module), False
        for computation in sequenced_computations(builder.module):
            alike: dict[Hashable, list[CollectiveEnds]] = {}
            for transfer in find_transfers(computation, computation.users(), _KINDS, refusals):
                if _size(transfer) > self.threshold_bytes:
                    refusals[transfer.start.name] = "it is larger than threshold_bytes"
                else:
                    alike.setdefault(_traits(transfer, grid), []).append(transfer)
            # One class after the other: two that were planned together could close a cycle.
            for transfers in alike.values():
                if len(transfers) > 1 and (
                    batches := self._batches(computation, transfers, refusals)
                ):
                    _combine(builder, computation, batches)
                    changed = True
        return changed

    def _batches(
        self, computation: Computation, transfers: list[CollectiveEnds], refusals: Refusals
    ) -> list[list[CollectiveEnds]]:
        """Group neighbours. A group ends where the next would depend on it or overfill it."""
        by_start = {transfer.start: transfer for transfer in transfers}
        batches: list[list[CollectiveEnds]] = [[]]
        needs_batch, size = set[Instruction](), 0
        for each, predecessors in ordering_predecessors(computation).items():
            depends = not needs_batch.isdisjoint(predecessors)
            if transfer := by_start.get(each):
                if depends or size + _size(transfer) > self.threshold_bytes:
                    batches.append([])
                    needs_batch, size = set(), 0
                batches[-1].append(transfer)
                size += _size(transfer)
            if depends or transfer:
                needs_batch.add(each)
        for batch in batches:
            if len(batch) == 1:
                refusals[batch[0].start.name] = "its neighbours depend on it or would overfill it"
        return [batch for batch in batches if len(batch) > 1]


def _size(transfer: CollectiveEnds) -> int:
    return max(
        transfer.done.shape.data_bytes, sum(x.shape.data_bytes for x in transfer.start.operands)
    )


def _traits(transfer: CollectiveEnds, grid: Grid | None) -> Hashable:
    start = transfer.start
    reduction = [(reducer_opcode(c) or c, transfer.shapes[0].element_type) for c in start.called]
    return (
        start.opcode,
        comparable_groups(start, grid),
        "channel_id" in start.attributes,
        attributes.integers(start, "dimensions"),
        *reduction,
        is_forced_synchronous(start),
        wish_of(start),
    )


def _combine(
    builder: Builder, computation: Computation, batches: list[list[CollectiveEnds]]
) -> None:
    position = {each: place for place, each in enumerate(computation.instructions)}
    effects = {
        each: [p for p in earlier if p not in each.predecessors]
        for each, earlier in ordering_predecessors(computation).items()
    }
    replacements, old_starts = {}, set()
    for batch in batches:
        operands = [operand for each in batch for operand in each.start.operands]
        shapes = [shape for each in batch for shape in each.shapes]
        combined = transfer_like(builder, batch[0], operands, shapes, batch[0].is_async)
        combined.start.inherited = tuple(
            origin
            for start in (each.start for each in batch)
            for origin in scaled(start.origins, part=share_of_bytes(start.operands, operands))
        )
        position[combined.done] = min(position[each.done] for each in batch)
        position[combined.start] = position[batch[0].start]
        elements = iter(builder.elements(combined.done))
        for each in batch:
            own = [next(elements) for _ in each.shapes]
            replacements[each.done] = builder.tuple_of(own) if each.done.shape.is_tuple else own[0]
            old_starts.add(each.start)
    computation.replace(replacements)
    kept = [each for each in computation.instructions if each not in old_starts]
    computation.instructions = _least_moved(kept, position, effects)


def _least_moved(
    instructions: list[Instruction],
    position: dict[Instruction, int],
    effects: dict[Instruction, list[Instruction]],
) -> list[Instruction]:
    """Restore the old order, except that whatever needs a combined result waits for it."""
    followers: dict[Instruction, list[int]] = {each: [] for each in instructions}
    waiting_for = []
    ready: list[tuple[int, int]] = []
    for number, each in enumerate(instructions):
        earlier = {*each.predecessors, *effects.get(each, ())}
        waiting_for.append(len(earlier))
        for predecessor in earlier:
            followers[predecessor].append(number)
        if not earlier:
            heapq.heappush(ready, (position.get(each, -1), number))
    order = []
    while ready:
        order.append(instructions[heapq.heappop(ready)[1]])
        for number in followers[order[-1]]:
            waiting_for[number] -= 1
            if not waiting_for[number]:
                heapq.heappush(ready, (position.get(instructions[number], -1), number))
    return order
