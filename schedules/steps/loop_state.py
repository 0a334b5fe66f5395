"""The copies that a loop needs because each part of its state keeps one place in memory."""

from hlosim.hlo.ir import Computation, Instruction, Names
from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.schedules.memory.buffers import Buffer, Buffers, find_buffers
from hlosim.schedules.memory.sharing import may_overwrite


def copy_state(body: Computation, names: Names) -> None:
    """Copy into the loop's state each array that cannot be made there.

    One that is made while its old value is still needed is what prefetching costs, and what double
    buffering saves. A stencil's is made from its old neighbours. A third kind changes its place.
    """
    root, buffers = body.root, find_buffers(body)
    if root.opcode != "tuple":
        return
    last_read, state = buffers.last_reads(), buffers.values[body.parameters[0]]
    position = {instruction: place for place, instruction in enumerate(body.instructions)}
    changes = [
        (index, state[index,], new)
        for index, value in enumerate(root.operands)
        if (new := buffers.results.get((index,))) and new.size_bytes and value.shape.rank
        if new is not state[index,]
    ]
    last_read |= {new: len(position) for _, _, new in changes if new.owner.opcode == "parameter"}
    copies = []
    for index, old, new in changes:
        made, needed = position[new.owner], last_read.get(old, -1)
        if (
            new.owner.opcode == "parameter"
            or made < needed
            or (made == needed and not _can_replace(old, new, buffers))
        ):
            value = root.operands[index]
            root.operands[index] = Instruction(names.fresh("copy"), value.shape, "copy", [value])
            copies.append(root.operands[index])
    body.instructions = [*(each for each in body.instructions if each is not root), *copies, root]


def _can_replace(old: Buffer, new: Buffer, buffers: Buffers) -> bool:
    kernel = new.owner
    readers = (each for each in kernel.operands if old in buffers.values[each].values())
    return kernel.opcode in CONTROL_FLOW or all(
        may_overwrite(kernel, new.index, operand) for operand in readers
    )
