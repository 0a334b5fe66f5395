"""The best orders of a module under several limits on memory, beside the compiler's own."""

from dataclasses import replace
from typing import Any

from hlosim.hlo.ir import Module
from hlosim.hlo.passes.all_gather_cse import AllGatherCse
from hlosim.hlo.support.gc import collector_paused
from hlosim.hlo.support.units import bytes_text
from hlosim.scenarios.running.runs import task_of
from hlosim.scenarios.settings.budgets import Budget
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.studies.compiled_points import FinishedPoint, finished_points
from hlosim.scenarios.studies.default_sweeps import THRESHOLD
from hlosim.scenarios.studies.reordering.answer import LIMIT, UNROLLED, Reordering, room_bytes
from hlosim.scenarios.studies.reordering.gains import SIMULATED_ONLY, TimedOrder, gain_of
from hlosim.scenarios.studies.sweeps import Point, pareto_front
from hlosim.scenarios.workloads.loading import Workloads
from hlosim.schedules.ordering.search.unrolling import unrolled_by_two
from hlosim.sim.reordering.bound import lower_bound_seconds
from hlosim.sim.reordering.orders import NotSearchedError, Order, OrderFinder
from hlosim.sim.result import Result
from hlosim.sim.simulation import schedule_step

_VISITS, _OTHER_VISITS = 5_000_000, 1_000_000
"""How many nodes the search may visit, for the budget and for each other limit on memory.

Two million visits take about a second.
"""
_LIMIT_SHARES = (1.3, 1, 0.8, 0.6, 0.4)
"""The other limits, as shares of what the compiler's order needs beyond the arguments."""
_UNROLLING_PAYS = 0.99
"""Unrolling needs an edit to the program, so its time must be under this share of the best."""
_THRESHOLDS = 8
"""The most values of XLA's CSE threshold that are simulated for comparison."""


@collector_paused()
def run_reordering(scenario: Scenario, module: Module | None = None) -> Reordering:
    workloads, notes = Workloads(module), list(scenario.notes)
    shared, job = task_of(scenario, workloads)
    module, job = job.after_compiler(shared.module)
    options = replace(job.options, compiler="xla") if job.compiled_by else job.options
    own = TimedOrder(schedule_step(module, job.hardware, options))
    budget = _absolute_budget(scenario.settings.budget, own.result)
    budget_bytes = int(budget.limits().peak_memory_bytes)
    others, not_searched = dict[TimedOrder, dict[str, Any]](), None
    try:
        searched = _best_under_each(_search(own, budget_bytes), own, budget_bytes)
        others = _unrolled(own, list(searched), budget_bytes) | searched
    except NotSearchedError as error:
        not_searched = str(error)
    limits = {own: {"order": "compiler", LIMIT: None}} | others
    results = [replace(timed.result, compiler_version=job.compiled_by) for timed in limits]
    front = pareto_front([(result.step_seconds, result.peak_memory_bytes) for result in results])
    points = [
        Point(settings, result, is_on_front, budget.exceeded_by(result), limits=budget.limits())
        for settings, result, is_on_front in zip(limits.values(), results, front, strict=True)
    ]
    if (
        not not_searched
        and (least := min(result.peak_memory_bytes for result in results)) > budget_bytes
    ):
        notes.append(
            f"No order that was found meets the budget of {bytes_text(budget_bytes)}. The least "
            f"memory that was found is {bytes_text(least)}."
        )
    notes += [f"There is only the bound, since {not_searched}."] if not_searched else []
    notes += [SIMULATED_ONLY] if points[1:] else []
    return Reordering(
        scenario.name,
        points,
        notes,
        failures=[],
        finished=finished_points(scenario, notes),
        modules=[timed.step.module for timed in limits],
        gains=[None if timed is own else gain_of(own, timed) for timed in limits],
        lower_bound_seconds=min(map(_bound_seconds, limits)),
        hardware=_hardware_name(scenario, own.result),
        not_searched=not_searched,
        thresholds=[] if not_searched else _thresholds(scenario, workloads),
    )


def _bound_seconds(timed: TimedOrder) -> float:
    """The bound is of kernels at their usual speed, which a lucky run with jitter can beat."""
    step = timed.step
    bound = lower_bound_seconds(step.module, step.costs)
    return min(bound, timed.result.step_seconds) if step.hardware.jitter else bound


def _absolute_budget(budget: Budget, own: Result) -> Budget:
    """Resolve limits like `+5%` against the compiler's order, whose peak is the default limit."""
    limits = budget.limits(own)
    peak = own.peak_memory_bytes if budget.peak_memory is None else limits.peak_memory_bytes
    seconds = None if budget.step_time is None else limits.step_seconds
    return budget.model_copy(update={"peak_memory": peak, "step_time": seconds})


