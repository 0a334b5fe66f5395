"""Calls, tuples and barriers that the backend flattens away."""

from hlosim.hlo import attributes
from hlosim.hlo.ir import Computation, Instruction, Module, Names, copy_instructions
from hlosim.hlo.opcodes import sequenced_computations


def inline_calls(module: Module) -> None:
    for computation in sequenced_computations(module):  # callees first, so they are flat already
        names = Names(instruction.name for instruction in computation.instructions)
        order: list[Instruction] = []
        results: dict[Instruction, Instruction] = {}
        for instruction in computation.instructions:
            if instruction.opcode != "call" or instruction.control_predecessors:
                order.append(instruction)
                continue
            callee = instruction.callee("to_apply")
            bound = dict(zip(callee.parameters, instruction.operands, strict=True))
            copies = copy_instructions(callee.instructions, bound, names.fresh)
            order += [copy for original, copy in copies.items() if original not in bound]
            results[instruction] = copies[callee.root]
        computation.instructions = order
        computation.redirect(results)


def forward_tuple_elements(computation: Computation) -> None:
    """An element taken from a tuple is what was put in."""
    forwarded: dict[Instruction, Instruction] = {}
    for each in computation.instructions:
        if each.opcode == "get-tuple-element":
            source = forwarded.get(each.operands[0], each.operands[0])
            if source.opcode == "tuple":
                element = source.operands[attributes.integer(each, "index")]
                forwarded[each] = forwarded.get(element, element)
    bypass(computation, forwarded)


def remove_barriers(computation: Computation) -> None:
    """Barriers only stop merging and fusion. Once those are over, transfers may cross them."""
    barriers = (each for each in computation.instructions if each.opcode == "opt-barrier")
    bypass(computation, {barrier: barrier.operands[0] for barrier in barriers})
    forward_tuple_elements(computation)


def bypass(computation: Computation, replacements: dict[Instruction, Instruction]) -> None:
    """Drop the keys, and let their values stand for them."""
    computation.redirect(replacements)
    computation.instructions = [i for i in computation.instructions if i not in replacements]
