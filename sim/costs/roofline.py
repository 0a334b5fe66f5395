"""How long a kernel's work takes on a chip."""

from hlosim.hlo.ir.shapes import HBM_SPACE, HOST_SPACE, VMEM_SPACE
from hlosim.sim.costs import gpu_kernels
from hlosim.sim.costs.indexing import lookup_seconds
from hlosim.sim.costs.linear_algebra import solve_seconds
from hlosim.sim.costs.matmul_times import matmul_overhead, matmul_seconds
from hlosim.sim.costs.work import Work
from hlosim.sim.hardware.schema import Chip


def roofline(work: Work, chip: Chip) -> tuple[float, bool]:
    """Return the kernel's seconds, and whether HBM is its busiest unit."""
    seconds, is_memory_bound = _overlapped(work, chip)
    serial = 0 if work.is_scalar else lookup_seconds(work.lookups, chip)
    for solve in work.solves:
        serial += solve_seconds(solve, chip)
    return seconds + serial, is_memory_bound and serial < seconds


def _overlapped(work: Work, chip: Chip) -> tuple[float, bool]:
    """Time the work that the chip's units do side by side."""
    moved = work.moved_bytes
    if work.is_scalar and chip.kind == "tpu" and chip.clock and not moved.get(HOST_SPACE):
        # The scalar unit runs it in line, an operation a cycle, and launches no kernel.
        return max(work.flops + work.transcendentals, 1) / chip.clock, False
    if chip.kernels and not work.matmuls:
        return gpu_kernels.kernel_time(work, chip, chip.kernels)
    slots = gpu_kernels.arithmetic(work) if chip.kernels else work.vector_slots
    memory = moved.get(HBM_SPACE, 0) / (chip.memory_bandwidth * chip.memory_efficiency)
    units = [
        memory,
        sum(matmul_seconds(matmul, chip) for matmul in work.matmuls),
        slots / (chip.vector * chip.vector_efficiency),
        moved.get(VMEM_SPACE, 0) / chip.vmem_bandwidth if chip.vmem_bandwidth else 0,
    ]
    busiest = max(units)
    serial = chip.serial_fraction * (sum(units) - busiest)
    speed = min(chip.matmul_memory_speed, 1 / chip.memory_efficiency) if work.matmuls else 1
    on_chip = max(memory / speed, *units[1:]) + serial
    launch = chip.launch + matmul_overhead(work.matmuls, memory, chip)
    return launch + max(on_chip, moved.get(HOST_SPACE, 0) / chip.host_bandwidth), memory == busiest
