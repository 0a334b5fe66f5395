"""How long instructions take on a cluster when nothing competes with them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.trip_counts import uniform_trip_count
from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.ir.origins import Origin
from hlosim.hlo.ir.shapes import HBM_SPACE, HOST_SPACE
from hlosim.hlo.ops.async_forms import (
    follows_start,
    is_forced_synchronous,
    is_start,
    is_wrapper,
    stem_of,
)
from hlosim.hlo.ops.collectives import (
    Collective,
    as_collective,
    collectives_in,
    wrapped_collectives,
)
from hlosim.hlo.ops.groups import Grid, device_groups
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, family
from hlosim.schedules.target import TransferEstimate
from hlosim.sim.costs.compiler_cycles import estimated_cycles
from hlosim.sim.costs.directions import direction_of
from hlosim.sim.costs.kernel_kinds import below_bitcasts
from hlosim.sim.costs.kernel_work import work_of
from hlosim.sim.costs.matmuls import Matmul
from hlosim.sim.costs.overrides import GivenCost, Overrides
from hlosim.sim.costs.roofline import roofline
from hlosim.sim.costs.work import Work
from hlosim.sim.hardware.schema import Chip
from hlosim.sim.network.cluster import Cluster, fixed_plan
from hlosim.sim.network.traffic import Traffic, TransferPlan

_COPIES = family("copy dynamic-slice dynamic-update-slice slice")
_WITHOUT_KERNEL = CONTROL_FLOW | family("recv recv-done send send-done")


@dataclass(frozen=True)
class KernelCost:
    seconds: float = 0
    work: Work | None = None
    is_memory_bound: bool = False
    is_given: bool = False
    """Whether the time was measured or given, and so already includes any slowdown by overlap."""


def traffic_of(collective: Collective, grid: Grid) -> Traffic:
    return Traffic(collective.kind, device_groups(collective.instruction, grid))


def is_background_copy(start: Instruction) -> bool:
    """Say whether it starts a copy or a slice, which a DMA engine does in the background."""
    if not is_start(start):
        return False
    if is_wrapper(start) and not wrapped_collectives(start):
        is_offload = any(leaf.memory_space == HOST_SPACE for leaf in start.shape.leaves.values())
        return is_offload or below_bitcasts(start.called[0].root).opcode in _COPIES
    return stem_of(start) in _COPIES


@dataclass
class CostModel:
    """Tries the sources of time in order: given, measured, the compiler's cycles, our model."""

    cluster: Cluster
    grid: Grid
    overrides: Overrides = field(default_factory=Overrides)
    measured_seconds: Mapping[str, float] = field(default_factory=dict)
    compiled_for: Chip | None = None
    """The chip whose `estimated_cycles` are to be used."""
    _costs: dict[Instruction, KernelCost] = field(default_factory=dict)

    def on(self, cluster: Cluster) -> "CostModel":
        """Return the same model for another cluster of the same chips."""
        return replace(self, cluster=cluster)

    def forget(self, edited: Instruction | None = None) -> None:
        """Drop the cost of an instruction that was edited, or by default of them all."""
        if edited:
            self._costs.pop(edited, None)
        else:
            self._costs.clear()

    def cost(self, instruction: Instruction) -> KernelCost:
        """Return the cost of its own kernel or copy, without its callees and communication."""
        if instruction not in self._costs:
            self._costs[instruction] = self._kernel_cost(instruction)
        return self._costs[instruction]

    def given_seconds(self, instruction: Instruction, modelled: float = 0) -> float | None:
        """Return its time if that was given or measured for any of its origins.

        Origins that have none, as in a combined collective, add their part of `modelled`.
        """
        if not (self.overrides.costs or self.measured_seconds) or follows_start(instruction):
            return None
        times = [(each, self._seconds_of(instruction, each)) for each in instruction.origins]
        if all(seconds is None for _, seconds in times):
            return None
        return sum(
            origin.part * modelled if seconds is None else origin.share * seconds
            for origin, seconds in times
        )

    def _seconds_of(self, instruction: Instruction, origin: Origin) -> float | None:
        given = self.overrides.cost_of(instruction, origin)
        return given.time if given else self.measured_seconds.get(origin.name)

    def _kernel_cost(self, instruction: Instruction) -> KernelCost:
        if instruction.opcode in _WITHOUT_KERNEL:
            return KernelCost()
        origin, work = instruction.origins[0], work_of(instruction)
        given = self.overrides.cost_of(instruction, origin) if origin.share else None
        if given and not as_collective(instruction):
            work = _with_given(work or Work(), given, origin.share)
        if work is None:
            return KernelCost()
        chip, seconds = self.cluster.hardware.chip, self.given_seconds(instruction)
        modelled, is_memory_bound = roofline(work, chip)
        if wrapped_collectives(instruction):
            if is_start(instruction) and not (work.flops or any(work.moved_bytes.values())):
                return KernelCost()
        elif seconds is not None:
            return KernelCost(seconds, replace(work, unknown=()), is_given=True)
        original = self.compiled_for
        if original and original.clock and not given and (cycles := estimated_cycles(instruction)):
            # Scaled by what the user's changes to the chip do to our own figure.
            scale = 1 if original is chip else modelled / (roofline(work, original)[0] or 1)
            return KernelCost(
                scale * cycles / original.clock, replace(work, unknown=()), is_memory_bound
            )
        return KernelCost(modelled, work, is_memory_bound)

    def plan(
        self, outer: Instruction, traffic: Traffic, size_bytes: int
    ) -> tuple[TransferPlan, float]:
        """Return the plan of a transfer, and the seconds that it takes alone."""
        modelled = self.cluster.seconds(traffic, size_bytes)
        if (seconds := self.given_seconds(outer, modelled)) is not None:
            return fixed_plan(traffic, seconds), seconds
        return self.cluster.plan(traffic, size_bytes), modelled

    def compute_seconds(self, instruction: Instruction) -> float:
        if instruction.opcode in CONTROL_FLOW and (given := self.given_seconds(instruction)):
            return given
        if instruction.opcode == "while":
            trips = uniform_trip_count(instruction, Scope(self.grid))
            return (1 if trips is None else trips) * sum(
                map(self._total_compute_seconds, instruction.called)
            )
        if instruction.opcode in CONTROL_FLOW:
            return max(map(self._total_compute_seconds, instruction.called))
        return 0 if is_background_copy(instruction) else self.cost(instruction).seconds

    def streamed_bytes(self, instruction: Instruction) -> int:
        cost = self.cost(instruction)
        if cost.work and cost.work.matmuls and cost.is_memory_bound:
            return cost.work.moved_bytes[HBM_SPACE]
        return 0

    def transfer(self, instruction: Instruction) -> TransferEstimate | None:
        if not is_start(instruction) or is_forced_synchronous(instruction):
            return None
        if is_background_copy(instruction):
            return TransferEstimate(
                self.cost(instruction).seconds, direction_of(instruction), is_gather=False
            )
        if not (collectives := collectives_in(instruction)):
            return None
        collective, modelled = collectives[0], sum(map(self._alone_seconds, collectives))
        given = self.given_seconds(instruction, modelled)
        seconds = modelled if given is None else given
        return TransferEstimate(
            seconds, traffic_of(collective, self.grid), collective.kind == "all-gather"
        )

    def rough_seconds(self, computation: Computation) -> float:
        """Add up its compute and its transfers, which tells which branch costs most."""
        inner = [c for i in computation.instructions if i.opcode in CONTROL_FLOW for c in i.called]
        collectives = filter(None, map(as_collective, computation.instructions))
        transfers = sum(self._alone_seconds(collective) for collective in collectives)
        return (
            self._total_compute_seconds(computation)
            + transfers
            + sum(map(self.rough_seconds, inner))
        )

    def _alone_seconds(self, collective: Collective) -> float:
        return self.cluster.seconds(traffic_of(collective, self.grid), collective.size_bytes)

    def _total_compute_seconds(self, computation: Computation) -> float:
        return sum(map(self.compute_seconds, computation.instructions))


def _with_given(work: Work, given: GivenCost, share: float) -> Work:
    if given.flops is not None:
        work = Work([Matmul("bf16", given.flops * share)], moved_bytes=work.moved_bytes)
    if given.bytes is not None:
        work = replace(work, moved_bytes={HBM_SPACE: round(given.bytes * share)})
    return replace(work, unknown=())
