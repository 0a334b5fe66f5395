"""Compiles a module with the real compiler, and reapplies the user's overrides to the result."""

from dataclasses import dataclass, replace

from hlosim.hlo.ir import Module
from hlosim.hlo.ir.marks import carry_step_facts, is_eager
from hlosim.hlo.ops.verifier import verify
from hlosim.hlo.support.errors import SettingError, located
from hlosim.hlo.support.gc import collector_paused
from hlosim.hlo.text.files import load_module
from hlosim.scenarios.compilers import cache, process
from hlosim.scenarios.compilers.delivery import LocalInputs, deliver
from hlosim.scenarios.compilers.handover import caveats, program_of
from hlosim.scenarios.compilers.installed import version_text
from hlosim.scenarios.compilers.overrides import reapply_overrides, with_settings
from hlosim.scenarios.compilers.provenance import restore
from hlosim.scenarios.compilers.records import Delivery, Platform
from hlosim.scenarios.compilers.topologies import topology_of
from hlosim.schedules.flags import FlagValue
from hlosim.schedules.gpu.flags import AUTOTUNE_LEVEL
from hlosim.schedules.scheduling import BACKENDS
from hlosim.sim import assumptions as assume
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.simulation import Options


@dataclass(frozen=True)
class Finished:
    """A module as the real compiler left it, with the hardware and options to simulate it by."""

    module: Module
    hardware: Hardware
    options: Options
    version: str
    xla_memory: dict[str, int]
    """The byte counts that XLA's `memory_analysis()` reports."""
    was_cached: bool


@collector_paused()
def finish(
    module: Module, hardware: Hardware | None, options: Options, local: LocalInputs
) -> Finished:
    with located(module.source):
        if module.is_scheduled:
            raise SettingError(
                "this module is finished already, so it cannot be compiled again. Leave out "
                "--compiler xla to simulate it as it is, or give the dump from before the "
                "backend: *before_optimizations.txt, or the one after spmd-partitioning."
            )
        if is_eager(module):
            raise SettingError(
                "no compiler runs Megatron's step. Leave out --compiler xla, or give "
                "`framework: jax`."
            )
        verify(module)
        notes = list(module.notes)
        hardware = hardware or assume.default_hardware(module, notes)
        grid = assume.choose_grid(module, hardware, notes)
        topology = topology_of(hardware, grid)
        platform, versions = topology.platform, process.compiler_versions(topology.platform)

        notes += local.notes(platform)
        flags = _flags(module, hardware, options, local, platform, notes)
        backend = BACKENDS[hardware.chip.kind]
        switches = backend.disabling_flags(module)
        notes += backend.replacement_notes(module, flags)
        flags = {name: value for name, value in flags.items() if name not in switches}
        sent = flags | {name: value for name, value in switches.items() if value is not None}
        delivery = deliver(sent, platform, local.files, local.homes(platform))

        module, options = with_settings(module, options)
        entry = cache.compiled(program_of(module, grid, topology), delivery, versions)

        finished = load_module(entry.scheduled)
        finished.name, finished.source = module.name, module.source
        finished.notes = list(dict.fromkeys([*notes, *entry.notes, *caveats(module)]))
        carry_step_facts(module, finished)
        # The header may leave out counts that are known by now.
        finished.attributes.setdefault("replica_count", str(grid.replicas))
        finished.attributes.setdefault("num_partitions", str(grid.partitions))
        options = replace(reapply_overrides(module, finished, options, grid), flags=flags)
    version = version_text(versions, platform)
    return Finished(finished, hardware, options, version, entry.xla_memory, entry.was_cached)


def partitioned(module: Module, hardware: Hardware | None) -> Module:
    """Give a sharded module as the real compiler partitions it, with its source lines."""
    with located(module.source):
        hardware = hardware or assume.default_hardware(module, [])
        grid = assume.choose_grid(module, hardware, [])
        topology = topology_of(hardware, grid)
        versions = process.compiler_versions(topology.platform)
        entry = cache.compiled(program_of(module, grid, topology), Delivery(), versions)
        if entry.before_cse is None:
            raise SettingError("the compiler left no partitioned module. Use hlosim capture.")
    early = load_module(entry.before_cse)
    early.name, early.source, early.notes = module.name, module.source, list(module.notes)
    restore(early, module, lambda each: False)
    return early


def _flags(
    module: Module,
    hardware: Hardware,
    options: Options,
    local: LocalInputs,
    platform: Platform,
    notes: list[str],
) -> dict[str, FlagValue]:
    """Merge the flags: `--flag` prevails over the environment, and that over a tuned job's."""
    given = local.flags(platform) | dict(options.flags)
    tuned = BACKENDS[hardware.chip.kind].assumed_flags(module, hardware.preset)
    if assumed := {name: value for name, value in tuned.items() if name not in given}:
        notes.append(assume.tuned_flags_assumption(assumed))
    if given.get(AUTOTUNE_LEVEL):
        del given[AUTOTUNE_LEVEL]
        notes.append("`xla_gpu_autotune_level` is left at 0, since autotuning needs a GPU.")
    return assumed | given
