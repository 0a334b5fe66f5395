"""Skips loop iterations once the simulation has reached a periodic steady state.

Whenever the first device begins an iteration, the state of all devices is snapshotted, with times
and iteration numbers relative to that device's. If a snapshot equals an earlier one, the period
between them repeats until some device nears the end of the loop.

Devices that share no group and no link can drift apart for ever, so each connected component is
handled on its own. A skip does not advance the engine's clock, so other components are unaffected.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from hlosim.sim.engine.chains import ChainOwner, mark, skip
from hlosim.sim.engine.core import Device, Engine, Frame, StartedCopy
from hlosim.sim.engine.recorder import Checkpoint
from hlosim.sim.engine.rendezvous import Rendezvous, TransferRequest
from hlosim.sim.lowering.steps import Repeat, Step, all_steps

_FEWEST_ITERATIONS = 4
_LONGEST_PERIOD = 64


def skip_repeats(engine: Engine, steps: Sequence[Step]) -> None:
    """Install the fast-forward hook on the first device of each connected component."""
    loops = (step for step in all_steps(steps) if isinstance(step, Repeat))
    if any(loop.counts.max() >= _FEWEST_ITERATIONS for loop in loops):
        for numbers in engine.folding.components():
            devices = [engine.devices[number] for number in numbers]
            devices[0].before_iteration = _FastForwarder(devices).before_iteration


def fewest_simulated(count: int) -> int:
    """Return how many of a loop's iterations the engine simulates, even if they all repeat."""
    return count if count < _FEWEST_ITERATIONS else 2


@dataclass(frozen=True)
class _Snapshot:
    """What had been recorded at the start of an iteration, kept in case its state recurs."""

    iteration: int
    time: int
    checkpoints: list[Checkpoint]
    token: object


@dataclass
class _History:
    """The latest snapshots of one execution of one loop, by their state."""

    began: int
    snapshots: dict[Hashable, _Snapshot] = field(default_factory=dict)


class _FastForwarder:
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
        began, snapshots = self._histories[lead.loop].began, self._histories[lead.loop].snapshots
        state = tuple((_position(each.frames, lead), _state(each, now, began)) for each in running)
        time = now + running[0].recorder.off_clock
        owners = [owner for device in self._devices for owner in _chain_owners(device)]
        if earlier := snapshots.pop(state, None):
            stride, period = lead.iteration - earlier.iteration, time - earlier.time
            times = min(loop.count - loop.iteration - 1 for loop in loops) // stride
            for device, loop, since in zip(running, loops, earlier.checkpoints, strict=True):
                device.recorder.repeated(
                    lead.loop.instruction, since, times, period, stride, loop.count
                )
                _age_requests(device, began, times * period)
                loop.iteration += times * stride
            skip(owners, earlier.token, times)
            snapshots.clear()
            return
        if len(snapshots) == _LONGEST_PERIOD:
            del snapshots[next(iter(snapshots))]
        checkpoints = [device.recorder.checkpoint() for device in running]
        snapshots[state] = _Snapshot(lead.iteration, time, checkpoints, mark(owners))


def _position(frames: list[Frame], lead: Frame) -> Hashable:
    """Return a device's program counters, with the loop's iteration relative to the lead's."""
    return tuple(
        (id(f.steps), f.position, f.iteration - (lead.iteration if f.steps is lead.steps else 0))
        for f in frames
    )


def _state(device: Device, now: int, loop_began: int) -> Hashable:
    """Return the rest of the state that decides a device's future, with times relative to now."""

    def state_of(started: TransferRequest | StartedCopy) -> Hashable:
        if isinstance(started, StartedCopy):
            return max(started.end - now, 0)
        if started.finished.triggered:
            return None
        # A request from before the loop may outlast it, and its age must not hide a repeat.
        age = None if started.made <= loop_began < now else started.age(now)
        joined = tuple(_rendezvous_state(rendezvous, now) for _, rendezvous in started.joined)
        return started.step, age, started.queued, joined

    return (
        now - device.step_began,
        tuple(max(end - now, 0) for end in device.copies_end.values()),
        device.waits_for and (state_of(device.waits_for),),
        tuple((key, state_of(each)) for key, queue in device.started.items() for each in queue),
        device.stream.remaining_picoseconds(),
    )


def _rendezvous_state(rendezvous: Rendezvous, now: int) -> Hashable:
    if rendezvous.began is None:
        return len(rendezvous.arrived)
    bytes_left = rendezvous.flow and rendezvous.flow.bytes_left(now)
    return now - rendezvous.began, rendezvous.phase, rendezvous.took, rendezvous.drag(), bytes_left


def _open_requests(device: Device) -> list[TransferRequest]:
    """List the request that a device waits for, and those of its others that have not ended."""
    started = (transfer for queue in device.started.values() for transfer in queue)
    others = [
        each
        for each in started
        if isinstance(each, TransferRequest) and not each.finished.triggered
    ]
    return [device.waits_for, *others] if device.waits_for else others


def _chain_owners(device: Device) -> list[ChainOwner]:
    return [device.recorder, *_open_requests(device)]


def _age_requests(device: Device, loop_began: int, skipped: int) -> None:
    """Add the skipped time to the requests from before the loop, which lasted through it."""
    for request in _open_requests(device):
        if request.made <= loop_began and not request.finished.triggered:
            request.skipped += skipped
