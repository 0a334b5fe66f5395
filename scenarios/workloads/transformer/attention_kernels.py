"""Attention over one block of keys, as a fused custom-call or as plain HLO.

Queries have the axes bsngk (batch, sequence, key-value head, query head within it, head dimension),
and keys and values bsnk. `sums` is the log-sum-exp of each query's scores, with the axes bngs.
"""

from dataclasses import dataclass

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.shapes import Shape, tuple_of
from hlosim.scenarios.workloads.transformer.graph import GraphBuilder, Values
from hlosim.scenarios.workloads.transformer.parts import ModelPart
from hlosim.scenarios.workloads.transformer.positions import Positions, Window, is_visible
from hlosim.scenarios.workloads.transformer.tape import Tensor

UNSEEN = -1e30
"""The score of a key that a query does not see."""

_WHOLE = Positions()
_CAUSAL = 2  # Transformer Engine's NVTE_Mask_Type


@dataclass(frozen=True)
class Flash:
    """Attention as Transformer Engine's calls, which stand for any fused kernel.

    Their config gives the mask as far as cost needs it. `query_stride` and `chunk_size` are ours.
    """

    graph: GraphBuilder
    window: Window | None

    def forward(self, inputs: Values, keys: Positions = _WHOLE) -> Values:
        """Give the context and the sums, from queries, keys and values."""
        q, k, v = inputs
        b, s, n, g, _ = q.shape.dims
        width = v.shape.dims[-1]
        shapes = [q.shape.with_dims((b, s, n * g, width)), Shape("f32", (b, n * g, s))]
        context, sums = self._call("forward", shapes, [self._by_head(q), k, v], keys)
        return [
            self.graph.reshape(context, (b, s, n, g, width)),
            self.graph.reshape(sums, (b, n, g, s)),
        ]

    def backward(
        self, inputs: Values, results: Values, gradient: Instruction, keys: Positions = _WHOLE
    ) -> Values:
        """Give the inputs' gradients. `results` may cover more keys than are among the inputs."""
        (q, k, v), (context, sums) = inputs, results
        b, s, n, g, _ = q.shape.dims
        given = [self._by_head(q), k, v]
        more = [self.graph.reshape(sums, (b, n * g, s)), *map(self._by_head, (context, gradient))]
        to_q, *others = self._call("backward", [x.shape for x in given], given + more, keys)
        return [self.graph.reshape(to_q, q.shape.dims), *others]

    def _by_head(self, x: Instruction) -> Instruction:
        b, s, n, g, width = x.shape.dims
        return self.graph.reshape(x, (b, s, n * g, width))

    def _call(self, way: str, shapes: list[Shape], operands: Values, keys: Positions) -> Values:
        config = {"kv_max_seqlen": operands[1].shape.dims[1], "mask_type": _CAUSAL}
        if (stride := self.graph.sizes["cp"] // keys.stride) > 1:
            config["query_stride"] = stride
        if self.window:
            name = "chunk_size" if self.window.is_chunked else "window_size_left"
            config[name] = -(-self.window.tokens // keys.stride)
        text = ", ".join(f"{name} = {number} : i64" for name, number in config.items())
        target = f"te_fused_attn_{way}_ffi"
        return self.graph.elements(
            self.graph.custom_call(target, tuple_of(shapes), operands, backend_config=f"{{{text}}}")
        )


@dataclass(frozen=True)
class Unfused(ModelPart):
    """Attention as matmuls and a softmax, which compute every score and then mask some."""

    window: Window | None

    def scores(self, q: Tensor, k: Tensor) -> Tensor:
        return self.tape.einsum(q, self.tape.rename(k, "btnk"), "bnsgt")

    def masked(self, scores: Tensor, queries: Positions, keys: Positions) -> Tensor:
        """Scale the scores, and hide those of keys that their query does not see."""
        tape, graph, dims = self.tape, self.tape.graph, scores.value.shape.dims
        query = queries.along(graph, dims, scores.axes.index("s"))
        key = keys.along(graph, dims, scores.axes.index("t"))
        scaled = tape.scale(tape.convert(scores, "f32"), self.spec.key_width**-0.5)
        return tape.mask(scaled, is_visible(graph, query, key, self.window), UNSEEN)

    def average(self, masked: Tensor, v: Tensor) -> Tensor:
        """Weigh the values by the softmax of the scores."""
        return self._weighed(self.tape.unary("exponential", self.log_softmax(masked, "t", [])), v)

    def forward(self, inputs: Values, keys: Positions = _WHOLE) -> Values:
        """Give the context, the sums and the scores, from queries, keys and values."""
        graph, (q, k, v) = self.tape.graph, _named(inputs)
        own = Unfused(self.spec, tape := self.tape.constants(), self.window)
        scores = own.scores(q, k)
        masked = own.masked(scores, Positions.own(graph), keys)
        top = Tensor(graph.reduce(masked.value, [masked.axes.index("t")], "maximum"), "bnsg")
        shifted = tape.unary("exponential", tape.add(masked, tape.scale(top, -1)))
        sums = tape.add(top, tape.unary("log", tape.total(shifted, "t")))
        weights = tape.unary("exponential", tape.add(masked, tape.scale(sums, -1)))
        context = own._weighed(weights, v)
        return [context.value, graph.transpose(sums.value, [0, 1, 3, 2]), scores.value]

    def backward(
        self, inputs: Values, results: Values, gradient: Instruction, keys: Positions = _WHOLE
    ) -> Values:
        """Give the inputs' gradients. `results` may cover more keys than are among the inputs.

        If the scores are not among the results, they are made again.
        """
        graph, (q, k, v), (context, sums, *given) = self.tape.graph, _named(inputs), results
        own = Unfused(self.spec, tape := self.tape.constants(), self.window)
        scores = own.scores(q, k)
        scores.value = given[0] if given else scores.value
        masked = own.masked(scores, Positions.own(graph), keys)
        divisor = Tensor(graph.op("negate", graph.transpose(sums, [0, 1, 3, 2])), "bnsg")
        weights = tape.unary("exponential", tape.add(masked, divisor))
        tape.send(own._weighed(weights, v), gradient)
        # The softmax's gradient subtracts sum(context * d_context), as in FlashAttention.
        product = graph.op("multiply", *(graph.convert(x, "f32") for x in (context, gradient)))
        taken = graph.transpose(graph.reduce(product, [4]), [0, 2, 1, 3])
        tape.send(tape.total(weights, "t"), graph.op("negate", taken))
        tape.backward()
        return [tape.gradient_of(tensor) for tensor in (q, k, v)]

    def _weighed(self, weights: Tensor, v: Tensor) -> Tensor:
        tape = self.tape
        return tape.einsum(tape.convert(weights, v.dtype), tape.rename(v, "btnk"), "bsngk")


def _named(inputs: Values) -> list[Tensor]:
    return [Tensor(x, axes) for x, axes in zip(inputs, ("bsngk", "bsnk", "bsnk"), strict=True)]
