"""Operations that the GPU compiler has no kernel for, and so writes out as others."""

from collections.abc import Callable

from hlosim.hlo.analysis.releases import predates_jax_0_12
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.inlining import forward_tuple_elements
from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.ir.marks import is_generated
from hlosim.hlo.ops.collectives import reducer_opcode
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.hlo.support.assumptions import Assumption
from hlosim.schedules.gpu import matmuls as gpu_matmuls
from hlosim.schedules.gpu import scans as gpu_scans
from hlosim.schedules.gpu import scatters as gpu_scatters
from hlosim.schedules.gpu import sorts as gpu_sorts
from hlosim.schedules.target import Target

Expansion = Callable[[Builder, Instruction], Instruction | None]
"""It returns what takes the instruction's place, or None to leave it."""


def _trivial_reduction(builder: Builder, reduction: Instruction) -> Instruction | None:
    """The gradient of a broadcast sums over dimensions of size 1, which is only a reshape."""
    given, start = reduction.operands[0], reduction.operands[-1]
    is_sum = reducer_opcode(reduction.callee("to_apply")) == "add" and start.payload == "0"
    if not is_sum or given.shape.element_count != reduction.shape.element_count:
        return None
    return builder.make("reshape", reduction.shape, [given])


_RULES: dict[str, Expansion] = {
    "dot": gpu_matmuls.plain_dot,
    "ragged-dot": gpu_matmuls.masked_dot,
    "reduce": _trivial_reduction,
    "reduce-window": gpu_scans.running_window,
    "scan": gpu_scans.scan,
    "scatter": gpu_scatters.single_scatter,
    "sort": gpu_sorts.stable_sort,
    "topk": gpu_sorts.top_k,
}
_DENSE = Assumption(
    "ragged dot",
    "XLA has no grouped kernel for a `ragged-dot` on this GPU, so every row is multiplied by "
    "every group's weights, under a mask.",
    "A grouped kernel, such as Pallas's or Transformer Engine's, does only one group's share "
    "of that work.",
)


def expand(module: Module, target: Target) -> None:
    """Leave a generated model alone, since it stands for a job that brings tuned kernels."""
    if is_generated(module):
        return
    has_grouped_kernel = (target.preset or "").startswith("mi")  # hipBLASLt's, on AMD
    opcodes = _RULES.keys() - ({"ragged-dot"} if has_grouped_kernel else set())
    computations = [c for c in sequenced_computations(module) if c.having(*opcodes)]
    if not computations:
        return
    builder, expanded = Builder(module), set[str]()
    for computation in computations:
        replacements, ordered = {}, computation.control_ends()
        own_sorts = [sort for sort in computation.having("sort") if target.may_fuse(sort)]
        for instruction in computation.having(*opcodes):
            builder.source = instruction
            if instruction in ordered or not target.may_fuse(instruction) or _is_empty(instruction):
                continue
            if made := _RULES[instruction.opcode](builder, instruction):
                made.inherited, replacements[instruction] = instruction.origins, made
                expanded.add(instruction.opcode)
        if replacements:
            computation.replace(replacements)
            forward_tuple_elements(computation)
        kept = [sort for sort in own_sorts if sort not in replacements and sort not in ordered]
        if kept and not predates_jax_0_12(module) and _select(builder, computation, kept):
            expanded.add("sort")
    if "ragged-dot" in expanded:
        module.notes.append(_DENSE)
    if expanded:
        module.restore_order()
        remove_dead_code(module)


def _select(builder: Builder, computation: Computation, sorts: list[Instruction]) -> bool:
    """Replace the sorts of which only the first few places are read."""
    users, selected = computation.users(), dict[Instruction, Instruction]()
    for sort in sorts:
        if sort is not computation.root:
            selected |= gpu_sorts.select_instead_of_sorting(builder, sort, users)
    computation.replace(selected)
    return bool(selected)


def _is_empty(instruction: Instruction) -> bool:
    return not all(operand.shape.element_count for operand in instruction.operands)
