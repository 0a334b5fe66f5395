"""The matrix arithmetic in a custom-call. Each library has its own way to give the sizes."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from hlosim.hlo import attributes
from hlosim.hlo.custom_calls import Role, role_of, stated_cost, without_workspace
from hlosim.hlo.ir import Instruction
from hlosim.hlo.shapes import Shape
from hlosim.sim.costs.matmuls import (
    Matmul,
    convolution,
    dot,
    grouped_dot,
    in_groups,
    sized_matmul,
    widest_type,
)

_CAUSAL_MASK_TYPES = range(2, 6)  # Transformer Engine's NVTE_Mask_Type
_FORWARD_MATMULS = 2
_BACKWARD_MATMULS = 5  # four gradients, and the scores again
_PALLAS_ATTENTION = re.compile(r"(?:splash|flash)_m[hq]a_(?:bwd_)?(fwd|dq|dkv)")
_PALLAS_MATMULS = {"fwd": _FORWARD_MATMULS, "dq": 3, "dkv": 4}
_FUSED_BACKWARD = re.compile(r"use_fused_bwd_kernel\W+true")


class _Mask(NamedTuple):
    """Which keys each query attends to. Fewer queries than keys are the last of the sequence."""

    queries: int
    keys: int
    is_causal: bool
    window: int = 0
    chunk: int = 0
    """If positive, a query sees only the keys up to it in its own run of this many."""

    @property
    def reach(self) -> int:
        return min(self.window, self.keys) if self.window > 0 else self.keys

    @property
    def visible_keys(self) -> float:
        """How many keys the average query attends to."""
        if self.chunk > 0:
            chunks, rest = divmod(self.keys, self.chunk)
            return (chunks * self.chunk**2 + rest**2) / self.keys / 2
        queries = min(self.queries, self.keys)
        cut_short = max(self.reach - (self.keys - queries), 0) if self.is_causal else 0
        return self.reach - cut_short**2 / queries / 2

    @property
    def unread_share(self) -> float:
        """The share of the keys that is outside every query's window."""
        return max(1 - (self.reach + self.queries - 1) / self.keys, 0)


def library_matmul(call: Instruction) -> Matmul | None:
    """Describe a known call. Any other gives None, as does one whose config says too little."""
    rule = _RULES.get(role_of(call))
    try:
        return rule(call, without_workspace(call)[0]) if rule else None
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None


def _operand_shapes(call: Instruction) -> list[Shape]:
    return [operand.shape for operand in call.operands]


def _dimensions(numbers: dict[str, Any], *names: str) -> list[int]:
    return [int(d) for name in names for d in numbers.get(f"{name}_dimensions", ())]


def _cublas(call: Instruction, result: Shape) -> Matmul:
    config = attributes.backend_config(call)
    config = config.get("gemm_backend_config", config)  # older XLA has no such wrapper
    if numbers := config.get("dot_dimension_numbers"):
        return dot(call, result, _dimensions(numbers, "lhs_contracting"))
    lhs, rhs = _operand_shapes(call)[:2]
    return _gemm_by_sizes(call, lhs, rhs, result, copies=math.prod(rhs.dims[:-2]))


def _cublas_grouped(call: Instruction, result: Shape) -> Matmul:
    config = attributes.backend_config(call)["grouped_gemm_backend_config"]
    ragged = config["ragged_dot_dimension_numbers"]
    shared = _dimensions(ragged["dot_dimension_numbers"], "rhs_contracting", "rhs_batch")
    return grouped_dot(call, result, shared, _dimensions(ragged, "rhs_group"))


def _gemm_by_sizes(call: Instruction, lhs: Shape, rhs: Shape, result: Shape, copies: int) -> Matmul:
    """Size a GEMM from its arrays, which hold mk, kn and mn elements however they are transposed.

    `copies` is the number of batches or groups, by which their product is too large.
    """
    products = math.sqrt(lhs.element_count * rhs.element_count * result.element_count / copies)
    return sized_matmul(call, 2 * products, result, (lhs, rhs))


def _engine_gemm(call: Instruction, result: Shape, groups: int = 1) -> Matmul:
    lhs, _, rhs, *_ = _operand_shapes(call)
    return _gemm_by_sizes(call, lhs, rhs, result, groups)


def _engine_grouped_gemm(call: Instruction, result: Shape) -> Matmul:
    sizes = (x for x in _operand_shapes(call) if x.element_type in ("s32", "s64"))
    groups = max(each.element_count for each in sizes)
    matmul, (lhs, _, rhs, *_) = _engine_gemm(call, result, groups), _operand_shapes(call)
    return in_groups(matmul, lhs.element_count / matmul.depth, groups, rhs)


def _convolution(*order: int) -> Callable[[Instruction, Shape], Matmul]:
    """Make the rule for a cuDNN call, whose attributes always describe the forward convolution.

    `order` says where its image, kernel and output are among the two operands and the result.
    """

    def rule(call: Instruction, result: Shape) -> Matmul:
        arrays = [*_operand_shapes(call)[:2], result]
        return convolution(call, [arrays[place] for place in order], result)

    return rule


