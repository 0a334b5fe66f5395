"""The one table that says what each well-known custom-call is.

A target that is not in it is costed by its bytes, and the result says so.
"""

import enum
from dataclasses import dataclass
from functools import lru_cache

from hlosim.hlo import attributes
from hlosim.hlo.ir import Instruction
from hlosim.hlo.shapes import Shape


class Role(enum.StrEnum):
    """What a custom-call does, whichever library or backend spells it."""

    UNKNOWN = enum.auto()
    # These launch no kernel.
    PLACEHOLDER = enum.auto()
    """Its result has memory but no defined value."""
    ANNOTATION = enum.auto()
    """It hands on the value of its operand."""
    VIEW = enum.auto()
    """It hands on the memory of its operand too."""
    JOINED_VIEW = enum.auto()
    """Its operands lie side by side, and are the memory of its result."""
    BOOKKEEPING = enum.auto()
    SLICE_ID = enum.auto()
    CHAIN_START = enum.auto()
    CHAIN_DONE = enum.auto()
    # These move or rank data.
    TO_HOST = enum.auto()
    TO_DEVICE = enum.auto()
    SORT = enum.auto()
    TOP_K = enum.auto()
    PARTIAL_TOP_K = enum.auto()
    # These multiply matrices, and each has its own way to give their sizes.
    CUBLAS_GEMM = enum.auto()
    CUBLAS_GROUPED_GEMM = enum.auto()
    BLOCK_SCALED_GEMM = enum.auto()
    ENGINE_GEMM = enum.auto()
    ENGINE_GROUPED_GEMM = enum.auto()
    CONVOLUTION = enum.auto()
    CONVOLUTION_INPUT_GRADIENT = enum.auto()
    CONVOLUTION_FILTER_GRADIENT = enum.auto()
    CUDNN_ATTENTION = enum.auto()
    ENGINE_ATTENTION = enum.auto()
    PALLAS = enum.auto()


FREE_ROLES = frozenset(
    {Role.PLACEHOLDER, Role.ANNOTATION, Role.VIEW, Role.JOINED_VIEW, Role.BOOKKEEPING}
    | {Role.SLICE_ID, Role.CHAIN_START, Role.CHAIN_DONE}
)
HOST_MOVES = frozenset({Role.TO_HOST, Role.TO_DEVICE})


@dataclass(frozen=True)
class CustomCall:
    role: Role = Role.UNKNOWN
    has_workspace: bool = False
    """Whether a last result of bytes is scratch space, which the kernel hardly touches."""
    awaits_partitioning: bool = False
    """Whether the partitioner would have removed it."""


def _library(role: Role) -> CustomCall:
    return CustomCall(role, has_workspace=True)


