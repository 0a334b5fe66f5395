"""The transfers that some kernels make by themselves, with no collective in the module."""

import re
from dataclasses import dataclass

from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops import custom_calls
from hlosim.hlo.ops.custom_calls import Role, role_of
from hlosim.hlo.ops.groups import Grid, Groups
from hlosim.hlo.support.assumptions import Assumption
from hlosim.sim.costs.library_calls import fused_collective
from hlosim.sim.network.cluster import Cluster
from hlosim.sim.network.traffic import PERMUTE, Traffic

_TOP_K = re.compile(r"\btop_?k = (\d+)")


@dataclass(frozen=True)
class OwnTransfer:
    """What a kernel sends while it runs."""

    assumption: str
    traffic: Traffic | None = None
    """None if it is not known, and so not counted."""
    size_bytes: int = 0
    worst_seconds: float = 0
    """Where the module leaves the transfer open, the longest that it could take."""


def own_transfer(kernel: Instruction, cluster: Cluster, grid: Grid) -> OwnTransfer | None:
    if "custom_call_target" not in kernel.attributes or grid.one_slice.devices == 1:
        return None
    if fused := fused_collective(kernel):
        if grid.one_slice.devices % fused.group_size:
            return _uncounted(kernel, cluster, grid)
        return OwnTransfer(
            Assumption(
                "kernel transfers",
                "The collective inside a Transformer Engine GEMM is taken to be among "
                "neighbouring devices, and to run beside its arithmetic.",
                override="--cost NAME=TIME",
            ),
            _among_neighbours(fused.kind, fused.group_size, grid),
            fused.whole.data_bytes,
        )
    if role_of(kernel) in (Role.EXPERT_EXCHANGE, Role.EXPERT_ROUTING):
        return _between_experts(kernel, cluster, grid)
    if not custom_calls.communicates(kernel):
        return None
    if not (size_bytes := round(custom_calls.stated_cost(kernel, "remote_bytes_transferred"))):
        return _uncounted(kernel, cluster, grid)
    devices = grid.one_slice.devices
    pairs = Groups.of((d, d - d % devices + (d + 1) % devices) for d in range(grid.devices))
    return OwnTransfer(
        Assumption(
            "kernel transfers",
            "A Pallas kernel's remote_bytes_transferred is taken to go to the next device, in a "
            "ring.",
            override="--cost NAME=TIME",
        ),
        Traffic(PERMUTE, pairs),
        size_bytes,
    )


def _uncounted(kernel: Instruction, cluster: Cluster, grid: Grid) -> OwnTransfer:
    """Bound it by an all-reduce of its largest array among all devices."""
    largest = max((shape.data_bytes for shape in _arrays(kernel)), default=0)
    everyone = _among_neighbours("all-reduce", grid.one_slice.devices, grid)
    return OwnTransfer(
        Assumption(
            "kernel transfers",
            f"`{kernel.loaded_name}` sends data to other chips and does not say how much, so that "
            "is not counted.",
            override=f"--cost {kernel.loaded_name}=TIME",
        ),
        worst_seconds=cluster.seconds(everyone, largest),
    )


def _between_experts(kernel: Instruction, cluster: Cluster, grid: Grid) -> OwnTransfer:
    """Transformer Engine is told its group when the job starts, so no module shows it."""
    devices, room = grid.one_slice.devices, cluster.fabric.chips * cluster.hardware.chip.devices
    near = max(size for size in range(1, min(devices, room) + 1) if devices % size == 0)

    def among(size: int) -> tuple[Traffic, int]:
        if role_of(kernel) is Role.EXPERT_EXCHANGE:
            return _among_neighbours("all-to-all", size, grid), _routed_bytes(kernel)
        choices = max((operand.shape.data_bytes for operand in kernel.operands), default=0)
        return _among_neighbours("all-gather", size, grid), size * choices

    return OwnTransfer(
        Assumption(
            "kernel transfers",
            "Transformer Engine's expert-parallel calls are taken to spread tokens evenly over "
            f"{near} neighbouring devices.",
            "The range allows for all devices.",
            override="--cost NAME=TIME",
        ),
        *among(near),
        worst_seconds=cluster.seconds(*among(devices)) if near < devices else 0,
    )


def _routed_bytes(kernel: Instruction) -> int:
    """Each token goes to `top_k` experts, whose buffer is the largest array and has spare room."""
    arrays = [shape for shape in _arrays(kernel) if shape.rank > 1 and not shape.is_integer]
    if not arrays:
        return 0
    buffer = max(arrays, key=lambda shape: shape.data_bytes)
    tokens = min(shape.data_bytes for shape in arrays if shape.dims[-1] == buffer.dims[-1])
    stated = _TOP_K.findall(attributes.string(kernel, "backend_config"))
    chosen = [x.dims[-1] for x in _arrays(kernel) if x.rank > 1 and x.element_type[0] == "s"]
    top_k = int(stated[0]) if stated else min(chosen, default=0)
    return min(tokens * top_k, buffer.data_bytes) or buffer.data_bytes


def _arrays(kernel: Instruction) -> list[Shape]:
    operands = (leaf for operand in kernel.operands for leaf in operand.shape.leaves.values())
    return [*operands, *custom_calls.without_workspace(kernel)]


def _among_neighbours(kind: str, size: int, grid: Grid) -> Traffic:
    return Traffic(kind, Groups.of(range(d, d + size) for d in range(0, grid.devices, size)))
