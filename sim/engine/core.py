"""The discrete-event simulation. Each class of devices is a SimPy process; time is picoseconds.

A device runs its steps on a compute stream. A transfer waits for one of the device's channels,
then for the rest of its group, and then shares links with whatever else is under way.
"""

import itertools
import math
import random
from collections import defaultdict, deque
from collections.abc import Generator, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import simpy

from hlosim.sim.engine.causes import IdleLinks
from hlosim.sim.engine.chains import Activity, Chain, Holder
from hlosim.sim.engine.compute_stream import ComputeStream
from hlosim.sim.engine.fast_forward import Frame, LoopHistory
from hlosim.sim.engine.flows import Flow, SharedLinks
from hlosim.sim.engine.folding import Folding, GroupClass, Membership
from hlosim.sim.engine.timeline import MAX_SPANS, Timeline
from hlosim.sim.hardware.schema import Interconnect
from hlosim.sim.lowering.steps import Await, Choose, Communicate, Compute, Copy, Repeat, Step
from hlosim.sim.network.traffic import Floats

Process = Generator[simpy.Event, None, None]

_TRACED_CLASSES = 8


@dataclass(eq=False, slots=True)
class Request:
    """One device's part in one execution of a transfer."""

    device: "Device"
    step: Communicate
    finished: simpy.Event
    chain: Chain
    made: int
    queued: int = 0
    """How long it waited for a channel."""
    skipped: int = 0
    """The time of the fast-forwarded iterations that it lasted through."""
    meetings: list[tuple[Membership, "Meeting"]] = field(default_factory=list)
    unfinished_meetings: int = 0

    def age(self, now: int) -> int:
        return now - self.made + self.skipped

    def state(self, now: int, loop_began: int) -> Hashable:
        """One from before the loop may outlast it, and its age must not hide a repeat."""
        if self.finished.triggered:
            return None
        age = None if self.made <= loop_began < now else self.age(now)
        meetings = tuple(meeting.state(now) for _, meeting in self.meetings)
        return id(self.step), age, self.queued, meetings

    def delays(self, now: int) -> tuple[int, int]:
        """Now that it has ended: by how much late peers, and other transfers, put that off."""
        took = alone = 0
        for _, meeting in self.meetings:
            took = meeting.took if meeting.took > took else took
            alone = meeting.alone if meeting.alone > alone else alone
        slowed = took - alone if took > alone else 0
        return self.age(now) - self.queued - took, self.queued + slowed


@dataclass(eq=False, slots=True)
class Meeting:
    """One class of groups coming together for one execution of a transfer."""

    arrived: list[Request] = field(default_factory=list)
    began: int | None = None
    phase: int = 0
    flow: Flow | None = None
    took: int = 0
    alone: int = 0
    """What it would have taken on idle links."""

    def state(self, now: int) -> Hashable:
        if self.began is None:
            return len(self.arrived)
        return now - self.began, self.phase, self.took, self.flow and self.flow.state(now)


class Clock(simpy.Environment):
    if TYPE_CHECKING:  # every delay is whole picoseconds

        @property
        def now(self) -> int: ...


@dataclass(frozen=True)
class Pace:
    """How fast each device computes."""

    speeds: Floats
    sigma: float = 0
    seed: tuple[int, ...] = ()


