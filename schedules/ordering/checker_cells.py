"""The checker's own account of which arrays share memory, and of what writes over it."""

from itertools import count

from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ir.shapes import ShapeIndex

Cells = dict[ShapeIndex, int]
"""The cell of memory that holds each array of a result."""

_FORWARDING = ("add-dependency", "bitcast", "domain", "opt-barrier")
WITHOUT_WORK = (*_FORWARDING, "get-tuple-element", "parameter", "tuple")


def place_of_result(instruction: Instruction) -> ShapeIndex:
    """Say where in its shape the result lies. A start also holds its operands there."""
    if not instruction.opcode.endswith("-start") or instruction.opcode == "all-reduce-start":
        return ()
    return (0,) if instruction.opcode == "copy-start" else (1,)


def allocate(computation: Computation) -> dict[Instruction, Cells]:
    """Give every array of every result its cell. A start has those of its done."""
    cells: dict[Instruction, Cells] = {}
    fresh = count()
    for instruction in computation.instructions:
        opcode, operands = instruction.opcode, [cells[x] for x in instruction.operands]
        if opcode == "tuple":
            own = {(n, *i): cell for n, part in enumerate(operands) for i, cell in part.items()}
        elif opcode == "get-tuple-element":
            number = attributes.integer(instruction, "index")
            own = {i[1:]: cell for i, cell in operands[0].items() if i[0] == number}
        elif opcode in _FORWARDING or opcode == "while" or opcode.endswith("-done"):
            own = operands[0]
        else:
            in_place, own = _in_place(instruction), {}
            for index in instruction.shape.at(place_of_result(instruction)).leaves:
                source = in_place.get(index)
                own[index] = operands[source[0]][source[1]] if source else next(fresh)
        cells[instruction] = own
    return cells


def _in_place(instruction: Instruction) -> attributes.Aliases:
    """Map each array of its result that XLA writes over an operand to that operand."""
    opcode, at = instruction.opcode.removesuffix("-start"), place_of_result(instruction)
    result = instruction.shape.at(at)
    found: attributes.Aliases = {}
    if opcode in ("dynamic-update-slice", "scatter") or instruction.opcode == "all-reduce-start":
        is_spread = result.is_tuple and not instruction.operands[0].shape.is_tuple
        found = {i: (i[0], i[1:]) if is_spread else (0, i) for i in result.leaves}
    elif opcode == "ragged-all-to-all" or (
        opcode == "collective-permute" and len(instruction.operands) == 4
    ):
        found = {index: (1, index) for index in result.leaves}
    elif opcode in ("call", "conditional"):
        found = _handed_on(instruction)
    elif opcode == "fusion":
        root = instruction.called[0].root
        for index in result.leaves:
            output = root.operands[index[0]] if root.opcode == "tuple" else root
            part = () if root.opcode == "tuple" else index
            if (number := _updated_parameter(output, part)) is not None:
                found[index] = number, ()
    if "output_to_operand_aliasing" in instruction.attributes:
        for place, (number, part) in attributes.operand_aliases(instruction).items():
            for index in result.leaves:
                if (whole := at + index)[: len(place)] == place:
                    found[index] = number, part + whole[len(place) :]
    return found


def _updated_parameter(output: Instruction, index: ShapeIndex) -> int | None:
    """Follow a fusion's output back through updates to the parameter that they write over."""
    is_update = False
    while output.opcode != "parameter":
        if output.opcode == "get-tuple-element":
            output, index = output.operands[0], (attributes.integer(output, "index"), *index)
        elif output.opcode == "bitcast":
            output = output.operands[0]
        elif source := _in_place(output).get(index):
            output, index, is_update = output.operands[source[0]], source[1], True
        else:
            return None
    return int(output.payload) if is_update else None


def passed_to_callees(caller: Instruction) -> list[tuple[Computation, list[int]]]:
    """Pair each callee of a call or a conditional with the numbers of the operands that it gets."""
    if caller.opcode == "call":
        return [(caller.called[0], list(range(len(caller.operands))))]
    branches = caller.branches if caller.opcode == "conditional" else ()
    return [(branch, [number]) for number, branch in enumerate(branches, 1)]


def _given_cells(
    callee: Computation, numbers: list[int], inside: dict[Instruction, Cells]
) -> dict[int, tuple[int, ShapeIndex]]:
    """Map each cell of a callee's parameters to the caller's operand that it is."""
    return {
        cell: (number, part)
        for parameter, number in zip(callee.parameters, numbers, strict=True)
        for part, cell in inside[parameter].items()
    }


def _handed_on(caller: Instruction) -> attributes.Aliases:
    """Find the results that a callee leaves in an operand's memory, changed or not."""
    found: attributes.Aliases = {}
    for callee, numbers in passed_to_callees(caller):
        given = _given_cells(callee, numbers, inside := allocate(callee))
        found |= {i: given[cell] for i, cell in inside[callee.root].items() if cell in given}
    return found


def clobbered(caller: Instruction, cells: dict[Instruction, Cells]) -> set[int]:
    """Find the cells of a call's or a conditional's operands that a callee may write over."""
    found = set()
    for callee, numbers in passed_to_callees(caller):
        written = _written_cells(callee, inside := allocate(callee))
        if caller.opcode == "conditional":  # all branches put their results in one place
            written.update(inside[callee.root].values())
        for cell, (number, part) in _given_cells(callee, numbers, inside).items():
            if cell in written:
                found.add(cells[caller.operands[number]][part])
    return found


def _written_cells(computation: Computation, cells: dict[Instruction, Cells]) -> set[int]:
    written = set()
    for inner in computation.instructions:
        if inner.opcode not in WITHOUT_WORK and not inner.opcode.endswith("-done"):
            written |= {cells[inner][i] for i in cells[inner].keys() - passed_through(inner)}
            written |= clobbered(inner, cells)
    return written


def passed_through(instruction: Instruction) -> set[ShapeIndex]:
    """Find the arrays that a loop's body or a call hands on as they are."""
    if instruction.opcode not in ("call", "while"):
        return set()
    body = instruction.callee("body") if instruction.opcode == "while" else instruction.called[0]
    cells = allocate(body)
    results, written = cells[body.root], _written_cells(body, cells)
    if instruction.opcode == "call":
        return {index for index in _handed_on(instruction) if results[index] not in written}
    state = cells[body.parameters[0]]
    return {i for i, cell in state.items() if results[i] == cell and cell not in written}
