"""Matmuls in fp8. Each operand is scaled so that its largest element is the type's largest.

With current scaling, that element is looked for each time. With delayed scaling the scales are
known beforehand, and the kernels on either side apply them at no cost, so only the casts are here.
"""

from typing import NamedTuple

import numpy as np

from hlosim.hlo.ir import Instruction
from hlosim.scenarios.workloads.transformer.graph import GraphBuilder
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor

FORWARD_TYPE, GRADIENT_TYPE = "f8e4m3fn", "f8e5m2"
_LARGEST = {FORWARD_TYPE: 448.0, GRADIENT_TYPE: 57344.0}
_LEAST_SCALE = 1e-30
"""The scale of an array of zeros, which must not be divided by zero."""


class _Scaled(NamedTuple):
    """An array in fp8, which stands for itself times an f32 scalar, if it has one."""

    value: Instruction
    scale: Instruction | None
    axes: str


def fp8_einsum(tape: Tape, x: Tensor, y: Tensor, axes: str, finds_scales: bool) -> Tensor:
    """Multiply in fp8 in both passes. The result and the gradients have the type of `x`."""
    graph = tape.graph
    left, right = (_quantised(graph, tensor, FORWARD_TYPE, finds_scales) for tensor in (x, y))

    def product(a: _Scaled, b: _Scaled, result: str) -> Instruction:
        value = graph.einsum(a.value, a.axes, b.value, b.axes, result, x.dtype)
        if not (scales := [each.scale for each in (a, b) if each.scale]):
            return value
        scale = graph.convert(graph.op("multiply", *scales) if scales[1:] else scales[0], x.dtype)
        return graph.op("multiply", value, _spread(graph, scale, value))

    def narrow(gradient: Instruction) -> _Scaled:
        return _quantised(graph, Tensor(gradient, axes), GRADIENT_TYPE, finds_scales)

    return tape.record(
        product(left, right, axes),
        axes,
        (x, lambda g: product(narrow(g), right, x.axes)),
        (y, lambda g: product(left, narrow(g), y.axes)),
    )


def cast(tape: Tape, x: Tensor, dtype: str) -> Tensor:
    """Convert to or from fp8. The gradient stays as wide as it comes."""
    return tape.record(tape.graph.convert(x.value, dtype), x.axes, (x, lambda g: g))


def gradient_as(tape: Tape, x: Tensor, dtype: str) -> Tensor:
    """Give the same tensor, whose gradient is converted on its way back."""
    return tape.record(x.value, x.axes, (x, lambda g: tape.graph.convert(g, dtype)))


def is_stored_as(value: Instruction, element_type: str) -> bool:
    return value.opcode == "convert" and value.operands[0].shape.element_type == element_type


def _quantised(graph: GraphBuilder, x: Tensor, element_type: str, finds_scale: bool) -> _Scaled:
    """Scale an array and cast it to fp8, once for all the matmuls that read it."""
    value = x.value
    if is_stored_as(value, element_type):
        return _Scaled(value.operands[0], None, x.axes)
    if not finds_scale:
        return _Scaled(graph.convert(value, element_type), None, x.axes)
    if (value, element_type) not in graph.quantised:
        top = graph.reduce(graph.op("abs", value), range(value.shape.rank), "maximum")
        top = graph.convert(top, "f32")
        scale = graph.op("divide", top, graph.number(_LARGEST[element_type], top))
        scale = graph.op("maximum", scale, graph.constant(np.asarray(_LEAST_SCALE), "f32"))
        wide = graph.convert(value, "f32")
        narrow = graph.convert(graph.op("divide", wide, _spread(graph, scale, wide)), element_type)
        graph.quantised[value, element_type] = narrow, scale
    return _Scaled(*graph.quantised[value, element_type], x.axes)


def _spread(graph: GraphBuilder, scalar: Instruction, like: Instruction) -> Instruction:
    return graph.make("broadcast", like.shape, [scalar], dimensions=[])
