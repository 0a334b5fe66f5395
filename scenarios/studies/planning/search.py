"""Decides, round by round, which of a plan's candidates to simulate.

This is Bayesian optimisation, pruned by lower bounds. `PlanSearch.run` repeats each phase until it
proposes nothing. docs/reference/planning.md lists the phases.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator

from hlosim.hlo.support.gc import collector_paused
from hlosim.scenarios.running.workers import Outcome
from hlosim.scenarios.studies.planning.acquisition import (
    Proposal,
    ScoredProposal,
    highest_gain,
    likely_fit,
    needed_to_exhaust,
    probable_best,
    probable_fit,
    remaining,
    smallest,
)
from hlosim.scenarios.studies.planning.candidates import Candidate, Deployment
from hlosim.scenarios.studies.planning.groups import MeshGroup
from hlosim.scenarios.studies.planning.plans import NEAR_EQUAL, Effort
from hlosim.scenarios.studies.planning.space import Tier
from hlosim.scenarios.studies.planning.surrogate import ErrorModel, Prediction

BUDGET_SIMULATIONS = 32
_ROUND_SIMULATIONS = 4
_NEAREST_TRIED = 4
_MAX_FALLBACK_TRIES, _FALLBACKS_AT_ONCE = 8, 2
"""How many candidates a deployment may try in optional groups if no required group fits."""
_MAX_OBSERVATIONS = 200
_LEAST_GAIN = 0.002
"""The share of a step that a simulation must be expected to save, within the budget."""
_LEAST_LATE_GAIN = NEAR_EQUAL
"""The same once the budget is spent. From then on, only a deployment's best is improved."""


