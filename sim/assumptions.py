"""What a simulation has to guess about the machine and the schedule, and how it says so."""

import math
from collections.abc import Iterator, Mapping

from hlosim.hlo.analysis.backends import backend_of
from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.ir.marks import is_eager
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.ops.groups import Grid, Mode, mode_of
from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.units import bytes_text
from hlosim.schedules.flags import Flags, FlagValue, flags_text
from hlosim.schedules.scheduling import Scheduler
from hlosim.sim.costs.compiler_cycles import timed_instructions, were_estimated_for
from hlosim.sim.hardware.architectures import NamedChip, chip_beside_dump, preset_for_dump
from hlosim.sim.hardware.files import load_hardware, preset_names
from hlosim.sim.hardware.schema import Chip, Hardware
from hlosim.sim.network.cluster import Cluster
from hlosim.sim.network.sizing import cluster_label, device_count
from hlosim.sim.network.torus import Torus
from hlosim.sim.result import CollectiveTotals

_JAX_POOL_FRACTION = 0.75
_SHORT_STEP_SECONDS = 0.01
"""The dispatch of one call has been timed at up to a tenth of this."""


def default_hardware(module: Module, assumptions: list[str]) -> Hardware:
    """Choose hardware by what a dump shows of its chip, or else by its compiler."""
    name, reason = "v5e" if backend_of(module) == "tpu" else "h100", ""
    if (named := chip_beside_dump(module.source)) and named.preset:
        name, reason = named.preset, f", as the dump is for the {named.description}"
    elif dumped := preset_for_dump(module.source):
        name, reason = dumped.preset, f", as the nearest preset to the dump's {dumped.architecture}"
    elif likely := _likely_presets(timed_instructions(module) if module.is_scheduled else {}):
        if name not in likely and likely[1:]:
            raise SettingError(
                f"the dump looks compiled for {' or '.join(likely)}, and does not say which. "
                f"Give it, as in --hardware {likely[-1]}."
            )
        name = name if name in likely else likely[0]
        reason = f", as the dump looks compiled for {' or '.join(likely)}"
    assumptions.append(unnamed_hardware_assumption(name, reason))
    return load_hardware(name)


def unnamed_hardware_assumption(preset: str, reason: str) -> str:
    return Assumption(
        "hardware", f"No hardware was named, so {preset} is assumed{reason}.", override="--hardware"
    )


def other_chip_assumptions(traced: NamedChip | None, hardware: Hardware) -> list[str]:
    """Warn if a profile was recorded on another chip than the one that the user named."""
    if not traced or not traced.preset or hardware.preset in (None, traced.preset):
        return []
    return [
        Assumption(
            "wrong chip",
            f"WARNING: the profile is of the {traced.description}, but the hardware is "
            f"{hardware.name}. For the profile's own chip, give --hardware {traced.preset}.",
        )
    ]


def _likely_presets(timed: dict[Instruction, int]) -> list[str]:
    """List the chips that a TPU dump's `estimated_cycles` can be for."""
    presets = preset_names() if timed else []
    return [name for name in presets if were_estimated_for(timed, load_hardware(name).chip)]


def memory_pool_assumptions(peak_bytes: int, chip: Chip) -> Iterator[Assumption]:
    """Say how far to raise JAX's share of a GPU's memory, if the default is too little."""
    if chip.kind == "gpu" and _JAX_POOL_FRACTION * chip.memory < peak_bytes <= chip.memory:
        percent = min(math.ceil(100 * peak_bytes / chip.usable_bytes), 100)
        yield Assumption(
            "memory pool",
            f"The peak is over the {_JAX_POOL_FRACTION:.0%} of a GPU's memory that JAX takes by "
            f"default. Raise XLA_PYTHON_CLIENT_MEM_FRACTION to {percent / 100:.2f}, which allows "
            "for the allocator's headroom.",
        )


def host_memory_assumptions(host_bytes: int, chip: Chip) -> Iterator[Assumption]:
    share = "it" if chip.host_memory is None else f"{bytes_text(chip.host_memory)} for each"
    if host_bytes:
        yield Assumption(
            "host memory",
            f"Offloading needs {bytes_text(host_bytes)} of host memory for each device, and the "
            f"hosts are taken to have {share}.",
            override="chip.host_memory",
        )


def dispatch_assumptions(step_seconds: float, chip: Chip) -> Iterator[Assumption]:
    """Say that dispatch is left out, if the step is short enough for that to show."""
    if not chip.dispatch and 0 < step_seconds < _SHORT_STEP_SECONDS:
        yield Assumption(
            "dispatch",
            "This is the device's time, without dispatch.",
            "A call that is timed on the host can take up to about 1 ms more.",
            override="chip.dispatch",
        )


def choose_grid(module: Module, hardware: Hardware, assumptions: list[str]) -> Grid:
    count = count_devices(module)
    if count.unknown_in is None:
        assumptions += [count.assumption] if count.is_inferred else []
        return count.grid
    chips = device_count(hardware)
    if chips is None:
        raise count.unknown_in.error(
            "spans all devices, but nothing says how many there are. Give --replicas or "
            f"--partitions, or hardware with a size, such as {hardware.name}:8."
        )
    word = "replicas" if mode_of(count.unknown_in) is Mode.REPLICAS else "partitions"
    assumptions.append(
        Assumption(
            "device count",
            "The module does not give its device count, so it is taken to fill the hardware: "
            f"{chips} {word}.",
            override="--replicas and --partitions",
        )
    )
    return Grid(**{word: chips})


