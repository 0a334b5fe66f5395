"""Which gathers the real compiler merges, by itself and under its threshold flag."""

from bisect import bisect_left
from collections.abc import Iterator

from hlosim.hlo.analysis.disguised_gathers import looks_like_gather
from hlosim.hlo.analysis.heights import HeightRule
from hlosim.hlo.editing.inlining import forward_tuple_elements, inline_calls
from hlosim.hlo.ir import ChipKind, Computation, Instruction, Module
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.hlo.passes.all_gather_cse import XlaGatherCse
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.hlo.passes.keep_gathers import regathering_layers
from hlosim.hlo.text.stage import Stage, stage_of
from hlosim.scenarios.compilers.installed import compiler_version
from hlosim.scenarios.compilers.spelling import release_of
from hlosim.scenarios.compilers.traits import MERGE_ALL
from hlosim.schedules.gpu.cse import merge_equal_instructions
from hlosim.schedules.scheduling import BACKENDS
from hlosim.schedules.steps.copies import drop_copies
from hlosim.sim.hardware.schema import Hardware

_RULES: tuple[HeightRule, ...] = ("per-user", "longest-path")


class CompilerMerges:
    """The number of gathers that are left of a module, at each value of the flag."""

    def __init__(self, module: Module, kind: ChipKind) -> None:
        self._default, self._stage = BACKENDS[kind].default_cse_distance, stage_of(module)
        self._module = _flattened(module)
        if not module.is_scheduled:
            for computation in sequenced_computations(self._module):
                merge_equal_instructions(computation, bool)
        self.most_left = _count(self._module)
        """What its ordinary CSE leaves, which no flag turns off."""
        self._thresholds = {
            rule: XlaGatherCse(height_rule=rule).turning_points(self._module) for rule in _RULES
        }
        self.merge_all = max(MERGE_ALL, *self._thresholds["per-user"])
        # A finished module has lost the barriers that would stop the flag.
        is_barred = module.is_scheduled and regathering_layers(module)
        self.fewest_left = self.most_left if is_barred else self._left(self.merge_all)

    def can_leave(self, count: int) -> bool:
        """Say whether a threshold is known that leaves about this many."""
        if self._stage is Stage.SCHEDULED:  # its distances are not those that the flag sees
            return count in (self.fewest_left, self.most_left)
        return self.fewest_left <= count <= self.most_left

    def is_idle_at(self, threshold: int) -> bool:
        """Say whether it is sure that this threshold merges just what the default does."""
        is_known = self._stage is Stage.PARTITIONED
        return is_known and self._left(threshold) == self._left(self._default)

    def thresholds_leaving(self, count: int) -> dict[HeightRule, int]:
        """Give each rule's threshold that comes nearest to a count, unless the default does."""
        if self.most_left == self.fewest_left:
            return {}
        if self.fewest_left < count < self.most_left:
            return {rule: self._least(count, rule) for rule in _RULES if self.can_leave(count)}
        threshold = self.merge_all if count <= self.fewest_left else 0
        is_idle = self.is_idle_at(threshold) or (self._stage is Stage.SCHEDULED and not threshold)
        return {} if is_idle else dict.fromkeys(_RULES, threshold)

    def _least(self, count: int, rule: HeightRule) -> int:
        thresholds = [max(each, 1) for each in self._thresholds[rule]]
        return thresholds[bisect_left(thresholds, True, key=lambda x: self._left(x, rule) <= count)]

    def _left(self, threshold: int, rule: HeightRule = "per-user") -> int:
        if threshold <= 0 and not self._default:
            return self.most_left  # the pass is off
        merging = XlaGatherCse(distance_threshold=max(threshold, 0), height_rule=rule)
        merging.apply(merged := self._module.clone())
        return _count(merged)


def installed_height_rule(hardware: Hardware) -> HeightRule:
    """Say how the installed compiler counts distances. With none, it is as the estimate does."""
    is_newer = release_of(compiler_version(hardware) or "") >= (0, 11)
    return "longest-path" if is_newer else "per-user"


def gather_count(module: Module) -> int:
    """Count the true and the disguised gathers, with those of a call once for each caller."""
    return _count(_flattened(module))


def gathers_in(computation: Computation) -> Iterator[tuple[Instruction, Instruction]]:
    """Yield each gather, and each all-reduce that looks like one, with each array that it takes."""
    for each in computation.instructions:
        if each.opcode in ("all-gather", "all-gather-start"):
            yield from ((each, shard) for shard in each.operands)
        elif looks_like_gather(each):
            placed = each.operands[0]
            yield each, placed.operands[1] if placed.opcode == "dynamic-update-slice" else placed


def _count(module: Module) -> int:
    return sum(1 for computation in sequenced_computations(module) for _ in gathers_in(computation))


def _flattened(module: Module) -> Module:
    inline_calls(flat := module.clone())
    for computation in sequenced_computations(flat):
        if not flat.is_scheduled:
            drop_copies(computation, bool)
        forward_tuple_elements(computation)
    remove_dead_code(flat)
    return flat
