"""Finds uniform regions: runs of steps that every device executes in the same way."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from hlosim.sim.lowering.steps import Await, Choose, Communicate, Copy, Repeat, Step, plans_of
from hlosim.sim.network.traffic import PERMUTE, TransferPlan

_UNKNOWN = object()
"""Stands for the transfers that a loop may leave in flight. No step awaits this key."""


@dataclass(frozen=True, eq=False)
class UniformRegion:
    """The steps `parent[start:end]`, which await every transfer that they start."""

    parent: Sequence[Step]
    start: int
    end: int

    @property
    def steps(self) -> Sequence[Step]:
        return self.parent[self.start : self.end]


def uniform_regions(steps: Sequence[Step], devices: int) -> Iterator[UniformRegion]:
    """Yield the maximal uniform regions, including those in the body of a non-uniform loop.

    These are candidates: links are ignored, so only folding a region proves that it is uniform.
    """
    return _regions_in(
        steps, {plan for plan in plans_of(steps) if _has_equal_groups(plan, devices)}
    )


def _regions_in(
    parent: Sequence[Step], uniform_plans: set[TransferPlan]
) -> Iterator[UniformRegion]:
    start = 0
    for are_uniform, group in groupby(parent, lambda step: _is_uniform(step, uniform_plans)):
        run = list(group)
        if not are_uniform:
            for loop in (each for each in run if isinstance(each, Repeat)):
                yield from _regions_in(loop.steps, uniform_plans)
        elif length := _balanced_length(run):
            yield UniformRegion(parent, start, start + length)
        start += len(run)


def _is_uniform(step: Step, uniform_plans: set[TransferPlan]) -> bool:
    if isinstance(step, Repeat):
        return not np.ptp(step.counts) and all(
            _is_uniform(each, uniform_plans) for each in step.steps
        )
    if isinstance(step, Communicate):  # a send or a recv could be left waiting for the other
        return not step.side and step.plan in uniform_plans
    return not isinstance(step, Choose)


def _has_equal_groups(plan: TransferPlan, devices: int) -> bool:
    """Say whether every device takes part, on both sides of a permute, and no group is slower."""
    _, members = plan.traffic.groups.members
    return len(members) == devices * (2 if plan.traffic.kind == PERMUTE else 1) and not any(
        np.ptp(each.latency_seconds) or np.ptp(each.copy_seconds_per_byte) for each in plan.phases
    )


def _balanced_length(steps: Sequence[Step]) -> int:
    """Return the length of the longest prefix that leaves no transfer in flight."""
    started: Counter[Hashable] = Counter()
    length = 0
    for count, step in enumerate(steps, 1):
        _track_in_flight(step, started)
        length = length if started else count
    return length


def _track_in_flight(step: Step, started: Counter[Hashable]) -> None:
    """Update the count, by key, of what has been started and not awaited."""
    match step:
        case Communicate() | Copy():
            started[step.key] += 1
        case Await():
            started -= Counter([step.key])
        case Repeat():
            before = started.copy()
            for each in step.steps:
                _track_in_flight(each, started)
            if started != before:
                started[_UNKNOWN] = 1
