"""The GPU compiler's combiners, which join neighbouring collectives up to a size of results."""

from collections.abc import Hashable
from itertools import chain

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.combining import Effects, combine, plan_batches
from hlosim.hlo.editing.transfers import CollectiveEnds, find_transfers
from hlosim.hlo.ir import Computation, Instruction, attributes, post_order
from hlosim.hlo.ops.collectives import reducer_opcode
from hlosim.hlo.ops.groups import Grid, comparable_groups
from hlosim.hlo.ops.opcodes import previous_effects
from hlosim.schedules.gpu.flags import Settings

_MOST_COMBINED = 2048
_MOST_CLASSES = 32
"""Each class costs a walk of the computation. Real programs have a few for each mesh axis."""


def combine_collectives(
    builder: Builder,
    computation: Computation,
    grid: Grid,
    settings: Settings,
    pipelined: set[Instruction],
) -> None:
    limits = settings.combine_bytes
    if len(computation.having(*limits)) < 2:
        return
    effects = previous_effects(computation)
    _put_in_post_order(computation, effects)
    alike: dict[Hashable, list[CollectiveEnds]] = {}
    for each in find_transfers(computation, computation.users(), limits, {}):
        if not each.is_async and _may_combine(each) and _result_bytes(each) <= limits[each.kind]:
            key = _key(each, grid, settings), each.start in pipelined
            alike.setdefault(key, []).append(each)
    classes = [transfers for transfers in alike.values() if len(transfers) > 1]
    classes.sort(key=lambda transfers: list(limits).index(transfers[0].kind))
    for transfers in classes[:_MOST_CLASSES]:
        limit = limits[transfers[0].kind]
        batches = plan_batches(
            computation, effects, transfers, _result_bytes, limit, _MOST_COMBINED
        )
        if batches := [batch for batch in batches if len(batch) > 1]:
            combine(builder, computation, effects, batches)
            _put_in_post_order(computation, effects)


def _put_in_post_order(computation: Computation, effects: Effects) -> None:
    earlier = {each: each.predecessors for each in computation.instructions}
    earlier |= {each: [*each.predecessors, effect] for each, effect in effects.items()}
    needed = set(chain.from_iterable(earlier.values()))
    ends = [each for each in computation.instructions if each not in needed]
    computation.instructions = post_order(ends, earlier.__getitem__)


def _may_combine(transfer: CollectiveEnds) -> bool:
    """XLA leaves alone one that is combined already, or that permutes in place."""
    return len(transfer.start.operands) == 1


def _result_bytes(transfer: CollectiveEnds) -> int:
    return transfer.done.shape.data_bytes


def _key(transfer: CollectiveEnds, grid: Grid, settings: Settings) -> Hashable:
    start = transfer.start
    by_dimension = start.opcode in settings.combined_by_dimension
    return (
        start.opcode,
        comparable_groups(start, grid),
        "channel_id" in start.attributes,
        attributes.flag(start, "use_global_device_ids"),
        attributes.integers(start, "dimensions") if by_dimension else (),
        *((reducer_opcode(each) or each, start.shape.element_type) for each in start.called),
    )