def schedule_assumptions(
    module: Module, scheduler: Scheduler, is_compiled: bool
) -> Iterator[Assumption]:
    if scheduler.name == "compiler" and is_eager(module):
        yield Assumption(
            "overlap",
            "Megatron is taken to be tuned: its kernels are fused, and its transfers overlap them.",
            "Those of experts do not, nor those of `tp` without `sequence_parallel`.",
            override="--schedule memory, for no overlap",
        )
    elif scheduler.name == "compiler":
        yield Assumption(
            "kernel order",
            "The module is from before the backend, so its kernels and their order are hlosim's "
            "estimate of what the compiler does. Check with --compiler xla.",
        )
    elif not module.is_scheduled:
        yield Assumption(
            "kernel order",
            "The module is from before the backend, so its kernels and collectives are hlosim's "
            f"estimate. The order ({scheduler.text}) is what an ideal scheduler could do, and the "
            "real one can be far from it.",
        )
    elif scheduler.name != "dumped":
        yield Assumption(
            "order", f"The compiler's order is replaced by hlosim's ({scheduler.text})."
        )
    elif is_compiled:
        real = "The kernels and their order are the real compiler's."
        yield Assumption("order", real, "Their times are simulated.")


def tuned_flags_assumption(assumed: Mapping[str, FlagValue]) -> Assumption:
    return Assumption(
        "tuned flags",
        "A generated transformer stands for a tuned job, so these flags are assumed: "
        f"{flags_text(assumed)}.",
        override="--flag",
    )


def flag_assumptions(module: Module, scheduler: Scheduler, flags: Flags) -> list[str]:
    found: list[str] = [tuned_flags_assumption(flags.assumed)] if flags.assumed else []
    if flags.unmodelled:
        if module.is_scheduled:
            reason = "the module is compiled already. Use a dump from before the backend"
        elif is_eager(module):
            reason = "XLA does not run Megatron"
        elif scheduler.name != "compiler":
            reason = (
                f"the schedule `{scheduler.name}` is not the compiler's. Use --schedule compiler"
            )
        else:
            reason = "the estimate does not model that. Check the name, or use --compiler xla"
        names = ", ".join(f"`{name}`" for name in flags.unmodelled)
        found.append(
            Assumption("unmodelled flags", f"Setting {names} changes nothing here, since {reason}.")
        )
    return found


def cluster_assumptions(cluster: Cluster, module: Module) -> Iterator[Assumption]:
    hardware, label, devices = cluster.hardware, cluster_label(cluster), len(cluster.placement)
    backend, kind = backend_of(module), hardware.chip.kind
    room = cluster.chips * hardware.chip.devices
    is_slice = isinstance(cluster.fabric, Torus) and devices > 1
    yield Assumption(
        "error range",
        "The range is the one that held nine in ten timed steps, unless the hardware is "
        "calibrated. Check your own cluster with `hlosim validate`.",
    )
    if hardware.caveat:
        yield Assumption("preset", hardware.caveat)
    if hardware.size is None or (is_slice and len(hardware.size) != hardware.interconnect.axes):
        shape = f"The hardware is taken to be {label}."
        yield Assumption("cluster shape", shape, override="a shape in --hardware")
    if room > devices:
        yield Assumption("unused devices", f"The module uses {devices} of the {room} devices.")
    if cluster.fabric.chips > (most := hardware.interconnect.max_chips):
        yield Assumption("slice size", f"A real {hardware.name} slice has at most {most} chips.")
    if is_slice and hardware.placement is None:
        yield Assumption(
            "placement",
            "Devices are placed on chips as JAX would place the mesh that their groups suggest.",
            override="`placement` in a hardware file",
        )
    if module.is_scheduled and backend not in (None, kind):
        yield Assumption(
            "wrong chip",
            f"The module was compiled for a {str(backend).upper()}, so time and memory can be "
            "far off.",
            "The compiler for this hardware would choose other types, fusions and overlap. Use a "
            "dump from before the backend (--xla_dump_hlo_pass_re=spmd).",
        )


def compiled_for(
    module: Module, hardware: Hardware, wish: bool | None, assumptions: list[str]
) -> Chip | None:
    """Return the chip at whose clock the module's `estimated_cycles` are read, if they are."""
    timed = timed_instructions(module) if module.is_scheduled and wish is not False else {}
    stock = load_hardware(hardware.preset).chip if timed and hardware.preset else hardware.chip
    stock = hardware.chip if stock == hardware.chip else stock
    if not timed or not stock.clock:
        return None
    if wish or were_estimated_for(timed, stock):
        scaled = "" if stock is hardware.chip else ", and scaled for your changes to it"
        assumptions.append(
            Assumption(
                "compiler cycles",
                "Kernel times are the compiler's own estimated_cycles, as the dump is taken to "
                f"be for this chip{scaled}.",
                override="--no-compiler-cycles",
            )
        )
        return stock
    likely = _likely_presets(timed)
    assumptions.append(
        Assumption(
            "compiler cycles",
            f"The dump looks compiled for {' or '.join(likely) or 'another chip'}, so its "
            "estimated_cycles are not used.",
            override="--compiler-cycles",
        )
    )
    return None


def unforced(hardware: Hardware, used: Mapping[str, CollectiveTotals]) -> list[str]:
    """Say where a forced algorithm or protocol could not be had."""
    return [
        f"`{wish}` does not apply to every {kind} here, so some run as {', '.join(others)}."
        for wish in filter(None, (hardware.algorithm, hardware.protocol))
        for kind, totals in used.items()
        if kind in ("all-gather", "all-reduce", "reduce-scatter")
        and (others := [name for name in totals.algorithms if wish not in name.split()])
    ]


def unused_costs(keys: list[str]) -> list[str]:
    return [
        Assumption(
            "unused cost",
            f"The cost given for `{key}` no longer applies, since a pass or the backend removed "
            "what it names.",
            "Whatever took its place is modelled, so the two steps may not compare.",
        )
        for key in keys
    ]
