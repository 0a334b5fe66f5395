"""The one table that says what each well-known custom-call is.

A target that is not in it is costed by its bytes and bounded by its shapes, and the result says so.
"""

import enum
import re
from dataclasses import dataclass
from functools import lru_cache

from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.shapes import Shape


class Role(enum.StrEnum):
    """What a custom-call does, whichever library or backend spells it."""

    UNKNOWN = enum.auto()
    # These launch no kernel.
    PLACEHOLDER = enum.auto()
    """Its result has memory but no defined value."""
    ANNOTATION = enum.auto()
    """Its result has the value of its operand."""
    VIEW = enum.auto()
    """Its result aliases its operand."""
    JOINED_VIEW = enum.auto()
    """Its result aliases its operands, which are adjacent in memory."""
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
    STREAMING = enum.auto()
    """It does little to each element, as a norm or a cast does, so its bytes give its time."""
    RANDOM_BITS = enum.auto()
    EXPERT_EXCHANGE = enum.auto()
    """It sends tokens to the devices of their experts, or back."""
    EXPERT_ROUTING = enum.auto()
    """It tells the other devices which experts its tokens chose."""
    CALLBACK = enum.auto()
    """It waits for Python on the host."""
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
    GPU_PALLAS = enum.auto()
    LINEAR_ALGEBRA = enum.auto()


class Routine(enum.StrEnum):
    """A factorisation or a solve of dense linear algebra."""

    CHOLESKY = enum.auto()
    TRIANGULAR_SOLVE = enum.auto()
    RANK_UPDATE = enum.auto()
    LU = enum.auto()
    QR = enum.auto()
    FORM_Q = enum.auto()
    APPLY_Q = enum.auto()
    TRIDIAGONALISE = enum.auto()
    HESSENBERG = enum.auto()
    EIGH = enum.auto()
    SVD = enum.auto()
    EIG = enum.auto()


FREE_ROLES = frozenset(
    {Role.PLACEHOLDER, Role.ANNOTATION, Role.VIEW, Role.JOINED_VIEW, Role.BOOKKEEPING}
    | {Role.SLICE_ID, Role.CHAIN_START, Role.CHAIN_DONE}
)
HOST_MOVES = frozenset({Role.TO_HOST, Role.TO_DEVICE})
SORTS = frozenset({Role.SORT, Role.TOP_K, Role.PARTIAL_TOP_K})


@dataclass(frozen=True)
class CustomCall:
    role: Role = Role.UNKNOWN
    has_workspace: bool = False
    """Whether a last result of bytes is scratch space, which the kernel hardly touches."""
    awaits_partitioning: bool = False
    """Whether the partitioner would have removed it."""
    routine: Routine | None = None


def _library(role: Role) -> CustomCall:
    return CustomCall(role, has_workspace=True)


def _solver(routine: Routine) -> CustomCall:
    return CustomCall(Role.LINEAR_ALGEBRA, has_workspace=True, routine=routine)


VIEW_TARGET = "hlosim_view"
"""Our own call, whose result lies in its first operand's memory."""

