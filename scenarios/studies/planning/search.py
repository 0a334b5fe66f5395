"""Chooses which of a plan's points to simulate, the most promising first.

1. Each family gets a point that fits.
2. Each cluster's fastest point is challenged by every point that is forecast to have a chance.
3. The rest, which only the bounds can drop, run while the plan is small, or if it is thorough.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hlosim.scenarios.running.workers import Outcome
from hlosim.scenarios.studies.planning.candidates import Candidate, Site
from hlosim.scenarios.studies.planning.families import Family, Fitted
from hlosim.scenarios.studies.planning.ladders import Kind, Ladder
from hlosim.scenarios.studies.planning.plans import NEAR_EQUAL, Effort
from hlosim.sim.result import Result

SMALL_PLAN_SIMULATIONS = 40
_ROUND_SIMULATIONS = 4
_NEAREST_TRIED = 4
_MOST_MISSES = 4
"""How often a family overflows before it is left to the last step."""
_CAUTION = 0.1
"""The share that each overflow adds to its family's forecasts of working memory."""
_HOPEFUL = 0.6
"""The share of the forecast working memory that a point is charged when it is worth a gamble."""

Pick = tuple[Family, Candidate]


@dataclass
class Search:
    """A search of some families, which records what it finds in them."""

    families: list[Family]
    simulate: Callable[[list[Candidate]], list[Outcome]]
    is_thorough: bool = False

    def __post_init__(self) -> None:
        self._by_site: dict[Site, list[Family]] = {}
        for family in self.families:
            self._by_site.setdefault(family.site, []).append(family)

    def run(self) -> None:
        for choose in (self._first_fits, self._challengers, self._unproven, self._nearest):
            while picks := choose():
                outcomes = self.simulate([candidate for _, candidate in picks])
                for (family, candidate), outcome in zip(picks, outcomes, strict=True):
                    family.outcomes[candidate] = outcome

    def expected_simulations(self) -> tuple[int, int | None]:
        """Give the size of the first round, and the most that a search usually comes to."""
        first = len(self._first_fits() or self._nearest())
        if self.is_thorough:
            return first, None
        if not any(each.site.spec for each in self.families):
            return first, first
        return first, max(2 * first, SMALL_PLAN_SIMULATIONS)

    def effort(self) -> Effort:
        passed_over = sum(len(list(_allowed(each, False))) for each in self.families)
        pruned = sum(
            rung not in family.outcomes and _is_pruned(family, rung, seconds)
            for family in self.families
            for seconds in [family.best_seconds]
            for rung in family.considered
        )
        return Effort(self._simulated, pruned, passed_over)

    @property
    def _simulated(self) -> int:
        return sum(len(each.outcomes) for each in self.families)

    def _first_fits(self) -> list[Pick]:
        picks: list[Pick] = []
        for families in self._by_site.values():
            required = [each for each in families if each.is_required]
            found = _next_fits(required)
            if not found and not _leader(families):
                found = sorted(_next_fits(families), key=_likely_seconds)[
                    : self._patience(families)
                ]
            picks += found
        return picks

    @staticmethod
    def _patience(families: list[Family]) -> int:
        """Count how many more misses a cluster is allowed at the depths that are not required."""
        return max(_MOST_MISSES - sum(len(x.outcomes) for x in families if not x.is_required), 0)

    def _challengers(self) -> list[Pick]:
        picks: list[Pick] = []
        for families in self._by_site.values():
            if not (leader := _leader(families)):
                continue
            usable = leader[1].usable_memory_bytes
            hopeful = [
                (family, rung)
                for family in families
                if family.best or len(family.outcomes) < _MOST_MISSES
                for rung in _expected_within(usable, family, family.ladders(), _HOPEFUL)
                if _may_beat(rung, leader[1].step_seconds, [leader, *family.results])
            ]
            picks += sorted(hopeful, key=_likely_seconds)[:1]
        return picks

    def _unproven(self) -> list[Pick]:
        room = math.inf if self.is_thorough else SMALL_PLAN_SIMULATIONS - self._simulated
        if room <= 0:
            return []
        if picks := _next_fits(self.families):
            return picks[: int(min(room, len(picks)))]
        ranked: list[tuple[float, Pick]] = []
        for families in self._by_site.values():
            leader = _leader(families)
            for family in families:
                scale = leader[0].forecast.likely if leader else 0
                chances = [
                    (_remoteness(family, rung) / (scale or 1), (family, rung))
                    for rung in _allowed(family, True)
                ]
                ranked += sorted(chances, key=lambda each: each[0])[:2]
        ranked.sort(key=lambda each: each[0])
        count = len(ranked) if self.is_thorough else int(min(room, _ROUND_SIMULATIONS))
        return [pick for _, pick in ranked[:count]]

    def _nearest(self) -> list[Pick]:
        """If the bound rules out every point, choose some to show what fills memory."""
        if self._simulated:
            return []
        picks = [(each, rung) for each in self.families if (rung := smallest(each))]
        picks.sort(key=lambda pick: pick[1].least_bytes / pick[0].site.hardware.chip.memory)
        return picks[:_NEAREST_TRIED]


