"""Simulates a region of the program once for all classes of devices, while they are in lockstep.

One irregular permute splits the devices into many classes for the whole step. A few collectives
later they are usually in lockstep again: at the same step at the same time, with no transfer in
flight. The rest of a uniform region is then folded on its own. If that gives one class, it runs on
a separate engine, and every class copies the record.

All devices also leave the region together. As in a fast-forward, the main clock does not advance.
"""

from collections.abc import Callable, Sequence
from functools import partial

import simpy

from hlosim.sim.engine.core import Device, Engine, Frame
from hlosim.sim.engine.folding import Folding
from hlosim.sim.engine.uniform_regions import UniformRegion, uniform_regions
from hlosim.sim.lowering.steps import Step, all_steps, plans_of
from hlosim.sim.network.traffic import TransferPlan

Fold = Callable[[Sequence[Step]], Folding]
Build = Callable[[Sequence[Step], Folding], Engine]


def share_uniform_regions(engine: Engine, steps: Sequence[Step], fold: Fold, build: Build) -> None:
    """Install the hook that runs the uniform regions among these steps once for all devices.

    `fold` and `build` make the folding and the engine for a region on the same cluster.
    """
    saved, devices = len(engine.devices) - 1, len(engine.folding.class_of_device)
    if not saved:
        return
    # A folding costs about one step per device, so short regions are not worth it.
    regions = [
        region
        for region in uniform_regions(steps, devices)
        if region.steps != steps and saved * len(list(all_steps(region.steps))) >= devices
    ]
    if regions:
        refolder = _Refolder(engine, regions, fold, build)
        for device in engine.devices:
            device.after_kernels = refolder.after_kernels


class _Refolder:
    def __init__(
        self, engine: Engine, regions: list[UniformRegion], fold: Fold, build: Build
    ) -> None:
        self._engine, self._fold, self._build = engine, fold, build
        self._region_at = {
            (id(region.parent), position): region
            for region in regions
            for position in range(region.start + 1, region.end + 1)
        }
        """The region that a frame is in, by its steps and its position."""
        self._plans = {region: frozenset(plans_of(region.steps)) for region in regions}
        self._foldings: dict[frozenset[TransferPlan], Folding] = {}
        self._checked_at = -1
        self._barrier: simpy.Event | None = None

    def after_kernels(self, device: Device) -> simpy.Event | None:
        """Return a barrier if all devices are in lockstep. That is checked once per instant."""
        if self._checked_at != device.clock.now:
            self._checked_at = device.clock.now
            self._barrier = self._barrier_for(device)
        return self._barrier

    def _barrier_for(self, first: Device) -> simpy.Event | None:
        if not all(_is_in_lockstep(device, first) for device in self._engine.devices):
            return None
        for depth, frame in enumerate(first.frames):
            region = self._region_at.get((id(frame.steps), frame.position))
            if region and len((folding := self._folding_of(region)).first_devices) == 1:
                # The others' kernels end at this moment too, and so before this event.
                barrier = first.clock.timeout(0)
                barrier.callbacks.append(partial(self._run_once, region, folding, depth))
                return barrier
        return None

    def _folding_of(self, region: UniformRegion) -> Folding:
        if (plans := self._plans[region]) not in self._foldings:
            self._foldings[plans] = self._fold(region.steps)
        return self._foldings[plans]

    def _run_once(
        self, region: UniformRegion, folding: Folding, depth: int, _: simpy.Event
    ) -> None:
        """Simulate the rest of the region at this frame depth, and move all devices past it."""
        devices, steps = self._engine.devices, region.steps
        outer, *inner = devices[0].frames[depth:]
        region_engine = self._build(steps, folding)
        region_engine.resume([Frame(steps, position=outer.position - region.start), *inner])
        record = region_engine.devices[0].recorder
        for device in devices:
            device.recorder.adopt_region(record)
            device.step_began = device.clock.now
            del device.frames[depth + 1 :]
            device.frames[depth].position = region.end
        for plan, (groups,) in folding.groups_of.items():
            size_bytes = record.tally.carried[groups.number]
            for number, member in self._members_of(plan).items():
                member.recorder.tally.carried[number] += size_bytes
        self._barrier = None

    def _members_of(self, plan: TransferPlan) -> dict[int, Device]:
        """Pick a member of each class of groups, whose recorder is credited with its bytes."""
        joined = zip(self._engine.devices, self._engine.folding.memberships, strict=True)
        return {member.groups.number: device for device, plans in joined for member in plans[plan]}


def _is_in_lockstep(device: Device, first: Device) -> bool:
    """Say whether a device is ending the same kernels as the first, with nothing in flight."""
    return (
        not device.unawaited
        and device.step_began == first.step_began
        and device.frames == first.frames
    )
