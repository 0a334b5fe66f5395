"""Keeps small temporaries in a TPU's VMEM, as its compiler does once the order is fixed."""

import numpy as np

from hlosim.hlo.ir.shapes import VMEM_SPACE
from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.schedules.memory.buffers import Buffer
from hlosim.schedules.memory.liveness import Liveness

_PARTS = 8
"""Kernels keep one part of VMEM as their own scratch space, and no buffer gets more than one."""


def place_in_vmem(liveness: Liveness, vmem_bytes: int) -> None:
    """The shortest-lived first. What a loop or a caller sees stays in HBM."""
    part = vmem_bytes // _PARTS
    room = dict.fromkeys(liveness.computations, vmem_bytes - part)
    for computation in reversed(liveness.computations):
        buffers, order = liveness.buffers[computation], computation.instructions
        callers = {
            position: each for position, each in enumerate(order) if each.opcode in CONTROL_FLOW
        }
        seen_outside = {*buffers.results.values()}.union(
            *([*buffers.read[each], *buffers.values[each].values()] for each in callers.values())
        )
        left, placed = np.full(len(order) + 1, room[computation]), set[Buffer]()
        lifetimes = sorted(
            liveness.footprints[computation].lifetimes, key=lambda x: x.last - x.first
        )
        for buffer, first, last, sign in lifetimes:
            may_move = sign > 0 and buffer.shape.rank and buffer not in seen_outside
            if may_move and buffer.size_bytes <= left[first : last + 1].min(initial=part):
                left[first : last + 1] -= buffer.size_bytes
                placed.add(buffer)
        for position, caller in callers.items():
            room |= {callee: min(room[callee], int(left[position])) for callee in caller.called}
        for each in order:
            if moved := {index for index, b in buffers.values[each].items() if b in placed}:
                each.shape = each.shape.in_space(VMEM_SPACE, moved)
                if each.opcode == "fusion":
                    each.called[0].root.shape = each.shape