class PlanSearch:
    """A search of some mesh groups. It stores each outcome in its group."""

    def __init__(
        self,
        groups: list[MeshGroup],
        simulate: Callable[[list[Candidate]], list[Outcome]],
        is_thorough: bool = False,
    ) -> None:
        self.groups, self._simulate, self._is_thorough = groups, simulate, is_thorough
        self._by_deployment: dict[Deployment, list[MeshGroup]] = {}
        for group in groups:
            self._by_deployment.setdefault(group.deployment, []).append(group)
        self._still_improving = list(self._by_deployment)

    def run(self) -> None:
        phases = (
            self._first_fits,
            self._improve_deployment_best,
            self._improve_group_best,
            self._exhaust,
        )
        for choose in (*phases, self._nearest):
            # Choosing makes many lasting objects, which the collector would walk again and again.
            while proposals := collector_paused()(choose)():
                outcomes = self._simulate([proposal.candidate for proposal in proposals])
                for proposal, outcome in zip(proposals, outcomes, strict=True):
                    proposal.group.outcomes[proposal.candidate] = outcome

    def expected_simulations(self) -> tuple[int, int | None]:
        """Give the fewest simulations that the search takes, and the most that it usually does."""
        required = [group for group in self.groups if group.is_required]
        first = len(_likely_fits(required, ErrorModel([])) or self._nearest())
        if self._is_thorough:
            return first, None
        if not any(group.deployment.spec for group in self.groups):
            return first, first
        return first, max(2 * first, BUDGET_SIMULATIONS)

    def effort(self) -> Effort:
        pruned = [
            candidate.is_pruned_by(seconds)
            for group in self.groups
            for seconds in [group.best_seconds]
            for candidate in group.left_out()
        ]
        return Effort(self._simulated, sum(pruned), pruned.count(False))

    def forecasts(self) -> Iterator[Prediction]:
        """Predict the best point of each group that was never simulated, if one should fit."""
        for deployment, groups in self._by_deployment.items():
            if deployment.spec and deployment.spec.task == "train" and deployment.runs_as_generated:
                error_model = self._error_model(deployment)
                untried = (group for group in groups if not group.outcomes)
                yield from filter(None, (probable_best(group, error_model) for group in untried))

    @property
    def _simulated(self) -> int:
        return sum(len(group.outcomes) for group in self.groups)

    @property
    def _budget_left(self) -> int:
        return max(BUDGET_SIMULATIONS - self._simulated, 0)

    def _error_model(self, deployment: Deployment) -> ErrorModel:
        """Fit the forecast's errors on this hardware, preferring the deployment's own results."""
        alike = (
            other
            for other in self._by_deployment
            if other.hardware_name == deployment.hardware_name
        )
        deployments = sorted(alike, key=lambda other: other is not deployment)
        results = (
            x
            for other in deployments
            for group in self._by_deployment[other]
            for x in group.results
        )
        return ErrorModel(list(itertools.islice(results, _MAX_OBSERVATIONS)))

    def _first_fits(self) -> list[Proposal]:
        """Choose points that are likely to fit, for the groups that a plan always shows."""
        proposals: list[Proposal] = []
        tried = {group.deployment.hardware_name for group in self.groups if group.outcomes}
        for deployment, groups in self._by_deployment.items():
            # One deployment of each hardware runs first, to fit the error model for the rest.
            already_sampled = {
                proposal.group.deployment.hardware_name for proposal in proposals
            } - tried
            if not deployment.spec or deployment.hardware_name not in already_sampled:
                proposals += _needed_fits(groups, self._error_model(deployment))
        return proposals

    def _improve_deployment_best(self) -> list[Proposal]:
        """Propose the candidates that may beat the fastest of their deployment."""
        count = max(_ROUND_SIMULATIONS // len(self._by_deployment), 1)
        least_gain = _LEAST_GAIN if self._budget_left else _LEAST_LATE_GAIN
        proposals: list[Proposal] = []
        for deployment in self._still_improving:
            groups, error_model = self._by_deployment[deployment], self._error_model(deployment)
            if incumbent := min(filter(None, (group.incumbent for group in groups)), default=None):
                scored = (
                    highest_gain(
                        group,
                        error_model,
                        incumbent,
                        self._tiers(group, group.incumbent == incumbent),
                    )
                    for group in groups
                )
                proposals += _top_gains(scored, count, least_gain)
        self._still_improving = list(
            dict.fromkeys(proposal.group.deployment for proposal in proposals)
        )
        return proposals

    def _improve_group_best(self) -> list[Proposal]:
        """Propose a first fit for the optional groups, and then what may beat each group's best."""
        if not (left := self._budget_left):
            return []
        error_models = {
            deployment: self._error_model(deployment) for deployment in self._by_deployment
        }
        fits = (likely_fit(group, error_models[group.deployment]) for group in self.groups)
        if firsts := list(itertools.islice(filter(None, fits), left)):
            return firsts
        scored = (
            highest_gain(group, error_models[group.deployment], incumbent, self._tiers(group))
            for group in self.groups
            if (incumbent := group.incumbent)
        )
        return _top_gains(scored, min(_ROUND_SIMULATIONS, left), _LEAST_GAIN)

    def _tiers(self, group: MeshGroup, has_incumbent: bool = False) -> list[Tier]:
        """List the extra tiers to score. Forecasts take time, so variants are often skipped."""
        with_variants = has_incumbent or self._budget_left
        tiers = group.needed_tiers if group.outcomes else []
        return [tier for tier in tiers if with_variants or tier is not Tier.VARIANT]

    def _exhaust(self) -> list[Proposal]:
        """Choose all that the bounds allow, if the budget covers it or the plan is thorough."""
        needed = itertools.chain.from_iterable(map(needed_to_exhaust, self.groups))
        if not self._is_thorough and any(itertools.islice(needed, self._budget_left, None)):
            return []
        return [proposal for group in self.groups for proposal in remaining(group)]

    def _nearest(self) -> list[Proposal]:
        """Propose the smallest candidates, if all are pruned or none is in a budget of memory."""
        is_over_budget = all(
            group.deployment.limits.peak_memory_bytes < math.inf and not group.incumbent
            for group in self.groups
        )
        if self._simulated and not is_over_budget:
            return []
        proposals = [
            Proposal(group, candidate) for group in self.groups if (candidate := smallest(group))
        ]
        proposals.sort(
            key=lambda x: x.candidate.least_bytes / x.group.deployment.hardware.chip.memory
        )
        return [x for x in proposals[:_NEAREST_TRIED] if x.candidate not in x.group.outcomes]


def _needed_fits(groups: list[MeshGroup], error_model: ErrorModel) -> list[Proposal]:
    """Choose a point for each required group of a cluster, or for others if nothing fits."""
    proposals = _likely_fits([group for group in groups if group.is_required], error_model)
    misses = sum(len(group.outcomes) for group in groups if not group.is_required)
    if proposals or any(group.fitting for group in groups):
        return proposals
    if (tries_left := _MAX_FALLBACK_TRIES - misses) <= 0:
        return []
    if any(group.incumbent for group in groups):
        optional = [group for group in groups if not group.is_required]
        return [proposal] if (proposal := probable_fit(optional, error_model)) else []
    proposals = sorted(_likely_fits(groups, error_model), key=lambda x: x.candidate.forecast.likely)
    return proposals[: min(tries_left, _FALLBACKS_AT_ONCE)]


def _likely_fits(groups: list[MeshGroup], error_model: ErrorModel) -> list[Proposal]:
    return [proposal for group in groups if (proposal := likely_fit(group, error_model))]


def _top_gains(
    scored: Iterable[ScoredProposal | None], count: int, least_gain: float
) -> list[Proposal]:
    worthwhile = [entry for entry in scored if entry and entry.gain >= least_gain]
    return [entry.proposal for entry in sorted(worthwhile, key=lambda entry: -entry.gain)[:count]]
