"""Drops the copies that a module is dumped with, and adds the ones that its schedule needs."""

from collections.abc import Callable

from hlosim.hlo.ir import Computation, Instruction, Module, Names, attributes
from hlosim.hlo.ir.shapes import ShapeIndex, tuple_of
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.schedules.memory.buffers import Buffer, find_buffers, overwritten_operands


def drop_copies(computation: Computation, may_drop: Callable[[Instruction], bool]) -> None:
    """Drop all but those that change memory space, or hand an argument back as a result."""
    root = computation.root
    results = {root, *(root.operands if root.opcode == "tuple" else ())}
    sources: dict[Instruction, Instruction] = {}
    for instruction in computation.having("copy"):
        if not instruction.control_predecessors and may_drop(instruction):
            source = sources.get(instruction.operands[0], instruction.operands[0])
            hands_back = instruction in results and source.opcode == "parameter"
            if instruction.shape.memory_space == source.shape.memory_space and not hands_back:
                sources[instruction] = source
    computation.replace(sources)


def insert_copies(module: Module, names: Names) -> None:
    """Copy whatever an in-place update would destroy while it is still needed."""
    donated = {*attributes.parameter_aliases(module).values(), *attributes.buffer_donors(module)}
    for computation in sequenced_computations(module):
        _protect_operands(computation, donated if computation is module.entry else None, names)


def copy_around_conditionals(module: Module, names: Names) -> None:
    """Copy what a branch hands back unchanged, there and again on its way to a donated place.

    The XLA of jax 0.10 gives a conditional's results buffers of their own.
    """
    entry, order = module.entry, list[Instruction]()
    if not entry.having("conditional"):
        return
    returned = find_buffers(entry, in_place=False).results
    donated = {returned.get(output) for output in attributes.parameter_aliases(module)}
    copies = {}
    for conditional in entry.having("conditional"):
        handed_back = set[ShapeIndex]()
        for branch in conditional.called:
            results = find_buffers(branch, in_place=False).results
            parts = {index for index, value in results.items() if value.owner.opcode == "parameter"}
            branch.root = copied(branch.root, parts, branch.instructions, names)
            handed_back |= parts
        copies[conditional] = handed_back & {
            value.index for value in donated if value and value.owner is conditional
        }
    replaced: dict[Instruction, Instruction] = {}
    for instruction in entry.instructions:
        instruction.operands = [replaced.get(operand, operand) for operand in instruction.operands]
        order.append(instruction)
        if parts := copies.get(instruction, set()):
            replaced[instruction] = copied(instruction, parts, order, names)
    entry.instructions, entry.root = order, replaced.get(entry.root, entry.root)


def _protect_operands(
    computation: Computation, donated: set[tuple[int, ShapeIndex]] | None, names: Names
) -> None:
    values = find_buffers(computation, in_place=False)
    last_read = values.last_reads()
    last_read |= dict.fromkeys(values.results.values(), len(computation.instructions))

    def is_read_only(value: Buffer) -> bool:
        if value.owner.opcode == "parameter" and donated is not None:
            return (int(value.owner.payload), value.index) not in donated
        return value.owner.opcode == "constant"

    order: list[Instruction] = []
    for position, instruction in enumerate(computation.instructions):
        if not (overwritten := overwritten_operands(instruction)):
            order.append(instruction)
            continue
        taken: set[Buffer] = set()
        at_risk: dict[int, set[ShapeIndex]] = {}
        for number, index in dict.fromkeys(overwritten.values()):
            if value := values.values[instruction.operands[number]].get(index):
                if last_read[value] > position or is_read_only(value) or value in taken:
                    at_risk.setdefault(number, set()).add(index)
                taken.add(value)
        for number, parts in at_risk.items():
            instruction.operands[number] = copied(instruction.operands[number], parts, order, names)
        order.append(instruction)
    computation.instructions = order


def copied(
    source: Instruction,
    parts: set[ShapeIndex],
    order: list[Instruction],
    names: Names,
    space: int | None = None,
) -> Instruction:
    """Return `source` with fresh copies of those parts, in `space` if one is given.

    New instructions are added to `order`.
    """
    if not parts:
        return source
    if not source.shape.is_tuple:
        shape = source.shape if space is None else source.shape.in_space(space)
        order.append(Instruction(names.fresh("copy"), shape, "copy", [source]))
        return order[-1]
    elements = []
    for i, shape in enumerate(source.shape.elements):
        element = Instruction(
            names.fresh("part"), shape, "get-tuple-element", [source], {"index": str(i)}
        )
        order.append(element)
        elements.append(
            copied(element, {part[1:] for part in parts if part[0] == i}, order, names, space)
        )
    order.append(
        Instruction(names.fresh("tuple"), tuple_of(x.shape for x in elements), "tuple", elements)
    )
    return order[-1]
