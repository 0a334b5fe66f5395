"""How long a kernel's work takes on a chip."""

import re

from hlosim.hlo.shapes import HBM_SPACE, HOST_SPACE, VMEM_SPACE
from hlosim.sim.costs.matmuls import Matmul
from hlosim.sim.costs.work import Work
from hlosim.sim.hardware.schema import Chip

_SPLIT_DEPTH = 8192
"""Libraries split a deeper sum over more cores, so it counts as more outputs."""
_EMULATED_F64_OPERATIONS = 20


def roofline(work: Work, chip: Chip) -> tuple[float, bool]:
    """Return the kernel's seconds, and whether HBM is its busiest unit."""
    moved = work.moved_bytes
    if work.is_scalar and chip.kind == "tpu" and chip.clock and not moved.get(HOST_SPACE):
        # The scalar unit runs it in line, an operation a cycle, and launches no kernel.
        return max(work.flops + work.transcendentals, 1) / chip.clock, False
    memory = moved.get(HBM_SPACE, 0) / (chip.memory_bandwidth * chip.memory_efficiency)
    units = [
        memory,
        sum(matmul_seconds(each, chip) for each in work.matmuls),
        work.vector_slots / (chip.vector * chip.vector_efficiency),
        moved.get(VMEM_SPACE, 0) / chip.vmem_bandwidth if chip.vmem_bandwidth else 0,
    ]
    busiest = max(units)
    on_chip = busiest + chip.serial_fraction * (sum(units) - busiest)
    launch = chip.launch + (chip.matmul_launch if work.matmuls else 0)
    return launch + max(on_chip, moved.get(HOST_SPACE, 0) / chip.host_bandwidth), memory == busiest


def matmul_seconds(matmul: Matmul, chip: Chip) -> float:
    """Return the time of one matmul, which falls short of the peak rate when it is small.

    Few outputs leave cores idle, and a shallow sum does not pay for filling their pipelines.
    """
    ideal = matmul.flops / peak_rate(matmul, chip)
    if matmul.is_attention:
        return ideal / (chip.attention_efficiency or chip.matmul_efficiency)
    outputs = matmul.outputs * max(matmul.depth / _SPLIT_DEPTH, 1)
    idle = (1 + chip.matmul_half_outputs / outputs) * (1 + chip.matmul_half_depth / matmul.depth)
    return ideal * idle / chip.matmul_efficiency


def peak_rate(matmul: Matmul, chip: Chip) -> float:
    """Return the most FLOP per second that the chip can do on this matmul's type."""
    # f8e4m3fn and f8e5m2 are both f8.
    rates, kind = chip.matmul, re.sub(r"e\d.*", "", matmul.element_type)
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
        rate = {"f8": rates.fp8, "f6": rates.fp8, "f4": rates.fp4 or rates.fp8}.get(
            kind
        ) or rates.bf16
    return rate / matmul.repeats / (4 if kind[0] == "c" else 1)
