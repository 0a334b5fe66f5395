"""The matrix arithmetic in a custom-call. Each library has its own way to give the sizes."""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.custom_calls import Role, role_of, without_workspace
from hlosim.sim.costs.attention import BACKWARD_MATMULS, FORWARD_MATMULS, fused_attention
from hlosim.sim.costs.masks import Mask
from hlosim.sim.costs.matmuls import Matmul, convolution, dot, grouped_dot, in_groups, sized_matmul
from hlosim.sim.costs.pallas_kernels import gpu_kernel
from hlosim.sim.costs.tpu_calls import tpu_kernel

_CAUSAL_MASK_TYPES = range(2, 6)  # Transformer Engine's NVTE_Mask_Type
_COLLECTIVE_OP = re.compile(r"\bcollective_op\W+([12])\b")


class FusedCollective(NamedTuple):
    """The all-gather before a GEMM, or the reduce-scatter after it, that the call does itself."""

    kind: str
    group_size: int
    whole: Shape
    """The left operand once it is gathered, or the product before it is scattered."""


def library_matmul(call: Instruction) -> Matmul | None:
    """Describe a known call. Any other gives None, as does one whose config says too little."""
    rule = _RULES.get(role_of(call))
    try:
        return rule(call, without_workspace(call)[0]) if rule else None
    except (ArithmeticError, LookupError, TypeError, ValueError):
        return None


def fused_collective(call: Instruction) -> FusedCollective | None:
    """Describe the collective in a Transformer Engine GEMM, by how it changes the sequence."""
    if role_of(call) is not Role.ENGINE_GEMM or not call.operands:
        return None
    if not (found := _COLLECTIVE_OP.search(call.attributes.get("backend_config", ""))):
        return None
    lhs, result = call.operands[0].shape, next(iter(without_workspace(call)), call.shape)
    kind, part, other = (
        ("all-gather", lhs, result) if found[1] == "1" else ("reduce-scatter", result, lhs)
    )
    for axis, (short, long) in enumerate(zip(part.dims[:-1], other.dims[:-1], strict=False)):
        if 0 < short < long:
            whole = part.with_dims([*part.dims[:axis], long, *part.dims[axis + 1 :]])
            return FusedCollective(kind, long // short, whole)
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
    if fused := fused_collective(call):
        lhs, result = (fused.whole, result) if fused.kind == "all-gather" else (lhs, fused.whole)
    return _gemm_by_sizes(call, lhs, rhs, result, groups)


def _engine_grouped_gemm(call: Instruction, result: Shape) -> Matmul:
    sizes = (x for x in _operand_shapes(call) if x.element_type in ("s32", "s64"))
    groups = max(shape.element_count for shape in sizes)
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
    mask = Mask(rows[-1], keys, is_causal, int(config.get("sliding_window_length", 0)))
    return _attention(call, math.prod(rows), mask)


def _engine_attention(call: Instruction, _: Shape) -> Matmul | None:
    def number(key: str) -> int:
        return int(re.findall(r"-?\d+", str(attributes.backend_config(call).get(key, -1)))[0])

    if (keys := number("kv_max_seqlen")) < 0:
        return None
    dims, is_causal = call.operands[0].shape.dims, number("mask_type") in _CAUSAL_MASK_TYPES
    # Queries that are spread over a sequence see as many keys, on average, as all of its do.
    span = dims[1] * max(number("query_stride"), 1)
    mask = Mask(span, keys, is_causal, number("window_size_left"), number("chunk_size"))
    return _attention(call, math.prod((*dims[:2], dims[-2])), mask)


def _attention(call: Instruction, rows: int, mask: Mask) -> Matmul:
    """Describe fused attention, given its queries over all sequences and heads."""
    is_backward = "backward" in attributes.custom_call_target(call).lower()
    shapes = _operand_shapes(call)
    return fused_attention(shapes, rows, mask, BACKWARD_MATMULS if is_backward else FORWARD_MATMULS)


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
    Role.PALLAS: tpu_kernel,
    Role.GPU_PALLAS: gpu_kernel,
}
