"""An order of a graph, with its time and memory, which are kept up to date as it changes.

One collective is in flight at a time. Its done comes as late as it can: before the first node that
needs it, or the next collective. So an order is a row of independent windows, each a collective
and the kernels beside it, and a change costs only as much as the windows that it touches. This is
the search's inner loop, so it reads plain lists.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hlosim.hlo.ops.async_forms import is_forced_synchronous, is_start
from hlosim.hlo.ops.collectives import as_collective
from hlosim.hlo.ops.opcodes import has_side_effect
from hlosim.schedules.ordering.search.costs import SearchCosts, TransferTime
from hlosim.schedules.ordering.search.graph import Graph
from hlosim.schedules.ordering.search.occupancy import NodeMemory
from hlosim.schedules.ordering.search.overlap import added_seconds
from hlosim.schedules.ordering.search.preparing import Prepared

KERNEL, OFF, OVERLAPPED, SYNCHRONOUS, BARRIER = range(5)
"""The kinds of node. `OVERLAPPED` and `SYNCHRONOUS` are collectives, and `OFF` is a repeated gather
that is turned off, and does nothing. No collective is in flight across a `BARRIER`."""


@dataclass(frozen=True)
class Decisions:
    """All that the search decides about one computation."""

    order: tuple[int, ...]
    joined: tuple[bool, ...]
    """For each node, whether it joins the collective just before it, if it can."""
    kinds: tuple[int, ...]


class Timing(NamedTuple):
    """A stretch of the order, from the position `first`."""

    first: int
    added: list[float]
    """At the head of each window, the seconds that its collective adds."""
    is_clear: list[bool]
    """Whether nothing is in flight as each node begins."""


class Filling(NamedTuple):
    """The memory of the same stretch, node by node."""

    live_bytes: list[int]
    """As the node begins."""
    ended: list[int]
    """The set of nodes that have ended by then."""
    fullest_bytes: list[int]
    """While it runs."""


class Scorer:
    def __init__(
        self, graph: Graph, occupancy: NodeMemory, prepared: Prepared, costs: SearchCosts
    ) -> None:
        self.graph, self.occupancy, self._costs = graph, occupancy, costs
        nodes, collectives = graph.nodes, list(map(as_collective, graph.nodes))
        self.kernel_times = [tuple(costs.kernel(instruction)) for instruction in nodes]
        self.sizes = [collective.size_bytes if collective else 0 for collective in collectives]
        families = {x: family for x, family in prepared.families.items() if not costs.is_given(x)}
        examples: dict[object, int] = {}
        self.families = [
            examples.setdefault(families.get(instruction) or instruction, node)
            for node, instruction in enumerate(nodes)
        ]
        """Nodes that may be combined have the same number, which is that of the first."""
        self.kinds_when_on = [self._kind(node) for node in range(len(nodes))]
        self.repeats = [graph.number[repeat.second.start] for repeat in graph.repeats]
        self.weights = list(costs.weights)
        """An order is timed under several sets of costs, and scored by the weighted sum."""
        self.visits = 0
        """How many nodes it has looked at: a measure of effort that is the same on every host."""
        self._transfers: dict[tuple[int, int], Sequence[TransferTime]] = {}
        self._bits = [1 << node for node in range(len(nodes))]
        self.order: list[int] = []
        self.joined: list[bool] = []
        self.kinds: list[int] = []
        self.timing, self.filling = Timing(0, [], []), Filling([], [], [])

    def _kind(self, node: int) -> int:
        instruction = self.graph.nodes[node]
        if as_collective(instruction):
            overlaps = is_start(instruction) and not is_forced_synchronous(instruction)
            return OVERLAPPED if overlaps else SYNCHRONOUS
        # A call with side effects may talk to other devices by itself.
        is_barrier = self._costs.communicates(instruction) or has_side_effect(instruction)
        return BARRIER if is_barrier else KERNEL

    def decisions(self) -> Decisions:
        return Decisions(tuple(self.order), tuple(self.joined), tuple(self.kinds))

    def adopt(self, decisions: Decisions) -> None:
        self.order, self.joined = list(decisions.order), list(decisions.joined)
        self.kinds = list(decisions.kinds)
        for repeat in self.repeats:
            self.occupancy.switch(repeat, self.kinds[repeat] != OFF)
        self.timing = self.time(0, len(self.order))
        self.filling = self.fill(self.timing)

    def keep(self, timing: Timing, filling: Filling) -> None:
        """Take in the scores of a stretch that has changed."""
        stretch = slice(timing.first, timing.first + len(timing.added))
        self.timing.added[stretch], self.timing.is_clear[stretch] = timing.added, timing.is_clear
        self.filling.live_bytes[stretch] = filling.live_bytes
        self.filling.ended[stretch] = filling.ended
        self.filling.fullest_bytes[stretch] = filling.fullest_bytes

    @property
    def peak_bytes(self) -> int:
        return max(self.filling.fullest_bytes, default=0)

    def seconds(self) -> list[float]:
        """Return the time under each set of costs, without the loops that communicate."""
        totals = [sum(time[0] for time in self.kernel_times)] * len(self.weights)

        def add(family: int, size: int, alone: float, memory: float, arithmetic: float) -> float:
            for number, transfer in enumerate(self.transfer(family, size)):
                totals[number] += added_seconds(transfer, alone, memory, arithmetic)
            return 0

        self.time(0, len(self.order), add)
        return totals

    def transfer(self, family: int, size_bytes: int) -> Sequence[TransferTime]:
        if not (times := self._transfers.get((family, size_bytes))):
            times = self._costs.transfer(self.graph.nodes[family], size_bytes)
            self._transfers[family, size_bytes] = times
        return times

    def _weighted(
        self, family: int, size: int, alone: float, memory: float, arithmetic: float
    ) -> float:
        total = 0.0
        for weight, transfer in zip(self.weights, self.transfer(family, size)):  # noqa: B905
            total += weight * added_seconds(transfer, alone, memory, arithmetic)
        return total

    def time(self, first: int, last: int, cost: Callable[..., float] | None = None) -> Timing:
        """Time the windows that a change between these positions, both included, can affect."""
        order, kinds, needs, bits = self.order, self.kinds, self.graph.needs, self._bits
        times, families, was_clear = self.kernel_times, self.families, self.timing.is_clear
        cost, first = cost or self._weighted, max(first - 1, 0)
        while first and not was_clear[first]:
            first -= 1
        added: list[float] = []
        is_clear: list[bool] = []
        in_flight = head = family = size = 0
        # The window's kernels: their seconds alone, and those of memory traffic and arithmetic.
        alone = memory = arithmetic = 0.0
        is_open = overlaps = False  # open until a kernel runs, so that collectives may still join
        for position in range(first, len(order)):
            kind = kinds[node := order[position]]
            if in_flight:
                if kind == OFF:
                    stays = True
                elif needs[node] & in_flight:
                    stays = False
                elif kind == KERNEL:
                    if stays := overlaps:
                        time = times[node]
                        alone += time[0]
                        memory += time[1]
                        arithmetic += time[2]
                        is_open = False
                elif stays := is_open and self.joined[node] and families[node] == family:
                    in_flight |= bits[node]
                    size += self.sizes[node]
                if stays:
                    added.append(0.0)
                    is_clear.append(False)
                    continue
                added[head], in_flight = cost(family, size, alone, memory, arithmetic), 0
            if position > last and was_clear[position]:
                break
            if kind == OVERLAPPED or kind == SYNCHRONOUS:  # noqa: SIM109
                in_flight, head, family, size = (
                    bits[node],
                    len(added),
                    families[node],
                    self.sizes[node],
                )
                alone = memory = arithmetic = 0.0
                is_open, overlaps = True, kind == OVERLAPPED
            added.append(0.0)
            is_clear.append(True)
        if in_flight:
            added[head] = cost(family, size, alone, memory, arithmetic)
        self.visits += len(added)
        return Timing(first, added, is_clear)

    def fill(self, timing: Timing) -> Filling:
        """Follow memory through a stretch. A collective holds its operands until its done."""
        first, kinds, bits, occupancy = timing.first, self.kinds, self._bits, self.occupancy
        taken, passing, releases = occupancy.taken, occupancy.passing, occupancy.releases
        live = self.filling.live_bytes[first] if first else 0
        ended = self.filling.ended[first] if first else 0
        lives, ends, fullest = filling = Filling([], [], [])
        in_flight: list[int] = []
        for position, is_clear in enumerate(timing.is_clear, first):
            while is_clear and in_flight:
                ended |= bits[node := in_flight.pop()]
                for release in releases[node]:
                    if ended & release.nodes == release.nodes:
                        live -= release.size_bytes
            lives.append(live)
            ends.append(ended)
            live += taken[node := self.order[position]]
            fullest.append(live + passing[node])
            if OFF < kinds[node] < BARRIER:
                in_flight.append(node)
                continue
            ended |= bits[node]
            for release in releases[node]:
                if ended & release.nodes == release.nodes:
                    live -= release.size_bytes
        self.visits += 2 * len(lives)
        return filling
