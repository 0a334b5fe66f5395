"""Records what a class of devices does: its totals, its trace spans and its critical-path chain."""

from collections.abc import Sequence
from typing import NamedTuple

from hlosim.hlo.ir import Instruction, Module
from hlosim.sim.engine.causes import Cause, IdleLinks, split_wait
from hlosim.sim.engine.chains import Chain, PathSegment, SharedRegion
from hlosim.sim.engine.clock import Clock
from hlosim.sim.engine.folding import Folding
from hlosim.sim.engine.labels import InstructionLabels
from hlosim.sim.engine.rendezvous import Rendezvous, TransferRequest
from hlosim.sim.engine.tally import Refs, Tally
from hlosim.sim.engine.timeline import Period, Span, Stream, Timeline
from hlosim.sim.lowering.steps import Compute, Copy, Kernel
from hlosim.sim.network.traffic import Floats

MAX_SPANS = 150_000
"""The most spans of all devices together, so that a trace opens. Sums go on past it."""
_TRACED_CLASSES = 8


class Checkpoint(NamedTuple):
    """All that had been recorded at some moment."""

    tally: Tally
    span_count: int


class Recorder:
    """The engine calls a method as each activity ends, so the end time is always `clock.now`."""

    def __init__(self, clock: Clock, timeline: Timeline, refs: Refs, idle: IdleLinks) -> None:
        self._clock, self._refs, self._idle_links = clock, refs, idle
        self.timeline = timeline
        """Spans and the end are filled in during the run, and totals by `timelines_of`."""
        self.tally = Tally()
        self.chain: Chain = None
        self.off_clock = 0
        """Simulated time that the clock omits: fast-forwarded iterations and shared regions."""
        self._periods: dict[Kernel, Period] = {}

    def computed(self, step: Compute, began: int, alone: int) -> None:
        """Record kernels that would have taken `alone` picoseconds had no transfer slowed them."""
        now, tally = self._clock.now, self.tally
        tally.counts[step] += 1
        tally.compute[step] += now - began
        if slowdown := now - began - alone:
            tally.slowdown[step] += slowdown
        self.chain = PathSegment(self.chain, self.timeline.first_device, step, now - began)
        if not self.timeline.is_truncated:
            for kernel, start, end in step.spread_over(began, now):
                period = self._period_of(kernel) if kernel.iteration else None
                self._span("compute", kernel.instruction, start, end, kernel.repeats, period)

    def copied(self, step: Copy, start: int) -> None:
        self.tally.counts[step] += 1
        self._span("copies", step.kernel.instruction, start, start + step.kernel.picoseconds)

    def waited_for_copy(self, step: Copy, began: int) -> None:
        now = self._clock.now
        self.tally.compute[step] += now - began
        self.chain = PathSegment(self.chain, self.timeline.first_device, None, now - began)
        self._span("copy waits", step.kernel.instruction, began, now)

    def requested(self, request: TransferRequest) -> None:
        request.chain = self.chain

    def took_channel(self, request: TransferRequest, freed_by: TransferRequest) -> None:
        request.chain = freed_by.chain

    def communicated(self, request: TransferRequest, rendezvous: Rendezvous | None) -> None:
        """Record the end of a transfer. Its critical predecessor is the last member to arrive."""
        now, step, tally = self._clock.now, request.step, self.tally
        took = rendezvous.took if rendezvous else 0
        tally.counts[step] += 1
        tally.busy[step] += took
        # A set, since a folded permute can join one rendezvous both as source and as target.
        for groups in {m.groups for m, met in request.joined if met.arrived[-1] is request}:
            tally.carried[groups.number] += step.size_bytes
        was_early = request.age(now - took) != request.queued
        last = rendezvous.arrived[-1] if rendezvous and was_early else request
        request.chain = PathSegment(last.chain, request.device, step, took)
        self._span("communication", step.instruction, now - took, now)

    def waited(self, request: TransferRequest, began: int) -> None:
        if (now := self._clock.now) == began:
            return
        self.chain = request.chain
        parts = split_wait(request, began, now, self._idle_links)
        for cause, picoseconds in parts:
            self.tally.exposed[request.step, cause] += picoseconds
        cause, _ = max(parts, key=lambda part: part[1])
        self._span("waiting", request.step.instruction, began, now, cause=cause)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.tally.copy(), len(self.timeline.spans))

    def repeated(
        self,
        loop: Instruction,
        earlier: Checkpoint,
        times: int,
        period: int,
        stride: int,
        count: int,
    ) -> None:
        """Record `times` more repeats of the `period` since a checkpoint, without moving the clock.

        The period holds `stride` of the loop's `count` iterations.
        """
        now, timeline = self._clock.now, self.timeline
        self.tally.repeat(earlier.tally, times)
        end = now + self.off_clock
        last = Period(timeline.spans[earlier.span_count :], end - period, end, stride, count)
        self._span("repeats", loop, now, now + times * period, times, last)
        timeline.skipped += times * period
        self.off_clock += times * period

    def adopt_region(self, region: "Recorder") -> None:
        """Splice in the record of a region that was simulated apart, without moving the clock."""
        timeline, start = self.timeline, self._clock.now + self.off_clock
        self.tally.add(region.tally)
        self.chain = SharedRegion(self.chain, timeline.first_device, region.chain)
        room = timeline.max_spans - len(timeline.spans)
        timeline.spans += [span.later_by(start) for span in region.timeline.spans[:room]]
        timeline.skipped += region.timeline.skipped
        self.off_clock += region.timeline.end

    def finished(self) -> None:
        self.timeline.end = self._clock.now + self.off_clock

    def _span(
        self,
        stream: Stream,
        instruction: Instruction,
        start: int,
        end: int,
        repeats: int = 1,
        period: Period | None = None,
        cause: Cause | None = None,
    ) -> None:
        timeline = self.timeline
        if end > start and len(timeline.spans) < timeline.max_spans:
            ref, start, end = self._refs[instruction], start + self.off_clock, end + self.off_clock
            timeline.spans.append(Span(stream, ref, start, end, repeats, period, cause))

    def _period_of(self, loop: Kernel) -> Period | None:
        """Lay out one iteration of a loop that only computes. Any other kernel has none."""
        if (body := loop.iteration) and loop not in self._periods:
            spans = []
            for kernel, start, end in body.spread_over(0, body.picoseconds):
                if end > start:
                    ref, inner = self._refs[kernel.instruction], self._period_of(kernel)
                    spans.append(Span("compute", ref, start, end, kernel.repeats, inner))
            self._periods[loop] = Period(spans, 0, body.picoseconds, 1, loop.repeats)
        return self._periods.get(loop)