def smallest(family: Family) -> Candidate | None:
    """Find the point of a family that is forecast to need the least memory."""
    ladders = [*family.ladders(), *family.ladders(Kind.LAST_RESORT)]
    capacity = family.site.hardware.chip.memory
    return min(
        (rung for ladder in ladders for rung in ladder),
        key=lambda rung: (rung.least_bytes > capacity, rung.least_bytes + rung.working_bytes),
        default=None,
    )


def _likely_seconds(pick: Pick) -> float:
    return pick[1].forecast.likely


def _leader(families: list[Family]) -> Fitted | None:
    return min(families, key=lambda each: each.best_seconds).best


def _next_fits(families: list[Family]) -> list[Pick]:
    return [(each, rung) for each in families if not each.best and (rung := _next_fit(each))]


def _next_fit(family: Family) -> Candidate | None:
    """Choose the cheapest point that should fit, or failing that, one that could be tight."""
    chip, misses = family.site.hardware.chip, len(family.outcomes)
    if misses >= _MOST_MISSES:
        return None
    shares = [1 + _CAUTION * misses] if misses else [1, _HOPEFUL]
    is_tight = any(result.fit == "tight" for _, result in family.results)
    limits = [chip.usable_bytes] if is_tight else [chip.usable_bytes, chip.memory]
    for limit, kinds, share in itertools.product(limits, ((), (Kind.LAST_RESORT,)), shares):
        if rungs := list(_expected_within(limit, family, family.ladders(*kinds), share)):
            return min(rungs, key=lambda rung: rung.forecast.likely)
    return None


def _untried(family: Family, ladder: Ladder) -> Iterator[Candidate]:
    """Climb a ladder as far as a rung that fits, above which the cures are not needed."""
    for rung in ladder:
        if (outcome := family.outcomes.get(rung)) is None:
            yield rung
        elif not isinstance(outcome, Result) or outcome.fit == "fits":
            return


def _expected_within(
    limit_bytes: int, family: Family, ladders: list[Ladder], share: float
) -> Iterator[Candidate]:
    """Yield each ladder's lowest rung that is within a limit, given a share of its working bytes."""
    for ladder in ladders:
        for rung in _untried(family, ladder):
            room = limit_bytes - rung.least_bytes
            if room >= 0 and share * family.working_bytes(rung) <= room:
                yield rung
                break


def _is_pruned(family: Family, rung: Candidate, best_seconds: float) -> bool:
    chip = family.site.hardware.chip
    if best_seconds == math.inf:
        return rung.least_bytes > chip.memory
    return rung.least_bytes > chip.usable_bytes or rung.least_seconds > best_seconds


def _allowed(family: Family, with_variants: bool) -> Iterator[Candidate]:
    """Yield the lowest rung of each ladder that the bounds leave a chance to be the best."""
    usual = [*family.ladders(), *(family.ladders(Kind.VARIANT) if with_variants else [])]
    seconds = family.best_seconds

    def lowest(ladders: list[Ladder]) -> Iterator[Candidate]:
        for ladder in ladders:
            rungs = (x for x in _untried(family, ladder) if not _is_pruned(family, x, seconds))
            if rung := next(rungs, None):
                yield rung

    yield from lowest(usual)
    fitting = {each for each, result in family.results if result.fit == "fits"}
    if not any(rung in fitting for ladder in usual for rung in ladder.reached):
        yield from lowest(family.ladders(Kind.LAST_RESORT))
        if with_variants:
            yield from lowest(family.ladders(Kind.LAST_RESORT, Kind.VARIANT))


def _remoteness(family: Family, rung: Candidate) -> float:
    """Rank a point by its forecast time, made worse by any overflow that is forecast."""
    expected = rung.least_bytes + family.working_bytes(rung)
    fullness = expected / family.site.hardware.chip.usable_bytes
    return rung.forecast.likely * max(fullness, 1) ** 2


def _may_beat(rung: Candidate, seconds: float, known: list[Fitted]) -> bool:
    """Say whether a point could be notably faster than `seconds`, going by points that fit."""
    if not rung.forecast.serial:
        return True
    floors = [_floor(rung, other, result) for other, result in known if result.fit == "fits"]
    return max(rung.least_seconds, *floors) < seconds * (1 - NEAR_EQUAL)


def _floor(rung: Candidate, other: Candidate, result: Result) -> float:
    """Forecast the least that a point takes, from how it differs from one that was simulated."""
    new, old = rung.forecast, other.forecast
    kernels = (result.compute_seconds - result.overlap_slowdown_seconds) / old.compute
    change = min(new.overlapped - old.overlapped, new.serial - old.serial)
    return max(result.step_seconds + change, kernels * new.compute + new.blocking / 2)
