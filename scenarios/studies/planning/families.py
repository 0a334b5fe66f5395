"""The points that share a cluster, `pp`, `ep` and `tp`, of which a plan keeps the best."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from hlosim.hlo.errors import SettingError
from hlosim.scenarios.running.workers import Outcome
from hlosim.scenarios.settings.scenario import PlanSettings
from hlosim.scenarios.settings.transformer import Mesh
from hlosim.scenarios.studies.planning.candidates import Candidate, Site
from hlosim.scenarios.studies.planning.ladders import Kind, Ladder, ladders
from hlosim.scenarios.studies.planning.meshes import meshes
from hlosim.sim.network.sizing import device_count
from hlosim.sim.result import Result

_FEW_HOSTS = 64
"""The number of GPUs to shard weights over when one host is too few and the cluster too many."""
_USUAL_DEPTHS = (1, 4)

Attempt = tuple[Candidate, Outcome]
Fitted = tuple[Candidate, Result]


@dataclass(eq=False)
class Family:
    """The points with one cluster, `pp`, `ep` and `tp`, and what is known of them so far."""

    site: Site
    meshes: list[Mesh] = field(default_factory=list)
    policies: Sequence[Any] = ()
    is_required: bool = True
    """Whether even a large plan simulates it when it is forecast to lose."""
    outcomes: dict[Candidate, Outcome] = field(default_factory=dict)
    _ladders: dict[frozenset[Kind], list[Ladder]] = field(default_factory=dict)

    def ladders(self, *kinds: Kind) -> list[Ladder]:
        if (key := frozenset(kinds)) not in self._ladders:
            self._ladders[key] = list(self._new_ladders(set(kinds)))
        return self._ladders[key]

    def _new_ladders(self, kinds: set[Kind]) -> Iterator[Ladder]:
        if self.site.spec:
            for mesh in self.meshes:
                yield from ladders(self.site, self.site.spec, mesh, self.policies, kinds)
        elif not kinds:
            yield Ladder(iter([Candidate(self.site, {})]))

    @property
    def considered(self) -> list[Candidate]:
        return [rung for some in self._ladders.values() for each in some for rung in each.reached]

    @property
    def results(self) -> list[Fitted]:
        return [(each, x) for each, x in self.outcomes.items() if isinstance(x, Result)]

    @property
    def best(self) -> Fitted | None:
        """The fastest point that fits."""
        fitting = (each for each in self.results if each[1].fit == "fits")
        return min(fitting, key=lambda each: each[1].step_seconds, default=None)

    @property
    def best_seconds(self) -> float:
        return best[1].step_seconds if (best := self.best) else math.inf

    def open_rungs(self, ladder: Ladder) -> Iterator[Candidate]:
        """Climb to each untried rung that the bounds leave a chance to be the family's best."""
        if ladder.least_bytes <= self.site.hardware.chip.memory:
            seconds = self.best_seconds
            yield from (x for x in self.untried(ladder) if not x.is_pruned_by(seconds))

    def untried(self, rungs: Iterable[Candidate]) -> Iterator[Candidate]:
        """Climb as far as a rung that fits, above which the cures are not needed."""
        for rung in rungs:
            if (outcome := self.outcomes.get(rung)) is None:
                yield rung
            elif not isinstance(outcome, Result) or outcome.fit == "fits":
                return

    @property
    def needs_last_resorts(self) -> bool:
        """Whether nothing has been found to fit without one."""
        return all(each.is_last_resort for each, result in self.results if result.fit == "fits")

    @property
    def needed_kinds(self) -> list[frozenset[Kind]]:
        """The kinds of ladder on which the family's best can be."""
        kinds: list[frozenset[Kind]] = [frozenset(), frozenset({Kind.VARIANT})]
        return kinds + [each | {Kind.LAST_RESORT} for each in kinds if self.needs_last_resorts]

    def left_out(self) -> Iterator[Candidate]:
        """Yield the rungs that the search came to and did not try, though no cheaper one fits."""
        for kinds in self.needed_kinds:
            for ladder in self._ladders.get(kinds, []):
                yield from self.untried(ladder.reached)

    def kept(self) -> list[Attempt]:
        """Pick the best attempt at each `dp` and policy. The others differ only in their cures."""
        best: dict[str, Attempt] = {}
        for attempt in self.outcomes.items():
            choices = attempt[0].choices
            key = repr((choices.get("mesh", {}).get("dp"), choices.get("remat")))
            best[key] = min(best.get(key, attempt), attempt, key=_rank)
        return list(best.values())


def _rank(attempt: Attempt) -> tuple[int, float]:
    """Order attempts by their fit, then by time, or by memory if they do not fit."""
    if not isinstance(result := attempt[1], Result):
        return 3, 0
    if result.fit == "does not fit":
        return 2, result.peak_memory_bytes
    return result.fit == "tight", result.step_seconds


def families(site: Site, plan: PlanSettings, notes: list[str]) -> list[Family]:
    spec, hardware = site.spec, site.hardware
    if spec is None:
        return [Family(site)]
    if (devices := device_count(hardware)) is None:
        raise SettingError(
            f"the plan gives {hardware.name} no size. Add `chips: [64, 128]` to `plan`."
        )
    stated = spec.mesh.model_dump(exclude_unset=True) if spec.mesh else {}
    given = {axis: (size,) for axis, size in stated.items()} | plan.mesh
    domain = hardware.interconnect.max_chips * hardware.chip.devices
    near = [domain, _FEW_HOSTS] if hardware.chip.kind == "gpu" else [domain]
    try:
        suitable = meshes(spec, devices, near, given)
    except SettingError as error:
        notes.append(f"No mesh of {devices:,} devices suits: {error}")
        return []
    found: dict[tuple[int, int, int], Family] = {}
    for mesh in suitable:
        family = Family(site, [], plan.remat, mesh.pp in given.get("pp", _USUAL_DEPTHS))
        found.setdefault((mesh.pp, mesh.ep, mesh.tp), family).meshes.append(mesh)
    return list(found.values())
