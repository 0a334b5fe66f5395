"""Runs a stretch of the program once for all classes, where they have fallen back into step.

One irregular permute splits the devices into classes for the whole step, but a few collectives
later they are usually level again: at one place and one moment, with nothing under way. Their past
then has no say in their future. So the rest of an even stretch is folded on its own, and if that
leaves one class, it is run on an engine of its own and every class takes over the record.

The stretch ends as it began, with all level. Like a fast-forward, it leaves the clock alone.
"""

from collections.abc import Callable, Sequence
from functools import partial

import simpy

from hlosim.sim.engine.core import Device, Engine, Frame
from hlosim.sim.engine.folding import Folding
from hlosim.sim.engine.stretches import Stretch, even_stretches
from hlosim.sim.lowering.steps import Step, all_steps, plans_of
from hlosim.sim.network.traffic import TransferPlan

Fold = Callable[[Sequence[Step]], Folding]
Build = Callable[[Sequence[Step], Folding], Engine]


def share_stretches(engine: Engine, steps: Sequence[Step], fold: Fold, build: Build) -> None:
    """Have the engine's devices share the even stretches among these steps, when they can.

    `fold` and `build` make the folding and the engine for other steps on the same cluster.
    """
    spared, devices = len(engine.devices) - 1, len(engine.folding.class_of_device)
    if not spared:
        return
    # Folding takes about as long as a step for each device, and the whole has been folded.
    stretches = [
        each
        for each in even_stretches(steps, devices)
        if each.steps != steps and spared * len(list(all_steps(each.steps))) >= devices
    ]
    if stretches:
        refolder = _Refolder(engine, stretches, fold, build)
        for device in engine.devices:
            device.after_kernels = refolder.after_kernels


class _Refolder:
    def __init__(self, engine: Engine, stretches: list[Stretch], fold: Fold, build: Build) -> None:
        self._engine, self._fold, self._build = engine, fold, build
        self._stretch_at = {
            (id(each.home), position): each
            for each in stretches
            for position in range(each.start + 1, each.end + 1)
        }
        """The stretch that a frame is in, by its steps and its position."""
        self._plans = {each: frozenset(plans_of(each.steps)) for each in stretches}
        self._foldings: dict[frozenset[TransferPlan], Folding] = {}
        self._looked_at = -1
        self._gate: simpy.Event | None = None

    def after_kernels(self, device: Device) -> simpy.Event | None:
        """Hold a device back if all are level. The first to ask at each moment finds that out."""
        if self._looked_at != device.clock.now:
            self._looked_at = device.clock.now
            self._gate = self._gate_for(device)
        return self._gate

    def _gate_for(self, first: Device) -> simpy.Event | None:
        if not all(_is_level(each, first) for each in self._engine.devices):
            return None
        for depth, frame in enumerate(first.frames):
            stretch = self._stretch_at.get((id(frame.steps), frame.position))
            if stretch and len((folding := self._folding_of(stretch)).first_devices) == 1:
                # The others' kernels end at this moment too, and so before this event.
                gate = first.clock.timeout(0)
                gate.callbacks.append(partial(self._run_once, stretch, folding, depth))
                return gate
        return None

    def _folding_of(self, stretch: Stretch) -> Folding:
        if (plans := self._plans[stretch]) not in self._foldings:
            self._foldings[plans] = self._fold(stretch.steps)
        return self._foldings[plans]

    def _run_once(self, stretch: Stretch, folding: Folding, depth: int, _: simpy.Event) -> None:
        """Run the rest of a stretch, which is in the frames at this depth, and move all past it."""
        devices, steps = self._engine.devices, stretch.steps
        home, *inner = devices[0].frames[depth:]
        alone = self._build(steps, folding)
        alone.resume([Frame(steps, position=home.position - stretch.start), *inner])
        record = alone.devices[0].recorder
        for device in devices:
            device.recorder.took_over(record)
            device.step_began = device.clock.now
            del device.frames[depth + 1 :]
            device.frames[depth].position = stretch.end
        for plan, (groups,) in folding.groups_of.items():
            size_bytes = record.tally.carried[groups.number]
            for number, member in self._members_of(plan).items():
                member.recorder.tally.carried[number] += size_bytes
        self._gate = None

    def _members_of(self, plan: TransferPlan) -> dict[int, Device]:
        """Give a member of each class of groups, since others may fast-forward at other times."""
        joined = zip(self._engine.devices, self._engine.folding.memberships, strict=True)
        return {x.groups.number: device for device, each in joined for x in each[plan]}


def _is_level(device: Device, first: Device) -> bool:
    """Say whether a device has nothing under way but the kernels that the first has just ended."""
    return (
        not device.unawaited
        and device.step_began == first.step_began
        and device.frames == first.frames
    )
