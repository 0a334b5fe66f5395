"""Transfers that overlap the very kernels that write or read their data.

A job does that piece by piece: a matmul starts on the first piece of a gather, and a layer's
gradient leaves while the next is computed. A module cannot say so by its order, so such a start
names the first and the last instruction of its window.
"""

from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.ir.marks import window_of
from hlosim.hlo.ops.async_forms import is_done, start_of


def in_order_of_issue(computation: Computation) -> list[Instruction]:
    """List its instructions, with each such start before its window and its done after."""
    order = computation.instructions
    windows = {instruction: names for instruction in order if (names := window_of(instruction))}
    if not windows:
        return order
    position = {instruction.name: place for place, instruction in enumerate(order)}
    moved: dict[Instruction, float] = {}
    for done in filter(is_done, order):
        if (start := start_of(done)) in windows and all(x in position for x in windows[start]):
            first, last = sorted(position[name] for name in windows[start])
            moved[start], moved[done] = first - 0.25, last + 0.25
    return sorted(order, key=lambda instruction: moved.get(instruction, position[instruction.name]))
