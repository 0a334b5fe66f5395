"""What the well-known custom-calls do. Any other is costed by its bytes, and the result says so."""

from hlosim.hlo import attributes
from hlosim.hlo.ir import Instruction
from hlosim.hlo.shapes import Shape

_FREE_TARGETS = frozenset(
    (
        *("AllocateBuffer", "AssumeGatherIndicesInBound", "ConcatBitcast", "NopReturnToken"),
        *("AsyncCollectiveStart", "AsyncCollectiveDone", "SliceId", "ZeroCrop"),
        *("Sharding", "annotate_device_placement"),
    )
)


def is_free(instruction: Instruction) -> bool:
    return attributes.custom_call_target(instruction) in _FREE_TARGETS


def crosses_to_host(instruction: Instruction) -> bool:
    is_move = attributes.custom_call_target(instruction) in ("MoveToHost", "MoveToDevice")
    return is_move or instruction.opcode in ("infeed", "outfeed")


def without_workspace(instruction: Instruction) -> list[Shape]:
    """Its results. A library call's last one is scratch space, which it hardly touches."""
    results = list(instruction.shape.leaves.values())
    is_library = attributes.custom_call_target(instruction).startswith(
        ("__cub", "__cudnn", "te_", "xla.gpu.ext.cub")
    )
    has_scratch = len(results) > 1 and results[-1].element_type in ("s8", "u8")
    return results[:-1] if is_library and has_scratch else results


def twin_opcode(instruction: Instruction) -> str | None:
    """The opcode whose work a library call does."""
    target = attributes.custom_call_target(instruction)
    if target.startswith(("__cub$DeviceRadixSort", "xla.gpu.ext.cub_sort")):
        return "sort"
    return "topk" if target in ("TopK", "ApproxTopK", "PartialReduce", "__gpu$TopK") else None


def stated_cost(instruction: Instruction, key: str) -> float:
    """From a Pallas kernel's `cost_estimate`; 0 where there is none."""
    if instruction.opcode != "custom-call":
        return 0
    text = str(attributes.config_value(instruction, "custom_call_config", "cost_estimate", key))
    return float(text) if text.isdecimal() else 0
