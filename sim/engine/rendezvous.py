"""Matches the members of a group as they reach a transfer, and runs it once all have arrived."""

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
    on_end: Callable[["TransferRequest", "Rendezvous | None"], None]
    """Called with the rendezvous that ended last, or with None if the device is in no group."""
    last_busy: Callable[[], int]
    """Gives the latest time at which its device was running a kernel."""
    joined: list[tuple[Membership, "Rendezvous"]] = field(default_factory=list)
    """A permute has two, since the device sends in one pair and receives in another."""
    unfinished: int = 0
    queued: int = 0
    """How long it waited for a channel."""
    skipped: int = 0
    """The fast-forwarded time during which it was in flight."""
    chain: Chain = None
    """Its critical-path chain, which the recorder maintains."""

    def age(self, now: int) -> int:
        return now - self.made + self.skipped


@dataclass(eq=False, slots=True)
class Rendezvous:
    """One execution of a transfer by one class of groups, from the first arrival to its end."""

    arrived: list[TransferRequest] = field(default_factory=list)
    began: int | None = None
    """When the last member arrived, or None while one is missing."""
    phase: int = 0
    flow: Flow | None = None
    took: int = 0
    dragged: int = 0
    """The part of `took` that is due to kernels running at the same time."""

    def drag(self) -> int:
        """Return the time that the transfer has lost so far to its busiest member's kernels."""
        share = self.arrived[0].step.kernel_drag
        if not share or self.began is None or self.took:
            return self.dragged
        return round(share * max(0, *(each.last_busy() - self.began for each in self.arrived)))


class TransferMatcher:
    """Pairs up the requests of all devices, and puts their transfers on the shared links."""

    def __init__(self, clock: Clock, folding: Folding) -> None:
        self.clock, self.folding = clock, folding
        self.mismatched: tuple[TransferRequest, TransferRequest] | None = None
        """The first two requests that were matched although their channel ids differ."""
        self._links = SharedLinks(clock, folding.link_bytes_per_second)
        self._incomplete: dict[Hashable, Rendezvous] = defaultdict(Rendezvous)
        self._sequence_numbers: dict[Hashable, Iterator[int]] = defaultdict(itertools.count)

    def join(self, request: TransferRequest, device_class: int) -> None:
        """Add a request to the next rendezvous of each of its groups.

        Peers are matched by issue order and not by instruction, as they may be in different
        branches.
        """
        step = request.step
        memberships = self.folding.memberships[device_class][step.plan]
        sides = [member for member in memberships if step.side in (None, member.side)]
        request.unfinished = len(sides)
        for membership in sides:
            series = (membership.groups, step.size_bytes, step.side is None)
            number = next(self._sequence_numbers[series, device_class, membership.side])
            rendezvous = self._arrive(request, membership.groups, (series, number))
            request.joined.append((membership, rendezvous))
        if not sides:  # ended by an event, since the caller may be going through its queue
            self.clock.timeout(0).callbacks.append(lambda _: request.on_end(request, None))

    def _arrive(self, request: TransferRequest, groups: GroupClass, key: Hashable) -> Rendezvous:
        rendezvous = self._incomplete[key]
        rendezvous.arrived.append(request)
        if rendezvous.arrived[0].step.channel_id != request.step.channel_id:
            self.mismatched = self.mismatched or (rendezvous.arrived[0], request)
        if len(rendezvous.arrived) == groups.arrivals:
            del self._incomplete[key]
            rendezvous.began = self.clock.now
            self.clock.process(self._transfer(rendezvous, groups, request.step.size_bytes))
        return rendezvous

    def _transfer(self, rendezvous: Rendezvous, groups: GroupClass, size_bytes: int) -> Process:
        began = self.clock.now
        for shape in groups.flows:
            copying = round(shape.copy_picoseconds * size_bytes)
            yield self.clock.timeout(shape.latency_picoseconds + copying)
            rendezvous.flow = self._links.carry(shape, size_bytes)
            yield rendezvous.flow.finished
            rendezvous.phase, rendezvous.flow = rendezvous.phase + 1, None
        rendezvous.dragged = rendezvous.drag()
        rendezvous.took = self.clock.now - began + rendezvous.dragged
        if rendezvous.dragged:
            yield self.clock.timeout(rendezvous.dragged)
        for request in rendezvous.arrived:
            request.unfinished -= 1
            if not request.unfinished:
                request.on_end(request, rendezvous)
