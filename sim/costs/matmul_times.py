"""How long the matrix arithmetic of a kernel takes on a chip."""

import re
from collections.abc import Sequence
from functools import cache

from hlosim.sim.costs import tpu_kernels
from hlosim.sim.costs.matmuls import Matmul
from hlosim.sim.hardware.schema import Chip

_SPLIT_DEPTH = 8192
"""Libraries split a deeper sum over more cores, so it counts as more outputs."""
_WIDE_HEAD = 128
_EMULATED_F64_OPERATIONS = 20


def matmul_seconds(matmul: Matmul, chip: Chip) -> float:
    """Return the time of one matmul, which falls short of the peak rate when it is small.

    Few outputs leave cores idle, and a shallow sum does not pay for filling their pipelines.
    A group of few rows leaves its last tile partly empty.
    """
    ideal = matmul.flops / peak_rate(matmul, chip)
    if chip.pallas and matmul.attention:
        return tpu_kernels.attention_seconds(matmul, ideal, chip, chip.pallas)
    if chip.pallas and matmul.groups:
        return tpu_kernels.grouped_seconds(matmul, ideal, chip, chip.pallas)
    if matmul.is_attention:
        return ideal / _attention_efficiency(matmul, chip)
    padding, efficiency = 1.0, chip.matmul_efficiency
    if chip.matmul.fp8 and matmul.element_type.startswith("f8"):
        efficiency *= chip.fp8_speed
    if matmul.group_rows:
        padding += chip.grouped_half_rows / matmul.group_rows
        efficiency *= chip.grouped_speed
    outputs = matmul.outputs * padding * max(matmul.depth / _SPLIT_DEPTH, 1)
    idle = (1 + chip.matmul_half_outputs / outputs) * (1 + chip.matmul_half_depth / matmul.depth)
    return ideal * padding * idle / efficiency


def _attention_efficiency(attention: Matmul, chip: Chip) -> float:
    """Return its share of the peak. Each query has a fixed cost, and so has each score.

    A FLOP of attention takes no less energy than a matmul's, so a chip that is limited by power
    runs it no faster than it runs matmuls.
    """
    few_keys = 1 + chip.attention_half_keys / attention.visible_keys
    narrow_heads = 1 + chip.attention_softmax_share * max(_WIDE_HEAD / attention.depth - 1, 0)
    efficiency = (chip.attention_efficiency or chip.matmul_efficiency) / few_keys / narrow_heads
    if attention.is_backward:
        efficiency *= chip.attention_backward_speed
    if chip.sustained_matmul_efficiency:
        return min(efficiency, chip.matmul_efficiency)
    return efficiency


def matmul_overhead(matmuls: Sequence[Matmul], memory_seconds: float, chip: Chip) -> float:
    """Return what a kernel with these matmuls takes beyond its launch and its busiest unit.

    It has a fixed cost, and its first loads and last stores do not overlap with its arithmetic.
    """
    if not matmuls:
        return 0
    copies = sum(tpu_kernels.copy_seconds(matmul, chip) for matmul in matmuls)
    if any(matmul.is_attention for matmul in matmuls) and chip.attention_launch is not None:
        return copies + chip.attention_launch
    arithmetic = sum(matmul_seconds(matmul, chip) for matmul in matmuls)
    launch = chip.matmul_launch + (chip.grouped_launch if matmuls[0].group_rows else 0)
    return copies + launch + chip.matmul_serial_fraction * min(arithmetic, memory_seconds)


@cache
def _kind_of(element_type: str) -> str:
    """Drop the split of a float's bits: f8e4m3fn and f8e5m2 are both f8."""
    return re.sub(r"e\d.*", "", element_type)


def peak_rate(matmul: Matmul, chip: Chip) -> float:
    """Return the most FLOP per second that the chip can do on this matmul's type."""
    rates, kind = chip.matmul, _kind_of(matmul.element_type)
    if kind in ("c64", "f32"):
        rate = rates.f32 or rates.bf16
        if chip.kind == "tpu":
            rate /= matmul.precision_passes
        elif matmul.precision_passes > 3:  # TF32 will do for less, but true f32 has no tensor cores
            rate = min(rate, chip.vector)
    elif kind in ("c128", "f64"):
        rate = rates.f64 or chip.vector / _EMULATED_F64_OPERATIONS
    elif kind in ("s1", "u1", "s2", "u2", "s4", "u4"):
        rate = rates.int4 or rates.int8 or rates.bf16
    elif kind in ("s8", "u8", "pred"):
        rate = rates.int8 or rates.bf16
    elif kind[0] in "su":
        rate = min(rates.bf16, chip.vector)
    else:
        narrow = {"f8": rates.fp8, "f6": rates.fp8, "f4": rates.fp4 or rates.fp8}
        rate = narrow.get(kind) or rates.bf16
    return rate / matmul.repeats / (4 if kind[0] == "c" else 1)
