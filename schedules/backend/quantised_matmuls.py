"""A dot of two dequantised fp8 arrays becomes an fp8 dot, as the GPU backend makes it.

    before: dot(convert(a: fp8) * scale, convert(b: fp8) * scale)
    after:  dot(a, b)

The library applies the scales for nothing, so the estimate leaves them out.
"""

from dataclasses import replace

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.opcodes import sequenced_computations

_MOVING = ("bitcast", "copy", "reshape", "transpose")


def use_quantised_operands(module: Module) -> None:
    computations = sequenced_computations(module)
    types = {each.shape.element_type for c in computations for each in c.instructions}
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
