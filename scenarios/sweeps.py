"""A scenario simulated at every combination of its swept settings."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace
from functools import lru_cache
from multiprocessing import get_context
from typing import Any

from hlosim.hlo.errors import SettingError
from hlosim.hlo.ir import Module
from hlosim.hlo.passes import PASSES, run_passes
from hlosim.hlo.passes.flatten_control_flow import FlattenControlFlow
from hlosim.hlo.text.parser import parse_module
from hlosim.scenarios.default_sweeps import default_sweep
from hlosim.scenarios.extrapolation import extrapolation_notes
from hlosim.scenarios.runs import load_workload, over_budget, run_scenario
from hlosim.scenarios.scenario import Scenario
from hlosim.sim.result import RESULT_FORMAT, Result

MAX_AUTO_VALUES = 32
MAX_POINTS = 100_000

Progress = Callable[[Iterable[Result], int], Iterable[Result]]
"""Wraps the results as they come, given how many there will be."""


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
    notes: list[str] = field(default_factory=list)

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
        }


def run_sweep(
    scenario: Scenario,
    jobs: int = 1,
    progress: Progress | None = None,
    module: Module | None = None,
) -> Sweep:
    """With nothing to sweep, it sweeps what suits the module."""
    if jobs < 1:
        raise SettingError(f"jobs cannot be {jobs}. Give 1 or more.")
    modules, notes = _Modules(module), list[str]()
    if not scenario.sweep:
        axes, notes = default_sweep(scenario, modules.of(scenario))
        scenario = replace(scenario, sweep=axes)
    combinations = _combinations(scenario, modules, notes)
    variants = [scenario.with_settings(values) for values in combinations]
    coming = _run_all([(variant, modules.of(variant)) for variant in variants], jobs)
    results = list(progress(coming, len(variants)) if progress else coming)
    notes += extrapolation_notes(combinations, results, modules.of(variants[0]))
    excesses = map(over_budget, results, (variant.settings.budget for variant in variants))
    front = pareto_front(list(map(_objectives, results)))
    points = map(Point, combinations, results, front, excesses)
    return Sweep(scenario.name, list(points), list(dict.fromkeys(notes)))


def pareto_front(points: list[tuple[float, int]]) -> list[bool]:
    front, smallest = set(), math.inf
    for point in sorted(set(points)):
        if point[1] < smallest:
            front.add(point)
            smallest = point[1]
    return [point in front for point in points]


def _objectives(result: Result) -> tuple[float, int]:
    return result.step_seconds, result.peak_memory_bytes


class _Modules:
    """Each workload is read once, which standard input also requires."""

    def __init__(self, given: Module | None) -> None:
        self._given = given
        self._loaded: dict[tuple[str, int | None, int | None], Module] = {}

    def of(self, scenario: Scenario) -> Module:
        workload = scenario.settings.workload
        key = (workload.hlo, workload.replicas, workload.partitions)
        if key not in self._loaded:
            self._loaded[key] = load_workload(scenario, self._given)
        return self._loaded[key]


def _combinations(scenario: Scenario, modules: _Modules, notes: list[str]) -> list[dict[str, Any]]:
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
                scenario.with_settings(values | {key: 0}), key, modules, notes
            )
        ]
    return combinations


def _auto_values(scenario: Scenario, key: str, modules: _Modules, notes: list[str]) -> list[int]:
    name, _, option = key.partition(".")
    names = [each.name for each in scenario.passes]
    if name not in PASSES or PASSES[name].dial != option:
        dials = ", ".join(f"{each.name}.{each.dial}" for each in PASSES.values() if each.dial)
        raise SettingError(f"`{key}` cannot be `auto`. List its values, or sweep one of {dials}.")
    if name not in names:  # the pass is swept too, and off here
        return [0]
    place = names.index(name)
    module = run_passes(modules.of(scenario), scenario.passes[:place])
    values = scenario.passes[place].turning_points(module)
    if len(values) == 1:
        notes.append(f"All values of {key} give the same module, so it has a single point.")
    if len(values) <= MAX_AUTO_VALUES:
        return values
    notes.append(f"{key} changes the module at {len(values)} values, thinned to {MAX_AUTO_VALUES}.")
    step = (len(values) - 1) / (MAX_AUTO_VALUES - 1)
    return [values[round(number * step)] for number in range(MAX_AUTO_VALUES)]


def _run_all(tasks: list[tuple[Scenario, Module]], jobs: int) -> Iterator[Result]:
    if jobs == 1:
        yield from itertools.starmap(_run_point, tasks)
        return
    # A module travels as text: pickling its graph would overflow the stack.
    texts = {module: (str(module), module.source, tuple(module.notes)) for _, module in tasks}
    with ProcessPoolExecutor(min(jobs, len(tasks)), get_context("spawn")) as pool:
        try:
            yield from pool.map(_run_sent_point, [(each, texts[module]) for each, module in tasks])
        except BrokenProcessPool:
            raise SettingError(
                "a worker process died. In a script, call hlosim.sweep with jobs only under "
                '`if __name__ == "__main__":`. Otherwise it may have run out of memory.'
            ) from None


def _run_point(scenario: Scenario, module: Module) -> Result:
    return replace(run_scenario(scenario, module), timelines=[])


def _run_sent_point(task: tuple[Scenario, tuple[str, str, tuple[str, ...]]]) -> Result:
    return _run_point(task[0], _received_module(*task[1]))


@lru_cache(maxsize=1)
def _received_module(text: str, source: str, notes: tuple[str, ...]) -> Module:
    return replace(parse_module(text, source), notes=list(notes))
