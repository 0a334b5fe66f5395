"""Finds orders of a finished module, has each one checked, and times it on the engine."""

from dataclasses import dataclass

from hlosim.hlo.ir import Module
from hlosim.hlo.support.errors import HlosimError
from hlosim.schedules.ordering.checker import faults
from hlosim.schedules.ordering.search.preparing import obstacle, prepare
from hlosim.schedules.ordering.search.scoring import Decisions
from hlosim.schedules.ordering.search.searcher import Searcher
from hlosim.sim.costs.model import CostModel
from hlosim.sim.execution import execute
from hlosim.sim.lowering.steps import PICOSECONDS
from hlosim.sim.reordering.perturbations import perturbed
from hlosim.sim.reordering.search_costs import LoweredCosts


class NotSearchedError(HlosimError):
    """A module for which no order is offered. The message says why, as a clause."""


@dataclass(frozen=True)
class Order:
    module: Module
    limit_bytes: int
    peak_bytes: int
    """It is above the limit if no order that was found meets that."""
    choices: list[Decisions]


class OrderFinder:
    def __init__(
        self,
        module: Module,
        costs: CostModel,
        frees_synchronous: bool,
        unrolled: Module | None = None,
    ) -> None:
        """Given the same module with its loops unrolled, it searches that."""
        if costs.cluster.hardware.chip.kind != "gpu":
            raise NotSearchedError("the search is not offered for TPUs")
        if reason := obstacle(module):
            raise NotSearchedError(reason)
        self._module = module
        prepared = prepare(unrolled or module, frees_synchronous)
        self._searcher = Searcher(prepared, LoweredCosts(prepared.module, costs))
        self._first_choices = self._searcher.choices()

    def find(
        self, limit_bytes: int, visits: int, may_slow: bool, start: Order | None = None
    ) -> Order:
        """Search from an earlier order, or else from the compiler's."""
        self._searcher.adopt(start.choices if start else self._first_choices)
        module, peak_bytes = self._searcher.search(limit_bytes, visits, may_slow)
        if found := faults(self._module, module):
            raise NotSearchedError(f"an order failed its check, which is a bug: {found[0]}")
        return Order(module, limit_bytes, peak_bytes, self._searcher.choices())


def step_seconds(module: Module, costs: CostModel) -> float:
    return execute(module, costs, folding=True, fast_forward=True).timelines[0].end / PICOSECONDS


def perturbed_seconds(module: Module, costs: CostModel) -> dict[str, float]:
    """Run it on the engine under each of the other costs."""
    return {label: step_seconds(module, other) for label, other in perturbed(costs).items()}
