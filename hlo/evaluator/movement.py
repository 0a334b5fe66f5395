"""Operations that move elements without changing them."""

from collections.abc import Callable, Sequence

import numpy as np

from hlosim.hlo.evaluator.values import Array, NotEvaluableError, dtype_of, widened
from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.attributes import integer, integers
from hlosim.hlo.ir.shapes import ELEMENT_BITS
from hlosim.hlo.ops.shape_inference import free_dimensions


def clamped(start: Array, highest: int) -> Array:
    """Clamp start indices of any integer type to [0, highest], as int64."""
    start = widened(start)
    if start.dtype.kind == "u":  # a large one would turn negative in int64
        start = np.minimum(start.astype(np.uint64), np.uint64(max(highest, 0)))
    return np.clip(start.astype(np.int64), 0, highest)


def _window(
    full: Sequence[int], sizes: Sequence[int], starts: Sequence[Array]
) -> tuple[slice, ...]:
    flat = [start for given in starts for start in given.reshape(-1, 1)]  # one vector is allowed
    lows = [
        int(clamped(start, whole - size)[0])
        for start, whole, size in zip(flat, full, sizes, strict=True)
    ]
    return tuple(slice(low, low + size) for low, size in zip(lows, sizes, strict=True))


def _dynamic_update_slice(_: Instruction, base: Array, update: Array, *starts: Array) -> Array:
    result = base.copy()
    result[_window(base.shape, update.shape, starts)] = update
    return result


def broadcast(operand: Array, kept: Sequence[int], dims: Sequence[int]) -> Array:
    """Make the operand's dimension i dimension `kept[i]`, and repeat it along the others."""
    ordered = operand.transpose(np.argsort(kept)) if kept else operand
    aligned = ordered.reshape([size if d in kept else 1 for d, size in enumerate(dims)])
    return np.broadcast_to(aligned, dims)


def _iota(instruction: Instruction) -> Array:
    axis, dims = integer(instruction, "iota_dimension"), instruction.shape.dims
    return broadcast(np.arange(dims[axis]), [axis], dims)


def _reinterpreted(instruction: Instruction, flat: Array) -> Array:
    types = instruction.operands[0].shape.element_type, instruction.shape.element_type
    if types[0] != types[1] and min(ELEMENT_BITS[name] for name in types) < 8:
        raise NotEvaluableError("how types under a byte are packed depends on the backend")
    return np.ascontiguousarray(flat).view(dtype_of(types[1]))


def _bitcast(instruction: Instruction, operand: Array) -> Array:
    """Read the same memory through another layout. Tiles pad both sides alike."""
    before = instruction.operands[0].shape.minor_to_major[::-1]
    after = instruction.shape.minor_to_major[::-1]
    memory = _reinterpreted(instruction, operand.transpose(before).reshape(-1))
    if memory.size != instruction.shape.element_count:
        raise NotEvaluableError("the bitcast reads tile padding")
    physical = memory.reshape([instruction.shape.dims[d] for d in after])
    return physical.transpose(np.argsort(after)) if after else physical


def pad(operand: Array, fill: Array, padding: Sequence[tuple[int, int, int]]) -> Array:
    for axis, (low, high, interior) in enumerate(padding):
        size = operand.shape[axis]
        places = low + np.arange(size) * (interior + 1)
        length = low + size + max(size - 1, 0) * interior + high
        kept = (places >= 0) & (places < length)  # negative padding cuts elements off
        moved = np.moveaxis(operand, axis, 0)
        padded = np.full((length, *moved.shape[1:]), fill, dtype=operand.dtype)
        padded[places[kept]] = moved[kept]
        operand = np.moveaxis(padded, 0, axis)
    return operand


def index_vectors(instruction: Instruction, indices: Array) -> Array:
    """Return a gather's or scatter's indices with the index vector as their last dimension."""
    vector = integer(instruction, "index_vector_dim")
    return indices[..., None] if vector == indices.ndim else np.moveaxis(indices, vector, -1)


def _gather(instruction: Instruction, operand: Array, indices: Array) -> Array:
    dims, sizes = instruction.shape.dims, integers(instruction, "slice_sizes")
    offset_dims = integers(instruction, "offset_dims")
    batch_dims = free_dimensions(len(dims), offset_dims)
    vectors = index_vectors(instruction, indices)
    vector_dim = integer(instruction, "index_vector_dim")
    batching = integers(instruction, "operand_batching_dims")
    collapsed = integers(instruction, "collapsed_slice_dims")
    windowed = free_dimensions(operand.ndim, collapsed, batching)

    places = [np.zeros(dims, np.int64) for _ in operand.shape]
    for k, d in enumerate(integers(instruction, "start_index_map")):
        starts = clamped(vectors[..., k], operand.shape[d] - sizes[d])
        places[d] += broadcast(starts, batch_dims, dims)
    for d, paired in zip(
        batching, integers(instruction, "start_indices_batching_dims"), strict=True
    ):
        position = batch_dims[paired - (paired > vector_dim)]
        places[d] += broadcast(np.arange(dims[position]), [position], dims)
    for d, position in zip(windowed, offset_dims, strict=True):
        places[d] += broadcast(np.arange(sizes[d]), [position], dims)
    return np.broadcast_to(operand[tuple(places)], dims)


MOVEMENT: dict[str, Callable[..., Array]] = {
    "bitcast": _bitcast,
    "bitcast-convert": lambda i, x: _reinterpreted(i, x.reshape(-1)).reshape(i.shape.dims),
    "broadcast": lambda i, x: broadcast(x, integers(i, "dimensions"), i.shape.dims),
    "concatenate": lambda i, *pieces: np.concatenate(pieces, integers(i, "dimensions")[0]),
    "dynamic-slice": lambda i, x, *starts: x[_window(x.shape, i.shape.dims, starts)],
    "dynamic-update-slice": _dynamic_update_slice,
    "gather": _gather,
    "iota": _iota,
    "pad": lambda i, x, fill: pad(x, fill, attributes.padding(i)) if x.ndim else x,
    "reshape": lambda i, x: x.reshape(i.shape.dims),
    "reverse": lambda i, x: np.flip(x, integers(i, "dimensions")),
    "slice": lambda i, x: x[attributes.slice_bounds(i)],
    "transpose": lambda i, x: x.transpose(integers(i, "dimensions")),
}
