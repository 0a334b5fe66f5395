"""Writes down what a class of devices does: its sums, its spans and the chain that led to it."""

from collections.abc import Sequence

from hlosim.hlo.ir import Instruction
from hlosim.sim.engine.causes import IdleLinks, split_wait
from hlosim.sim.engine.chains import Activity, Chain
from hlosim.sim.engine.clock import Clock
from hlosim.sim.engine.folding import Folding
from hlosim.sim.engine.meetings import Meeting, Request
from hlosim.sim.engine.tally import Refs, Tally
from hlosim.sim.engine.timeline import Span, Stream, Timeline
from hlosim.sim.lowering.steps import Compute, Copy
from hlosim.sim.network.traffic import Floats

MAX_SPANS = 150_000
"""The most spans of all devices together, so that a trace opens. Sums go on past it."""
_TRACED_CLASSES = 8


class Recorder:
    """The engine calls a method as each thing happens, so what is reported ends at `clock.now`."""

    def __init__(self, clock: Clock, timeline: Timeline, refs: Refs, idle: IdleLinks) -> None:
        self._clock, self._refs, self._idle_links = clock, refs, idle
        self.timeline = timeline
        """It has its spans and its end at once, and its totals after `timelines_of`."""
        self.tally = Tally()
        self.chain: Chain = None

    def computed(self, step: Compute, began: int, alone: int) -> None:
        """Record kernels that would have taken `alone` picoseconds had no transfer slowed them."""
        now, tally = self._clock.now, self.tally
        tally.counts[step] += 1
        tally.compute[step] += now - began
        if slowdown := now - began - alone:
            tally.slowdown[step] += slowdown
        self.chain = Activity(self.chain, self.timeline.first_device, step, now - began)
        if not self.timeline.is_truncated:
            for kernel, start, end in step.spread_over(began, now):
                self._span("compute", kernel.instruction, start, end, kernel.repeats)

    def copied(self, step: Copy, start: int) -> None:
        self.tally.counts[step] += 1
        self._span("copies", step.kernel.instruction, start, start + step.kernel.picoseconds)

    def waited_for_copy(self, step: Copy, began: int) -> None:
        now = self._clock.now
        self.tally.compute[step] += now - began
        self.chain = Activity(self.chain, self.timeline.first_device, None, now - began)
        self._span("copy waits", step.kernel.instruction, began, now)

    def requested(self, request: Request) -> None:
        request.chain = self.chain

    def took_channel(self, request: Request, freed_by: Request) -> None:
        request.chain = freed_by.chain

    def communicated(self, request: Request, meeting: Meeting | None) -> None:
        """Record the end of a transfer. It follows on from the arrival that let it begin."""
        now, step, tally = self._clock.now, request.step, self.tally
        took = meeting.took if meeting else 0
        tally.counts[step] += 1
        tally.busy[step] += took
        # A set, since a folded permute can bring a request to one meeting as source and as target.
        for groups in {m.groups for m, each in request.meetings if each.arrived[-1] is request}:
            tally.carried[groups.number] += step.size_bytes
        was_early = request.age(now - took) != request.queued
        last = meeting.arrived[-1] if meeting and was_early else request
        request.chain = Activity(last.chain, request.device, step, took)
        self._span("communication", step.instruction, now - took, now)

    def waited(self, request: Request, began: int) -> None:
        if (now := self._clock.now) == began:
            return
        self.chain = request.chain
        for cause, picoseconds in split_wait(request, began, now, self._idle_links):
            self.tally.exposed[request.step, cause] += picoseconds
        self._span("waiting", request.step.instruction, began, now)

    def repeated(self, loop: Instruction, earlier: Tally, times: int, period: int) -> None:
        """Record that the `period` since an earlier tally happens `times` more, off the clock."""
        now = self._clock.now
        self.tally.repeat(earlier, times)
        self._span("repeats", loop, now, now + times * period, times)
        self.timeline.skipped += times * period

    def finished(self) -> None:
        self.timeline.end = self._clock.now + self.timeline.skipped

    def _span(
        self, stream: Stream, instruction: Instruction, start: int, end: int, repeats: int = 1
    ) -> None:
        timeline = self.timeline
        if end > start and len(timeline.spans) < timeline.max_spans:
            ref, skipped = self._refs[instruction], timeline.skipped
            timeline.spans.append(Span(stream, ref, start + skipped, end + skipped, repeats))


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


def timelines_of(ranked: Sequence[Recorder], refs: Refs) -> list[Timeline]:
    """Complete the timelines of finished recorders, of which the first is the slowest."""
    for each in ranked:
        each.tally.add_to(each.timeline, refs)
    ranked[0].timeline.runs = ranked[0].tally.runs(refs)
    return [each.timeline for each in ranked]
