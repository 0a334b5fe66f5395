"""The record of what one class of devices did. Times are picoseconds."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, TypeVar

from hlosim.sim.engine.causes import Cause, split_wait
from hlosim.sim.lowering.steps import Communicate, Compute, Kernel

MAX_SPANS = 150_000
"""Of all devices together, so that a trace opens. Past this, totals are kept but not events."""

Stream = Literal["compute", "waiting", "communication", "copies", "repeats"]
Measure = Literal["count", "bytes", "busy"] | Cause
_Key = TypeVar("_Key")


class Span(NamedTuple):
    stream: Stream
    name: str
    start: int
    end: int


@dataclass
class Totals:
    """For one kind of collective."""

    count: int = 0
    size_bytes: int = 0
    busy: int = 0
    exposed: int = 0
    algorithms: dict[str, None] = field(default_factory=dict)


@dataclass
class Timeline:
    first_device: int
    devices: int
    max_spans: int
    end: int = 0
    skipped: int = 0
    """The time that fast-forwarded loops took. The engine's own clock leaves it out."""
    compute: int = 0
    """With the waits for the device's own copies, which are no communication."""
    slowdown: int = 0
    """The part of `compute` that overlapped transfers caused."""
    flops: float = 0
    collectives: dict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))
    spans: list[Span] = field(default_factory=list)
    carried: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    """Bytes, by class of groups, of the transfers to which it came last: each counts once."""
    by_instruction: dict[tuple[str, str, Measure], int] = field(
        default_factory=lambda: defaultdict(int)
    )
    """For each collective's name and kind. Flat, so that a tally is quick to take."""

    @property
    def exposed(self) -> int:
        return sum(totals.exposed for totals in self.collectives.values())

    @property
    def is_truncated(self) -> bool:
        return len(self.spans) >= self.max_spans

    def tally(self) -> "Timeline":
        """The totals as they stand."""
        collectives = {kind: replace(totals) for kind, totals in self.collectives.items()}
        return replace(
            self,
            collectives=collectives,
            spans=[],
            carried=dict(self.carried),
            by_instruction=dict(self.by_instruction),
        )

    def repeat(self, since: "Timeline", times: int, period: int, now: int) -> None:
        """Add `times` more of all that happened in the `period` since an earlier tally."""
        self.compute += times * (self.compute - since.compute)
        self.slowdown += times * (self.slowdown - since.slowdown)
        self.flops += times * (self.flops - since.flops)
        for kind, totals in self.collectives.items():
            before = since.collectives.get(kind, Totals())
            totals.count += times * (totals.count - before.count)
            totals.size_bytes += times * (totals.size_bytes - before.size_bytes)
            totals.busy += times * (totals.busy - before.busy)
            totals.exposed += times * (totals.exposed - before.exposed)
        _repeat_growth(self.carried, since.carried, times)
        _repeat_growth(self.by_instruction, since.by_instruction, times)
        self._record("repeats", f"{times} more like the last", now, now + times * period)
        self.skipped += times * period

    def finish(self, now: int) -> None:
        self.end = now + self.skipped

    def computed(self, step: Compute, work: int, start: int, end: int) -> None:
        """`work` is what it would have taken this device alone."""
        self.compute += end - start
        self.slowdown += end - start - work
        self.flops += step.flops
        done, first = 0, start
        for kernel in step.kernels if len(self.spans) < self.max_spans and end > start else ():
            done += kernel.picoseconds
            self._record(
                "compute",
                kernel.name,
                start,
                start := first + done * (end - first) // step.picoseconds,
            )

    def copied(self, kernel: Kernel, start: int) -> None:
        self._record("copies", kernel.name, start, start + kernel.picoseconds)

    def waited_for_copy(self, start: int, end: int) -> None:
        self.compute += end - start
        self._record("compute", "wait for a copy", start, end)

    def communicated(self, step: Communicate, start: int, end: int) -> None:
        totals = self.collectives[step.kind]
        totals.count += 1
        totals.size_bytes += step.size_bytes
        totals.busy += end - start
        totals.algorithms[step.plan.algorithm] = None
        self.by_instruction[step.name, step.kind, "count"] += 1
        self.by_instruction[step.name, step.kind, "bytes"] += step.size_bytes
        self.by_instruction[step.name, step.kind, "busy"] += end - start
        self._record("communication", step.name, start, end)

    def waited(self, step: Communicate, start: int, end: int, late: int, shared: int) -> None:
        self.collectives[step.kind].exposed += end - start
        for cause, picoseconds in split_wait(step, end - start, late, shared):
            self.by_instruction[step.name, step.kind, cause] += picoseconds
        self._record("waiting", step.name, start, end)

    def _record(self, stream: Stream, name: str, start: int, end: int) -> None:
        if len(self.spans) < self.max_spans and end > start:
            self.spans.append(Span(stream, name, start + self.skipped, end + self.skipped))


def _repeat_growth(amounts: dict[_Key, int], before: dict[_Key, int], times: int) -> None:
    for key, amount in amounts.items():
        if growth := amount - before.get(key, 0):
            amounts[key] += times * growth
