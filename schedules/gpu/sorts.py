"""What the GPU compiler makes of a top-k and of a stable sort."""

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Computation, Instruction, Users, attributes
from hlosim.hlo.ir.shapes import Shape, tuple_of

_KERNEL_TYPES = ("bf16", "f32")
_SHORTEST_FOR_A_KERNEL = 1024
_LARGEST_K = 16
"""Of XLA's own kernel."""
_LARGEST_RAFT_K = 128
_RAFT_DOUBLES_K_FROM = {"f32": (64, 16_384), "bf16": (16, 65_536)}
"""So many rows, of this length."""
_PACKED_BITS = 16


def top_k(builder: Builder, top: Instruction) -> Instruction | None:
    """Only a small k of a long row has a kernel. Any other sorts the whole row.

    The XLA of jax 0.12, which alone prints `is_stable` here, has two more ways.
    """
    values, k = top.operands[0], attributes.integer(top, "k")
    kind, length = values.shape.element_type, values.shape.dims[-1]
    has_kernel = kind in _KERNEL_TYPES and length >= _SHORTEST_FOR_A_KERNEL
    is_new = "is_stable" in top.attributes
    if is_new and kind in ("bf16", "f16") and length < 2**_PACKED_BITS:
        return _packed_sort(builder, top)
    if has_kernel and k <= _LARGEST_K:
        return None
    if is_new and has_kernel and k <= _largest_raft_k(values.shape):
        # RAFT selects among keys of 64 bits, which also hold the index to break ties.
        keys = builder.convert(values, "f64")
        selection = builder.op("topk", keys, k=k, largest=top.attributes.get("largest", "true"))
        selection.inherited = top.origins
        best, places = builder.elements(selection)
        return builder.tuple_of([builder.convert(best, kind), places])
    return builder.tuple_of(_best_first(builder, top, [values, _places(builder, values)]))


def select_instead_of_sorting(
    builder: Builder, sort: Instruction, users: Users
) -> dict[Instruction, Instruction]:
    """Map the slices that keep the first k of a sort with indices to the results of a top-k.

    That is how JAX writes `approx_max_k` for a GPU, and the XLA of jax 0.12 has a kernel for it.
    """
    values, order = sort.operands[0], sort.callee("to_apply").root
    is_descending = order.attributes.get("direction") == "GT" and [
        (side.opcode, side.payload) for side in order.operands
    ] == [("parameter", "0"), ("parameter", "1")]
    has_indices = len(sort.operands) == 2 and _is_iota(sort.operands[1])
    if not (is_descending and has_indices and values.shape.element_type in _KERNEL_TYPES):
        return {}
    if not all(part.opcode == "get-tuple-element" and users[part] for part in users[sort]):
        return {}
    readers = [reader for part in users[sort] for reader in users[part]]
    if not readers or any(reader.opcode != "slice" for reader in readers):
        return {}
    axis = attributes.integers(sort, "dimensions")[0]
    k = readers[0].shape.dims[axis]
    kept = [k if number == axis else size for number, size in enumerate(values.shape.dims)]
    first_k = ",".join(f"[0:{size}]" for size in kept)
    if any(reader.attributes["slice"].replace(" ", "") != f"{{{first_k}}}" for reader in readers):
        return {}
    swap = list(range(values.shape.rank))
    swap[axis], swap[-1] = swap[-1], swap[axis]

    def swapped(array: Instruction) -> Instruction:
        return array if swap[axis] == axis else builder.op("transpose", array, dimensions=swap)

    builder.source = sort
    rows = swapped(values)
    if k > _largest_raft_k(rows.shape) or sort.operands[1].shape.element_type != "s32":
        return {}
    selection = builder.op("topk", rows, k=k, largest="true")
    selection.inherited = sort.origins
    results = list(map(swapped, builder.elements(selection)))
    return {reader: results[attributes.integer(reader.operands[0], "index")] for reader in readers}


