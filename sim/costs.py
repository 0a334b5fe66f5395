"""How long instructions take on a cluster when nothing competes with them."""

from dataclasses import dataclass

from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.trip_counts import uniform_trip_count
from hlosim.hlo.collectives import (
    Collective,
    as_collective,
    is_forced_synchronous,
    wrapped_collectives,
)
from hlosim.hlo.groups import Grid, device_groups
from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.opcodes import CONTROL_FLOW, family
from hlosim.schedules.latency_hiding import TransferEstimate
from hlosim.sim.hardware import Chip
from hlosim.sim.network.cluster import Cluster
from hlosim.sim.network.traffic import Traffic
from hlosim.sim.work import Work, work_of

_COPIES = family("copy dynamic-slice dynamic-update-slice slice")
_MESSAGES = family("recv recv-done send send-done")
_FLOPS_PER_TRANSCENDENTAL = 8


@dataclass(frozen=True)
class Cost:
    seconds: float = 0
    work: Work | None = None


def roofline_seconds(work: Work, chip: Chip) -> float:
    """The busiest unit decides."""
    matmul = sum(flops / chip.matmul.of(type_) for type_, flops in work.matmul_flops.items())
    return chip.launch + max(
        matmul / chip.matmul_efficiency,
        (work.vector_flops + _FLOPS_PER_TRANSCENDENTAL * work.transcendentals) / chip.vector,
        work.hbm_bytes / (chip.memory_bandwidth * chip.memory_efficiency),
        work.host_bytes / chip.host_bandwidth,
    )


def traffic_of(collective: Collective, grid: Grid) -> Traffic:
    return Traffic(collective.kind, device_groups(collective.instruction, grid))


def is_background_copy(start: Instruction) -> bool:
    """An asynchronous copy or slice, which a DMA engine does beside the compute stream."""
    if start.opcode == "async-start":
        return start.callee("calls").root.opcode in _COPIES
    return start.opcode.endswith("-start") and start.opcode.removesuffix("-start") in _COPIES


class CostModel:
    """Also what the latency-hiding scheduler takes as its `Costs`."""

    def __init__(self, cluster: Cluster, grid: Grid) -> None:
        self.cluster = cluster
        self.grid = grid
        self._costs: dict[Instruction, Cost] = {}

    def cost(self, instruction: Instruction) -> Cost:
        """Of its own kernel or copy, without its callees and its communication."""
        if instruction not in self._costs:
            work = None
            if instruction.opcode not in CONTROL_FLOW | _MESSAGES:
                work = work_of(instruction)
            seconds = roofline_seconds(work, self.cluster.hardware.chip) if work else 0
            self._costs[instruction] = Cost(seconds, work)
        return self._costs[instruction]

    def compute_seconds(self, instruction: Instruction) -> float:
        if instruction.opcode == "while":
            trips = uniform_trip_count(instruction, Scope(self.grid))
            return (1 if trips is None else trips) * sum(map(self._all_of, instruction.called))
        if instruction.opcode in CONTROL_FLOW:
            return max(map(self._all_of, instruction.called))
        return 0 if is_background_copy(instruction) else self.cost(instruction).seconds

    def transfer(self, instruction: Instruction) -> TransferEstimate | None:
        if not instruction.opcode.endswith("-start") or is_forced_synchronous(instruction):
            return None
        if is_background_copy(instruction):
            return TransferEstimate(self.cost(instruction).seconds, "copies", is_gather=False)
        collective = as_collective(instruction) or next(
            iter(wrapped_collectives(instruction)), None
        )
        if collective is None:
            return None
        lane = traffic_of(collective, self.grid)
        return TransferEstimate(
            self._alone_seconds(collective), lane, collective.kind == "all-gather"
        )

    def rough_seconds(self, computation: Computation) -> float:
        """Its compute and its transfers end to end: enough to tell which branch costs most."""
        inner = [c for i in computation.instructions if i.opcode in CONTROL_FLOW for c in i.called]
        collectives = filter(None, map(as_collective, computation.instructions))
        transfers = sum(self._alone_seconds(collective) for collective in collectives)
        return self._all_of(computation) + transfers + sum(map(self.rough_seconds, inner))

    def _alone_seconds(self, collective: Collective) -> float:
        return self.cluster.plan(traffic_of(collective, self.grid)).seconds(collective.size_bytes)

    def _all_of(self, computation: Computation) -> float:
        return sum(map(self.compute_seconds, computation.instructions))