def recorders_for(clock: Clock, folding: Folding, speeds: Floats, refs: Refs) -> list[Recorder]:
    """Make a recorder for each class of devices. Those of the slowest few chips keep spans."""
    traced = sorted(folding.first_devices, key=lambda device: speeds[device])[:_TRACED_CLASSES]
    share, idle = MAX_SPANS // len(traced), IdleLinks(folding)
    return [
        Recorder(clock, Timeline(device, size, share if device in traced else 0), refs, idle)
        for device, size in zip(folding.first_devices, folding.class_sizes, strict=True)
    ]


def slowest_first(recorders: Sequence[Recorder]) -> list[Recorder]:
    """Rank finished recorders by their ends, and then by their time in compute."""
    return sorted(recorders, key=lambda r: (-r.timeline.end, -sum(r.tally.compute.values())))


def timelines_of(ranked: Sequence[Recorder], refs: Refs, module: Module) -> list[Timeline]:
    """Complete the timelines of finished recorders, of which the first is the slowest."""
    labels = InstructionLabels(module)
    for previous, recorder in zip([None, *ranked], ranked, strict=False):
        recorder.timeline.labels, recorder.timeline.carried = labels, dict(recorder.tally.carried)
        if previous and recorder.tally.has_times_of(previous.tally):
            recorder.timeline.share_totals_of(previous.timeline)
        else:
            recorder.tally.add_to(recorder.timeline, refs)
    ranked[0].timeline.runs = ranked[0].tally.runs(refs)
    return [recorder.timeline for recorder in ranked]
