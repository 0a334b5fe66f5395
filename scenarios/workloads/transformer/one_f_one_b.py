"""The 1F1B pipeline schedule (one forward, one backward), plain or interleaved.

All stages run one SPMD program in lockstep, in three loops: a warm-up of forward ticks, a steady
state that alternates forward and backward ticks, and a drain of backward ticks. A stage that is
idle in a tick computes on filler data, whose gradient is zero.

With `virtual_stages`, microbatches circle the stages in groups of `pp`, once for each virtual
stage. One such round is a lap, and an item is one microbatch in one lap. An item's saved
activations wait in a slot of a buffer until its backward tick.

Because of the lockstep, stage 0 keeps the activations of 2 * `pp` - 1 microbatches: `pp` are moving
forward and `pp` backward, and only the last stage's is in both.

The embedding and the loss are split by sequence over all stages, so none holds all the logits.
"""

from collections.abc import Callable
from dataclasses import dataclass

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.marks import PIPELINE_TICK
from hlosim.hlo.ir.shapes import Shape
from hlosim.scenarios.models.stacks import LAYER
from hlosim.scenarios.models.transformer import Transformer
from hlosim.scenarios.workloads.transformer.graph import BACKWARD, GraphBuilder, LoopState, Values
from hlosim.scenarios.workloads.transformer.layers import run_layers
from hlosim.scenarios.workloads.transformer.repetition import Tensors, WeightSlice, summed_with
from hlosim.scenarios.workloads.transformer.tape import GradientRule, Tape, Tensor
from hlosim.scenarios.workloads.transformer.vocabulary import Vocabulary


def run_one_f_one_b(
    spec: Transformer, tape: Tape, x: Tensor, weights: Tensors, targets: Instruction
) -> Instruction:
    """Give this device's share of the loss, and send `x` and the weights their gradients."""
    tables = ("final_norm", "head" if "head" in weights else "embedding")
    own = {name: w for name, w in weights.items() if name.startswith(LAYER) or name in tables}
    pipeline = _Pipeline(spec, tape.graph, own, x.value.shape.dims[1])
    inputs = pipeline.resharded(tape, x, 1)
    wanted = pipeline.resharded(tape.constants(), Tensor(targets, "bs"), spec.sequence_shards)
    state = pipeline.run(inputs.value, wanted.value)
    tape.send(inputs, state["input_gradients"])
    for name, weight in own.items():
        tape.send(weight, state[f"sum.{name}"])
    return state["loss"]


