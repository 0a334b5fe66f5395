"""Repeats a function over layers or pipeline ticks, recomputing it in the backward pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from hlosim.hlo.ir import Instruction
from hlosim.scenarios.workloads.transformer.graph import Values
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor

Tensors = dict[str, Tensor]
Step = Callable[[Tape, Instruction, Tensor, Tensors], tuple[Tensor, list[Tensor]]]
"""A step turns an index, the carried tensor and inputs into the next one and rows to stack."""


def _rebound(tensors: Tensors, values: Iterator[Instruction], drop: int = 0) -> Tensors:
    return {name: Tensor(next(values), each.axes[drop:]) for name, each in tensors.items()}


@dataclass
class Scan:
    """A loop. Each iteration gets a row of each `stacked` tensor, and all of each `shared` one."""

    name: str
    count: int
    step: Step
    stacked: Tensors
    shared: Tensors

    def run(self, tape: Tape, first: Tensor) -> tuple[Tensor, list[Tensor]]:
        graph, given, row_axes = (
            tape.graph,
            [*self.stacked.values(), *self.shared.values()],
            list[str](),
        )

        def forward(index: Instruction, state: Values) -> tuple[Values, Values]:
            inner = Tape(graph, tape.policy)
            carried, rows = self.step(
                inner, index, Tensor(state[0], first.axes), self._inputs(inner, index, state[1:])
            )
            row_axes[:] = [row.axes for row in rows]
            return [carried.value, *state[1:]], [
                *(row.value for row in rows),
                *inner.saved * tape.is_training,
            ]

        state, stacks = graph.loop(
            self.name, self.count, [first.value, *(each.value for each in given)], forward
        )
        last = Tensor(state[0], first.axes)
        outputs = [Tensor(stack, f"T{axes}") for stack, axes in zip(stacks, row_axes, strict=False)]
        saved = [tape.save(stack) for stack in stacks[len(outputs) :]]

        def backward(index: Instruction, state: Values) -> tuple[Values, Values]:
            sums, fixed = state[1 : 1 + len(self.shared)], state[1 + len(self.shared) :]
            rows = [graph.row(stack, index) for stack in fixed[len(given) :]]
            inner = Tape(graph, tape.policy, iter(rows[len(outputs) :]))
            x, inputs = (
                Tensor(state[0], first.axes),
                self._inputs(inner, index, fixed),
            )  # x is recalled
            carried, results = self.step(inner, index, x, inputs)
            for tensor, gradient in zip([carried, *results], [state[0], *rows], strict=False):
                inner.send(tensor, gradient)
            inner.backward()
            sums = [
                graph.op("add", s, inner.gradient_of(inputs[n]))
                for s, n in zip(sums, self.shared, strict=True)
            ]
            return [inner.gradient_of(x), *sums, *fixed], [
                inner.gradient_of(inputs[n]) for n in self.stacked
            ]

        def differentiate() -> None:
            sums = [graph.number(0, each.value) for each in self.shared.values()]
            fixed = [*(each.value for each in given), *map(tape.gradient_of, outputs), *saved]
            start = [tape.gradient_of(last), *sums, *fixed]
            state, stacks = graph.loop(
                f"{self.name}_backward", self.count, start, backward, reverse=True
            )
            for tensor, gradient in zip(
                [*self.stacked.values(), first, *self.shared.values()],
                [*stacks, *state],
                strict=False,
            ):
                tape.send(tensor, gradient)

        tape.steps.append(differentiate)
        return last, outputs

    def _inputs(self, tape: Tape, index: Instruction, values: Sequence[Instruction]) -> Tensors:
        rows = (tape.graph.row(stack, index) for stack in values)
        return _rebound(self.stacked, rows, 1) | _rebound(
            self.shared, iter(values[len(self.stacked) :])
        )


def checkpoint(
    tape: Tape, step: Step, index: Instruction, x: Tensor, inputs: Tensors
) -> tuple[Tensor, list[Tensor]]:
    """Write one iteration out. As in JAX, a barrier holds its recomputation back."""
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
