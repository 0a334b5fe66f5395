"""The widths of hlosim's ranges, from errors with each source held out.

A width is the mean error of its kind, times one factor for all kinds. The factor is the least that
would have covered enough of each source's errors, had the means come from the other sources.
"""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, permutations
from pathlib import Path
from typing import Any, NamedTuple, get_args
from unittest import mock

import held_out
import numpy as np
import published
from held_out import NOT_MODELLED, predicted_seconds, source_weights, spec_of
from published import Step

from hlosim.sim import verdicts
from hlosim.sim.analysis import uncertainty, widths
from hlosim.sim.network.traffic import Floats
from hlosim.sim.verdicts import ChangeKind, Judgement

LEVEL = 0.9
STEP_LEVEL = 0.93
"""A little over nine in ten, since a dozen sources show only part of the spread."""


class Miss(NamedTuple):
    source: str
    kind: str
    size: float
    """The logarithm of the measured figure over the predicted one."""


def _scores(misses: Sequence[Miss], kinds: Sequence[str]) -> tuple[Floats, Floats]:
    """Divide each miss by the mean of its kind in the other sources, and give it a weight."""
    sources = {miss.source for miss in misses}
    unseen = {x: _means([miss for miss in misses if miss.source != x], kinds) for x in sources}
    scores = np.array([miss.size / unseen[miss.source][miss.kind] for miss in misses])
    return scores, source_weights([f"{miss.source} {miss.kind}" for miss in misses])


def _either_way(misses: Sequence[Miss], kinds: Sequence[str]) -> dict[str, float]:
    scores, weights = _scores(misses, kinds)
    factor = np.quantile(np.abs(scores), LEVEL, weights=weights, method="inverted_cdf")
    return {kind: round(float(factor * mean), 3) for kind, mean in _means(misses, kinds).items()}


def _means(misses: Sequence[Miss], kinds: Sequence[str]) -> dict[str, float]:
    """Average each kind over its sources. Some have few, so the mean of all counts as one more."""
    sizes = np.abs([miss.size for miss in misses])
    weights = source_weights([f"{miss.source} {miss.kind}" for miss in misses])
    overall = np.average(sizes, weights=weights)
    own = {kind: weights * [miss.kind == kind for miss in misses] for kind in kinds}
    return {kind: float((own[kind] @ sizes + overall) / (own[kind].sum() + 1)) for kind in kinds}


def _both_ends(misses: Sequence[Miss], kinds: Sequence[str]) -> dict[str, tuple[float, float]]:
    """Find the narrowest range that holds enough. Its ends need not leave out equally many."""
    scores, weights = _scores(misses, kinds)
    starts = np.linspace(0, 1 - STEP_LEVEL, 17)
    lows, highs = (
        np.quantile(scores, levels.clip(0, 1), weights=weights, method="inverted_cdf")
        for levels in (starts, starts + STEP_LEVEL)
    )
    best = np.argmin(highs - lows)
    return {
        kind: (round(float(-lows[best] * mean), 3), round(float(highs[best] * mean), 3))
        for kind, mean in _means(misses, kinds).items()
    }


def step_miss(folder: Path, step: Step) -> Miss:
    kind = uncertainty.run_kind(step.hardware.chip, spec_of(step).experts > 1)
    return Miss(step.source, kind, math.log(step.seconds / predicted_seconds(folder, step)))


def fair_steps(folder: Path) -> list[Step]:
    return [step for step in held_out.steps(folder) if step.framework not in NOT_MODELLED]


def _alike(steps: Sequence[Step], key: Callable[[Step], Any]) -> list[list[Step]]:
    groups: dict[Any, list[Step]] = {}
    for step in steps:
        groups.setdefault((step.source, step.framework, key(step)), []).append(step)
    return list(groups.values())


@cache
def anchored_misses(folder: Path) -> dict[Step, list[Miss]]:
    """Scale each step by each other one of its stack: the same source, framework and chip.

    As the manual advises, both must also do the same task, and both have experts or neither.
    """

    def kind(step: Step) -> tuple[Any, ...]:
        return step.hardware.preset, spec_of(step).task, spec_of(step).experts > 1

    found: dict[Step, list[Miss]] = {}
    for stack in _alike(fair_steps(folder), kind):
        for step, anchor in permutations(stack, 2):
            miss = step_miss(folder, step)
            size = miss.size - step_miss(folder, anchor).size
            found.setdefault(step, []).append(miss._replace(size=size))
    return found


