"""Hoists narrowing converts of stacked weights out of the loop that slices them.

before: for i: use(convert(w[i]))
after:  narrow = convert(w); for i: use(narrow[i])

Loops then read half the bytes, and the narrow copy of every layer stays in memory.
"""

from collections.abc import Callable
from dataclasses import replace

from hlosim.hlo.analysis.known_values import is_invariant
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.loops import add_state, loops_of, unshare_loops
from hlosim.hlo.ir import Computation, Instruction, Module, attributes


def hoist_converts(module: Module, may_move: Callable[[Instruction], bool]) -> None:
    if not any(_narrowings(loop, may_move) for _, loop in loops_of(module)):
        return
    unshare_loops(builder := Builder(module))
    narrowed: dict[tuple[Instruction, str], Instruction] = {}  # forward and backward share one
    for holder, loop in loops_of(module):
        if not (chains := _narrowings(loop, may_move)):
            continue
        stacks = []
        for element, *_, convert in chains:
            stack = loop.operands[0].operands[attributes.integer(element, "index")]
            key = stack, convert.shape.element_type
            if key not in narrowed:
                narrowed[key] = _like(builder, convert, stack, convert, [stack])
            stacks.append(narrowed[key])
        replacements = {}
        for (_, *steps, convert), value in zip(
            chains, add_state(builder, holder, loop, stacks), strict=True
        ):
            for step in steps:
                value = _like(builder, step, step, convert, [value, *step.operands[1:]])
            replacements[convert] = value
        loop.callee("body").replace(replacements)


def hoisted_bytes(module: Module) -> int:
    """Return the size of the narrowed arrays that loops take as inputs, each counted once."""
    states = (loop.operands[0] for _, loop in loops_of(module))
    inputs = {_source(operand) for state in states for operand in state.operands}
    return sum(instruction.shape.data_bytes for instruction in inputs if _is_convert(instruction))


def _source(value: Instruction) -> Instruction:
    """Look through the tuples that a value was put into and taken out of."""
    if value.opcode == "get-tuple-element" and value.operands[0].opcode == "tuple":
        return _source(value.operands[0].operands[attributes.integer(value, "index")])
    return value


def _is_convert(kernel: Instruction) -> bool:
    return (kernel.called[0].root if kernel.opcode == "fusion" else kernel).opcode == "convert"


def _like(
    builder: Builder,
    model: Instruction,
    sized: Instruction,
    typed: Instruction,
    operands: list[Instruction],
) -> Instruction:
    """Return a twin of `model` with the dimensions of one instruction and the type of another."""
    made = model.copy(builder.names.fresh(model.name), operands)
    made.shape = replace(sized.shape, element_type=typed.shape.element_type)
    return made


def _narrowings(
    loop: Instruction, may_move: Callable[[Instruction], bool]
) -> list[list[Instruction]]:
    """List each path from an input of the loop, through a slice and reshapes, to its convert."""
    body: Computation = loop.callee("body")
    converts = list(filter(may_move, body.having("convert")))
    if not converts or loop.operands[0].opcode != "tuple":
        return []
    users, chains = body.users(), []
    for convert in converts:
        chain = [convert.operands[0], convert]
        while chain[0].opcode == "reshape":
            chain.insert(0, chain[0].operands[0])
        if chain[0].opcode != "dynamic-slice" or any(len(users[x]) != 1 for x in chain[:-1]):
            continue
        element = chain[0].operands[0]
        if (
            convert.shape.data_bytes < chain[0].shape.data_bytes
            and not element.shape.memory_space
            and element.opcode == "get-tuple-element"
            and element.operands[0].opcode == "parameter"
            and is_invariant(body, (attributes.integer(element, "index"),))
        ):
            chains.append([element, *chain])
    return chains
