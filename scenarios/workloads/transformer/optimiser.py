"""The update of the weights."""

from hlosim.hlo.ir import Instruction
from hlosim.scenarios.workloads.transformer.graph import Graph, Values


def adam(
    graph: Graph, weight: Instruction, mean: Instruction, square: Instruction, gradient: Instruction
) -> Values:
    op, number = graph.op, graph.number

    def blend(old: Instruction, new: Instruction, rate: float) -> Instruction:
        return op(
            "add",
            op("multiply", old, number(1 - rate, old)),
            op("multiply", new, number(rate, new)),
        )

    mean, square = (
        blend(mean, gradient, 0.1),
        blend(square, op("multiply", gradient, gradient), 0.05),
    )
    change = op("divide", mean, op("add", op("sqrt", square), number(1e-6, square)))
    return [op("subtract", weight, op("multiply", change, number(1e-4, change))), mean, square]
