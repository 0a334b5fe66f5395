"""Builds the start and done of a collective, and holds the hints on where to schedule them."""

from typing import Literal

from hlosim.hlo.ir import Computation, Instruction, Names, attributes, post_order
from hlosim.hlo.ir.marks import PLACEMENT
from hlosim.hlo.ops.async_forms import start_shape

PlacementHint = Literal["when-needed", "whole-iteration", "as-written"]
"""A pass knows no times, so it leaves a hint on a new gather for the scheduler to follow.

`when-needed` starts it just early enough to be hidden. `whole-iteration` is for data that another
iteration uses: it is in flight across the whole loop body. `as-written` leaves it where it is.
"""


def split_into_start_and_done(collective: Instruction, names: Names) -> Instruction:
    """Turn a synchronous collective into its done, in place, and return the new start."""
    kind = collective.opcode
    start = collective.copy(names.fresh(f"{collective.name}-start"), collective.operands)
    start.opcode = f"{kind}-start"
    start.control_predecessors = collective.control_predecessors
    start.shape = start_shape(kind, collective.operands, collective.shape)
    collective.opcode, collective.operands = f"{kind}-done", [start]
    collective.attributes, collective.callees, collective.control_predecessors = {}, {}, ()
    collective.inherited = ()  # its origins, which given costs follow, have moved to the start
    return start


def set_placement_hint(start: Instruction, placement: PlacementHint) -> None:
    attributes.set_frontend_attribute(start, PLACEMENT, placement)


def placement_hint(start: Instruction) -> str | None:
    if PLACEMENT not in start.attributes.get("frontend_attributes", ""):
        return None
    return attributes.frontend_attributes(start).get(PLACEMENT)


def span_whole_iteration(body: Computation) -> None:
    """Start the gathers and copies that are for another iteration first, and finish them last."""
    dones = {
        instruction: instruction.operands[0]
        for instruction in body.instructions
        if instruction.opcode in ("all-gather-done", "copy-done")
        and placement_hint(instruction.operands[0]) == "whole-iteration"
    }
    last = set(dones)  # and all that depends on them
    for instruction in body.instructions if dones else ():
        if not last.isdisjoint(instruction.operands):
            last.add(instruction)
    in_between = (instruction for instruction in body.instructions if instruction not in last)
    body.instructions = post_order([*dones.values(), *in_between, *body.instructions])
