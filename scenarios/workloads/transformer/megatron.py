"""The microbatches of a step as Megatron runs them, up to the sums of the weights' gradients.

Stages have programs of their own and run out of step, so no one device's program is the step. This
one is its critical path: the fullest stage's ticks, the ticks of the bubble, and the last stage's
head. It has the step's time and the fullest stage's memory, but not a pipeline's values.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.marks import PIPELINE_TICK
from hlosim.hlo.ir.shapes import HOST_SPACE, Shape
from hlosim.hlo.ops.custom_calls import VIEW_TARGET
from hlosim.scenarios.models.least_memory import offloaded_bytes
from hlosim.scenarios.models.stacks import LAYER
from hlosim.scenarios.models.transformer import Transformer
from hlosim.scenarios.workloads.transformer.fp8 import FORWARD_TYPE
from hlosim.scenarios.workloads.transformer.graph import BACKWARD, GraphBuilder, LoopState, Values
from hlosim.scenarios.workloads.transformer.layers import run_layers
from hlosim.scenarios.workloads.transformer.optimiser import LAST_MICROBATCHES
from hlosim.scenarios.workloads.transformer.parts import is_cast_early
from hlosim.scenarios.workloads.transformer.repetition import Tensors, WeightSlice, summed_with
from hlosim.scenarios.workloads.transformer.slices import sliced
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor
from hlosim.scenarios.workloads.transformer.vocabulary import Vocabulary

WritePass = Callable[[Tape, Tensors, LoopState, Instruction], None]
"""Writes one forward and backward pass, given the weights, the loop's state and its number."""


class PipelineWork(NamedTuple):
    """How often each kind of work lies on a pipeline's critical path."""

    ticks: int
    """Passes through one virtual stage, forward and back, with those of the bubble."""
    bubble_ticks: int
    heads: int

    @classmethod
    def of(cls, spec: Transformer) -> "PipelineWork":
        stages, turns = spec.grid.pp, spec.accumulation or 1
        count, fullest = turns * spec.pipeline_microbatches, math.ceil(spec.layers / stages)
        bubble = turns * (stages - 1)
        ticks = math.ceil(count * fullest * spec.pipeline_laps / spec.stack.depth)
        # Where layers do not divide, the two end stages get fewer. The head fills that time first.
        spare_layers = math.ceil((stages * fullest - spec.layers) / 2)
        layer = (spec.weight_products + spec.attention_products) / spec.layers
        uncovered = 1 - spare_layers * layer / (spec.vocab * spec.d_model)
        return cls(ticks + bubble, bubble, max(math.ceil(count * uncovered), 1))


