"""A scenario simulated at every combination of its swept settings."""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from hlosim.hlo.ir import Module
from hlosim.hlo.passes import PASSES, run_passes
from hlosim.hlo.passes.flatten_control_flow import FlattenControlFlow
from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.models.architecture import Architecture
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.jobs import Failure
from hlosim.scenarios.running.runs import run_each, task_of
from hlosim.scenarios.running.workers import Outcome
from hlosim.scenarios.settings.budgets import Limits
from hlosim.scenarios.settings.options import full_key
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.settings.sources import MAX_POINTS
from hlosim.scenarios.studies.compiled_points import FinishedPoint, finished_points
from hlosim.scenarios.studies.default_sweeps import default_sweep
from hlosim.scenarios.studies.extrapolation import extrapolation_notes
from hlosim.scenarios.studies.how import How
from hlosim.scenarios.studies.real_changes import how_to_get
from hlosim.scenarios.studies.unequal_work import unequal_work_keys
from hlosim.scenarios.workloads.loading import Workloads
from hlosim.scenarios.workloads.tokens import token_factors, with_tokens
from hlosim.sim.answers import Answer
from hlosim.sim.result import RESULT_FORMAT, Result
from hlosim.sim.verdicts import Judgement, judge

MAX_AUTO_VALUES = 32

# Sweeping one of these changes what a step computes, in a way that tokens do not measure.
_CHANGES_THE_WORK = (
    FlattenControlFlow.name,
    "workload.trip_counts",
    "workload.branches",
    *(f"workload.transformer.{key}" for key in (*Architecture.model_fields, "task")),
)
# With these, only the user knows whether the points do the same work.
_MAY_CHANGE_THE_WORK = (
    "workload.hlo",
    "workload.jax",
    "workload.arguments",
    "workload.replicas",
    "workload.partitions",
)


@dataclass(frozen=True)
class Point:
    """One combination of the swept settings, with its result."""

    settings: dict[str, Any]
    result: Result
    pareto: bool
    """Whether no other point is at least as fast and as small, and better in one of the two."""
    over_budget: list[str]
    limits: Limits = field(default_factory=Limits)

    @property
    def tokens_per_step(self) -> int | None:
        return self.result.tokens_per_step

    @property
    def tokens_per_second(self) -> float | None:
        return self.tokens_per_step / self.result.step_seconds if self.tokens_per_step else None


@dataclass(frozen=True, repr=False)
class Sweep(Answer):
    """The points of a sweep, and the choice among them."""

    name: str
    points: list[Point]
    notes: list[str]
    failures: list[tuple[dict[str, Any], str]]
    """The settings of each point that has no result, and why."""
    finished: Sequence[FinishedPoint] = field(default=(), kw_only=True)
    """Results of compiled modules that the scenario supplies for some points."""
    unequal_keys: Sequence[str] = field(default=(), kw_only=True)
    """The keys that were seen to change the work of a function, by an amount that nothing says."""
    route: How | None = field(default=None, kw_only=True)
    """How a real job gets the recommended point, if the search says that."""

    @property
    def keys(self) -> list[str]:
        return list(self.points[0].settings)

    @property
    def work_changing_keys(self) -> list[str]:
        """The swept settings that make the points different programs."""
        return [*_keys_among(self.keys, _CHANGES_THE_WORK), *self.unequal_keys]

    @property
    def compares_like_with_like(self) -> bool:
        """Whether the points do the same work, without which the fastest one is no advice."""
        return not self.work_changing_keys

    @cached_property
    def ranks_by_tokens(self) -> bool:
        """Whether steps differ in their tokens, so that speed is tokens per second."""
        tokens = {point.tokens_per_step for point in self.points}
        return len(tokens) > 1 and None not in tokens

    def work_seconds(self, number: int) -> float:
        """Give a point's time for an equal amount of work: a token, or else a step."""
        point = self.points[number]
        tokens = point.tokens_per_step if self.ranks_by_tokens else None
        return point.result.step_seconds / (tokens or 1)

    @cached_property
    def baseline(self) -> int:
        """The point that the others are judged against: the first that is ranked."""
        return next(n for n in range(len(self.points)) if not self.is_superseded(n))

    def judgement(self, number: int) -> Judgement:
        """Judge a point against the baseline, by the speed that ranks them."""
        old, new = self.work_seconds(self.baseline), self.work_seconds(number)
        before, after = self.points[self.baseline].result, self.points[number].result
        return judge(before, after, speedup=old / new if old and new else None)

    def _judged(self, number: int | None) -> dict[str, Any]:
        if number is None or not self.compares_like_with_like:
            return {}
        return self.judgement(number).to_dict()

    @property
    def nearest_to_budget(self) -> int | None:
        """The point that comes nearest to its budget, if none that could be chosen is within it."""
        ranked = [n for n in range(len(self.points)) if not self.is_superseded(n)]
        numbers = [n for n in ranked if self.points[n].result.fit != "does not fit"] or ranked
        if not all(self.points[n].over_budget for n in numbers):
            return None
        return min(numbers, key=lambda n: self.points[n].limits.fullness(self.points[n].result))

    @property
    def recommended(self) -> int | None:
        if not self.compares_like_with_like:
            return None
        return self.best(self.work_seconds, lambda n: not self.is_superseded(n))

    def is_superseded(self, number: int) -> bool:
        """Say whether a point is an estimate in a sweep that also runs the real compiler.

        Such a point is never recommended, however fast it looks.
        """
        return self._has_both_compilers and self.points[number].result.compiler == "estimate"

    @cached_property
    def _has_both_compilers(self) -> bool:
        return "compiler" in self.keys and any(p.result.compiler == "xla" for p in self.points)

    def best(
        self, rank: Callable[[int], Any], qualifies: Callable[[int], bool] = lambda _: True
    ) -> int | None:
        """Choose the point of lowest rank that fits, or else the tight one of lowest rank.

        Points go by their numbers, and one that is over its budget is never chosen. Of equals, the
        one with the smallest peak memory wins.
        """
        within = [n for n, point in enumerate(self.points) if not point.over_budget]
        for fit in ("fits", "tight"):
            if numbers := [n for n in within if self.points[n].result.fit == fit and qualifies(n)]:
                return min(
                    numbers, key=lambda n: (rank(n), self.points[n].result.peak_memory_bytes)
                )
        return None

    def __repr__(self) -> str:
        return f"<Sweep of {self.name!r}: {len(self.points):,} points>"

    def to_dict(self) -> dict[str, Any]:
        """Give the object that `hlosim sweep --json` prints."""
        how = {
            "how": self.route and self.route.text,
            "how_parts": self.route and self.route.to_list(),
        }
        return {
            "format": RESULT_FORMAT,
            "name": self.name,
            "points": [
                {
                    **point.result.to_dict(),
                    "settings": point.settings,
                    "pareto": point.pareto,
                    "over_budget": point.over_budget,
                    **self._judged(number),
                    **(
                        {"tokens_per_second": point.tokens_per_second}
                        if point.tokens_per_step
                        else {}
                    ),
                }
                for number, point in enumerate(self.points)
            ],
            "finished": [x.result.to_dict() | {"settings": x.settings} for x in self.finished],
            "recommended": self.recommended,
            **self._judged(self.recommended),
            **(how if self.route or self.recommended is None else {}),
            "notes": self.notes,
            "failures": [{"settings": each, "error": error} for each, error in self.failures],
        }


