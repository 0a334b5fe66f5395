"""A step time that no order of a module's kernels and collectives can beat.

It forgets what depends on what. Every transfer runs beside the kind of kernel that it slows least,
for as long as such kernels last. Each loop that nothing is in flight across is bounded apart from
the rest, so moving work between iterations could beat it, and so could other collectives.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.optimize import linprog

from hlosim.hlo.ir import Module
from hlosim.schedules.ordering.search.costs import TransferTime
from hlosim.sim.costs.model import CostModel
from hlosim.sim.lowering.program import lower
from hlosim.sim.lowering.steps import (
    PICOSECONDS,
    Await,
    Choose,
    Communicate,
    Compute,
    Repeat,
    Step,
)
from hlosim.sim.network.traffic import Traffic
from hlosim.sim.reordering.search_costs import transfer_time

_ROUNDING = 1e-7
"""The engine counts whole picoseconds, and the solver has a tolerance."""


@dataclass
class _PooledWork:
    """Work that may overlap in any way. It is that of device 0, which a step cannot end before."""

    picoseconds: Counter[str] = field(default_factory=Counter)
    transfers: Counter[Communicate] = field(default_factory=Counter)
    apart_seconds: float = 0


def lower_bound_seconds(module: Module, costs: CostModel) -> float:
    return _bound(lower(module, costs).steps, costs) * (1 - _ROUNDING)


def _bound(steps: Sequence[Step], costs: CostModel) -> float:
    pool = _PooledWork()
    _add(steps, 1, pool, costs, is_sealed=True)
    work = [pool.picoseconds[kind] / PICOSECONDS for kind in ("memory", "arithmetic", "neither")]
    lanes = _lanes(pool.transfers, costs)
    if costs.cluster.hardware.interconnect.channels > 1:
        # Only transfers of one kind among the same devices are sure to queue.
        busiest = (sum(time.seconds for time in times) for times in lanes.values())
        return pool.apart_seconds + max([sum(work), *busiest])
    return pool.apart_seconds + _one_at_a_time(work, [x for times in lanes.values() for x in times])


def _add(
    steps: Sequence[Step], runs: int, pool: _PooledWork, costs: CostModel, is_sealed: bool
) -> None:
    flying: set[object] = set()
    for step in steps:
        if isinstance(step, Compute):
            pool.picoseconds["memory"] += runs * step.memory_bound
            pool.picoseconds["arithmetic"] += runs * step.arithmetic_bound
            rest = step.picoseconds - step.memory_bound - step.arithmetic_bound
            pool.picoseconds["neither"] += runs * rest
        elif isinstance(step, Communicate):
            flying.add(step.key)
            if not step.side and 0 in step.plan.traffic.groups.members[1]:
                pool.transfers[step] += runs
        elif isinstance(step, Await):
            flying.discard(step.key)
        elif isinstance(step, Choose):
            _add(step.branch_on(0), runs, pool, costs, is_sealed=False)
        elif isinstance(step, Repeat):
            if is_sealed and not flying and _ends_all(step.steps):
                pool.apart_seconds += runs * step.count_on(0) * _bound(step.steps, costs)
            else:
                is_sealed = is_sealed and _ends_all(step.steps)
                _add(step.steps, runs * step.count_on(0), pool, costs, is_sealed=False)


def _ends_all(steps: Sequence[Step]) -> bool:
    flying: set[object] = set()
    for step in steps:
        if isinstance(step, Communicate):
            flying.add(step.key)
        elif isinstance(step, Await):
            flying.discard(step.key)
    return not flying


def _lanes(transfers: Counter[Communicate], costs: CostModel) -> dict[Traffic, list[TransferTime]]:
    """Time all the runs of each transfer, and sort them by their kind and their devices."""
    lanes: dict[Traffic, list[TransferTime]] = {}
    for step, runs in transfers.items():
        time = transfer_time(step, step.size_bytes, costs)
        lanes.setdefault(step.plan.traffic, []).append(time._replace(seconds=time.seconds * runs))
    return lanes


def _one_at_a_time(work: list[float], transfers: list[TransferTime]) -> float:
    """Solve for the seconds that each transfer spends beside each kind of kernel."""
    alike = Counter[tuple[float, float, float]]()
    for seconds, memory_stretch, arithmetic_stretch, drag in transfers:
        alike[memory_stretch, arithmetic_stretch, drag] += seconds  # type: ignore[assignment]
    if not (one_by_one := sum(work) + alike.total()) or not alike:
        return one_by_one
    memory_stretch, arithmetic_stretch, drag = np.array(list(alike)).T
    # How much of a kernel, and of the transfer, one second side by side gets done.
    kernel_rates = 1 / (1 + np.stack([memory_stretch, arithmetic_stretch, 0 * drag]))
    transfer_rates = 1 / (1 + drag)
    by_kind = np.kron(np.eye(3), np.ones(len(alike))) * kernel_rates.ravel()
    by_transfer = np.tile(np.diag(transfer_rates), 3)
    saved = (kernel_rates + transfer_rates - 1).ravel()
    shares = np.array([*work, *alike.values()]) / one_by_one
    solution = linprog(-saved, np.vstack([by_kind, by_transfer]), shares)
    return one_by_one * (1 + solution.fun) if solution.fun is not None else sum(work)