def _cudnn_attention(call: Instruction, _: Shape) -> Matmul:
    config = attributes.backend_config(call)["cudnn_fmha_backend_config"]
    *rows, keys = map(int, config["intermediate_tensor_shape"]["dimensions"])
    is_causal = "CAUSAL" in config.get("mask_type", "")
    mask = _Mask(rows[-1], keys, is_causal, int(config.get("sliding_window_length", 0)))
    return _attention(call, math.prod(rows), mask)


def _engine_attention(call: Instruction, _: Shape) -> Matmul | None:
    def number(key: str) -> int:
        return int(re.findall(r"-?\d+", str(attributes.backend_config(call).get(key, -1)))[0])

    if (keys := number("kv_max_seqlen")) < 0:
        return None
    dims, is_causal = call.operands[0].shape.dims, number("mask_type") in _CAUSAL_MASK_TYPES
    # Queries that are spread over a sequence see as many keys, on average, as all of its do.
    span = dims[1] * max(number("query_stride"), 1)
    mask = _Mask(span, keys, is_causal, number("window_size_left"), number("chunk_size"))
    return _attention(call, math.prod((*dims[:2], dims[-2])), mask)


def _attention(call: Instruction, rows: int, mask: _Mask) -> Matmul:
    """Describe fused attention, given its queries over all sequences and heads."""
    is_backward = "backward" in attributes.custom_call_target(call).lower()
    shapes = _operand_shapes(call)
    width, count = shapes[0].dims[-1], _BACKWARD_MATMULS if is_backward else _FORWARD_MATMULS
    is_unpacked = len(shapes) > 2 and shapes[1].rank == shapes[2].rank == shapes[0].rank
    value_width, with_values = shapes[2].dims[-1] if is_unpacked else width, count // 2
    widths = (count - with_values) * width + with_values * value_width
    return Matmul(
        widest_type(shapes[:2]),
        2.0 * rows * mask.visible_keys * widths,
        depth=max(width, 1),
        is_attention=True,
        visible_keys=max(mask.visible_keys, 1),
        unread_bytes=int(mask.unread_share * sum(each.data_bytes for each in shapes[1:3])),
        is_backward=is_backward,
    )


def _pallas(call: Instruction, _: Shape) -> Matmul | None:
    """Describe a Pallas kernel by its largest operands, since the first are often only indices."""
    label = f"{call.name} {attributes.metadata(call).get('op_name', '')}"
    matrices = [shape for shape in _operand_shapes(call) if shape.rank > 1]
    floats = [shape for shape in matrices if not shape.is_integer]
    attention = _PALLAS_ATTENTION.search(label)
    is_backward = attention is not None and attention[1] != "fwd"
    if flops := stated_cost(call, "flops"):
        is_attention = bool(attention) or "attention" in label
        # Beside 8-bit data there may be floats, which are smaller: its scales.
        data = [x for x in matrices if x.element_type not in ("s32", "u32", "pred")]
        largest = sorted(data, key=lambda shape: -shape.element_count)[:2]
        factors = floats[:2] if is_attention else largest
        return Matmul(
            widest_type(factors), flops, is_attention=is_attention, is_backward=is_backward
        )
    if not attention:
        return None
    queries, keys = floats[:2]
    length = keys.dims[-2]
    is_fused = _FUSED_BACKWARD.search(call.attributes.get("frontend_attributes", ""))
    count = _PALLAS_MATMULS[attention[1]] + (attention[1] == "dkv" and bool(is_fused))
    flops = 2.0 * queries.element_count * _Mask(length, length, True).visible_keys * count
    guess = (
        "A Pallas attention kernel with no cost_estimate is taken to be causal. With no mask it "
        "takes twice as long, and with a window less. Override with --cost NAME=TIME."
    )
    element_type = widest_type((queries, keys))
    return Matmul(element_type, flops, is_attention=True, guess=guess, is_backward=is_backward)


_RULES: dict[Role, Callable[[Instruction, Shape], Matmul | None]] = {
    Role.CUBLAS_GEMM: _cublas,
    Role.CUBLAS_GROUPED_GEMM: _cublas_grouped,
    Role.BLOCK_SCALED_GEMM: lambda call, result: dot(call, result, [-1]),
    Role.ENGINE_GEMM: _engine_gemm,
    Role.ENGINE_GROUPED_GEMM: _engine_grouped_gemm,
    Role.CONVOLUTION: _convolution(0, 1, 2),
    Role.CONVOLUTION_INPUT_GRADIENT: _convolution(2, 1, 0),
    Role.CONVOLUTION_FILTER_GRADIENT: _convolution(0, 2, 1),
    Role.CUDNN_ATTENTION: _cudnn_attention,
    Role.ENGINE_ATTENTION: _engine_attention,
    Role.PALLAS: _pallas,
}
