"""Runs a schedule on the engine: once, or as often as jitter and stragglers need."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from hlosim.hlo.errors import SettingError
from hlosim.hlo.ir import Module
from hlosim.hlo.units import seconds_text
from hlosim.sim.analysis.critical_path import CriticalPath, critical_path
from hlosim.sim.analysis.link_use import LinkUse, link_use
from hlosim.sim.costs.model import CostModel
from hlosim.sim.engine.chains import Chain
from hlosim.sim.engine.core import Engine, Pace
from hlosim.sim.engine.deadlocks import crossed_channels, raise_if_stuck
from hlosim.sim.engine.folding import Folding, fold
from hlosim.sim.engine.timeline import Timeline
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.lowering.program import Program, lower
from hlosim.sim.lowering.steps import PICOSECONDS, Choose, Communicate, Repeat, Step, all_steps
from hlosim.sim.network.faults import Faults
from hlosim.sim.network.traffic import Floats
from hlosim.sim.result import Straggler

MAX_JITTERED_STEPS = 10_000_000
_STEPS_PER_MINUTE = 6_000_000
_MOST_SUSPECTS = 8
_ROUNDING = 1e-9
"""Two runs that differ by less than this share differ only in how picoseconds were rounded."""


@dataclass(frozen=True)
class _Suspect:
    name: str
    device: int
    speed: float
    fault: Mapping[str, object]
    """The fields that give sound hardware this fault alone."""


@dataclass(frozen=True)
class _Run:
    timelines: list[Timeline]
    """The slowest first."""
    chain: Chain
    """The slowest's."""

    @property
    def end(self) -> int:
        return self.timelines[0].end


@dataclass(frozen=True)
class Execution:
    timelines: list[Timeline]
    """The slowest first."""
    guesses: list[str]
    percentiles: dict[str, float] | None
    straggler: Straggler | None
    links: list[LinkUse]
    critical_path: CriticalPath


