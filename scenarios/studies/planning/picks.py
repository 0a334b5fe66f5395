"""Which point of a family is the most worth simulating next."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hlosim.scenarios.studies.planning.candidates import Candidate
from hlosim.scenarios.studies.planning.families import Family, Record
from hlosim.scenarios.studies.planning.space import Kind, Ladder
from hlosim.scenarios.studies.planning.surrogate import Experience, Prospect

_MOST_MISSES = 4
"""How often a family is tight or overflows before it is tried only as a rival of the fastest."""
_LEAST_CHANCE = 0.1
_RISK_COST, _RISK_COST_GROWTH = 0.2, 5
"""The share by which a point must be faster for each unit of risk, and its factor after a miss."""
_AMPLE_WORKING_SHARE = 2.5
"""A rung with room for this much of its forecast working memory needs no further cure."""


class Pick(NamedTuple):
    """A point to simulate."""

    family: Family
    candidate: Candidate


class Hope(NamedTuple):
    """A pick, and the share of a record's time that it is expected to save."""

    pick: Pick
    gain: float


def likely_fit(family: Family, experience: Experience) -> Pick | None:
    """Choose a fast point that is likely to fit, or failing that, one that could be tight."""
    if family.fitting or (misses := len(family.outcomes)) >= _MOST_MISSES:
        return None
    chip = family.site.hardware.chip
    limits = [chip.usable_bytes] if family.record else [chip.usable_bytes, chip.memory]
    for limit, kinds in itertools.product(limits, ((), (Kind.LAST_RESORT,))):
        prospects = experience.prospects(list(_plausible(family, family.ladders(*kinds))))
        if found := _best_bet(prospects, limit, _RISK_COST * _RISK_COST_GROWTH**misses):
            return Pick(family, found.candidate)
    return None


def best_hope(
    family: Family, experience: Experience, record: Record, kinds: Iterable[Kind]
) -> Hope | None:
    """Choose the point that is expected to gain the most on a record, with any of some kinds."""
    rungs = _plausible(family, family.ladders(*kinds))
    prospects = experience.prospects([x for x in rungs if x.least_seconds <= record.seconds])
    hopes = (
        Hope(Pick(family, each.candidate), each.expected_gain(record.seconds, record.limit_bytes))
        for each in prospects
    )
    return max(hopes, key=lambda each: each.gain, default=None)


def unproven(family: Family) -> Iterator[Pick]:
    """Yield the lowest rung of each ladder that the bounds leave a chance to be the best."""
    for ladder in family.ladders(*family.needed_kinds):
        if rung := next(family.open_rungs(ladder), None):
            yield Pick(family, rung)


def needed_for_proof(family: Family) -> Iterator[Candidate]:
    """Yield the points that it may take to leave none of the family unproven."""
    return _plausible(family, family.ladders(*family.needed_kinds))


def smallest(family: Family) -> Candidate | None:
    """Find the point that is forecast to need the least memory."""
    ladders = family.ladders(Kind.LAST_RESORT)
    leanest: Iterable[Candidate] = min(ladders, key=lambda each: each.least_bytes, default=[])
    return min(leanest, key=lambda rung: rung.least_bytes + rung.working_bytes, default=None)


def _best_bet(prospects: list[Prospect], limit_bytes: int, risk_cost: float) -> Prospect | None:
    chances = {each: each.chance_within(limit_bytes) for each in prospects}
    risks = {each: 1 - chance for each, chance in chances.items() if chance >= _LEAST_CHANCE}
    return min(
        risks, key=lambda x: (x.seconds * (1 + risk_cost * risks[x]), risks[x]), default=None
    )


def _plausible(family: Family, ladders: Iterable[Ladder]) -> Iterator[Candidate]:
    """Yield the open rungs of each ladder, up to the first that has ample room."""
    usable = family.site.hardware.chip.usable_bytes
    for ladder in ladders:
        for rung in family.open_rungs(ladder):
            yield rung
            if rung.least_bytes + _AMPLE_WORKING_SHARE * rung.working_bytes <= usable:
                break