def run_sweep(scenario: Scenario, batch: Batch, module: Module | None = None) -> Sweep:
    """Run a scenario's sweep, or else the one that suits it. `module` stands for its file."""
    workloads, notes = Workloads(module), list[str]()
    if not scenario.sweep:
        scenario, notes = default_sweep(scenario, workloads)
    if given := scenario.given_parts(scenario.sweep):
        notes.append(f"At every point, what was given for {', '.join(given)} overrides the sweep.")
    combinations = _combinations(scenario, workloads, notes)
    variants = [scenario.with_settings(values) for values in combinations]
    for variant in variants:
        token_factors(variant)  # a misspelt name is refused before the first compile
    outcomes = run_each(variants, workloads, batch, notes)
    while halves := _halves_at_budget(scenario, combinations, outcomes, workloads):
        more = [scenario.with_settings(values) for values in halves.values()]
        found = batch.attempt([task_of(variant, workloads) for variant in more], [])
        for place, variant, outcome in reversed(list(zip(halves, more, found, strict=True))):
            combinations.insert(place, halves[place])
            variants.insert(place, variant)
            outcomes.insert(place, outcome)
    settings = list(map(_with_typed_flags, combinations, variants))
    sweep = collect(scenario.name, settings, variants, outcomes, notes, workloads)
    sweep = replace(sweep, finished=finished_points(scenario, sweep.notes))
    if _keys_among(sweep.keys, [FlattenControlFlow.name]):
        timed = [(point.settings, point.result) for point in sweep.points]
        sweep.notes.extend(extrapolation_notes(timed, workloads.module(variants[0])))
    sweep.notes.extend(ranking_notes(sweep))
    if sweep.recommended is None:
        return sweep
    best = sweep.points[sweep.recommended].settings
    return replace(sweep, route=how_to_get(variants[settings.index(best)], best, workloads))


