"""Matches the members of a group as they reach a transfer, and then moves its bytes."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

import simpy

from hlosim.sim.engine.chains import Chain
from hlosim.sim.engine.clock import Clock, Process
from hlosim.sim.engine.flows import Flow, SharedLinks
from hlosim.sim.engine.folding import Folding, GroupClass, Membership
from hlosim.sim.lowering.steps import Communicate


@dataclass(eq=False, slots=True)
class TransferRequest:
    """One device's part in one execution of a transfer."""

    device: int
    step: Communicate
    made: int
    finished: simpy.Event
    on_end: Callable[["TransferRequest", "Meeting | None"], None]
    """It is called with the meeting that ended last, or with None if the device is in no group."""
    last_busy: Callable[[], int]
    """Gives the latest time at which its device was running a kernel."""
    meetings: list[tuple[Membership, "Meeting"]] = field(default_factory=list)
    """A permute has two, since the device sends in one pair and receives in another."""
    unfinished_meetings: int = 0
    queued: int = 0
    """How long it waited for a channel."""
    skipped: int = 0
    """The time of the fast-forwarded iterations that it lasted through."""
    chain: Chain = None
    """What led to it, and once it has ended the transfer itself. The recorder keeps this."""

    def age(self, now: int) -> int:
        return now - self.made + self.skipped


@dataclass(eq=False, slots=True)
class Meeting:
    """One class of groups coming together for one execution of a transfer."""

    arrived: list[TransferRequest] = field(default_factory=list)
    began: int | None = None
    """When the last member arrived, or None while one is missing."""
    phase: int = 0
    flow: Flow | None = None
    took: int = 0
    dragged: int = 0
    """The part of `took` that kernels beside the transfer caused."""

    def drag(self) -> int:
        """Return the time that the transfer has lost so far to its busiest member's kernels."""
        share = self.arrived[0].step.kernel_drag
        if not share or self.began is None or self.took:
            return self.dragged
        return round(share * max(0, *(each.last_busy() - self.began for each in self.arrived)))


class Meetings:
    """All the meetings of a cluster, and the links that their transfers share."""

    def __init__(self, clock: Clock, folding: Folding) -> None:
        self.clock, self.folding = clock, folding
        self.crossed: tuple[TransferRequest, TransferRequest] | None = None
        """The first two peers that met although their channel ids differ."""
        self._links = SharedLinks(clock, folding.link_bytes_per_second)
        self._incomplete: dict[Hashable, Meeting] = defaultdict(Meeting)
        self._turns: dict[Hashable, Iterator[int]] = defaultdict(itertools.count)

    def join(self, request: TransferRequest, device_class: int) -> None:
        """Bring a request to the next meeting of each of its groups.

        Peers are matched by turn and not by instruction, since they may be in different branches.
        """
        step = request.step
        memberships = self.folding.memberships[device_class][step.plan]
        sides = [each for each in memberships if step.side in (None, each.side)]
        request.unfinished_meetings = len(sides)
        for membership in sides:
            series = (membership.groups, step.size_bytes, step.side is None)
            turn = next(self._turns[series, device_class, membership.side])
            meeting = self._arrive(request, membership.groups, (series, turn))
            request.meetings.append((membership, meeting))
        if not sides:  # ended by an event, since the caller may be going through its queue
            self.clock.timeout(0).callbacks.append(lambda _: request.on_end(request, None))

    def _arrive(self, request: TransferRequest, groups: GroupClass, key: Hashable) -> Meeting:
        meeting = self._incomplete[key]
        meeting.arrived.append(request)
        if meeting.arrived[0].step.channel_id != request.step.channel_id:
            self.crossed = self.crossed or (meeting.arrived[0], request)
        if len(meeting.arrived) == groups.arrivals:
            del self._incomplete[key]
            meeting.began = self.clock.now
            self.clock.process(self._transfer(meeting, groups, request.step.size_bytes))
        return meeting

    def _transfer(self, meeting: Meeting, groups: GroupClass, size_bytes: int) -> Process:
        began = self.clock.now
        for shape in groups.flows:
            yield self.clock.timeout(
                shape.latency_picoseconds + round(shape.copy_picoseconds * size_bytes)
            )
            meeting.flow = self._links.carry(shape, size_bytes)
            yield meeting.flow.finished
            meeting.phase, meeting.flow = meeting.phase + 1, None
        meeting.dragged = meeting.drag()
        meeting.took = self.clock.now - began + meeting.dragged
        if meeting.dragged:
            yield self.clock.timeout(meeting.dragged)
        for request in meeting.arrived:
            request.unfinished_meetings -= 1
            if not request.unfinished_meetings:
                request.on_end(request, meeting)
