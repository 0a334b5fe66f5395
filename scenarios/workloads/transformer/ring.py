"""Ring attention: keys and values go round the `cp` devices, each of which holds one block."""

from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.shapes import Shape
from hlosim.scenarios.workloads.transformer.attention_kernels import UNSEEN, Flash, Unfused
from hlosim.scenarios.workloads.transformer.graph import GraphBuilder, Values
from hlosim.scenarios.workloads.transformer.positions import Positions
from hlosim.scenarios.workloads.transformer.slices import joined, sliced


@dataclass(frozen=True)
class Ring:
    """Runs an attention kernel on each block of keys, while the next block is in transit.

    The last iteration is peeled off the loop, since it has nothing to send.
    """

    graph: GraphBuilder
    kernel: Flash | Unfused
    gives_scores: bool = False
    """Whether an unfused kernel's scores are handed to the backward pass, or made again there."""

    def forward(self, inputs: Values) -> Values:
        """Give the context and log-sum-exp over all blocks, from queries, keys and values.

        With `gives_scores`, the loop's stacked scores and the last iteration's follow.
        """
        graph, q, v = self.graph, inputs[0], inputs[2]
        b, s, n, g, _ = q.shape.dims

        def attended(index: Instruction, state: Values) -> tuple[Values, Values]:
            block = self.kernel.forward(state[:3], self._keys_at(index))
            return self._merged(state[3:], block[:2]), block[2:] if self.gives_scores else []

        def turn(index: Instruction, state: Values) -> tuple[Values, Values]:
            passed = self._passed_on(state[1:3])
            merged, scores = attended(index, state)
            return [state[0], *passed, *merged], scores

        nothing = [
            graph.fill(0, Shape("f32", (b, s, n, g, v.shape.dims[-1]))),
            graph.fill(np.asarray(UNSEEN), Shape("f32", (b, n, g, s))),
        ]
        state, stacked = graph.loop("ring", self._hops, [*inputs, *nothing], turn)
        (context, sums), last = attended(graph.constant(self._hops, "s32"), state)
        return [graph.convert(context, q.shape.element_type), sums, *stacked, *last]

    def backward(self, inputs: Values, results: Values, gradient: Instruction) -> Values:
        """Give the inputs' gradients. A block's gradients follow it round the ring to its owner."""
        graph, stacked, last = self.graph, results[2:3], results[3:]

        def totals(index: Instruction, state: Values, arrived: Values, scores: Values) -> Values:
            known = [*state[6:8], *scores]
            more = self.kernel.backward(state[:3], known, state[8], self._keys_at(index))
            return [graph.op("add", *pair) for pair in zip([state[3], *arrived], more, strict=True)]

        def turn(index: Instruction, state: Values) -> tuple[Values, Values]:
            k, v, *arrived = self._passed_on([*state[1:3], *state[4:6]])
            scores = [graph.row(stack, index) for stack in state[9:]]
            return [state[0], k, v, *totals(index, state, arrived, scores), *state[6:]], []

        zeros = [graph.number(0, instruction) for instruction in inputs]
        start = [*inputs, *zeros, *results[:2], gradient, *stacked]
        state = graph.loop("ring_backward", self._hops, start, turn)[0]
        to_q, *others = totals(
            graph.constant(self._hops, "s32"), state, self._passed_on(state[4:6]), last
        )
        return [to_q, *self._passed_on(others)]

    @property
    def _hops(self) -> int:
        return self.graph.sizes["cp"] - 1

    def _passed_on(self, values: Values) -> Values:
        """Send arrays in one permute, since XLA overlaps one collective at a time on GPUs."""
        graph = self.graph
        parcel = graph.pass_round(joined(graph, values), "cp")
        edges = accumulate((instruction.shape.dims[-1] for instruction in values), initial=0)
        return [sliced(graph, parcel, *ends) for ends in pairwise(edges)]

    def _keys_at(self, turn: Instruction) -> Positions:
        """Give the positions of the keys that started `turn` devices back in the ring."""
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
