"""Token positions, for attention masks and the rotary encoding.

With `cp`, tokens are striped: device i holds positions i, i + cp, i + 2 cp and so on. That gives
every device an equal share of the work of causal attention.
"""

import math
from typing import NamedTuple

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.shapes import Shape
from hlosim.scenarios.workloads.transformer.graph import GraphBuilder
from hlosim.scenarios.workloads.transformer.slices import joined, sliced
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor

_ROTARY_BASE = 10_000


class Positions(NamedTuple):
    """The positions of evenly spaced tokens. With no `first`, they start at 0."""

    first: Instruction | None = None
    stride: int = 1

    @staticmethod
    def own(graph: GraphBuilder) -> "Positions":
        """Give the positions of this device's part of a sequence."""
        ways = graph.sizes["cp"]
        return Positions(graph.place("cp"), ways) if ways > 1 else Positions()

    def along(self, graph: GraphBuilder, dims: tuple[int, ...], dimension: int) -> Instruction:
        """Fill an array with the positions, which run along one of its dimensions."""
        found = graph.make("iota", Shape("s32", (dims[dimension],)), iota_dimension=0)
        if self.stride > 1:
            found = graph.op("multiply", found, graph.number(self.stride, found))
        if self.first:
            first = graph.make("broadcast", found.shape, [self.first], dimensions=[])
            found = graph.op("add", found, first)
        return graph.make("broadcast", Shape("s32", dims), [found], dimensions=[dimension])


class Window(NamedTuple):
    """Local attention: a query sees only a sliding window of tokens, or its own chunk."""

    tokens: int
    is_chunked: bool


def is_visible(
    graph: GraphBuilder, query: Instruction, key: Instruction, window: Window | None
) -> Instruction:
    """Say which keys each query sees, given the positions of both."""
    op = graph.op
    is_past = op("compare", query, key, direction="GE")
    if window is None:
        return is_past
    tokens = graph.number(window.tokens, query)
    reach = (
        op("remainder", query, tokens)
        if window.is_chunked
        else graph.number(window.tokens - 1, query)
    )
    return op("and", is_past, op("compare", op("subtract", query, key), reach, direction="LE"))


def rotated(tape: Tape, x: Tensor, positions: Positions, width: int) -> Tensor:
    """Apply the rotary encoding (RoPE) to the last `width` elements of each head."""
    graph, op, half = tape.graph, tape.graph.op, width // 2
    if not half:
        return x
    table = Shape("f32", (x.sizes["s"], half))
    pair = graph.make("iota", table, iota_dimension=1)
    exponent = op("multiply", pair, graph.number(-math.log(_ROTARY_BASE) / half, pair))
    position = graph.convert(positions.along(graph, table.dims, 0), "f32")
    angle = op("multiply", position, op("exponential", exponent))
    shape = Shape(x.dtype, (*x.value.shape.dims[:-1], half))
    kept = [x.axes.index("s"), len(x.axes) - 1]
    cos, sin = (
        graph.make("broadcast", shape, [graph.convert(op(name, angle), x.dtype)], dimensions=kept)
        for name in ("cosine", "sine")
    )
    plain = x.value.shape.dims[-1] - 2 * half

    def turned(value: Instruction, sin: Instruction) -> Instruction:
        a, b = (sliced(graph, value, start, start + half) for start in (plain, plain + half))
        halves = [
            op("subtract", op("multiply", a, cos), op("multiply", b, sin)),
            op("add", op("multiply", b, cos), op("multiply", a, sin)),
        ]
        return joined(graph, [sliced(graph, value, 0, plain), *halves] if plain else halves)

    return tape.record(turned(x.value, sin), x.axes, (x, lambda g: turned(g, op("negate", sin))))
