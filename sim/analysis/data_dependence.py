"""The time that a step's data could add to it, which no module shows."""

from collections.abc import Iterator
from dataclasses import dataclass

from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.units import seconds_text
from hlosim.hlo.support.words import counted
from hlosim.sim.costs.gpu_kernels import collision_seconds
from hlosim.sim.costs.model import CostModel
from hlosim.sim.costs.work import Work
from hlosim.sim.engine.timeline import Timeline
from hlosim.sim.lowering.steps import PICOSECONDS

_LEAST_LISTED_SHARE = 0.01
_MOST_LISTED = 5
_COMMONEST_TOKEN = 0.05
"""About the share of natural text that its commonest token makes up."""


@dataclass(frozen=True)
class DataDependence:
    """A kernel that is costed for its best-case input, with the extra time of its worst case."""

    instruction: Instruction
    runs: int
    seconds: float
    extra_seconds: float
    """Like `seconds`, this is for one run."""
    colliding_share: float
    """The share of its indices that the step's range allows to be the same."""

    @property
    def allowed_seconds(self) -> float:
        return self.colliding_share * self.total_extra_seconds

    @property
    def total_extra_seconds(self) -> float:
        return self.runs * self.extra_seconds


def modelled_kernels(
    timeline: Timeline, scheduled: Module, costs: CostModel
) -> Iterator[tuple[Instruction, int, float, Work]]:
    """Yield a device's kernels whose time was not given, with their runs, seconds and work."""
    schedules = {each.name: each.instructions for each in scheduled.computations}
    for (stream, ref), runs in timeline.runs.items():
        if stream == "compute":
            instruction = schedules[ref.computation][ref.position]
            cost = costs.cost(instruction)
            if cost.work and not cost.is_given:
                yield instruction, runs.times, cost.seconds, cost.work


def data_dependences(
    timeline: Timeline, scheduled: Module, costs: CostModel, is_dump: bool
) -> list[DataDependence]:
    """Return a device's data-dependent kernels, those that could add the most time first.

    The dear collisions were timed in a dump from 2024, whose indices all collided. A dump may be of
    that kind, so its range allows for the worst. Other ranges allow for natural text.
    """
    if not (kernels := costs.cluster.hardware.chip.kernels):
        return []
    found = [
        DataDependence(instruction, runs, seconds, extra, 1 if is_dump else _COMMONEST_TOKEN)
        for instruction, runs, seconds, work in modelled_kernels(timeline, scheduled, costs)
        if (extra := collision_seconds(work, kernels))
    ]
    return sorted(found, key=lambda dependence: -dependence.total_extra_seconds)


def data_assumptions(dependences: list[DataDependence], timeline: Timeline) -> list[str]:
    """Name the kernels whose data could change the step noticeably."""
    least = _LEAST_LISTED_SHARE * timeline.end / PICOSECONDS
    noticeable = [each for each in dependences if each.total_extra_seconds >= least]
    lines = list(map(_assumption, noticeable[:_MOST_LISTED]))
    if rest := noticeable[_MOST_LISTED:]:
        extra = seconds_text(sum(dependence.total_extra_seconds for dependence in rest))
        lines.append(
            f"Colliding indices in {counted(len(rest), 'more scatter')} could add {extra}."
        )
    return lines


def _assumption(dependence: DataDependence) -> str:
    name, best = dependence.instruction.loaded_name, dependence.seconds
    repeats = f", in each of its {dependence.runs:,} runs" if dependence.runs > 1 else ""
    return Assumption(
        "data dependence",
        f"The time of `{name}` depends on data.",
        f"It is a scatter, and takes from {seconds_text(best)} if no indices collide, as is "
        f"assumed, to about {seconds_text(best + dependence.extra_seconds)} if all do, as "
        f"padding tokens can{repeats}. The step's range allows for "
        f"{dependence.colliding_share:.0%} of them.",
        override=f"--cost {name}=TIME",
    )
