"""One computation as the search sees it: numbered nodes, and what each must follow.

A node is a kernel, or a start together with its done. Views take no time and have no node. A set
of nodes is an int with a bit for each, which Python tests and joins in one step.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from hlosim.hlo.ir import Computation, Instruction, post_order
from hlosim.hlo.ir.shapes import ShapeIndex
from hlosim.hlo.ops.async_forms import is_done, stem_of
from hlosim.hlo.ops.opcodes import VIEWS, has_side_effect
from hlosim.schedules.memory.buffers import Buffer, Buffers, overwritten_operands
from hlosim.schedules.memory.liveness import Liveness
from hlosim.schedules.ordering.search.repeats import RepeatedGather

_WITHOUT_NODE = VIEWS | {"constant", "parameter"}


def members(nodes: int) -> Iterator[int]:
    while nodes:
        yield (node := nodes.bit_length() - 1)
        nodes ^= 1 << node


class Graph:
    """Nodes are numbered in the module's own order."""

    def __init__(
        self, computation: Computation, liveness: Liveness, repeats: list[RepeatedGather]
    ) -> None:
        self.computation, self.repeats = computation, repeats
        self.buffers, self.homes = liveness.buffers[computation], liveness.homes[computation]
        instructions = computation.instructions
        self.dones = {done.operands[0]: done for done in instructions if is_done(done)}
        self.nodes = [x for x in instructions if x.opcode not in _WITHOUT_NODE and not is_done(x)]
        self.number = {instruction: node for node, instruction in enumerate(self.nodes)}
        self.number |= {done: self.number[start] for start, done in self.dones.items()}
        self.readers: dict[Buffer, int] = defaultdict(int)
        for instruction, node in self.number.items():
            for buffer in self.buffers.read[instruction]:
                self.readers[buffer] |= 1 << node
        self.needs = [0] * len(self.nodes)
        """The nodes that must have ended before each begins."""
        self._add_dependences()
        self._add_hazards(liveness)
        self._add_repeats()
        for earlier, later in pairwise(filter(has_side_effect, self.nodes)):
            self.needs[self.number[later]] |= 1 << self.number[earlier]
        self.feeds = [0] * len(self.nodes)
        """The reverse: the nodes that need each."""
        for node in range(len(self.nodes)):
            self.needs[node] &= ~(1 << node)
            for needed in members(self.needs[node]):
                self.feeds[needed] |= 1 << node

    def first_order(self) -> list[int] | None:
        """Return the module's own order, or None if a node must come inside another's pair."""
        needed = {
            instruction: [self.nodes[earlier] for earlier in members(self.needs[node])][::-1]
            for node, instruction in enumerate(self.nodes)
        }
        order = [self.number[x] for x in post_order(self.nodes, needed.__getitem__)]
        placed = 0
        for node in order:
            if self.needs[node] & ~placed:
                return None
            placed |= 1 << node
        return order

    def gathered(self, done: Instruction) -> Buffer:
        return self.buffers.values[done][()]

    def _add_dependences(self) -> None:
        behind: dict[Instruction, int] = {}
        for instruction in self.computation.instructions:
            found = 0
            for earlier in instruction.predecessors:
                found |= behind[earlier]
            if (node := self.number.get(instruction)) is None:
                behind[instruction] = found
            else:
                self.needs[node] |= found
                behind[instruction] = 1 << node

    def _add_hazards(self, liveness: Liveness) -> None:
        """Keep each reader of a buffer on its side of whatever writes over that buffer.

        XLA has no edge for these, and accepts an order that breaks one.
        """
        sharing, homes = _sharing(self.buffers, liveness), _possible_homes(self.buffers, liveness)
        for instruction in self.nodes:
            writer, written = (
                self.number[instruction],
                _written(instruction, self.buffers, liveness),
            )
            for made in self.buffers.allocated[instruction]:
                written += [home for x in sharing.get(made, [made]) for home in homes.get(x, ())]
            for buffer in {x for each in written for x in sharing.get(each, [each])}:
                for reader in members(self.readers[buffer]):
                    self.needs[max(reader, writer)] |= 1 << min(reader, writer)

    def _add_repeats(self) -> None:
        for first, second, _ in self.repeats:
            for reader in members(self.readers[self.gathered(second.done)]):
                self.needs[reader] |= 1 << self.number[first.start]


def _possible_homes(buffers: Buffers, liveness: Liveness) -> dict[Buffer, list[Buffer]]:
    """Map each result to the parameters whose memory it may take.

    A call's result may have a home in its caller, and so be any operand of its size.
    """
    computation = buffers.computation
    if (homes := liveness.homes[computation]) or computation is liveness.module.entry:
        return {result: [home] for result, home in homes.items()}
    by_size = defaultdict(list)
    for parameter in computation.parameters:
        for given in buffers.values[parameter].values():
            by_size[given.size_bytes].append(given)
    return {
        x: by_size[x.size_bytes] for x in buffers.results.values() if x.owner.opcode != "parameter"
    }


def _sharing(buffers: Buffers, liveness: Liveness) -> dict[Buffer, list[Buffer]]:
    """Group each result of a conditional with the operands that some branch hands on in it."""
    groups: dict[Buffer, list[Buffer]] = {}
    for caller in buffers.computation.having("call", "conditional"):
        for index, operand in _handed_on(caller, buffers, liveness):
            pair = buffers.values[caller][index], operand
            group = list({x: None for each in pair for x in groups.get(each, [each])})
            groups |= dict.fromkeys(group, group)
    return groups


def _handed_on(
    caller: Instruction, buffers: Buffers, liveness: Liveness
) -> Iterator[tuple[ShapeIndex, Buffer]]:
    is_call = caller.opcode == "call"
    for number, callee in enumerate(caller.called if is_call else caller.branches):
        sharing = _sharing(inside := liveness.buffers[callee], liveness)
        for index, result in inside.results.items():
            for given in sharing.get(result, [result]):
                if given.owner.opcode == "parameter":
                    operand = caller.operands[int(given.owner.payload) if is_call else number + 1]
                    yield index, buffers.values[operand][given.index]


def _written(instruction: Instruction, buffers: Buffers, liveness: Liveness) -> list[Buffer]:
    """List the buffers of its operands that it may write over."""
    value, stem = buffers.values[instruction], stem_of(instruction)
    written = [value[index] for index in overwritten_operands(instruction) if index in value]
    operands = [buffers.values[operand] for operand in instruction.operands]
    if stem == "ragged-all-to-all" or (stem == "collective-permute" and len(operands) == 4):
        written += operands[1].values()
    elif stem in ("call", "conditional"):
        callees = instruction.called if stem == "call" else instruction.branches
        for number, callee in enumerate(callees):
            inside = liveness.buffers[callee]
            # All branches share one result buffer, so a parameter that one returns is overwritten.
            reached = [*inside.results.values()] if stem == "conditional" else []
            reached += [b for x in callee.instructions for b in _written(x, inside, liveness)]
            for given in (buffer for buffer in reached if buffer.owner.opcode == "parameter"):
                operand = int(given.owner.payload) if stem == "call" else number + 1
                written.append(operands[operand][given.index])
    return written
