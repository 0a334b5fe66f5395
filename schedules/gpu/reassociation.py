"""A sum of two reductions becomes a reduction of the sum, which halves the traffic.

before: all-reduce(a) + all-reduce(b)
after:  all-reduce(a + b)
"""

from collections import Counter
from collections.abc import Hashable

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ir.origins import scaled
from hlosim.hlo.ops.collectives import reducer_opcode
from hlosim.hlo.ops.groups import Grid, comparable_groups

_REDUCTIONS = ("all-reduce", "reduce-scatter")


def reassociate_reductions(builder: Builder, computation: Computation, grid: Grid) -> None:
    if len(computation.having(*_REDUCTIONS)) < 2:
        return
    uses = Counter(operand for each in computation.instructions for operand in each.operands)
    uses.update([computation.root, *computation.control_ends()])
    sums: dict[Instruction, Instruction] = {}
    for each in computation.having("add"):
        if each.control_predecessors or any(uses[operand] > 1 for operand in each.operands):
            continue
        one, other = (sums.get(operand, operand) for operand in each.operands)
        if _is_sum(one) and _is_sum(other) and _traits(one, grid) == _traits(other, grid):
            local = each.copy(builder.names.fresh(each.name), [*one.operands, *other.operands])
            local.shape = one.operands[0].shape
            sums[each] = one.copy(builder.names.fresh(one.opcode), [local])
            sums[each].inherited = scaled((*one.origins, *other.origins), share=0.5, part=0.5)
    computation.replace(sums)


def _is_sum(instruction: Instruction) -> bool:
    return (
        instruction.opcode in _REDUCTIONS
        and reducer_opcode(instruction.callee("to_apply")) == "add"
    )


def _traits(reduction: Instruction, grid: Grid) -> Hashable:
    return (
        reduction.opcode,
        comparable_groups(reduction, grid),
        attributes.integers(reduction, "dimensions"),
    )
