"""Cuts arrays and joins them."""

from hlosim.hlo.ir import Instruction
from hlosim.scenarios.workloads.transformer.graph import GraphBuilder, Values
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor


def sliced(
    graph: GraphBuilder, x: Instruction, start: int, stop: int, dimension: int = -1
) -> Instruction:
    if stop - start == x.shape.dims[dimension]:
        return x
    ranges = [f"[0:{size}]" for size in x.shape.dims]
    ranges[dimension] = f"[{start}:{stop}]"
    return graph.op("slice", x, slice=f"{{{', '.join(ranges)}}}")


def joined(graph: GraphBuilder, parts: Values) -> Instruction:
    """Join arrays along their last dimension."""
    return graph.op("concatenate", *parts, dimensions=[parts[0].shape.rank - 1])


def split(tape: Tape, x: Tensor, at: int) -> tuple[Tensor, Tensor]:
    """Cut a tensor in two along its last axis."""
    graph, width = tape.graph, x.value.shape.dims[-1]
    left, right = (Tensor(sliced(graph, x.value, *ends), x.axes) for ends in ((0, at), (at, width)))
    tape.steps.append(
        lambda: tape.send(x, joined(graph, [tape.gradient_of(left), tape.gradient_of(right)]))
    )
    return left, right


def join(tape: Tape, left: Tensor, right: Tensor) -> Tensor:
    """Join two tensors along their last axis."""
    graph, at = tape.graph, left.value.shape.dims[-1]
    return tape.record(
        joined(graph, [left.value, right.value]),
        left.axes,
        (left, lambda g: sliced(graph, g, 0, at)),
        (right, lambda g: sliced(graph, g, at, g.shape.dims[-1])),
    )
