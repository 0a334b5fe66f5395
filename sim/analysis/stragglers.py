"""Finds the slow chip or bad link that costs most, by trying each alone on healthy hardware."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from hlosim.hlo.support.units import seconds_text
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.lowering.steps import PICOSECONDS
from hlosim.sim.network.cluster import Cluster
from hlosim.sim.network.faults import Faults
from hlosim.sim.network.traffic import TransferPlan

_MOST_SUSPECTS = 8
_ROUNDING = 1e-9
"""Two runs that differ by less than this share differ only in how picoseconds were rounded."""


@dataclass(frozen=True)
class Straggler:
    """The fault that adds most to the step when it is the only one."""

    name: str
    device: int
    speed: float
    cost_seconds: float
    """What it alone adds to the step."""
    all_faults_cost_seconds: float


@dataclass(frozen=True)
class _Suspect:
    name: str
    device: int
    speed: float
    fault: Mapping[str, object]
    """The fields that give healthy hardware this fault alone."""


def find_straggler(
    cluster: Cluster,
    step_picoseconds: int,
    step_on: Callable[[Hardware], int],
    plans_on: Callable[[Hardware], Iterable[TransferPlan]],
) -> tuple[Straggler | None, list[str]]:
    """Return the straggler of a step, if it has one, and what the search had to leave out.

    `step_on` gives the picoseconds of the same schedule on other hardware, and `plans_on` the
    plans of its transfers there.
    """
    hardware = cluster.hardware
    if not (faults := len(hardware.slow_chips) + len(hardware.bad_links)):
        return None, []
    no_jitter = hardware.model_copy(update={"jitter": None})
    healthy = no_jitter.model_copy(update={"slow_chips": {}, "bad_links": ()})
    baseline = step_on(healthy)
    together = (step_on(no_jitter) if hardware.jitter else step_picoseconds) - baseline

    def cost(suspect: _Suspect) -> int:
        return (
            together
            if faults == 1
            else step_on(healthy.model_copy(update=suspect.fault)) - baseline
        )

    suspects, assumptions = _suspects(cluster, plans_on(healthy)), []
    costs = [(cost(each), each) for each in suspects[:_MOST_SUSPECTS]]
    if len(suspects) > len(costs):
        assumptions.append(
            f"Of {len(suspects)} faults that could be the straggler, only {len(costs)} were "
            "tried: the slowest chips and links. Another may cost more."
        )
    most, worst = max(costs, key=lambda each: each[0], default=(0, None))
    if worst and most > baseline * _ROUNDING:
        seconds = most / PICOSECONDS, together / PICOSECONDS
        return Straggler(worst.name, worst.device, worst.speed, *seconds), assumptions
    if together > baseline * _ROUNDING:
        assumptions.append(
            f"No straggler is named: the faults cost {seconds_text(together / PICOSECONDS)} "
            "together, but none that was tried costs anything alone."
        )
    return None, assumptions


def _suspects(cluster: Cluster, healthy_plans: Iterable[TransferPlan]) -> list[_Suspect]:
    """Interleave slow chips and bad links, each slowest first, as their speeds do not compare."""
    hardware = cluster.hardware
    faults = Faults(cluster.wiring, cluster.placement, hardware.bad_links)
    is_used = np.zeros(len(faults.widths), bool)
    for plan in healthy_plans:
        for phase in plan.phases:
            is_used[phase.loads.link] = True
    chips = [
        _Suspect(f"device {device}", device, speed, {"slow_chips": {device: speed}})
        for device, speed in hardware.slow_chips.items()
    ]
    links = [
        _Suspect(str(link), link.devices[0], link.speed, {"bad_links": (link,)})
        for link in hardware.bad_links
        if is_used[faults.links_of(link)].any()
    ]
    ranked = (sorted(kind, key=lambda suspect: suspect.speed) for kind in (chips, links))
    return [each for pair in zip_longest(*ranked) for each in pair if each and each.speed < 1]
