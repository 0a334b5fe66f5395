"""A plan's deployments (hardware at one size), and a candidate configuration on one of them."""

import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from hlosim.hlo.support.errors import SettingError, suggest
from hlosim.scenarios.models.least_memory import offloaded_bytes
from hlosim.scenarios.models.transformer import Transformer
from hlosim.scenarios.settings.budgets import Limits
from hlosim.scenarios.settings.options import full_key
from hlosim.scenarios.settings.scenario import PlanSettings, Scenario
from hlosim.scenarios.settings.sources import MAX_POINTS
from hlosim.scenarios.studies.planning.forecasts import (
    Forecast,
    MeshNetwork,
    ModelTotals,
    forecast,
    model_totals,
)
from hlosim.sim.hardware.files import with_changes
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.sizing import device_count
from hlosim.sim.result import Fit, Result

_KEY = "workload.transformer"
_ARGUMENTS = "workload.arguments"


@dataclass(frozen=True, eq=False)
class Deployment:
    """One hardware at one size, with one value of each swept setting."""

    settings: dict[str, Any]
    scenario: Scenario
    hardware: Hardware
    plan: PlanSettings
    spec: Transformer | None = None
    written_hardware: Any = None
    """The hardware as the plan lists it: a name, a file or a mapping."""

    @property
    def hardware_name(self) -> str:
        return str(self.settings["hardware"])

    @cached_property
    def limits(self) -> Limits:
        return self.scenario.settings.budget.limits()

    @cached_property
    def usable_bytes(self) -> int:
        """The largest peak that is within the budget and leaves the allocator its headroom."""
        return int(min(self.hardware.chip.usable_bytes, self.limits.peak_memory_bytes))

    @cached_property
    def most_bytes(self) -> int:
        """The same with no headroom."""
        return int(min(self.hardware.chip.memory, self.limits.peak_memory_bytes))

    def fit_of(self, result: Result) -> Fit:
        """Give the fit that the search goes by, for which a budget of memory is a smaller chip."""
        return "does not fit" if result.peak_memory_bytes > self.most_bytes else result.fit

    @cached_property
    def network(self) -> MeshNetwork:
        return MeshNetwork(self.hardware)

    @cached_property
    def totals(self) -> ModelTotals:
        assert self.spec
        return model_totals(self.spec)

    @cached_property
    def written(self) -> dict[str, Any]:
        """The transformer's keys that the user set, which the search leaves alone."""
        given = self.scenario.settings.workload.transformer or {}
        return {key: value for key, value in given.items() if value is not None}

    @cached_property
    def given_sizes(self) -> dict[str, Sequence[int]]:
        """The sizes that the plan lists for an axis of the mesh, or else the workload's one."""
        mesh = self.spec.mesh if self.spec else None
        stated = mesh.model_dump(exclude_unset=True) if mesh else {}
        return {**{axis: (size,) for axis, size in stated.items()}, **self.plan.mesh}

    @property
    def runs_as_generated(self) -> bool:
        """Whether a step does all the generated work at the chip's rates, as bounds assume."""
        workload = self.scenario.settings.workload
        return not (
            self.scenario.passes or workload.costs or workload.trip_counts or workload.profile
        )


