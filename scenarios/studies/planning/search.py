"""Decides, round by round, which of a plan's points to simulate.

Each step of `Search.run` goes on until it has nothing left to try. docs/reference/planning.md has
them as a table.
"""

import itertools
from collections.abc import Callable, Iterable

from hlosim.scenarios.running.workers import Outcome
from hlosim.scenarios.studies.planning.candidates import Candidate, Site
from hlosim.scenarios.studies.planning.families import Family
from hlosim.scenarios.studies.planning.picks import (
    Hope,
    Pick,
    best_hope,
    likely_fit,
    needed_for_proof,
    smallest,
    unproven,
)
from hlosim.scenarios.studies.planning.plans import NEAR_EQUAL, Effort
from hlosim.scenarios.studies.planning.space import Kind
from hlosim.scenarios.studies.planning.surrogate import Experience

BUDGET_SIMULATIONS = 60
_ROUND_SIMULATIONS = 4
_NEAREST_TRIED = 4
_MOST_DETOURS = 4
"""How many points of other families a cluster gets, if none of its required ones has a fit."""
_MOST_REMEMBERED = 200
_LEAST_GAIN = 0.002
"""The share of a step that a simulation must be expected to save, within the budget."""
_LEAST_CLUSTER_GAIN, _LEAST_FAMILY_GAIN = NEAR_EQUAL, 0.03
"""The same past the budget, on the best of a cluster and on the best of a family."""


class Search:
    """A search of some families, which records what it finds in them."""

    def __init__(
        self,
        families: list[Family],
        simulate: Callable[[list[Candidate]], list[Outcome]],
        is_thorough: bool = False,
    ) -> None:
        self.families, self._simulate, self._is_thorough = families, simulate, is_thorough
        self._by_site: dict[Site, list[Family]] = {}
        for family in families:
            self._by_site.setdefault(family.site, []).append(family)
        self._contested = list(self._by_site)

    def run(self) -> None:
        steps = (self._first_fits, self._cluster_rivals, self._family_rivals, self._unproven)
        for choose in (*steps, self._nearest):
            while picks := choose():
                outcomes = self._simulate([each.candidate for each in picks])
                for pick, outcome in zip(picks, outcomes, strict=True):
                    pick.family.outcomes[pick.candidate] = outcome

    def expected_simulations(self) -> tuple[int, int | None]:
        """Give the fewest simulations that the search takes, and the most that it usually does."""
        required = [each for each in self.families if each.is_required]
        first = len(_likely_fits(required, Experience([])) or self._nearest())
        if self._is_thorough:
            return first, None
        if not any(each.site.spec for each in self.families):
            return first, first
        return first, max(2 * first, BUDGET_SIMULATIONS)

    def effort(self) -> Effort:
        verdicts = [
            rung.is_pruned_by(seconds)
            for family in self.families
            for seconds in [family.best_seconds]
            for rung in family.left_out()
        ]
        return Effort(self._simulated, sum(verdicts), verdicts.count(False))

    @property
    def _simulated(self) -> int:
        return sum(len(each.outcomes) for each in self.families)

    @property
    def _budget_left(self) -> int:
        return max(BUDGET_SIMULATIONS - self._simulated, 0)

    def _experience(self, site: Site) -> Experience:
        """Learn from the points on a site's hardware, its own first."""
        alike = (each for each in self._by_site if each.hardware_name == site.hardware_name)
        sites = sorted(alike, key=lambda each: each is not site)
        results = (x for each in sites for family in self._by_site[each] for x in family.results)
        return Experience(list(itertools.islice(results, _MOST_REMEMBERED)))

    def _first_fits(self) -> list[Pick]:
        """Choose points that are likely to fit, for the families that a plan always shows."""
        picks: list[Pick] = []
        tried = {each.site.hardware_name for each in self.families if each.outcomes}
        for site, families in self._by_site.items():
            # A hardware's first cluster goes ahead, so that the others can learn from it.
            pioneered = {each.family.site.hardware_name for each in picks} - tried
            if not site.spec or site.hardware_name not in pioneered:
                picks += _needed_fits(families, self._experience(site))
        return picks

    def _cluster_rivals(self) -> list[Pick]:
        """Choose the points that may beat the fastest of their cluster."""
        count = max(_ROUND_SIMULATIONS // len(self._by_site), 1)
        least_gain = _LEAST_GAIN if self._budget_left else _LEAST_CLUSTER_GAIN
        picks: list[Pick] = []
        for site in self._contested:
            families, experience = self._by_site[site], self._experience(site)
            if record := min(filter(None, (each.record for each in families)), default=None):
                hopes = (
                    best_hope(each, experience, record, self._kinds(each, each.record == record))
                    for each in families
                )
                picks += _most_hopeful(hopes, count, least_gain)
        self._contested = list(dict.fromkeys(each.family.site for each in picks))
        return picks

    def _family_rivals(self) -> list[Pick]:
        """Choose a first point for the other families, and then points that may beat their own."""
        experiences = {site: self._experience(site) for site in self._by_site}
        if left := self._budget_left:
            fits = (likely_fit(each, experiences[each.site]) for each in self.families)
            if firsts := list(itertools.islice(filter(None, fits), left)):
                return firsts
        hopes = (
            best_hope(each, experiences[each.site], record, self._kinds(each))
            for each in self.families
            if (record := each.record)
        )
        return _most_hopeful(hopes, _ROUND_SIMULATIONS, _LEAST_GAIN if left else _LEAST_FAMILY_GAIN)

    def _kinds(self, family: Family, is_leader: bool = False) -> list[Kind]:
        """List the unusual kinds of point to weigh. Forecasts take time too, so it is not all."""
        with_variants = is_leader or self._budget_left
        kinds = family.needed_kinds if family.outcomes else []
        return [each for each in kinds if with_variants or each is not Kind.VARIANT]

    def _unproven(self) -> list[Pick]:
        """Choose all that the bounds allow, if the budget covers it or the plan is thorough."""
        needed = itertools.chain.from_iterable(map(needed_for_proof, self.families))
        if not self._is_thorough and any(itertools.islice(needed, self._budget_left, None)):
            return []
        return [pick for each in self.families for pick in unproven(each)]

    def _nearest(self) -> list[Pick]:
        """If the bound rules out every point, choose some to show what fills memory."""
        if self._simulated:
            return []
        picks = [Pick(each, rung) for each in self.families if (rung := smallest(each))]
        picks.sort(key=lambda x: x.candidate.least_bytes / x.family.site.hardware.chip.memory)
        return picks[:_NEAREST_TRIED]


def _needed_fits(families: list[Family], experience: Experience) -> list[Pick]:
    """Choose a point for each required family of a cluster, or for others if nothing fits."""
    picks = _likely_fits([each for each in families if each.is_required], experience)
    results = (result for each in families for _, result in each.results)
    if picks or any(result.fit != "does not fit" for result in results):
        return picks
    misses = sum(len(each.outcomes) for each in families if not each.is_required)
    picks = sorted(_likely_fits(families, experience), key=lambda x: x.candidate.forecast.likely)
    return picks[: max(_MOST_DETOURS - misses, 0)]


def _likely_fits(families: list[Family], experience: Experience) -> list[Pick]:
    return [pick for each in families if (pick := likely_fit(each, experience))]


def _most_hopeful(hopes: Iterable[Hope | None], count: int, least_gain: float) -> list[Pick]:
    worthwhile = [each for each in hopes if each and each.gain >= least_gain]
    return [each.pick for each in sorted(worthwhile, key=lambda each: -each.gain)[:count]]
