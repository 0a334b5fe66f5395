"""Flattens computations into lists, since pickling the graph recursively overflows the stack."""

from typing import Any

from hlosim.hlo.ir.graph import Computation, Instruction


def flattened(computations: list[Computation]) -> list[Any]:
    number_of = {each: number for number, each in enumerate(computations)}
    flat = []
    for computation in computations:
        place = {instruction: number for number, instruction in enumerate(computation.instructions)}
        rows = [
            (
                (i.name, i.shape, i.opcode),
                i.attributes,
                (i.payload, i.line, i.inherited),
                [place[operand] for operand in i.operands],
                [place[instruction] for instruction in i.control_predecessors],
                {key: [number_of[each] for each in callees] for key, callees in i.callees.items()},
            )
            for i in computation.instructions
        ]
        flat.append((computation.name, rows, place[computation.root], computation.attributes))
    return flat


def rebuilt(flat: list[Any]) -> list[Computation]:
    computations: list[Computation] = []
    for computation_name, rows, root, attributes in flat:
        made: list[Instruction] = []
        for head, written, tail, operands, earlier, callees in rows:
            called = {
                key: tuple(computations[n] for n in numbers) for key, numbers in callees.items()
            }
            inputs, controls = [made[n] for n in operands], tuple(made[n] for n in earlier)
            fields: tuple[Any, ...] = (*head, inputs, written, called, controls, *tail)
            made.append(Instruction(*fields))
        computations.append(Computation(computation_name, made, made[root], attributes))
    return computations
