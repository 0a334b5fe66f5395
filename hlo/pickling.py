"""A module as flat lists. Pickled as the graph that it is, it would overflow the stack."""

from typing import Any

from hlosim.hlo.ir import Computation, Instruction, Module


def flattened(module: Module) -> tuple[Any, ...]:
    number_of = {each: number for number, each in enumerate(module.computations)}
    computations = []
    for computation in module.computations:
        place = {each: number for number, each in enumerate(computation.instructions)}
        rows = [
            (
                (i.name, i.shape, i.opcode, i.attributes, i.payload, i.line),
                [place[each] for each in i.operands],
                [place[each] for each in i.control_predecessors],
                {key: [number_of[each] for each in callees] for key, callees in i.callees.items()},
            )
            for i in computation.instructions
        ]
        computations.append(
            (computation.name, rows, place[computation.root], computation.attributes)
        )
    rest = (module.attributes, module.tables, module.source, module.notes, module.backend)
    return module.name, computations, number_of[module.entry], rest


def rebuilt(name: str, flat: list[Any], entry: int, rest: tuple[Any, ...]) -> Module:
    computations: list[Computation] = []
    for computation_name, rows, root, attributes in flat:
        made: list[Instruction] = []
        for (label, shape, opcode, written, payload, line), operands, earlier, callees in rows:
            called = {
                key: tuple(computations[n] for n in numbers) for key, numbers in callees.items()
            }
            edges = [made[n] for n in operands], tuple(made[n] for n in earlier)
            made.append(
                Instruction(
                    label, shape, opcode, edges[0], written, called, edges[1], payload, line
                )
            )
        computations.append(Computation(computation_name, made, made[root], attributes))
    return Module(name, computations, computations[entry], *rest)
