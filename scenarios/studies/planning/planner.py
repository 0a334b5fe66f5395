"""Makes a capacity plan: searches each cluster, and works out what its points cost."""

import math
from dataclasses import replace

from hlosim.hlo.ir import Module
from hlosim.hlo.support.errors import HlosimError, SettingError
from hlosim.scenarios.compilers.process import progress
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.jobs import Failure
from hlosim.scenarios.running.runs import run_each, task_of
from hlosim.scenarios.running.workers import Outcome
from hlosim.scenarios.settings.scenario import PlanSettings, Scenario
from hlosim.scenarios.settings.writing import scenario_content
from hlosim.scenarios.studies.planning.candidates import Candidate, check_count, deployments
from hlosim.scenarios.studies.planning.groups import Attempt, MeshGroup, mesh_groups
from hlosim.scenarios.studies.planning.plans import (
    DEFAULT_TOKENS,
    Economics,
    MeshForecast,
    Plan,
    Sensitivity,
)
from hlosim.scenarios.studies.planning.search import PlanSearch
from hlosim.scenarios.studies.planning.shortfalls import ruled_out
from hlosim.scenarios.studies.planning.surrogate import Prediction
from hlosim.scenarios.studies.sweeps import Point, Sweep, collect, pareto_front, ranking_notes
from hlosim.scenarios.workloads.loading import Workloads
from hlosim.scenarios.workloads.tokens import token_factors
from hlosim.sim.analysis.utilisation import mfu
from hlosim.sim.hardware.files import with_changes
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.result import Result

_BANDWIDTH_FACTORS = [0.25, 0.5, 1, 2, 4]
_MANY_GROUPS = 8
"""A search of this many mesh groups takes far longer than starting its workers."""
_UTILISATION = (
    "Hardware utilisation counts every FLOP that runs, needed or not, so it does not rank points."
)


def run_plan(
    scenario: Scenario, batch: Batch, module: Module | None = None, vary_bandwidth: bool = True
) -> Plan:
    """Search as the scenario's `plan:` says. `module`, if given, stands for the workload's file.

    Varying the bandwidth takes up to eight more simulations for each hardware.
    """
    if (settings := scenario.settings.plan) is None:
        raise SettingError(
            f"`{scenario.name}` has no `plan:`. Write a scenario with one, such as "
            "`plan: {hardware: [h100, v5p], chips: [64, 128]}`, or try `hlosim plan plan-70b`."
        )
    workloads, notes = Workloads(module), list[str]()
    groups = _all_groups(scenario, settings, notes)

    def simulate(candidates: list[Candidate]) -> list[Outcome]:
        scenarios = [candidate.scenario for candidate in candidates]
        if not scenario.transformer:
            for point in scenarios:
                token_factors(point)  # a misspelt name is refused before the first compile
            return run_each(scenarios, workloads, batch, [])
        return batch.attempt([task_of(point, workloads) for point in scenarios], [])

    search = PlanSearch(groups, simulate, settings.thorough)
    if scenario.settings.workload.jax:
        notice = f"This plan takes {len(groups)} compiles, less those in the cache."
        progress.info(notice, extra={"is_notice": True})
    elif any(group.deployment.scenario.settings.compiler == "xla" for group in groups):
        progress.info(_compiles_text(*search.expected_simulations()), extra={"is_notice": True})
    if scenario.transformer and sum(group.is_required for group in groups) >= _MANY_GROUPS:
        batch.workers.expect_long_search()
    search.run()
    attempts = [attempt for group in groups for attempt in group.kept()]
    attempts += _tight_leaders(groups, {candidate for candidate, _ in attempts})
    if all(isinstance(outcome, Failure) for _, outcome in attempts):
        raise HlosimError(
            next(outcome.message for _, outcome in attempts if isinstance(outcome, Failure))
        )
    if batch.journal:
        notes += batch.journal.notes(batch.journal.claimed)
    if any(isinstance(outcome, Result) and not outcome.model_flops for _, outcome in attempts):
        notes.append(_UTILISATION)
    sweep = collect(
        scenario.name,
        [candidate.settings for candidate, _ in attempts],
        [candidate.scenario for candidate, _ in attempts],
        [outcome for _, outcome in attempts],
        notes,
        workloads,
    )
    if scenario.settings.workload.jax or not sweep.compares_like_with_like:
        sweep.notes.extend(ranking_notes(sweep))
    done = [candidate for candidate, outcome in attempts if isinstance(outcome, Result)]
    economics = [
        _economics(candidate, p.result, settings)
        for candidate, p in zip(done, sweep.points, strict=True)
    ]
    plan = Plan(
        settings,
        replace(sweep, points=_with_front(sweep, economics)),
        economics,
        [scenario_content(candidate.scenario) for candidate in done],
        search.effort(),
        ruled_out(groups),
        [
            _mesh_forecast(prediction)
            for prediction in search.forecasts()
            if prediction.seconds <= prediction.candidate.deployment.limits.step_seconds
        ],
    )
    if not vary_bandwidth:
        return plan
    return replace(plan, sensitivities=bandwidth_sensitivities(plan, done, workloads, batch))


