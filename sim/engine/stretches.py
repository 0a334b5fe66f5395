"""Finds the stretches of a program in which nothing sets one device apart from another."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from hlosim.sim.lowering.steps import Await, Choose, Communicate, Copy, Repeat, Step, plans_of
from hlosim.sim.network.traffic import PERMUTE, TransferPlan

_UNKNOWN = object()
"""The key of whatever a loop may leave under way. Nothing awaits it."""


@dataclass(frozen=True, eq=False)
class Stretch:
    """The steps from `start` up to `end` of a list, which await all that they start."""

    home: Sequence[Step]
    start: int
    end: int

    @property
    def steps(self) -> Sequence[Step]:
        return self.home[self.start : self.end]


def even_stretches(steps: Sequence[Step], devices: int) -> Iterator[Stretch]:
    """Yield the longest stretches that look the same to all devices, inside other loops too.

    Links are not looked at, so only a folding of a stretch proves that it is the same.
    """
    return _within(steps, {plan for plan in plans_of(steps) if _has_equal_groups(plan, devices)})


def _within(home: Sequence[Step], even_plans: set[TransferPlan]) -> Iterator[Stretch]:
    start = 0
    for are_even, group in groupby(home, lambda step: _is_even(step, even_plans)):
        run = list(group)
        if not are_even:
            for loop in (each for each in run if isinstance(each, Repeat)):
                yield from _within(loop.steps, even_plans)
        elif length := _closed_length(run):
            yield Stretch(home, start, start + length)
        start += len(run)


def _is_even(step: Step, even_plans: set[TransferPlan]) -> bool:
    if isinstance(step, Repeat):
        return not np.ptp(step.counts) and all(_is_even(each, even_plans) for each in step.steps)
    if isinstance(step, Communicate):  # a send or a recv could be left waiting for the other
        return not step.side and step.plan in even_plans
    return not isinstance(step, Choose)


def _has_equal_groups(plan: TransferPlan, devices: int) -> bool:
    """Say whether every device takes part, on both sides of a permute, and no group is slower."""
    _, members = plan.traffic.groups.members
    return len(members) == devices * (2 if plan.traffic.kind == PERMUTE else 1) and not any(
        np.ptp(each.latency_seconds) or np.ptp(each.copy_seconds_per_byte) for each in plan.phases
    )


def _closed_length(steps: Sequence[Step]) -> int:
    """Count the steps up to the last point at which all that they started has been awaited."""
    started: Counter[Hashable] = Counter()
    length = 0
    for count, step in enumerate(steps, 1):
        _follow(step, started)
        length = length if started else count
    return length


def _follow(step: Step, started: Counter[Hashable]) -> None:
    """Update the count, by key, of what has been started and not awaited."""
    match step:
        case Communicate() | Copy():
            started[step.key] += 1
        case Await():
            started -= Counter([step.key])
        case Repeat():
            before = started.copy()
            for each in step.steps:
                _follow(each, started)
            if started != before:
                started[_UNKNOWN] = 1
