"""Runs a schedule on the engine: once, or as often as jitter and stragglers need."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hlosim.hlo.errors import SettingError
from hlosim.hlo.ir import Module
from hlosim.sim.costs import CostModel
from hlosim.sim.deadlocks import raise_if_stuck
from hlosim.sim.engine import Engine, Pace
from hlosim.sim.folding import fold
from hlosim.sim.hardware import Hardware
from hlosim.sim.lowering import lower
from hlosim.sim.network.traffic import Floats
from hlosim.sim.program import PICOSECONDS, Choose, Repeat, Step
from hlosim.sim.result import Straggler
from hlosim.sim.timeline import Timeline

MAX_JITTERED_STEPS = 200_000_000
_MOST_SUSPECTS = 8


@dataclass(frozen=True)
class Execution:
    timelines: list[Timeline]
    """The slowest first."""
    guesses: list[str]
    percentiles: dict[str, float] | None
    straggler: Straggler | None


@dataclass(frozen=True)
class Runner:
    scheduled: Module
    costs: CostModel
    folding: bool
    fast_forward: bool

    def execute(self) -> Execution:
        """With jitter, the timelines are those of the median run."""
        hardware = self.costs.cluster.hardware
        runs, guesses = self._runs(hardware)
        percentiles = None
        if hardware.jitter:
            ends = [each[0].end / PICOSECONDS for each in runs]
            percentiles = {
                f"p{p}": float(np.percentile(ends, p, method="lower")) for p in (10, 50, 90, 99)
            }
        return Execution(
            runs[(len(runs) - 1) // 2], guesses, percentiles, self._straggler(hardware)
        )

    def _runs(self, hardware: Hardware) -> tuple[list[list[Timeline]], list[str]]:
        cluster, devices, jitter = (
            self.costs.cluster.with_links_of(hardware),
            self.costs.grid.devices,
            hardware.jitter,
        )
        program = lower(self.scheduled, self.costs.on(cluster))
        speeds = _speeds(hardware, devices)
        if jitter and jitter.runs * devices * _length(program.steps) > MAX_JITTERED_STEPS:
            raise SettingError(
                f"jitter has to follow every device through every iteration, which is over "
                f"{MAX_JITTERED_STEPS:,} steps here. Lower `jitter.runs`, "
                "or cap the loops with --trip-count."
            )
        folding = fold(
            program.steps, speeds, cluster.link_bytes_per_second, self.folding and not jitter
        )
        runs = []
        for run in range(jitter.runs if jitter else 1):
            pace = Pace(speeds, jitter.sigma, (jitter.seed, run)) if jitter else Pace(speeds)
            engine = Engine(folding, hardware.interconnect, pace, self.fast_forward and not jitter)
            engine.run(program.steps)
            raise_if_stuck(engine)
            runs.append(
                sorted((d.timeline for d in engine.devices), key=lambda t: (-t.end, -t.compute))
            )
        return sorted(runs, key=lambda timelines: timelines[0].end), list(program.guesses)

    def _straggler(self, hardware: Hardware) -> Straggler | None:
        """The fault that costs most on its own, against the same schedule on sound hardware."""
        sound = hardware.model_copy(update={"slow_chips": {}, "bad_links": (), "jitter": None})
        suspects = [
            (
                speed,
                device,
                f"device {device}",
                sound.model_copy(update={"slow_chips": {device: speed}}),
            )
            for device, speed in hardware.slow_chips.items()
        ] + [
            (
                link.speed,
                link.devices[0],
                str(link),
                sound.model_copy(update={"bad_links": (link,)}),
            )
            for link in hardware.bad_links
        ]
        if not suspects:
            return None

        def seconds(variant: Hardware) -> float:
            return self._runs(variant)[0][0][0].end / PICOSECONDS

        slowest = sorted(suspects, key=lambda each: each[0])[:_MOST_SUSPECTS]
        alone, (speed, device, name, _) = max(
            ((seconds(each[3]), each) for each in slowest), key=lambda x: x[0]
        )
        together = (
            alone if len(suspects) == 1 else seconds(hardware.model_copy(update={"jitter": None}))
        )
        even = seconds(sound)
        return Straggler(name, device, speed, alone - even, together - even)


def _speeds(hardware: Hardware, devices: int) -> Floats:
    if (highest := max(hardware.slow_chips, default=0)) >= devices:
        raise SettingError(
            f"`slow_chips` names device {highest}, but the module has 0 to {devices - 1}."
        )
    speeds = np.ones(devices)
    speeds[list(hardware.slow_chips)] = list(hardware.slow_chips.values())
    return speeds


def _length(steps: Sequence[Step]) -> int:
    def length(step: Step) -> int:
        if isinstance(step, Repeat):
            return int(step.counts.max()) * _length(step.steps)
        return max(map(_length, step.branches)) if isinstance(step, Choose) else 1

    return sum(map(length, steps))
