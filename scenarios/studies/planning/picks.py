"""Which point of a family is the most worth simulating next."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hlosim.scenarios.studies.planning.candidates import Candidate
from hlosim.scenarios.studies.planning.families import Family
from hlosim.scenarios.studies.planning.ladders import Kind, Ladder
from hlosim.scenarios.studies.planning.prospects import Experience, Prospect

MOST_MISSES = 4
"""How often a family overflows before the search for its first fit is given up."""
_LEAST_CHANCE = 0.1
_MISS_COST = 0.2
"""The share by which a point that may not fit must be faster, for each unit of that risk."""
_AMPLE_WORKING_SHARE = 2.5
"""A rung with room for this much of its forecast working memory needs no further cure."""


class Pick(NamedTuple):
    """A point to simulate."""

    family: Family
    candidate: Candidate
    seconds: float = 0
    """Its expected time, if it was picked to fit."""
    gain: float = 0
    """The share of a time that it should save, if it was picked to beat one."""


def likely_fit(family: Family, experience: Experience) -> Pick | None:
    """Choose a fast point that is likely to fit, or failing that, one that could be tight."""
    if family.best or len(family.outcomes) >= MOST_MISSES:
        return None
    chip = family.site.hardware.chip
    is_tight = any(result.fit == "tight" for _, result in family.results)
    limits = [chip.usable_bytes] if is_tight else [chip.usable_bytes, chip.memory]
    for limit, kinds in itertools.product(limits, ((), (Kind.LAST_RESORT,))):
        prospects = experience.prospects(list(_plausible(family, family.ladders(*kinds))))
        if found := _best_bet(prospects, limit):
            return Pick(family, found.candidate, seconds=found.seconds)
    return None


def best_hope(
    family: Family, experience: Experience, seconds_to_beat: float, with_variants: bool
) -> Pick | None:
    """Choose the point that is expected to gain the most on a time."""
    ladders = [*family.ladders(), *(family.ladders(Kind.VARIANT) if with_variants else [])]
    if family.best and family.needs_last_resorts:
        ladders += family.ladders(Kind.LAST_RESORT)
    rungs = [x for x in _plausible(family, ladders) if x.least_seconds <= seconds_to_beat]
    limit = family.site.hardware.chip.usable_bytes
    picks = (
        Pick(family, each.candidate, gain=each.expected_gain(seconds_to_beat, limit))
        for each in experience.prospects(rungs)
    )
    return max(picks, key=lambda each: each.gain, default=None)


def unproven(family: Family) -> Iterator[Pick]:
    """Yield the lowest rung of each ladder that the bounds leave a chance to be the best."""
    for kinds in family.needed_kinds:
        for ladder in family.ladders(*kinds):
            if rung := next(family.open_rungs(ladder), None):
                yield Pick(family, rung)


def smallest(family: Family) -> Candidate | None:
    """Find the point that is forecast to need the least memory."""
    ladders = [*family.ladders(), *family.ladders(Kind.LAST_RESORT)]
    leanest: Iterable[Candidate] = min(ladders, key=lambda each: each.least_bytes, default=[])
    return min(leanest, key=lambda rung: rung.least_bytes + rung.working_bytes, default=None)


def _best_bet(prospects: list[Prospect], limit_bytes: int) -> Prospect | None:
    chances = {each: each.chance_within(limit_bytes) for each in prospects}
    risks = {each: 1 - chance for each, chance in chances.items() if chance >= _LEAST_CHANCE}
    return min(
        risks, key=lambda x: (x.seconds * (1 + _MISS_COST * risks[x]), risks[x]), default=None
    )


def _plausible(family: Family, ladders: list[Ladder]) -> Iterator[Candidate]:
    """Yield the open rungs of each ladder, up to the first that has ample room."""
    usable = family.site.hardware.chip.usable_bytes
    for ladder in ladders:
        for rung in family.open_rungs(ladder):
            yield rung
            if rung.least_bytes + _AMPLE_WORKING_SHARE * rung.working_bytes <= usable:
                break