@dataclass(frozen=True)
class Runner:
    scheduled: Module
    costs: CostModel
    folding: bool
    fast_forward: bool

    def execute(self) -> Execution:
        """With jitter, the timelines are those of the median run."""
        hardware = self.costs.cluster.hardware
        program = self._lowered(hardware)
        runs, folding, crossed = self._runs(hardware, program)
        guesses = [*program.guesses, *crossed]
        percentiles = None
        if hardware.jitter:
            ends = [each.end / PICOSECONDS for each in runs]
            percentiles = {
                f"p{p}": float(np.percentile(ends, p, method="inverted_cdf"))
                for p in (10, 50, 90, 99)
            }
            if len(ends) < 100:
                guesses.append(
                    f"With {len(ends)} run(s) of jitter, p99 is only the slowest of them, and "
                    "likely too low. Set `jitter.runs` to 100 or more."
                )
        median = runs[(len(runs) - 1) // 2]
        straggler = self._straggler(hardware, program, median.end, guesses)
        links = link_use(self.costs.cluster, folding, median.timelines)
        return Execution(
            median.timelines, guesses, percentiles, straggler, links, critical_path(median.chain)
        )

    def _lowered(self, hardware: Hardware) -> Program:
        return lower(self.scheduled, self.costs.on(self.costs.cluster.with_links_of(hardware)))

    def _runs(self, hardware: Hardware, program: Program) -> tuple[list[_Run], Folding, list[str]]:
        """The quickest first, and what the engine had to assume."""
        cluster = self.costs.cluster.with_links_of(hardware)
        devices, jitter = self.costs.grid.devices, hardware.jitter
        speeds = _speeds(hardware, devices)
        if jitter:
            _check_effort(jitter.runs, devices * _length(program.steps))
        folding = fold(
            program.steps, speeds, cluster.link_bytes_per_second, self.folding and not jitter
        )
        runs = []
        for run in range(jitter.runs if jitter else 1):
            pace = Pace(speeds, jitter.sigma, (jitter.seed, run)) if jitter else Pace(speeds)
            engine = Engine(folding, hardware.interconnect, pace, self.fast_forward and not jitter)
            engine.run(program.steps)
            raise_if_stuck(engine)
            ranked = sorted(engine.devices, key=lambda d: (-d.timeline.end, -d.timeline.compute))
            runs.append(_Run([device.timeline for device in ranked], ranked[0].chain))
        return (
            sorted(runs, key=lambda each: each.end),
            folding,
            crossed_channels(engine),
        )

    def _end(self, hardware: Hardware, program: Program) -> int:
        runs, *_ = self._runs(hardware, program)
        return runs[0].end

    def _straggler(
        self, hardware: Hardware, program: Program, end: int, assumptions: list[str]
    ) -> Straggler | None:
        """The fault that costs most on its own, against the same schedule on sound hardware."""
        if not hardware.slow_chips and not hardware.bad_links:
            return None
        steady = hardware.model_copy(update={"jitter": None})
        sound = steady.model_copy(update={"slow_chips": {}, "bad_links": ()})
        sound_program = self._lowered(sound) if hardware.bad_links else program
        together = self._end(steady, program) if hardware.jitter else end
        even = self._end(sound, sound_program)

        def cost(suspect: _Suspect) -> int:
            if len(hardware.slow_chips) + len(hardware.bad_links) == 1:
                return together - even
            alone = sound.model_copy(update=suspect.fault)
            own_program = self._lowered(alone) if alone.bad_links else sound_program
            return self._end(alone, own_program) - even

        suspects = self._suspects(hardware, sound_program)
        costs = [(cost(each), each) for each in suspects[:_MOST_SUSPECTS]]
        if len(suspects) > len(costs):
            assumptions.append(
                f"Of {len(suspects)} faults that could be the straggler, only {len(costs)} were "
                "tried: the slowest chips and links. Another may cost more."
            )
        most, worst = max(costs, key=lambda each: each[0], default=(0, None))
        if worst and most > even * _ROUNDING:
            seconds = most / PICOSECONDS, (together - even) / PICOSECONDS
            return Straggler(worst.name, worst.device, worst.speed, *seconds)
        if together - even > even * _ROUNDING:
            assumptions.append(
                "No straggler is named: the faults cost "
                f"{seconds_text((together - even) / PICOSECONDS)} together, but none that was "
                "tried costs anything alone."
            )
        return None

    def _suspects(self, hardware: Hardware, sound_program: Program) -> list[_Suspect]:
        """Chips and links in turn, each slowest first: their speeds do not compare."""
        cluster = self.costs.cluster
        faults = Faults(cluster.wiring, cluster.placement, hardware.bad_links)
        is_used = np.zeros(len(faults.widths), bool)
        for plan in {s.plan for s in all_steps(sound_program.steps) if isinstance(s, Communicate)}:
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
        ranked = (sorted(kind, key=lambda each: each.speed) for kind in (chips, links))
        return [each for pair in zip_longest(*ranked) for each in pair if each and each.speed < 1]


def _speeds(hardware: Hardware, devices: int) -> Floats:
    if (highest := max(hardware.slow_chips, default=0)) >= devices:
        raise SettingError(
            f"`slow_chips` names device {highest}, but the module has 0 to {devices - 1}."
        )
    speeds = np.ones(devices)
    speeds[list(hardware.slow_chips)] = list(hardware.slow_chips.values())
    return speeds


def _check_effort(runs: int, steps_per_run: int) -> None:
    if (steps := runs * steps_per_run) <= MAX_JITTERED_STEPS:
        return
    fewer = MAX_JITTERED_STEPS // steps_per_run
    raise SettingError(
        f"jitter has to follow every device through every iteration, which is {steps:,} steps "
        f"here, or about {round(steps / _STEPS_PER_MINUTE):,} minutes. The limit is "
        f"{MAX_JITTERED_STEPS:,}. Lower `jitter.runs`{f' to {fewer}' if fewer else ''}, "
        f"{'or' if fewer else 'and'} cap the loops with --trip-count."
    )


def _length(steps: Sequence[Step]) -> int:
    def length(step: Step) -> int:
        if isinstance(step, Repeat):
            return int(step.counts.max()) * _length(step.steps)
        return max(map(_length, step.branches)) if isinstance(step, Choose) else 1

    return sum(map(length, steps))
