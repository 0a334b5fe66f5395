"""Builds the start and done of a collective."""

from hlosim.hlo.ir import Instruction, Names
from hlosim.hlo.shapes import tuple_of


def split_into_start_and_done(collective: Instruction, names: Names) -> Instruction:
    """Turn a synchronous collective into its done, in place, and return the new start."""
    kind = collective.opcode
    start = collective.copy(names.fresh(f"{collective.name}-start"), collective.operands)
    start.opcode = f"{kind}-start"
    start.control_predecessors = collective.control_predecessors
    inputs = [operand.shape for operand in collective.operands]
    if kind != "all-reduce":
        is_bare = kind in ("all-gather", "collective-permute") and len(inputs) == 1
        start.shape = tuple_of([inputs[0] if is_bare else tuple_of(inputs), collective.shape])
    collective.opcode, collective.operands = f"{kind}-done", [start]
    collective.attributes, collective.callees, collective.control_predecessors = {}, {}, ()
    return start
