"""The points that share a cluster, `pp`, `ep` and `tp`, of which a plan keeps the best."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.models.transformer import Mesh
from hlosim.scenarios.running.workers import Outcome
from hlosim.scenarios.studies.planning.candidates import Candidate, Site
from hlosim.scenarios.studies.planning.meshes import meshes
from hlosim.scenarios.studies.planning.space import Kind, Ladder, ladders
from hlosim.sim.network.sizing import device_count
from hlosim.sim.result import Fit, Result

_FEW_HOSTS = 64
"""The number of GPUs to shard weights over when one host is too few and the cluster too many."""
_USUAL_DEPTHS = (1, 4)

Attempt = tuple[Candidate, Outcome]
Simulated = tuple[Candidate, Result]


class Record(NamedTuple):
    """The time to beat, and the memory to do it in. Any that fits comes before a tight one."""

    limit_bytes: int
    seconds: float


@dataclass(eq=False)
class Family:
    """The points with one cluster, `pp`, `ep` and `tp`, and what is known of them so far."""

    site: Site
    meshes: list[Mesh] = field(default_factory=list)
    is_required: bool = True
    """Whether even a large plan simulates it when it is forecast to lose."""
    outcomes: dict[Candidate, Outcome] = field(default_factory=dict)
    _ladders: dict[frozenset[Kind], list[Ladder]] = field(default_factory=dict)

    def ladders(self, *allowed: Kind) -> Iterator[Ladder]:
        """Yield the usual ladders, and then those with any of these kinds of trait."""
        for kinds in _subsets(allowed):
            if kinds not in self._ladders:
                self._ladders[kinds] = list(self._new_ladders(kinds))
            yield from self._ladders[kinds]

    def _new_ladders(self, kinds: frozenset[Kind]) -> Iterator[Ladder]:
        if self.site.spec:
            for mesh in self.meshes:
                yield from ladders(self.site, self.site.spec, mesh, kinds)
        elif not kinds:
            yield Ladder(iter([Candidate(self.site, {})]))

    @property
    def considered(self) -> list[Candidate]:
        return [rung for some in self._ladders.values() for each in some for rung in each.reached]

    @property
    def results(self) -> list[Simulated]:
        return [(each, x) for each, x in self.outcomes.items() if isinstance(x, Result)]

    @property
    def fitting(self) -> list[Candidate]:
        return [each for each, result in self.results if result.fit == "fits"]

    @property
    def best_seconds(self) -> float:
        """The time of the fastest point that fits, or infinity."""
        return self._least_seconds("fits")

    @property
    def record(self) -> Record | None:
        """That of the fastest point that fits, or else of the fastest tight one."""
        chip = self.site.hardware.chip
        records = (
            Record(chip.usable_bytes, self.best_seconds),
            Record(chip.memory, self._least_seconds("tight")),
        )
        return next((each for each in records if each.seconds < math.inf), None)

    def _least_seconds(self, fit: Fit) -> float:
        return min((x.step_seconds for _, x in self.results if x.fit == fit), default=math.inf)

    @property
    def needed_kinds(self) -> list[Kind]:
        """The unusual kinds of point among which its best can be."""
        needs_last_resort = all(each.is_last_resort for each in self.fitting)
        return [Kind.VARIANT, Kind.LAST_RESORT] if needs_last_resort else [Kind.VARIANT]

    def open_rungs(self, ladder: Ladder) -> Iterator[Candidate]:
        """Climb to each untried rung that the bounds leave a chance to be the family's best."""
        memory, seconds = self.site.hardware.chip.memory, self.best_seconds
        for rung in self.untried(ladder):
            if not rung.is_pruned_by(seconds):
                yield rung
            elif rung.least_bytes > memory and ladder.least_bytes > memory:
                return

    def untried(self, rungs: Iterable[Candidate]) -> Iterator[Candidate]:
        """Climb as far as a rung that fits, above which the cures are not needed."""
        for rung in rungs:
            if (outcome := self.outcomes.get(rung)) is None:
                yield rung
            elif not isinstance(outcome, Result) or outcome.fit == "fits":
                return

    def left_out(self) -> Iterator[Candidate]:
        """Yield the rungs that the search came to and did not try, though no cheaper one fits."""
        for kinds in _subsets(self.needed_kinds):
            for ladder in self._ladders.get(kinds, []):
                yield from self.untried(ladder.reached)

    def kept(self) -> list[Attempt]:
        """Pick the best attempt at each `dp` and policy. The others differ only in their cures."""
        best: dict[str, Attempt] = {}
        for attempt in self.outcomes.items():
            choices = attempt[0].choices
            key = repr((choices.get("mesh", {}).get("dp"), choices.get("remat")))
            best[key] = min(best.get(key, attempt), attempt, key=lambda each: _rank(each[1]))
        return list(best.values())


def _subsets(kinds: Sequence[Kind]) -> Iterator[frozenset[Kind]]:
    for count in range(len(kinds) + 1):
        yield from map(frozenset, itertools.combinations(kinds, count))


def _rank(outcome: Outcome) -> tuple[int, float]:
    """Order outcomes by their fit, then by time, or by memory if they do not fit."""
    if not isinstance(outcome, Result):
        return 3, 0
    if outcome.fit == "does not fit":
        return 2, outcome.fullness
    return outcome.fit == "tight", outcome.step_seconds


def families(site: Site, notes: list[str]) -> list[Family]:
    spec, hardware = site.spec, site.hardware
    if spec is None:
        return [Family(site)]
    if (devices := device_count(hardware)) is None:
        raise SettingError(
            f"the plan gives {hardware.name} no size. Add `chips: [64, 128]` to `plan`."
        )
    given = site.given_sizes
    domain = hardware.interconnect.max_chips * hardware.chip.devices
    near = [domain, _FEW_HOSTS] if hardware.chip.kind == "gpu" else [domain]
    try:
        suitable = meshes(spec, devices, near, given)
    except SettingError as error:
        notes.append(f"No mesh of {devices:,} devices suits: {error}")
        return []
    found: dict[tuple[int, int, int], Family] = {}
    for mesh in suitable:
        family = Family(site, [], mesh.pp in given.get("pp", _USUAL_DEPTHS))
        found.setdefault((mesh.pp, mesh.ep, mesh.tp), family).meshes.append(mesh)
    return list(found.values())
