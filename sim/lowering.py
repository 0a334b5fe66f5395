"""Turns a scheduled module into the engine's steps, deciding its loops and branches."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from hlosim.hlo import attributes
from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.trip_counts import FORCED, trip_counts
from hlosim.hlo.groups import Ids
from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.opcodes import CONTROL_FLOW
from hlosim.sim.costs import CostModel, is_background_copy
from hlosim.sim.program import Choose, Compute, Kernel, Repeat, Step, picoseconds
from hlosim.sim.transfers import Transfers

_MAX_FOLLOWED_INSTRUCTIONS = 2_000_000
"""A loop whose iterations take different branches is followed one by one, this far."""


@dataclass
class Program:
    steps: list[Step] = field(default_factory=list)
    guesses: dict[str, None] = field(default_factory=dict)


def lower(module: Module, costs: CostModel) -> Program:
    lowering = _Lowering(module, costs)
    program = lowering.computations([module.entry], Scope(costs.grid))
    program.guesses |= lowering.facts | lowering.transfers.assumptions
    program.guesses |= dict.fromkeys(lowering.cost_assumptions())
    return program


class _Lowering:
    def __init__(self, module: Module, costs: CostModel) -> None:
        self.costs = costs
        self.overrides = costs.overrides
        self.transfers = Transfers(module, costs)
        self.facts: dict[str, None] = {}
        self._fixed: dict[Instruction, list[Step]] = {}

    def computations(self, computations: Iterable[Computation], scope: Scope) -> Program:
        program = Program()
        for computation in computations:
            for instruction in computation.instructions:
                if instruction.opcode in CONTROL_FLOW:
                    inner = self._control_flow(instruction, scope)
                    program.steps += inner.steps
                    program.guesses |= inner.guesses
                else:
                    program.steps += self._fixed_steps(instruction)
        program.steps = _merge_compute(program.steps)
        return program

    def cost_assumptions(self) -> list[str]:
        works = (self.costs.cost(instruction).work for instruction in self._fixed)
        unknown = Counter(name for work in works if work for name in work.unknown)
        return [
            f"`{name}` ({count} in the module) is costed by the bytes that it reads and writes "
            f"alone. If it is heavy in arithmetic, the step time is too low. Override with "
            f"--cost {name}=TIME, or for one of them by its name."
            for name, count in unknown.items()
        ]

    def _fixed_steps(self, instruction: Instruction) -> list[Step]:
        if instruction not in self._fixed:
            cost, steps = self.costs.cost(instruction), self.transfers.steps(instruction)
            if cost.work and not is_background_copy(instruction):
                time = picoseconds(cost.seconds)
                bound = (
                    (0, 0) if cost.is_given else (time, 0) if cost.is_memory_bound else (0, time)
                )
                kernel = Kernel(instruction.name, time, cost.work.flops, *bound)
                steps = [Compute.of([kernel]), *steps]
            self._fixed[instruction] = steps
        return self._fixed[instruction]

    def _control_flow(self, instruction: Instruction, scope: Scope) -> Program:
        if (seconds := self.costs.given_seconds(instruction)) is not None:
            return Program([Compute.of([Kernel(instruction.name, picoseconds(seconds))])])
        if instruction.opcode == "call":
            return self.computations(instruction.called, scope.calling(instruction.operands))
        if instruction.opcode == "while":
            return self._loop(instruction, scope)
        return self._conditional(instruction, scope)

    def _loop(self, loop: Instruction, scope: Scope) -> Program:
        guesses: dict[str, None] = {}
        given = self.overrides.trip_counts.get(loop.name)
        counts = trip_counts(loop, scope) if given is None else np.array([given])
        if counts is None:
            counts = np.array([1])
            guesses[
                f"The trip count of `{loop.name}` could not be worked out, so it is taken to be 1. "
                f"Override with --trip-count {loop.name}=N."
            ] = None
        if real := attributes.frontend_attributes(loop).get(FORCED):
            self.facts[
                f"The trip count of `{loop.name}` was forced by flattening. The real one is {real}."
            ] = None
        parts = [loop.callee("condition"), loop.callee("body")]
        iteration = self.computations(parts, scope.any_iteration(loop))
        followed = (
            self._each_iteration(loop, scope, counts, iteration) if iteration.guesses else None
        )
        program = followed or Program(_repeated(loop, counts, iteration.steps), iteration.guesses)
        last_test = self.computations(parts[:1], scope.any_iteration(loop))
        return Program(program.steps + last_test.steps, guesses | program.guesses)

    def _each_iteration(
        self, loop: Instruction, scope: Scope, counts: Ids, general: Program
    ) -> Program | None:
        """For control flow that follows the induction variable. None where that settles nothing."""
        parts = [loop.callee("condition"), loop.callee("body")]
        if int(counts.max()) * len(parts[1].instructions) > _MAX_FOLLOWED_INSTRUCTIONS:
            return None
        program, iteration = Program(), scope.calling(loop.operands)
        for number in range(counts.max()):
            particular = self.computations(parts, iteration)
            if number <= 1 and particular.guesses == general.guesses:
                return None
            program.steps += _repeated(loop, (number < counts).astype(np.int64), particular.steps)
            program.guesses |= particular.guesses
            iteration = iteration.next_iteration(loop)
        return program

    def _conditional(self, conditional: Instruction, scope: Scope) -> Program:
        selector, *operands = conditional.operands
        branches, name = conditional.branches, conditional.name
        guesses: dict[str, None] = {}

        def branch(number: int) -> Program:
            return self.computations([branches[number]], scope.calling([operands[number]]))

        if name in self.overrides.branches:
            choices = np.array([self.overrides.branches[name]])
        elif (value := scope.value(selector)) is None:
            choices = np.array([np.argmax([self.costs.rough_seconds(each) for each in branches])])
            guesses[
                f"The branch of `{name}` depends on data, so the costliest, number {choices[0]}, "
                f"is taken. Override with --branch {name}=N (0 is the true branch)."
            ] = None
        elif selector.shape.element_type == "pred":
            choices = np.where(value, 0, 1)
        else:
            choices = np.where((value < 0) | (value >= len(branches)), len(branches) - 1, value)
        taken = {int(number): branch(number) for number in np.unique(choices)}
        for each in taken.values():
            guesses |= each.guesses
        if len(taken) == 1:
            return Program(taken[int(choices[0])].steps, guesses)
        steps = [taken.get(number, Program()).steps for number in range(len(branches))]
        return Program([Choose(choices.astype(np.int64), steps)], guesses)


def _repeated(loop: Instruction, counts: Ids, steps: list[Step]) -> list[Step]:
    if (counts == counts[0]).all():
        count, counts = int(counts[0]), counts[:1]
        if count <= 1 or not steps:
            return steps * min(count, 1)
        if len(steps) == 1 and isinstance(body := steps[0], Compute):
            return [Compute.of([body.as_kernel(loop.name, count)])]
    return [Repeat(counts, steps)]


def _merge_compute(steps: Sequence[Step]) -> list[Step]:
    """One event for each run of kernels, not for each kernel."""
    merged: list[Step] = []
    kernels: list[Kernel] = []
    for step in steps:
        if isinstance(step, Compute):
            kernels += step.kernels
            continue
        merged += [Compute.of(kernels), step] if kernels else [step]
        kernels = []
    return [*merged, Compute.of(kernels)] if kernels else merged
