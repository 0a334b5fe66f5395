"""XLA's memory scheduler, for GPUs and TPUs: of three simple orders, that of the lowest peak."""

import heapq
import itertools
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from hlosim.hlo.ir import Instruction, post_order
from hlosim.hlo.ops.async_forms import is_done, is_start
from hlosim.hlo.ops.opcodes import has_side_effect, ordering_predecessors
from hlosim.schedules.memory.buffers import Buffer, Buffers
from hlosim.schedules.memory.liveness import Liveness

Edges = dict[Instruction, list[Instruction]]
_GIVEN = ("constant", "parameter")
_TIE = 1.05
"""XLA gives a tie to the greedy order. Estimated peaks that are this close cannot be told apart."""


@dataclass(frozen=True)
class _Dependencies:
    buffers: Buffers
    predecessors: Edges
    successors: Edges
    defined_bytes: dict[Instruction, int]
    starts: dict[Instruction, list[Instruction]]
    """The starts that may move, under each instruction that they wait for."""
    dones: set[Instruction]
    """The dones that may move."""

    @classmethod
    def of(cls, buffers: Buffers) -> "_Dependencies":
        predecessors = ordering_predecessors(buffers.computation)
        successors: Edges = {each: [] for each in predecessors}
        for each, earlier in predecessors.items():
            for predecessor in earlier:
                successors[predecessor].append(each)
        defined_bytes = dict.fromkeys(predecessors, 0)
        for each, allocated in buffers.allocated.items():
            for buffer in allocated if each.opcode not in _GIVEN else ():
                defined_bytes[each] += buffer.size_bytes
        starts: Edges = {}
        for start in [each for each in predecessors if is_start(each)]:
            for predecessor in () if has_side_effect(start) else predecessors[start]:
                starts.setdefault(predecessor, []).append(start)
        dones = {each for each in predecessors if is_done(each) and not has_side_effect(each)}
        return cls(buffers, predecessors, successors, defined_bytes, starts, dones)

    @property
    def ends(self) -> list[Instruction]:
        return [each for each, later in self.successors.items() if not later]


def order_for_memory(liveness: Liveness) -> None:
    """Reorder every computation by the one method that gives the module its lowest peak."""
    graphs = {each: _Dependencies.of(liveness.buffers[each]) for each in liveness.computations}
    trials = []
    for method in (_greedy, _depth_first, _operands_first):
        for computation, graph in graphs.items():
            computation.instructions = _stretch_transfers(method(graph), graph)
        orders = {computation: computation.instructions for computation in graphs}
        footprints = liveness.update_all()
        trials.append((liveness.peak_bytes, orders, footprints))
    best = min(trials, key=lambda trial: trial[0])
    _, orders, liveness.footprints = trials[0] if trials[0][0] <= _TIE * best[0] else best
    for computation, order in orders.items():
        computation.instructions = order


def _stretch_transfers(order: list[Instruction], graph: _Dependencies) -> list[Instruction]:
    """Move each start up to just after its last operand, and each done down to its first user."""
    if not graph.starts:
        return order
    waiting_for = Counter(start for starts in graph.starts.values() for start in starts)
    early = []
    for each in [each for each in order if each not in waiting_for]:
        placing = [each]
        for placed in placing:
            for start in graph.starts.get(placed, ()):
                waiting_for[start] -= 1
                if not waiting_for[start]:
                    placing.append(start)
        early += placing
    undelayed = [each for each in early if each not in graph.dones]
    return post_order([*undelayed, *early], graph.predecessors.__getitem__)


def _operands_first(graph: _Dependencies) -> list[Instruction]:
    return post_order(graph.ends, graph.predecessors.__getitem__)


def _greedy(graph: _Dependencies) -> list[Instruction]:
    """Run scalars at once, and otherwise what frees most bytes, has most users or is newest."""
    buffers, predecessors, successors = graph.buffers, graph.predecessors, graph.successors
    kept = set(buffers.results.values())
    readers: dict[Buffer, set[Instruction]] = defaultdict(set)
    for each in predecessors:
        for buffer in buffers.read[each]:
            if buffer.owner.opcode not in _GIVEN and buffer not in kept:
                readers[buffer].add(each)
    growth = dict(graph.defined_bytes)
    waiting_for = {each: len(earlier) for each, earlier in predecessors.items()}
    ready: list[tuple[float, int, int, Instruction]] = []
    turns = itertools.count()

    def offer(each: Instruction) -> None:
        if not waiting_for[each]:
            is_scalar = not each.shape.is_tuple and each.shape.element_count == 1
            first = -math.inf if is_scalar else growth[each]
            heapq.heappush(ready, (first, -len(successors[each]), -next(turns), each))

    def credit_last_reader(buffer: Buffer) -> None:
        if len(readers[buffer]) == 1:
            (last,) = readers[buffer]
            growth[last] -= buffer.size_bytes
            offer(last)

    for buffer in readers:
        credit_last_reader(buffer)
    for each in predecessors:
        offer(each)
    order: dict[Instruction, None] = {}
    while ready:
        if (each := heapq.heappop(ready)[-1]) in order:
            continue
        order[each] = None
        for buffer in buffers.read[each]:
            if buffer in readers:
                readers[buffer].remove(each)
                credit_last_reader(buffer)
        for later in successors[each]:
            waiting_for[later] -= 1
            offer(later)
    return list(order)


def _depth_first(graph: _Dependencies) -> list[Instruction]:
    """Visit first the operand with the most fan-out behind it, and then the most bytes."""
    predecessors, successors = graph.predecessors, graph.successors
    behind: dict[Instruction, tuple[int, int]] = {}
    all_bytes = 0
    for each, earlier in predecessors.items():
        fan_out, size = max(len(successors[each]) - 1, 0), graph.defined_bytes[each]
        all_bytes += size
        for predecessor in earlier:
            fan_out, size = fan_out + behind[predecessor][0], size + behind[predecessor][1]
        # A sum over paths counts shared work many times, so XLA caps both.
        capped = min(fan_out, len(predecessors)), min(size, all_bytes)
        behind[each] = (0, 0) if each.opcode in _GIVEN else capped
    return post_order(
        graph.ends, lambda each: sorted(predecessors[each], key=behind.__getitem__, reverse=True)
    )
