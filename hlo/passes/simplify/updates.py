"""Rules for dynamic slices and updates. Both clamp their indices, and alike."""

from hlosim.hlo.analysis.known_values import is_zero
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Instruction
from hlosim.hlo.passes.simplify.context import Context

_UPDATE = "dynamic-update-slice"


def reshape_ahead_of_update(reshape: Instruction, context: Context) -> Instruction | None:
    """reshape(DUS(base, update)) is DUS(reshape(base), reshape(update)), for size-1 dimensions."""
    (placed,), builder = reshape.operands, context.builder
    if placed.opcode != _UPDATE or context.layout_sensitive:
        return None
    base, update, *starts = placed.operands
    if context.users.get(placed) != [reshape] or placed is context.computation.root:
        return None  # the big buffer would be built twice
    if "sharding" in placed.attributes or "sharding" in base.attributes:
        return None
    sources = _surviving_dimensions(placed.shape.dims, reshape.shape.dims)
    if sources is None or not placed.shape.rank or not update.shape.element_count:
        return None
    starts = _scalar_starts(builder, starts)
    zero = builder.constant(0, starts[0].shape.element_type)
    sizes = [1 if d is None else update.shape.dims[d] for d in sources]
    operands = [
        builder.make("reshape", reshape.shape, [base]),
        builder.make("reshape", update.shape.with_dims(sizes), [update]),
        *(zero if d is None else starts[d] for d in sources),
    ]
    return builder.make(_UPDATE, reshape.shape, operands)


def _surviving_dimensions(old: tuple[int, ...], new: tuple[int, ...]) -> list[int | None] | None:
    """Give each new dimension its old one, or None if it was added.

    The whole is None if the reshape changes more than that.
    """
    if [size for size in old if size != 1] != [size for size in new if size != 1]:
        return None
    sources: list[int | None] = []
    d = 0
    for size in new:
        while size != 1 and old[d] == 1:
            d += 1
        survives = d < len(old) and old[d] == size
        sources.append(d if survives else None)
        d += survives
    return sources


def _scalar_starts(builder: Builder, starts: list[Instruction]) -> list[Instruction]:
    """Old modules give all the indices as one vector."""
    if not (vector := starts[0]).shape.rank:
        return starts
    cells = (f"{{[{d}:{d + 1}]}}" for d in range(vector.shape.dims[0]))
    one = vector.shape.with_dims([1])
    return [builder.reshape(builder.make("slice", one, [vector], slice=c), ()) for c in cells]


def add_where_the_update_lands(total: Instruction, context: Context) -> Instruction | None:
    """add(x, DUS(zeros, u, i)) is DUS(x, add(DS(x, i), u), i)."""
    for x, placed in (total.operands, total.operands[::-1]):
        if placed.opcode != _UPDATE or not is_zero(placed.operands[0]):
            continue
        _, update, *starts = placed.operands
        if len({instruction.shape.element_type for instruction in (total, x, placed, update)}) == 1:
            make, window = context.builder.make, update.shape
            old = make("dynamic-slice", window, [x, *starts], dynamic_slice_sizes=window.dims)
            return make(_UPDATE, total.shape, [x, make("add", window, [old, update]), *starts])
    return None


def full_size_slice(window: Instruction, _: Context) -> Instruction | None:
    return window.operands[0] if window.operands[0].shape.dims == window.shape.dims else None


def full_or_empty_update(placed: Instruction, _: Context) -> Instruction | None:
    base, update = placed.operands[:2]
    if update.shape.dims == placed.shape.dims:
        return update
    return None if update.shape.element_count else base


def zero_idle_indices(instruction: Instruction, context: Context) -> Instruction | None:
    """An index on a full-size dimension clamps to 0, so it need not be computed."""
    arrays = 2 if instruction.opcode == _UPDATE else 1
    whole, starts = instruction.operands[0].shape, instruction.operands[arrays:]
    window = instruction.operands[1].shape if arrays == 2 else instruction.shape
    idle = [
        d
        for d, start in enumerate(starts)
        if not start.shape.rank and window.dims[d] == whole.dims[d] and not is_zero(start)
    ]
    if not idle:
        return None
    zero = context.builder.constant(0, starts[0].shape.element_type)
    starts = [zero if d in idle else start for d, start in enumerate(starts)]
    return instruction.copy(instruction.name, [*instruction.operands[:arrays], *starts])
