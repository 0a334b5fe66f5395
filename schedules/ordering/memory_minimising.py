"""An order that keeps few bytes live.

It evaluates on demand, depth first, but runs at once whatever frees at least what it allocates.
An instruction that can only grow memory is glued to its single user, so a gather waits for its
matmul, and a large gradient is judged together with the reduce-scatter that shrinks it.
"""

import heapq
from collections import defaultdict
from dataclasses import dataclass, field

from hlosim.hlo.ir import Computation, Instruction, post_order
from hlosim.hlo.ops.async_forms import stem_of
from hlosim.hlo.ops.opcodes import VIEWS, ordering_predecessors
from hlosim.schedules.memory.buffers import Buffer, Buffers
from hlosim.schedules.memory.liveness import Liveness

Predecessors = dict[Instruction, list[Instruction]]


@dataclass(eq=False)
class _InstructionGroup:
    """An instruction with everything that is glued to it."""

    members: list[Instruction] = field(default_factory=list)
    inputs: set[Buffer] = field(default_factory=set)
    input_bytes: int = 0
    outputs: set[Buffer] = field(default_factory=set)
    growth_bytes: int = 0
    """Its outputs, less the inputs of which it is by now the last reader."""

    @property
    def is_worth_running(self) -> bool:
        """Before it is needed. An all-reduce that frees nothing would only crowd the links."""
        is_all_reduce = stem_of(self.members[-1]) == "all-reduce"
        return self.growth_bytes < 0 or (self.growth_bytes == 0 and not is_all_reduce)

    def add_input(self, buffer: Buffer) -> None:
        if buffer not in self.inputs:
            self.inputs.add(buffer)
            self.input_bytes += _size(buffer)


def minimise_memory(liveness: Liveness) -> None:
    """Reorder every computation, unless the order that it has is better."""
    for computation in liveness.computations:
        given, given_peak = computation.instructions, liveness.update(computation).peak_bytes
        reusable = set(liveness.homes[computation].values())
        computation.instructions = _order(liveness.buffers[computation], reusable)
        if liveness.update(computation).peak_bytes > given_peak:
            computation.instructions = given
            liveness.update(computation)


def _size(buffer: Buffer) -> int:
    """In any memory space: a prefetch into a small fast memory should wait for its user too."""
    return buffer.shape.padded_bytes


def _demand_order(computation: Computation, predecessors: Predecessors) -> list[Instruction]:
    """Deepest operand first, so that a shallow one is not held while the deep one is computed."""
    depth: dict[Instruction, int] = {}
    for each, earlier in predecessors.items():
        depth[each] = max((depth[p] for p in earlier), default=0) + (each.opcode not in VIEWS)
    needed = {p for earlier in predecessors.values() for p in earlier}
    ends = [each for each in predecessors if each not in needed and each is not computation.root]
    return post_order(
        [*ends, computation.root], lambda each: sorted(predecessors[each], key=lambda p: -depth[p])
    )


def _clusters(
    order: list[Instruction], predecessors: Predecessors, buffers: Buffers, reusable: set[Buffer]
) -> list[_InstructionGroup]:
    """In the order of their last members."""
    successors: dict[Instruction, int] = defaultdict(int)
    for earlier in predecessors.values():
        for each in earlier:
            successors[each] += 1
    kept = set(buffers.results.values())
    glued: dict[Instruction, _InstructionGroup] = {}
    clusters = []
    for each in order:
        parts = [glued.pop(p) for p in predecessors[each] if p in glued]
        own = {*buffers.allocated[each], *(b for part in parts for b in part.outputs)}
        cluster = max(parts, key=lambda part: len(part.members), default=_InstructionGroup())
        for part in parts:
            if part is not cluster:
                cluster.members += part.members
                for buffer in part.inputs:
                    cluster.add_input(buffer)
        cluster.members.append(each)
        for buffer in buffers.read[each]:
            can_end = buffer.owner.opcode != "parameter" or buffer in reusable
            if can_end and buffer not in own and buffer not in kept:
                cluster.add_input(buffer)
        is_given = each.opcode == "parameter"
        cluster.outputs = set() if is_given else own.intersection(buffers.values[each].values())
        cluster.growth_bytes = sum(map(_size, cluster.outputs))
        if successors[each] == 1 and cluster.growth_bytes > cluster.input_bytes:
            glued[each] = cluster
        else:
            clusters.append(cluster)
    return clusters


def _order(buffers: Buffers, reusable: set[Buffer]) -> list[Instruction]:
    predecessors = ordering_predecessors(buffers.computation)
    on_demand = _demand_order(buffers.computation, predecessors)
    position = {instruction: p for p, instruction in enumerate(on_demand)}
    clusters = _clusters(on_demand, predecessors, buffers, reusable)

    number_of = {member: n for n, cluster in enumerate(clusters) for member in cluster.members}
    followers: dict[int, list[int]] = defaultdict(list)
    readers: dict[Buffer, set[int]] = defaultdict(set)
    waiting_for = []
    for n, cluster in enumerate(clusters):
        earlier = {number_of[p] for member in cluster.members for p in predecessors[member]} - {n}
        waiting_for.append(len(earlier))
        for other in earlier:
            followers[other].append(n)
        for buffer in cluster.inputs:
            readers[buffer].add(n)

    ready: list[tuple[int, int]] = []

    def offer(n: int) -> None:
        # Of those that free memory, side branches go first: the main chain would outrun them all,
        # and leave their transfers to the end with no compute to hide behind.
        if waiting_for[n] == 0:
            heapq.heappush(ready, (-n - 1 if clusters[n].is_worth_running else n, n))

    def credit_last_reader(buffer: Buffer) -> None:
        if len(readers[buffer]) == 1:
            (last,) = readers[buffer]
            clusters[last].growth_bytes -= _size(buffer)
            offer(last)

    for buffer in readers:
        credit_last_reader(buffer)
    for n in range(len(clusters)):
        offer(n)
    order: list[Instruction] = []
    while ready:
        _, n = heapq.heappop(ready)
        if waiting_for[n] < 0:  # offered more than once, and placed already
            continue
        waiting_for[n] = -1
        order += sorted(clusters[n].members, key=position.__getitem__)
        for buffer in clusters[n].inputs:
            readers[buffer].remove(n)
            credit_last_reader(buffer)
        for follower in followers[n]:
            waiting_for[follower] -= 1
            offer(follower)
    return order
