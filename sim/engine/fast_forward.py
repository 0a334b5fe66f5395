"""Skips the iterations of a loop that can only repeat earlier ones.

Each time the first device begins an iteration, the state of the whole cluster is taken down, with
times counted from that moment and iterations from its own. Once a state recurs, everything between
the two sightings recurs too, until some device nears the end of the loop.

Devices that never share a group or a link can drift apart for ever, so each such island is taken
as a cluster of its own. A skip leaves the engine's clock alone, so the others do not notice.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from hlosim.sim.engine.chains import Holder, mark, skip
from hlosim.sim.engine.core import Device, Engine, Frame, StartedCopy
from hlosim.sim.engine.meetings import Meeting, TransferRequest
from hlosim.sim.engine.recorder import Checkpoint
from hlosim.sim.lowering.steps import Repeat, Step, all_steps

_FEWEST_ITERATIONS = 4
_LONGEST_PERIOD = 64


def skip_repeats(engine: Engine, steps: Sequence[Step]) -> None:
    """Have the first device of each island fast-forward the loops among these steps."""
    loops = (step for step in all_steps(steps) if isinstance(step, Repeat))
    if any(loop.counts.max() >= _FEWEST_ITERATIONS for loop in loops):
        for numbers in engine.folding.islands():
            devices = [engine.devices[number] for number in numbers]
            devices[0].before_iteration = _Island(devices).before_iteration


def fewest_followed(count: int) -> int:
    """Return how many of a loop's iterations the engine follows, even if they all repeat."""
    return count if count < _FEWEST_ITERATIONS else 2


@dataclass(frozen=True)
class _Sighting:
    """An iteration at whose start the island was in some state."""

    iteration: int
    time: int
    checkpoints: list[Checkpoint]
    moment: object


@dataclass
class _History:
    """The latest states that were seen in one run of one loop."""

    began: int
    sightings: dict[Hashable, _Sighting] = field(default_factory=dict)


class _Island:
    def __init__(self, devices: list[Device]) -> None:
        self._devices = devices
        self._histories: dict[Repeat, _History] = {}

    def before_iteration(self, lead: Frame) -> None:
        if not lead.loop or lead.count < _FEWEST_ITERATIONS:
            return
        now = self._devices[0].clock.now
        if lead.iteration == 0 or lead.loop not in self._histories:  # or it was resumed
            self._histories[lead.loop] = _History(now)
        running = [device for device in self._devices if device.frames]
        loops = [f for device in running for f in device.frames if f.steps is lead.steps]
        if lead.count - lead.iteration < 2 or len(loops) < len(running):
            return
        began, sightings = self._histories[lead.loop].began, self._histories[lead.loop].sightings
        state = tuple((_place(each.frames, lead), _state(each, now, began)) for each in running)
        time = now + running[0].recorder.off_clock
        holders = [holder for device in self._devices for holder in _chain_holders(device)]
        if earlier := sightings.pop(state, None):
            stride, period = lead.iteration - earlier.iteration, time - earlier.time
            times = min(loop.count - loop.iteration - 1 for loop in loops) // stride
            for device, loop, since in zip(running, loops, earlier.checkpoints, strict=True):
                device.recorder.repeated(
                    lead.loop.instruction, since, times, period, stride, loop.count
                )
                _age_requests(device, began, times * period)
                loop.iteration += times * stride
            skip(holders, earlier.moment, times)
            sightings.clear()
            return
        if len(sightings) == _LONGEST_PERIOD:
            del sightings[next(iter(sightings))]
        checkpoints = [device.recorder.checkpoint() for device in running]
        sightings[state] = _Sighting(lead.iteration, time, checkpoints, mark(holders))


def _place(frames: list[Frame], lead: Frame) -> Hashable:
    """Say where a device is in the program, with the loop's iterations counted from the lead's."""
    return tuple(
        (id(f.steps), f.position, f.iteration - (lead.iteration if f.steps is lead.steps else 0))
        for f in frames
    )


def _state(device: Device, now: int, loop_began: int) -> Hashable:
    """Take down all else that decides a device's future, with times counted from now."""

    def state_of(started: TransferRequest | StartedCopy) -> Hashable:
        if isinstance(started, StartedCopy):
            return max(started.end - now, 0)
        if started.finished.triggered:
            return None
        # A request from before the loop may outlast it, and its age must not hide a repeat.
        age = None if started.made <= loop_began < now else started.age(now)
        meetings = tuple(_meeting_state(meeting, now) for _, meeting in started.meetings)
        return started.step, age, started.queued, meetings

    return (
        now - device.step_began,
        tuple(max(end - now, 0) for end in device.copies_end.values()),
        device.waits_for and (state_of(device.waits_for),),
        tuple((key, state_of(each)) for key, queue in device.started.items() for each in queue),
        device.stream.work_left(),
    )


def _meeting_state(meeting: Meeting, now: int) -> Hashable:
    if meeting.began is None:
        return len(meeting.arrived)
    bytes_left = meeting.flow and meeting.flow.bytes_left(now)
    return now - meeting.began, meeting.phase, meeting.took, meeting.drag(), bytes_left


def _open_requests(device: Device) -> list[TransferRequest]:
    """List the request that a device waits for, and those of its others that have not ended."""
    started = (each for queue in device.started.values() for each in queue)
    others = [
        each
        for each in started
        if isinstance(each, TransferRequest) and not each.finished.triggered
    ]
    return [device.waits_for, *others] if device.waits_for else others


def _chain_holders(device: Device) -> list[Holder]:
    return [device.recorder, *_open_requests(device)]


def _age_requests(device: Device, loop_began: int, skipped: int) -> None:
    """Add the skipped time to the requests from before the loop, which lasted through it."""
    for request in _open_requests(device):
        if request.made <= loop_began and not request.finished.triggered:
            request.skipped += skipped
