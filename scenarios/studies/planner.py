"""Searches hardware, chip counts, meshes and rematerialisation for a workload."""

import math
from collections.abc import Iterable
from dataclasses import replace

from hlosim.hlo.errors import SettingError
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.runs import run_each, task_of
from hlosim.scenarios.running.workers import Outcome
from hlosim.scenarios.settings.scenario import PlanSettings, Scenario
from hlosim.scenarios.studies.candidates import Candidate, candidates
from hlosim.scenarios.studies.plans import DEFAULT_TOKENS, Economics, Plan, Sensitivity
from hlosim.scenarios.studies.sweeps import Point, collect, pareto_front
from hlosim.scenarios.workloads.loading import Workloads
from hlosim.sim.hardware.files import with_changes
from hlosim.sim.result import Result

_BANDWIDTH_FACTORS = [0.25, 0.5, 1, 2, 4]
_NEAREST_TRIED = 4

Attempt = tuple[Candidate, Outcome]


def run_plan(scenario: Scenario, batch: Batch) -> Plan:
    if (settings := scenario.settings.plan) is None:
        raise SettingError(
            f"`{scenario.name}` has no `plan:`. Write a scenario with one, such as "
            "`plan: {hardware: [h100, v5p], chips: [64, 128]}`, or try `hlosim plan plan-70b`."
        )
    workloads, notes = Workloads(), list[str]()
    everything = candidates(scenario, settings, notes)
    tried = [each for each in everything if each.least_fullness <= 1]
    tried = tried or sorted(everything, key=lambda each: each.least_fullness)[:_NEAREST_TRIED]
    notes += _pruning_notes(everything, tried)
    attempts = _best_attempts(tried, workloads, batch, notes)
    sweep = collect(
        scenario.name,
        [each.settings for each, _ in attempts],
        [each.scenario for each, _ in attempts],
        [outcome for _, outcome in attempts],
        notes,
    )
    done = [each for each, outcome in attempts if isinstance(outcome, Result)]
    economics = [
        _economics(each, p.result, settings) for each, p in zip(done, sweep.points, strict=True)
    ]
    if not scenario.transformer:
        sweep.notes.append("MFU counts every FLOP that the module runs, recomputation included.")
    sweep = replace(sweep, points=_with_front(sweep.points, economics))
    plan = Plan(settings, sweep, economics, len(everything) - len(tried), [])
    return replace(plan, sensitivities=_sensitivities(plan, done, workloads, batch))


def _pruning_notes(everything: list[Candidate], tried: list[Candidate]) -> list[str]:
    """Name the clusters on which every candidate was pruned."""
    least: dict[str, float] = {}
    for each in everything:
        least[each.cluster] = min(each.least_fullness, least.get(each.cluster, math.inf))
    left = {each.cluster for each in tried}
    gone = [
        f"{name} (at least {fullness:.0%} of HBM)"
        for name, fullness in least.items()
        if name not in left
    ]
    return [f"Too small for any mesh: {', '.join(gone)}."] if gone else []


def _best_attempts(
    tried: list[Candidate], workloads: Workloads, batch: Batch, notes: list[str]
) -> list[Attempt]:
    """Run each candidate, with more accumulation until it fits, and keep its best attempt."""
    best: dict[int, Attempt] = {}
    todo = dict(enumerate(tried))
    while todo:
        outcomes = run_each([each.scenario for each in todo.values()], workloads, batch, notes)
        latest = dict(zip(todo, zip(todo.values(), outcomes, strict=True), strict=True))
        best |= {n: min(best.get(n, each), each, key=_shortfall) for n, each in latest.items()}
        to_beat = _fastest_that_fit(best.values())
        todo = {n: retry for n, each in latest.items() if (retry := _retry(*each, to_beat))}
    return list(best.values())


def _fastest_that_fit(attempts: Iterable[Attempt]) -> dict[str, float]:
    fastest: dict[str, float] = {}
    for candidate, result in attempts:
        if isinstance(result, Result) and result.fit == "fits":
            fastest[candidate.family] = min(
                result.step_seconds, fastest.get(candidate.family, math.inf)
            )
    return fastest


