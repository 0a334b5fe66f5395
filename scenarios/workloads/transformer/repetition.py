"""Repeats a function over layers or pipeline ticks, recomputing it in the backward pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from hlosim.hlo.ir import Instruction
from hlosim.scenarios.workloads.transformer.graph import GraphBuilder, Values
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor

Tensors = dict[str, Tensor]
ScanBody = Callable[[Tape, Instruction, Tensor, Tensors], tuple[Tensor, list[Tensor]]]
"""Maps a tape, an index, the carry and the inputs to the next carry and the outputs to stack."""


def _rebound(tensors: Tensors, values: Iterator[Instruction], drop: int = 0) -> Tensors:
    return {name: Tensor(next(values), each.axes[drop:]) for name, each in tensors.items()}


@dataclass(eq=False, kw_only=True)
class WeightSlice(Tensor):
    """A slice of a stacked weight, whose gradient accumulates over many microbatches.

    A `Scan` indexes the whole stack directly, and adds each row's gradient to `total` in place. So
    neither the slice nor its gradient needs a buffer of its own.
    """

    whole: Instruction
    first: Instruction | None = None
    """The number of the first row, or None if the run is the whole stack."""
    total: Instruction | None
    """The sum of the whole stack's gradients so far, or None in a forward pass."""


def summed_with(tape: Tape, weight: Tensor, total: Instruction) -> Instruction:
    """Give the sum of a weight's earlier gradients and that of the tape's backward pass."""
    if isinstance(weight, WeightSlice) and weight.total:
        return weight.total
    return tape.graph.added(total, tape.gradient_of(weight))


@dataclass
class Scan:
    """A loop. Each iteration gets a row of each `stacked` tensor, and all of each `shared` one."""

    name: str
    count: int
    step: ScanBody
    stacked: Tensors
    shared: Tensors
    sum_dtype: str | None = None
    """The type in which the gradients of `shared` are summed, if it is not their own."""

    def run(self, tape: Tape, first: Tensor) -> tuple[Tensor, list[Tensor]]:
        graph, given, row_axes = tape.graph, self._given(), list[str]()

        def forward(index: Instruction, state: Values) -> tuple[Values, Values]:
            inner = Tape(graph, tape.policy)
            carried, rows = self.step(
                inner, index, Tensor(state[0], first.axes), self._inputs(graph, index, state[1:])
            )
            row_axes[:] = [row.axes for row in rows]
            return [carried.value, *state[1:]], [
                *(row.value for row in rows),
                *inner.saved * tape.is_training,
            ]

        state, stacks = graph.loop(self.name, self.count, [first.value, *given], forward)
        last = Tensor(state[0], first.axes)
        outputs = [Tensor(stack, f"T{axes}") for stack, axes in zip(stacks, row_axes, strict=False)]
        saved = [tape.save(stack) for stack in stacks[len(outputs) :]]
        summed = {
            name: each for name, each in self.stacked.items() if isinstance(each, WeightSlice)
        }
        stacked = {name: each for name, each in self.stacked.items() if name not in summed}

        def backward(index: Instruction, state: Values) -> tuple[Values, Values]:
            values = iter(state[1:])
            sums, totals = ({n: next(values) for n in names} for names in (self.shared, summed))
            fixed = list(values)
            rows = [graph.row(stack, index) for stack in fixed[len(given) :]]
            inner = Tape(graph, tape.policy, iter(rows[len(outputs) :]))
            x = Tensor(state[0], first.axes)  # a placeholder: the tape has the saved value
            inputs = self._inputs(graph, index, fixed)
            for name, total in sums.items():
                if (each := inputs[name]).axes.startswith("L"):
                    inputs[name] = WeightSlice(each.value, each.axes, whole=each.value, total=total)
            carried, results = self.step(inner, index, x, inputs)
            for tensor, gradient in zip([carried, *results], [state[0], *rows], strict=False):
                inner.send(tensor, gradient)
            inner.backward()
            more = {
                name: inner.gradient_of(each)
                for name, each in inputs.items()
                if name in self.stacked
            }
            at = self._row_number(graph, index, fixed)
            return [
                inner.gradient_of(x),
                *(summed_with(inner, inputs[name], each) for name, each in sums.items()),
                *(
                    graph.with_row(each, at, graph.added(graph.row(each, at), more[name]))
                    for name, each in totals.items()
                ),
                *fixed,
            ], [more[name] for name in stacked]

        def differentiate() -> None:
            sums = [graph.zeros(each.value, self.sum_dtype) for each in self.shared.values()]
            totals = [each.total or graph.number(0, each.whole) for each in summed.values()]
            fixed = [*given, *map(tape.gradient_of, outputs), *saved]
            start = [tape.gradient_of(last), *sums, *totals, *fixed]
            state, stacks = graph.loop(
                f"{self.name}_backward", self.count, start, backward, reverse=True
            )
            gradients = iter([*stacks, *state])
            for tensor in (*stacked.values(), first, *self.shared.values()):
                tape.send(tensor, next(gradients))
            for each in summed.values():
                each.total = next(gradients)

        tape.steps.append(differentiate)
        return last, outputs

    @property
    def _first_row(self) -> Instruction | None:
        """Where the stacked tensors begin, which is the same for all."""
        return next((x.first for x in self.stacked.values() if isinstance(x, WeightSlice)), None)

    def _given(self) -> Values:
        """List what the loop reads: the stacks, what is shared, and any first row's number."""
        tensors = [*self.stacked.values(), *self.shared.values()]
        values = [each.whole if isinstance(each, WeightSlice) else each.value for each in tensors]
        return [*values, self._first_row] if self._first_row else values

    def _row_number(self, graph: GraphBuilder, index: Instruction, given: Values) -> Instruction:
        if not self._first_row:
            return index
        return graph.op("add", index, given[len(self.stacked) + len(self.shared)])

    def _inputs(self, graph: GraphBuilder, index: Instruction, given: Values) -> Tensors:
        at = self._row_number(graph, index, given)
        rows = (graph.row(stack, at) for stack in given)
        return _rebound(self.stacked, rows, 1) | _rebound(
            self.shared, iter(given[len(self.stacked) :])
        )


def checkpoint(
    tape: Tape, step: ScanBody, index: Instruction, x: Tensor, inputs: Tensors
) -> tuple[Tensor, list[Tensor]]:
    """Emit one unrolled iteration. As in `jax.checkpoint`, a barrier delays its recomputation."""
    graph, forward = tape.graph, Tape(tape.graph, tape.policy)
    result, rows = step(
        forward,
        index,
        Tensor(x.value, x.axes),
        _rebound(inputs, (t.value for t in inputs.values())),
    )
    result, saved = Tensor(result.value, result.axes), list(map(tape.save, forward.saved))

    def differentiate() -> None:
        held = graph.tuple_of(
            [tape.gradient_of(result), *(each.value for each in inputs.values()), *saved]
        )
        values = iter(graph.elements(graph.op("opt-barrier", held)))
        gradient, twins = next(values), _rebound(inputs, values)
        inner, twin = Tape(graph, tape.policy, values), Tensor(x.value, x.axes)
        inner.send(step(inner, index, twin, twins)[0], gradient)
        inner.backward()
        for outer, inside in zip([x, *inputs.values()], [twin, *twins.values()], strict=True):
            tape.send(outer, inner.gradient_of(inside))

    tape.steps.append(differentiate)
    return result, rows
