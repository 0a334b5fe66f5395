"""`MoveToHost` and `MoveToDevice` become copies, and what lies between them lives on the host."""

from collections import defaultdict
from collections.abc import Iterator

from hlosim.hlo import attributes
from hlosim.hlo.custom_calls import HOST_MOVES, Role, role_of
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.loops import loops_of
from hlosim.hlo.editing.starts import wish_for, wish_of
from hlosim.hlo.groups import Grid
from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.ir.origins import Origin
from hlosim.hlo.opcodes import family, sequenced_computations
from hlosim.hlo.shapes import HOST_SPACE, Shape, ShapeIndex, tuple_of
from hlosim.schedules.backend.pipelining import pipeline_collectives

Part = tuple[Instruction, ShapeIndex]
_SAME_DATA = family(
    "bitcast broadcast copy dynamic-slice opt-barrier reshape slice transpose while"
)


def pipeline_host_copies(module: Module, grid: Grid) -> None:
    """Have each iteration of a loop store what the last one made, and fetch for the next one."""
    if not _has_host_moves(module):
        return
    moved = pipeline_collectives(module, grid, lambda each: role_of(each) in HOST_MOVES)
    for _, loop in loops_of(module) if moved else ():
        for each in moved.intersection(loop.callee("body").instructions):
            if role_of(each) in HOST_MOVES:
                wish_for(each, "whole-iteration")


def _has_host_moves(module: Module) -> bool:
    calls = (each for c in sequenced_computations(module) for each in c.having("custom-call"))
    return any(role_of(each) in HOST_MOVES for each in calls)


def offload(module: Module) -> None:
    if not _has_host_moves(module):
        return
    instructions = [each for c in sequenced_computations(module) for each in c.instructions]
    roles = {each: role_of(each) for each in instructions}
    todo: list[Part] = [(each, ()) for each in instructions if roles[each] is Role.TO_HOST]
    if not todo:
        return
    neighbours: dict[Part, list[Part]] = defaultdict(list)
    for one, other in (pair for each in instructions for pair in _same_data(each)):
        neighbours[one].append(other)
        neighbours[other].append(one)
    on_host = set(todo)
    while todo:
        found = [part for part in neighbours[todo.pop()] if part not in on_host]
        on_host.update(found)
        todo += found
    for each, index in on_host:
        each.shape = each.shape.in_space(HOST_SPACE, [index])

    builder = Builder(module)
    for each in (each for each in instructions if roles[each] in HOST_MOVES):
        state = tuple_of([each.shape, each.operands[0].shape, Shape("u32")])
        builder.source = each
        start = builder.make("copy-start", state, each.operands)
        target = Origin(each.loaded_name, attributes.custom_call_target(each))
        start.inherited, each.inherited = (target,), ()
        if wish_of(each):
            wish_for(start, "whole-iteration")
        each.opcode, each.operands, each.attributes = "copy-done", [start], {}
    for computation in sequenced_computations(module):
        computation.restore_order()


def _same_data(each: Instruction) -> Iterator[tuple[Part, Part]]:
    opcode, operands = each.opcode, each.operands
    for leaf in each.shape.leaves:
        if opcode == "tuple":
            yield (each, leaf), (operands[leaf[0]], leaf[1:])
        elif opcode == "get-tuple-element":
            yield (each, leaf), (operands[0], (attributes.integer(each, "index"), *leaf))
        elif opcode == "dynamic-update-slice":
            yield from (((each, leaf), (operand, leaf)) for operand in operands[:2])
        elif opcode in _SAME_DATA and operands[0].shape.at(leaf).rank:
            yield (each, leaf), (operands[0], leaf)
        if opcode == "while":
            inside = (*(callee.parameters[0] for callee in each.called), each.callee("body").root)
            yield from (((each, leaf), (state, leaf)) for state in inside)
