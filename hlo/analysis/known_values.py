"""Values that follow from constants and device ids alone, for every device at once.

Offsets, trip counts and branches are all decided here, by evaluation and not by pattern. It is
lazy: only what the question depends on is computed, so the model's own data is never touched.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hlosim.hlo.evaluator.elementwise import apply_elementwise
from hlosim.hlo.evaluator.operations import OPERATIONS, apply_operation
from hlosim.hlo.evaluator.values import Array, NotEvaluableError, literal_leaves
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ir.shapes import ShapeIndex
from hlosim.hlo.ops.groups import Grid, Ids
from hlosim.hlo.ops.opcodes import ELEMENTWISE
from hlosim.hlo.support.errors import InvalidModuleError

PerDevice = Array
"""An array with a leading axis for the devices, of length 1 where they all agree."""

_MAX_ELEMENTS = 1 << 22
_FORWARDING = ("copy", "opt-barrier", "add-dependency", "domain")


@dataclass(eq=False, slots=True)
class _ValueCache:
    """What has been worked out in one execution of a computation, and in its calls and fusions."""

    values: dict[tuple[Instruction, ShapeIndex], PerDevice | None] = field(default_factory=dict)
    callees: dict[Instruction, _ValueCache] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Scope:
    """One execution of a computation, and where its parameters come from."""

    grid: Grid | None
    """None where the device count is unknown, which makes device ids unknown."""
    arguments: Sequence[tuple[Scope, Instruction]] = ()
    changed_by: Computation | None = None
    """A loop's body, if this stands for every iteration: state that it changes is unknown."""
    _cache: _ValueCache = field(default_factory=_ValueCache)
    _parameter_sources: dict[tuple[Instruction, ShapeIndex], ValueSource] = field(
        default_factory=dict
    )
    """The parts of its parameters that were asked about, each with its source."""

    @property
    def execution(self) -> object:
        """What all scopes of one execution share, as a key. A fusion's scope is made anew."""
        return self._cache

    def calling(self, operands: Sequence[Instruction]) -> Scope:
        """Return the scope of a callee that gets these operands, or of a loop's first iteration."""
        return Scope(self.grid, [(self, operand) for operand in operands])

    def any_iteration(self, loop: Instruction) -> Scope:
        """Return the scope of a loop's callees, with only what holds in every iteration."""
        return Scope(self.grid, [(self, loop.operands[0])], loop.callee("body"))

    def iterations(self, loop: Instruction, index: ShapeIndex, values: Array) -> Scope:
        """Return a scope of many iterations, in which this part of the state has these values.

        The leading axis then counts iterations. To ask for something in which the devices differ,
        repeat each value once for each device.
        """
        scope = self.any_iteration(loop)
        scope._cache.values = {(callee.parameters[0], index): values for callee in loop.called}
        return scope

    def next_iteration(self, loop: Instruction) -> Scope:
        return self.calling([loop.callee("body").root])

    def reads_the_same_as(self, following: Scope) -> bool:
        """Say whether the loop state that this iteration read is unchanged in the next.

        The check covers what that state is computed from, so every later iteration is the same too.
        """
        compared: set[tuple[Instruction, ShapeIndex]] = set()
        while left := [asked for asked in self._parameter_sources if asked not in compared]:
            compared.update(left)
            for parameter, index in left:
                for leaf in parameter.shape.at(index).leaves:
                    if _differ(*(s.value(parameter, index + leaf) for s in (self, following))):
                        return False
        return True

    def value(self, instruction: Instruction, index: ShapeIndex = ()) -> PerDevice | None:
        """Return its value on each device, or None if that depends on data."""
        goal = self.source(instruction, index)
        stack = [goal]  # not recursion: each iteration of a loop lengthens the chain
        while stack:
            scope, current, part = stack[-1]
            if needed := scope._evaluate(current, part):
                stack.append(needed)
            else:
                stack.pop()
        return goal[0]._cache.values[goal[1:]]

    def _evaluate(self, instruction: Instruction, index: ShapeIndex) -> ValueSource | None:
        """Cache the value, or else return an operand that has to be evaluated first."""
        if (instruction, index) in self._cache.values:
            return None
        operands: list[PerDevice] = []
        is_known = _is_computable(instruction)
        for operand in instruction.operands if is_known else ():
            scope, source, part = found = self.source(operand)
            if (source, part) not in scope._cache.values:
                return found
            if (value := scope._cache.values[source, part]) is None:
                is_known = False
                break
            operands.append(value)
        result = _compute(instruction, index, operands, self.grid) if is_known else None
        self._cache.values[instruction, index] = result
        return None

    def source(self, instruction: Instruction, index: ShapeIndex = ()) -> ValueSource:
        """Find what made a value, through tuples, copies, calls and state that loops pass on."""
        scope, passed = self, []
        while True:
            opcode, operands = instruction.opcode, instruction.operands
            if opcode in _FORWARDING:
                instruction = operands[0]
            elif opcode == "get-tuple-element":
                instruction, index = operands[0], (attributes.integer(instruction, "index"), *index)
            elif opcode == "tuple" and index:
                instruction, index = operands[index[0]], index[1:]
            elif opcode == "copy-done" and operands[0].opcode == "copy-start":
                instruction = operands[0].operands[0]
            elif opcode in ("call", "fusion"):
                scope, instruction = scope._inside(instruction), instruction.called[0].root
            elif opcode == "while" and is_invariant(instruction.callee("body"), index):
                instruction = operands[0]
            elif opcode == "parameter" and scope._is_bound(instruction, index):
                # Remembered, or state that a loop hands on would be traced back anew each time.
                if known := scope._parameter_sources.get((instruction, index)):
                    scope, instruction, index = known
                    break
                passed.append((scope, (instruction, index)))
                scope, instruction = scope.arguments[int(instruction.payload)]
            else:
                break
        for visited, asked in passed:
            visited._parameter_sources[asked] = scope, instruction, index
        return scope, instruction, index

    def _inside(self, caller: Instruction) -> Scope:
        """Return the scope of a call or a fusion.

        Only its cache are kept. The scope refers back to this one, and such a cycle would keep
        the whole module in memory until Python's collector had searched it.
        """
        if caller not in self._cache.callees:
            self._cache.callees[caller] = _ValueCache()
        arguments = [(self, operand) for operand in caller.operands]
        return Scope(self.grid, arguments, _cache=self._cache.callees[caller])

    def _is_bound(self, parameter: Instruction, index: ShapeIndex) -> bool:
        if int(parameter.payload) >= len(self.arguments):
            return False
        return self.changed_by is None or is_invariant(self.changed_by, index)


