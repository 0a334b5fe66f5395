"""What an order gains over the compiler's, and whether that can be relied on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from hlosim.sim.reordering.orders import perturbed_seconds
from hlosim.sim.result import Result
from hlosim.sim.simulation import ScheduledStep, result_of
from hlosim.sim.verdicts import Judgement, bytes_sent, judge

SIMULATED_ONLY = (
    "Every gain is simulated, and no such order has run on several GPUs. What was checked is that "
    "the compiler obeys one."
)


@dataclass(frozen=True, eq=False)
class TimedOrder:
    """One order of a step, which the engine runs when a figure is asked for."""

    step: ScheduledStep

    @cached_property
    def result(self) -> Result:
        return replace(result_of(self.step), timelines=[], links=[])

    @cached_property
    def perturbed_seconds(self) -> dict[str, float]:
        return perturbed_seconds(self.step.module, self.step.costs)


@dataclass(frozen=True)
class OrderGain:
    judgement: Judgement
    """Its range holds hlosim's error for such a change, and each of the perturbed speed-ups."""
    perturbed_speedups: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        return self.judgement.to_dict() | {"perturbed_speedups": self.perturbed_speedups}


def gain_of(before: TimedOrder, after: TimedOrder) -> OrderGain:
    speedups = {
        label: before.perturbed_seconds[label] / seconds if seconds else 1
        for label, seconds in after.perturbed_seconds.items()
    }
    usual = judge(before.result, after.result)
    if usual.speedup > 1 and bytes_sent(after.result) >= bytes_sent(before.result):
        # Sending more gains nothing, so the gain is all overlap's, and no surer than any such gain.
        usual = judge(before.result, after.result, "overlap")
    ends = [*usual.speedup_range, *speedups.values()]
    widened = replace(usual, speedup_range=(min(ends), max(ends)))
    if widened.verdict != usual.verdict:
        label = min(speedups, key=lambda label: speedups[label] * (usual.speedup - 1))
        widened = replace(widened, doubt=f"the difference is undone with {label}")
    return OrderGain(widened, speedups)
