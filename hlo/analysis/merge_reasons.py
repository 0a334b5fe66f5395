"""Which gathers could merge and at what price, and why others that look alike cannot."""

from dataclasses import dataclass

from hlosim.hlo.analysis.disguised_gathers import NotProven, looks_like_gather, prove_gather
from hlosim.hlo.analysis.equal_gathers import Identity, find_candidates, identity_of, merge_plans
from hlosim.hlo.analysis.equal_values import first_equals
from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.ir.attributes import flag
from hlosim.hlo.ops.groups import Grid
from hlosim.hlo.ops.opcodes import sequenced_computations

_VIEWS = ("bitcast", "convert", "reshape", "transpose")
_DIFFERENCES = {
    "has_channel": "only one of them has a channel_id",
    "groups": "their groups, or the order within them, differ",
    "dimensions": "they gather along different dimensions",
    "shard_dims": "their operands have different dimensions",
    "shape": "their results differ in type or layout",
}


@dataclass(frozen=True)
class PossibleMerge:
    gather: str
    into: str
    threshold: int
    """The smallest at which it merges."""
    live_bytes: int
    """What then stays live between the two."""


@dataclass(frozen=True)
class NearMiss:
    gather: str
    like: str | None
    """An earlier gather of the same data. None for an all-reduce that is not quite a gather."""
    reason: str


def explain_merges(module: Module, grid: Grid | None) -> tuple[list[PossibleMerge], list[NearMiss]]:
    merges: dict[Instruction, PossibleMerge] = {}
    misses = []
    for computation in sequenced_computations(module):
        candidates = find_candidates(computation, module.is_scheduled, grid, "longest-path")
        for threshold, plan in merge_plans(candidates):
            for later, earlier in plan.into.items():
                merge = PossibleMerge(
                    later.loaded_name, earlier.loaded_name, threshold, later.shape.padded_bytes
                )
                merges.setdefault(later, merge)
        misses += _near_misses(computation, Scope(grid), set(merges))
    return sorted(merges.values(), key=lambda merge: merge.threshold), misses


def _near_misses(
    computation: Computation, scope: Scope, merged: set[Instruction]
) -> list[NearMiss]:
    gathers = [
        each
        for each in computation.instructions
        if each.opcode in ("all-gather", "all-gather-start") or looks_like_gather(each)
    ]
    first_equal = first_equals(computation, through_barriers=True) if gathers else {}
    ordered, misses = computation.control_ends(), []
    by_data: dict[Instruction, tuple[Instruction, Identity]] = {}
    for gather in gathers:
        if not (identity := identity_of(gather, scope)):
            if isinstance(proof := prove_gather(gather, scope), NotProven):
                misses.append(NearMiss(gather.loaded_name, None, proof.reason))
            continue
        if gather in merged:
            continue
        data = first_equal[identity.sources[0]]
        while data.opcode in _VIEWS:
            data = first_equal[data.operands[0]]
        if data in by_data:
            earlier, other = by_data[data]
            reason = _obstacle((earlier, gather), ordered) or _difference(
                other, identity, first_equal
            )
            misses.append(NearMiss(gather.loaded_name, earlier.loaded_name, reason))
        by_data[data] = gather, identity
    return misses


def _obstacle(pair: tuple[Instruction, Instruction], ordered: set[Instruction]) -> str | None:
    if any(instruction.opcode == "all-gather-start" for instruction in pair):
        return "the backend has made it asynchronous already"
    if any(flag(instruction, "constrain_layout") for instruction in pair):
        return "its layout is constrained"
    return None if ordered.isdisjoint(pair) else "it has control edges"


def _difference(a: Identity, b: Identity, first_equal: dict[Instruction, Instruction]) -> str:
    for trait, reason in _DIFFERENCES.items():
        if getattr(a.traits, trait) != getattr(b.traits, trait):
            return reason
    if a.sources == b.sources:
        return "their backend configs or use_global_device_ids differ"
    if [first_equal[each] for each in a.sources] == [first_equal[each] for each in b.sources]:
        return (
            "its operand is equal, but behind an opt-barrier, a copy or a repeated convert or "
            "reshape. Try keep-gathers, or all-gather-cse:through_barriers=true"
        )
    return "their operands are different rearrangements or conversions of the same data"
