"""Makes the body of one kernel out of several kernels."""

from hlosim.hlo.editing.inlining import forward_tuple_elements, inline
from hlosim.hlo.ir import Computation, Instruction, Names


def merged_body(
    name: str, members: list[Instruction], operands: list[Instruction], names: Names
) -> Computation:
    """Copy the members, of which the last is the root, and write out the fusions among them."""
    inner = {
        operand: Instruction(names.fresh("input"), operand.shape, "parameter", payload=str(number))
        for number, operand in enumerate(operands)
    }
    for each in members:
        inner[each] = each.copy(each.name, [inner[operand] for operand in each.operands])
    body = Computation(name, list(inner.values()), inner[members[-1]])
    inline(body, set(body.having("fusion")), names)
    forward_tuple_elements(body)
    return body