def _all_groups(scenario: Scenario, settings: PlanSettings, notes: list[str]) -> list[MeshGroup]:
    found: list[MeshGroup] = []
    for deployment in deployments(scenario, settings, notes):
        found += mesh_groups(deployment, notes)
        check_count(len(found))
    if not found:
        raise SettingError(f"the plan has no point to try. {notes[-1]}")
    return found


def _tight_leaders(groups: list[MeshGroup], kept: set[Candidate]) -> list[Attempt]:
    """Find each deployment's fastest point, if it is tight and `kept` chose one that fits."""
    runnable = (
        run
        for group in groups
        for run in group.results
        if group.deployment.fit_of(run[1]) != "does not fit"
    )
    slowest_first = sorted(runnable, key=lambda x: (-x[1].step_seconds, x[0] in kept))
    leaders = {candidate.deployment: (candidate, result) for candidate, result in slowest_first}
    return [x for x in leaders.values() if x[1].fit == "tight" and x[0] not in kept]


def _mesh_forecast(prediction: Prediction) -> MeshForecast:
    spec, deployment = prediction.candidate.spec, prediction.candidate.deployment
    assert spec
    return MeshForecast(
        deployment.hardware_name,
        deployment.settings["chips"],
        spec.grid.sizes,
        prediction.seconds,
        mfu(spec.model_flops, prediction.seconds, spec.grid.devices, deployment.hardware.chip),
    )


def _compiles_text(fewest: int, most: int | None) -> str:
    count = f"at least {fewest:,}" if most is None else f"about {fewest:,} to {most:,}"
    return (
        f"With the real compiler this plan takes {count} compiles, less those in the cache. "
        "For fewer, plan with the estimate, and run the scenario that it prints with "
        "--compiler xla."
    )


def _economics(candidate: Candidate, result: Result, plan: PlanSettings) -> Economics:
    hardware, step = candidate.deployment.hardware, result.step_seconds
    if not step:
        raise SettingError(f"{result.module} takes no time, so there is nothing to plan.")
    chips = candidate.settings["chips"] or math.ceil(result.devices / hardware.chip.devices)
    tokens = result.tokens_per_step
    steps = (plan.tokens or DEFAULT_TOKENS) / tokens if tokens else 1
    work_seconds = steps * step / plan.goodput
    chip_hours = chips * work_seconds / 3600
    prices = {name.lower(): price for name, price in plan.price_per_chip_hour.items()}
    price = prices.get(hardware.name.lower(), prices.get(hardware.preset or ""))
    return Economics(
        chips,
        tokens / step if tokens else None,
        result.mfu or 0,
        work_seconds if plan.tokens and tokens else None,
        work_seconds,
        chip_hours,
        None if price is None else price * chip_hours,
    )


def _with_front(sweep: Sweep, economics: list[Economics]) -> list[Point]:
    """Mark the Pareto front of time and cost. Unpriced points compete apart, by chip-hours."""
    points, front = sweep.points, dict[int, bool]()
    for is_priced in (True, False) if sweep.compares_like_with_like else ():
        objectives = {
            n: (figures.work_seconds, figures.cost or figures.chip_hours)
            for n, figures in enumerate(economics)
            if (figures.cost is not None) == is_priced
            and points[n].result.fit != "does not fit"
            and not points[n].over_budget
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


def bandwidth_sensitivities(
    plan: Plan, done: list[Candidate], workloads: Workloads, batch: Batch
) -> list[Sensitivity]:
    """Vary the links' bandwidth for the fastest point on each kind of hardware."""
    fastest = (
        plan.fastest_of(hardware=name)
        for name in dict.fromkeys(c.settings["hardware"] for c in done)
    )
    lines = [(n, links) for n in fastest if n is not None for links in ("interconnect", "network")]
    tasks = {}
    for number, links in lines:
        shared, job = task_of(done[number].scenario, workloads)
        hardware = job.hardware or done[number].deployment.hardware
        if links == "network" and _is_one_domain(hardware, plan.economics[number].chips):
            continue
        for factor in _BANDWIDTH_FACTORS:
            if factor != 1:
                bandwidth = getattr(hardware, links).bandwidth * factor
                changed = with_changes(hardware, {links: {"bandwidth": bandwidth}})
                tasks[number, links, factor] = (shared, replace(job, hardware=changed))
    outcomes = dict(zip(tasks, batch.attempt(list(tasks.values()), []), strict=True))
    found = []
    for number, links in lines:
        own = plan.points[number].result
        row = {
            factor: outcome.step_seconds
            for factor in _BANDWIDTH_FACTORS
            if isinstance(outcome := outcomes.get((number, links, factor), own), Result)
        }
        found.append(Sensitivity(number, links, list(row), list(row.values())))
    return found


def _is_one_domain(hardware: Hardware, chips: int) -> bool:
    """Say whether the chips are surely in one slice, so that none uses the network."""
    is_slice = hardware.chip.kind == "tpu" and (hardware.slices or 1) == 1
    return is_slice and chips <= hardware.interconnect.max_chips
