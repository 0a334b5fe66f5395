"""When XLA lets a kernel write its result over an operand that it is the last to read."""

from hlosim.hlo.ir import Instruction, attributes, post_order
from hlosim.hlo.ir.shapes import ShapeIndex
from hlosim.hlo.ops.custom_calls import Role, role_of
from hlosim.hlo.ops.opcodes import ELEMENTWISE

_IN_ORDER = ELEMENTWISE | {"bitcast", "bitcast-convert", "map", "tuple"}
"""These read an element only to write the element in the same place."""
_BIAS = 2
"""The operand that cuBLAS adds to a product."""


def may_overwrite(kernel: Instruction, output: ShapeIndex, operand: Instruction) -> bool:
    """Say whether that output may have the operand's memory, so that no element is read late."""
    result, given = kernel.shape.at(output), operand.shape
    if given.is_tuple or result.memory_space != given.memory_space:
        return False
    if (result.element_count, result.padded_bytes) != (given.element_count, given.padded_bytes):
        return False
    numbers = [number for number, other in enumerate(kernel.operands) if other is operand]
    if kernel.opcode == "fusion":
        fused = kernel.callee("calls")
        if fused.root.opcode == "sort":
            return may_overwrite(fused.root, output, fused.parameters[numbers[0]])
        return _is_read_in_order(kernel, numbers[0], output)
    if kernel.opcode in ("all-reduce", "sort"):
        return numbers == list(output or (0,))
    if kernel.opcode == "custom-call" and role_of(kernel) is Role.CUBLAS_GEMM:
        beta = attributes.config_value(kernel, "gemm_backend_config", "beta")
        return numbers == [_BIAS] and bool(beta)
    return kernel.opcode in ELEMENTWISE and result.element_type == given.element_type


def _is_read_in_order(fusion: Instruction, number: int, output: ShapeIndex) -> bool:
    """Say whether that operand reaches the output, and everything else, element by element."""
    fused = fusion.callee("calls")
    outputs = fused.root.operands if fused.root.opcode == "tuple" else [fused.root]
    reached = {fused.parameters[number]}
    for inner in fused.instructions:
        if reached.isdisjoint(inner.operands):
            continue
        if inner.opcode in _IN_ORDER:
            reached.add(inner)
        elif inner.opcode != "reduce" or inner is not _leading_reduction(fusion, outputs):
            return False
    return outputs[output[0] if output else 0] in reached


def _leading_reduction(fusion: Instruction, outputs: list[Instruction]) -> Instruction | None:
    """Find the reduction that a kernel is built around, which it finishes before it writes."""
    if fusion.attributes.get("kind") == "kCustom":
        return None
    sources = post_order(outputs, lambda inner: inner.operands if inner.opcode in _IN_ORDER else [])
    return next((inner for inner in sources if inner.opcode == "reduce"), None)
