"""Runs a schedule on the engine: once, or as often as jitter and stragglers need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hlosim.hlo.ir import Module
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.words import counted
from hlosim.sim.analysis.critical_path import CriticalPath, critical_path
from hlosim.sim.analysis.link_use import LinkUse, link_use
from hlosim.sim.analysis.stragglers import Straggler, find_straggler
from hlosim.sim.costs.model import CostModel
from hlosim.sim.engine.clock import Clock
from hlosim.sim.engine.core import Engine
from hlosim.sim.engine.deadlocks import channel_id_warnings, raise_if_stuck
from hlosim.sim.engine.fast_forward import fewest_simulated, skip_repeats
from hlosim.sim.engine.folding import Folding, fold
from hlosim.sim.engine.pace import Pace
from hlosim.sim.engine.recorder import Recorder, recorders_for, slowest_first, timelines_of
from hlosim.sim.engine.refolding import share_uniform_regions
from hlosim.sim.engine.timeline import Timeline, instruction_refs
from hlosim.sim.hardware.schema import BadLink, Hardware
from hlosim.sim.lowering.program import StepList, lower
from hlosim.sim.lowering.steps import PICOSECONDS, Choose, Repeat, Step, plans_of
from hlosim.sim.network.traffic import Floats

MAX_STEPS = 10_000_000
"""The most steps that the engine simulates one by one."""
_STEPS_PER_MINUTE = 6_000_000


@dataclass(frozen=True)
class Execution:
    """What running a schedule showed. With jitter, it describes the median run."""

    timelines: list[Timeline]
    """There is one for each class of devices, the slowest first."""
    guesses: list[str]
    percentiles: dict[str, float] | None
    straggler: Straggler | None
    links: list[LinkUse]
    critical_path: CriticalPath


def execute(scheduled: Module, costs: CostModel, folding: bool, fast_forward: bool) -> Execution:
    """Simulate one step of a scheduled module on the cost model's cluster."""
    cluster, step = costs.cluster, _StepSimulator(scheduled, costs, folding, fast_forward)
    runs = step.runs_on(cluster.hardware)
    median = runs[(len(runs) - 1) // 2]
    guesses = [*step.program_on(cluster.hardware).guesses, *median.warnings]
    if cluster.hardware.jitter and len(runs) < 100:
        guesses.append(
            f"With {counted(len(runs), 'run')} of jitter, p99 is only the slowest of them, and "
            "likely too low. Set `jitter.runs` to 100 or more."
        )
    straggler, left_out = find_straggler(
        cluster,
        median.end,
        step_on=lambda hardware: step.runs_on(hardware)[0].end,
        plans_on=lambda hardware: plans_of(step.program_on(hardware).steps),
    )
    timelines = timelines_of(median.recorders, step.refs, scheduled)
    return Execution(
        timelines,
        [*guesses, *left_out],
        _percentiles(runs) if cluster.hardware.jitter else None,
        straggler,
        link_use(cluster, median.folding, timelines),
        critical_path(median.recorders[0].chain),
    )


@dataclass(frozen=True)
class _EngineRun:
    """One run of the engine."""

    recorders: list[Recorder]
    """There is one for each class of devices, the slowest first."""
    folding: Folding
    warnings: list[str]

    @property
    def end(self) -> int:
        return self.recorders[0].timeline.end


class _StepSimulator:
    """Simulates one schedule on the cost model's cluster, with any faults and jitter."""

    def __init__(
        self, scheduled: Module, costs: CostModel, folding: bool, fast_forward: bool
    ) -> None:
        self._scheduled, self._costs = scheduled, costs
        self._folds, self._fast_forwards = folding, fast_forward
        self._programs: dict[tuple[BadLink, ...], StepList] = {}
        self.refs = instruction_refs(scheduled)

    def program_on(self, hardware: Hardware) -> StepList:
        """Lower the schedule, once for each set of bad links, since those change the routes."""
        if hardware.bad_links not in self._programs:
            costs = self._costs.on(self._costs.cluster.with_links_of(hardware))
            self._programs[hardware.bad_links] = lower(self._scheduled, costs)
        return self._programs[hardware.bad_links]

    def runs_on(self, hardware: Hardware) -> list[_EngineRun]:
        """Run the step once, or as often as jitter asks, and return the quickest run first."""
        steps, jitter = self.program_on(hardware).steps, hardware.jitter
        speeds = _speeds(hardware, self._costs.grid.devices)
        paces = [Pace(speeds)]
        if jitter:
            _check_jitter(jitter.runs, len(speeds) * _length(steps))
            paces = [Pace(speeds, jitter.sigma, (jitter.seed, run)) for run in range(jitter.runs)]
        else:
            _check_length(steps, self._fast_forwards)
        links = self._costs.cluster.with_links_of(hardware).link_bytes_per_second
        folds = self._folds and not jitter
        folding = fold(steps, speeds, links, folds)
        runs = []
        for pace in paces:
            build = partial(self._engine, hardware, pace)
            engine = build(steps, folding)
            if folds:
                share_uniform_regions(engine, steps, lambda part: fold(part, speeds, links), build)
            runs.append(_run(engine, steps))
        return sorted(runs, key=lambda each: each.end)

    def _engine(
        self, hardware: Hardware, pace: Pace, steps: Sequence[Step], folding: Folding
    ) -> Engine:
        clock = Clock()
        recorders = recorders_for(clock, folding, pace.speeds, self.refs)
        engine = Engine(clock, folding, hardware.interconnect, pace, recorders)
        if self._fast_forwards and not hardware.jitter:
            skip_repeats(engine, steps)
        return engine


def _run(engine: Engine, steps: Sequence[Step]) -> _EngineRun:
    engine.run(steps)
    raise_if_stuck(engine)
    slowest, *others = slowest_first([device.recorder for device in engine.devices])
    for each in others:
        each.chain = None  # chains are long, and only the slowest's is read
    return _EngineRun([slowest, *others], engine.folding, channel_id_warnings(engine))


def _percentiles(runs: Sequence[_EngineRun]) -> dict[str, float]:
    ends = [run.end / PICOSECONDS for run in runs]
    return {f"p{p}": float(np.percentile(ends, p, method="inverted_cdf")) for p in (10, 50, 90, 99)}


def _speeds(hardware: Hardware, devices: int) -> Floats:
    if (highest := max(hardware.slow_chips, default=0)) >= devices:
        raise SettingError(
            f"`slow_chips` names device {highest}, but the module has 0 to {devices - 1}."
        )
    speeds = np.ones(devices)
    speeds[list(hardware.slow_chips)] = list(hardware.slow_chips.values())
    return speeds


def _check_length(steps: Sequence[Step], fast_forwards: bool) -> None:
    if (length := _length(steps, fewest_simulated if fast_forwards else int)) <= MAX_STEPS:
        return
    cause = "with loops nested this deeply" if fast_forwards else "without fast-forward"
    cure = "Cap" if fast_forwards else "Turn it on, or cap"
    raise SettingError(
        f"{cause}, a device has {length:,} steps to follow one by one. The limit is "
        f"{MAX_STEPS:,}. {cure} the loops with --trip-count."
    )


def _check_jitter(runs: int, steps_per_run: int) -> None:
    if (steps := runs * steps_per_run) <= MAX_STEPS:
        return
    fewer = MAX_STEPS // steps_per_run
    raise SettingError(
        f"jitter has to follow every device through every iteration, which is {steps:,} steps "
        f"here, or about {round(steps / _STEPS_PER_MINUTE):,} minutes. The limit is "
        f"{MAX_STEPS:,}. Lower `jitter.runs`{f' to {fewer}' if fewer else ''}, "
        f"{'or' if fewer else 'and'} cap the loops with --trip-count."
    )


def _length(steps: Sequence[Step], simulated: Callable[[int], int] = int) -> int:
    """Count the busiest device's steps, given how many of a loop's iterations are simulated."""

    def length(step: Step) -> int:
        if isinstance(step, Repeat):
            return simulated(int(step.counts.max())) * _length(step.steps, simulated)
        if isinstance(step, Choose):
            return max(_length(branch, simulated) for branch in step.branches)
        return 1

    return sum(map(length, steps))
