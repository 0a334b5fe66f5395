"""Where the GPU compiler's kernels depart from the rules of fusion that all backends share."""

from collections.abc import Callable, Hashable
from functools import partial

from hlosim.hlo.ir import Computation, Instruction, Module, Users, post_order
from hlosim.hlo.ir.attributes import integers
from hlosim.hlo.ir.marks import is_generated
from hlosim.hlo.ops.opcodes import ELEMENTWISE, REARRANGING, SLICING, family
from hlosim.schedules.gpu.row_fusions import reduces_rows
from hlosim.schedules.steps.fusion import Choices, cheap_to_recompute

_AROUND_MATMULS = ELEMENTWISE | family("reshape transpose")
_BACK_TO_ROWS = ELEMENTWISE | family("broadcast reshape")
_RECOMPUTED = ELEMENTWISE | REARRANGING | SLICING
_MOST_READS_TOLD_APART = 32
_LONGEST_PROLOGUE = 16
_REPEAT_SLACK = 1.1
_LONGEST_REPEATED = 64
"""A batch norm reads its own size and a few small vectors, through some dozens of instructions."""
_NARROW_TYPES = ("f4", "f8", "s4", "s8", "u4", "u8")


def chooser(
    module: Module, may_fuse: Callable[[Instruction], bool]
) -> Callable[[Computation], Choices]:
    """A generated model stands for a tuned job, which has cuBLAS do its matmuls, not Triton."""
    return partial(_choose, may_fuse=may_fuse, uses_triton=not is_generated(module))


def _choose(
    computation: Computation, may_fuse: Callable[[Instruction], bool], uses_triton: bool
) -> Choices:
    users, pinned = computation.users(), computation.control_ends()

    def only_user(value: Instruction) -> Instruction | None:
        if value is computation.root or len(users[value]) != 1 or value in pinned:
            return None
        return user if (user := users[value][0]) not in pinned and may_fuse(user) else None

    choices = Choices(written=_dear_to_repeat(computation, users))
    # Repeating a producer saves its write as well, so XLA repeats what reads about its own size.
    choices.repeated = cheap_to_recompute(computation, _REPEAT_SLACK, _LONGEST_REPEATED)
    for each in filter(may_fuse, computation.having("dot", "reduce", "reduce-window", "sort")):
        if each.opcode == "sort":
            choices.roots.add(each)
        elif each.opcode == "reduce-window" and not each.shape.is_tuple:
            choices.producers.add(each)
            choices.written.update(user for user in users[each] if user.opcode == "slice")
        elif each.opcode == "reduce" and _closes_diamond(each, only_user):
            choices.producers.add(each)
            choices.repeated.add(each)
        elif each.opcode == "dot" and uses_triton:
            choices.written.update(filter(_moves_batch, each.operands))
            choices.prologues.update(*map(_prologue, each.operands))
            while (user := only_user(each)) and _follows_matmul(user, each):
                choices.written.discard(each)
                choices.epilogues[each], each = user, user
    return choices


def _moves_batch(operand: Instruction) -> bool:
    """A matmul reads its last two axes in either order, but needs the others laid out for it."""
    if operand.opcode != "transpose":
        return False
    leading = integers(operand, "dimensions")[:-2]
    return leading != tuple(range(len(leading)))


def _prologue(value: Instruction) -> list[Instruction]:
    """List what Triton does to an operand as it reads it: dequantise, or scale what is given."""
    steps: list[Instruction] = []
    while value.opcode in _AROUND_MATMULS and len(steps) < _LONGEST_PROLOGUE:
        arrays = [operand for operand in value.operands if operand.opcode != "broadcast"]
        if len(arrays) != 1:
            break
        steps += [value, *(operand for operand in value.operands if operand.opcode == "broadcast")]
        if (value := arrays[0]).shape.element_type.startswith(_NARROW_TYPES):
            return steps
    is_scaled = all(_is_given(each) for each in steps if each.opcode == "broadcast")
    is_no_wider = all(value.shape.data_bytes <= each.shape.data_bytes for each in steps)
    return steps if is_scaled and is_no_wider and _is_given(value) else []


def _follows_matmul(user: Instruction, value: Instruction) -> bool:
    """Triton does more work on a product if that writes no more, and reads nothing computed."""
    return (
        user.opcode in _AROUND_MATMULS
        and (user.opcode != "transpose" or user.shape.rank == 2)  # the operands change sides
        and user.shape.data_bytes <= value.shape.data_bytes
        and all(other is value or _is_given(other) for other in user.operands)
    )


def _is_given(value: Instruction) -> bool:
    if value.opcode == "broadcast":
        return not value.operands[0].shape.rank
    source = value.operands[0] if value.opcode == "get-tuple-element" else value
    return source.opcode == "parameter"


def _closes_diamond(
    reduction: Instruction, only_user: Callable[[Instruction], Instruction | None]
) -> bool:
    """Say whether it only meets its own rows again, as the maximum of a softmax does."""
    rows, value = reduction.operands[0], reduction
    if reduction.shape.is_tuple or not reduces_rows(reduction):
        return False
    while (user := only_user(value)) and user.opcode in _BACK_TO_ROWS:
        if user.opcode in ELEMENTWISE and user.shape.dims == rows.shape.dims:
            return rows in user.operands
        value = user
    return False


def _dear_to_repeat(computation: Computation, users: Users) -> set[Instruction]:
    """Find what is read through several slices, and costs less to write than to recompute for each.

    That is what ends a kernel between the steps of a stencil, or the levels of a parallel scan.
    """
    found: set[Instruction] = set()
    sliced = dict.fromkeys(instruction.operands[0] for instruction in computation.having("slice"))
    reread = {value: times for value in sliced if (times := _times_read(value, users)) > 1}
    reads: dict[Instruction, dict[Hashable, float]] = {}
    """The bytes that making each value reads, by the array or the view that they come through."""
    for instruction in post_order(reread, lambda x: x.operands if x.opcode in _RECOMPUTED else ()):
        size = instruction.shape.data_bytes
        if instruction.opcode not in _RECOMPUTED:
            reads[instruction] = {instruction: size}
            continue
        merged = {key: n for operand in instruction.operands for key, n in reads[operand].items()}
        total = sum(merged.values())
        if instruction.opcode in SLICING:
            total *= _share(instruction)
        times = reread.get(instruction, 1)
        if times > 1 and times * total > total + size + times * size:
            found.add(instruction)
            total, merged = size, {instruction: size}
        is_kept = instruction.opcode in ELEMENTWISE and len(merged) <= _MOST_READS_TOLD_APART
        reads[instruction] = merged if is_kept else {instruction: total}
    return found


def _share(part: Instruction) -> float:
    return part.shape.element_count / max(part.operands[0].shape.element_count, 1)


def _times_read(value: Instruction, users: Users) -> float:
    slices = [user for user in users[value] if user.opcode == "slice"]
    return sum(map(_share, slices)) + (len(slices) < len(users[value]))
