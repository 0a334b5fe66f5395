"""Turns a scheduled module into the engine's steps, deciding its loops and branches."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.trip_counts import is_counted_by_xla, trip_counts
from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.marks import REAL_TRIP_COUNT
from hlosim.hlo.ops.async_forms import stem_of
from hlosim.hlo.ops.groups import Ids
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, VIEWS
from hlosim.hlo.support.assumptions import Assumption
from hlosim.sim.costs.model import CostModel, is_background_copy
from hlosim.sim.lowering.idling import after_round_trip, dispatched, holds_given_times
from hlosim.sim.lowering.iterations import (
    CallPath,
    ConditionalSite,
    Iterations,
    Pattern,
    branch_numbers,
    callees,
    iteration_scope,
    sort_iterations,
)
from hlosim.sim.lowering.steps import Choose, Compute, Kernel, Repeat, Step, picoseconds
from hlosim.sim.lowering.transfers import Transfers
from hlosim.sim.lowering.windows import in_order_of_issue

_WITHOUT_STEPS = VIEWS | {"constant", "parameter"}
"""These take no time, unless a cost is given for them."""
_MAX_FOLLOWED_INSTRUCTIONS = 2_000_000
"""The limit for unrolling a loop whose iterations differ and have no repeating pattern."""
_MAX_NESTED_TRIALS = 3
"""Each trial of one iteration lowers a body again, so trials within trials double the time."""


@dataclass
class StepList:
    steps: list[Step] = field(default_factory=list)
    guesses: dict[str, str | None] = field(default_factory=dict)
    """Each guess, with the name of the loop or conditional that it is about, if any."""


def lower(module: Module, costs: CostModel) -> StepList:
    lowering = _Lowering(module, costs)
    program = lowering.computation(module.entry, Scope(costs.grid), ())
    program.steps = dispatched(module.entry.root, program.steps, lowering.chip)
    program.guesses |= lowering.facts | lowering.transfers.assumptions
    program.guesses |= dict.fromkeys(lowering.cost_assumptions())
    return program


class _Lowering:
    def __init__(self, module: Module, costs: CostModel) -> None:
        self.costs = costs
        self.chip = costs.cluster.hardware.chip
        self.overrides = costs.overrides
        self.transfers = Transfers(module, costs)
        self.facts: dict[str, None] = {}
        self._fixed: dict[Instruction, list[Step]] = {}
        self._decided: dict[ConditionalSite, Ids] = {}
        """The branches that the counters of enclosing loops pick, in the iterations at hand."""
        self._open_trials = 0
        self._tested_on_host: set[Instruction] = set()
        self._counted_on_host: set[Instruction] = set()
        """The loops that a GPU's runtime runs a known number of times, without their condition."""

    def computation(self, computation: Computation, scope: Scope, path: CallPath) -> StepList:
        program = StepList()
        for instruction in in_order_of_issue(computation):
            if instruction.opcode in CONTROL_FLOW:
                inner = self._control_flow(instruction, scope, path)
                program.steps += inner.steps
                program.guesses |= inner.guesses
            else:
                program.steps += self._fixed_steps(instruction)
        program.steps = _merge_compute(program.steps)
        return program

    def cost_assumptions(self) -> list[str]:
        costs = {kernel: self.costs.cost(kernel) for kernel in self._fixed}
        works = {kernel: c.work for kernel, c in costs.items() if c.work and not c.is_given}
        unknown: dict[str, list[Instruction]] = {}
        for kernel, work in works.items():
            for name in work.unknown:
                unknown.setdefault(name, []).append(kernel)
        guesses = [dot.guess for work in works.values() for dot in work.matmuls if dot.guess]
        guesses += [guess for work in works.values() for guess in work.guesses]
        return guesses + [
            Assumption(
                "uncosted",
                f"`{name}` ({len(kernels)} in the module) is costed by the bytes that it reads and "
                "writes alone.",
                "If it is heavy in arithmetic, the step time is too low.",
                override=_cost_override(name, kernels),
            )
            for name, kernels in unknown.items()
        ]

    def _fixed_steps(self, instruction: Instruction) -> list[Step]:
        if instruction.opcode in _WITHOUT_STEPS and not self.overrides.costs:
            return []
        if instruction not in self._fixed:
            cost, compute = self.costs.cost(instruction), list[Step]()
            if cost.work and not is_background_copy(instruction):
                time = picoseconds(cost.seconds)
                gap = 0 if cost.is_given else picoseconds(self.chip.launch_gap)
                slowable = 0 if cost.is_given else time
                bound = (slowable, 0) if cost.is_memory_bound else (0, slowable)
                flops, is_given = cost.work.flops, cost.is_given
                kernel = Kernel(instruction, time + gap, flops, *bound, idle=gap, is_given=is_given)
                compute = [Compute.of([kernel])]
            self._fixed[instruction] = self.transfers.around(instruction, compute)
        return self._fixed[instruction]

    def _callees(self, caller: Instruction, scope: Scope, path: CallPath) -> StepList:
        """Lower a call, or one iteration of a loop."""
        program = StepList()
        for number, callee in enumerate(callees(caller)):
            part = self._callee(caller, callee, scope, (*path, (caller, number)))
            program.steps += part.steps
            program.guesses |= part.guesses
        if caller in self._tested_on_host:
            program.steps = after_round_trip(caller, program.steps, self.chip)
        return StepList(_merge_compute(program.steps), program.guesses)

    def _callee(
        self, caller: Instruction, callee: Computation, scope: Scope, path: CallPath
    ) -> StepList:
        """Lower it, unless it is a condition that does not run. One that was timed did run."""
        program = self.computation(callee, scope, path)
        is_skipped = caller in self._counted_on_host and callee is caller.callee("condition")
        return StepList() if is_skipped and not holds_given_times(program.steps) else program

    def _control_flow(self, instruction: Instruction, scope: Scope, path: CallPath) -> StepList:
        if (seconds := self.costs.given_seconds(instruction)) is not None:
            return StepList(
                [Compute.of([Kernel(instruction, picoseconds(seconds), is_given=True)])]
            )
        if instruction.opcode == "call":
            return self._callees(instruction, scope.calling(instruction.operands), path)
        if instruction.opcode == "while":
            return self._loop(instruction, scope, path)
        return self._conditional(instruction, scope, path)

    def _loop(self, loop: Instruction, scope: Scope, path: CallPath) -> StepList:
        guesses: dict[str, str | None] = {}
        name, counts = loop.loaded_name, trip_counts(loop, scope)
        if counts is None:
            counts = np.array([1])
            guesses[
                Assumption(
                    "trip count",
                    f"The trip count of `{name}` could not be worked out, so it is taken to be 1.",
                    override=f"--trip-count {name}=N",
                )
            ] = name
        if real := attributes.frontend_attributes(loop).get(REAL_TRIP_COUNT):
            self.facts[
                f"The trip count of `{name}` was forced by flattening. The real one is {real}."
            ] = None
        if self.chip.kind == "gpu" and is_counted_by_xla(loop, scope):
            self._counted_on_host.add(loop)
        elif self.chip.host_round_trip and not is_counted_by_xla(loop, scope):
            self._tested_on_host.add(loop)
        program = self._iterations(loop, scope, path, counts)
        inside = scope.any_iteration(loop)
        last_test = self._callee(loop, loop.callee("condition"), inside, (*path, (loop, -1)))
        if loop in self._tested_on_host and not holds_given_times(program.steps):
            last_test.steps = after_round_trip(loop, last_test.steps, self.chip)
        return StepList(program.steps + last_test.steps, guesses | program.guesses)

    def _iterations(self, loop: Instruction, scope: Scope, path: CallPath, counts: Ids) -> StepList:
        """Lower one shared body if that needs no guess, else one per kind, else unroll."""
        general = self._callees(loop, scope.any_iteration(loop), path)
        program = StepList(_repeated(loop, counts, general.steps), general.guesses)
        count = int(counts.max())
        if not general.guesses or not count:
            return StepList(program.steps)
        most = _MAX_FOLLOWED_INSTRUCTIONS // len(loop.callee("body").instructions)
        found = sort_iterations(loop, scope, path, count, most) if counts.min() == count else None
        examples = {min(count - 1, 1): general}
        if found:
            program, kinds = self._by_kind(loop, scope, path, found)
            examples = {found.example(n): kind for n, kind in enumerate(kinds) if kind.guesses}
        needless: dict[str, str | None] = {}
        for number, kind in examples.items() if self._open_trials < _MAX_NESTED_TRIALS else ():
            iteration = iteration_scope(loop, scope, number, found.counter if found else None)
            needed = self._guesses_in(loop, iteration, path)
            needless |= {text: name for text, name in kind.guesses.items() if text not in needed}
            if needless and count <= most:
                return self._one_by_one(loop, scope, path, counts)
        if needless:
            program.guesses = {k: v for k, v in program.guesses.items() if k not in needless}
            program.guesses[_too_long(loop, most, needless.values())] = loop.loaded_name
        return program

    def _guesses_in(self, loop: Instruction, iteration: Scope, path: CallPath) -> Collection[str]:
        """Lower one iteration on trial, to see which guesses it needs once its state is known."""
        self._open_trials += 1
        guesses = self._callees(loop, iteration, path).guesses
        self._open_trials -= 1
        return guesses

    def _by_kind(
        self, loop: Instruction, scope: Scope, path: CallPath, found: Iterations
    ) -> tuple[StepList, list[StepList]]:
        """Return the whole loop, and one iteration of each kind."""
        kinds, outer = [], self._decided
        for decided in found.kinds:
            self._decided = outer | decided
            kinds.append(self._callees(loop, scope.any_iteration(loop), path))
        self._decided = outer
        steps = _in_pattern(loop, found.pattern, dict(enumerate(kind.steps for kind in kinds)))
        guesses = {text: name for kind in kinds for text, name in kind.guesses.items()}
        return StepList(steps, guesses), kinds

    def _one_by_one(self, loop: Instruction, scope: Scope, path: CallPath, counts: Ids) -> StepList:
        program, iteration = StepList(), scope.calling(loop.operands)
        for number in range(counts.max()):
            particular = self._callees(loop, iteration, path)
            program.guesses |= particular.guesses
            following = iteration.next_iteration(loop)
            if iteration.reads_the_same_as(following):  # and so will all the rest
                program.steps += _repeated(loop, np.maximum(counts - number, 0), particular.steps)
                break
            program.steps += _repeated(loop, (number < counts).astype(np.int64), particular.steps)
            iteration = following
        return program

    def _conditional(self, conditional: Instruction, scope: Scope, path: CallPath) -> StepList:
        selector, *operands = conditional.operands
        branches, name = conditional.branches, conditional.loaded_name
        guesses: dict[str, str | None] = {}

        def branch(number: int) -> StepList:
            inside = scope.calling([operands[number]])
            program = self.computation(branches[number], inside, (*path, (conditional, number)))
            return StepList(
                after_round_trip(conditional, program.steps, self.chip), program.guesses
            )

        if name in self.overrides.branches:
            choices = np.array([self.overrides.branches[name]])
        elif (path, conditional) in self._decided:
            choices = self._decided[path, conditional]
        elif (value := scope.value(selector)) is None:
            choices = np.array([np.argmax([self.costs.rough_seconds(each) for each in branches])])
            guesses[
                Assumption(
                    "branch",
                    f"The branch of `{name}` depends on data, so the costliest, number "
                    f"{choices[0]}, is taken.",
                    override=f"--branch {name}=N ({_branch_hint(selector)})",
                )
            ] = name
        else:
            choices = branch_numbers(conditional, value)
        taken = {int(number): branch(number) for number in np.unique(choices)}
        for each in taken.values():
            guesses |= each.guesses
        if len(taken) == 1:
            return StepList(taken[int(choices[0])].steps, guesses)
        steps = [taken.get(number, StepList()).steps for number in range(len(branches))]
        return StepList([Choose(choices.astype(np.int64), steps)], guesses)


