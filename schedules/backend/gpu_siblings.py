"""Two kernels that reduce one array alike become one, which reads it once.

before: a = fusion(x), a sum;  b = fusion(x), a sum of squares
after:  (a, b) = fusion(x)
"""

from collections.abc import Callable, Hashable

from hlosim.hlo import attributes
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Computation, Instruction
from hlosim.schedules.backend.merged_kernels import merged_body


def fuse_siblings(
    builder: Builder, computation: Computation, may_fuse: Callable[[Instruction], bool]
) -> None:
    """Merge pairs between which nothing needs the first, so that no cycle can close."""
    open_kernels: dict[Hashable, Instruction] = {}
    key_of: dict[Instruction, Hashable] = {}
    replacements: dict[Instruction, Instruction] = {}
    pairs, ordered = [], computation.control_ends()
    for each in computation.instructions:
        for operand in each.operands:
            if operand in key_of and open_kernels.get(key_of[operand]) is operand:
                del open_kernels[key_of[operand]]
        if (key := _what_it_reduces(each)) and each not in ordered and may_fuse(each):
            if first := open_kernels.pop(key, None):
                pairs.append((first, each))
            else:
                open_kernels[key], key_of[each] = each, key
    for pair in pairs:
        replacements |= zip(pair, builder.elements(_merged(builder, pair)), strict=True)
    if replacements:
        firsts = {first for first, _ in pairs}
        computation.instructions = [each for each in computation.instructions if each not in firsts]
        computation.replace(replacements)
        computation.restore_order()


def _what_it_reduces(kernel: Instruction) -> Hashable:
    """Return its largest operand and the dimensions that go, or None if it is no reduction."""
    is_fusion = kernel.attributes.get("kind") == "kLoop"
    if not (is_fusion or kernel.opcode == "reduce") or kernel.shape.is_tuple:
        return None
    root = kernel.called[0].root if is_fusion else kernel
    while root.opcode != "reduce" and root.operands and root.shape.dims == kernel.shape.dims:
        root = max(root.operands, key=lambda each: each.shape.data_bytes)
    if root.opcode != "reduce":
        return None
    largest = max(kernel.operands, key=lambda each: each.shape.data_bytes, default=None)
    return largest, root.operands[0].shape.dims, attributes.integers(root, "dimensions")


def _merged(builder: Builder, pair: tuple[Instruction, Instruction]) -> Instruction:
    operands = list({operand: None for each in pair for operand in each.operands})
    root = builder.tuple_of(pair)
    body = merged_body(
        builder.names.fresh("fused_siblings"), [*pair, root], operands, builder.names
    )
    builder.source = pair[1]
    fusion = builder.make("fusion", root.shape, operands, kind="kLoop")
    builder.source = None
    fusion.callees, fusion.inherited = {"calls": (body,)}, (*pair[1].origins, *pair[0].origins)
    return fusion
