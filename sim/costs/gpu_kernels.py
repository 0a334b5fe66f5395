"""What bounds a GPU's fusions, FFTs and sorts: memory, instructions, or waiting for reads."""

import math

from hlosim.hlo.ir.shapes import HBM_SPACE, HOST_SPACE
from hlosim.sim.costs.indexing import has_native_atomic, most_collisions
from hlosim.sim.costs.work import Work
from hlosim.sim.hardware.schema import Chip, GpuKernels

_OPERATIONS_PER_TRANSCENDENTAL = 8
"""The special function units have an eighth of the lanes."""


def kernel_time(work: Work, chip: Chip, kernels: GpuKernels) -> tuple[float, bool]:
    """Return the seconds of a kernel that has no matmul, and whether memory bounds it."""
    access = work.access
    share = chip.memory_efficiency * kernels.relative_bandwidth.get(access.kind, 1)
    moved = work.moved_bytes.get(HBM_SPACE, 0) + work.wasted_bytes
    memory = moved / (chip.memory_bandwidth * min(share, 1))
    per_element = (
        kernels.element_overhead.get(access.kind, 0)
        if access.is_unrolled
        else kernels.thread_overhead
    )
    overhead = access.elements * per_element
    issuing = (arithmetic(work) + overhead) / (chip.vector * chip.vector_efficiency)
    # Each warp waits and computes by turns, so when the two times are alike neither is hidden.
    busy = math.hypot(memory, issuing)
    longest = max(
        busy + chip.serial_fraction * (memory + issuing - busy),
        access.serial_reads * kernels.read_latency,
        work.moved_bytes.get(HOST_SPACE, 0) / chip.host_bandwidth,
    )
    floor = work.passes.count * chip.launch * kernels.relative_launch
    return floor + longest, memory >= issuing


def arithmetic(work: Work) -> float:
    """Count the operations that a GPU issues for all but its matmuls and its indexing."""
    if work.passes.operations is not None:
        return work.passes.operations
    return work.vector_flops + _OPERATIONS_PER_TRANSCENDENTAL * work.transcendentals


def collision_seconds(work: Work, kernels: GpuKernels) -> float:
    """Return what its scatters would take in addition, if all of their indices were the same."""
    return sum(
        most_collisions(per_element)
        * (kernels.atomic_collision if has_native_atomic(per_element) else kernels.swap_collision)
        for per_element in work.scatters
    )
