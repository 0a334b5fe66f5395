"""Equal all-gathers that are close enough together become one.

    before: g1 = all-gather(w); a = f(g1); g2 = all-gather(w); b = g(a, g2)
    after:  g1 = all-gather(w); a = f(g1);                     b = g(a, g1)

Merging saves a transfer and keeps the buffer alive for longer, hence the threshold.
"""

from pydantic import NonNegativeInt

from hlosim.hlo.analysis.equal_gathers import (
    MergeCandidate,
    find_candidates,
    merge_plans,
    plan_merges,
)
from hlosim.hlo.analysis.heights import HeightRule
from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.passes.base import Pass, slice_grid
from hlosim.hlo.passes.dce import removing_what_dies
from hlosim.hlo.passes.what_if import with_calls_inlined


class AllGatherCse(Pass):
    """Merge equal all-gathers that lie within a distance of each other."""

    name = "all-gather-cse"
    threshold_option = "distance_threshold"
    replaces = "all-gather-cse"

    distance_threshold: NonNegativeInt = 100
    for_replicas: bool | None = None
    """True: only gathers without a channel_id. False: only those with one. Unset: both."""
    height_rule: HeightRule = "longest-path"
    through_barriers: bool = False
    """Also merge through calls, barriers, copies and repeated cheap operations."""

    def apply(self, module: Module) -> bool:
        draft = self._draft(module)
        plans = {
            computation: merged
            for computation, candidates in self._candidates(draft).items()
            if (merged := plan_merges(candidates, self.distance_threshold).into)
        }
        if not plans:
            return False
        module.computations, module.entry = draft.computations, draft.entry
        with removing_what_dies(module) as spared:
            for computation, merged in plans.items():
                spared.difference_update(merged)
                computation.redirect(merged)
                computation.restore_order()
        return True

    def turning_points(self, module: Module) -> list[int]:
        plans = map(merge_plans, self._candidates(self._draft(module)).values())
        return sorted({0, *(threshold for each in plans for threshold, _ in each)})

    def _draft(self, module: Module) -> Module:
        return with_calls_inlined(module) if self.through_barriers else module

    def _candidates(self, module: Module) -> dict[Computation, list[MergeCandidate]]:
        grid = slice_grid(module)
        found = {
            computation: [
                candidate
                for candidate in find_candidates(
                    computation, module.is_scheduled, grid, self.height_rule, self.through_barriers
                )
                if self._considers(candidate.instruction)
            ]
            for computation in module.computations
        }
        return {computation: each for computation, each in found.items() if each}

    def _considers(self, gather: Instruction) -> bool:
        return self.for_replicas is not ("channel_id" in gather.attributes)


class XlaGatherCse(AllGatherCse):
    """The merging that XLA's flag asks for, which never takes an all-reduce for a gather."""

    def _considers(self, gather: Instruction) -> bool:
        return gather.opcode != "all-reduce" and super()._considers(gather)