@dataclass(frozen=True, eq=False)
class Candidate:
    """One configuration that a plan may simulate."""

    deployment: Deployment
    choices: dict[str, Any]
    """What the search chose, as the keys of a transformer in a file, or as a function's `mesh`."""
    spec: Transformer | None = None
    is_last_resort: bool = False

    @property
    def settings(self) -> dict[str, Any]:
        return self.deployment.settings | self.choices

    @cached_property
    def scenario(self) -> Scenario:
        scenario = self.deployment.scenario
        if self.spec is None:
            return scenario.with_settings(
                {f"{_ARGUMENTS}.{name}": n for name, n in self.choices.get("mesh", {}).items()}
            )
        chosen = {key: value for key, value in self.choices.items() if value is not None}
        return scenario.with_settings({f"{_KEY}.{key}": value for key, value in chosen.items()})

    @cached_property
    def least_bytes(self) -> int:
        return self.spec.least_bytes() if self.spec else 0

    @cached_property
    def least_host_bytes(self) -> int:
        return offloaded_bytes(self.spec) if self.spec else 0

    @property
    def working_bytes(self) -> float:
        return self.forecast.working_bytes

    @cached_property
    def forecast(self) -> Forecast:
        if self.spec is None:
            return Forecast()
        deployment = self.deployment
        return forecast(self.spec, deployment.totals, deployment.hardware, deployment.network)

    @cached_property
    def features(self) -> list[int]:
        """The error model's features: a hash of each setting, to be compared only for equality."""
        return list(map(hash, (self.deployment, *_layout_features(self.spec)))) if self.spec else []

    @cached_property
    def least_seconds(self) -> float:
        return self.forecast.least_seconds if self.deployment.runs_as_generated else 0

    def is_pruned_by(self, best_seconds: float) -> bool:
        """Say whether the bounds rule it out, given the time of a point that fits, or infinity."""
        deployment = self.deployment
        if not deployment.hardware.chip.host_holds(self.least_host_bytes):
            return True
        if best_seconds == math.inf:
            return self.least_bytes > deployment.most_bytes
        # A tight point is still of use if the one that fits is too slow for the budget.
        is_too_slow = best_seconds > deployment.limits.step_seconds
        room = deployment.most_bytes if is_too_slow else deployment.usable_bytes
        return self.least_bytes > room or self.least_seconds > best_seconds


def _layout_features(spec: Transformer) -> tuple[Hashable, ...]:
    """List a layout's features. Each axis gives two: its size, and whether it is used at all."""
    sizes = spec.grid.sizes.values()
    return (
        *sizes,
        *(size > 1 for size in sizes),
        spec.policy.keep,
        spec.policy.offload,
        spec.pipeline,
        spec.pipeline_laps,
        spec.local_batch // spec.pipeline_microbatches,
        (spec.accumulation or 1) > 1,
        spec.loss_chunks > 1,
        spec.sequence_parallel,
        spec.shard_optimizer,
        spec.context,
    )


def deployments(scenario: Scenario, plan: PlanSettings, notes: list[str]) -> list[Deployment]:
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
    check_count(math.prod(map(len, axes)))
    clusters = [
        _sized(
            scenario,
            plan,
            ({"hardware": name} if name else {}) | dict(zip(scenario.sweep, values, strict=True)),
            chips,
        )
        for name, chips, *values in itertools.product(*axes)
    ]
    found = list(_named_apart(clusters, notes))
    names = {
        name.lower()
        for deployment in found
        for name in (deployment.hardware.name, deployment.hardware.preset)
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
        name = full_key(key).removeprefix(f"{_KEY}.").replace(f"{_ARGUMENTS}.", "mesh.")
        if name in (
            "hardware",
            "remat",
            "mesh",
            *(f"mesh.{axis}" for axis in plan.mesh),
        ) and getattr(plan, name := name.partition(".")[0]):
            raise SettingError(
                f"both `plan.{name}` and the sweep of `{key}` choose it. Remove one."
            )


def check_count(count: int) -> None:
    if count > MAX_POINTS:
        raise SettingError(f"the plan has over {MAX_POINTS:,} points. List fewer values.")


def _sized(
    scenario: Scenario, plan: PlanSettings, swept: dict[str, Any], chips: int | None
) -> Deployment:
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
    return Deployment(settings, scenario, hardware, plan, scenario.transformer, written)


def _named_apart(unnamed: list[Deployment], notes: list[str]) -> Iterator[Deployment]:
    """Give different hardware different names, since tables and plots group points by name."""
    namesakes: dict[str, list[Any]] = {}
    for deployment in unnamed:
        known = namesakes.setdefault(deployment.settings["hardware"], [])
        if deployment.written_hardware not in known:
            known.append(deployment.written_hardware)
    for deployment in unnamed:
        name, written = deployment.settings["hardware"], deployment.written_hardware
        if len(namesakes[name]) > 1 and isinstance(written, str):
            name = written
        elif len(namesakes[name]) > 1:
            notes.append(
                f"Several clusters are named {name}, so they are numbered in the order listed. "
                "Give each a `name` of its own."
            )
            name = f"{name} #{namesakes[name].index(written) + 1}"
        yield replace(deployment, settings=deployment.settings | {"hardware": name})