def _cost_override(name: str, kernels: list[Instruction]) -> str:
    """Suggest a `--cost` that applies. An opcode or a target does not match inside a fusion."""
    for kernel in kernels:
        if name not in (attributes.custom_call_target(kernel), stem_of(kernel)):
            return f"--cost {kernel.loaded_name}=TIME, and likewise for each kernel that holds it"
    return f"--cost {name}=TIME, or for one of them by its name"


def _branch_hint(selector: Instruction) -> str:
    if selector.shape.element_type == "pred":
        return "0 is the true branch"
    return "N is the selector's value; for `lax.cond`, 1 is true and 0 is false"


def _too_long(loop: Instruction, most: int, guessed: Iterable[str | None]) -> str:
    names = ", ".join(f"`{name}`" for name in dict.fromkeys(guessed))
    return Assumption(
        "long loop",
        f"`{loop.loaded_name}` is too long to follow one iteration at a time (over {most:,}), "
        f"so {names} in it is guessed: a conditional takes its costliest branch, and a loop "
        "runs once.",
        "The step time can be far off.",
        override=f"--trip-count {loop.loaded_name}=N or --branch",
    )


def _in_pattern(
    loop: Instruction, part: Pattern | int, known: dict[Pattern | int, list[Step]]
) -> list[Step]:
    """Write out a pattern. `known` starts with the steps of each kind of iteration."""
    if part not in known and isinstance(part, Pattern):
        body = [step for each in part.parts for step in _in_pattern(loop, each, known)]
        known[part] = _repeated(loop, np.array([part.count]), _merge_compute(body))
    return known[part]


def _repeated(loop: Instruction, counts: Ids, steps: list[Step]) -> list[Step]:
    if (counts == counts[0]).all():
        count, counts = int(counts[0]), counts[:1]
        if count <= 1 or not steps:
            return steps if count else []
        if len(steps) == 1 and isinstance(body := steps[0], Compute):
            return [Compute.of([body.as_kernel(loop, count)])]
    return [Repeat(counts, steps, loop)]


def _merge_compute(steps: Sequence[Step]) -> list[Step]:
    """Join neighbouring kernels, so that the engine has one event for each run of them."""
    merged: list[Step] = []
    kernels: list[Kernel] = []
    for step in steps:
        if isinstance(step, Compute):
            kernels += step.kernels
            continue
        merged += [Compute.of(kernels), step] if kernels else [step]
        kernels = []
    return [*merged, Compute.of(kernels)] if kernels else merged
