"""The running totals of one class of devices, which fast-forward extrapolates.

They are keyed by step, which is cheap while the engine runs, and regrouped by instruction at the
end.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from hlosim.hlo.ir import Instruction
from hlosim.sim.engine.causes import Cause
from hlosim.sim.engine.timeline import InstructionRef, Runs, Stream, Timeline
from hlosim.sim.lowering.steps import Communicate, Compute, Copy

Refs = Mapping[Instruction, InstructionRef]


def _sums() -> dict[Any, int]:
    return defaultdict(int)


@dataclass
class Tally:
    """Sums of picoseconds, but for `counts` and `carried`."""

    counts: dict[Compute | Communicate | Copy, int] = field(default_factory=_sums)
    compute: dict[Compute | Copy, int] = field(default_factory=_sums)
    """The time that the compute stream spent in each run of kernels, or waiting for each copy."""
    slowdown: dict[Compute, int] = field(default_factory=_sums)
    busy: dict[Communicate, int] = field(default_factory=_sums)
    exposed: dict[tuple[Communicate, Cause], int] = field(default_factory=_sums)
    carried: dict[int, int] = field(default_factory=_sums)
    """The bytes that each class of groups moved."""

    def copy(self) -> "Tally":
        return Tally(*(sums.copy() for sums in vars(self).values()))

    def repeat(self, earlier: "Tally", times: int) -> None:
        """Add `times` more of all that has happened since an earlier copy was taken."""
        for sums, before in zip(vars(self).values(), vars(earlier).values(), strict=True):
            for key, amount in sums.items():
                if growth := amount - before.get(key, 0):
                    sums[key] += times * growth

    def add(self, other: "Tally") -> None:
        """Add another tally, except `carried`, whose keys are valid for one folding only."""
        for sums, more in zip(vars(self).values(), vars(other).values(), strict=True):
            if sums is not self.carried:
                in_both = {key: sums[key] + more[key] for key in sums.keys() & more.keys()}
                sums.update(more)
                sums.update(in_both)

    def has_times_of(self, other: "Tally") -> bool:
        """Say whether all sums but `carried` are equal."""
        return replace(self, carried=other.carried) == other

    def add_to(self, timeline: Timeline, refs: Refs) -> None:
        """Fill in a timeline's totals of time and work."""
        timeline.compute = sum(self.compute.values())
        timeline.slowdown = sum(self.slowdown.values())
        timeline.idle = sum(
            step.idle * self._alone(step) // step.picoseconds
            for step in self.compute
            if isinstance(step, Compute) and step.idle
        )
        timeline.flops = sum(s.flops * n for s, n in self.counts.items() if isinstance(s, Compute))
        for step, busy in self.busy.items():
            ref, count = refs[step.instruction], self.counts[step]
            totals = timeline.collectives[step.kind]
            totals.count += count
            totals.size_bytes += count * step.size_bytes
            totals.busy += busy
            totals.algorithms[step.plan.algorithm] = None
            timeline.by_instruction[ref, step.kind, "count"] += count
            timeline.by_instruction[ref, step.kind, "bytes"] += count * step.size_bytes
            timeline.by_instruction[ref, step.kind, "busy"] += busy
        for (step, cause), wait in self.exposed.items():
            timeline.collectives[step.kind].exposed += wait
            timeline.by_instruction[refs[step.instruction], step.kind, cause] += wait

    def _alone(self, step: Compute) -> int:
        return self.compute[step] - self.slowdown.get(step, 0)

    def runs(self, refs: Refs) -> dict[tuple[Stream, InstructionRef], Runs]:
        """Sort all time by stream and instruction, as `Timeline.runs` holds it."""
        found: dict[tuple[Stream, InstructionRef], Runs] = {}
        for stream, instruction, times, picoseconds in self._runs():
            key = stream, refs[instruction]
            if key in found:
                times, picoseconds = times + found[key].times, picoseconds + found[key].picoseconds
            found[key] = Runs(times, picoseconds)
        return found

    def _runs(self) -> Iterator[tuple[Stream, Instruction, int, int]]:
        for step, times in self.counts.items():
            if isinstance(step, Compute):
                yield from _kernel_runs(step, times, self.compute[step], self._alone(step))
            elif isinstance(step, Communicate):
                yield "communication", step.instruction, times, self.busy[step]
            else:
                yield "copies", step.kernel.instruction, times, times * step.kernel.picoseconds
                if step in self.compute:
                    yield "copy waits", step.kernel.instruction, times, self.compute[step]


def _kernel_runs(
    step: Compute, times: int, picoseconds: int, alone: int
) -> Iterator[tuple[Stream, Instruction, int, int]]:
    """Divide a step's total time among its kernels. `alone` is that time without contention."""
    for kernel, start, end in step.spread_over(0, picoseconds):
        if kernel.iteration:
            own = kernel.picoseconds * alone // (step.picoseconds or 1)
            yield "repeats", kernel.instruction, times, end - start
            yield from _kernel_runs(kernel.iteration, times * kernel.repeats, end - start, own)
            continue
        if idle := kernel.idle and min(kernel.idle * alone // step.picoseconds, end - start):
            yield "idle", kernel.instruction, times, idle
        if not kernel.idle or kernel.idle < kernel.picoseconds:
            yield "compute", kernel.instruction, times, end - start - idle
