"""Makes a module runnable on one device in bounded time. It changes results.

    before: while(state), condition = i < 40;    y = all-reduce(x)
    after:  while((state, 0)), condition = counter < N;    y = custom-call(x), "AllocateBuffer"

It bounds loops, and neither unrolls nor inlines.
"""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.trip_counts import annotated_trip_count, known_trip_counts
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.loops import add_state, loops_of, set_trip_count, unshare_loops
from hlosim.hlo.editing.stubs import Stubbing, stub_out
from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.marks import REAL_TRIP_COUNT
from hlosim.hlo.ir.shapes import UNBOUNDED, Shape, tuple_of
from hlosim.hlo.passes.base import Pass, slice_grid
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.hlo.support.errors import first_few
from hlosim.hlo.support.words import counted

_LARGEST_COUNT = 2**31 - 1
_BOUND_SIDES = {"LT": (1,), "LE": (1,), "NE": (1, 0), "GT": (0,), "GE": (0,)}
_NO_BOUND = (
    "where a condition does not compare with a constant, as after fusion, the loop runs "
    "while_execution_count times and max_loop_count has no effect."
)
LoopCount = Annotated[int, Field(ge=0, le=_LARGEST_COUNT)]


class FlattenControlFlow(Pass):
    """Bound every loop and stub out communication, so that one device can run the module."""

    name = "flatten-control-flow"

    while_execution_count: LoopCount = 1
    max_loop_count: LoopCount = _LARGEST_COUNT
    max_outer_loop_count: LoopCount = _LARGEST_COUNT
    flatten_while_loop: bool = True
    remove_infeed_outfeed: bool = True
    remove_comm: bool = True
    remove_host_transfer: bool = False
    remove_id: bool = False
    flatten_conditional: bool = False
    conditional_value: bool = False
    remove_dynamic_shapes: bool = False

    def apply(self, module: Module) -> bool:
        builder = Builder(module)
        stubbing = Stubbing(
            self.remove_infeed_outfeed, self.remove_comm, self.remove_host_transfer, self.remove_id
        )
        changes = [
            self.flatten_while_loop and self._bound_loops(builder),
            self.flatten_conditional and self._force_branches(builder),
            stub_out(builder, stubbing),
            self.remove_dynamic_shapes and _make_shapes_static(module),
            remove_dead_code(module),
        ]
        return any(changes)

    def _bound_loops(self, builder: Builder) -> bool:
        module = builder.module
        unshare_loops(builder)
        real_counts, inner = known_trip_counts(module, slice_grid(module)), _inside_loops(module)
        loops, forced = loops_of(module), []
        for holder, loop in loops:
            bound = guessed_bound(loop)
            count = min(bound, self.max_loop_count) if bound > 0 else self.while_execution_count
            count = count if holder in inner else min(count, self.max_outer_loop_count)
            if REAL_TRIP_COUNT not in attributes.frontend_attributes(loop):
                real = real_counts.get(loop)
                attributes.set_frontend_attribute(
                    loop, REAL_TRIP_COUNT, "unknown" if real is None else str(real)
                )
            _add_counter(builder, holder, loop, count)
            forced.append(f"`{loop.name}` to {count}")
            if bound <= 0:
                self.note(module, _NO_BOUND)
        if loops:
            self.note(module, f"trip counts were forced: {first_few(forced, 4)}.")
        return bool(loops)

    def _force_branches(self, builder: Builder) -> bool:
        forced = [each for each in builder.module.instructions() if each.opcode == "conditional"]
        for instruction in forced:
            kind = instruction.operands[0].shape.element_type
            value = self.conditional_value if kind == "pred" else len(instruction.branches) - 1
            instruction.operands[0] = builder.constant(value, kind)
        for computation in builder.module.computations if forced else ():
            computation.restore_order()
        if forced:
            self.note(
                builder.module, f"the branch of {counted(len(forced), 'conditional')} was forced."
            )
        return bool(forced)


def guessed_bound(loop: Instruction) -> int:
    """Return the constant that the condition compares with, or 0.

    It ignores the start and the step.
    """
    test = loop.callee("condition").root
    sides = _BOUND_SIDES.get(test.attributes.get("direction", ""), ())
    for bound in (test.operands[side] for side in sides if test.opcode == "compare"):
        is_number = bound.opcode == "constant" and bound.shape.is_integer
        if is_number and bound.shape.element_count == 1:
            value = Scope(None).value(bound)
            return 0 if value is None else int(value.flat[0])
    return 0


def _inside_loops(module: Module) -> set[Computation]:
    inside: set[Computation] = set()
    for computation in reversed(module.computations):
        for instruction in computation.instructions:
            if instruction.opcode == "while" or computation in inside:
                inside.update(instruction.called)
    return inside


def _add_counter(builder: Builder, holder: Computation, loop: Instruction, count: int) -> None:
    body, condition = loop.callee("body"), loop.callee("condition")
    (counter,) = add_state(builder, holder, loop, [builder.constant(0, "s32")])
    body.root.operands[-1] = builder.make(
        "add", counter.shape, [counter, builder.constant(1, "s32")]
    )
    so_far = builder.element(condition.parameters[0], len(loop.shape.elements) - 1)
    limit = builder.constant(count, "s32")
    condition.root = builder.make("compare", Shape("pred"), [so_far, limit], direction="LT")
    body.restore_order()
    condition.restore_order()
    if annotated_trip_count(loop) is not None:
        set_trip_count(loop, count)


def _make_shapes_static(module: Module) -> bool:
    def static(shape: Shape) -> Shape:
        if shape.is_tuple:
            return tuple_of(map(static, shape.elements))
        unbounded = (d for d in shape.dynamic_dims if shape.dims[d] == UNBOUNDED)
        return replace(shape, dynamic_dims=frozenset(unbounded))

    bounded = [each for each in module.instructions() if static(each.shape) != each.shape]
    for each in bounded:
        each.shape = static(each.shape)
        if each.opcode in ("dynamic-reshape", "set-dimension-size"):
            each.opcode, each.operands, each.attributes = "reshape", each.operands[:1], {}
    if layout := module.attributes.get("entry_computation_layout"):
        module.attributes["entry_computation_layout"] = layout.replace("<=", "")
    return bool(bounded)
