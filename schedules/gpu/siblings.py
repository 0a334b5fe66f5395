"""Sibling fusion: two kernels that read one array in the same order become one.

before: a = fusion(x), a sum;  b = fusion(x), a sum of squares
after:  (a, b) = fusion(x)
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from itertools import islice
from typing import NamedTuple

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.ir.attributes import integers
from hlosim.hlo.ops.opcodes import ELEMENTWISE, family
from hlosim.schedules.gpu.merged_kernels import merged_body

_ALONE = ELEMENTWISE | {"reduce"}
"""These are kernels although they are in no fusion."""
_APART = family("dynamic-update-slice reduce scatter sort transpose")
"""A loop with one of these goes through its data in an order of its own."""
_NO_KERNEL = family("bitcast constant get-tuple-element parameter")
_MOST_TRIED = 8


class _Walk(NamedTuple):
    operand: Instruction
    """The largest."""
    points: int
    reduction: Hashable
    """The dimensions before it and those that go, or None in a loop."""

    def suits(self, other: "_Walk") -> bool:
        return not (self.reduction and other.reduction) or self.reduction == other.reduction


def fuse_siblings(
    builder: Builder, computation: Computation, may_fuse: Callable[[Instruction], bool]
) -> None:
    pairs, replacements = list(_pairs(computation, may_fuse)), dict[Instruction, Instruction]()
    for pair in pairs:
        replacements |= zip(pair, builder.elements(_merged(builder, pair)), strict=True)
    if replacements:
        firsts = {first for first, _ in pairs}
        computation.instructions = [each for each in computation.instructions if each not in firsts]
        computation.replace(replacements)
        computation.restore_order()


def _pairs(
    computation: Computation, may_fuse: Callable[[Instruction], bool]
) -> Iterator[tuple[Instruction, Instruction]]:
    """Pair kernels of which one can move to the other's place, so that no cycle can close."""
    waiting: dict[Hashable, dict[Instruction, _Walk]] = defaultdict(dict)
    position: dict[Instruction, int] = {}
    read, ordered = set[Instruction](), computation.control_ends()
    for place, kernel in enumerate(computation.instructions):
        read.update(kernel.operands)
        ready = max(map(position.__getitem__, kernel.predecessors), default=-1)
        position[kernel] = ready if kernel.opcode in _NO_KERNEL else place
        if not (walk := _walk(kernel)) or kernel in ordered or not may_fuse(kernel):
            continue
        earlier = waiting[walk.operand, walk.points]
        for first in islice(reversed(earlier), _MOST_TRIED):
            if walk.suits(earlier[first]) and (first not in read or ready < position[first]):
                position[first] = position[kernel] = position[first] if first in read else place
                del earlier[first]
                yield first, kernel
                break
        else:
            earlier[kernel] = walk


def _walk(kernel: Instruction) -> _Walk | None:
    """Describe a loop or a reduction over a large operand. Any other kernel gives None."""
    is_fusion = kernel.attributes.get("kind") == "kLoop"
    if not (is_fusion or kernel.opcode in _ALONE) or kernel.shape.is_tuple or not kernel.operands:
        return None
    parts = kernel.called[0].instructions if is_fusion else [kernel]
    largest = max(kernel.operands, key=lambda instruction: instruction.shape.data_bytes)
    root = parts[-1]
    while root.opcode != "reduce" and root.operands and root.shape.dims == kernel.shape.dims:
        root = max(root.operands, key=lambda instruction: instruction.shape.data_bytes)
    if root.opcode == "reduce":
        rows = root.operands[0].shape
        return _Walk(largest, rows.element_count, (rows.dims, integers(root, "dimensions")))
    points = kernel.shape.element_count
    if largest.shape.element_count < max(points, 2) or any(x.opcode in _APART for x in parts):
        return None
    return _Walk(largest, points, None)


def _merged(builder: Builder, pair: tuple[Instruction, Instruction]) -> Instruction:
    operands = list({operand: None for instruction in pair for operand in instruction.operands})
    root = builder.tuple_of(pair)
    body = merged_body(
        builder.names.fresh("fused_siblings"), [*pair, root], operands, builder.names
    )
    builder.source = pair[1]
    fusion = builder.make("fusion", root.shape, operands, kind="kLoop")
    builder.source = None
    fusion.callees, fusion.inherited = {"calls": (body,)}, (*pair[1].origins, *pair[0].origins)
    return fusion