def _shortfall(attempt: Attempt) -> tuple[int, float]:
    if not isinstance(result := attempt[1], Result):
        return 3, 0
    if result.fit == "does not fit":
        return 2, result.peak_memory_bytes
    return result.fit == "tight", result.step_seconds


def _retry(candidate: Candidate, result: Outcome, to_beat: dict[str, float]) -> Candidate | None:
    if (
        not isinstance(result, Result)
        or result.fit == "fits"
        or result.argument_bytes >= result.usable_memory_bytes
    ):
        return None
    if result.step_seconds > to_beat.get(candidate.family, math.inf):
        return None
    room = result.usable_memory_bytes - result.argument_bytes
    return candidate.in_more_turns((result.peak_memory_bytes - result.argument_bytes) / room)


def _economics(candidate: Candidate, result: Result, plan: PlanSettings) -> Economics:
    hardware, spec, step = candidate.hardware, candidate.spec, result.step_seconds
    if not step:
        raise SettingError(f"{result.module} takes no time, so there is nothing to plan.")
    chips = candidate.settings["chips"] or math.ceil(result.devices / hardware.chip.devices)
    tokens = spec.tokens_per_step if spec else plan.tokens_per_step
    work_seconds = (plan.tokens or DEFAULT_TOKENS) / tokens * step if tokens else step
    chip_hours = chips * work_seconds / 3600
    prices = {name.lower(): price for name, price in plan.price_per_chip_hour.items()}
    price = prices.get(hardware.name.lower(), prices.get(hardware.preset or ""))
    flops = spec.model_flops if spec else result.flops * result.devices
    return Economics(
        chips,
        tokens / step if tokens else None,
        flops / (step * chips * hardware.chip.devices * hardware.chip.matmul.bf16),
        work_seconds if plan.tokens else None,
        work_seconds,
        chip_hours,
        None if price is None else price * chip_hours,
    )


def _with_front(points: list[Point], economics: list[Economics]) -> list[Point]:
    """Mark the Pareto front of time and cost. Unpriced points compete apart, by chip-hours."""
    front: dict[int, bool] = {}
    for is_priced in (True, False):
        objectives = {
            n: (
                each.work_seconds,
                each.cost or each.chip_hours,
            )
            for n, each in enumerate(economics)
            if (each.cost is not None) == is_priced and points[n].result.fit != "does not fit"
        }
        front |= dict(zip(objectives, pareto_front(list(objectives.values())), strict=True))
    return [
        replace(
            point,
            settings=point.settings | {"chips": economics[n].chips},
            pareto=front.get(n, False),
        )
        for n, point in enumerate(points)
    ]


def _sensitivities(
    plan: Plan, done: list[Candidate], workloads: Workloads, batch: Batch
) -> list[Sensitivity]:
    """Vary the links' bandwidth for the fastest point on each kind of hardware."""
    fastest = (
        plan.fastest_of(hardware=name)
        for name in dict.fromkeys(c.settings["hardware"] for c in done)
    )
    lines = [(n, links) for n in fastest if n is not None for links in ("interconnect", "network")]
    tasks = []
    for number, links in lines:
        shared, job = task_of(done[number].scenario, workloads)
        hardware = job.hardware or done[number].hardware
        for factor in _BANDWIDTH_FACTORS:
            changed = with_changes(
                hardware, {links: {"bandwidth": getattr(hardware, links).bandwidth * factor}}
            )
            tasks.append((shared, replace(job, hardware=changed)))
    outcomes, found = iter(batch.run(tasks, [])), []
    for number, links in lines:
        row = {
            f: each.step_seconds
            for f in _BANDWIDTH_FACTORS
            if isinstance(each := next(outcomes), Result)
        }
        found.append(Sensitivity(number, links, list(row), list(row.values())))
    return found
