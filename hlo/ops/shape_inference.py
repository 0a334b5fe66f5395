"""The shape that an instruction's operands and attributes imply.

The parser fills in omitted shapes with it, and the verifier checks written ones against it.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.attributes import integer, integers
from hlosim.hlo.ir.shapes import TOKEN, Shape, array_of, tuple_of
from hlosim.hlo.ops.opcodes import BINARY, UNARY, family

_PARTS_OF_COMPLEX = {"c64": "f32", "c128": "f64"}
_COMPLEX_OF_PARTS = {part: whole for whole, part in _PARTS_OF_COMPLEX.items()}
_WIDER_FIRST = ("c128", "c64", "f64", "f32", "bf16", "f16")


def infer_shape(instruction: Instruction) -> Shape | None:
    """Return the implied shape, or None where it is free, as a reshape's is.

    Raises if the operands do not suit.
    """
    rule = _RULES.get(instruction.opcode)
    if rule is None:
        return None
    try:
        return rule(instruction, *[operand.shape for operand in instruction.operands])
    except (IndexError, KeyError, TypeError, ValueError):
        # The rules index by attributes and unpack operands, so any misfit ends up here.
        operands = ", ".join(operand.shape.text_without_layout for operand in instruction.operands)
        raise instruction.error(
            f"has operands ({operands}) that do not suit {instruction.opcode} and its attributes."
        ) from None


def free_dimensions(rank: int, *taken: Iterable[int]) -> list[int]:
    """List the dimensions that none of the lists names, in order."""
    named = {dimension for dimensions in taken for dimension in dimensions}
    if not named <= set(range(rank)):
        raise IndexError("no such dimension")
    return [dimension for dimension in range(rank) if dimension not in named]


def _require(holds: bool) -> None:
    if not holds:
        raise ValueError


def _retyped(shape: Shape, element_type: str) -> Shape:
    return replace(shape, element_type=element_type)


def _one_or_tuple(shapes: list[Shape]) -> Shape:
    return shapes[0] if len(shapes) == 1 else tuple_of(shapes)


def _wider_type(lhs: Shape, rhs: Shape) -> str:
    types = (lhs.element_type, rhs.element_type)
    return next((each for each in _WIDER_FIRST if each in types), lhs.element_type)


def _binary(instruction: Instruction, lhs: Shape, rhs: Shape) -> Shape:
    _require(lhs.has_dims_of(rhs))
    if instruction.opcode == "compare":
        return array_of("pred", lhs.dims)
    if instruction.opcode == "complex":
        return _retyped(lhs, _COMPLEX_OF_PARTS[lhs.element_type])
    return lhs if lhs.element_type == rhs.element_type else _retyped(lhs, _wider_type(lhs, rhs))


def _select(_: Instruction, predicate: Shape, on_true: Shape, on_false: Shape) -> Shape:
    _require(on_true.has_dims_of(on_false))
    _require(not predicate.dims or predicate.has_dims_of(on_true))
    return on_true


def _tuple_element(instruction: Instruction, operand: Shape) -> Shape:
    _require(integer(instruction, "index") >= 0)
    return operand.elements[integer(instruction, "index")]


def _concatenate(instruction: Instruction, *pieces: Shape) -> Shape:
    (axis,) = integers(instruction, "dimensions")
    _require(len({piece.dims[:axis] + piece.dims[axis + 1 :] for piece in pieces}) == 1)
    dims = list(pieces[0].dims)
    dims[axis] = sum(piece.dims[axis] for piece in pieces)
    return pieces[0].with_dims(dims)


def _slice(instruction: Instruction, operand: Shape) -> Shape:
    bounds = attributes.slice_bounds(instruction)
    _require(all(b.start <= b.stop <= size for b, size in zip(bounds, operand.dims, strict=True)))
    return operand.with_dims(len(range(b.start, b.stop, b.step)) for b in bounds)


def _require_window(sizes: tuple[int, ...], operand: Shape, starts: tuple[Shape, ...]) -> None:
    _require(all(0 <= size <= full for size, full in zip(sizes, operand.dims, strict=True)))
    _require(sum(start.element_count for start in starts) == operand.rank)


def _dynamic_slice(instruction: Instruction, operand: Shape, *starts: Shape) -> Shape:
    sizes = integers(instruction, "dynamic_slice_sizes")
    _require_window(sizes, operand, starts)
    return operand.with_dims(sizes)


def _dynamic_update_slice(_: Instruction, operand: Shape, update: Shape, *starts: Shape) -> Shape:
    _require_window(update.dims, operand, starts)
    return operand


def _transpose(instruction: Instruction, operand: Shape) -> Shape:
    order = integers(instruction, "dimensions")
    _require(sorted(order) == list(range(operand.rank)))
    return operand.with_dims(operand.dims[dimension] for dimension in order)


def _pad(instruction: Instruction, operand: Shape, _: Shape) -> Shape:
    padding = attributes.padding(instruction) if operand.rank else []
    return operand.with_dims(
        low + size + max(size - 1, 0) * interior + high
        for size, (low, high, interior) in zip(operand.dims, padding, strict=True)
    )


def _dot(instruction: Instruction, lhs: Shape, rhs: Shape, *_: Shape) -> Shape:
    def sizes(operand: Shape, side: str) -> list[list[int]]:
        batch = integers(instruction, f"{side}_batch_dims")
        contracting = integers(instruction, f"{side}_contracting_dims")
        free = free_dimensions(operand.rank, batch, contracting)
        return [[operand.dims[d] for d in dims] for dims in (batch, contracting, free)]

    left, right = sizes(lhs, "lhs"), sizes(rhs, "rhs")
    _require(left[:2] == right[:2] or "sparsity" in instruction.attributes)
    return array_of(_wider_type(lhs, rhs), (*left[0], *left[2], *right[2]))


def _convolution(instruction: Instruction, lhs: Shape, rhs: Shape) -> Shape:
    lhs_labels, rhs_labels, labels = attributes.dim_labels(instruction)
    given = dict(zip(lhs_labels, lhs.dims, strict=True))
    kernel = dict(zip(rhs_labels, rhs.dims, strict=True))
    batch_groups = integer(instruction, "batch_group_count", 1)
    _require(batch_groups > 0 and "i" in kernel)
    sizes = {"b": given["b"] // batch_groups, "f": kernel["o"]}
    for d, dimension in enumerate(attributes.window(instruction)):
        sizes[str(d)] = dimension.positions(given[str(d)])
    return Shape(_wider_type(lhs, rhs), tuple(sizes[label] for label in labels))


def _reduced(instruction: Instruction, dims: list[int]) -> Shape:
    results = instruction.callee("to_apply").root.shape.leaves.values()
    _require(len(instruction.operands) == 2 * len(results))
    return _one_or_tuple([result.with_dims(dims) for result in results])


def _reduce(instruction: Instruction, first: Shape, *_: Shape) -> Shape:
    kept = free_dimensions(first.rank, integers(instruction, "dimensions"))
    return _reduced(instruction, [first.dims[dimension] for dimension in kept])


def _reduce_window(instruction: Instruction, first: Shape, *_: Shape) -> Shape:
    window = zip(attributes.window(instruction), first.dims, strict=True)
    return _reduced(instruction, [dimension.positions(size) for dimension, size in window])


def _gather(instruction: Instruction, operand: Shape, indices: Shape) -> Shape:
    sizes = integers(instruction, "slice_sizes")
    _require(len(sizes) == operand.rank)
    dropped = (integers(instruction, k) for k in ("collapsed_slice_dims", "operand_batching_dims"))
    window = [sizes[dimension] for dimension in free_dimensions(operand.rank, *dropped)]
    vector = integer(instruction, "index_vector_dim")
    dims = [size for dimension, size in enumerate(indices.dims) if dimension != vector]
    for position, size in zip(integers(instruction, "offset_dims"), window, strict=True):
        dims.insert(position, size)
    return operand.with_dims(dims)


def _scatter(_: Instruction, *operands: Shape) -> Shape:
    _require(len(operands) >= 3 and len(operands) % 2 == 1)
    return _one_or_tuple(list(operands[: len(operands) // 2]))


def _fft(instruction: Instruction, operand: Shape) -> Shape:
    kind, length = instruction.attributes["fft_type"], integers(instruction, "fft_length")[-1]
    if kind == "RFFT":
        return Shape(_COMPLEX_OF_PARTS[operand.element_type], (*operand.dims[:-1], length // 2 + 1))
    if kind == "IRFFT":
        return Shape(_PARTS_OF_COMPLEX[operand.element_type], (*operand.dims[:-1], length))
    return operand


def _topk(instruction: Instruction, operand: Shape) -> Shape:
    dims = (*operand.dims[:-1], integer(instruction, "k"))
    return tuple_of([operand.with_dims(dims), Shape("s32", dims)])


def _batch_norm(_: Instruction, operand: Shape, scale: Shape, *rest: Shape) -> Shape:
    return tuple_of([operand, scale, scale])


def _real(_: Instruction, operand: Shape) -> Shape:
    return _retyped(operand, _PARTS_OF_COMPLEX.get(operand.element_type, operand.element_type))


def _set_dimension_size(instruction: Instruction, operand: Shape, _: Shape) -> Shape:
    dynamic = operand.dynamic_dims | set(integers(instruction, "dimensions"))
    return replace(operand, dynamic_dims=dynamic)


_RULES: dict[str, Callable[..., Shape | None]] = {
    **dict.fromkeys(UNARY | family("copy reverse opt-barrier domain cholesky"), lambda _, x: x),
    **dict.fromkeys(BINARY, _binary),
    **dict.fromkeys(("abs", "real", "imag"), _real),
    **dict.fromkeys(("partition-id", "replica-id"), lambda _: Shape("u32")),
    **dict.fromkeys(("batch-norm-training", "batch-norm-grad"), _batch_norm),
    **dict.fromkeys(
        ("add-dependency", "batch-norm-inference", "select-and-scatter", "shuffle"),
        lambda _, x, *rest: x,
    ),
    "after-all": lambda *_: TOKEN,
    "broadcast": lambda i, x: x.with_dims(integers(i, "dimensions") + x.dims),
    "call": lambda i, *_: i.callee("to_apply").root.shape,
    "clamp": lambda _, low, x, high: x,
    "concatenate": _concatenate,
    "conditional": lambda i, selector, *_: i.branches[0].root.shape,
    "convolution": _convolution,
    "dot": _dot,
    "dynamic-slice": _dynamic_slice,
    "dynamic-update-slice": _dynamic_update_slice,
    "fft": _fft,
    "fma": lambda i, a, b, c: _binary(i, _binary(i, a, b), c),
    "fusion": lambda i, *_: i.callee("calls").root.shape,
    "gather": _gather,
    "get-dimension-size": lambda _, x: Shape("s32"),
    "get-tuple-element": _tuple_element,
    "is-finite": lambda _, x: Shape("pred", x.dims),
    "map": lambda i, x, *_: i.callee("to_apply").root.shape.with_dims(x.dims),
    "pad": _pad,
    "reduce": _reduce,
    "reduce-window": _reduce_window,
    "scatter": _scatter,
    "select": _select,
    "set-dimension-size": _set_dimension_size,
    "slice": _slice,
    "sort": lambda _, first, *rest: _one_or_tuple([first, *rest]),
    "topk": _topk,
    "transpose": _transpose,
    "triangular-solve": lambda _, a, b: b,
    "tuple": lambda _, *elements: tuple_of(elements),
    "while": lambda i, state: i.callee("body").root.shape,
}