# A name that ends in * stands for all that begin so. The first that matches decides.
_TABLE: dict[str, CustomCall] = {
    "AllocateBuffer": CustomCall(Role.PLACEHOLDER),
    VIEW_TARGET: CustomCall(Role.VIEW),
    "NopReturnToken": CustomCall(Role.PLACEHOLDER),
    "annotate_device_placement": CustomCall(Role.ANNOTATION),
    "LayoutConstraint": CustomCall(Role.ANNOTATION),
    "MoveToHost": CustomCall(Role.TO_HOST),
    "MoveToDevice": CustomCall(Role.TO_DEVICE),
    "TopK": CustomCall(Role.TOP_K),
    "ApproxTopK": CustomCall(Role.PARTIAL_TOP_K),
    "xla_python_*": CustomCall(Role.CALLBACK),
    "xla_ffi_python_*": CustomCall(Role.CALLBACK),
    "xla_ffi_partitioned_python_*": CustomCall(Role.CALLBACK),
    "xla_buffer_python_*": CustomCall(Role.CALLBACK),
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
    "Noop": CustomCall(Role.BOOKKEEPING),
    "ZeroCrop": CustomCall(Role.BOOKKEEPING),
    "SliceId": CustomCall(Role.SLICE_ID),
    "PartialReduce": CustomCall(Role.PARTIAL_TOP_K),
    "tpu_custom_call": CustomCall(Role.PALLAS),
    "GatherScatterIndicesBitpacked": CustomCall(Role.STREAMING),
    "X64*": CustomCall(Role.STREAMING),
    "Cholesky": _solver(Routine.CHOLESKY),
    "LuDecomposition*": _solver(Routine.LU),
    "Qr": _solver(Routine.QR),
    "QrDecomposition*": _solver(Routine.QR),
    "ProductOfElementaryHouseholderReflectors": _solver(Routine.FORM_Q),
    "Eigh*": _solver(Routine.EIGH),
    # GPUs
    "__gpu$xla.gpu.triton": CustomCall(Role.GPU_PALLAS),
    "triton_kernel_call*": CustomCall(Role.GPU_PALLAS),
    "mosaic_gpu*": CustomCall(Role.GPU_PALLAS),
    "cu_threefry2x32*": CustomCall(Role.RANDOM_BITS),
    "hip_threefry2x32*": CustomCall(Role.RANDOM_BITS),
    "cu_lu_pivots_to_permutation": CustomCall(Role.STREAMING),
    "hip_lu_pivots_to_permutation": CustomCall(Role.STREAMING),
    "__cublas$triangularSolve": _solver(Routine.TRIANGULAR_SOLVE),
    "__cusolver$cholesky": _solver(Routine.CHOLESKY),
    "__cub$DeviceScan*": _library(Role.STREAMING),
    "xla.gpu.ext.cub_scan*": _library(Role.STREAMING),
    "__cudnn$norm": _library(Role.STREAMING),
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
    "te_ep_prepare*": _library(Role.EXPERT_ROUTING),
    "te_ep_dispatch*": _library(Role.EXPERT_EXCHANGE),
    "te_ep_combine*": _library(Role.EXPERT_EXCHANGE),
    "te_*": _library(Role.UNKNOWN),
}
_ENGINE_STREAMING = re.compile(r"te_\w*(?:norm|quantize|act_lu|softmax|transpose|topk|aux_loss)")
_SOLVER = re.compile(r"(?:[a-z]+(?:solver|hybrid)|[a-z]*blas|lapack)_(.*)")
"""Each library puts its own prefix, and perhaps a letter for the type, to LAPACK's names."""
_LAPACK_NAMES = {
    Routine.CHOLESKY: ("potrf",),
    Routine.TRIANGULAR_SOLVE: ("trsm",),
    Routine.RANK_UPDATE: ("syrk", "herk"),
    Routine.LU: ("getrf",),
    Routine.QR: ("geqrf", "geqp3"),
    Routine.FORM_Q: ("orgqr", "ungqr"),
    Routine.APPLY_Q: ("ormqr", "unmqr"),
    Routine.TRIDIAGONALISE: ("sytrd", "hetrd"),
    Routine.HESSENBERG: ("gehrd",),
    Routine.EIGH: ("syev", "heev"),
    Routine.SVD: ("gesvd", "gesdd"),
    Routine.EIG: ("geev", "gees", "eig_"),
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
    if "cost_estimate" not in instruction.attributes.get("backend_config", ""):
        return 0
    text = str(attributes.config_value(instruction, "custom_call_config", "cost_estimate", key))
    return float(text) if text.isdecimal() else 0


def communicates(instruction: Instruction) -> bool:
    """Say whether it is a Pallas kernel that sends data to other chips by itself."""
    if role_of(instruction) is Role.GPU_PALLAS:
        config = instruction.attributes.get("backend_config", "")
        return "uses_xla_collective_metadata = true" in config or "nvshmem" in config
    return role_of(instruction) is Role.PALLAS and bool(
        stated_cost(instruction, "remote_bytes_transferred")
        or attributes.config_value(instruction, "custom_call_config", "has_communication")
    )


@lru_cache(maxsize=1024)
def _entry(written: str) -> CustomCall:
    target = attributes.unquote(written)
    if _ENGINE_STREAMING.match(target):
        return _library(Role.STREAMING)
    if solver := _SOLVER.match(target):
        for routine, names in _LAPACK_NAMES.items():
            if solver[1].startswith(names) or solver[1][1:].startswith(names):
                return _solver(routine)
    for name, entry in _TABLE.items():
        if target == name or (name.endswith("*") and target.startswith(name[:-1])):
            return entry
    return _NOT_LISTED