@dataclass
class Microbatches:
    """Writes loops of microbatches. Their state is a mapping, which each pass updates in place."""

    spec: Transformer
    graph: GraphBuilder
    weights: Tensors

    def gradients(self, tokens: Instruction, targets: Instruction) -> Values:
        """Give this device's share of the loss, and then the sum of each weight's gradients."""
        spec, graph = self.spec, self.graph
        state = {"tokens": tokens, "targets": targets, "loss": graph.constant(0, "f32")}
        for name, weight in self.weights.items():
            in_fp8 = name.startswith(LAYER) and is_cast_early(spec, name, weight)
            state[name] = graph.convert(weight.value, FORWARD_TYPE if in_fp8 else weight.dtype)
            state[f"sum.{name}"] = graph.zeros(weight.value, spec.summed_dtype)
        count = tokens.shape.dims[0]
        work: WritePass = self._whole_model
        if spec.grid.pp > 1:
            path = PipelineWork.of(spec)
            dims = tokens.shape.dims[1], spec.local_sequence // spec.sequence_shards, spec.d_model
            for name in ("x", "gradient"):
                state[name] = graph.fill(0, Shape(spec.activation_dtype, dims))
            state = self._loop("pipeline_head", range(path.heads), state, self._head)
            count, work = path.ticks, self._tick
        # A virtual stage's gradients are complete once the last round of microbatches has left it.
        last = count - min((spec.pipeline_laps - 1) * spec.grid.pp + 1, count)
        state = self._loop("microbatches", range(last), state, work)
        state = self._loop(LAST_MICROBATCHES, range(last, count), state, work)
        # The weights stay in memory beside their fp8 copies, though no matmul reads them.
        loss = self._after(state["loss"], [weight.value for weight in self.weights.values()])
        return [loss, *(state[f"sum.{name}"] for name in self.weights)]

    def _whole_model(
        self, tape: Tape, weights: Tensors, state: LoopState, turn: Instruction
    ) -> None:
        tokens = Tensor(self.graph.row(state["tokens"], turn), "bs")
        x = Vocabulary(self.spec, tape).embed(tokens, weights["embedding"])
        self._loss(tape, run_layers(self.spec, tape, x, weights)[0], weights, state, turn)

    def _head(self, tape: Tape, weights: Tensors, state: LoopState, turn: Instruction) -> None:
        """Write the last stage's head, while that stage's microbatches are in flight."""
        spec, x = self.spec, Tensor(state["x"], "bsd")
        run_layers(spec, layers := tape.constants(), Tensor(x.value, x.axes), weights)
        held = self._held(layers, (spec.pipeline_laps - 1) * spec.grid.pp + 1)
        x.value = self._after(x.value, held)
        self._loss(tape, x, weights, state, turn)
        state["gradient"] = self._after(tape.gradient_of(x), held)

    def _loss(
        self, tape: Tape, x: Tensor, weights: Tensors, state: LoopState, turn: Instruction
    ) -> None:
        targets = Tensor(self.graph.row(state["targets"], turn), "bs")
        loss = Vocabulary(self.spec, tape).loss(x, weights, targets)
        tape.send(loss, self.graph.number(1, loss.value))
        tape.backward()
        state["loss"] = self.graph.added(state["loss"], loss.value)

    def _tick(self, tape: Tape, weights: Tensors, state: LoopState, _: Instruction) -> None:
        """Write a virtual stage, while the first stage's other microbatches are in flight."""
        graph, x = self.graph, Tensor(state["x"], "bsd")
        with tape.scope(PIPELINE_TICK):
            y = run_layers(self.spec, tape, x, weights)[0]
        held = self._held(tape, self.spec.pipeline_slots - 1)
        tape.send(y, self._after(state["gradient"], held))
        tape.backward()
        state["x"] = graph.shift(y.value, 1, wraps=True)
        with graph.during(BACKWARD):
            state["gradient"] = graph.shift(self._after(tape.gradient_of(x), held), -1, wraps=True)

    def _held(self, tape: Tape, count: int) -> Values:
        """Set aside memory for this many more passes, each of which saves what the tape has."""
        away = offloaded_bytes(self.spec) // self.spec.pipeline_slots
        here = sum(each.shape.data_bytes for each in tape.saved) - away
        shapes = [Shape("u8", (count, here)), Shape("u8", (count, away)).in_space(HOST_SPACE)]
        with tape.constants().scope("microbatches_in_flight"):
            return [self.graph.allocate(each) for each in shapes if each.element_count]

    def _after(self, value: Instruction, held: Values) -> Instruction:
        """Give the same value, at a point at which this memory is in use."""
        return self.graph.custom_call(VIEW_TARGET, value.shape, [value, *held])

    def _loop(self, name: str, turns: range, state: LoopState, work: WritePass) -> LoopState:
        graph = self.graph

        def body(index: Instruction, values: Values) -> tuple[Values, Values]:
            inside, tape = dict(zip(state, values, strict=True)), Tape(graph, self.spec.policy)
            weights = {name: self._weight(name, inside) for name in self.weights}
            work(tape, weights, inside, graph.op("add", index, graph.constant(turns.start, "s32")))
            with graph.during(BACKWARD):
                for key, weight in weights.items():
                    if weight.gradient or isinstance(weight, WeightSlice):
                        inside[f"sum.{key}"] = summed_with(tape, weight, inside[f"sum.{key}"])
            return list(inside.values()), []

        if not turns:
            return state
        last = graph.loop(name, len(turns), list(state.values()), body)[0]
        return dict(zip(state, last, strict=True))

    def _weight(self, name: str, state: LoopState) -> Tensor:
        """Give a weight, and of layers those of one virtual stage. All such cost the same."""
        whole, axes = state[name], self.weights[name].axes
        if not name.startswith(LAYER):
            return Tensor(whole, axes)
        rows = sliced(self.graph, whole, 0, whole.shape.dims[0] // self.spec.pipeline_laps, 0)
        return WeightSlice(rows, axes, whole=whole, total=state[f"sum.{name}"])
