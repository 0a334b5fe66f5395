"""The configurations that a capacity plan considers."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from hlosim.hlo.errors import SettingError, suggest
from hlosim.scenarios.settings.options import full_key
from hlosim.scenarios.settings.scenario import PlanSettings, Scenario
from hlosim.scenarios.settings.sources import MAX_POINTS
from hlosim.scenarios.settings.transformer import Mesh, Transformer
from hlosim.scenarios.workloads.transformer.meshes import accumulations, meshes
from hlosim.sim.hardware.files import with_changes
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.sizing import device_count

_KEY = "workload.transformer"
_FEW_HOSTS = 64
"""The number of GPUs to shard weights over when one host is too few and the cluster too many."""


@dataclass(frozen=True)
class Candidate:
    """One configuration that a plan may simulate."""

    settings: dict[str, Any]
    scenario: Scenario
    hardware: Hardware
    spec: Transformer | None = None
    may_accumulate: bool = False
    written_hardware: Any = None
    """The hardware as the plan lists it: a name, a file or a mapping."""

    @property
    def cluster(self) -> str:
        return f"{self.settings['chips']} {self.settings['hardware']}"

    @property
    def family(self) -> str:
        """A key that is equal for candidates that differ only in how they save memory."""
        mesh = self.settings.get("mesh", {}) | {"dp": None, "fsdp": None}
        return repr(self.settings | {"mesh": mesh, "remat": None, "accumulation": None})

    @property
    def least_fullness(self) -> float:
        """The least share of HBM that the candidate needs. Above 1, it cannot fit."""
        return self.spec.least_bytes() / self.hardware.chip.memory if self.spec else 0

    def in_more_turns(self, factor: float) -> "Candidate | None":
        """Raise gradient accumulation by `factor` or more, until the candidate might fit."""
        if not self.spec or not self.may_accumulate:
            return None
        turns = self.spec.accumulation or 1
        if not (options := list(accumulations(self.spec))[1:]):
            return None
        enough = (
            each
            for each in options
            if (each.accumulation or 1) >= factor * turns
            and each.least_bytes() <= self.hardware.chip.memory
        )
        spec = next(enough, min(options, key=Transformer.least_bytes))
        scenario = self.scenario.with_settings({f"{_KEY}.accumulation": spec.accumulation})
        return replace(
            self,
            settings=self.settings | {"accumulation": spec.accumulation},
            scenario=scenario,
            spec=spec,
        )


def candidates(scenario: Scenario, plan: PlanSettings, notes: list[str]) -> list[Candidate]:
    if automatic := [key for key, axis in scenario.sweep.items() if axis == "auto"]:
        raise SettingError(f"in a plan, `{automatic[0]}` cannot be `auto`. List its values.")
    if plan.chips and scenario.settings.workload.hlo:
        raise SettingError(
            "a dump is fixed to one mesh. Drop `plan.chips`, or use a `transformer` or `jax` "
            "workload."
        )
    _check_stated_once(scenario, plan)
    axes: list[Sequence[Any]] = [
        plan.hardware or [None],
        plan.chips or [None],
        *scenario.sweep.values(),
    ]
    found: list[Candidate] = []
    _check_count(math.prod(map(len, axes)))
    clusters = [
        _sized(
            scenario,
            ({"hardware": name} if name else {}) | dict(zip(scenario.sweep, values, strict=True)),
            chips,
        )
        for name, chips, *values in itertools.product(*axes)
    ]
    for cluster in _named_apart(clusters, notes):
        found += _on_cluster(cluster, plan, notes)
        _check_count(len(found))
    if not found:
        raise SettingError(f"the plan has no point to try. {notes[-1]}")
    names = {
        name.lower()
        for each in found
        for name in (each.hardware.name, each.hardware.preset)
        if name
    }
    notes += [
        f"The price of `{name}` is not used, as no point has that hardware. "
        f"{suggest(name, sorted(names))}"
        for name in plan.price_per_chip_hour
        if name.lower() not in names
    ]
    return found


def _check_stated_once(scenario: Scenario, plan: PlanSettings) -> None:
    for key in scenario.sweep:
        name = full_key(key).removeprefix(f"{_KEY}.")
        if name in (
            "hardware",
            "remat",
            "mesh",
            *(f"mesh.{axis}" for axis in plan.mesh),
        ) and getattr(plan, name := name.partition(".")[0]):
            raise SettingError(
                f"both `plan.{name}` and the sweep of `{key}` choose it. Remove one."
            )


def _check_count(count: int) -> None:
    if count > MAX_POINTS:
        raise SettingError(f"the plan has over {MAX_POINTS:,} points. List fewer values.")


def _sized(scenario: Scenario, swept: dict[str, Any], chips: int | None) -> Candidate:
    scenario = scenario.with_settings(swept)
    if (hardware := scenario.hardware) is None:
        raise SettingError("the plan names no hardware. Add `plan: {hardware: [h100, v5p]}`.")
    written = swept.get("hardware")
    name = written if hardware.size and isinstance(written, str) else hardware.name
    if chips and written and hardware.size:
        raise SettingError(f"`{name}` has a size, and so does `plan.chips`. Remove one.")
    if chips:
        hardware = with_changes(hardware, {"size": chips, "slices": None})
    elif devices := device_count(hardware):
        chips = devices // hardware.chip.devices
    settings = {"hardware": name, "chips": chips} | {
        k: v for k, v in swept.items() if k != "hardware"
    }
    # From here on the search chooses, and its settings must be those that run.
    scenario = replace(scenario, hardware=hardware, given_settings={})
    return Candidate(settings, scenario, hardware, scenario.transformer, written_hardware=written)


def _named_apart(clusters: list[Candidate], notes: list[str]) -> Iterator[Candidate]:
    """Give different hardware different names, since tables and plots group points by name."""
    namesakes: dict[str, list[Any]] = {}
    for each in clusters:
        known = namesakes.setdefault(each.settings["hardware"], [])
        if each.written_hardware not in known:
            known.append(each.written_hardware)
    for each in clusters:
        name, written = each.settings["hardware"], each.written_hardware
        if len(namesakes[name]) > 1 and isinstance(written, str):
            name = written
        elif len(namesakes[name]) > 1:
            notes.append(
                f"Several clusters are named {name}, so they are numbered in the order listed. "
                "Give each a `name` of its own."
            )
            name = f"{name} #{namesakes[name].index(written) + 1}"
        yield replace(each, settings=each.settings | {"hardware": name})


def _on_cluster(cluster: Candidate, plan: PlanSettings, notes: list[str]) -> Iterator[Candidate]:
    spec, hardware = cluster.spec, cluster.hardware
    if spec is None:
        yield cluster
        return
    if (devices := device_count(hardware)) is None:
        raise SettingError(
            f"the plan gives {hardware.name} no size. Add `chips: [64, 128]` to `plan`."
        )
    stated = spec.mesh.model_dump(exclude_unset=True) if spec.mesh else {}
    domain = hardware.interconnect.max_chips * hardware.chip.devices
    near = [domain, _FEW_HOSTS] if hardware.chip.kind == "gpu" else [domain]
    try:
        found = meshes(
            spec, devices, near, {axis: [size] for axis, size in stated.items()} | plan.mesh
        )
    except SettingError as error:
        notes.append(f"No mesh of {devices:,} devices suits: {error}")
        return
    written = (cluster.scenario.settings.workload.transformer or {}).get("remat")
    policies = (
        (plan.remat or ([written] if spec.remat else ["full", "none"]))
        if spec.task == "train"
        else [None]
    )
    for mesh, remat in itertools.product(found, policies):
        yield _laid_out(cluster, mesh, remat, spec.accumulation)


def _laid_out(cluster: Candidate, mesh: Mesh, remat: Any, turns: int | None) -> Candidate:
    chosen = {"mesh": mesh.sizes} | ({"remat": remat, "accumulation": turns or 1} if remat else {})
    scenario = cluster.scenario.with_settings(
        {f"{_KEY}.{key}": value for key, value in chosen.items()}
    )
    candidate = Candidate(
        cluster.settings | chosen, scenario, cluster.hardware, scenario.transformer, turns is None
    )
    other = candidate.in_more_turns(1) if candidate.least_fullness > 1 else None
    return other if other and other.least_fullness < candidate.least_fullness else candidate