def collect(
    name: str,
    settings: list[dict[str, Any]],
    variants: list[Scenario],
    outcomes: list[Outcome],
    notes: list[str],
    workloads: Workloads | None = None,
) -> Sweep:
    """Make a sweep from the settings, the scenario and the outcome of each point.

    Given the points' `workloads`, it also checks that they do the work that they are said to.
    """
    results = {n: each for n, each in enumerate(outcomes) if isinstance(each, Result)}
    runs = [(settings[n], variants[n], result) for n, result in results.items()]
    unequal = unequal_work_keys(runs, workloads) if workloads else []
    plan = variants[0].settings.plan
    # One number of tokens cannot be right for steps that differ.
    if not unequal or (plan and isinstance(plan.tokens_per_step, tuple)):
        results = {n: with_tokens(result, variants[n]) for n, result in results.items()}
    points = [
        Point(
            settings[n],
            result,
            pareto=False,
            over_budget=variants[n].settings.budget.exceeded_by(result),
            limits=variants[n].settings.budget.limits(),
        )
        for n, result in results.items()
    ]
    failures = [
        (settings[n], each.message) for n, each in enumerate(outcomes) if isinstance(each, Failure)
    ]
    sweep = Sweep(name, points, list(dict.fromkeys(notes)), failures, unequal_keys=unequal)
    places = {
        n: (sweep.work_seconds(n), point.result.peak_memory_bytes)
        for n, point in enumerate(points)
        if not sweep.is_superseded(n)
    }
    front = dict(zip(places, pareto_front(list(places.values())), strict=True))
    marked = [replace(point, pareto=front.get(n, False)) for n, point in enumerate(points)]
    return replace(sweep, points=marked)


def pareto_front(points: list[tuple[float, float]]) -> list[bool]:
    front, smallest = set(), math.inf
    for point in sorted(set(points)):
        if point[1] < smallest:
            front.add(point)
            smallest = point[1]
    return [point in front for point in points]


def _with_typed_flags(settings: dict[str, Any], variant: Scenario) -> dict[str, Any]:
    """Give swept flags the values that the compiler gets, such as a whole number for `1e9`."""
    typed = {f"flags.{name}": value for name, value in variant.settings.flags.items()}
    return {key: typed.get(key, value) for key, value in settings.items()}


def _keys_among(keys: list[str], wholes: Iterable[str]) -> list[str]:
    starts = tuple(f"{whole}." for whole in wholes)
    return [key for key in keys if f"{full_key(key)}.".startswith(starts)]


def ranking_notes(sweep: Sweep) -> list[str]:
    if keys := sweep.unequal_keys:
        return [
            f"The value of {', '.join(keys)} changes the work that a step does, and nothing says "
            "by how much. Say it in `plan.tokens_per_step`, as numbers and arguments to multiply, "
            "such as [batch, 256]. `devices` may be one of them."
        ]
    if keys := sweep.work_changing_keys:
        return [
            f"Sweeping {', '.join(keys)} changes the work that a step does, so no point is "
            "recommended."
        ]
    if any(map(sweep.is_superseded, range(len(sweep.points)))):
        return ["The estimate's points are for comparison. Only the real compiler's are ranked."]
    if sweep.ranks_by_tokens:
        return ["The steps differ in their tokens, so points are ranked by tokens per second."]
    if keys := _keys_among(sweep.keys, _MAY_CHANGE_THE_WORK):
        return [
            f"Points are ranked by step time, which assumes that each value of {', '.join(keys)} "
            "does the same work in a step."
        ]
    return []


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
        count = len(combinations)
        combinations = [
            values | {key: value}
            for values in combinations
            for value in _auto_values(
                scenario.with_settings(values | {key: 0}), key, workloads, notes
            )
        ]
        if len(combinations) == count:
            notes.append(f"All values of {key} give the same module, so it has a single point.")
    return combinations


def _halves_at_budget(
    scenario: Scenario, tried: list[dict[str, Any]], outcomes: list[Outcome], workloads: Workloads
) -> dict[int, dict[str, Any]]:
    """Bisect a thinned `auto` axis where the budget ends. Give each new point by its place."""
    halves = {}
    for key in [key for key, axis in scenario.sweep.items() if axis == "auto"][-1:]:
        for place, (low, high) in enumerate(itertools.pairwise(tried), 1):
            ends = [end for end in outcomes[place - 1 : place + 1] if isinstance(end, Result)]
            if len(ends) < 2 or low | {key: high[key]} != high:
                continue
            variant = scenario.with_settings(low)
            if len({bool(variant.settings.budget.exceeded_by(end)) for end in ends}) == 2:
                values = _turning_points(variant, key, workloads)
                if between := [value for value in values if low[key] < value < high[key]]:
                    halves[place] = low | {key: between[len(between) // 2]}
    return halves


def _turning_points(scenario: Scenario, key: str, workloads: Workloads) -> list[int]:
    name, _, option = key.partition(".")
    names = [hlo_pass.name for hlo_pass in scenario.passes]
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
    return scenario.passes[place].turning_points(module)


def _auto_values(scenario: Scenario, key: str, workloads: Workloads, notes: list[str]) -> list[int]:
    values = _turning_points(scenario, key, workloads)
    if len(values) <= MAX_AUTO_VALUES:
        return values
    notes.append(f"{key} changes the module at {len(values)} values, thinned to {MAX_AUTO_VALUES}.")
    step = (len(values) - 1) / (MAX_AUTO_VALUES - 1)
    return [values[round(number * step)] for number in range(MAX_AUTO_VALUES)]
