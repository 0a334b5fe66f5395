"""The MLP of one layer, or its experts."""

import math

from hlosim.hlo.ir import Instruction
from hlosim.hlo.shapes import Shape
from hlosim.scenarios.workloads.transformer.parts import Part
from hlosim.scenarios.workloads.transformer.repetition import Tensors
from hlosim.scenarios.workloads.transformer.tape import Tensor


class FeedForward(Part):
    def apply(self, x: Tensor, w: Tensors) -> Tensor:
        return self._experts(x, w) if "router" in w else self._mlp(x, w)

    def _mlp(self, x: Tensor, w: Tensors) -> Tensor:
        tape, wide, x = self.tape, x.axes.replace("d", "f"), self.fan_out(x)
        first, *second = (
            tape.keep("mlp_in", tape.einsum(x, w[name], wide))
            for name in ("gate", "up")
            if name in w
        )
        hidden = tape.multiply(first, tape.unary("logistic", first))
        hidden = tape.multiply(hidden, second[0]) if second else hidden
        return self.fan_in(tape.einsum(hidden, w["down"], x.axes))

    def _experts(self, x: Tensor, w: Tensors) -> Tensor:
        """Apply the experts. Tokens are dealt out evenly, as perfectly balanced routing would."""
        spec, tape, graph = self.spec, self.tape, self.tape.graph
        tokens, copies, ep = math.prod(x.value.shape.dims[:2]), spec.experts_per_token, spec.grid.ep
        flat = tape.reshape(x, "td", (tokens, spec.d_model))
        scores = tape.convert(tape.einsum(flat, w["router"], "tr"), "f32")
        chances = tape.unary("exponential", self.log_softmax(scores, "r", []))
        choices = graph.element(graph.op("topk", chances.value, k=copies, largest="true"), 1)
        order = self._argsort(graph.reshape(choices, [tokens * copies]))

        capacity = -(-tokens * copies // spec.experts)
        sources = graph.op("divide", order, graph.number(copies, order))
        sources = graph.op(
            "pad",
            sources,
            graph.constant(0, "s32"),
            padding=f"0_{capacity * spec.experts - tokens * copies}",
        )
        dealt = tape.reshape(
            tape.take(flat, Tensor(sources, "c")),
            "pecd",
            (ep, spec.experts // ep, capacity, spec.d_model),
        )
        done = self._exchange(self._mlp(self._exchange(dealt), w))
        back = Tensor(graph.reshape(self._argsort(order), (tokens, copies)), "tj")
        results = tape.take(tape.reshape(done, "cd", (capacity * spec.experts, spec.d_model)), back)

        grid = Tensor(graph.fill(0, Shape("s32", (tokens, copies, spec.experts))), "tjr")
        is_chosen = graph.op(
            "compare",
            tape.iota("r", grid),
            tape.spread(Tensor(choices, "tj"), grid).value,
            direction="EQ",
        )
        gates = tape.convert(
            tape.total(tape.mask(tape.spread(chances, grid), is_chosen), "r"), x.dtype
        )
        return tape.reshape(
            tape.total(tape.multiply(results, gates), "j"), x.axes, x.value.shape.dims
        )

    def _exchange(self, x: Tensor) -> Tensor:
        return self.tape.communicate(x, "all-to-all", "all-to-all", ["ep"], "p")

    def _argsort(self, keys: Instruction) -> Instruction:
        graph = self.tape.graph
        made = graph.op(
            "sort",
            keys,
            graph.make("iota", keys.shape, iota_dimension=0),
            dimensions=[0],
            is_stable="true",
        )
        sides = [graph.parameter("side", Shape("s32"), number) for number in range(4)]
        less = graph.computation("less", sides, graph.op("compare", *sides[:2], direction="LT"))
        made.callees = {"to_apply": (less,)}
        return graph.element(made, 1)
