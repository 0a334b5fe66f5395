"""The parts of a transformer, on one device. b is the batch, s and t the sequence, d the model."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from hlosim.hlo.ir import Instruction
from hlosim.hlo.shapes import Shape, tuple_of
from hlosim.scenarios.settings.transformer import Transformer
from hlosim.scenarios.workloads.transformer.repetition import Tensors
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor

Cache = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""A cache takes a step's keys and values, and gives all that are to be attended to."""

_CAUSAL = 2  # Transformer Engine's NVTE_Mask_Type


@dataclass(frozen=True)
class Layers:
    spec: Transformer
    tape: Tape

    def block(
        self, x: Tensor, weights: Tensors, cache: Cache | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Apply one layer, and give its output along with its keys and values."""
        tape, w = self.tape, {name: self.weight(each) for name, each in weights.items()}
        x = tape.keep("layer_input", x)
        h = self._fan_out(self.norm(x, w["attention_norm"]))
        q = tape.keep("query", tape.einsum(h, w["query"], "bsngk"))
        k, v = (tape.keep(name, tape.einsum(h, w[name], "bsnk")) for name in ("key", "value"))
        if cache:
            context = self._unfused_attention(q, *cache(k, v), is_causal=False)
        else:
            context = (
                self._flash_attention if self.spec.attention == "flash" else self._unfused_attention
            )(q, k, v)
        x = tape.add(
            x, tape.keep("attention_out", self._fan_in(tape.einsum(context, w["out"], "bsd")))
        )
        h = self.norm(x, w["mlp_norm"])
        return tape.add(x, self._experts(h, w) if "router" in w else self._mlp(h, w)), [k, v]

    def weight(self, shard: Tensor, is_outer: bool = False) -> Tensor:
        """Convert and gather a weight. On the way back, its gradient is summed and scattered."""
        spec, tape = self.spec, self.tape
        if not self.sums_later(spec):
            shard = tape.communicate(shard, None, "all-reduce", replica_axes(shard.axes, is_outer))
        is_narrow = shard.dtype in ("f8e4m3fn", "s8")
        shard = shard if is_narrow else tape.convert(shard, spec.compute_dtype)
        if len(shard.axes) > 1:
            is_dus = spec.gathers == "dus" and spec.grid.fsdp > 1
            whole = tape.communicate(shard, "all-gather", "reduce-scatter", ["fsdp"], "d")
            whole.value = self._gathered_by_dus(shard, whole.value) if is_dus else whole.value
            shard = whole
        return tape.convert(shard, spec.compute_dtype)

    @staticmethod
    def sums_later(spec: Transformer) -> bool:
        """Say whether a weight has several gradients a step, so replicas add theirs at its end."""
        return spec.grid.pp > 1 or (spec.accumulation or 1) > 1

    def _gathered_by_dus(self, shard: Tensor, whole: Instruction) -> Instruction:
        graph = self.tape.graph
        offset = graph.op("multiply", graph.place("fsdp"), graph.constant(shard.sizes["d"], "s32"))
        starts = [offset if axis == "d" else graph.constant(0, "s32") for axis in shard.axes]
        placed = graph.op("dynamic-update-slice", graph.number(0, whole), shard.value, *starts)
        return graph.collective("all-reduce", placed, ["fsdp"])

    def _fan_out(self, x: Tensor) -> Tensor:
        return self.tape.communicate(x, None, "all-reduce", ["tp"])

    def _fan_in(self, x: Tensor) -> Tensor:
        return self.tape.communicate(x, "all-reduce", None, ["tp"])

    def norm(self, x: Tensor, scale: Tensor) -> Tensor:
        tape = self.tape
        wide = tape.convert(x, "f32")
        mean = tape.scale(tape.total(tape.multiply(wide, wide), "d"), 1 / self.spec.d_model)
        unit = tape.multiply(wide, tape.unary("rsqrt", tape.add(mean, tape.scalar(1e-6, "f32"))))
        return tape.multiply(tape.convert(unit, x.dtype), scale)

    def _log_softmax(self, x: Tensor, axis: str, across: list[str]) -> Tensor:
        tape, graph = self.tape, self.tape.graph
        top = graph.reduce(x.value, [x.axes.index(axis)], "maximum")
        top = graph.op("negate", graph.collective("all-reduce", top, across, reducer="maximum"))
        shifted = tape.add(x, Tensor(top, x.axes.replace(axis, "")))
        total = tape.total(tape.unary("exponential", shifted), axis)
        total = tape.communicate(total, "all-reduce", "all-reduce", across)
        return tape.add(shifted, tape.scale(tape.unary("log", total), -1))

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
            tape.unary("exponential", self._log_softmax(scores, "t", [])), q.dtype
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

    def _mlp(self, x: Tensor, w: Tensors) -> Tensor:
        tape, wide, x = self.tape, x.axes.replace("d", "f"), self._fan_out(x)
        first, *second = (
            tape.keep("mlp_in", tape.einsum(x, w[name], wide))
            for name in ("gate", "up")
            if name in w
        )
        hidden = tape.multiply(first, tape.unary("logistic", first))
        hidden = tape.multiply(hidden, second[0]) if second else hidden
        return self._fan_in(tape.einsum(hidden, w["down"], x.axes))

    def _experts(self, x: Tensor, w: Tensors) -> Tensor:
        """Apply the experts. Tokens are dealt out evenly, as perfectly balanced routing would."""
        spec, tape, graph = self.spec, self.tape, self.tape.graph
        tokens, copies, ep = math.prod(x.value.shape.dims[:2]), spec.experts_per_token, spec.grid.ep
        flat = tape.reshape(x, "td", (tokens, spec.d_model))
        scores = tape.convert(tape.einsum(flat, w["router"], "tr"), "f32")
        chances = tape.unary("exponential", self._log_softmax(scores, "r", []))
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

    def _own_ids(self, tokens: Tensor, rows: int) -> Tensor:
        """Turn token ids into rows of this device's part of the vocabulary."""
        graph = self.tape.graph
        first = graph.op("multiply", graph.place("tp"), graph.constant(-rows, "s32"))
        return self.tape.constants().add(tokens, Tensor(first, ""))

    def embed(self, tokens: Tensor, shard: Tensor) -> Tensor:
        tape, graph, table = self.tape, self.tape.graph, self.weight(shard, is_outer=True)
        ids = self._own_ids(tokens, table.sizes["v"])
        found = tape.take(table, ids)
        unsigned = graph.convert(tape.constants().spread(ids, found).value, "u32")
        is_own = graph.op(
            "compare", unsigned, graph.number(table.sizes["v"], unsigned), direction="LT"
        )
        return self._fan_in(tape.mask(found, is_own))

    def logits(self, x: Tensor, weights: Tensors) -> Tensor:
        scale, head = (
            self.weight(w, is_outer=True)
            for w in (weights["final_norm"], weights.get("head", weights["embedding"]))
        )
        return self.tape.einsum(self._fan_out(self.norm(x, scale)), head, "bsv")

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Compute this device's share of the mean cross-entropy."""
        tape = self.tape
        chances = self._log_softmax(tape.convert(logits, "f32"), "v", ["tp"])
        ids = tape.constants().spread(self._own_ids(targets, logits.sizes["v"]), chances)
        is_target = tape.graph.op("compare", tape.iota("v", chances), ids.value, direction="EQ")
        return tape.scale(
            tape.total(tape.mask(chances, is_target), "bsv"), -1 / self.spec.tokens_per_step
        )


def replica_axes(axes: str, is_outer: bool) -> list[str]:
    """List the mesh axes along which a weight is the same and the data differs."""
    is_replicated = {
        "pp": is_outer,
        "dp": True,
        "fsdp": axes.lstrip("L") == "d",
        "ep": "e" not in axes,
    }
    return [axis for axis, holds in is_replicated.items() if holds]
