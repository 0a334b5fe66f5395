"""From a module and hardware to a result: verify, place, schedule, lower, fold and run."""

from dataclasses import dataclass, field

from hlosim.hlo.analysis.backends import backend_of
from hlosim.hlo.analysis.devices import count_devices
from hlosim.hlo.analysis.stage import require_partitioned
from hlosim.hlo.collectives import collectives_of
from hlosim.hlo.errors import SettingError, located, suggest
from hlosim.hlo.groups import Grid, Mode, mode_of
from hlosim.hlo.ir import Module
from hlosim.hlo.verifier import verify
from hlosim.schedules.liveness import Liveness
from hlosim.schedules.scheduling import ScheduleName, Target, resolve_schedule, schedule
from hlosim.sim.costs import CostModel, traffic_of
from hlosim.sim.deadlocks import raise_if_stuck
from hlosim.sim.engine import Engine
from hlosim.sim.folding import fold
from hlosim.sim.hardware import Hardware, load_hardware
from hlosim.sim.lowering import Overrides, lower
from hlosim.sim.network.cluster import Cluster
from hlosim.sim.network.placement import build_cluster, chip_count, cluster_label
from hlosim.sim.network.torus import Torus
from hlosim.sim.program import PICOSECONDS
from hlosim.sim.result import CollectiveTotals, Result, fit_of
from hlosim.sim.timeline import Timeline


@dataclass(frozen=True)
class Options:
    schedule: ScheduleName = "auto"
    max_prefetch: int = 1
    overrides: Overrides = field(default_factory=Overrides)
    folding: bool = True
    fast_forward: bool = True


def simulate(module: Module, hardware: Hardware | None, options: Options) -> Result:
    with located(module.source):
        assumptions: list[str] = []
        require_partitioned(module)
        verify(module)
        _check_overrides(module, options.overrides)
        name = resolve_schedule(options.schedule, module)
        hardware = hardware or _default_hardware(module, assumptions)
        grid = _grid(module, hardware, assumptions)
        transfers = ((traffic_of(c, grid), c.size_bytes) for c in collectives_of(module))
        cluster = build_cluster(hardware, grid, transfers)
        assumptions += _schedule_assumptions(module, name, options) + _cluster_assumptions(
            cluster, module
        )

        chip = hardware.chip
        target = Target(grid, CostModel(cluster, grid), chip.usable_bytes, chip.kind == "tpu")
        scheduled = schedule(module, name, target, options.max_prefetch)
        liveness = Liveness(scheduled)
        program = lower(scheduled, CostModel(cluster, grid), options.overrides)
        folding = fold(program.steps, grid.devices, cluster.link_bytes_per_second, options.folding)
        engine = Engine(folding, hardware.interconnect.channels, options.fast_forward)
        engine.run(program.steps)
        raise_if_stuck(engine)

    timelines = sorted((d.timeline for d in engine.devices), key=lambda t: (-t.end, -t.compute))
    slowest = timelines[0]
    return Result(
        module=module.name,
        hardware=cluster_label(cluster),
        schedule=name,
        devices=grid.devices,
        step_seconds=slowest.end / PICOSECONDS,
        compute_seconds=slowest.compute / PICOSECONDS,
        exposed_communication_seconds=slowest.exposed / PICOSECONDS,
        peak_memory_bytes=liveness.peak_bytes,
        argument_bytes=liveness.argument_bytes,
        memory_capacity_bytes=chip.memory,
        usable_memory_bytes=chip.usable_bytes,
        fit=fit_of(liveness.peak_bytes, chip),
        flops=slowest.flops,
        collectives=_collective_totals(slowest),
        assumptions=[*scheduled.notes, *assumptions, *program.guesses],
        timelines=timelines,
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


def _check_overrides(module: Module, overrides: Overrides) -> None:
    for opcode, given in (("while", overrides.trip_counts), ("conditional", overrides.branches)):
        found = {each.name: each for each in module.instructions() if each.opcode == opcode}
        for name, value in given.items():
            if name not in found:
                raise SettingError(f"there is no {opcode} named `{name}`. {suggest(name, found)}")
            if opcode == "conditional" and value >= (count := len(found[name].branches)):
                raise SettingError(f"`{name}` has the branches 0 to {count - 1}, and no {value}.")


def _default_hardware(module: Module, assumptions: list[str]) -> Hardware:
    name = "v5e" if backend_of(module) == "tpu" else "h100"
    assumptions.append(f"No hardware was named, so {name} is assumed. Override with --hardware.")
    return load_hardware(name)


def _grid(module: Module, hardware: Hardware, assumptions: list[str]) -> Grid:
    count = count_devices(module)
    if count.unknown_in is None:
        assumptions += [count.assumption] if count.is_inferred else []
        return count.grid
    chips = chip_count(hardware)
    if chips is None:
        raise count.unknown_in.error(
            "spans all devices, but nothing says how many there are. Give --replicas or "
            f"--partitions, or hardware with a size, such as {hardware.name}:8."
        )
    word = "replicas" if mode_of(count.unknown_in) is Mode.REPLICAS else "partitions"
    assumptions.append(
        f"The module does not give its device count, so it is taken to fill the hardware: {chips} "
        f"{word}. Override with --replicas and --partitions."
    )
    return Grid(**{word: chips})


def _schedule_assumptions(module: Module, name: ScheduleName, options: Options) -> list[str]:
    prefetch = f" with max_prefetch={options.max_prefetch}" if name == "latency-hiding" else ""
    if not module.is_scheduled:
        return [
            "The module is from before the backend, so fusion, reduce-scatters and the order "
            f"({name}{prefetch}) are hlosim's estimate. The real scheduler can flatten a memory "
            "curve that rises here. An after_optimizations dump has the compiler's own order."
        ]
    if name != "dumped":
        return [f"The compiler's order is replaced by hlosim's ({name}{prefetch})."]
    return []


def _cluster_assumptions(cluster: Cluster, module: Module) -> list[str]:
    hardware, label, devices = cluster.hardware, cluster_label(cluster), len(cluster.placement)
    backend, kind = backend_of(module), hardware.chip.kind
    is_slice = isinstance(cluster.fabric, Torus) and devices > 1
    possible = [
        (
            True,
            "Times come from a roofline and a link model that have not been validated against "
            "timed programs, and overlapped communication does not slow compute.",
        ),
        (
            hardware.size is None
            or (is_slice and len(hardware.size) != hardware.interconnect.axes),
            f"The hardware is taken to be {label}. Override with a shape in --hardware.",
        ),
        (cluster.chips > devices, f"The module uses {devices} of the {cluster.chips} chips."),
        (
            cluster.fabric.chips > hardware.interconnect.max_chips,
            f"A real {hardware.name} slice has at most {hardware.interconnect.max_chips} chips.",
        ),
        (
            is_slice,
            "A dump does not say which chip runs which device, so the usual order that suits its "
            "collectives best is taken.",
        ),
        (
            module.is_scheduled and backend not in (None, kind),
            f"The module was compiled for a {str(backend).upper()}. A {kind.upper()}'s compiler "
            "would choose other types, fusions and overlap, so time and memory can be far off. "
            "Use a dump from before the backend (--xla_dump_hlo_pass_re=spmd).",
        ),
    ]
    return [text for applies, text in possible if applies]
