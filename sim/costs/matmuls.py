"""The matrix arithmetic in a dot or a convolution."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.attributes import WindowDimension, integers
from hlosim.hlo.ir.marks import is_expert_matmul
from hlosim.hlo.ir.shapes import Shape, array_of
from hlosim.sim.costs.masks import AttentionSizes

_ALGORITHM = re.compile(r"dot_(?:any_)?(bf16|tf32|f\d+)_\w*?f\d+(?:_x(\d))?(?:_fast_accum)?\b")
FULL_PRECISION_PASSES = 6
_PRECISION_ATTRIBUTES = ("operand_precision", "algorithm", "backend_config")
_PRECISION_PASSES = {"highest": FULL_PRECISION_PASSES, "high": 3}


class GroupSizes(NamedTuple):
    """What the time of a grouped matmul on a TPU depends on, beside its FLOPs."""

    rows: float
    """Those of the average group that has any."""
    weight_dims: tuple[int, int]
    """The sides of one group's weights."""
    array_bytes: int = 0
    """The size of its operands and result, if the compiler has yet to choose their layouts."""
    is_compilers: bool = False
    """Whether the kernel is XLA's own for a `ragged-dot`, and not a library's."""


@dataclass(frozen=True)
class Matmul:
    element_type: str
    """The type that is multiplied: that of the wider operand, unless an algorithm names one."""
    flops: float
    outputs: float = math.inf
    depth: float = math.inf
    """The length of each sum. In attention it is the width of a head."""
    precision_passes: int = 1
    """How many passes of bf16 the precision that was asked of f32 operands would take."""
    is_attention: bool = False
    repeats: float = 1
    """How many times an algorithm such as `dot_tf32_tf32_f32_x3` does the whole product."""
    guess: str | None = None
    """What had to be assumed to count the FLOPs, as a sentence for the user."""
    visible_keys: float = math.inf
    """In attention, how many keys the average query attends to."""
    group_rows: float | None = None
    """In a grouped matmul, the rows of the average group that has any."""
    unread_bytes: int = 0
    """The part of its operands that it skips: keys outside a window, or groups with no rows."""
    is_backward: bool = False
    """Whether attention computes gradients, or a grouped matmul those of its weights."""
    worst_slowdown: float = 1
    """How many times as long it may take, beyond the usual errors."""
    attention: AttentionSizes | None = None
    groups: GroupSizes | None = None


def matmul_of(instruction: Instruction) -> Matmul | None:
    """Describe an opcode that multiplies matrices. Custom-calls are in `library_calls`."""
    rule = _RULES.get(instruction.opcode)
    return rule(instruction) if rule else None


def widest_type(operands: Iterable[Shape]) -> str:
    types = [shape.element_type for shape in operands if not shape.is_tuple]
    return max(types, key=lambda each: array_of(each).data_bytes, default="bf16")


def sized_matmul(
    instruction: Instruction, flops: float, result: Shape, factors: Sequence[Shape] = ()
) -> Matmul:
    """Add type and precision to a count of FLOPs. The factors default to the first two operands."""
    asked = " ".join([instruction.attributes.get(key, "") for key in _PRECISION_ATTRIBUTES])
    named_type, passes, repeats = _precision(asked)
    element_type = named_type or widest_type(factors or [x.shape for x in instruction.operands[:2]])
    outputs = max(result.element_count, 1)
    depth = max(flops / 2 / outputs, 1)
    return Matmul(element_type, flops, outputs, depth, passes, repeats=repeats)


@lru_cache(maxsize=256)
def _precision(asked: str) -> tuple[str | None, int, int]:
    """Read the type that an algorithm names, if any, and the passes and the repeats."""
    asked = asked.lower()
    if algorithm := _ALGORITHM.search(asked):
        named, repeats = algorithm[1], int(algorithm[2] or 1)
        passes = FULL_PRECISION_PASSES if named == "f32" else 1
        return {"tf32": "f32", "f8": "f8e4m3fn"}.get(named, named), passes, repeats
    found = (n for word, n in _PRECISION_PASSES.items() if re.search(rf"\b{word}\b", asked))
    return None, next(found, 1), 1


def dot(instruction: Instruction, result: Shape, contracting: Sequence[int]) -> Matmul:
    depth = math.prod(instruction.operands[0].shape.dims[d] for d in contracting)
    return sized_matmul(instruction, 2.0 * result.element_count * depth, result)


