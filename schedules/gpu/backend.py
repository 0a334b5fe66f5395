"""XLA's GPU compiler: its steps in order, and the `Backend` that stands for it.

docs/reference/gpu-estimate.md lists the steps, and what is left out.
"""

from collections.abc import Callable, Hashable

from hlosim.hlo.analysis.releases import predates_jax_0_12
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.combining import MAX_COMPILER_CLASSES, Combiner
from hlosim.hlo.editing.loops import loops_of
from hlosim.hlo.ir import Computation, Instruction, Module, Names, attributes
from hlosim.hlo.ir.marks import has_true_gathers, replaced_steps
from hlosim.hlo.ops.opcodes import COLLECTIVES, sequenced_computations
from hlosim.hlo.passes.all_gather_cse import XlaGatherCse
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.hlo.passes.unroll import Unroll
from hlosim.schedules.backend import Backend
from hlosim.schedules.gpu import flags as gpu_flags
from hlosim.schedules.gpu.cse import merge_equal_instructions
from hlosim.schedules.gpu.expansions import expand
from hlosim.schedules.gpu.flags import KernelFlags
from hlosim.schedules.gpu.fusion_choices import chooser
from hlosim.schedules.gpu.reassociation import reassociate_reductions
from hlosim.schedules.gpu.row_fusions import fuse_rows
from hlosim.schedules.gpu.scans import fuse_scans
from hlosim.schedules.gpu.scheduler import order
from hlosim.schedules.gpu.siblings import fuse_siblings
from hlosim.schedules.steps.copies import copy_around_conditionals, insert_copies
from hlosim.schedules.steps.flattening import flatten
from hlosim.schedules.steps.fusion import Choices, fuse
from hlosim.schedules.steps.loop_state import copy_state
from hlosim.schedules.steps.offloading import offload
from hlosim.schedules.steps.pipelining import pipeline_collectives
from hlosim.schedules.steps.quantised_matmuls import use_quantised_operands
from hlosim.schedules.steps.reduce_scatters import form_reduce_scatters
from hlosim.schedules.target import Target


def _make_kernels(module: Module, target: Target) -> None:
    """Edit the module into the kernels and collectives that the compiler would schedule."""
    settings, grid = KernelFlags.of(target.flags), target.grid.one_slice
    replaced = replaced_steps(module)
    flatten(module, target)
    expand(module, target)
    _simplify(module, target, "all-gather-cse" not in replaced)
    pipelined = _scatter_and_pipeline(module, target, settings)
    if settings.cse_distance > 0 and "all-gather-cse" not in replaced:
        XlaGatherCse(distance_threshold=settings.cse_distance, height_rule="per-user").apply(module)
    offload(module)
    use_quantised_operands(module)
    remove_dead_code(module)
    builder = fuse_kernels(module, target, chooser(module, target.may_fuse))
    combiner = _combiner(settings, pipelined)
    for computation in sequenced_computations(module):
        if "combiners" not in replaced and len(computation.having(*settings.combine_bytes)) > 1:
            combiner.apply(builder, computation, grid, {})
    module.restore_order()
    if settings.unrolling != 1:
        _unroll(builder, settings)
    remove_dead_code(module)


def fuse_kernels(
    module: Module, target: Target, choose: Callable[[Computation], Choices]
) -> Builder:
    """Fuse, and return a builder for further edits, since a new one must read every name."""
    fuse(module, target.may_fuse, fuses_around_matmuls=False, choose=choose)
    builder = Builder(module)
    for computation in sequenced_computations(module):
        fuse_rows(computation, builder.names)
        fuse_scans(builder, computation, target.may_fuse)
        fuse_siblings(builder, computation, target.may_fuse)
    module.restore_order()
    return builder


def _simplify(module: Module, target: Target, merges_collectives: bool) -> None:
    def may_merge(instruction: Instruction) -> bool:
        return target.may_fuse(instruction) and (
            merges_collectives or instruction.opcode not in COLLECTIVES
        )

    builder = Builder(module)
    for computation in sequenced_computations(module):
        merge_equal_instructions(computation, may_merge)
        reassociate_reductions(builder, computation, target.grid.one_slice)
    remove_dead_code(module)


def _scatter_and_pipeline(
    module: Module, target: Target, settings: KernelFlags
) -> set[Instruction]:
    """Form reduce-scatters, pipeline collectives, and return those that were pipelined.

    XLA pipelines first, so a reduce-scatter that it forms moves under the all-reduce's flag. The
    order is the other way here, since a slice's offset is easier to prove before it is carried.
    """
    grid = target.grid.one_slice
    written = {
        each.loaded_name for each in module.instructions() if each.opcode == "reduce-scatter"
    }
    # JAX writes `axis_index` with an `and`, and wraps a negative index with a `select`. Either
    # hides the offset from XLA, so a `psum` that a program slices by hand stays an all-reduce.
    # The gradient of a disguised gather is such a sum, but that of a true one is a reduce-scatter.
    form_reduce_scatters(module, grid, set() if has_true_gathers(module) else {"and", "select"})

    def is_wanted(instruction: Instruction) -> bool:
        is_formed = (
            instruction.opcode == "reduce-scatter" and instruction.loaded_name not in written
        )
        return ("all-reduce" if is_formed else instruction.opcode) in settings.pipelined

    return pipeline_collectives(module, grid, is_wanted)


def _combiner(settings: KernelFlags, pipelined: set[Instruction]) -> Combiner:
    def key(start: Instruction) -> Hashable:
        by_dimension = start.opcode in settings.combined_by_dimension
        dimensions = attributes.integers(start, "dimensions") if by_dimension else ()
        return attributes.flag(start, "use_global_device_ids"), dimensions, start in pipelined

    return Combiner(
        settings.combine_bytes,
        size_bytes=lambda transfer: transfer.done.shape.data_bytes,
        key=key,
        # XLA leaves alone one that is combined already, or that permutes in place.
        accepts=lambda transfer: not transfer.is_async and len(transfer.start.operands) == 1,
        max_count=2048,
        max_classes=MAX_COMPILER_CLASSES,
        in_post_order=True,
    )


def _unroll(builder: Builder, settings: KernelFlags) -> None:
    """XLA makes each copy of a body wait for the one before, so a barrier goes between them."""
    for body in {loop.callee("body"): None for _, loop in loops_of(builder.module)}:
        body.root = builder.make("opt-barrier", body.root.shape, [body.root])
        body.instructions.append(body.root)
    Unroll(factor=settings.unrolling).rewrite(builder, {})


def _place_buffers(module: Module, target: Target) -> None:
    names = Names.of(module)
    for body in {loop.callee("body"): None for _, loop in loops_of(module)}:
        copy_state(body, names)
    if predates_jax_0_12(module):
        copy_around_conditionals(module, names)
    insert_copies(module, names)


GPU = Backend(
    make_kernels=_make_kernels,
    order=order,
    place_buffers=_place_buffers,
    flags_variable="XLA_FLAGS",
    cse_flag=gpu_flags.CSE_THRESHOLD,
    default_cse_distance=gpu_flags.DEFAULT_CSE_DISTANCE,
    combiner_flags=gpu_flags.COMBINER_THRESHOLDS,
    tuned_flags={None: gpu_flags.TUNED_FLAGS},
)
