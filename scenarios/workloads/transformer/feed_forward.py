"""The MLP of one layer, or its experts."""

import math

from hlosim.hlo.ir import Instruction
from hlosim.scenarios.models.weights import SHARED
from hlosim.scenarios.workloads.transformer.fp8 import FORWARD_TYPE, cast
from hlosim.scenarios.workloads.transformer.parts import ModelPart
from hlosim.scenarios.workloads.transformer.repetition import Tensors
from hlosim.scenarios.workloads.transformer.routing import route
from hlosim.scenarios.workloads.transformer.tape import Tensor


class FeedForward(ModelPart):
    def apply(self, x: Tensor, w: Tensors) -> Tensor:
        if "router" not in w:
            return self._mlp(x, w)
        routed = self._experts(x, w)
        shared = {name.removeprefix(SHARED): w[name] for name in w if name.startswith(SHARED)}
        return self.tape.add(routed, self._mlp(x, shared)) if shared else routed

    def _mlp(self, x: Tensor, w: Tensors, gates: Tensor | None = None) -> Tensor:
        tape, wide, x = self.tape, x.axes.replace("d", "f"), self.fan_out(x)
        first, *second = (
            tape.keep("mlp_in", self.project(x, w[name], wide))
            for name in ("gate", "up")
            if name in w
        )
        hidden = tape.multiply(first, tape.unary("logistic", first))
        hidden = tape.multiply(hidden, second[0]) if second else hidden
        if gates:
            gates = self.fan_out(gates)
            gates = tape.reshape(gates, gates.axes[:-1], gates.value.shape.dims[:-1])
            hidden = tape.multiply(hidden, gates)
        return self.fan_in(self.project(self.matmul_input(hidden), w["down"], x.axes))

    def _experts(self, x: Tensor, w: Tensors) -> Tensor:
        """Apply the experts, assuming that tokens are spread evenly over those in use."""
        spec, tape, ep = self.spec, self.tape, self.spec.grid.ep
        tokens, copies = math.prod(x.value.shape.dims[:2]), spec.experts_per_token
        flat = tape.reshape(x, "td", (tokens, spec.d_model))
        scores = tape.convert(tape.einsum(flat, w["router"], "tr"), "f32")
        routing = route(tape, tape.unary("exponential", self.log_softmax(scores, "r", [])), copies)

        in_use = spec.experts_in_use
        # Serving kernels also pick out and widen their weights, which is more like a fused dot.
        if spec.task != "decode" and not spec.quantization and ep * in_use == spec.experts:
            tape.graph.expert_axis = "e"
        capacity = -(-tokens * copies // (ep * in_use))
        length = ep * in_use * capacity

        def sent(queue: Tensor) -> Tensor:
            dealt = tape.reshape(queue, "pecd", (ep, in_use, capacity, queue.sizes["d"]))
            return self._swapped(self._exchange(dealt))

        arrived = self._kept_input(sent(routing.dispatch(flat, length)))
        # Megatron weighs a visit inside its expert, so the backward pass needs no expert's result.
        gates = None
        if spec.is_megatron and spec.task == "train":
            gates = tape.keep("expert_in", sent(routing.queued_gates(x.dtype, length)))
        done = self._exchange(self._swapped(self._mlp(arrived, w, gates)))
        results = routing.results(tape.reshape(done, "cd", (length, spec.d_model)))
        if not gates:
            results = tape.keep("expert_out", results)
            results = tape.multiply(results, tape.convert(routing.gates, x.dtype))
        return tape.reshape(tape.total(results, "j"), x.axes, x.value.shape.dims)

    def _kept_input(self, x: Tensor) -> Tensor:
        """Keep the tokens that reach the experts, under Megatron as their matmuls read them."""
        spec, tape = self.spec, self.tape
        if not (spec.is_megatron and spec.has_known_scales):
            return tape.keep("expert_in", x)
        return cast(tape, tape.keep("expert_in", cast(tape, x, FORWARD_TYPE)), x.dtype)

    def _exchange(self, x: Tensor) -> Tensor:
        return self.tape.communicate(x, "all-to-all", "all-to-all", ["ep"], "p")

    def _swapped(self, x: Tensor) -> Tensor:
        """Transpose the `ep` peer and expert axes, which makes the experts a batched matmul."""
        graph, order = self.tape.graph, [1, 0, 2, 3]

        def swap(value: Instruction) -> Instruction:
            if 1 in value.shape.dims[:2]:
                return graph.reshape(value, [value.shape.dims[d] for d in order])
            return graph.transpose(value, order)

        return self.tape.record(swap(x.value), "".join(x.axes[d] for d in order), (x, swap))
