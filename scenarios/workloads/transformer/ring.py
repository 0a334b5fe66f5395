"""Ring attention: keys and values go round the `cp` devices, each of which holds one block."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hlosim.hlo.ir import Instruction
from hlosim.hlo.shapes import Shape
from hlosim.scenarios.workloads.transformer.attention_kernels import UNSEEN, Flash, Unfused
from hlosim.scenarios.workloads.transformer.graph import Graph, Values
from hlosim.scenarios.workloads.transformer.positions import Positions


@dataclass(frozen=True)
class Ring:
    """A kernel that is run once for each block, while the next block is on its way.

    The last turn is written after the loop, where it sends no keys and values on.
    """

    graph: Graph
    kernel: Flash | Unfused

    def forward(self, inputs: Values) -> Values:
        """Give the context and the sums over all blocks, from queries, keys and values."""
        graph, q, v = self.graph, inputs[0], inputs[2]
        b, s, n, g, _ = q.shape.dims

        def turn(index: Instruction, state: Values) -> tuple[Values, Values]:
            block = self.kernel.forward(state[:3], self._keys_at(index))
            return [state[0], *self._passed_on(state[1:3]), *self._merged(state[3:], block)], []

        nothing = [
            graph.fill(0, Shape("f32", (b, s, n, g, v.shape.dims[-1]))),
            graph.fill(np.asarray(UNSEEN), Shape("f32", (b, n, g, s))),
        ]
        context, sums = self._go_round("ring", [*inputs, *nothing], turn)[3:]
        return [graph.convert(context, q.shape.element_type), sums]

    def backward(self, inputs: Values, results: Values, gradient: Instruction) -> Values:
        """Give the inputs' gradients. Those of a block follow it round, and then go home."""
        graph = self.graph

        def turn(index: Instruction, state: Values) -> tuple[Values, Values]:
            given, totals, fixed = state[:3], state[3:6], state[6:]
            more = self.kernel.backward(given, fixed[:2], fixed[2], self._keys_at(index))
            arrived = [totals[0], *self._passed_on(totals[1:])]
            totals = [graph.op("add", *pair) for pair in zip(arrived, more, strict=True)]
            return [given[0], *self._passed_on(given[1:]), *totals, *fixed], []

        zeros = [graph.number(0, each) for each in inputs]
        state = self._go_round("ring_backward", [*inputs, *zeros, *results, gradient], turn)
        return [state[3], *self._passed_on(state[4:6])]

    def _go_round(
        self, name: str, state: Values, turn: Callable[[Instruction, Values], tuple[Values, Values]]
    ) -> Values:
        last = self.graph.sizes["cp"] - 1
        state = self.graph.loop(name, last, state, turn)[0]
        return turn(self.graph.constant(last, "s32"), state)[0]

    def _passed_on(self, values: Values) -> Values:
        return [self.graph.pass_round(each, "cp") for each in values]

    def _keys_at(self, turn: Instruction) -> Positions:
        """Give the positions of the block that has come `turn` devices."""
        graph, ways = self.graph, self.graph.sizes["cp"]
        count = graph.constant(ways, "s32")
        behind = graph.op("subtract", graph.op("add", graph.place("cp"), count), turn)
        return Positions(graph.op("remainder", behind, count), ways)

    def _merged(self, *parts: Values) -> Values:
        """Join the contexts and sums of two sets of keys into those of both."""
        graph, op = self.graph, self.graph.op
        top = op("maximum", *(sums for _, sums in parts))
        sizes = [op("exponential", op("subtract", sums, top)) for _, sums in parts]
        total, weighed = op("add", *sizes), []
        for (context, _), size in zip(parts, sizes, strict=True):
            wide, share = graph.convert(context, "f32"), op("divide", size, total)
            share = graph.make(
                "broadcast", wide.shape, [graph.transpose(share, [0, 3, 1, 2])], dimensions=range(4)
            )
            weighed.append(op("multiply", wide, share))
        return [op("add", *weighed), op("add", top, op("log", total))]
