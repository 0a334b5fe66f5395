"""Chooses the matmul rate for a step: a short one is a burst, and power limits a long one."""

from collections.abc import Iterator

from hlosim.hlo.analysis.trip_counts import execution_counts
from hlosim.hlo.ir import Computation, Module
from hlosim.hlo.ops.groups import Grid
from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.units import seconds_text
from hlosim.sim.costs.library_calls import library_matmul
from hlosim.sim.costs.matmul_times import matmul_seconds
from hlosim.sim.costs.matmuls import Matmul, matmul_of
from hlosim.sim.hardware.schema import Hardware


def at_rate_for(module: Module, grid: Grid, hardware: Hardware, assumptions: list[str]) -> Hardware:
    """Return the hardware with the mean `matmul_efficiency` of one step of this module.

    The first `burst` seconds of matmuls run at the burst rate and the rest at the sustained one, so
    a step's time is continuous in its work, and more work never takes less time.
    """
    chip = hardware.chip
    burst, sustained = chip.matmul_efficiency, chip.long_run_efficiency
    if sustained == burst:
        return hardware
    seconds = sum(
        count * matmul_seconds(matmul, chip)
        for computation, count in execution_counts(module, grid).items()
        for matmul in _matmuls_in(computation)
        if not matmul.is_attention  # timed alone, it does not slow down as it goes on
    )
    if seconds <= chip.burst:
        if seconds:
            assumptions.append(
                Assumption(
                    "matmul rates",
                    f"Matmuls run at their burst rate, up to {burst:.0%} of the peak, since the "
                    f"step has under {seconds_text(chip.burst)} of them.",
                    f"Steps that run back to back may fall to {sustained:.0%}.",
                    override="chip.burst",
                )
            )
        return hardware
    assumptions.append(
        Assumption(
            "matmul rates",
            f"Matmuls run at their sustained rate, up to {sustained:.0%} of the peak, after a "
            f"burst of {seconds_text(chip.burst)} at {burst:.0%}.",
            override="chip.sustained_matmul_efficiency",
        )
    )
    mean = seconds / (chip.burst / burst + (seconds - chip.burst) / sustained)
    return hardware.model_copy(update={"chip": chip.model_copy(update={"matmul_efficiency": mean})})


def _matmuls_in(computation: Computation) -> Iterator[Matmul]:
    for each in computation.instructions:
        if each.opcode == "fusion":
            yield from _matmuls_in(each.called[0])
        elif matmul := library_matmul(each) if each.opcode == "custom-call" else matmul_of(each):
            yield matmul