def stable_sort(builder: Builder, sort: Instruction) -> Instruction | None:
    """XLA's sort is not stable, so ties are broken by an index that is sorted along."""
    if not attributes.flag(sort, "is_stable") or any(map(_is_iota, sort.operands)):
        return None
    axis = attributes.integers(sort, "dimensions")[0]
    wider = sort.copy(builder.names.fresh(sort.name), sort.operands)
    wider.operands.append(_places(builder, sort.operands[0], axis))
    wider.shape = tuple_of(operand.shape for operand in wider.operands)
    comparator = builder.clone(sort.callee("to_apply"))
    _add_parameters(builder, comparator)
    wider.callees = {"to_apply": (comparator,)}
    results = builder.elements(wider)[:-1]
    return builder.tuple_of(results) if sort.shape.is_tuple else results[0]


def _is_iota(value: Instruction) -> bool:
    while value.opcode in ("broadcast", "reshape"):
        value = value.operands[0]
    return value.opcode == "iota"


def _add_parameters(builder: Builder, comparator: Computation) -> None:
    first = len(comparator.parameters)
    comparator.instructions[:0] = [
        Instruction(builder.names.fresh("place"), Shape("s32"), "parameter", payload=str(number))
        for number in (first, first + 1)
    ]


def _largest_raft_k(shape: Shape) -> int:
    rows, length = _RAFT_DOUBLES_K_FROM[shape.element_type]
    is_large = shape.dims[-1] >= length and shape.element_count >= rows * shape.dims[-1]
    return _LARGEST_RAFT_K * (2 if is_large else 1)


def _places(builder: Builder, like: Instruction, axis: int = -1) -> Instruction:
    shape = Shape("s32", like.shape.dims)
    return builder.make("iota", shape, iota_dimension=axis % shape.rank)


def _is_largest(top: Instruction) -> bool:
    return top.attributes.get("largest") != "false"


def _best_first(builder: Builder, top: Instruction, arrays: list[Instruction]) -> list[Instruction]:
    """Sort the arrays' rows by the first of them, and keep k of each row."""
    axis, shapes = arrays[0].shape.rank - 1, [instruction.shape for instruction in arrays]
    shape = tuple_of(shapes) if len(arrays) > 1 else shapes[0]
    sort = builder.make("sort", shape, arrays, dimensions=[axis], is_stable="true")
    kinds = [each.element_type for each in shapes for _ in range(2)]
    direction = "GT" if _is_largest(top) else "LT"
    sort.callees = builder.scalar_function("compare", kinds, direction=direction)
    sort.inherited = top.origins
    k = attributes.integer(top, "k")
    return [builder.slice_along(instruction, axis, 0, k) for instruction in builder.elements(sort)]


def _packed_sort(builder: Builder, top: Instruction) -> Instruction:
    """Sort one array of integers, each with a value's bits above those of its index."""

    def op(opcode: str, left: Instruction, number: int) -> Instruction:
        return builder.op(opcode, left, builder.fill(number, left.shape))

    def ordered(bits: Instruction) -> Instruction:
        """Flip a negative float's magnitude, so that it compares as an integer, or flip it back."""
        return builder.op("xor", bits, op("and", op("shift-right-arithmetic", bits, 15), 0x7FFF))

    def cast(value: Instruction, kind: str) -> Instruction:
        return builder.make("bitcast-convert", Shape(kind, value.shape.dims), [value])

    values, ties = top.operands[0], 0xFFFF if _is_largest(top) else 0
    high = op("shift-left", ordered(builder.convert(cast(values, "s16"), "s32")), _PACKED_BITS)
    keys = builder.op("or", high, op("xor", _places(builder, values), ties))
    (best,) = _best_first(builder, top, [keys])
    bits = builder.convert(ordered(op("shift-right-arithmetic", best, _PACKED_BITS)), "s16")
    places = op("xor", op("and", best, 0xFFFF), ties)
    return builder.tuple_of([cast(bits, values.shape.element_type), places])
