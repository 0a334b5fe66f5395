"""Rules for reshapes, slices and other rearrangements."""

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.attributes import slice_bounds
from hlosim.hlo.passes.simplify.context import Context


def same_shape(instruction: Instruction, _: Context) -> Instruction | None:
    """A reshape to the same shape, or a slice of everything, is its operand."""
    (operand,) = instruction.operands
    return operand if operand.shape.dims == instruction.shape.dims else None


def rearranged_fill(instruction: Instruction, context: Context) -> Instruction | None:
    """However a broadcast scalar is rearranged, it stays one."""
    (fill,) = instruction.operands
    if fill.opcode != "broadcast" or fill.operands[0].shape.rank:
        return None
    return context.builder.make("broadcast", instruction.shape, fill.operands, dimensions=())


def reshape_of_reshape(outer: Instruction, context: Context) -> Instruction | None:
    (inner,) = outer.operands
    if inner.opcode != "reshape" or inner.operands[0].shape.dynamic_dims:
        return None
    return context.builder.make("reshape", outer.shape, inner.operands)


def slice_of_slice(outer: Instruction, context: Context) -> Instruction | None:
    """x[2:9][1:4] is x[3:6]."""
    (inner,) = outer.operands
    if inner.opcode != "slice":
        return None
    pairs = list(zip(slice_bounds(inner), slice_bounds(outer), strict=True))
    if any(bounds.step != 1 for pair in pairs for bounds in pair):
        return None
    merged = ", ".join(f"[{a.start + b.start}:{a.start + b.stop}]" for a, b in pairs)
    return context.builder.make("slice", outer.shape, inner.operands, slice=f"{{{merged}}}")