# A name that ends in * stands for all that begin so. The first that matches decides.
_TABLE: dict[str, CustomCall] = {
    "AllocateBuffer": CustomCall(Role.PLACEHOLDER),
    "NopReturnToken": CustomCall(Role.PLACEHOLDER),
    "annotate_device_placement": CustomCall(Role.ANNOTATION),
    "LayoutConstraint": CustomCall(Role.ANNOTATION),
    "MoveToHost": CustomCall(Role.TO_HOST),
    "MoveToDevice": CustomCall(Role.TO_DEVICE),
    "TopK": CustomCall(Role.TOP_K),
    "ApproxTopK": CustomCall(Role.PARTIAL_TOP_K),
    # The partitioner's inputs
    "Sharding": CustomCall(Role.ANNOTATION, awaits_partitioning=True),
    "SPMDFullToShardShape": CustomCall(awaits_partitioning=True),
    "SPMDShardToFullShape": CustomCall(awaits_partitioning=True),
    "CustomSPMDPartitioning": CustomCall(awaits_partitioning=True),
    "xla.sdy.*": CustomCall(awaits_partitioning=True),
    # TPUs
    "AssumeGatherIndicesInBound": CustomCall(Role.VIEW),
    "ConcatBitcast": CustomCall(Role.JOINED_VIEW),
    "AsyncCollectiveStart": CustomCall(Role.CHAIN_START),
    "AsyncCollectiveDone": CustomCall(Role.CHAIN_DONE),
    "PrepareAsyncCall*": CustomCall(Role.BOOKKEEPING),
    "ZeroCrop": CustomCall(Role.BOOKKEEPING),
    "SliceId": CustomCall(Role.SLICE_ID),
    "PartialReduce": CustomCall(Role.PARTIAL_TOP_K),
    "tpu_custom_call": CustomCall(Role.PALLAS),
    # GPUs
    "__gpu$TopK": CustomCall(Role.PARTIAL_TOP_K),
    "__cub$DeviceRadixSort*": _library(Role.SORT),
    "xla.gpu.ext.cub_sort*": _library(Role.SORT),
    "__cublas$lt$groupedMatmul*": _library(Role.CUBLAS_GROUPED_GEMM),
    "__cublas$lt$matmul*": _library(Role.CUBLAS_GEMM),
    "__cublas$gemm*": _library(Role.CUBLAS_GEMM),
    "__op$block_scaled_dot": CustomCall(Role.BLOCK_SCALED_GEMM),
    "__cudnn$blockScaledDot": _library(Role.BLOCK_SCALED_GEMM),
    "__cudnn$convBackwardInput": _library(Role.CONVOLUTION_INPUT_GRADIENT),
    "__cudnn$convBackwardFilter": _library(Role.CONVOLUTION_FILTER_GRADIENT),
    "__cudnn$conv*": _library(Role.CONVOLUTION),
    "__cudnn$fmha*": _library(Role.CUDNN_ATTENTION),
    "__cu*": _library(Role.UNKNOWN),
    # NVIDIA's Transformer Engine
    "te_gemm*": _library(Role.ENGINE_GEMM),
    "te_grouped_gemm*": _library(Role.ENGINE_GROUPED_GEMM),
    "te_fused_attn*": _library(Role.ENGINE_ATTENTION),
    "te_*": _library(Role.UNKNOWN),
}
_NOT_LISTED = CustomCall()


def describe(instruction: Instruction) -> CustomCall:
    """Return its entry in the table, or a blank one for any other target or opcode."""
    written = instruction.attributes.get("custom_call_target")
    return _entry(written) if written else _NOT_LISTED


def role_of(instruction: Instruction) -> Role:
    return describe(instruction).role


def is_free(instruction: Instruction) -> bool:
    return "custom_call_target" in instruction.attributes and role_of(instruction) in FREE_ROLES


def without_workspace(instruction: Instruction) -> list[Shape]:
    """Return the arrays of its result, less a library's scratch space."""
    results = list(instruction.shape.leaves.values())
    ends_in_bytes = len(results) > 1 and results[-1].element_type in ("s8", "u8")
    return results[:-1] if ends_in_bytes and describe(instruction).has_workspace else results


def stated_cost(instruction: Instruction, key: str) -> float:
    """Return a figure from a Pallas kernel's `cost_estimate`, or 0 where there is none."""
    if "custom_call_target" not in instruction.attributes:
        return 0
    text = str(attributes.config_value(instruction, "custom_call_config", "cost_estimate", key))
    return float(text) if text.isdecimal() else 0


def communicates(instruction: Instruction) -> bool:
    """Say whether it is a Pallas kernel that sends data to other chips by itself."""
    return role_of(instruction) is Role.PALLAS and bool(
        stated_cost(instruction, "remote_bytes_transferred")
        or attributes.config_value(instruction, "custom_call_config", "has_communication")
    )


@lru_cache(maxsize=1024)
def _entry(written: str) -> CustomCall:
    target = attributes.unquote(written)
    for name, entry in _TABLE.items():
        if target == name or (name.endswith("*") and target.startswith(name[:-1])):
            return entry
    return _NOT_LISTED
