"""Independent collectives of one kind become one, which saves latency and loses overlap.

before: a = all-reduce(x); b = all-reduce(y)
after:  (a, b) = all-reduce(x, y)
"""

from collections.abc import Hashable

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.combining import Batch, Effects, combine, plan_batches
from hlosim.hlo.editing.starts import wish_of
from hlosim.hlo.editing.transfers import CollectiveEnds, find_transfers
from hlosim.hlo.ir import Computation, attributes
from hlosim.hlo.ops.async_forms import is_forced_synchronous
from hlosim.hlo.ops.collectives import reducer_opcode
from hlosim.hlo.ops.groups import Grid, comparable_groups
from hlosim.hlo.ops.opcodes import previous_effects, sequenced_computations
from hlosim.hlo.passes.base import slice_grid
from hlosim.hlo.passes.what_if import Refusals, WhatIf
from hlosim.hlo.support.units import Bytes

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
            effects = previous_effects(computation)
            # One class after the other: two that were planned together could close a cycle.
            for transfers in alike.values():
                if len(transfers) > 1 and (
                    batches := self._batches(computation, effects, transfers, refusals)
                ):
                    combine(builder, computation, effects, batches)
                    changed = True
        return changed

    def _batches(
        self,
        computation: Computation,
        effects: Effects,
        transfers: list[CollectiveEnds],
        refusals: Refusals,
    ) -> list[Batch]:
        batches = plan_batches(computation, effects, transfers, _size, self.threshold_bytes)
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
