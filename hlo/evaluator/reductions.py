"""Operations that apply a function of scalars. Each gives a list of arrays, one for each result."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from hlosim.hlo.evaluator.elementwise import total_order
from hlosim.hlo.evaluator.movement import broadcast, index_vectors, pad
from hlosim.hlo.evaluator.scalar_functions import apply_to_elements
from hlosim.hlo.evaluator.values import Array, widened
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ir.attributes import WindowDimension, integer, integers
from hlosim.hlo.ops.shape_inference import free_dimensions

_LONGEST_FOLD = 64
"""The longest reduction done in sequence. Longer ones are halved first, as a vector unit would."""


def _halves(operands: Sequence[Array]) -> tuple[list[Array], list[Array]]:
    return list(operands[: len(operands) // 2]), list(operands[len(operands) // 2 :])


def _reduce(instruction: Instruction, *operands: Array) -> list[Array]:
    (arrays, totals), reducer = _halves(operands), instruction.callee("to_apply")
    axes = sorted(integers(instruction, "dimensions"))
    length = np.prod([arrays[0].shape[axis] for axis in axes], dtype=int)
    kept = [arrays[0].shape[d] for d in free_dimensions(arrays[0].ndim, axes)]
    arrays = [np.moveaxis(x, axes, range(len(axes))).reshape(length, *kept) for x in arrays]
    while (count := len(arrays[0])) > _LONGEST_FOLD:
        pairs = [x[side : count - count % 2 : 2] for side in (0, 1) for x in arrays]
        arrays = [
            np.concatenate([paired.astype(x.dtype), x[count - count % 2 :]])
            for paired, x in zip(apply_to_elements(reducer, pairs), arrays, strict=True)
        ]
    for row in range(count):
        totals = apply_to_elements(reducer, [*totals, *(x[row, ...] for x in arrays)])
    return [np.broadcast_to(total, kept) for total in totals]


def _taps(instruction: Instruction, operand: Array) -> Iterator[Array]:
    """Yield, for each place in the window, its flat index at every position, or -1 in padding."""
    window = attributes.window(instruction)
    places = [w.positions(size) for w, size in zip(window, operand.shape, strict=True)]
    padding = [(w.pad_low, w.pad_high, w.base_dilation - 1) for w in window]
    padded = pad(np.arange(operand.size).reshape(operand.shape), np.array(-1), padding)
    for tap in np.ndindex(*(w.size for w in window)):
        yield np.asarray(padded[tuple(map(WindowDimension.under, window, tap, places))])


def _reduce_window(instruction: Instruction, *operands: Array) -> list[Array]:
    arrays, totals = _halves(operands)
    flat = [np.append(x, fill) for x, fill in zip(arrays, totals, strict=True)]
    for at in _taps(instruction, arrays[0]):
        added = apply_to_elements(instruction.callee("to_apply"), [*totals, *(x[at] for x in flat)])
        totals = [np.where(at < 0, old, new) for old, new in zip(totals, added, strict=True)]
    return totals


def _select_and_scatter(
    instruction: Instruction, operand: Array, source: Array, fill: Array
) -> list[Array]:
    flat, chosen = operand.reshape(-1), np.full(source.shape, -1)
    for rival in _taps(instruction, operand):
        (stays,) = apply_to_elements(instruction.callee("select"), [flat[chosen], flat[rival]])
        chosen = np.where((rival < 0) | ((chosen >= 0) & stays), chosen, rival)
    result = np.full(operand.size, fill, fill.dtype)
    _accumulate(instruction.callee("scatter"), [result], chosen[chosen >= 0], [source[chosen >= 0]])
    return [result.reshape(operand.shape)]


def _accumulate(
    combiner: Computation, totals: list[Array], places: Array, updates: list[Array]
) -> None:
    """Apply updates to flat arrays in rounds, each with the first one left for every place."""
    left = np.arange(len(places))
    while len(left):
        targets, firsts = np.unique(places[left], return_index=True)
        arguments = [*(x[targets] for x in totals), *(x[left[firsts]] for x in updates)]
        for total, combined in zip(totals, apply_to_elements(combiner, arguments), strict=True):
            total[targets] = combined
        left = np.delete(left, firsts)


def _scatter(instruction: Instruction, *operands: Array) -> list[Array]:
    count = len(operands) // 2
    arrays, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    full, dims = arrays[0].shape, updates[0].shape
    window_dims = integers(instruction, "update_window_dims")
    batch_dims = free_dimensions(len(dims), window_dims)
    batching = integers(instruction, "input_batching_dims")
    windowed = free_dimensions(len(full), integers(instruction, "inserted_window_dims"), batching)
    sizes = {d: dims[position] for d, position in zip(windowed, window_dims, strict=True)}

    places = [np.zeros(dims, np.int64) for _ in full]
    is_inside = np.ones(dims, bool)  # a window that would stick out is skipped whole
    vectors = index_vectors(instruction, widened(indices).astype(np.int64))
    for k, d in enumerate(integers(instruction, "scatter_dims_to_operand_dims")):
        places[d] += broadcast(vectors[..., k], batch_dims, dims)
        is_inside &= (places[d] >= 0) & (places[d] <= full[d] - sizes.get(d, 1))
    paired = integers(instruction, "scatter_indices_batching_dims")
    vector_dim = integer(instruction, "index_vector_dim")
    positions = [*(batch_dims[d - (d > vector_dim)] for d in paired), *window_dims]
    for d, position in zip([*batching, *windowed], positions, strict=True):
        places[d] += broadcast(np.arange(dims[position]), [position], dims)

    flat = np.zeros(dims, np.int64)
    for place, size in zip(places, full, strict=True):
        flat = flat * size + place
    totals = [x.flatten() for x in arrays]
    _accumulate(
        instruction.callee("to_apply"), totals, flat[is_inside], [x[is_inside] for x in updates]
    )
    return [total.reshape(full) for total in totals]


def _sorting_network(length: int) -> Iterator[tuple[Array, Array]]:
    """Yield the pairs of each round of Batcher's odd-even merge sort."""
    everyone = np.arange(length)
    for block in (1 << power for power in range((length - 1).bit_length())):
        for gap in (block >> shift for shift in range(block.bit_length())):
            low = everyone[gap % block : length - gap]
            low = low[(low - gap % block) % (2 * gap) < gap]
            low = low[low // (2 * block) == (low + gap) // (2 * block)]
            yield low, low + gap


def _sort(instruction: Instruction, *operands: Array) -> list[Array]:
    """Sort stably by a network, since the comparator is arbitrary and runs on whole arrays."""
    (axis,), comparator = integers(instruction, "dimensions"), instruction.callee("to_apply")
    arrays = [np.moveaxis(x, axis, -1) for x in operands]
    order = np.broadcast_to(np.arange(arrays[0].shape[-1]), arrays[0].shape).copy()

    def precedes(first: Array, second: Array) -> Array:
        pairs = [np.take_along_axis(x, side, -1) for x in arrays for side in (first, second)]
        return apply_to_elements(comparator, pairs)[0]

    for low, high in _sorting_network(order.shape[-1]):
        a, b = order[..., low], order[..., high]
        backwards = precedes(b, a)
        swap = np.where(backwards == precedes(a, b), b < a, backwards)
        order[..., low], order[..., high] = np.where(swap, b, a), np.where(swap, a, b)
    return [np.moveaxis(np.take_along_axis(x, order, -1), -1, axis) for x in arrays]


def top_k(instruction: Instruction, operand: Array) -> list[Array]:
    keys = operand if instruction.operands[0].shape.is_integer else total_order(operand)
    keys = widened(keys) if instruction.attributes.get("largest") == "false" else ~widened(keys)
    order = np.argsort(keys, axis=-1, kind="stable")[..., : instruction.shape.elements[0].dims[-1]]
    return [np.take_along_axis(operand, order, -1), order]


REDUCTIONS: dict[str, Callable[..., list[Array]]] = {
    "map": lambda i, *arrays: apply_to_elements(i.callee("to_apply"), arrays),
    "reduce": _reduce,
    "reduce-window": _reduce_window,
    "scatter": _scatter,
    "select-and-scatter": _select_and_scatter,
    "sort": _sort,
    "topk": top_k,
}
