"""Classifies a kernel by its memory access pattern.

XLA's GPU backend picks a fusion's emitter by its most demanding operation, and so does this.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.ir.attributes import integers
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.custom_calls import SORTS, role_of
from hlosim.sim.hardware.schema import FusionKind

KernelKind = FusionKind | Literal["matmul"]
"""`matmul` includes convolutions and attention."""

_WARP = 32
_MOST_ROWS_PER_BLOCK = 4096
"""XLA splits a longer column reduction in two, each about as long as its square root."""
_LEAST_TILED_LENGTH = 4
"""XLA transposes a shorter axis in a plain loop."""


@dataclass(frozen=True)
class AccessPattern:
    """How a kernel's threads traverse its data."""

    kind: FusionKind = "loop"
    elements: int = 0
    """The points that its threads visit in one pass."""
    serial_reads: int = 0
    """The reads that one thread makes one after another, however idle the rest of the chip is."""
    is_unrolled: bool = True
    """Whether each thread takes several elements, and so shares its fixed cost among them."""


def parts_of(instruction: Instruction) -> Iterator[Instruction]:
    """Yield the operations that make up its kernel: itself, or all that it has fused."""
    if instruction.opcode != "fusion":
        yield instruction
        return
    for each in instruction.callee("calls").instructions:
        yield from parts_of(each)


def access_pattern_of(
    instruction: Instruction, body: Computation | None, written_elements: int
) -> AccessPattern:
    """Classify a kernel that has no matmul, given the size of the largest array that it writes."""
    parts = body.instructions if body else [instruction]
    if "fusion" in (opcodes := {each.opcode for each in parts}):
        parts = [part for each in parts for part in parts_of(each)]
        opcodes = {each.opcode for each in parts}

    def having(*wanted: str) -> list[Instruction]:
        return [] if opcodes.isdisjoint(wanted) else [x for x in parts if x.opcode in wanted]

    if having("fft"):
        return AccessPattern("fft", written_elements)
    if having("sort", "topk") or role_of(instruction) in SORTS:
        return AccessPattern("sort", written_elements)
    if scatters := having("scatter"):
        updates = max(scatter.operands[-1].shape.element_count for scatter in scatters)
        return AccessPattern("scatter", updates)
    if reductions := having("reduce"):
        largest = max(reductions, key=lambda each: each.operands[0].shape.element_count)
        elements = largest.operands[0].shape.element_count
        return AccessPattern("reduction", elements, _rows_per_thread(largest))
    if any(map(_changes_minor_axis, having("copy", "transpose"))):
        return AccessPattern("transpose", written_elements)
    is_update = any(map(updates_parameter, having("dynamic-update-slice")))
    is_unrolled = not (is_update and _is_from_old_emitters(instruction, parts))
    kind: FusionKind = "gather" if having("gather") else "loop"
    return AccessPattern(kind, written_elements, is_unrolled=is_unrolled)


def _is_from_old_emitters(fusion: Instruction, parts: list[Instruction]) -> bool:
    """Say whether XLA made it before mid-2024, when an in-place update had a thread per element.

    A dump names no version. But XLA began to record a `scheduling_name` at about that time.
    """
    is_named_by_xla = fusion.name.startswith(("loop_", "wrapped_"))
    has_metadata = any("metadata" in instruction.attributes for instruction in (fusion, *parts))
    is_recent = "scheduling_name" in fusion.attributes.get("metadata", "")
    return is_named_by_xla and has_metadata and not is_recent


def below_bitcasts(instruction: Instruction) -> Instruction:
    while instruction.opcode == "bitcast":
        instruction = instruction.operands[0]
    return instruction


def updates_parameter(update: Instruction) -> bool:
    """Say whether a fused update or scatter can work in place."""
    while update.opcode in ("dynamic-update-slice", "scatter"):
        update = below_bitcasts(update.operands[0])
    return update.opcode == "parameter"


def _minor_axis(shape: Shape) -> int | None:
    """Return the axis along which neighbours in memory lie."""
    return next((axis for axis in shape.minor_to_major if shape.dims[axis] > 1), None)


def _changes_minor_axis(move: Instruction) -> bool:
    source = move.operands[0].shape
    if source.is_tuple:
        return False
    old, new = _minor_axis(source), _minor_axis(move.shape)
    if old is None or new is None:
        return False
    if move.opcode == "transpose":
        new = integers(move, "dimensions")[new]
    return old != new and min(source.dims[old], source.dims[new]) >= _LEAST_TILED_LENGTH


def _rows_per_thread(reduce: Instruction) -> int:
    """Count the rows that a thread sums, if the reduction is down columns. A warp shares each."""
    source, axes = reduce.operands[0].shape, integers(reduce, "dimensions")
    if _minor_axis(source) in axes:
        return 0
    rows = math.prod(source.dims[axis] for axis in axes)
    if rows > _MOST_ROWS_PER_BLOCK:
        rows = min(2 * math.isqrt(rows), _MOST_ROWS_PER_BLOCK)
    return rows // _WARP