def _hardware_name(scenario: Scenario, own: Result) -> str | None:
    """Give the hardware as one `--hardware` value, or None if no such value describes it."""
    written = scenario.written_hardware or own.hardware
    return written if isinstance(written, str) and not scenario.hardware_changes else None


def _target_bytes(own: Result, budget_bytes: int) -> int:
    """Aim below the budget if the chip has less room than that."""
    room = room_bytes(own)
    return min(budget_bytes, room) if own.argument_bytes < room else budget_bytes


def _search(timed: TimedOrder, budget_bytes: int) -> list[Order]:
    """Go down from the compiler's peak until a limit is missed, and then up from it."""
    own = timed.result
    finder = OrderFinder(timed.step.module, timed.step.costs, frees_synchronous=True)
    peak, arguments, usable = own.peak_memory_bytes, own.argument_bytes, own.usable_memory_bytes
    wanted = _target_bytes(own, budget_bytes)
    others = (int(arguments + share * (peak - arguments)) for share in _LIMIT_SHARES)
    limits = sorted({wanted, *(limit for limit in others if limit <= max(peak, usable))})

    def find(limit: int, start: Order | None) -> Order:
        visits = _VISITS if limit == wanted else _OTHER_VISITS
        return finder.find(limit, visits, may_slow=limit < peak, start=start)

    orders = [first := find(peak, None)]
    for limit in (limit for limit in reversed(limits) if limit < peak):
        if limit == wanted or orders[-1].peak_bytes <= orders[-1].limit_bytes:
            orders.append(find(limit, orders[-1]))
    return orders + [find(limit, first) for limit in limits if limit > peak]


def _best_under_each(
    orders: list[Order], own: TimedOrder, budget_bytes: int
) -> dict[TimedOrder, dict[str, Any]]:
    """Keep the fastest order under each limit, the highest first, unless it is the compiler's.

    The least memory that was found is a limit too, if it is far from the others or over budget.
    """
    timed = [own, *(TimedOrder(own.step.with_module(order.module)) for order in orders)]
    least = min(order.result.peak_memory_bytes for order in timed)
    limits, best = {order.limit_bytes for order in orders if order.limit_bytes >= least}, {}
    if least > budget_bytes or least < 0.95 * min(limits):
        limits.add(least)
    for limit in sorted(limits, reverse=True):
        within = (order for order in timed if order.result.peak_memory_bytes <= limit)
        fastest = min(within, key=lambda x: (x.result.step_seconds, x.result.peak_memory_bytes))
        best[fastest] = {"order": "searched", LIMIT: limit}
    return {order: settings for order, settings in best.items() if order is not own}


def _unrolled(
    own: TimedOrder, others: list[TimedOrder], budget_bytes: int
) -> dict[TimedOrder, dict[str, Any]]:
    """Search with two iterations in each loop's body, and keep the order if that pays."""
    step, limit = own.step, _target_bytes(own.result, budget_bytes)
    within = [x.result.step_seconds for x in (own, *others) if x.result.peak_memory_bytes <= limit]
    if not within or not (module := unrolled_by_two(step.module)):
        return {}
    finder = OrderFinder(step.module, step.costs, frees_synchronous=True, unrolled=module)
    order = finder.find(limit, _VISITS, may_slow=limit < own.result.peak_memory_bytes)
    timed = TimedOrder(step.with_module(order.module))
    pays = order.peak_bytes <= limit and timed.result.step_seconds < _UNROLLING_PAYS * min(within)
    return {timed: {"order": UNROLLED, LIMIT: limit}} if pays else {}


def _thresholds(scenario: Scenario, workloads: Workloads) -> list[FinishedPoint]:
    """Simulate the trade-off that XLA itself offers, unless the module is already scheduled."""
    shared, job = task_of(scenario.with_settings({THRESHOLD: 0}), workloads)
    if shared.module.is_scheduled:
        return []
    values = AllGatherCse().turning_points(shared.module)
    picked = {values[n * (len(values) - 1) // (_THRESHOLDS - 1)] for n in range(_THRESHOLDS)}
    points = []
    for value in sorted(picked) if values[1:] else ():
        shared, job = task_of(scenario.with_settings({THRESHOLD: value}), workloads)
        result = replace(job.run(shared.module), timelines=[], links=[])
        points.append(FinishedPoint({THRESHOLD: value}, result))
    return points
