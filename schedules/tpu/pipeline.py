"""What XLA's TPU compiler does to a partitioned module before it schedules it."""

from hlosim.hlo.ir import Module
from hlosim.hlo.ir.marks import replaced_steps
from hlosim.hlo.passes.all_gather_cse import XlaGatherCse
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.hlo.passes.prefetch_gathers import PrefetchGathers
from hlosim.schedules import plain
from hlosim.schedules.flags import FlagValue
from hlosim.schedules.steps.fusion import fuse
from hlosim.schedules.steps.offloading import offload, pipeline_host_copies
from hlosim.schedules.steps.reduce_scatters import form_reduce_scatters
from hlosim.schedules.steps.replaceable import CSE_THRESHOLD
from hlosim.schedules.target import Target
from hlosim.schedules.tpu import flags as tpu_flags
from hlosim.schedules.tpu.combiners import combine_reductions
from hlosim.schedules.tpu.converts import hoist_converts
from hlosim.schedules.tpu.layouts import copy_sliced_inputs
from hlosim.schedules.tpu.reductions import LARGEST_FUSED_GROUP, expand_wide_reduce_scatters


def tuned_flags(preset: str | None) -> dict[str, FlagValue]:
    """Return the flags that a tuned job sets on this chip."""
    return dict(tpu_flags.TUNED_FLAGS.get(preset, tpu_flags.TUNED_FLAGS[None]))


def prepare(module: Module, target: Target) -> None:
    """Edit the module into the collectives and kernels that the compiler would schedule."""
    flags, replaced = target.flags, replaced_steps(module)
    module.notes += tpu_flags.notes(target)
    plain.flatten(module, target)
    if "all-gather-cse" not in replaced:
        distance = max(flags.value(CSE_THRESHOLD["tpu"], 100), 0)
        XlaGatherCse(distance_threshold=distance, height_rule="per-user").apply(module)
    pipeline_host_copies(module, target.grid.one_slice)
    if flags.value("xla_tpu_enable_ici_ag_pipelining", False):
        PrefetchGathers().apply(module)
    _form_reductions(module, target)
    if "combiners" not in replaced:
        combine_reductions(module, target.grid.one_slice, tpu_flags.combiner_thresholds(flags))
    offload(module)
    copy_sliced_inputs(module)
    if target.hoists_converts:
        hoist_converts(module, target.may_fuse)
    remove_dead_code(module)
    fuse(module, True, target.may_fuse, several_outputs=True)


def _form_reductions(module: Module, target: Target) -> None:
    grid = target.grid.one_slice
    form_reduce_scatters(module, grid)
    if tpu_flags.scatters_in_any_group(target):
        return
    if count := expand_wide_reduce_scatters(module, grid):
        module.notes.append(
            f"{count} reduce-scatter(s) among more than {LARGEST_FUSED_GROUP} chips are taken to "
            "run as a whole all-reduce and a slice, as at the TPU compiler's default flags."
        )
