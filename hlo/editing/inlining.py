"""Flattens calls, tuples and barriers away."""

from collections.abc import Callable, Iterable

from hlosim.hlo.ir import Computation, Instruction, Module, Names, attributes, copy_instructions
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, sequenced_computations


def inline_calls(module: Module, is_wanted: Callable[[Instruction], bool] = bool) -> None:
    if not (callers := [each for each in sequenced_computations(module) if each.having("call")]):
        return
    names = Names.of(module)
    for computation in callers:  # callees first, so they are flat already
        inline(computation, set(filter(is_wanted, computation.having("call"))), names)


def inline(computation: Computation, callers: set[Instruction], names: Names) -> None:
    """Put their callees' instructions in the place of these calls or fusions."""
    order: list[Instruction] = []
    results: dict[Instruction, Instruction] = {}
    for instruction in computation.instructions:
        if instruction not in callers or instruction.control_predecessors:
            order.append(instruction)
            continue
        callee = instruction.called[0]
        bound = dict(zip(callee.parameters, instruction.operands, strict=True))
        order += keep_layouts(callee, bound, names)
        copies = copy_instructions(callee.instructions, bound, names.fresh)
        inlined = [copy for original, copy in copies.items() if original not in bound]
        if instruction.opcode == "call" and (scope := attributes.op_name(instruction)):
            _qualify_op_names(inlined, scope)
        order += inlined
        results[instruction] = copies[callee.root]
    computation.instructions = order
    computation.redirect(results)


def _qualify_op_names(instructions: Iterable[Instruction], scope: str) -> None:
    """Keep what only the call's name says, such as that this is the backward pass."""
    for instruction in instructions:
        attributes.qualify_op_name(instruction, scope)
        if instruction.opcode in CONTROL_FLOW and instruction.opcode != "call":
            for callee in instruction.called:
                _qualify_op_names(callee.instructions, scope)


def keep_layouts(
    callee: Computation, arguments: dict[Instruction, Instruction], names: Names
) -> list[Instruction]:
    """Swap each argument for a copy in its parameter's layout, if a bitcast could tell."""

    def orders(instruction: Instruction) -> list[tuple[int, ...]]:
        return [leaf.minor_to_major for leaf in instruction.shape.leaves.values()]

    differing = [p for p, argument in arguments.items() if orders(p) != orders(argument)]
    if not differing or all(instruction.opcode != "bitcast" for instruction in callee.instructions):
        return []
    for parameter in differing:
        arguments[parameter] = Instruction(
            names.fresh("copy"), parameter.shape, "copy", [arguments[parameter]]
        )
    return [arguments[parameter] for parameter in differing]


def forward_tuple_elements(computation: Computation) -> None:
    """Replace each element taken from a tuple with what was put in."""
    forwarded: dict[Instruction, Instruction] = {}
    for instruction in computation.having("get-tuple-element"):
        source = forwarded.get(instruction.operands[0], instruction.operands[0])
        if source.opcode == "tuple":
            element = source.operands[attributes.integer(instruction, "index")]
            forwarded[instruction] = forwarded.get(element, element)
    computation.replace(forwarded)


def remove_barriers(computation: Computation) -> None:
    computation.replace({each: each.operands[0] for each in computation.having("opt-barrier")})
    forward_tuple_elements(computation)
