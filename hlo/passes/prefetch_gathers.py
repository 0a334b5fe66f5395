"""Each iteration gathers what the next one needs.

before: for i: use(all-gather(w[i]))
after:  g = all-gather(w[0]); for i: g, _ = all-gather(w[i + 1]), use(g)
"""

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.loop_inputs import LoopInputs
from hlosim.hlo.editing.loops import add_state, unshare_loops
from hlosim.hlo.editing.starts import placement_hint, set_placement_hint, span_whole_iteration
from hlosim.hlo.editing.transfers import (
    CollectiveEnds,
    Gather,
    drop_unused_operands,
    find_gathers,
    transfer_like,
)
from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.ir.shapes import HBM_SPACE
from hlosim.hlo.passes.what_if import Refusals, WhatIf, editable_loops


class PrefetchGathers(WhatIf):
    """Fetch the next iteration's weights during this one."""

    name = "prefetch-gathers"

    def rewrite(self, builder: Builder, refusals: Refusals) -> bool:
        unshare_loops(builder)
        loops = editable_loops(builder.module, refusals)
        changes = [_prefetch(builder, *each, refusals) for each in loops]
        if any(changes):
            self.note(builder.module, "the last iteration also gathers, for one that never comes.")
        return any(changes)


def _prefetch(builder: Builder, holder: Computation, loop: Instruction, refusals: Refusals) -> bool:
    body, is_scheduled = loop.callee("body"), builder.module.is_scheduled
    if not (gathers := find_gathers(builder, body, refusals)):
        return False
    inputs = LoopInputs(builder, loop, [each.shard for each in gathers], opens_fusions=False)
    shards: dict[Gather, Instruction] = {}
    for gather, shard in zip(gathers, inputs.values, strict=True):
        if placement_hint(gather.transfer.start) == "whole-iteration":
            refusals[gather.name] = "it runs one iteration early already"
        elif reason := inputs.obstacle(shard):
            refusals[gather.name] = reason
        else:
            shards[gather] = shard
    if not shards:
        return False

    def fetch(state: list[Instruction]) -> list[CollectiveEnds]:
        make = inputs.maker(state)
        return [
            transfer_like(
                builder,
                g.transfer,
                [make(shard)],
                [g.shape.in_space(HBM_SPACE)],
                is_scheduled or g.transfer.is_async,
            )
            for g, shard in shards.items()
        ]

    state = builder.elements(body.parameters[0])
    advance = inputs.maker(state)
    following = [
        advance(inputs.counters[element]) if element in inputs.counters else read
        for element, read in zip(inputs.state, state, strict=True)
    ]
    first, ahead = fetch(builder.elements(loop.operands[0])), fetch(following)
    carried = add_state(builder, holder, loop, [transfer.done for transfer in first])
    body.replace(
        {x: read for gather, read in zip(shards, carried, strict=True) for x in gather.results}
    )
    drop_unused_operands(body, {gather.transfer: None for gather in shards})
    body.root.operands[-len(ahead) :] = [transfer.done for transfer in ahead]
    for transfer in ahead:
        set_placement_hint(transfer.start, "whole-iteration")
    body.restore_order()
    if is_scheduled:
        span_whole_iteration(body)
    return True
