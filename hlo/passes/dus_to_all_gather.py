"""An all-gather written as zero-fill, DUS and all-reduce becomes an all-gather.

    before: placed = f32[12] dynamic-update-slice(broadcast(0), shard, 3 * partition-id)
            whole  = f32[12] all-reduce(placed), to_apply=add
    after:  whole  = f32[12] all-gather(shard), dimensions={0}

The all-reduce moves twice the bytes.
"""

import itertools

from hlosim.hlo.analysis.disguised_gathers import NotProven, looks_like_gather, prove_gather
from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.ir import Module, Names
from hlosim.hlo.ir.marks import mark_true_gathers
from hlosim.hlo.ops.collectives import unused_channel_id
from hlosim.hlo.ops.groups import group_attributes
from hlosim.hlo.passes.base import Pass, slice_grid
from hlosim.hlo.passes.dce import removing_what_dies

_KEPT_ATTRIBUTES = ("sharding", "frontend_attributes", "metadata")


class DusToAllGather(Pass):
    """Turn an all-reduce of zero-padded shards (by DUS or pad) into an all-gather."""

    name = "dus-to-all-gather"

    def apply(self, module: Module) -> bool:
        scope, names = Scope(slice_grid(module)), Names.of(module)
        channel_ids = itertools.count(unused_channel_id(module))
        refusals: dict[str, str] = {}
        changed = False
        with removing_what_dies(module):
            for each in filter(looks_like_gather, module.instructions()):
                proof = prove_gather(each, scope)
                if isinstance(proof, NotProven):
                    refusals[each.name] = proof.reason
                    continue
                assert scope.grid is not None
                # Edited in place, it keeps its users, control edges and place in the schedule.
                each.attributes = {
                    **group_attributes(proof.groups, each, scope.grid, next(channel_ids)),
                    "dimensions": f"{{{proof.dimension}}}",
                    **{k: v for k, v in each.attributes.items() if k in _KEPT_ATTRIBUTES},
                }
                each.opcode, each.operands, each.callees = "all-gather", [proof.shard], {}
                if each.name.startswith("all-reduce"):
                    each.name = names.fresh(each.name.replace("all-reduce", "all-gather"))
                changed = True
        if changed:
            mark_true_gathers(module)
        self.note_refusals(module, refusals)
        return changed
