"""XLA's latency-hiding scheduler for GPUs: a list scheduler that works backwards from the root.

Placing a done opens a transfer, and its start is held back until enough compute is thought to lie
between them. Only so many transfers may be open, so when compute runs out those that are left pile
up at the top of the computation, where all their results are live at once.
"""

import bisect
import heapq
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter

from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.ops.async_forms import is_done, start_of
from hlosim.hlo.ops.collectives import collectives_in
from hlosim.hlo.ops.opcodes import family, ordering_predecessors
from hlosim.schedules.gpu.latency_estimator import LOW_COST, LatencyEstimator
from hlosim.schedules.memory.buffers import Buffer, Buffers

_PLACED_AT_ONCE = family("bitcast broadcast constant get-tuple-element iota parameter")
_COLLECTIVES, _COPIES = "collectives", "copies"
_COPIES_IN_FLIGHT = 2
_WINDOW = 32
"""XLA compares all ready nodes at every step. To stay linear, this compares the likeliest few."""


@dataclass
class MemoryPressure:
    """The bytes that are live just before the instructions that have been placed."""

    buffers: Buffers
    uncounted: set[Buffer]
    """Results that take the place of a parameter."""
    limit_bytes: float
    live_bytes: int
    live: set[Buffer] = field(default_factory=set)

    def __post_init__(self) -> None:
        given = self.buffers.computation.parameters
        self._known = {b for each in given for b in self.buffers.allocated[each]} | self.uncounted
        """The buffers that are live, or that never count."""
        self._open(self.buffers.results.values())
        self.most_opened_bytes = max(map(self.opened_bytes, self.buffers.computation.instructions))
        """No instruction opens more than this, now or later."""

    def opened_bytes(self, instruction: Instruction) -> int:
        opened = 0
        for buffer in self.buffers.read[instruction]:
            if buffer not in self._known:
                opened += buffer.size_bytes
        return opened

    def growth_bytes(self, instruction: Instruction) -> int:
        return self.opened_bytes(instruction) - self._closed_bytes(instruction)

    def place(self, instruction: Instruction) -> None:
        self._open(self.buffers.read[instruction])
        if self.buffers.allocated[instruction]:
            self.live_bytes -= self._closed_bytes(instruction)

    def _closed_bytes(self, instruction: Instruction) -> int:
        return sum([b.size_bytes for b in self.buffers.allocated[instruction] if b in self.live])

    def _open(self, buffers: Iterable[Buffer]) -> None:
        for buffer in buffers:
            if buffer not in self._known:
                self._known.add(buffer)
                self.live.add(buffer)
                self.live_bytes += buffer.size_bytes


@dataclass(eq=False, slots=True)
class _ScheduleNode:
    instruction: Instruction
    position: int
    cost: float
    predecessors: list["_ScheduleNode"]
    depth: float
    """The largest sum of transfers' latencies on any path from the inputs to it."""
    unplaced_users: int = 0
    ready_at: float = 0
    is_start: bool = False
    start: "_ScheduleNode | None" = None
    """For a done."""
    latency: float = 0
    """For a done, since its start."""
    follows_done: bool = False
    lane: str | None = None
    """The kind of slot that a transfer holds, or that a loop with transfers inside needs free."""

    def rank(self) -> tuple[float, int]:
        return self.depth, self.position


def hide_latency(
    memory: MemoryPressure,
    estimator: LatencyEstimator,
    overlap_limit: int,
    communicating: set[Computation],
) -> None:
    """Reorder the computation. `communicating` are the callees that start collectives."""
    computation = memory.buffers.computation
    nodes = _graph(computation, estimator, communicating)
    limits = {_COLLECTIVES: overlap_limit, _COPIES: _COPIES_IN_FLIGHT}
    computation.instructions = list(_ListScheduler(memory, limits).backwards(nodes))[::-1]


def _graph(
    computation: Computation, estimator: LatencyEstimator, communicating: set[Computation]
) -> list[_ScheduleNode]:
    nodes: dict[Instruction, _ScheduleNode] = {}
    for position, (instruction, earlier) in enumerate(ordering_predecessors(computation).items()):
        predecessors = [nodes[p] for p in earlier]
        depth = max([p.depth for p in predecessors]) if predecessors else 0
        nodes[instruction] = node = _ScheduleNode(
            instruction, position, estimator.cost(instruction), predecessors, depth
        )
        for predecessor in predecessors:
            predecessor.unplaced_users += 1
            node.follows_done |= predecessor.start is not None
        if is_done(instruction) and (start := start_of(instruction)):
            node.start, node.latency = nodes[start], estimator.latency(start)
            node.depth += node.latency
            node.start.is_start = True
            node.lane = node.start.lane = _lane_of(start)
        elif instruction.callees and not communicating.isdisjoint(instruction.called):
            node.lane = _COLLECTIVES
    return list(nodes.values())


def _lane_of(start: Instruction) -> str | None:
    if collectives_in(start):
        return _COLLECTIVES
    return _COPIES if start.opcode == "copy-start" else None


