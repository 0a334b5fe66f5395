"""The update of the weights, by Adam."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from hlosim.hlo.ir import Instruction
from hlosim.scenarios.models.transformer import Transformer
from hlosim.scenarios.workloads.transformer.graph import GraphBuilder, Values
from hlosim.scenarios.workloads.transformer.parts import ModelPart

LAST_MICROBATCHES = "last_microbatches"
"""The loop beside which Megatron sums gradients over replicas, and gathers the new weights."""


@dataclass(frozen=True)
class Update:
    """The update of one weight, which is replicated along the `replicas` axes.

    With `shard_optimizer` (ZeRO-1), each replica updates an equal slice of the flattened weight.
    """

    spec: Transformer
    graph: GraphBuilder
    weight: Instruction
    replicas: Sequence[str]

    @property
    def _ways(self) -> int:
        return self.spec.optimizer_shards(self.replicas)

    @property
    def state_dims(self) -> tuple[int, ...]:
        whole, ways = self.weight.shape, self._ways
        return whole.dims if ways == 1 else (math.ceil(whole.element_count / ways),)

    def apply(self, gradient: Instruction, state: Values) -> Values:
        """Give the new weight, and then the new state."""
        graph, wide = self.graph, self.spec.optimizer_dtype
        mean, square, *master = (graph.convert(each, wide) for each in state)
        gradient = graph.convert(
            self._summed(graph.convert(gradient, self.spec.summed_dtype)), wide
        )
        own = master[0] if master else self._own_part(self.weight)
        own, mean, square = _adam(graph, own, mean, square, gradient)
        weight = self._gathered(graph.convert(own, self.spec.stored_dtype))
        dtypes = self.spec.optimizer_state.values()
        return [weight, *map(graph.convert, (mean, square, own), dtypes)]

    def _summed(self, gradient: Instruction) -> Instruction:
        if self._ways > 1:
            return self._collective("reduce-scatter", self._flat(gradient), 0)
        if ModelPart.sums_later(self.spec):
            return self._collective("all-reduce", gradient)
        return gradient

    def _collective(self, kind: str, x: Instruction, dimension: int | None = None) -> Instruction:
        return self.graph.collective(kind, x, self.replicas, dimension, beside=LAST_MICROBATCHES)

    def _flat(self, x: Instruction) -> Instruction:
        flat = self.graph.reshape(x, [x.shape.element_count])
        return self._padded(flat, -x.shape.element_count % self._ways)

    def _padded(self, flat: Instruction, count: int) -> Instruction:
        zero = self.graph.constant(0, flat.shape.element_type)
        return self.graph.op("pad", flat, zero, padding=f"0_{count}") if count else flat

    def _own_part(self, x: Instruction) -> Instruction:
        if self._ways == 1:
            return x
        graph, place = self.graph, self.graph.constant(0, "s32")
        for axis, size in graph.sizes.items():
            if axis in self.replicas and size > 1:
                outer = graph.op("multiply", place, graph.constant(size, "s32"))
                place = graph.op("add", outer, graph.place(axis))
        return graph.row(graph.reshape(self._flat(x), (self._ways, *self.state_dims)), place)

    def _gathered(self, own: Instruction) -> Instruction:
        if self._ways == 1:
            return own
        flat, whole = self._collective("all-gather", own, 0), self.weight.shape
        flat = self._padded(flat, whole.element_count - flat.shape.element_count)
        return self.graph.reshape(flat, whole.dims)


def _adam(
    graph: GraphBuilder,
    weight: Instruction,
    mean: Instruction,
    square: Instruction,
    gradient: Instruction,
) -> Values:
    op, number = graph.op, graph.number

    def blend(old: Instruction, new: Instruction, rate: float) -> Instruction:
        return op(
            "add",
            op("multiply", old, number(1 - rate, old)),
            op("multiply", new, number(rate, new)),
        )

    mean, square = (
        blend(mean, gradient, 0.1),
        blend(square, op("multiply", gradient, gradient), 0.05),
    )
    change = op("divide", mean, op("add", op("sqrt", square), number(1e-6, square)))
    return [op("subtract", weight, op("multiply", change, number(1e-4, change))), mean, square]
