"""Chooses which of a plan's points to simulate, the most promising first.

1. Each family gets a point that fits.
2. Each cluster's fastest point is challenged by every point that is forecast to have a chance.
3. The rest, which only the bounds can drop, run while the plan is small, or if it is thorough.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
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
        pruned = passed_over = 0
        for family in self.families:
            seconds = family.best_seconds
            for ladder in family.ladders():
                verdicts = [
                    _is_pruned(family, x, seconds) for x in _untried(family, ladder.reached)
                ]
                pruned += sum(verdicts)
                passed_over += verdicts.count(False)
        return Effort(self._simulated, pruned, passed_over)

    @property
    def _simulated(self) -> int:
        return sum(len(each.outcomes) for each in self.families)

    def _first_fits(self) -> list[Pick]:
        picks: list[Pick] = []
        for families in self._by_site.values():
            required = [each for each in families if each.is_required]
            found = _next_fits(required)
            results = (result for each in families for _, result in each.results)
            if not found and all(result.fit == "does not fit" for result in results):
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
            hopeful = [
                (each, rung) for each in families if (rung := _challenger(each, leader, families))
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
                    for rung in _allowed(family)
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
    leanest: Iterable[Candidate] = min(ladders, key=lambda each: each.least_bytes, default=[])
    return min(leanest, key=lambda rung: rung.least_bytes + rung.working_bytes, default=None)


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
        if rung := _cheapest_within(limit, family, family.ladders(*kinds), share):
            return rung
    return None


def _challenger(family: Family, leader: Fitted, neighbours: list[Family]) -> Candidate | None:
    """Choose the cheapest point that might fit and might beat the cluster's fastest."""
    misses = sum(result.fit != "fits" for _, result in family.results)
    if misses >= _MOST_MISSES:
        return None
    alike = (each for each in neighbours if each.likeness == family.likeness)
    known = [leader, *(result for each in alike for result in each.results)]
    is_pressed = family.best and not _has_fit(family, family.ladders())
    return _cheapest_within(
        leader[1].usable_memory_bytes,
        family,
        [*family.ladders(), *(family.ladders(Kind.LAST_RESORT) if is_pressed else [])],
        1 + _CAUTION * misses if misses else _HOPEFUL,
        lambda rung: _may_beat(rung, leader[1].step_seconds, known),
    )


def _untried(family: Family, ladder: Iterable[Candidate]) -> Iterator[Candidate]:
    """Climb a ladder as far as a rung that fits, above which the cures are not needed."""
    for rung in ladder:
        if (outcome := family.outcomes.get(rung)) is None:
            yield rung
        elif not isinstance(outcome, Result) or outcome.fit == "fits":
            return


def _cheapest_within(
    limit_bytes: int,
    family: Family,
    ladders: list[Ladder],
    share: float,
    is_fast_enough: Callable[[Candidate], bool] = lambda _: True,
) -> Candidate | None:
    """Find the likeliest point that is within a limit, given a share of its working bytes."""
    starts = [(rung, each) for each in ladders if (rung := next(iter(each), None))]
    found, seconds = None, math.inf
    for _, ladder in sorted(starts, key=lambda each: each[0].forecast.likely):
        for rung in _untried(family, ladder):
            is_too_slow = rung.forecast.likely >= seconds or not is_fast_enough(rung)
            if is_too_slow or ladder.least_bytes > limit_bytes:
                break
            room = limit_bytes - rung.least_bytes
            if room >= 0 and share * family.working_bytes(rung) <= room:
                found, seconds = rung, rung.forecast.likely
                break
    return found


def _is_pruned(family: Family, rung: Candidate, best_seconds: float) -> bool:
    chip = family.site.hardware.chip
    if best_seconds == math.inf:
        return rung.least_bytes > chip.memory
    return rung.least_seconds > best_seconds or rung.least_bytes > chip.usable_bytes


def _allowed(family: Family) -> Iterator[Candidate]:
    """Yield the lowest rung of each ladder that the bounds leave a chance to be the best."""
    usual = [*family.ladders(), *family.ladders(Kind.VARIANT)]
    seconds = family.best_seconds

    def lowest(ladders: list[Ladder]) -> Iterator[Candidate]:
        for ladder in ladders:
            if ladder.least_bytes > family.site.hardware.chip.memory:
                continue
            rungs = (x for x in _untried(family, ladder) if not _is_pruned(family, x, seconds))
            if rung := next(rungs, None):
                yield rung

    yield from lowest(usual)
    if not _has_fit(family, usual):
        yield from lowest(family.ladders(Kind.LAST_RESORT))
        yield from lowest(family.ladders(Kind.LAST_RESORT, Kind.VARIANT))


def _has_fit(family: Family, ladders: list[Ladder]) -> bool:
    fitting = {each for each, result in family.results if result.fit == "fits"}
    return any(rung in fitting for ladder in ladders for rung in ladder.reached)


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