class _ListScheduler:
    """The clock runs backwards from the root. A node is ready once all its users are placed."""

    def __init__(self, memory: MemoryPressure, limits: dict[str, int]) -> None:
        self._memory, self._limits = memory, limits
        self._clock = 0.0
        self._in_flight: Counter[str | None] = Counter()
        self._at_once: list[_ScheduleNode] = []
        self._starts: list[_ScheduleNode] = []
        self._stalled: list[tuple[float, int, _ScheduleNode]] = []
        # The other ready nodes are kept by what may block them, in rising order of rank.
        self._compute: list[_ScheduleNode] = []
        self._loops: list[_ScheduleNode] = []
        self._dones: dict[str | None, list[_ScheduleNode]] = defaultdict(list)

    def backwards(self, nodes: list[_ScheduleNode]) -> Iterator[Instruction]:
        for node in nodes:
            if not node.unplaced_users:
                self._offer(node)
        for _ in nodes:
            node = self._at_once.pop() if self._at_once else self._take(self._choose())
            self._place(node)
            yield node.instruction

    def _offer(self, node: _ScheduleNode) -> None:
        if node.instruction.opcode in _PLACED_AT_ONCE:
            self._at_once.append(node)
        elif node.ready_at > self._clock and not (node.is_start or node.start or node.lane):
            heapq.heappush(self._stalled, (node.ready_at, -node.position, node))
        else:
            bisect.insort(self._pool_of(node), node, key=_ScheduleNode.rank)

    def _pool_of(self, node: _ScheduleNode) -> list[_ScheduleNode]:
        if node.start:
            return self._dones[node.lane]
        return self._starts if node.is_start else self._loops if node.lane else self._compute

    def _take(self, node: _ScheduleNode) -> _ScheduleNode:
        pool = self._pool_of(node)
        del pool[bisect.bisect_left(pool, node.rank(), key=_ScheduleNode.rank)]
        return node

    def _place(self, node: _ScheduleNode) -> None:
        placed_at = max(self._clock, node.ready_at)
        self._clock = placed_at + node.cost
        self._in_flight[node.lane] += bool(node.start) - node.is_start
        self._memory.place(node.instruction)
        for earlier in node.predecessors:
            latency = node.latency if earlier is node.start else LOW_COST
            earlier.ready_at = max(earlier.ready_at, placed_at + latency)
            earlier.unplaced_users -= 1
            if not earlier.unplaced_users:
                self._offer(earlier)

    def _choose(self) -> _ScheduleNode:
        """Narrow the candidates by each rule in turn, until one is left."""
        is_tight = self._memory.live_bytes > self._memory.limit_bytes / 2
        candidates = self._candidates(is_tight)
        for rule in self._rules(is_tight) if len(candidates) > 1 else ():
            scores = list(map(rule, candidates))
            best = max(scores)
            if scores.count(best) < len(scores):
                candidates = [candidates[n] for n, score in enumerate(scores) if score == best]
            if len(candidates) == 1:
                break
        return candidates[0]

    def _candidates(self, is_tight: bool) -> list[_ScheduleNode]:
        self._wake(math.inf if is_tight else self._clock)
        if self._stalled and not self._compute:
            self._wake(self._stalled[0][0])
        pools = [self._starts, self._compute]
        pools += [dones for lane, dones in self._dones.items() if not self._is_full(lane)]
        if not self._in_flight[_COLLECTIVES]:
            pools.append(self._loops)
        if not any(pools):  # the order of side effects forces more into flight than the limit
            pools = [self._loops, *self._dones.values()]
        return [node for pool in pools for node in pool[-_WINDOW:]]

    def _wake(self, until: float) -> None:
        while self._stalled and self._stalled[0][0] <= until:
            bisect.insort(self._compute, heapq.heappop(self._stalled)[-1], key=_ScheduleNode.rank)

    def _is_full(self, lane: str | None) -> bool:
        return lane is not None and self._in_flight[lane] >= self._limits[lane]

    def _rules(self, is_tight: bool) -> Iterator[Callable[[_ScheduleNode], float]]:
        """Yield XLA's rules in order. The higher score is placed now, and so runs later."""
        memory, clock = self._memory, self._clock
        room = memory.limit_bytes - memory.live_bytes
        if room <= 0:
            yield lambda node: -memory.growth_bytes(node.instruction)
        elif is_tight and room < memory.most_opened_bytes:
            yield lambda node: memory.opened_bytes(node.instruction) <= room
        if any(self._dones.values()):
            yield lambda node: node.start is not None
        yield lambda node: clock - node.ready_at if node.ready_at > clock else 0
        if self._starts:
            yield self._start_score
        yield attrgetter("depth")
        ahead = [node.ready_at for node in self._starts if node.ready_at > clock]
        if ahead := ahead + [each[0] for each in self._stalled[:1]]:
            gap = min(ahead) - clock
            yield lambda node: -math.inf if node.is_start else -abs(gap - node.cost)
        yield attrgetter("follows_done")
        yield lambda node: [each.unplaced_users for each in node.predecessors].count(1)
        if is_tight:
            yield lambda node: memory.growth_bytes(node.instruction) < 0
        yield attrgetter("position")

    def _start_score(self, node: _ScheduleNode) -> int:
        """Hurry a start whose slot a done waits for, and hold back one of depth 0."""
        if not node.is_start:
            return 0
        return 1 if self._is_full(node.lane) and self._dones[node.lane] else -int(not node.depth)