def grouped_dot(
    instruction: Instruction, result: Shape, shared: Sequence[int], group_dims: Sequence[int]
) -> Matmul:
    """Describe a grouped matmul. Each left row is multiplied by exactly one group's weights.

    `shared` are the contracting and batch dimensions on the right, and `group_dims` its groups.
    """
    lhs, rhs = (operand.shape for operand in instruction.operands[:2])
    columns = rhs.element_count / max(math.prod(rhs.dims[d] for d in (*shared, *group_dims)), 1)
    matmul = sized_matmul(instruction, 2.0 * lhs.element_count * columns, result)
    groups = math.prod(rhs.dims[d] for d in group_dims)
    return in_groups(matmul, result.element_count / max(columns, 1), groups, rhs)


def in_groups(matmul: Matmul, rows: float, groups: int, weights: Shape) -> Matmul:
    """Assume rows go to groups uniformly at random. An empty group's weights are not read."""
    if groups < 2 or rows < 1:
        return matmul
    empty = (1 - 1 / groups) ** rows
    unread_bytes = int(empty * weights.data_bytes)
    return replace(matmul, group_rows=rows / groups / (1 - empty), unread_bytes=unread_bytes)


def with_group_sizes(
    matmul: Matmul, arrays: Sequence[Shape], weights: Shape, is_compilers: bool
) -> Matmul:
    """Add the sizes of the groups, which lie along the first axis of the weights.

    `arrays` are the two operands and the result, which is the weights for their gradient.
    """
    groups, *_, depth, width = weights.dims
    rows = matmul.group_rows or matmul.flops / 2 / max(groups * depth * width, 1)
    sizes = GroupSizes(
        rows, (depth, width), sum(shape.data_bytes for shape in arrays), is_compilers
    )
    return replace(matmul, groups=sizes, is_backward=weights is arrays[-1]) if rows else matmul


def convolution(instruction: Instruction, forward: list[Shape], result: Shape) -> Matmul:
    """`forward` holds the image, the kernel and the output of the forward convolution.

    Only taps that land on real input count, since TPU matmuls hide batch dimensions in padding.
    """
    image, kernel, output = (
        dict(zip(labels, shape.dims, strict=True))
        for labels, shape in zip(attributes.dim_labels(instruction), forward, strict=True)
    )
    window = attributes.window(instruction)
    taps = math.prod(_real_taps(each, image[str(d)]) for d, each in enumerate(window))
    flops = 2.0 * output["b"] * output["f"] * kernel["i"] * taps
    return sized_matmul(instruction, flops, result)


@lru_cache(maxsize=1024)
def _real_taps(window: WindowDimension, input_size: int) -> int:
    """Count the pairs of a window's position and a tap in it that land on an element of input."""
    (few, few_step), (many, step) = sorted(
        [(window.positions(input_size), window.stride), (window.size, window.window_dilation)]
    )
    spacing, last = window.base_dilation, (input_size - 1) * window.base_dilation
    common = math.gcd(step, spacing)
    period = spacing // common

    def hits(first: int) -> int:
        """Count the multiples of `spacing`, up to `last`, among `many` places a step apart."""
        if first % common:
            return 0
        lowest, highest = max(-(first // step), 0), min((last - first) // step, many - 1)
        aligned = -first // common * pow(step // common, -1, period)
        return len(range(lowest + (aligned - lowest) % period, highest + 1, period))

    return sum(hits(n * few_step - window.pad_low) for n in range(few))


def _plain_dot(instruction: Instruction) -> Matmul:
    matmul = dot(instruction, instruction.shape, integers(instruction, "lhs_contracting_dims"))
    return _of_experts(matmul, instruction) if is_expert_matmul(instruction) else matmul


def _of_experts(matmul: Matmul, instruction: Instruction) -> Matmul:
    """Of its arrays, the weights alone have three axes."""
    arrays = [*(operand.shape for operand in instruction.operands[:2]), instruction.shape]
    stacks = [shape for shape in arrays if shape.rank == 3]
    if len(stacks) != 1:
        return matmul
    return with_group_sizes(matmul, arrays, stacks[0], instruction.opcode == "ragged-dot")


def _ragged_dot(instruction: Instruction) -> Matmul:
    keys = ("rhs_contracting_dims", "rhs_batch_dims")
    shared = [d for key in keys for d in integers(instruction, key)]
    group_dims = integers(instruction, "rhs_group_dims")
    return _of_experts(grouped_dot(instruction, instruction.shape, shared, group_dims), instruction)


_RULES: dict[str, Callable[[Instruction], Matmul]] = {
    "convolution": lambda i: convolution(i, [*(x.shape for x in i.operands), i.shape], i.shape),
    "dot": _plain_dot,
    "ragged-dot": _ragged_dot,
    "scaled-dot": _plain_dot,
}
