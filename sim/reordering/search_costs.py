"""The search's times, read off the steps that the engine would run."""

from collections.abc import Sequence

from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.ops.collectives import collectives_in
from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.schedules.ordering.search.costs import KernelTime, TransferTime
from hlosim.sim.costs.model import CostModel
from hlosim.sim.engine.compute_stream import speed_loss
from hlosim.sim.lowering.program import lower
from hlosim.sim.lowering.steps import (
    PICOSECONDS,
    Choose,
    Communicate,
    Compute,
    Copy,
    Kernel,
    Repeat,
    Step,
)
from hlosim.sim.lowering.transfers import transfer_step
from hlosim.sim.reordering.perturbations import FAST_LINKS, FREE_OVERLAP, SLOW_LINKS, perturbed

_WEIGHTS = {SLOW_LINKS: 0.12, FAST_LINKS: 0.12, FREE_OVERLAP: 0.06}
"""The rest goes to the hardware as described. Noise averages out, so only the engine tries it."""


def transfer_time(step: Communicate, size_bytes: int, costs: CostModel) -> TransferTime:
    """Time a transfer like this one, of another size."""
    traffic = step.plan.traffic
    _, seconds = costs.plan(step.instruction, traffic, size_bytes)
    step = transfer_step(costs, step.key, step.instruction, traffic, size_bytes)
    memory, arithmetic = speed_loss([step], costs.cluster.hardware.interconnect)
    return TransferTime(
        seconds, memory / (1 - memory), arithmetic / (1 - arithmetic), step.kernel_drag
    )


class LoweredCosts:
    weights = (1 - sum(_WEIGHTS.values()), *_WEIGHTS.values())

    def __init__(self, module: Module, costs: CostModel) -> None:
        self._costs, self._others = costs, perturbed(costs)
        self._kernels: dict[Instruction, Kernel] = {}
        self._transfers: dict[Instruction, Communicate] = {}
        self._runs: dict[Computation, int] = {}
        self._read(lower(module, costs).steps, 1)

    def _read(self, steps: Sequence[Step], runs: int) -> None:
        for step in steps:
            if isinstance(step, Compute):
                for kernel in step.kernels:
                    self._kernels[kernel.instruction] = kernel
                    self._read([kernel.iteration] if kernel.iteration else [], runs)
            elif isinstance(step, Copy):
                self._kernels[step.kernel.instruction] = step.kernel
            elif isinstance(step, Communicate):
                self._transfers[step.instruction] = step
            elif isinstance(step, Repeat):
                count = runs * int(step.counts.max())
                self._runs[step.instruction.callee("body")] = count
                self._read(step.steps, count)
            elif isinstance(step, Choose):
                for branch in step.branches:
                    self._read(branch, runs)

    def kernel(self, instruction: Instruction) -> KernelTime:
        kernel = self._kernels.get(instruction)
        if instruction.opcode in CONTROL_FLOW and not (kernel and kernel.iteration):
            seconds = (
                0 if self.communicates(instruction) else self._costs.compute_seconds(instruction)
            )
            return KernelTime(seconds, 0, seconds)
        if not kernel:
            return KernelTime()
        parts = kernel.picoseconds, kernel.memory_bound, kernel.arithmetic_bound
        return KernelTime(*(part / PICOSECONDS for part in parts))

    def transfer(self, collective: Instruction, size_bytes: int) -> list[TransferTime]:
        if not (step := self._transfers.get(collective)):  # in a loop that never runs
            return [TransferTime(0, 0, 0, 0)] * len(self.weights)
        own, slow, fast = (
            transfer_time(step, size_bytes, costs)
            for costs in (self._costs, self._others[SLOW_LINKS], self._others[FAST_LINKS])
        )
        return [own, slow, fast, TransferTime(own.seconds, 0, 0, 0)]

    def is_given(self, collective: Instruction) -> bool:
        return self._costs.given_seconds(collective) is not None

    def communicates(self, instruction: Instruction) -> bool:
        if instruction.opcode in CONTROL_FLOW:
            inside = (inner for callee in instruction.called for inner in callee.instructions)
            return any(map(self.communicates, inside))
        return instruction in self._transfers or bool(collectives_in(instruction))

    def runs(self, computation: Computation) -> int:
        return self._runs.get(computation, 1)
