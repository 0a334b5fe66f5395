"""Searches a whole module under a limit on its peak: loop bodies first, and then their callers."""

from typing import NamedTuple

from hlosim.hlo.ir import Computation, Module
from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.hlo.support.errors import SettingError
from hlosim.schedules.memory.assignment import Assignment
from hlosim.schedules.memory.liveness import Liveness
from hlosim.schedules.ordering.search.annealing import anneal
from hlosim.schedules.ordering.search.costs import SearchCosts
from hlosim.schedules.ordering.search.graph import Graph
from hlosim.schedules.ordering.search.occupancy import NodeMemory
from hlosim.schedules.ordering.search.preparing import Prepared
from hlosim.schedules.ordering.search.scoring import OFF, Decisions, Scorer
from hlosim.schedules.ordering.search.writing import written

_VISITS_PER_NODE = 60_000
"""More effort than this finds no more, so a small module takes less than it is allowed."""
_CORRECTIONS = 4


class Found(NamedTuple):
    module: Module
    peak_bytes: int


class Searcher:
    """It starts from the compiler's order, and each search goes on from where the last ended."""

    def __init__(self, prepared: Prepared, costs: SearchCosts) -> None:
        self._module, self._costs = prepared.module, costs
        self._liveness = liveness = Liveness(prepared.module)
        self.scorers: dict[Computation, Scorer] = {}
        for computation in prepared.searched:
            graph = Graph(computation, liveness, prepared.repeats[computation])
            if not graph.nodes:
                continue
            if not (order := graph.first_order()):
                raise SettingError(
                    f"control edges in `{computation.name}` tie a kernel between a start and its "
                    "done, which the search cannot follow."
                )
            scorer = Scorer(graph, NodeMemory(graph, liveness), prepared, costs)
            off = {repeat.second.start for repeat in graph.repeats if not repeat.is_on}
            kinds = zip(graph.nodes, scorer.kinds_when_on, strict=True)
            joined = tuple(instruction in prepared.joined for instruction in graph.nodes)
            scorer.adopt(
                Decisions(tuple(order), joined, tuple(OFF if x in off else k for x, k in kinds))
            )
            self.scorers[computation] = scorer
            self._update_call_memory(computation)
        self._ceilings = {computation: x.seconds() for computation, x in self.scorers.items()}
        """The times of the compiler's order, which a search may exceed only if `may_slow`."""
        self._shares = self._shares_of_effort()

    def choices(self) -> list[Decisions]:
        return [scorer.decisions() for scorer in self.scorers.values()]

    def adopt(self, choices: list[Decisions]) -> None:
        for (computation, scorer), decisions in zip(self.scorers.items(), choices, strict=True):
            scorer.adopt(decisions)
            self._update_call_memory(computation)

    def found(self) -> Found:
        module = written(self._module, self.scorers)
        return Found(module, Assignment(module).peak_bytes)

    def search(self, limit_bytes: int, visits: int, may_slow: bool = False) -> Found:
        """Return the fastest order within the limit or, if there is none, the one of least peak."""
        nodes = sum(len(scorer.order) for scorer in self.scorers.values())
        visits, warmth = min(visits, nodes * _VISITS_PER_NODE), 1.0
        found = self.found()
        best, best_choices, start_seconds = found, self.choices(), self._seconds()
        # The scorers count live bytes. What XLA's assignment adds to those depends on the order, so
        # it is measured, and a miss is mended with a shorter and cooler search.
        aim_bytes = limit_bytes - (found.peak_bytes - self._peak_bytes(self._module.entry))
        for attempt in range(1 + _CORRECTIONS):
            self._anneal_all(aim_bytes, visits, may_slow, warmth)
            found, own_bytes = self.found(), self._peak_bytes(self._module.entry)
            if found.peak_bytes <= limit_bytes:
                if best.peak_bytes > limit_bytes or self._seconds() <= start_seconds:
                    return found
                break  # mending the miss has cost more than the search gained
            if found.peak_bytes < best.peak_bytes:
                best, best_choices = found, self.choices()
            if own_bytes > aim_bytes and attempt:
                break
            aim_bytes = min(aim_bytes, own_bytes - (found.peak_bytes - limit_bytes) * (1 + attempt))
            visits, warmth = visits if attempt else visits // 6, 0.3
        self.adopt(best_choices)
        return best

    def _seconds(self) -> float:
        """Give the step's time, as the search weighs its sets of costs."""
        return sum(
            self._costs.runs(computation) * weight * seconds
            for computation, scorer in self.scorers.items()
            for weight, seconds in zip(scorer.weights, scorer.seconds(), strict=True)
        )

    def _anneal_all(self, aim_bytes: int, visits: int, may_slow: bool, warmth: float) -> None:
        for computation, scorer in self.scorers.items():
            ceilings = None if may_slow else self._ceilings[computation]
            room_bytes = aim_bytes - self._outside_bytes(computation)
            anneal(scorer, room_bytes, int(visits * self._shares[computation]), ceilings, warmth)
            self._update_call_memory(computation)

    def _shares_of_effort(self) -> dict[Computation, float]:
        """Spend most where there are many nodes, and where collectives add much time."""
        stakes = {
            computation: len(x.order) * (self._costs.runs(computation) * sum(x.timing.added)) ** 0.5
            for computation, x in self.scorers.items()
        }
        nodes, total = sum(len(x.order) for x in self.scorers.values()), sum(stakes.values())
        return {
            computation: 0.2 * len(x.order) / nodes + 0.8 * stakes[computation] / (total or 1)
            for computation, x in self.scorers.items()
        }

    def _peak_bytes(self, computation: Computation) -> int:
        return (self.scorers.get(computation) or self._liveness.footprints[computation]).peak_bytes

    def _callers(self, callee: Computation) -> list[tuple[Computation, Scorer, int]]:
        return [
            (computation, scorer, scorer.graph.number[caller])
            for computation, scorer in self.scorers.items()
            for caller in computation.having(*CONTROL_FLOW)
            if callee in caller.called
        ]

    def _outside_bytes(self, callee: Computation) -> int:
        """Return what its callers hold while it runs."""
        return max(
            (
                scorer.filling.live_bytes[scorer.order.index(node)] + self._outside_bytes(caller)
                for caller, scorer, node in self._callers(callee)
            ),
            default=0,
        )

    def _update_call_memory(self, computation: Computation) -> None:
        """Update the memory of the calls to this computation, and of the calls in it."""
        scorer = self.scorers[computation]
        own = [
            (computation, scorer, scorer.graph.number[x]) for x in computation.having(*CONTROL_FLOW)
        ]
        for _, holder, node in own + self._callers(computation):
            inside = max(map(self._peak_bytes, holder.graph.nodes[node].called))
            holder.occupancy.passing[node] = max(inside - holder.occupancy.taken[node], 0)
            holder.adopt(holder.decisions())
