"""The time in which a device runs nothing: between launches, and while it waits for the host.

A time that was given or measured gets nothing added, and neither does a loop or a conditional that
holds such a time.
"""

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.sim.hardware.schema import Chip
from hlosim.sim.lowering.steps import Compute, Kernel, Step, all_steps, picoseconds


def after_round_trip(caller: Instruction, steps: list[Step], chip: Chip) -> list[Step]:
    """Prepend the wait in which the host reads a loop's condition or a branch's selector."""
    if not chip.host_round_trip or holds_given_times(steps):
        return steps
    return _after_waiting(caller, chip.host_round_trip, steps)


def dispatched(root: Instruction, steps: list[Step], chip: Chip) -> list[Step]:
    """Start a whole step after its dispatch. Its first kernel has no gap, as it follows none."""
    if steps and isinstance(steps[0], Compute):
        (first, *others), gap = steps[0].kernels, picoseconds(chip.launch_gap)
        if gap and first.idle and first.instruction.opcode not in CONTROL_FLOW:
            steps = [Compute.of([first.after_idling(-gap), *others]), *steps[1:]]
    return _after_waiting(root, chip.dispatch, steps)


def holds_given_times(steps: list[Step]) -> bool:
    runs = (step for step in all_steps(steps) if isinstance(step, Compute))
    return any(kernel.is_given for run in runs for kernel in run.kernels)


def _after_waiting(instruction: Instruction, seconds: float, steps: list[Step]) -> list[Step]:
    wait = Kernel(instruction, 0).after_idling(picoseconds(seconds))
    return [Compute.of([wait]), *steps] if seconds else steps
