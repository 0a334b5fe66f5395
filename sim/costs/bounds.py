"""An upper bound on the arithmetic of an opaque kernel, from its shapes alone."""

import math

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.custom_calls import without_workspace
from hlosim.sim.costs.attention import BACKWARD_MATMULS, FORWARD_MATMULS
from hlosim.sim.costs.matmuls import Matmul, widest_type

_INDEX_TYPES = ("pred", "s32", "s64", "u32", "u64")
_WIDEST_HEAD = 1024


def possible_matmuls(kernel: Instruction) -> list[Matmul]:
    """Return the largest product or attention that could be made of its arrays, if any could."""
    operands = _data([leaf for x in kernel.operands for leaf in x.shape.leaves.values()])
    results = _data(without_workspace(kernel))
    if not operands:
        return []
    flops = max(_product_flops(operands, results), _attention_flops(operands, results))
    return [Matmul(widest_type(operands[:2]), flops)] if flops else []


def _data(shapes: list[Shape]) -> list[Shape]:
    """Keep the matrices that are not indices, the largest first."""
    kept = (x for x in shapes if x.rank > 1 and x.element_count)
    data = (shape for shape in kept if shape.element_type not in _INDEX_TYPES)
    return sorted(data, key=lambda shape: -shape.element_count)


def _product_flops(operands: list[Shape], results: list[Shape]) -> float:
    """Arrays of mk, kn and mn elements allow mnk multiplications, however they are laid out.

    Each further operand may be another weight. A matrix may also be multiplied by itself, and a
    product may be summed away before it is written, as the logits are in a fused loss.
    """
    first, *others = operands
    written = max((shape.element_count for shape in results), default=0)
    flops = 0.0
    for other in others:
        shared = set(first.dims[-2:]) & set(other.dims[-2:])
        unwritten = first.element_count * other.element_count / max(shared) if shared else 0
        is_weight = min(first.rank, other.rank) == 2
        to_result = math.sqrt(first.element_count * other.element_count * written)
        flops += 2 * max(to_result, unwritten if is_weight else 0)
    return flops or 2.0 * first.element_count * min(first.dims[-2:])


def _attention_flops(operands: list[Shape], results: list[Shape]) -> float:
    """Bound attention: no mask, and a sequence as long as the longest axis."""
    heads = [shape for shape in operands if shape.rank > 2 and shape.dims[-1] <= _WIDEST_HEAD]
    if len(heads) < 2 or not results:
        return 0
    keys = max(length for shape in heads for length in shape.dims[:-1])
    count = BACKWARD_MATMULS if len(heads) > 3 else FORWARD_MATMULS
    return 2.0 * count * results[0].element_count * keys
