"""A scenario simulated at every combination of its swept settings."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from hlosim.hlo.errors import SettingError
from hlosim.hlo.ir import Module
from hlosim.hlo.passes import PASSES, run_passes
from hlosim.hlo.passes.flatten_control_flow import FlattenControlFlow
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.jobs import Failure
from hlosim.scenarios.running.runs import over_budget, run_each
from hlosim.scenarios.running.workers import Outcome
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.studies.default_sweeps import default_sweep
from hlosim.scenarios.studies.extrapolation import extrapolation_notes
from hlosim.scenarios.workloads.loading import Workloads
from hlosim.sim.result import RESULT_FORMAT, Result

MAX_AUTO_VALUES = 32
MAX_POINTS = 100_000


@dataclass(frozen=True)
class Point:
    settings: dict[str, Any]
    result: Result
    pareto: bool
    """No other point is at least as fast and as small, and better in one of the two."""
    over_budget: list[str]


@dataclass(frozen=True)
class Sweep:
    name: str
    points: list[Point]
    notes: list[str]
    failures: list[tuple[dict[str, Any], str]]
    """The settings of each point that has no result, and why."""

    @property
    def keys(self) -> list[str]:
        return list(self.points[0].settings)

    @property
    def compares_like_with_like(self) -> bool:
        """Flattening leaves work out, so where it is swept the fastest point is no advice."""
        return not any(key.startswith(FlattenControlFlow.name) for key in self.keys)

    @property
    def recommended(self) -> int | None:
        return self.fastest(lambda _: True)

    def fastest(self, qualifies: Callable[[Point], bool]) -> int | None:
        """The fastest point that fits, or else the fastest tight one. Of equals, the smallest."""
        for fit in ("fits", "tight"):
            if numbers := [
                n for n, p in enumerate(self.points) if p.result.fit == fit and qualifies(p)
            ]:
                return min(numbers, key=lambda n: _objectives(self.points[n].result))
        return None

    def to_dict(self) -> dict[str, Any]:
        """What `hlosim sweep --json` prints."""
        return {
            "format": RESULT_FORMAT,
            "name": self.name,
            "points": [
                {
                    **point.result.to_dict(),
                    "settings": point.settings,
                    "pareto": point.pareto,
                    "over_budget": point.over_budget,
                }
                for point in self.points
            ],
            "recommended": self.recommended,
            "notes": self.notes,
            "failures": [{"settings": each, "error": error} for each, error in self.failures],
        }


def run_sweep(scenario: Scenario, batch: Batch, module: Module | None = None) -> Sweep:
    """With nothing to sweep, it sweeps what suits the module. `module` stands for the file."""
    workloads, notes = Workloads(module), list[str]()
    if not scenario.sweep:
        axes, notes = default_sweep(scenario, workloads.module(scenario))
        scenario = replace(scenario, sweep=axes)
    combinations = _combinations(scenario, workloads, notes)
    variants = [scenario.with_settings(values) for values in combinations]
    outcomes = run_each(variants, workloads, batch, notes)
    sweep = collect(scenario.name, combinations, variants, outcomes, notes)
    timed = [(point.settings, point.result) for point in sweep.points]
    if not sweep.compares_like_with_like:
        sweep.notes.extend(extrapolation_notes(timed, workloads.module(variants[0])))
    return sweep


def collect(
    name: str,
    settings: list[dict[str, Any]],
    variants: list[Scenario],
    outcomes: list[Outcome],
    notes: list[str],
) -> Sweep:
    results = {n: each for n, each in enumerate(outcomes) if isinstance(each, Result)}
    front = pareto_front(list(map(_objectives, results.values())))
    points = [
        Point(settings[n], result, is_best, over_budget(result, variants[n].settings.budget))
        for (n, result), is_best in zip(results.items(), front, strict=True)
    ]
    failures = [
        (settings[n], each.message) for n, each in enumerate(outcomes) if isinstance(each, Failure)
    ]
    return Sweep(name, points, list(dict.fromkeys(notes)), failures)


def pareto_front(points: list[tuple[float, float]]) -> list[bool]:
    front, smallest = set(), math.inf
    for point in sorted(set(points)):
        if point[1] < smallest:
            front.add(point)
            smallest = point[1]
    return [point in front for point in points]


def _objectives(result: Result) -> tuple[float, int]:
    return result.step_seconds, result.peak_memory_bytes


def _combinations(
    scenario: Scenario, workloads: Workloads, notes: list[str]
) -> list[dict[str, Any]]:
    listed = {key: axis for key, axis in scenario.sweep.items() if axis != "auto"}
    automatic = [key for key in scenario.sweep if key not in listed]
    if math.prod(map(len, listed.values())) * MAX_AUTO_VALUES ** len(automatic) > MAX_POINTS:
        raise SettingError(f"the sweep can have over {MAX_POINTS:,} points. List fewer values.")
    combinations = [
        dict(zip(listed, values, strict=True)) for values in itertools.product(*listed.values())
    ]
    for key in automatic:  # last, since where the result changes depends on the other settings
        combinations = [
            values | {key: value}
            for values in combinations
            for value in _auto_values(
                scenario.with_settings(values | {key: 0}), key, workloads, notes
            )
        ]
    return combinations


def _auto_values(scenario: Scenario, key: str, workloads: Workloads, notes: list[str]) -> list[int]:
    name, _, option = key.partition(".")
    names = [each.name for each in scenario.passes]
    if name not in PASSES or PASSES[name].threshold_option != option:
        thresholds = ", ".join(
            f"{each.name}.{each.threshold_option}"
            for each in PASSES.values()
            if each.threshold_option
        )
        raise SettingError(
            f"`{key}` cannot be `auto`. List its values, or sweep one of {thresholds}."
        )
    if name not in names:  # the pass is swept too, and off here
        return [0]
    place = names.index(name)
    module = run_passes(workloads.module(scenario), scenario.passes[:place])
    values = scenario.passes[place].turning_points(module)
    if len(values) == 1:
        notes.append(f"All values of {key} give the same module, so it has a single point.")
    if len(values) <= MAX_AUTO_VALUES:
        return values
    notes.append(f"{key} changes the module at {len(values)} values, thinned to {MAX_AUTO_VALUES}.")
    step = (len(values) - 1) / (MAX_AUTO_VALUES - 1)
    return [values[round(number * step)] for number in range(MAX_AUTO_VALUES)]
