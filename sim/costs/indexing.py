"""The extra cost of the indirect memory accesses in gathers and scatters."""

import math
from typing import NamedTuple

from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.attributes import integers
from hlosim.hlo.ir.shapes import Shape
from hlosim.sim.hardware.schema import Chip

_SECTOR_BYTES = 32
"""The least that a GPU reads from its memory or writes to it."""
_NATIVE_FLOAT_ATOMICS = ("add",)
_NATIVE_INTEGER_ATOMICS = ("add", "and", "maximum", "minimum", "or", "xor")
_FEW_ELEMENTS = 8
"""A slice of at most this many is handled element by element, and a longer one as a row."""


class Lookups(NamedTuple):
    """Counts the indexed accesses of gathers and scatters, which a TPU makes serially."""

    rows: float = 0
    """A scatter's rows count twice, since it both reads and writes them."""
    elements_read: float = 0
    elements_updated: float = 0

    def plus(self, other: "Lookups", fraction: float) -> "Lookups":
        return Lookups(*(own + fraction * more for own, more in zip(self, other, strict=True)))


NO_LOOKUPS = Lookups()


def lookups_of(instruction: Instruction) -> Lookups:
    if instruction.opcode == "gather":
        size = max(math.prod(integers(instruction, "slice_sizes")), 1)
        count = instruction.shape.element_count / size
        return Lookups(count) if size > _FEW_ELEMENTS else Lookups(elements_read=count)
    if instruction.opcode == "scatter":
        size = max(math.prod(_window_sizes(instruction)), 1)
        count = instruction.operands[-1].shape.element_count / size
        return Lookups(2 * count) if size > _FEW_ELEMENTS else Lookups(elements_updated=count)
    return NO_LOOKUPS


def lookup_seconds(lookups: Lookups, chip: Chip) -> float:
    """Return what following the indices takes, on top of moving the bytes."""
    return lookups.rows * chip.index_lookup + element_seconds(lookups, chip)


def element_seconds(lookups: Lookups, chip: Chip) -> float:
    reading = lookups.elements_read * chip.index_lookup
    return reading + lookups.elements_updated * chip.element_update


def wasted_bytes(instruction: Instruction) -> int:
    """Return what a gather or a scatter moves in vain, because its slices fill no whole sector.

    A small array stays in the cache, so no more than all of it is moved.
    """
    if instruction.opcode == "gather":
        moved, sizes, trips = instruction.shape, integers(instruction, "slice_sizes"), 1
    elif instruction.opcode == "scatter":
        moved, sizes, trips = instruction.operands[-1].shape, _window_sizes(instruction), 2
    else:
        return 0
    array = instruction.operands[0].shape
    run_bytes = array.with_dims([_run_length(array, sizes)]).data_bytes
    touched = min(moved.data_bytes * _SECTOR_BYTES // max(run_bytes, 1), array.data_bytes)
    return trips * max(touched - moved.data_bytes, 0)


def most_collisions(scatter: Instruction) -> int:
    """Return how many updates could have to wait for one another at one element.

    An index with several components is taken to collapse along its longest axis alone. The others
    are nearly always counters, as in the gradient of a pooling or of a `take_along_axis`.
    """
    combiner = scatter.callee("to_apply").root
    if attributes.flag(scatter, "unique_indices") or combiner.opcode == "parameter":
        return 0  # plain stores, which need no atomics
    apart = (*integers(scatter, "update_window_dims"), *_batch_axes(scatter))
    dims = scatter.operands[-1].shape.dims
    updates = math.prod(n for axis, n in enumerate(dims) if axis not in apart)
    array = scatter.operands[0].shape
    lengths = sorted(array.dims[axis] for axis in integers(scatter, "scatter_dims_to_operand_dims"))
    return max(math.ceil(updates / max(math.prod(lengths[:-1]), 1)) - 1, 0)


def has_native_atomic(scatter: Instruction) -> bool:
    """Say whether one instruction combines an update. Otherwise a compare-and-swap loop does."""
    array, combiner = scatter.operands[0].shape, scatter.callee("to_apply").root
    native = _NATIVE_INTEGER_ATOMICS if array.is_integer else _NATIVE_FLOAT_ATOMICS
    return array.with_dims([1]).data_bytes >= 4 and combiner.opcode in native


def _batch_axes(scatter: Instruction) -> list[int]:
    """Return the axes of the updates along which each goes to its own part of the array."""
    window = integers(scatter, "update_window_dims")
    indexed = [axis for axis in range(scatter.operands[-1].shape.rank) if axis not in window]
    vector = attributes.integer(scatter, "index_vector_dim", len(indexed))
    batches = integers(scatter, "scatter_indices_batching_dims")
    places = {axis - (axis > vector) for axis in batches}
    return [axis for place, axis in enumerate(indexed) if place in places]


def _window_sizes(scatter: Instruction) -> tuple[int, ...]:
    """Return the size of one update along each axis of the array."""
    dims = scatter.operands[-1].shape.dims
    sizes = (dims[axis] for axis in integers(scatter, "update_window_dims"))
    left_out = integers(scatter, "inserted_window_dims") + integers(scatter, "input_batching_dims")
    axes = range(scatter.operands[0].shape.rank)
    return tuple(1 if axis in left_out else next(sizes, 1) for axis in axes)


def _run_length(array: Shape, sizes: tuple[int, ...]) -> int:
    """Count the elements of a slice that are neighbours in memory."""
    length = 1
    for axis in array.minor_to_major:
        length *= sizes[axis]
        if sizes[axis] < array.dims[axis]:
            break
    return length
