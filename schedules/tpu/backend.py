"""XLA's TPU compiler: its steps in order, and the `Backend` that stands for it."""

from dataclasses import replace

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.combining import MAX_COMPILER_CLASSES, Combiner
from hlosim.hlo.ir import Computation, Module, Names
from hlosim.hlo.ir.marks import replaced_steps
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.hlo.passes.all_gather_cse import XlaGatherCse
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.schedules.backend import Backend
from hlosim.schedules.memory.assignment import Assignment
from hlosim.schedules.memory.liveness import Liveness
from hlosim.schedules.steps.copies import insert_copies
from hlosim.schedules.steps.flattening import flatten
from hlosim.schedules.steps.fusion import Choices, fuse
from hlosim.schedules.steps.offloading import offload, pipeline_host_copies
from hlosim.schedules.steps.pipelining import pipeline_across_iterations
from hlosim.schedules.steps.reduce_scatters import form_reduce_scatters
from hlosim.schedules.target import Target
from hlosim.schedules.tpu import flags as tpu_flags
from hlosim.schedules.tpu.converts import hoist_converts, hoisted_bytes
from hlosim.schedules.tpu.layouts import copy_sliced_inputs
from hlosim.schedules.tpu.narrowing import narrow_to_bf16
from hlosim.schedules.tpu.prefetching import prefetch_weights
from hlosim.schedules.tpu.reductions import LARGEST_FUSED_GROUP, expand_wide_reduce_scatters
from hlosim.schedules.tpu.scheduler import order
from hlosim.schedules.tpu.vmem import assign_vmem

_NOT_HOISTED = (
    "Weights are taken to be narrowed a layer at a time, since a narrow copy of them all would not "
    "fit in memory."
)


def _make_kernels(module: Module, target: Target) -> None:
    """Edit the module into the collectives and kernels that the compiler would schedule."""
    flags, replaced = target.flags, replaced_steps(module)
    module.notes += tpu_flags.notes(target)
    flatten(module, target)
    if "all-gather-cse" not in replaced:
        distance = max(flags.value(tpu_flags.CSE_THRESHOLD, tpu_flags.DEFAULT_CSE_DISTANCE), 0)
        XlaGatherCse(distance_threshold=distance, height_rule="per-user").apply(module)
    narrow_to_bf16(module, target)
    pipeline_host_copies(module, target.grid.one_slice)
    if flags.value(tpu_flags.GATHER_PIPELINING, False):
        pipeline_across_iterations(
            module, target.grid.one_slice, lambda x: x.opcode == "all-gather"
        )
    _form_reductions(module, target)
    if "combiners" not in replaced:
        _combine_reductions(module, target)
    offload(module)
    copy_sliced_inputs(module)
    if target.hoists_converts:
        hoist_converts(module, target.may_fuse)
    else:
        module.notes.append(_NOT_HOISTED)
    remove_dead_code(module)
    fuse(module, target.may_fuse, fuses_around_matmuls=True, choose=_fusion_choices)


def _fusion_choices(computation: Computation) -> Choices:
    """A gather of rows writes its result out. No finished module has one inside its user."""
    return Choices(written=set(computation.having("gather")))


def _form_reductions(module: Module, target: Target) -> None:
    grid = target.grid.one_slice
    form_reduce_scatters(module, grid)
    if tpu_flags.scatters_in_any_group(target):
        return
    if count := expand_wide_reduce_scatters(module, grid):
        module.notes.append(
            f"A reduce-scatter among more than {LARGEST_FUSED_GROUP} chips is taken to run as a "
            "whole all-reduce and a slice, as at the TPU compiler's default flags. "
            f"This module has {count:,}."
        )


def _combine_reductions(module: Module, target: Target) -> None:
    combiner = Combiner(
        tpu_flags.combiner_thresholds(target.flags),
        size_bytes=lambda transfer: sum(x.shape.data_bytes for x in transfer.start.operands),
        accepts=lambda transfer: not transfer.is_async,
        max_classes=MAX_COMPILER_CLASSES,
    )
    builder = Builder(module)
    for computation in sequenced_computations(module):
        if len(computation.having(*combiner.limit_bytes)) > 1:
            combiner.apply(builder, computation, target.grid.one_slice, {})


def _place_buffers(module: Module, target: Target) -> None:
    insert_copies(module, names := Names.of(module))
    target.costs.forget()  # kernels read copies now, and buffers are about to move to VMEM
    if room_bytes := tpu_flags.buffer_vmem_bytes(target):
        assign_vmem(Liveness(module), room_bytes, names)
        prefetch_weights(module, target.costs, room_bytes // 2)


def _retry_target(compiled: Module, target: Target) -> Target | None:
    """Compile again without hoisting converts, if their results are what overflows HBM."""
    hoisted = hoisted_bytes(compiled) if target.hoists_converts else 0
    if hoisted and 0 < Assignment(compiled).peak_bytes - target.memory_bytes <= hoisted:
        return replace(target, hoists_converts=False)
    return None


TPU = Backend(
    make_kernels=_make_kernels,
    order=order,
    place_buffers=_place_buffers,
    flags_variable="LIBTPU_INIT_ARGS",
    cse_flag=tpu_flags.CSE_THRESHOLD,
    default_cse_distance=tpu_flags.DEFAULT_CSE_DISTANCE,
    combiner_flags=tpu_flags.COMBINER_THRESHOLDS,
    tuned_flags=tpu_flags.TUNED_FLAGS,
    retry_target=_retry_target,
)
