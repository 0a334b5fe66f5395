"""How many times a loop runs."""

from dataclasses import dataclass

import numpy as np

from hlosim.hlo.analysis.known_values import PerDevice, Scope, ValueSource
from hlosim.hlo.evaluator.values import Array, dtype_of, integer_range
from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.marks import UNCOUNTED
from hlosim.hlo.ir.shapes import ShapeIndex
from hlosim.hlo.ops.groups import Grid, Ids
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, sequenced_computations

MAX_STEPPED_ITERATIONS = 10_000
"""A loop with no closed form is run step by step, this far."""


_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "NE": "NE"}


def trip_counts(loop: Instruction, scope: Scope) -> PerDevice | None:
    """Return each device's trip count, or None if it depends on data.

    It comes from the annotation, or else from the induction variable.
    """
    count = annotated_trip_count(loop)
    if count is None and (counter := find_counter(loop, scope)):
        count = counter.trip_count()
    return _step_through(loop, scope) if count is None else np.array([count])


def is_counted_by_xla(loop: Instruction, scope: Scope) -> bool:
    """Say whether XLA knows the trip count, so that its runtime need not read the condition."""
    if UNCOUNTED in attributes.frontend_attributes(loop):
        return False
    return annotated_trip_count(loop) is not None or find_counter(loop, scope) is not None


def uniform_trip_count(loop: Instruction, scope: Scope) -> int | None:
    """Return the trip count, if it is known and the same on every device."""
    return _uniform(trip_counts(loop, scope))


def known_trip_counts(module: Module, grid: Grid | None) -> dict[Instruction, int | None]:
    """Return the `uniform_trip_count` of every loop that runs."""
    return {
        instruction: uniform_trip_count(instruction, scope)
        for computation, scope in computation_scopes(module, grid).items()
        for instruction in computation.instructions
        if instruction.opcode == "while"
    }


def execution_counts(module: Module, grid: Grid | None) -> dict[Computation, int]:
    """Count each computation's runs in a step, taking unknown loops and every branch once."""
    trips, counts = known_trip_counts(module, grid), {module.entry: 1}
    for computation in reversed(sequenced_computations(module)):
        for each in (each for each in computation.instructions if each.opcode in CONTROL_FLOW):
            known = trips.get(each)
            for key, callees in each.callees.items():
                times = counts[computation] * (
                    (1 if known is None else known) + (key == "condition")
                )
                counts |= {callee: counts.get(callee, 0) + times for callee in callees}
    return counts


def annotated_trip_count(loop: Instruction) -> int | None:
    annotation = attributes.config_value(loop, "known_trip_count")
    if not isinstance(annotation, dict):
        return None
    text = str(annotation.get("n", 0))  # JSON from a proto leaves a zero out
    return int(text) if text.isdecimal() and len(text) < 19 else None


def computation_scopes(module: Module, grid: Grid | None) -> dict[Computation, Scope]:
    """Give each sequenced computation a scope with what holds every time that it runs."""
    scopes = {module.entry: Scope(grid)}
    for computation in reversed(sequenced_computations(module)):
        scope = scopes[computation]
        for each in computation.instructions:
            if each.opcode == "while":
                inner = [(callee, scope.any_iteration(each)) for callee in each.called]
            elif each.opcode == "conditional":
                passed = zip(each.branches, each.operands[1:], strict=False)
                inner = [(branch, scope.calling([operand])) for branch, operand in passed]
            elif each.opcode == "call":
                inner = [(callee, scope.calling(each.operands)) for callee in each.called]
            else:
                continue
            for callee, callee_scope in inner:
                scopes[callee] = Scope(grid) if callee in scopes else callee_scope
    return scopes


@dataclass(frozen=True)
class Counter:
    """An induction variable: `first, first + step, ...` while `value direction bound` holds."""

    index: ShapeIndex
    element_type: str
    first: int
    step: int
    direction: str
    bound: int

    def values(self, iterations: Ids) -> Array:
        """Return its values at the top of these iterations, wrapped around as XLA wraps them."""
        first, step = (np.uint64(each % 2**64) for each in (self.first, self.step))
        wrapped = (first + iterations.astype(np.uint64) * step).astype(np.int64)
        return wrapped.astype(dtype_of(self.element_type))

    def trip_count(self) -> int | None:
        """Return how often the loop runs, or None if the counter would wrap around first."""
        sign = -1 if self.direction in ("GT", "GE") else 1
        if self.direction == "NE":
            count, left_over = divmod(self.bound - self.first, self.step)
            return None if left_over or count < 0 else count
        distance = sign * (self.bound - self.first) + (self.direction in ("LE", "GE"))
        if distance <= 0:
            return 0
        if sign * self.step < 0:
            return None
        count = -(-distance // abs(self.step))
        low, high = integer_range(self.element_type)
        return count if low <= self.first + count * self.step <= high else None


def find_counter(loop: Instruction, scope: Scope) -> Counter | None:
    inside = scope.any_iteration(loop)
    test_scope, test, _ = inside.source(loop.callee("condition").root)
    direction = test.attributes.get("direction", "")
    if test.opcode != "compare" or direction not in _MIRRORED:
        return None
    counter, bound = test.operands
    if test_scope.value(bound) is None:
        counter, bound, direction = bound, counter, _MIRRORED[direction]
    index = _state_index(test_scope.source(counter), inside)
    if index is None or not counter.shape.is_integer:
        return None
    first = _uniform(scope.value(loop.operands[0], index))
    step, limit = _step(loop, inside, index), _uniform(test_scope.value(bound))
    if first is None or limit is None or not step:
        return None
    return Counter(index, counter.shape.element_type, first, step, direction, limit)


def _step(loop: Instruction, inside: Scope, index: ShapeIndex) -> int | None:
    scope, update, _ = inside.source(loop.callee("body").root, index)
    orders = {"add": (update.operands, update.operands[::-1]), "subtract": (update.operands,)}
    for counter, amount in orders.get(update.opcode, ()):
        if _state_index(scope.source(counter), inside) == index:
            step = _uniform(scope.value(amount))
            return -step if step and update.opcode == "subtract" else step
    return None


def _state_index(found: ValueSource, inside: Scope) -> ShapeIndex | None:
    scope, source, index = found
    return index if scope is inside and source.opcode == "parameter" else None


def _uniform(value: PerDevice | None) -> int | None:
    if value is None or value.size == 0 or (value != value.flat[0]).any():
        return None
    return int(value.flat[0])


def _step_through(loop: Instruction, scope: Scope) -> PerDevice | None:
    iteration = scope.calling(loop.operands)
    counts, running = np.zeros(1, np.int64), np.ones(1, bool)
    for _ in range(MAX_STEPPED_ITERATIONS + 1):
        goes_on = iteration.value(loop.callee("condition").root)
        if goes_on is None:
            return None
        running = running & goes_on.reshape(-1)
        if not running.any():
            return counts
        counts, iteration = counts + running, iteration.next_iteration(loop)
    return None
