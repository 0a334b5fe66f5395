"""The TPU compiler's combiners, which join neighbouring reductions up to a size."""

from collections.abc import Hashable, Mapping

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.combining import combine, plan_batches
from hlosim.hlo.editing.transfers import CollectiveEnds, find_transfers
from hlosim.hlo.ir import Module
from hlosim.hlo.ops.collectives import reducer_opcode
from hlosim.hlo.ops.groups import Grid, comparable_groups
from hlosim.hlo.ops.opcodes import previous_effects, sequenced_computations

_MOST_CLASSES = 32
"""Each class costs a walk of the computation. Real programs have a few for each mesh axis."""


def combine_reductions(module: Module, grid: Grid, limits: Mapping[str, int]) -> None:
    """Join those of each kind in `limits`, up to that many bytes of operands."""
    builder = Builder(module)
    for computation in sequenced_computations(module):
        if len(computation.having(*limits)) < 2:
            continue
        effects = previous_effects(computation)
        alike: dict[Hashable, list[CollectiveEnds]] = {}
        for each in find_transfers(computation, computation.users(), limits, {}):
            if not each.is_async and _operand_bytes(each) <= limits[each.kind]:
                alike.setdefault(_traits(each, grid), []).append(each)
        for transfers in [each for each in alike.values() if len(each) > 1][:_MOST_CLASSES]:
            limit = limits[transfers[0].kind]
            batches = plan_batches(computation, effects, transfers, _operand_bytes, limit)
            if batches := [batch for batch in batches if len(batch) > 1]:
                combine(builder, computation, effects, batches)


def _operand_bytes(transfer: CollectiveEnds) -> int:
    return sum(each.shape.data_bytes for each in transfer.start.operands)


def _traits(transfer: CollectiveEnds, grid: Grid) -> Hashable:
    start = transfer.start
    return (
        start.opcode,
        comparable_groups(start, grid),
        "channel_id" in start.attributes,
        transfer.shapes[0].element_type,
        *(reducer_opcode(each) or each for each in start.called),
    )