@dataclass
class _Pipeline:
    """Emits the three loops. Their carried state is a mapping, which each tick updates in place."""

    spec: Transformer
    graph: GraphBuilder
    weights: Tensors
    length: int
    """The tokens of a sequence that a device has between layers."""

    def __post_init__(self) -> None:
        spec = self.spec
        self.stages, self.laps = spec.grid.pp, spec.pipeline_laps
        self.share = -(-self.length // (self.stages * spec.loss_chunks)) * spec.loss_chunks
        self.warm_up = self.stages * self.laps - 1
        self.ticks = spec.pipeline_microbatches * self.laps + self.stages - 1
        self.layers = [name for name in self.weights if name.startswith(LAYER)]

    def resharded(self, tape: Tape, x: Tensor, runs: int) -> Tensor:
        """Reshard `x` over `pp` from batch to sequence by an all-to-all, and cut microbatches.

        Each sequence consists of `runs` runs of `length` tokens, and a stage gets a slice of each
        run.
        """
        graph, stages, share = self.graph, self.stages, self.share
        rows, _, *width = x.value.shape.dims
        d, padding = x.axes[2:], stages * share - self.length
        x = tape.reshape(x, f"brs{d}", (rows, runs, self.length, *width))
        # No logit belongs to a target of -1, so padding adds nothing to the loss.
        padded = self._padded(x.value, 2, padding, 0 if width else -1)
        x = tape.record(padded, x.axes, (x, lambda g: self._padded(g, 2, -padding)))
        x = tape.reshape(x, f"brps{d}", (rows, runs, stages, share, *width))
        x = tape.communicate(x, "all-to-all", "all-to-all", ["pp"], "p")
        order = [0, 2, 1, *range(3, len(x.axes))]
        x = tape.record(
            graph.transpose(x.value, order), f"bprs{d}", (x, lambda g: graph.transpose(g, order))
        )
        count = self.spec.pipeline_microbatches
        return tape.reshape(x, f"Tbs{d}", (count, rows * stages // count, runs * share, *width))

    def run(self, inputs: Instruction, targets: Instruction) -> LoopState:
        graph, (_, rows, _, width) = self.graph, inputs.shape.dims
        nothing = graph.fill(0, inputs.shape.with_dims((rows, self.length, width)))
        state = {name: tensor.value for name, tensor in self.weights.items()} | {"inputs": inputs}
        state["x"] = self._entering(state, self._int(0), nothing)
        for number, instruction in enumerate(self._stage(state, self._int(0))[0].saved):
            dims = (self.spec.pipeline_slots, *instruction.shape.dims)
            state[f"saved.{number}"] = graph.fill(0, instruction.shape.with_dims(dims))

        def fill(tick: Instruction, state: LoopState) -> None:
            self._forward(state, tick, self._new_slot(tick))

        def steady(tick: Instruction, state: LoopState) -> None:
            ahead = self._math("add", tick, self.warm_up)
            y = self._forward(state, ahead, state["slot"])
            place = self._math("remainder", ahead, state["slots"].shape.dims[0])
            state["slots"] = graph.with_row(state["slots"], place, state["slot"])
            freed = self._backward(state, tick, self._loss_if_due(state, tick, y))
            is_filler = self._is(self._backward_item(tick), "LT", 0)
            new = self._new_slot(self._math("add", ahead, 1))
            state["slot"] = self._select(is_filler, new, freed)

        def drain(turn: Instruction, state: LoopState) -> None:
            tick = self._math("add", turn, self.ticks - self.warm_up)
            self._backward(state, tick, graph.number(0, state["gradient"]))

        state = self._loop("pipeline_warm_up", self.warm_up, state, fill)
        state |= {
            f"sum.{name}": graph.zeros(w.value, self.spec.optimizer_dtype)
            for name, w in self.weights.items()
        }
        first_ticks = graph.make("iota", Shape("s32", (2 * self.warm_up + 1,)), iota_dimension=0)
        state |= {
            "targets": targets,
            "loss": graph.constant(0, "f32"),
            "gradient": graph.number(0, nothing),
            "input_gradients": graph.number(0, inputs),
            # The slot that the next forward tick fills, and those of the latest ticks.
            "slot": self._new_slot(self._int(self.warm_up)),
            "slots": self._new_slot(first_ticks),
        }
        state = self._loop("pipeline_steady", self.ticks - self.warm_up, state, steady)
        with graph.during(BACKWARD):
            state = self._loop("pipeline_drain", self.warm_up, state, drain)
            self._collect(state, self._int(self.ticks - 1))
        return state

    def _stage(
        self, state: LoopState, item: Instruction, recalled: Values | None = None
    ) -> tuple[Tape, Tensor, Tensors, Tensor]:
        """Write the layers of a forward item. Gives the tape, input, weights and output."""
        tape = Tape(self.graph, self.spec.policy, iter(recalled) if recalled else None)
        with tape.scope(PIPELINE_TICK):
            lap, x = self._lap(item), Tensor(state["x"], "bsd")
            own = {name: self._of_lap(state, name, lap) for name in self.layers}
            y = run_layers(self.spec, tape, x, own)[0]
        return tape, x, own, y

    def _forward(self, state: LoopState, tick: Instruction, slot: Instruction) -> Instruction:
        """Write a forward tick, in which stage `s` works on item `tick - s`. Gives its output."""
        graph = self.graph
        tape, _, _, y = self._stage(state, graph.op("subtract", tick, graph.place("pp")))
        with tape.constants().scope(PIPELINE_TICK):
            for number, each in enumerate(tape.saved):
                state[f"saved.{number}"] = graph.with_row(state[f"saved.{number}"], slot, each)
        arrived = graph.shift(y.value, 1, wraps=self.laps > 1)
        state["x"] = self._entering(state, self._math("add", tick, 1), arrived)
        return y.value

    def _backward(self, state: LoopState, tick: Instruction, from_loss: Instruction) -> Instruction:
        """Write a backward tick, and give the slot that it frees.

        It first sends the previous tick's gradient, so that the transfer can overlap a forward
        tick.
        """
        graph, stages = self.graph, self.stages
        with graph.during(BACKWARD):
            self._collect(state, self._math("subtract", tick, 1))
            starts = graph.op("and", self._is_stage(stages - 1), self._is(self._lap(tick), "EQ", 0))
            arrived = graph.shift(state["gradient"], -1, wraps=self.laps > 1)
            gradient = self._select(starts, from_loss, arrived)

            # Laps come in the opposite order on the way back.
            own = self._math("maximum", self._backward_item(tick), 0)
            earlier = self._math("multiply", self._lap(own), 2 * stages)
            item = graph.op("subtract", self._math("add", own, (self.laps - 1) * stages), earlier)
            then = graph.op("add", item, graph.place("pp"))
            place = self._math("remainder", then, state["slots"].shape.dims[0])
            slot = graph.row(state["slots"], place)

            with Tape(graph, self.spec.policy).scope(PIPELINE_TICK):
                saved = [graph.row(v, slot) for k, v in state.items() if k.startswith("saved.")]
            tape, x, weights, y = self._stage(state, item, saved)
            tape.send(y, gradient)
            tape.backward()
            state["gradient"] = tape.gradient_of(x)
            with tape.constants().scope(PIPELINE_TICK):
                for name, tensor in weights.items():
                    state[f"sum.{name}"] = summed_with(tape, tensor, state[f"sum.{name}"])
        return slot

    def _new_slot(self, tick: Instruction) -> Instruction:
        """Give a forward tick's slot before any has been freed: the number of its item.

        Idle ticks before the first item reuse slot 0, and those after the last share one extra
        slot.
        """
        graph, stage = self.graph, self.graph.place("pp")
        if tick.shape.rank:
            stage = graph.make("broadcast", tick.shape, [stage], dimensions=[])
        item = graph.op("maximum", graph.op("subtract", tick, stage), graph.number(0, tick))
        return graph.op("minimum", item, graph.number(self.spec.pipeline_slots - 1, tick))

    def _entering(self, state: LoopState, tick: Instruction, arrived: Instruction) -> Instruction:
        """Give the input of a forward tick: what arrived, or on the first stage a microbatch."""
        part = self.graph.row(state["inputs"], self._microbatch(tick))
        fresh = self._in_first_lap("pipeline_input", tick, part, self._gathered, arrived.shape)
        starts = self.graph.op("and", self._is_stage(0), self._is(self._lap(tick), "EQ", 0))
        return self._select(starts, fresh, arrived)

    def _collect(self, state: LoopState, tick: Instruction) -> None:
        """Store stage 0's input gradient from a backward tick. The last lap's is the one kept."""
        item = self._math("maximum", self._math("subtract", tick, self.stages - 1), 0)
        stack = state["input_gradients"]
        part = self._in_first_lap(
            "pipeline_input_gradient",
            self._math("add", tick, 1),  # a lap after `item`
            state["gradient"],
            lambda gradient: self._scattered(gradient, 0),
            stack.shape.with_dims(stack.shape.dims[1:]),
        )
        state["input_gradients"] = self.graph.with_row(stack, self._microbatch(item), part)

    def _in_first_lap(
        self, name: str, item: Instruction, x: Instruction, transfer: GradientRule, shape: Shape
    ) -> Instruction:
        """Make a transfer that only an item's first lap needs. Other laps get zeros."""
        if self.laps == 1:
            return transfer(x)
        return self.graph.conditional(
            name,
            self._is(self._lap(item), "EQ", 0),
            [x],
            lambda given: [transfer(given[0])],
            lambda _: [self.graph.fill(0, shape)],
        )[0]

    def _loss_if_due(self, state: LoopState, tick: Instruction, y: Instruction) -> Instruction:
        """Add the loss of a microbatch that has run its last lap, and give the gradient of `y`."""
        graph, names = self.graph, [name for name in self.weights if name not in self.layers]
        totals = ["loss", *(f"sum.{name}" for name in names)]
        targets = graph.row(state["targets"], self._microbatch(tick))

        def due(given: Values) -> Values:
            y, targets, *rest = given
            weights = {
                n: Tensor(w, self.weights[n].axes) for n, w in zip(names, rest, strict=False)
            }
            tape, x = (
                Tape(graph, self.spec.policy),
                Tensor(self._scattered(y, self.stages - 1), "bsd"),
            )
            loss = Vocabulary(self.spec, tape).loss(x, weights, Tensor(targets, "bs"))
            tape.send(loss, graph.number(1, loss.value))
            tape.backward()
            more = [loss.value, *map(tape.gradient_of, weights.values())]
            with graph.during(BACKWARD):
                sums = [graph.added(*each) for each in zip(rest[len(names) :], more, strict=True)]
                return [self._gathered(tape.gradient_of(x)), *sums]

        def not_due(given: Values) -> Values:
            return [given[0], *given[-len(totals) :]]  # no stage uses the first

        given = [y, targets, *(state[name] for name in (*names, *totals))]
        is_due = self._is(self._lap(tick), "EQ", 0)
        gradient, *sums = (
            graph.conditional("pipeline_loss", is_due, given, due, not_due)
            if self.laps > 1
            else due(given)
        )
        state.update(zip(totals, sums, strict=True))
        return gradient

    def _scattered(self, x: Instruction, stage: int) -> Instruction:
        """Scatter one stage's activations over all stages, along the sequence."""
        own = self._select(self._is_stage(stage), x, self.graph.number(0, x))
        padded = self._padded(own, 1, self.stages * self.share - self.length)
        return self.graph.collective("reduce-scatter", padded, ["pp"], 1)

    def _gathered(self, part: Instruction) -> Instruction:
        whole = self.graph.collective("all-gather", part, ["pp"], 1)
        return self._padded(whole, 1, self.length - self.stages * self.share)

    def _of_lap(self, state: LoopState, name: str, lap: Instruction) -> Tensor:
        """Slice out one virtual stage's layers from a stacked weight."""
        whole, axes = state[name], self.weights[name].axes
        if self.spec.loop == "unrolled":
            return Tensor(whole, axes)
        count, *dims = whole.shape.dims
        first = self._math("multiply", lap, count // self.laps)
        starts, sizes = [first, *(self._int(0) for _ in dims)], (count // self.laps, *dims)
        return WeightSlice(
            self.graph.op("dynamic-slice", whole, *starts, dynamic_slice_sizes=sizes),
            axes,
            whole=whole,
            first=first if self.laps > 1 else None,
            total=state.get(f"sum.{name}"),
        )

    def _backward_item(self, tick: Instruction) -> Instruction:
        """Give the number of this stage's item in a backward tick, below 0 until it has one."""
        behind = self._math("subtract", self.graph.place("pp"), self.stages - 1)
        return self.graph.op("add", tick, behind)

    def _lap(self, item: Instruction) -> Instruction:
        if self.laps == 1:
            return self._int(0)
        return self._math("remainder", self._math("divide", item, self.stages), self.laps)

    def _microbatch(self, item: Instruction) -> Instruction:
        group = self._math("divide", item, self.stages * self.laps)
        first = self._math("multiply", group, self.stages)
        return self.graph.op("add", first, self._math("remainder", item, self.stages))

    def _loop(
        self,
        name: str,
        count: int,
        state: LoopState,
        tick: Callable[[Instruction, LoopState], None],
    ) -> LoopState:
        def body(index: Instruction, values: Values) -> tuple[Values, Values]:
            tick(index, inside := dict(zip(state, values, strict=True)))
            return list(inside.values()), []

        last = self.graph.loop(name, count, list(state.values()), body)[0]
        return dict(zip(state, last, strict=True))

    def _padded(self, x: Instruction, dimension: int, more: int, value: int = 0) -> Instruction:
        padding = "x".join(f"0_{more if d == dimension else 0}" for d in range(x.shape.rank))
        filler = self.graph.constant(value, x.shape.element_type)
        return self.graph.op("pad", x, filler, padding=padding) if more else x

    def _select(self, holds: Instruction, x: Instruction, otherwise: Instruction) -> Instruction:
        if x.shape.rank:
            holds = self.graph.make(
                "broadcast", Shape("pred", x.shape.dims), [holds], dimensions=[]
            )
        return self.graph.op("select", holds, x, otherwise)

    def _is_stage(self, number: int) -> Instruction:
        return self._is(self.graph.place("pp"), "EQ", number)

    def _is(self, x: Instruction, direction: str, number: int) -> Instruction:
        return self.graph.op("compare", x, self._int(number), direction=direction)

    def _math(self, opcode: str, x: Instruction, number: int) -> Instruction:
        return self.graph.op(opcode, x, self._int(number))

    def _int(self, number: int) -> Instruction:
        return self.graph.constant(number, "s32")
