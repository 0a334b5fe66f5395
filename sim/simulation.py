"""From a module and hardware to a result: verify, place, schedule, lower, fold and run."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from hlosim.hlo.analysis.stage import require_partitioned
from hlosim.hlo.collectives import collectives_of
from hlosim.hlo.errors import SettingError, located
from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.verifier import verify
from hlosim.schedules.liveness import Liveness
from hlosim.schedules.scheduling import ScheduleName, Target, resolve_schedule, schedule
from hlosim.sim import assumptions as assume
from hlosim.sim.costs import CostModel, traffic_of
from hlosim.sim.deadlocks import raise_if_stuck
from hlosim.sim.engine import Engine
from hlosim.sim.folding import fold
from hlosim.sim.hardware import Hardware
from hlosim.sim.lowering import lower
from hlosim.sim.memory import memory_of
from hlosim.sim.network.sizing import build_cluster, cluster_label
from hlosim.sim.network.traffic import Traffic
from hlosim.sim.overrides import Overrides
from hlosim.sim.profiles import read_profile
from hlosim.sim.program import PICOSECONDS
from hlosim.sim.result import CollectiveTotals, Result, fit_of
from hlosim.sim.timeline import Timeline
from hlosim.sim.uncertainty import memory_range, step_range


@dataclass(frozen=True)
class Options:
    schedule: ScheduleName = "auto"
    max_prefetch: int = 1
    overrides: Overrides = field(default_factory=Overrides)
    profile: Path | None = None
    compiler_cycles: bool | None = None
    folding: bool = True
    fast_forward: bool = True


def simulate(module: Module, hardware: Hardware | None, options: Options) -> Result:
    with located(module.source):
        assumptions: list[str] = []
        require_partitioned(module)
        verify(module)
        options.overrides.check(module)
        name = resolve_schedule(options.schedule, module)
        hardware = hardware or assume.default_hardware(module, assumptions)
        assumptions += assume.schedule_assumptions(module, name, options.max_prefetch)
        costs, chip = cost_model(module, hardware, options, assumptions), hardware.chip
        cluster, grid = costs.cluster, costs.grid

        def may_fuse(instruction: Instruction) -> bool:
            return options.overrides.cost_of(instruction) is None

        target = Target(grid, costs, chip.usable_bytes, chip.kind == "tpu", chip.vmem, may_fuse)
        scheduled = schedule(module, name, target, options.max_prefetch)
        liveness = Liveness(scheduled)
        program = lower(scheduled, replace(costs))  # afresh, since scheduling edits instructions
        folding = fold(program.steps, grid.devices, cluster.link_bytes_per_second, options.folding)
        engine = Engine(folding, hardware.interconnect, options.fast_forward)
        engine.run(program.steps)
        raise_if_stuck(engine)

    timelines = sorted((d.timeline for d in engine.devices), key=lambda t: (-t.end, -t.compute))
    slowest, peak, is_estimate = timelines[0], liveness.peak_bytes, not module.is_scheduled
    compute, exposed = slowest.compute / PICOSECONDS, slowest.exposed / PICOSECONDS
    return Result(
        module=module.name,
        hardware=cluster_label(cluster),
        schedule=name,
        devices=grid.devices,
        step_seconds=slowest.end / PICOSECONDS,
        step_seconds_range=step_range(compute, exposed, hardware, is_estimate),
        compute_seconds=compute,
        overlap_slowdown_seconds=slowest.slowdown / PICOSECONDS,
        exposed_communication_seconds=exposed,
        peak_memory_bytes=peak,
        peak_memory_bytes_range=memory_range(peak, liveness.argument_bytes, is_estimate),
        argument_bytes=liveness.argument_bytes,
        memory_capacity_bytes=chip.memory,
        usable_memory_bytes=chip.usable_bytes,
        fit=fit_of(peak, chip),
        flops=slowest.flops,
        collectives=_collective_totals(slowest),
        memory=memory_of(liveness),
        assumptions=[*scheduled.notes, *assumptions, *program.guesses],
        timelines=timelines,
    )


def cost_model(
    module: Module, hardware: Hardware, options: Options, assumptions: list[str]
) -> CostModel:
    grid = assume.choose_grid(module, hardware, assumptions)
    traffic: Counter[Traffic] = Counter()
    for each in collectives_of(module):
        traffic[traffic_of(each, grid)] += each.size_bytes
    cluster = build_cluster(hardware, grid, traffic)
    assumptions += assume.cluster_assumptions(cluster, module)
    uses_cycles = assume.trusts_compiler_cycles(
        module, hardware, options.compiler_cycles, assumptions
    )
    measured = {}
    if options.profile:
        if not module.is_scheduled:
            raise SettingError(
                "a profile times a finished module. Use the after_optimizations dump."
            )
        measured = read_profile(options.profile, module)
        assumptions.append(
            f"{len(measured)} instruction(s) take their times from {options.profile.name}."
        )
    if given := options.overrides.costs:
        assumptions.append(f"The cost of {', '.join(f'`{name}`' for name in given)} is as given.")
    return CostModel(cluster, grid, options.overrides, measured, uses_cycles)


def _collective_totals(timeline: Timeline) -> dict[str, CollectiveTotals]:
    return {
        kind: CollectiveTotals(
            totals.count,
            totals.size_bytes,
            totals.busy / PICOSECONDS,
            totals.exposed / PICOSECONDS,
            sorted(totals.algorithms),
        )
        for kind, totals in sorted(timeline.collectives.items())
    }
