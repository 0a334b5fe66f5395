"""The attention of one layer, from its normalised input to its output."""

from collections.abc import Callable

from hlosim.hlo.shapes import Shape, tuple_of
from hlosim.scenarios.workloads.transformer.parts import Part
from hlosim.scenarios.workloads.transformer.repetition import Tensors
from hlosim.scenarios.workloads.transformer.tape import Tensor

Cache = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""A cache takes a step's keys and values, and gives all that are to be attended to."""

_CAUSAL = 2  # Transformer Engine's NVTE_Mask_Type


class Attention(Part):
    def apply(self, x: Tensor, w: Tensors, cache: Cache | None) -> tuple[Tensor, list[Tensor]]:
        """Give the output, along with the keys and values."""
        tape, h = self.tape, self.fan_out(x)
        q = tape.keep("query", tape.einsum(h, w["query"], "bsngk"))
        k, v = (tape.keep(name, tape.einsum(h, w[name], "bsnk")) for name in ("key", "value"))
        if cache:
            context = self._unfused_attention(q, *cache(k, v), is_causal=False)
        elif self.spec.attention == "flash":
            context = self._flash_attention(q, k, v)
        else:
            context = self._unfused_attention(q, k, v)
        return tape.keep("attention_out", self.fan_in(tape.einsum(context, w["out"], "bsd"))), [
            k,
            v,
        ]

    def _unfused_attention(self, q: Tensor, k: Tensor, v: Tensor, is_causal: bool = True) -> Tensor:
        tape = self.tape
        k, v = (tape.rename(each, "btnk") for each in (k, v))
        scores = tape.keep("scores", tape.einsum(q, k, "bnsgt"))
        scores = tape.scale(tape.convert(scores, "f32"), self.spec.width**-0.5)
        if is_causal:
            visible = tape.graph.op(
                "compare", tape.iota("s", scores), tape.iota("t", scores), direction="GE"
            )
            scores = tape.mask(scores, visible, -1e30)
        weights = tape.convert(
            tape.unary("exponential", self.log_softmax(scores, "t", [])), q.dtype
        )
        return tape.keep("context", tape.einsum(weights, v, "bsngk"))

    def _flash_attention(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Write attention as Transformer Engine's calls, which stand for any fused kernel."""
        tape, graph = self.tape, self.tape.graph
        b, s, n, g, width = q.value.shape.dims
        config = f"{{kv_max_seqlen = {s} : i64, mask_type = {_CAUSAL} : i64}}"
        inputs = [tape.reshape(q, "bshk", (b, s, n * g, width)), k, v]
        given = [each.value for each in inputs]
        shapes = tuple_of([given[0].shape, Shape("f32", (b, n * g, s))])
        results = graph.elements(
            graph.custom_call("te_fused_attn_forward_ffi", shapes, given, backend_config=config)
        )
        context, sums = (
            tape.keep("context", Tensor(x, axes))
            for x, axes in zip(results, ("bshk", "bhs"), strict=True)
        )

        def differentiate() -> None:
            operands, shapes = (
                [*given, sums.value, context.value, tape.gradient_of(context)],
                tuple_of(x.shape for x in given),
            )
            call = graph.custom_call(
                "te_fused_attn_backward_ffi", shapes, operands, backend_config=config
            )
            for tensor, gradient in zip(inputs, graph.elements(call), strict=True):
                tape.send(tensor, gradient)

        tape.steps.append(differentiate)
        return tape.reshape(context, q.axes, q.value.shape.dims)