class Engine:
    def __init__(
        self, folding: Folding, interconnect: Interconnect, pace: Pace, fast_forward: bool = True
    ) -> None:
        self.env = Clock()
        self.folding = folding
        self.interconnect = interconnect
        self.pace = pace
        numbers = range(len(folding.first_devices))
        traced = sorted(numbers, key=lambda n: pace.speeds[folding.first_devices[n]])[
            :_TRACED_CLASSES
        ]
        self.devices = [Device(self, n, MAX_SPANS // len(traced) * (n in traced)) for n in numbers]
        for island in folding.islands() if fast_forward else ():
            self.devices[island[0]].leads = [self.devices[n] for n in island]
        self._idle_links = IdleLinks(folding)
        self._links = SharedLinks(self.env, folding.link_bytes_per_second)
        self._meetings: dict[Hashable, Meeting] = defaultdict(Meeting)
        self._sigmas: dict[int, float] = {}
        self.crossed: tuple[Request, Request] | None = None
        """The first two peers that met although their channel ids differ."""

    def run(self, steps: Sequence[Step]) -> None:
        """Until nothing more can happen. A device that still `waits_for` something is stuck."""
        for device in self.devices:
            self.env.process(device.run(steps))
        self.env.run()

    def sigma_of(self, step: Compute) -> float:
        """Of one log-normal with the variance of the sum of its parts' (Fenton and Wilkinson)."""
        if id(step) not in self._sigmas:
            share = step.squared_runs() / step.picoseconds**2 if step.picoseconds else 1
            self._sigmas[id(step)] = math.sqrt(math.log1p(math.expm1(self.pace.sigma**2) * share))
        return self._sigmas[id(step)]

    def arrive(self, request: Request, groups: GroupClass, key: Hashable) -> Meeting:
        meeting = self._meetings[key]
        meeting.arrived.append(request)
        if meeting.arrived[0].step.channel_id != request.step.channel_id:
            self.crossed = self.crossed or (meeting.arrived[0], request)
        if len(meeting.arrived) == groups.arrivals:
            del self._meetings[key]
            meeting.began = self.env.now
            request.device.timeline.carried[groups.number] += request.step.size_bytes
            self.env.process(self._transfer(meeting, groups, request.step.size_bytes))
        return meeting

    def _transfer(self, meeting: Meeting, groups: GroupClass, size_bytes: int) -> Process:
        began = self.env.now
        for shape in groups.flows:
            yield self.env.timeout(
                shape.latency_picoseconds + round(shape.copy_picoseconds * size_bytes)
            )
            meeting.flow = self._links.carry(shape, size_bytes)
            yield meeting.flow.finished
            meeting.phase, meeting.flow = meeting.phase + 1, None
        meeting.took = self.env.now - began
        meeting.alone = self._idle_links.picoseconds(meeting.arrived[0].step, groups)
        for request in meeting.arrived:
            request.unfinished_meetings -= 1
            if not request.unfinished_meetings:
                is_last = request.age(began) == request.queued
                request.device.finish(request, began, request if is_last else meeting.arrived[-1])


class Device:
    """A class of devices."""

    def __init__(self, engine: Engine, number: int, max_spans: int) -> None:
        folding = engine.folding
        self._engine, self._env = engine, engine.env
        self.first_device = folding.first_devices[number]
        self._memberships = folding.memberships[number]
        self.timeline = Timeline(self.first_device, folding.class_sizes[number], max_spans)
        self._speed = float(engine.pace.speeds[self.first_device])
        self._random = random.Random(str((engine.pace.seed, number))) if engine.pace.sigma else None
        self.chain: Chain = None
        self.frames: list[Frame] = []
        self.waits_for: Request | None = None
        self.under_way: list[Request] = []
        self._stream = ComputeStream(engine.env, engine.interconnect.compute_share)
        self._queue: list[Request] = []
        self._turns: dict[Hashable, Iterator[int]] = defaultdict(itertools.count)
        self._pending: dict[Hashable, deque[Request | int]] = defaultdict(deque)
        """What has been started and not awaited: a transfer, or the time at which a copy ends."""
        self._step_began = self._copies_end = 0
        self.leads: list[Device] = []
        """Those whose loops it fast-forwards: its island, if it is the first there."""

    def state(self, loop_began: int) -> Hashable:
        """All that decides its future besides its frames, with times counted from now."""
        now = self._env.now
        pending = tuple(
            (key, max(each - now, 0) if isinstance(each, int) else each.state(now, loop_began))
            for key, started in self._pending.items()
            for each in started
        )
        awaited = self.waits_for and (self.waits_for.state(now, loop_began),)
        return (
            now - self._step_began,
            max(self._copies_end - now, 0),
            awaited,
            pending,
            self._stream.state(),
        )

    def chain_holders(self) -> list[Holder]:
        return [self, *self._unfinished()]

    def age_requests(self, loop_began: int, skipped: int) -> None:
        """Those from before the loop lasted through its skipped iterations too."""
        for request in self._unfinished():
            if request.made <= loop_began:
                request.skipped += skipped

    def _unfinished(self) -> list[Request]:
        started = itertools.chain([self.waits_for], *self._pending.values())
        return [r for r in started if isinstance(r, Request) and not r.finished.triggered]

    def run(self, steps: Sequence[Step]) -> Process:
        yield from self._run(Frame(steps))
        leftovers = [Await(key) for key, started in self._pending.items() for _ in started]
        yield from self._run(Frame(leftovers))
        self.timeline.finish(self._env.now)

    def _run(self, frame: Frame) -> Process:
        self.frames.append(frame)
        history = LoopHistory(self._env.now) if self.leads else None
        while frame.iteration < frame.count:
            for frame.position, step in enumerate(frame.steps):  # noqa: B020
                if history and frame.position == 0:
                    self._step_began = self._env.now
                    history.skip_repeats(frame, self.leads, self._env.now)
                match step:
                    case Compute():
                        began = self._step_began = self._env.now
                        yield from self._stream.run(step, work := self._paced(step))
                        self.timeline.computed(step, work, began, now := self._env.now)
                        self.chain = Activity(self.chain, self.first_device, step, now - began)
                    case Communicate():
                        self._start(step)
                    case Await(key) if self._pending.get(key):
                        yield from self._wait(self._pending[key].popleft())
                    case Copy():
                        self._copy(step)
                    case Repeat(counts, body):
                        yield from self._run(
                            Frame(body, int(counts[self.first_device % len(counts)]))
                        )
                    case Choose(choices, branches):
                        yield from self._run(Frame(branches[choices[self.first_device]]))
            frame.iteration += 1
        self.frames.pop()

    def _paced(self, step: Compute) -> int:
        """Jitter keeps the mean."""
        noise = 1.0
        if self._random:
            sigma = self._engine.sigma_of(step)
            noise = self._random.lognormvariate(-(sigma**2) / 2, sigma)
        return (
            step.picoseconds
            if noise == self._speed
            else round(step.picoseconds * noise / self._speed)
        )

    def _wait(self, awaited: Request | int) -> Process:
        began = self._step_began = self._env.now
        if isinstance(awaited, int):
            if awaited > began:
                yield self._env.timeout(awaited - began)
                self.timeline.waited_for_copy(began, awaited)
                self.chain = Activity(self.chain, self.first_device, None, awaited - began)
        elif not awaited.finished.triggered:
            self.waits_for = awaited
            yield awaited.finished
            self.waits_for = None
            now = self._env.now
            self.timeline.waited(awaited.step, began, now, *awaited.delays(now))

    def _copy(self, step: Copy) -> None:
        began = max(self._copies_end, self._env.now)
        self._copies_end = began + step.kernel.picoseconds
        self.timeline.copied(step.kernel, began)
        self._pending[step.key].append(self._copies_end)

    def _start(self, step: Communicate) -> None:
        request = Request(self, step, self._env.event(), self.chain, self._env.now)
        self._pending[step.key].append(request)
        if step.side:
            self._join(request)
        elif self.under_way:
            self._queue.append(request)
            self._fill_channels(self.chain)
        else:
            self.under_way.append(request)
            self._join(request)
            self._stream.contend_with(self.under_way)

    def _fill_channels(self, chain: Chain) -> None:
        """Oldest first. Those of one kind among the same devices go one at a time, so a prefetch
        queues behind the gather that is needed now and does not halve its bandwidth.
        """
        for request in list(self._queue):
            if len(self.under_way) == self._engine.interconnect.channels:
                break
            traffic = request.step.plan.traffic
            if all(other.step.plan.traffic != traffic for other in self.under_way):
                self._queue.remove(request)
                request.chain, request.queued = chain, request.age(self._env.now)
                self.under_way.append(request)
                self._join(request)
        self._stream.contend_with(self.under_way)

    def _join(self, request: Request) -> None:
        """Peers are matched by turn, not by instruction: they may be in different branches."""
        step = request.step
        sides = [m for m in self._memberships[step.plan] if step.side in (None, m.side)]
        request.unfinished_meetings = len(sides)
        for membership in sides:
            series = (membership.groups, step.size_bytes, step.side is None)
            key = (series, next(self._turns[series, membership.side]))
            request.meetings.append(
                (membership, self._engine.arrive(request, membership.groups, key))
            )
        if not sides:  # finished as an event, because this may run inside _fill_channels
            self._env.timeout(0).callbacks.append(
                lambda _: self.finish(request, self._env.now, request)
            )

    def finish(self, request: Request, began: int, last: Request) -> None:
        """`last` is the arrival that let the transfer begin."""
        now = self._env.now
        chain = Activity(last.chain, self.first_device, request.step, now - began)
        if self.waits_for is request and now > self._step_began:
            self.chain = chain
        self.timeline.communicated(request.step, began, now)
        request.finished.succeed()
        if not request.step.side:
            self.under_way.remove(request)
            self._fill_channels(chain)
