"""`MoveToHost` and `MoveToDevice` become copies, and what lies between them lives on the host.

JAX writes both as `annotate_device_placement`, with the memory that the value is to be in.
"""

from collections import defaultdict
from collections.abc import Iterator

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.starts import placement_hint, set_placement_hint
from hlosim.hlo.ir import Instruction, Module, attributes
from hlosim.hlo.ir.origins import Origin
from hlosim.hlo.ir.scanner import Scanner
from hlosim.hlo.ir.shapes import HOST_SPACE, Shape, ShapeIndex, tuple_of
from hlosim.hlo.ops.custom_calls import HOST_MOVES, Role, role_of
from hlosim.hlo.ops.groups import Grid
from hlosim.hlo.ops.opcodes import family, sequenced_computations
from hlosim.hlo.text.shape_syntax import take_shape
from hlosim.schedules.steps.pipelining import pipeline_across_iterations

ResultArray = tuple[Instruction, ShapeIndex]
"""One array of an instruction's result."""
_KEEPING_SPACE = family(
    "bitcast broadcast copy dynamic-slice opt-barrier reshape slice transpose while"
)
_MOVES = {"pinned_host": "MoveToHost", "unpinned_host": "MoveToHost", "device": "MoveToDevice"}


def placements_to_moves(module: Module) -> None:
    """Turn each placement into a move, or drop it if the value is in that memory already."""
    computations = sequenced_computations(module)
    placements = {
        call: _MOVES[memory]
        for computation in computations
        for call in computation.having("custom-call")
        if attributes.custom_call_target(call) == "annotate_device_placement"
        and (memory := attributes.frontend_attributes(call).get("_xla_buffer_placement")) in _MOVES
    }
    if not placements:
        return
    for instruction, target in placements.items():
        instruction.attributes["custom_call_target"] = f'"{target}"'
        instruction.attributes.pop("custom_call_has_side_effect", None)
    on_host = _on_host(module)
    redundant = {
        instruction: instruction.operands[0]
        for instruction in placements
        if ((instruction.operands[0], ()) in on_host) == (role_of(instruction) is Role.TO_HOST)
    }
    for computation in computations:
        computation.replace(
            {x: redundant[x] for x in computation.having("custom-call") if x in redundant}
        )


def pipeline_host_copies(module: Module, grid: Grid) -> None:
    """Have each iteration of a loop store what the last one made, and fetch for the next one."""
    if _has_host_moves(module):
        pipeline_across_iterations(module, grid, lambda call: role_of(call) in HOST_MOVES)


def _has_host_moves(module: Module) -> bool:
    calls = (call for c in sequenced_computations(module) for call in c.having("custom-call"))
    return any(role_of(instruction) in HOST_MOVES for instruction in calls)


def _host_arguments(module: Module) -> list[ResultArray]:
    """Before the backend, only the header says which arguments are on the host."""
    header = module.attributes.get("entry_computation_layout", "")
    stated = take_shape(Scanner(header[1:])) if f"S({HOST_SPACE})" in header else None
    return [
        (parameter, index)
        for parameter, shape in zip(
            module.entry.parameters, stated.elements if stated else (), strict=False
        )
        for index, leaf in shape.leaves.items()
        if leaf.memory_space == HOST_SPACE and index in parameter.shape.leaves
    ]


def _on_host(module: Module) -> set[ResultArray]:
    """Find all arrays that share memory space with a host argument or a `MoveToHost`."""
    instructions = [each for c in sequenced_computations(module) for each in c.instructions]
    todo: list[ResultArray] = [(each, ()) for each in instructions if role_of(each) is Role.TO_HOST]
    todo += _host_arguments(module)
    neighbours: dict[ResultArray, list[ResultArray]] = defaultdict(list)
    for one, other in (pair for each in instructions for pair in _same_space_pairs(each)):
        neighbours[one].append(other)
        neighbours[other].append(one)
    on_host = set(todo)
    while todo:
        found = [part for part in neighbours[todo.pop()] if part not in on_host]
        on_host.update(found)
        todo += found
    return on_host


def offload(module: Module) -> None:
    """Put the host's arrays in its memory space, and make each move an asynchronous copy."""
    if not (_has_host_moves(module) or _host_arguments(module)):
        return
    if not (on_host := _on_host(module)):
        return
    for instruction, index in on_host:
        instruction.shape = instruction.shape.in_space(HOST_SPACE, [index])

    builder = Builder(module)
    calls = [call for c in sequenced_computations(module) for call in c.having("custom-call")]
    for instruction in (instruction for instruction in calls if role_of(instruction) in HOST_MOVES):
        state = tuple_of([instruction.shape, instruction.operands[0].shape, Shape("u32")])
        builder.source = instruction
        start = builder.make("copy-start", state, instruction.operands)
        target = Origin(instruction.loaded_name, attributes.custom_call_target(instruction))
        start.inherited, instruction.inherited = (target,), ()
        if placement_hint(instruction):
            set_placement_hint(start, "whole-iteration")
        instruction.opcode, instruction.operands, instruction.attributes = "copy-done", [start], {}
    for computation in sequenced_computations(module):
        computation.restore_order()


def _same_space_pairs(instruction: Instruction) -> Iterator[tuple[ResultArray, ResultArray]]:
    """Pair each array of its result with the arrays that must be in the same memory space."""
    opcode, operands = instruction.opcode, instruction.operands
    for leaf in instruction.shape.leaves:
        if opcode == "tuple":
            yield (instruction, leaf), (operands[leaf[0]], leaf[1:])
        elif opcode == "get-tuple-element":
            yield (
                (instruction, leaf),
                (operands[0], (attributes.integer(instruction, "index"), *leaf)),
            )
        elif opcode == "dynamic-update-slice":
            yield from (((instruction, leaf), (operand, leaf)) for operand in operands[:2])
        elif opcode in _KEEPING_SPACE and operands[0].shape.at(leaf).rank:
            yield (instruction, leaf), (operands[0], leaf)
        if opcode == "while":
            inside = (
                *(callee.parameters[0] for callee in instruction.called),
                instruction.callee("body").root,
            )
            yield from (((instruction, leaf), (state, leaf)) for state in inside)
