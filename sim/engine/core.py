"""The discrete-event simulation, in which each class of devices is a SimPy process.

A device runs its kernels on a compute stream and its copies on DMA engines. A transfer waits for
one of the device's channels, then for the rest of its group, and then shares links with whatever
else is in flight. A device tells its recorder what it did, and nothing that the recorder keeps
affects the simulation. Times are whole picoseconds.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

import simpy

from hlosim.sim.costs.directions import Direction
from hlosim.sim.engine.channels import Channels
from hlosim.sim.engine.clock import Clock, Process
from hlosim.sim.engine.compute_stream import ComputeStream
from hlosim.sim.engine.folding import Folding
from hlosim.sim.engine.pace import Pace
from hlosim.sim.engine.recorder import Recorder
from hlosim.sim.engine.rendezvous import TransferMatcher, TransferRequest
from hlosim.sim.hardware.schema import Interconnect
from hlosim.sim.lowering.steps import Await, Choose, Compute, Copy, Repeat, Step


@dataclass(slots=True)
class Frame:
    """A program counter: a device's position in a list of steps that it runs `count` times."""

    steps: Sequence[Step]
    count: int = 1
    loop: Repeat | None = None
    iteration: int = 0
    position: int = 0
    """The number of the step that comes next."""

    def copy(self) -> "Frame":
        return Frame(self.steps, self.count, self.loop, self.iteration, self.position)


class StartedCopy(NamedTuple):
    step: Copy
    end: int


class Device:
    """The process that runs the program for one class of devices."""

    def __init__(
        self, clock: Clock, stream: ComputeStream, channels: Channels, recorder: Recorder
    ) -> None:
        self.clock, self.stream, self.channels, self.recorder = clock, stream, channels, recorder
        self.frames: list[Frame] = []
        self.started: dict[Hashable, deque[TransferRequest | StartedCopy]] = defaultdict(deque)
        """What it has started and not yet awaited, the oldest first."""
        self.unawaited = 0
        self.waits_for: TransferRequest | None = None
        self.step_began = 0
        self.copies_end = dict.fromkeys(get_args(Direction), 0)
        self.before_iteration: Callable[[Frame], None] | None = None
        """Fast-forward's hook, which may advance a loop's frame to a later iteration."""
        self.after_kernels: Callable[[Device], simpy.Event | None] | None = None
        """Refolding's hook, which may return an event to wait for while it advances the frames."""

    def run(self, frames: list[Frame]) -> Process:
        """Run on from these frames, and then wait for whatever was started and never awaited."""
        yield from self._run(frames)
        leftovers = [Await(key) for key, started in self.started.items() for _ in started]
        yield from self._run([Frame(leftovers)])
        self.recorder.finished()

    def _run(self, frames: list[Frame]) -> Process:
        self.frames = frames
        while frames:
            frame = frames[-1]
            if frame.position == len(frame.steps):
                frame.iteration, frame.position = frame.iteration + 1, 0
                if frame.iteration == frame.count:
                    frames.pop()
                continue
            if self.before_iteration and not frame.position:
                self.step_began = self.clock.now
                self.before_iteration(frame)
            step = frame.steps[frame.position]
            frame.position += 1
            if isinstance(step, Compute):
                began = self.step_began = self.clock.now
                alone = yield from self.stream.run(step)
                self.recorder.computed(step, began, alone)
                if self.after_kernels and (gate := self.after_kernels(self)):
                    yield gate
            elif isinstance(step, Await):
                if started := self.started.get(step.key):
                    self.unawaited -= 1
                    yield from self._wait(started.popleft())
            elif isinstance(step, Repeat):
                if (count := step.count_on(self.channels.device)) > 0:
                    frames.append(Frame(step.steps, count, step))
            elif isinstance(step, Choose):
                frames.append(Frame(step.branch_on(self.channels.device)))
            else:
                self.unawaited += 1
                begun = self._copy(step) if isinstance(step, Copy) else self.channels.start(step)
                self.started[step.key].append(begun)

    def _copy(self, step: Copy) -> StartedCopy:
        began = max(self.copies_end[step.direction], self.clock.now)
        self.copies_end[step.direction] = end = began + step.kernel.picoseconds
        self.recorder.copied(step, began)
        return StartedCopy(step, end)

    def _wait(self, awaited: TransferRequest | StartedCopy) -> Process:
        began = self.step_began = self.clock.now
        if isinstance(awaited, StartedCopy):
            if awaited.end > began:
                yield self.clock.timeout(awaited.end - began)
                self.recorder.waited_for_copy(awaited.step, began)
            return
        if not awaited.finished.triggered:
            self.waits_for = awaited
            yield awaited.finished
            self.waits_for = None
            self.recorder.waited(awaited, began)
        awaited.joined.clear()  # they refer back to it, which would keep both in memory


class Engine:
    """A cluster that is ready to run one step, with a device for each class in the folding."""

    def __init__(
        self,
        clock: Clock,
        folding: Folding,
        interconnect: Interconnect,
        pace: Pace,
        recorders: Sequence[Recorder],
    ) -> None:
        self.clock, self.folding = clock, folding
        self.matcher = TransferMatcher(clock, folding)
        self.devices: list[Device] = []
        for number, recorder in enumerate(recorders):
            timer = pace.timer(number, folding.first_devices[number])
            stream = ComputeStream(clock, timer, interconnect)
            channels = Channels(self.matcher, number, interconnect.channels, stream, recorder)
            self.devices.append(Device(clock, stream, channels, recorder))

    def run(self, steps: Sequence[Step]) -> None:
        """Run until nothing more can happen. A device that still waits for something is stuck."""
        self.resume([Frame(steps)])

    def resume(self, frames: Sequence[Frame]) -> None:
        """Run as `run` does, from a place in the middle of a program."""
        for device in self.devices:
            self.clock.process(device.run([frame.copy() for frame in frames]))
        self.clock.run()
        for device in self.devices:  # the hooks refer back to them, which would keep every span
            device.before_iteration = device.after_kernels = None