@cache
def step_widths(folder: Path, without: str | None) -> dict[str, tuple[float, float]]:
    misses = [step_miss(folder, step) for step in fair_steps(folder) if step.source != without]
    return _both_ends(misses, get_args(uncertainty.RunKind))


@cache
def anchored_widths(folder: Path, without: str | None) -> dict[str, tuple[float, float]]:
    """Both ends are alike, since each step also serves as the anchor of its own anchor."""
    misses = [x for xs in anchored_misses(folder).values() for x in xs if x.source != without]
    found = _either_way(misses, get_args(uncertainty.RunKind))
    return {kind: (width, width) for kind, width in found.items()}


def is_inside(folder: Path, miss: Miss, is_anchored: bool = False) -> bool:
    """Say whether widths from the other sources hold a step, with nothing added for its kernels."""
    faster, slower = (anchored_widths if is_anchored else step_widths)(folder, miss.source)[
        miss.kind
    ]
    return -faster <= miss.size <= slower


@dataclass(frozen=True)
class TimedChange:
    """A change whose two sides are predicted with their source held out."""

    source: str
    before: published.Result
    after: published.Result
    predicted: float
    measured: float

    @classmethod
    def of(cls, folder: Path, before: Step, after: Step, measured: float | None) -> "TimedChange":
        def speedup(old_seconds: float, new_seconds: float) -> float:
            return verdicts.speedup_of(
                replace(before.predicted, step_seconds=old_seconds),
                replace(after.predicted, step_seconds=new_seconds),
            )

        predicted = speedup(predicted_seconds(folder, before), predicted_seconds(folder, after))
        measured = measured or speedup(before.seconds, after.seconds)
        return cls(before.source, before.predicted, after.predicted, predicted, measured)

    @property
    def miss(self) -> Miss:
        """The part of its error that the share of its gain does not cover."""
        kind = verdicts.kind_of_change(self.before, self.after)
        covered = verdicts.half_width(kind, self.predicted, 0)
        size = math.log(self.measured / self.predicted)
        return Miss(self.source, kind, math.sqrt(max(size**2 - covered**2, 0)))


@cache
def timed_changes(folder: Path) -> list[TimedChange]:
    return [TimedChange.of(folder, x.before, x.after, x.speedup) for x in published.changes(folder)]


def _changes_of_chip(folder: Path) -> Iterator[TimedChange]:
    """Pair the steps in which one source ran the same job on different chips."""

    def job(step: Step) -> tuple[Any, ...]:
        spec = spec_of(step)
        return spec.parameters, spec.task, spec.sequence, spec.compute_dtype

    for runs in _alike(fair_steps(folder), job):
        for before, after in combinations(runs, 2):
            if before.predicted.peaks != after.predicted.peaks:
                yield TimedChange.of(folder, before, after, None)


@cache
def speedup_widths(folder: Path, without: str | None) -> dict[str, float]:
    changes = [*timed_changes(folder), *_changes_of_chip(folder)]
    misses = [change.miss for change in changes if change.source != without]
    return _either_way(misses, get_args(ChangeKind))


def judgement(folder: Path, change: TimedChange) -> Judgement:
    """Judge a change by widths from the other sources."""
    with mock.patch.dict(widths.SPEEDUP, speedup_widths(folder, change.source)):
        return verdicts.judge(change.before, change.after, speedup=change.predicted)


def module_text(folder: Path) -> str:
    def table(found: dict[str, Any]) -> str:
        return "{\n" + "".join(f"    {json.dumps(k)}: {v},\n" for k, v in found.items()) + "}"

    return f'''"""The widths of ranges, as natural logarithms of a ratio.

`benchmarks/accuracy.py --write` writes this file, from errors with each source held out.
"""

STEP = {table(step_widths(folder, None))}
"""How much faster and how much slower than predicted a step may be."""

ANCHORED = {table(anchored_widths(folder, None))}
"""The same, on hardware that was calibrated to one timed step."""

SPEEDUP = {table(speedup_widths(folder, None))}
"""How far a small speed-up may be off, either way."""
'''