ValueSource = tuple[Scope, Instruction, ShapeIndex]


def _differ(one: PerDevice | None, other: PerDevice | None) -> bool:
    return one is not other if one is None or other is None else not np.array_equal(one, other)


def is_invariant(body: Computation, index: ShapeIndex) -> bool:
    """Say whether this part of a loop's state is loop-invariant."""
    _, source, part = Scope(None).source(body.root, index)
    return source.opcode == "parameter" and part == index


def uniform_value(instruction: Instruction) -> Array | None:
    """Return the scalar that fills a constant or a broadcast of one.

    The broadcast is never built.
    """
    while instruction.opcode == "broadcast":
        instruction = instruction.operands[0]
    value = Scope(None).value(instruction) if instruction.opcode == "constant" else None
    if value is None or not value.size:
        return None
    first = value.reshape(-1)[0, ...]
    return first if value.tobytes() == first.tobytes() * value.size else None


def is_zero(instruction: Instruction) -> bool:
    """Say whether every element is zero. Large fills are looked through, never built."""
    while instruction.opcode in ("broadcast", "reshape", "copy", "convert", "transpose") or (
        instruction.opcode == "bitcast"
        and instruction.shape.element_type == instruction.operands[0].shape.element_type
    ):
        instruction = instruction.operands[0]
    value = Scope(None).value(instruction) if instruction.opcode == "constant" else None
    return value is not None and not value.astype(bool).any()


def _is_computable(instruction: Instruction) -> bool:
    if instruction.opcode not in OPERATIONS:
        return instruction.opcode in ("constant", "partition-id", "replica-id")
    shape = instruction.shape
    return not shape.dynamic_dims and not shape.is_tuple and shape.element_count <= _MAX_ELEMENTS


def _compute(
    instruction: Instruction, index: ShapeIndex, operands: list[PerDevice], grid: Grid | None
) -> PerDevice | None:
    opcode, shape = instruction.opcode, instruction.shape
    if opcode in ("partition-id", "replica-id"):
        return _device_ids(opcode, grid) if grid else None
    devices = max(map(len, operands), default=1)
    try:
        if opcode == "constant":
            return dict(zip(shape.leaves, literal_leaves(instruction), strict=True))[index][None]
        if devices * shape.element_count > _MAX_ELEMENTS:
            return None
        # Where the axis holds many iterations, the devices' own values recur in each.
        operands = [
            x if len(x) in (1, devices) else x[np.arange(devices) % len(x)] for x in operands
        ]
        if opcode == "reshape":
            return operands[0].reshape(devices, *shape.dims)
        if opcode in ELEMENTWISE:
            aligned = (x.reshape(x.shape + (1,) * (shape.rank + 1 - x.ndim)) for x in operands)
            return apply_elementwise(instruction, *aligned)
        firsts, inverse = _distinct(operands, devices)
        on_devices = ([x[device % len(x)] for x in operands] for device in firsts)
        results = [apply_operation(instruction, *map(np.asarray, xs)) for xs in on_devices]
        return np.stack(results)[inverse]
    except (NotEvaluableError, InvalidModuleError, LookupError, TypeError, ValueError):
        return None  # passes run before the verifier, so the operands may not even suit


def _distinct(operands: list[PerDevice], devices: int) -> tuple[Ids, Ids]:
    """Find the first device with each set of operands, and which of those each device is like."""
    varying = [x.reshape(devices, -1) for x in operands if len(x) > 1 and x.size]
    if not varying:
        return np.zeros(1, np.int64), np.zeros(devices, np.int64)
    table = np.hstack([np.ascontiguousarray(x).view(np.uint8) for x in varying])
    rows = table.view(f"V{table.shape[1]}").ravel()
    return np.unique(rows, return_index=True, return_inverse=True)[1:]


def _device_ids(opcode: str, grid: Grid) -> PerDevice:
    device = np.arange(grid.devices, dtype=np.uint32)
    if opcode == "partition-id":
        return device % grid.partitions if grid.partitions > 1 else device[:1]
    return device // grid.partitions % grid.replicas if grid.replicas > 1 else device[:1]
