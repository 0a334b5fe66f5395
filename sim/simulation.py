"""From a module and hardware to a result: verify, place, schedule, lower, fold and run."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from hlosim.hlo.editing.side_calls import with_side_calls_in_line
from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.ir.marks import has_experts, is_eager, is_generated, model_flops, tokens_per_step
from hlosim.hlo.ops.collectives import collectives_of
from hlosim.hlo.ops.verifier import verify
from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.errors import located
from hlosim.hlo.support.gc import collector_paused
from hlosim.hlo.support.words import counted
from hlosim.hlo.text.stage import require_partitioned
from hlosim.schedules.flags import Flags, FlagValue
from hlosim.schedules.memory.assignment import Assignment
from hlosim.schedules.ordering.base import ScheduleName
from hlosim.schedules.scheduling import Scheduler, backend_for, make_scheduler
from hlosim.schedules.shared_kernels import SharedKernels
from hlosim.schedules.target import Target
from hlosim.sim import assumptions as assume
from hlosim.sim.analysis.breakdown import Peaks, compute_breakdown
from hlosim.sim.analysis.bubble import bubble_seconds
from hlosim.sim.analysis.cost_uncertainty import cost_uncertainty
from hlosim.sim.analysis.data_dependence import data_assumptions, data_dependences
from hlosim.sim.analysis.exposure import exposed_collectives, exposed_seconds_by_cause
from hlosim.sim.analysis.memory import memory_of
from hlosim.sim.analysis.memory_curve import with_memory
from hlosim.sim.analysis.uncertainty import memory_range, step_range
from hlosim.sim.analysis.utilisation import mfu
from hlosim.sim.costs.model import CostModel, traffic_of
from hlosim.sim.costs.overrides import Overrides
from hlosim.sim.costs.sustained import at_rate_for
from hlosim.sim.engine.timeline import Timeline
from hlosim.sim.execution import execute
from hlosim.sim.hardware.runtime import with_runtime_streams
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.hardware.time_scale import at_time_scale
from hlosim.sim.lowering.steps import PICOSECONDS
from hlosim.sim.network.sizing import build_cluster, cluster_label
from hlosim.sim.network.traffic import Traffic
from hlosim.sim.result import CollectiveTotals, Compiler, Result, fit_of


@dataclass(frozen=True)
class Options:
    """How to simulate. `scenarios.settings.options` says what each field means to a user."""

    schedule: ScheduleName = "auto"
    max_prefetch: int | None = None
    overrides: Overrides = field(default_factory=Overrides)
    measured_seconds: Mapping[str, float] = field(default_factory=dict)
    compiler_cycles: bool | None = None
    folding: bool = True
    fast_forward: bool = True
    compiler: Literal["estimate", "xla"] | None = None
    """With `xla`, the module that is simulated is the one that the real compiler finished."""
    flags: Mapping[str, FlagValue] = field(default_factory=dict)


@dataclass(frozen=True)
class ScheduledStep:
    """A module that is ready for the engine, with all that was decided on the way there."""

    given: Module
    module: Module
    hardware: Hardware
    options: Options
    scheduler: Scheduler
    flags: Flags
    costs: CostModel
    assumptions: list[str]

    def with_module(self, module: Module) -> "ScheduledStep":
        """Put another order of it in its place, costed as if that had been read from a file."""
        costs = cost_model(module, self.hardware, self.options, [])
        return replace(self, module=module, costs=costs)


@collector_paused()
def simulate(
    module: Module,
    hardware: Hardware | None,
    options: Options,
    is_trusted: bool = False,
    shared: SharedKernels | None = None,
) -> Result:
    """Simulate one step. A trusted module is known to be well formed, and is not verified."""
    return result_of(schedule_step(module, hardware, options, is_trusted, shared))


def schedule_step(
    module: Module,
    hardware: Hardware | None,
    options: Options,
    is_trusted: bool = False,
    shared: SharedKernels | None = None,
) -> ScheduledStep:
    with located(module.source):
        assumptions: list[str] = []
        require_partitioned(module)
        if not is_trusted:
            verify(module)
        module = options.overrides.applied(with_side_calls_in_line(module))
        scheduler = make_scheduler(options.schedule, module, options.max_prefetch)
        hardware = hardware or assume.default_hardware(module, assumptions)
        chip, is_followed = hardware.chip, not module.is_scheduled
        backend = backend_for(module, chip.kind)
        tuned = backend.assumed_flags(module, hardware.preset) if is_followed else {}
        flags = Flags(options.flags, tuned)
        hardware = with_runtime_streams(hardware, module, flags)
        assumptions += assume.schedule_assumptions(module, scheduler, options.compiler == "xla")
        costs = cost_model(module, hardware, options, assumptions)
        # A given cost keeps an instruction from being fused, so those kernels are its own.
        shared = None if options.overrides.costs else shared
        scheduled = scheduler.apply(module, _target(costs, flags), shared)
        if options.compiler != "xla":
            assumptions += assume.flag_assumptions(module, scheduler, flags)
        assumptions += assume.unused_costs(options.overrides.unused_costs(scheduled))
    return ScheduledStep(module, scheduled, hardware, options, scheduler, flags, costs, assumptions)


def result_of(ready: ScheduledStep) -> Result:
    module, scheduled, options, flags = ready.given, ready.module, ready.options, ready.flags
    hardware, costs = ready.hardware, ready.costs
    chip, cluster, grid = hardware.chip, costs.cluster, costs.grid
    with located(module.source):
        liveness = Assignment(scheduled)
        execution = execute(scheduled, costs, options.folding, options.fast_forward)

    slowest, peak = execution.timelines[0], liveness.peak_bytes
    is_estimate = not module.is_scheduled
    finisher: Compiler = "xla" if options.compiler == "xla" else "dump"
    compiler = "estimate" if is_estimate else finisher
    collectives = _collective_totals(slowest)
    compute, exposed = slowest.compute / PICOSECONDS, slowest.exposed / PICOSECONDS
    dependences = data_dependences(slowest, scheduled, costs, compiler == "dump")
    uncertain = cost_uncertainty(slowest, scheduled, costs)
    more_seconds = uncertain.more_seconds + sum(each.allowed_seconds for each in dependences)
    breakdown, costliest, recomputed_flops = compute_breakdown(slowest, scheduled, costs)
    memory = memory_of(liveness, execution.timelines)
    step, needed_flops = slowest.end / PICOSECONDS, model_flops(module)
    assumptions = [
        *scheduled.notes,
        *ready.assumptions,
        *([] if is_eager(module) else assume.memory_pool_assumptions(peak, chip)),
        *assume.host_memory_assumptions(memory.peak_bytes_by_space["host"], chip),
        *assume.dispatch_assumptions(slowest.end / PICOSECONDS, chip),
        *assume.unforced(hardware, collectives),
        *execution.guesses,
        *data_assumptions(dependences, slowest),
        *uncertain.assumptions,
    ]
    return Result(
        module=module.name,
        hardware=cluster_label(cluster),
        schedule=ready.scheduler.name,
        compiler=compiler,
        framework="megatron" if is_eager(module) else "jax",
        flags=flags.assumed | flags.given,
        unmodelled_flags=[] if options.compiler == "xla" else flags.unmodelled,
        devices=grid.devices,
        step_seconds=step,
        step_seconds_range=step_range(
            compute,
            exposed,
            hardware,
            cluster.wiring.domains > 1,
            "generated" if is_generated(module) else "estimated" if is_estimate else "finished",
            has_experts(module) or uncertain.has_grouped_matmuls,
            more_seconds,
            uncertain.less_seconds,
            uncertain.least_seconds,
        ),
        compute_seconds=compute,
        overlap_slowdown_seconds=slowest.slowdown / PICOSECONDS,
        idle_seconds=slowest.idle / PICOSECONDS,
        bubble_seconds=bubble_seconds(slowest, scheduled),
        exposed_communication_seconds=exposed,
        peak_memory_bytes=peak,
        peak_memory_bytes_range=memory_range(peak, liveness.argument_bytes, is_estimate),
        argument_bytes=liveness.argument_bytes,
        memory_capacity_bytes=chip.memory,
        usable_memory_bytes=chip.usable_bytes,
        host_memory_capacity_bytes=chip.host_memory,
        fit=fit_of(peak, memory.peak_bytes_by_space["host"], chip),
        flops=slowest.flops,
        mfu=mfu(needed_flops or slowest.flops * grid.devices, step, grid.devices, chip),
        model_flops=needed_flops,
        tokens_per_step=tokens_per_step(module),
        breakdown=breakdown,
        costliest=costliest,
        recomputed_flops=recomputed_flops,
        uncosted=uncertain.uncosted,
        is_lower_bound=uncertain.is_lower_bound,
        peaks=Peaks(chip.matmul.bf16, chip.memory_bandwidth),
        collectives=collectives,
        memory=memory,
        assumptions=list(map(Assumption.of, assumptions)),
        step_seconds_percentiles=execution.percentiles,
        straggler=execution.straggler,
        exposed=exposed_collectives(slowest, scheduled),
        exposed_seconds_by_cause=exposed_seconds_by_cause(slowest),
        critical_path=execution.critical_path,
        timelines=with_memory(execution.timelines, liveness),
        links=execution.links,
    )


def cost_model(
    module: Module, hardware: Hardware, options: Options, assumptions: list[str]
) -> CostModel:
    grid = assume.choose_grid(module, hardware, assumptions)
    traffic: Counter[Traffic] = Counter()
    for collective in collectives_of(module):
        traffic[traffic_of(collective, grid)] += collective.size_bytes
    scaled = at_time_scale(hardware, assumptions)
    cluster = build_cluster(at_rate_for(module, grid, scaled, assumptions), grid, traffic)
    assumptions += assume.cluster_assumptions(cluster, module)
    stock = assume.compiled_for(module, hardware, options.compiler_cycles, assumptions)
    if measured := options.measured_seconds:
        assumptions.append(
            f"The profile gives the time of {counted(len(measured), 'instruction')}."
        )
    if given := options.overrides.costs:
        assumptions.append(f"The cost of {', '.join(f'`{name}`' for name in given)} is as given.")
    return CostModel(cluster, grid, options.overrides, measured, stock)


def _target(costs: CostModel, flags: Flags) -> Target:
    hardware = costs.cluster.hardware
    chip = hardware.chip

    def may_fuse(instruction: Instruction) -> bool:
        return not costs.overrides.has_cost(instruction)

    return Target(
        kind=chip.kind,
        preset=hardware.preset,
        grid=costs.grid,
        costs=costs,
        memory_bytes=chip.memory,
        memory_limit_bytes=chip.usable_bytes,
        vmem_bytes=chip.vmem,
        may_fuse=may_fuse,
        flags=flags,
    )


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
