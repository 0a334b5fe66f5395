"""Groups the candidates that share a deployment, `pp`, `ep` and `tp`. A plan keeps each best."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.models.divisions import divisors
from hlosim.scenarios.models.transformer import Mesh
from hlosim.scenarios.running.workers import Outcome
from hlosim.scenarios.studies.planning.candidates import Candidate, Deployment, check_count
from hlosim.scenarios.studies.planning.meshes import meshes
from hlosim.scenarios.studies.planning.space import CandidateChain, Tier, chains
from hlosim.sim.network.sizing import device_count
from hlosim.sim.result import Fit, Result

_FEW_HOSTS = 64
"""The number of GPUs to shard weights over when one host is too few and the cluster too many."""

Attempt = tuple[Candidate, Outcome]
Simulated = tuple[Candidate, Result]


class Incumbent(NamedTuple):
    """The best step time so far, and the memory limit that it meets. A lower limit sorts first."""

    limit_bytes: int
    seconds: float


@dataclass(eq=False)
class MeshGroup:
    """The candidates with one deployment, `pp`, `ep` and `tp`, and their outcomes so far."""

    deployment: Deployment
    meshes: list[Mesh] = field(default_factory=list)
    is_required: bool = True
    """Whether it is simulated even once the budget is spent and it is forecast to lose."""
    outcomes: dict[Candidate, Outcome] = field(default_factory=dict)
    arguments: dict[str, int] = field(default_factory=dict)
    """For a function, the sizes of its mesh, which make the group's one candidate."""
    _chains: dict[frozenset[Tier], list[CandidateChain]] = field(default_factory=dict)

    def chains(self, *allowed: Tier) -> Iterator[CandidateChain]:
        """Yield the usual chains, and then those with settings from any of these tiers."""
        for tiers in _subsets(allowed):
            if tiers not in self._chains:
                self._chains[tiers] = list(self._new_chains(tiers))
            yield from self._chains[tiers]

    def _new_chains(self, tiers: frozenset[Tier]) -> Iterator[CandidateChain]:
        if self.deployment.spec:
            for mesh in self.meshes:
                yield from chains(self.deployment, self.deployment.spec, mesh, tiers)
        elif not tiers:
            choices = {"mesh": self.arguments} if self.arguments else {}
            yield CandidateChain(iter([Candidate(self.deployment, choices)]))

    @property
    def considered(self) -> list[Candidate]:
        return [c for chains in self._chains.values() for chain in chains for c in chain.reached]

    @property
    def results(self) -> list[Simulated]:
        return [(candidate, x) for candidate, x in self.outcomes.items() if isinstance(x, Result)]

    @property
    def fitting(self) -> list[Candidate]:
        return [candidate for candidate, x in self.results if self.deployment.fit_of(x) == "fits"]

    @property
    def best_seconds(self) -> float:
        """The time of the fastest point that fits, or infinity."""
        return self._least_seconds("fits")

    @property
    def incumbent(self) -> Incumbent | None:
        """The fastest candidate that fits if that is within the budget, or else tight ones too."""
        if self._has_answer:
            return Incumbent(self.deployment.usable_bytes, self.best_seconds)
        seconds = min(self.best_seconds, self._least_seconds("tight"))
        return Incumbent(self.deployment.most_bytes, seconds) if seconds < math.inf else None

    @property
    def _has_answer(self) -> bool:
        seconds = self.best_seconds
        return seconds < math.inf and seconds <= self.deployment.limits.step_seconds

    def _least_seconds(self, fit: Fit) -> float:
        times = (x.step_seconds for _, x in self.results if self.deployment.fit_of(x) == fit)
        return min(times, default=math.inf)

    @property
    def needed_tiers(self) -> list[Tier]:
        """The tiers besides `Tier.USUAL` that could hold the group's best candidate."""
        needs_last_resort = not self._has_answer or all(x.is_last_resort for x in self.fitting)
        return [Tier.VARIANT, Tier.LAST_RESORT] if needs_last_resort else [Tier.VARIANT]

    def unpruned(self, chain: CandidateChain) -> Iterator[Candidate]:
        """Yield a chain's untried candidates that the lower bounds do not rule out."""
        memory, seconds = self.deployment.most_bytes, self.best_seconds
        for candidate in self.untried(chain):
            if not candidate.is_pruned_by(seconds):
                yield candidate
            elif candidate.least_bytes > memory and chain.least_bytes > memory:
                return

    def untried(self, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
        """Yield untried candidates, up to the first that fitted or failed."""
        for candidate in candidates:
            if (outcome := self.outcomes.get(candidate)) is None:
                yield candidate
            elif not isinstance(outcome, Result) or self.deployment.fit_of(outcome) == "fits":
                return

    def left_out(self) -> Iterator[Candidate]:
        """Yield the candidates that were built but not simulated, though no cheaper one fits."""
        for tiers in _subsets(self.needed_tiers):
            for chain in self._chains.get(tiers, []):
                yield from self.untried(chain.reached)

    def kept(self) -> list[Attempt]:
        """Keep the best attempt for each `dp` and remat policy."""
        best: dict[str, Attempt] = {}
        for attempt in self.outcomes.items():
            choices = attempt[0].choices
            key = repr((choices.get("mesh", {}).get("dp"), choices.get("remat")))
            best[key] = min(best.get(key, attempt), attempt, key=_rank)
        return list(best.values())


def _subsets(tiers: Sequence[Tier]) -> Iterator[frozenset[Tier]]:
    for count in range(len(tiers) + 1):
        yield from map(frozenset, itertools.combinations(tiers, count))


def _rank(attempt: Attempt) -> tuple[int, bool, float]:
    """Order attempts by the budget and their fit, then by time, or by memory if that is short."""
    candidate, outcome = attempt
    if not isinstance(outcome, Result):
        return 3, False, 0
    if candidate.deployment.fit_of(outcome) == "does not fit":
        return 2, outcome.fit == "does not fit", outcome.fullness
    is_too_slow = outcome.step_seconds > candidate.deployment.limits.step_seconds
    return is_too_slow, outcome.fit == "tight", outcome.step_seconds


def mesh_groups(deployment: Deployment, notes: list[str]) -> list[MeshGroup]:
    spec, hardware = deployment.spec, deployment.hardware
    if spec is None and not deployment.plan.mesh:
        return [MeshGroup(deployment)]
    if (devices := device_count(hardware)) is None:
        raise SettingError(
            f"the plan gives {hardware.name} no size. Add `chips: [64, 128]` to `plan`."
        )
    if spec is None:
        return _function_groups(deployment, devices, notes)
    given = deployment.given_sizes
    domain = hardware.interconnect.max_chips * hardware.chip.devices
    near = [domain, _FEW_HOSTS] if hardware.chip.kind == "gpu" else [domain]
    try:
        suitable = meshes(spec, devices, near, given)
    except SettingError as error:
        notes.append(f"No mesh of {devices:,} devices suits: {error}")
        return []
    found: dict[tuple[int, int, int], MeshGroup] = {}
    for mesh in suitable:
        group = MeshGroup(deployment, [], mesh.pp in given.get("pp", [1]))
        found.setdefault((mesh.pp, mesh.ep, mesh.tp), group).meshes.append(mesh)
    return list(found.values())


def _function_groups(deployment: Deployment, devices: int, notes: list[str]) -> list[MeshGroup]:
    """Make a group of each way to split the devices among the arguments that `plan.mesh` names."""
    *outer, last = axes = deployment.plan.mesh
    splits: list[tuple[dict[str, int], int]] = [({}, devices)]
    for axis in outer:
        splits = [
            (sizes | {axis: size}, left // size)
            for sizes, left in splits
            for size in divisors(left)
            if size in (axes[axis] or [size])
        ]
        check_count(len(splits))
    found = [sizes | {last: left} for sizes, left in splits if left in (axes[last] or [left])]
    unused = [
        f"{axis}={size}"
        for axis in axes
        for size in axes[axis]
        if all(sizes[axis] != size for sizes in found)
    ]
    if unused:
        notes.append(
            f"No mesh of {devices:,} devices has {' or '.join(unused)}, since the sizes of "
            f"{', '.join(axes)} must multiply to that. If the function gives the rest to an axis "
            "of its own, sweep `workload.arguments.NAME` instead."
        )
    return [MeshGroup(deployment, arguments=sizes) for sizes in found]
