"""Acquisition rules: which candidate of a mesh group to simulate next."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hlosim.scenarios.studies.planning.candidates import Candidate
from hlosim.scenarios.studies.planning.groups import Incumbent, MeshGroup
from hlosim.scenarios.studies.planning.space import CandidateChain, Tier
from hlosim.scenarios.studies.planning.surrogate import ErrorModel, Prediction

_MOST_MISSES = 4
"""After this many tries with no fit, a group is tried only if it may beat the overall best."""
_LEAST_CHANCE, _PROBABLE = 0.1, 0.5
"""The chances of fitting that make a point worth a try, and that let it be counted on."""
_RISK_COST, _RISK_COST_GROWTH = 0.2, 5
"""The time penalty for each unit of overflow probability, and its multiplier after each miss."""
_AMPLE_WORKING_SHARE = 2.5
"""A chain is cut at the first candidate with room for this multiple of its working memory."""


class Proposal(NamedTuple):
    """A candidate to simulate, and the group that receives its outcome."""

    group: MeshGroup
    candidate: Candidate


class ScoredProposal(NamedTuple):
    """A proposal, and the share of the incumbent's step time that it is expected to save."""

    proposal: Proposal
    gain: float


def likely_fit(group: MeshGroup, error_model: ErrorModel) -> Proposal | None:
    """Choose a fast point that is likely to fit, or failing that, one that could be tight."""
    if group.fitting or (misses := len(group.outcomes)) >= _MOST_MISSES:
        return None
    usable, most = group.deployment.usable_bytes, group.deployment.most_bytes
    limits = [usable] if group.incumbent or usable == most else [usable, most]
    for limit, tiers in itertools.product(limits, ((), (Tier.LAST_RESORT,))):
        predictions = error_model.predict(list(_plausible(group, group.chains(*tiers))))
        if found := _fastest_for_its_risk(
            predictions, limit, _RISK_COST * _RISK_COST_GROWTH**misses
        ):
            return Proposal(group, found.candidate)
    return None


def probable_fit(groups: list[MeshGroup], error_model: ErrorModel) -> Proposal | None:
    """Choose the fastest point of these groups that will probably fit with headroom.

    Last resorts are many, so only those of the group that comes nearest without them are weighed.
    """

    def best_chance(group: MeshGroup) -> float:
        predictions = error_model.predict(list(_plausible(group, group.chains())))
        return max((x.chance_within(group.deployment.usable_bytes) for x in predictions), default=0)

    found = {x: group for group in groups if (x := probable_best(group, error_model))}
    if groups and not found:
        nearest = max(groups, key=best_chance)
        found = {x: nearest} if (x := probable_best(nearest, error_model, Tier.LAST_RESORT)) else {}
    best = min(found, key=lambda x: x.seconds, default=None)
    return Proposal(found[best], best.candidate) if best else None


def probable_best(group: MeshGroup, error_model: ErrorModel, *tiers: Tier) -> Prediction | None:
    """Predict the fastest of a group's untried points that will probably fit."""
    predictions = error_model.predict(list(_plausible(group, group.chains(*tiers))))
    usable = group.deployment.usable_bytes
    fitting = (x for x in predictions if x.chance_within(usable) >= _PROBABLE)
    return min(fitting, key=lambda x: x.seconds, default=None)


def highest_gain(
    group: MeshGroup, error_model: ErrorModel, incumbent: Incumbent, tiers: Iterable[Tier]
) -> ScoredProposal | None:
    """Choose the candidate with the highest expected improvement on the incumbent."""
    candidates = _plausible(group, group.chains(*tiers))
    predictions = error_model.predict(
        [x for x in candidates if x.least_seconds <= incumbent.seconds]
    )
    scored = (
        ScoredProposal(
            Proposal(group, prediction.candidate),
            prediction.expected_gain(incumbent.seconds, incumbent.limit_bytes),
        )
        for prediction in predictions
    )
    return max(scored, key=lambda entry: entry.gain, default=None)


def remaining(group: MeshGroup) -> Iterator[Proposal]:
    """Yield each chain's first candidate that is neither simulated nor pruned."""
    for chain in group.chains(*group.needed_tiers):
        if candidate := next(group.unpruned(chain), None):
            yield Proposal(group, candidate)


def needed_to_exhaust(group: MeshGroup) -> Iterator[Candidate]:
    """Yield the candidates that an exhaustive search of the group would probably simulate."""
    return _plausible(group, group.chains(*group.needed_tiers))


def smallest(group: MeshGroup) -> Candidate | None:
    """Find the point that is forecast to need the least memory."""
    chains = group.chains(Tier.LAST_RESORT)
    leanest: Iterable[Candidate] = min(chains, key=lambda chain: chain.least_bytes, default=[])
    return min(
        leanest, key=lambda candidate: candidate.least_bytes + candidate.working_bytes, default=None
    )


def _fastest_for_its_risk(
    predictions: list[Prediction], limit_bytes: int, risk_cost: float
) -> Prediction | None:
    chances = {prediction: prediction.chance_within(limit_bytes) for prediction in predictions}
    risks = {
        prediction: 1 - chance for prediction, chance in chances.items() if chance >= _LEAST_CHANCE
    }
    return min(
        risks, key=lambda x: (x.seconds * (1 + risk_cost * risks[x]), risks[x]), default=None
    )


def _plausible(group: MeshGroup, chains: Iterable[CandidateChain]) -> Iterator[Candidate]:
    """Yield each chain's unpruned candidates, up to the first with ample memory to spare."""
    usable = group.deployment.usable_bytes
    for chain in chains:
        for candidate in group.unpruned(chain):
            yield candidate
            if candidate.least_bytes + _AMPLE_WORKING_SHARE * candidate.working_bytes <= usable:
                break
