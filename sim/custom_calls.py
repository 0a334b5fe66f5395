"""What the well-known custom-calls do. Any other is costed by its bytes, and the result says so."""

import math
import re

from hlosim.hlo import attributes
from hlosim.hlo.ir import Instruction
from hlosim.hlo.shapes import Shape

_FREE_TARGETS = frozenset(
    (
        *("AllocateBuffer", "AssumeGatherIndicesInBound", "ConcatBitcast", "NopReturnToken"),
        *("AsyncCollectiveStart", "AsyncCollectiveDone", "SliceId"),
        *("Sharding", "annotate_device_placement"),
    )
)
_CAUSAL_MASK_TYPES = range(2, 6)  # Transformer Engine's NVTE_Mask_Type


def is_free(instruction: Instruction) -> bool:
    return attributes.custom_call_target(instruction) in _FREE_TARGETS


def crosses_to_host(instruction: Instruction) -> bool:
    return attributes.custom_call_target(instruction) in ("MoveToHost", "MoveToDevice")


def without_workspace(instruction: Instruction) -> list[Shape]:
    """Its results. A library call's last one is scratch space, which it hardly touches."""
    results = list(instruction.shape.leaves.values())
    is_library = attributes.custom_call_target(instruction).startswith(
        ("__cublas", "__cudnn", "te_")
    )
    has_scratch = len(results) > 1 and results[-1].element_type in ("s8", "u8")
    return results[:-1] if is_library and has_scratch else results


def matmul_flops(call: Instruction) -> float | None:
    """None where the target is unknown, or its config does not say enough."""
    target = attributes.custom_call_target(call)
    try:
        if target.startswith("__cublas"):
            return _cublas_flops(call)
        if target.startswith("te_fused_attn"):
            return _attention_flops(call, is_backward="backward" in target)
        if target == "tpu_custom_call":
            return float(
                attributes.config_value(call, "custom_call_config", "cost_estimate", "flops")
            )
    except (LookupError, TypeError, ValueError):
        return None
    return None


def _cublas_flops(call: Instruction) -> float:
    contracting = attributes.config_value(
        call, "gemm_backend_config", "dot_dimension_numbers", "lhs_contracting_dimensions"
    )
    depth = math.prod(call.operands[0].shape.dims[int(d)] for d in contracting)
    return 2.0 * without_workspace(call)[0].element_count * depth


def _attention_flops(call: Instruction, is_backward: bool) -> float:
    """Two matmuls forwards. Backwards, four, and the scores again. A causal mask skips half."""

    def number(key: str) -> int:
        return int(re.findall(r"-?\d+", str(attributes.backend_config(call)[key]))[0])

    queries = call.operands[0].shape
    tokens, width = math.prod(queries.dims[:2]), math.prod(queries.dims[-2:])
    visible = number("kv_max_seqlen") / (2 if number("mask_type") in _CAUSAL_MASK_TYPES else 1)
    return 2.0 * tokens * width * visible * (5 if is_backward else 2)
