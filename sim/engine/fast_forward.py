"""Skips the iterations of a loop that can only repeat earlier ones.

Each time the first device begins an iteration, the state of the whole cluster is taken down, with
times counted from that moment and iterations from its own. Once a state recurs, everything between
the two sightings recurs too, until some device nears the end of the loop.

Devices that never share a group or a link can drift apart for ever, so each such island is taken
as a cluster of its own. A skip leaves the engine's clock alone, so the others do not notice.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Protocol

from hlosim.sim.engine.chains import Holder, mark, skip
from hlosim.sim.engine.timeline import Timeline
from hlosim.sim.lowering.steps import Step

_LONGEST_PERIOD = 64


@dataclass(slots=True)
class Frame:
    """A device's place in a list of steps that it runs `count` times."""

    steps: Sequence[Step]
    count: int = 1
    iteration: int = 0
    position: int = 0


class Runner(Protocol):
    frames: list[Frame]
    timeline: Timeline

    def state(self, loop_began: int) -> Hashable: ...

    def chain_holders(self) -> Sequence[Holder]: ...

    def age_requests(self, loop_began: int, skipped: int) -> None: ...


@dataclass(frozen=True)
class _Sighting:
    iteration: int
    time: int
    tallies: list[Timeline]
    moment: object


class LoopHistory:
    """Of one run of one loop."""

    def __init__(self, began: int) -> None:
        self._began = began
        self._sightings: dict[Hashable, _Sighting] = {}

    def skip_repeats(self, lead: Frame, devices: Sequence[Runner], now: int) -> None:
        if lead.count - lead.iteration < 2 or lead.count < 4:
            return
        running = [device for device in devices if device.frames]
        loops = [f for device in running for f in device.frames if f.steps is lead.steps]
        if len(loops) < len(running):
            return
        state = tuple(
            (_place(device.frames, lead), device.state(self._began)) for device in running
        )
        time = now + running[0].timeline.skipped
        holders = [holder for device in devices for holder in device.chain_holders()]
        if earlier := self._sightings.pop(state, None):
            stride = lead.iteration - earlier.iteration
            times = min(loop.count - loop.iteration - 1 for loop in loops) // stride
            for device, loop, tally in zip(running, loops, earlier.tallies, strict=True):
                device.timeline.repeat(tally, times, time - earlier.time, now)
                device.age_requests(self._began, times * (time - earlier.time))
                loop.iteration += times * stride
            skip(holders, earlier.moment, times)
            self._sightings.clear()
            return
        if len(self._sightings) == _LONGEST_PERIOD:
            del self._sightings[next(iter(self._sightings))]
        self._sightings[state] = _Sighting(
            lead.iteration, time, [d.timeline.tally() for d in running], mark(holders)
        )


def _place(frames: list[Frame], lead: Frame) -> Hashable:
    return tuple(
        (id(f.steps), f.position, f.iteration - (lead.iteration if f.steps is lead.steps else 0))
        for f in frames
    )
