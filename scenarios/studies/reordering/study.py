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
from hlosim.scenarios.studies.reordering.answer import LIMIT, Reordering
from hlosim.scenarios.studies.reordering.gains import SIMULATED_ONLY, TimedOrder, gain_of
from hlosim.scenarios.studies.sweeps import Point, pareto_front
from hlosim.scenarios.workloads.loading import Workloads
from hlosim.sim.reordering.bound import lower_bound_seconds
from hlosim.sim.reordering.orders import NotSearchedError, Order, OrderFinder
from hlosim.sim.result import Result
from hlosim.sim.simulation import schedule_step

_VISITS, _OTHER_VISITS = 6_000_000, 1_000_000
"""The effort for the budget and for each other limit. Two million take about a second."""
_SHARES = (1.3, 1, 0.8, 0.6, 0.4)
"""The other limits, as shares of what the compiler's order needs beyond the arguments."""
_THRESHOLDS = 8


@collector_paused()
def run_reordering(scenario: Scenario, module: Module | None = None) -> Reordering:
    workloads, notes = Workloads(module), list(scenario.notes)
    shared, job = task_of(scenario, workloads)
    module, job = job.after_compiler(shared.module)
    options = replace(job.options, compiler="xla") if job.compiled_by else job.options
    own = TimedOrder(schedule_step(module, job.hardware, options))
    budget = _in_amounts(scenario.settings.budget, own.result)
    budget_bytes = int(budget.limits().peak_memory_bytes)
    orders, not_searched = list[Order](), None
    try:
        finder = OrderFinder(own.step.module, own.step.costs, frees_synchronous=True)
        orders = _search(finder, own.result, budget_bytes)
    except NotSearchedError as error:
        not_searched = str(error)
    limits = {own: {"order": "compiler", LIMIT: None}} | _best_under_each(orders, own)
    results = [replace(timed.result, compiler_version=job.compiled_by) for timed in limits]
    front = pareto_front([(result.step_seconds, result.peak_memory_bytes) for result in results])
    points = [
        Point(settings, result, is_on_front, budget.exceeded_by(result), limits=budget.limits())
        for settings, result, is_on_front in zip(limits.values(), results, front, strict=True)
    ]
    if orders and (least := min(result.peak_memory_bytes for result in results)) > budget_bytes:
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
        lower_bound_seconds=min(lower_bound_seconds(x.step.module, x.step.costs) for x in limits),
        hardware=_hardware_word(scenario, own.result),
        not_searched=not_searched,
        thresholds=[] if not_searched else _thresholds(scenario, workloads),
    )


def _in_amounts(budget: Budget, own: Result) -> Budget:
    """A limit with a sign is relative to the compiler's order, and so is memory by default."""
    limits = budget.limits(own)
    peak = own.peak_memory_bytes if budget.peak_memory is None else limits.peak_memory_bytes
    seconds = None if budget.step_time is None else limits.step_seconds
    return budget.model_copy(update={"peak_memory": peak, "step_time": seconds})


def _hardware_word(scenario: Scenario, own: Result) -> str | None:
    written = scenario.written_hardware or own.hardware
    return written if isinstance(written, str) and not scenario.hardware_changes else None


def _search(finder: OrderFinder, own: Result, budget_bytes: int) -> list[Order]:
    """Go down from the compiler's peak until a limit is missed, and then up from it."""
    peak, arguments, usable = own.peak_memory_bytes, own.argument_bytes, own.usable_memory_bytes
    wanted = min(budget_bytes, usable) if arguments < usable else budget_bytes
    others = (int(arguments + share * (peak - arguments)) for share in _SHARES)
    limits = sorted({wanted, *(limit for limit in others if limit <= max(peak, usable))})

    def find(limit: int, start: Order | None) -> Order:
        visits = _VISITS if limit == wanted else _OTHER_VISITS
        return finder.find(limit, visits, limit < peak, start)

    orders = [first := find(peak, None)]
    for limit in (limit for limit in reversed(limits) if limit < peak):
        if limit == wanted or orders[-1].peak_bytes <= orders[-1].limit_bytes:
            orders.append(find(limit, orders[-1]))
    return orders + [find(limit, first) for limit in limits if limit > peak]


def _best_under_each(orders: list[Order], own: TimedOrder) -> dict[TimedOrder, dict[str, Any]]:
    """Keep the orders that no other beats in both time and memory, the roomiest first.

    Each goes with the tightest of the limits that it meets.
    """
    timed = [own, *(TimedOrder(own.step.with_module(order.module)) for order in orders)]
    by_place: dict[tuple[float, float], TimedOrder] = {}
    for order in timed:
        by_place.setdefault((order.result.step_seconds, order.result.peak_memory_bytes), order)
    places = sorted(by_place)
    limits = [order.limit_bytes for order in orders]
    return {
        by_place[place]: {
            "order": "searched",
            LIMIT: min((limit for limit in limits if limit >= place[1]), default=place[1]),
        }
        for place, is_on_front in zip(places, pareto_front(places), strict=True)
        if is_on_front and by_place[place] is not own
    }


def _thresholds(scenario: Scenario, workloads: Workloads) -> list[FinishedPoint]:
    """Simulate the trade-off that XLA itself offers, if the source is early enough to have it."""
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
