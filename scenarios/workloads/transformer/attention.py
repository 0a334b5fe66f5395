"""The attention of one layer, from its normalised input to its output."""

from collections.abc import Callable

from hlosim.hlo.ir import Instruction
from hlosim.scenarios.models.architecture import Latent
from hlosim.scenarios.models.attention import cached_tokens
from hlosim.scenarios.workloads.transformer.attention_kernels import Flash, Unfused
from hlosim.scenarios.workloads.transformer.graph import Values
from hlosim.scenarios.workloads.transformer.parts import ModelPart
from hlosim.scenarios.workloads.transformer.positions import Positions, Window, rotated
from hlosim.scenarios.workloads.transformer.repetition import Tensors
from hlosim.scenarios.workloads.transformer.ring import Ring
from hlosim.scenarios.workloads.transformer.slices import join, sliced, split
from hlosim.scenarios.workloads.transformer.tape import Tensor

Cache = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
"""A cache takes a step's keys and values, and gives all that are to be attended to."""


class Attention(ModelPart):
    def apply(
        self, x: Tensor, w: Tensors, cache: Cache | None, window: int | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Give the output, along with what a cache holds of these tokens."""
        spec, tape = self.spec, self.tape
        limit = None
        if window and window < spec.sequence:
            limit = Window(window, spec.window_kind == "chunked")
        if spec.latent:
            context, cached = self._latent(spec.latent, x, w, cache, limit)
        else:
            context, cached = self._grouped(x, w, cache, limit)
        output = tape.keep("attention_out", self.fan_in(self.project(context, w["out"], "bsd")))
        return output, [self._latest(tensor, window) for tensor in cached]

    def _grouped(
        self, x: Tensor, w: Tensors, cache: Cache | None, window: Window | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Give the context of grouped-query attention, and its keys and values."""
        tape, h = self.tape, self.fan_out(x)
        rotary = self.spec.width if self.spec.rotary else 0
        q = tape.keep("query", self._rotated(self.project(h, w["query"], "bsngk"), rotary))
        k = self.project(h, self._shared(w["key"]), "bsnk")
        k = tape.keep("key", self._rotated(k, rotary))
        v = tape.keep("value", self.project(h, self._shared(w["value"]), "bsnk"))
        if not cache:
            return self._attend(q, k, v, window), [k, v]
        kernel, (keys, values) = Unfused(self.spec, tape, window), cache(k, v)
        return self._from_cache(kernel, kernel.scores(q, keys), values), [k, v]

    def _latent(
        self, sizes: Latent, x: Tensor, w: Tensors, cache: Cache | None, window: Window | None
    ) -> tuple[Tensor, list[Tensor]]:
        """Give the context of latent attention, and its rotary keys and latents."""
        tape, h = self.tape, x
        if sizes.q_rank:
            h = tape.keep("query", self.project(x, w["query_down"], "bsr"))
            h = self.norm(tape.rename(h, "bsd"), w["query_norm"])
        q = self.project(self.fan_out(h), w["query"], "bsngk")
        q = tape.keep("query", self._rotated(q, sizes.rope_dim))
        down = tape.keep("key", self.project(x, w["kv_down"], "bsr"))
        latent, rotary = split(tape, tape.rename(down, "bsd"), sizes.kv_rank)
        latent = self.fan_out(self.norm(latent, w["kv_norm"]))
        rotary = self._rotated(tape.rename(self.fan_out(rotary), "bsk"), sizes.rope_dim)
        b, s, n, _, _ = q.value.shape.dims
        cached = [
            tape.reshape(tensor, "bsnk", (b, s, 1, tensor.value.shape.dims[-1]))
            for tensor in (rotary, latent)
        ]
        if cache:
            return self._absorbed(q, w["kv_up"], *cache(*cached), window), cached
        plain, v = split(tape, self.project(latent, w["kv_up"], "bsnk"), self.spec.width)
        like = Tensor(
            tape.graph.fill(0, q.value.shape.with_dims((b, s, n, sizes.rope_dim))), "bsnk"
        )
        k = tape.keep("key", join(tape, plain, tape.spread(rotary, like)))
        return self._attend(q, k, tape.keep("value", v), window), cached

    def _absorbed(
        self, q: Tensor, up: Tensor, rotary: Tensor, latents: Tensor, window: Window | None
    ) -> Tensor:
        """Attend to cached latents, with the up-projection absorbed into the query and context."""
        tape, kernel = self.tape, Unfused(self.spec, self.tape, window)
        b, s, n, _, _ = q.value.shape.dims
        to_keys, to_values = split(tape, up, self.spec.width)
        plain, turned = split(tape, q, self.spec.width)

        def regrouped(x: Tensor, axes: str, *heads: int) -> Tensor:
            return tape.reshape(x, axes, (b, s, *heads, x.value.shape.dims[-1]))

        absorbed = regrouped(tape.einsum(plain, to_keys, "bsngd"), "bsngk", 1, n)
        scores = tape.add(
            kernel.scores(absorbed, latents),
            kernel.scores(regrouped(turned, "bsngk", 1, n), rotary),
        )
        context = regrouped(self._from_cache(kernel, scores, latents), "bsngd", n, 1)
        return tape.einsum(context, to_values, "bsngk")

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, window: Window | None) -> Tensor:
        """Give the context of this device's queries, over the keys of all `cp` devices."""
        spec, tape, graph = self.spec, self.tape, self.tape.graph
        unfused = Unfused(spec, tape, window)
        kernel = Flash(graph, window) if spec.attention == "flash" else unfused
        if spec.context == "ring" and spec.grid.cp > 1:
            ring = Ring(graph, kernel, kernel is unfused and self._backward_has_scores())
            return self._with_custom_gradient([q, k, v], ring.forward, ring.backward)
        k, v = map(self._gathered, (k, v))
        if spec.attention == "flash":
            return self._with_custom_gradient([q, k, v], kernel.forward, kernel.backward)
        scores = tape.keep("scores", unfused.scores(q, k))
        masked = unfused.masked(scores, Positions.own(graph), Positions())
        return tape.keep("context", unfused.average(masked, v))

    def _backward_has_scores(self) -> bool:
        """Say whether the backward pass already has the scores, saved or recomputed."""
        saved = {*self.tape.policy.keep, *self.tape.policy.offload}
        if "scores" in saved:
            return self.spec.task == "train"
        return "context" not in saved and self.tape.recalled is not None

    def _with_custom_gradient(
        self,
        inputs: list[Tensor],
        forward: Callable[[Values], Values],
        backward: Callable[[Values, Values, Instruction], Values],
    ) -> Tensor:
        """Record attention as one operation with its own backward rule, like `jax.custom_vjp`.

        That rule reads the context, the log-sum-exp, and the scores if `forward` gives them.
        """
        tape, given = self.tape, [each.value for each in inputs]
        first, second, *rest = forward(given)
        context = tape.keep("context", Tensor(first, "bsngk"))
        sums = tape.keep("context", Tensor(second, "bngs"))
        scores = [tape.keep("scores", Tensor(instruction, "")).value for instruction in rest]

        def differentiate() -> None:
            results = [context.value, sums.value, *scores]
            gradients = backward(given, results, tape.gradient_of(context))
            for tensor, gradient in zip(inputs, gradients, strict=True):
                tape.send(tensor, gradient)

        tape.steps.append(differentiate)
        return context

    def _from_cache(self, kernel: Unfused, scores: Tensor, values: Tensor) -> Tensor:
        first = self.tape.graph.constant(self.spec.sequence - values.sizes["s"], "s32")
        return kernel.average(kernel.masked(scores, self._positions(), Positions(first)), values)

    def _gathered(self, x: Tensor) -> Tensor:
        """Gather keys or values over `cp`, into the order of the sequence."""
        tape, ways, (b, s, n, k) = self.tape, self.spec.grid.cp, x.value.shape.dims
        if ways == 1:
            return x
        own = tape.reshape(x, "bscnk", (b, s, 1, n, k))
        whole = tape.communicate(own, "all-gather", "reduce-scatter", ["cp"], "c")
        return tape.reshape(whole, x.axes, (b, s * ways, n, k))

    def _shared(self, weight: Tensor) -> Tensor:
        """Sum the gradient of a key-value head over the `tp` devices that hold it."""
        graph, copies = self.tape.graph, self.spec.grid.tp // self.spec.kv
        if copies < 2:
            return weight
        return self.tape.record(
            weight.value, weight.axes, (weight, lambda g: graph.sum_among_nearest(g, copies))
        )

    def _positions(self) -> Positions:
        graph = self.tape.graph
        if self.spec.task == "decode":
            return Positions(graph.constant(self.spec.sequence - 1, "s32"))
        return Positions.own(graph)

    def _rotated(self, x: Tensor, width: int) -> Tensor:
        return rotated(self.tape, x, self._positions(), width)

    def _latest(self, x: Tensor, window: int | None) -> Tensor:
        """Cut keys or values down to this device's share of those that a cache keeps."""
        length = x.sizes["s"]
        kept = -(-cached_tokens(self.spec.sequence, window) // self.spec.grid.cp)
        return Tensor(sliced(self.tape.graph, x.value, max(length - kept, 0), length, 1), x.axes)
