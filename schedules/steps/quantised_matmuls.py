"""A dot of two dequantised fp8 arrays becomes an fp8 dot, as the GPU backend makes it.

    before: dot(convert(a: fp8) * scale, convert(b: fp8) * scale)
    after:  dot(a, b)

The library applies the scales for nothing, so the estimate leaves them out. Where only one side is
quantised, a Triton matmul reads it as it is stored and dequantises it on the way.
"""

from collections.abc import Sequence
from dataclasses import replace

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.ops.opcodes import sequenced_computations

_MOVING = ("bitcast", "copy", "reshape", "transpose")
_NARROW = ("s4", "u4", "s8", "u8", "f4", "f8")
_SPREADING = ("broadcast", "convert", "reshape")


def dequantises_for(producer: Instruction, kernel: Sequence[Instruction]) -> bool:
    """Say whether it helps to dequantise an operand of the matmul whose kernel has these parts."""
    if _is_dequantised(producer):  # a library's convolution cannot scale what it reads
        return producer.opcode == "convert" or all(x.opcode != "convolution" for x in kernel)
    return any(
        producer in _spreading(member.operands[1])
        for member in kernel
        if member.operands[1:] and _is_dequantised(member)
    )


def dequantising(kernel: Computation) -> set[Instruction]:
    """Find the parts of a kernel that widen and scale narrow operands for its matmul."""
    found: set[Instruction] = set()
    for each in kernel.having("convert", "multiply", "subtract"):
        if _is_dequantised(each):
            found.update([each, *(x for other in each.operands[1:] for x in _spreading(other))])
    return found


def _is_dequantised(value: Instruction) -> bool:
    """Recognise `(convert(narrow) - zero points) * scales`, and each step on the way to it."""
    while value.opcode in ("multiply", "subtract") and any(
        step.opcode == "broadcast" for step in _spreading(value.operands[1])
    ):
        value = value.operands[0]
    return value.opcode == "convert" and value.operands[0].shape.element_type.startswith(_NARROW)


def _spreading(value: Instruction) -> list[Instruction]:
    """List the steps that bring stored scales to the type and the shape of their matrix."""
    steps = []
    while value.opcode in _SPREADING:
        steps.append(value)
        value = value.operands[0]
    return steps


def use_quantised_operands(module: Module) -> None:
    computations = sequenced_computations(module)
    types = {instruction.shape.element_type for c in computations for instruction in c.instructions}
    if not any(each.startswith("f8") for each in types):
        return
    builder = Builder(module)
    for computation in computations:
        for dot in computation.having("dot"):
            operands = [each for each in (_quantised(x, builder) for x in dot.operands) if each]
            if len(operands) == len(dot.operands):
                dot.operands = operands
        computation.restore_order()


def _quantised(value: Instruction, builder: Builder) -> Instruction | None:
    moves = []
    while not value.shape.element_type.startswith("f8"):
        scales = [
            x for x in value.operands if x.opcode == "broadcast" and not x.operands[0].shape.rank
        ]
        if value.opcode in _MOVING:
            moves.append(value)
        elif value.opcode != "convert" and not (
            value.opcode in ("divide", "multiply") and len(scales) == 1
        ):
            return None
        value = next(
            operand
            for operand in value.operands
            if operand not in scales or len(value.operands) == 1
        )
    for move in reversed(moves):
        kind = value.shape.element_type
        value = move.copy(builder.names.fresh(move.name), [value])
        value.shape = replace(move.shape, element_type=kind)
    return value
