"""The names of the orders, and the split into starts and dones that they all need."""

from typing import Literal

from hlosim.hlo.editing.starts import split_into_start_and_done
from hlosim.hlo.ir import Computation, Names
from hlosim.hlo.ops.opcodes import COLLECTIVES

ScheduleName = Literal["auto", "dumped", "compiler", "memory", "latency-hiding"]


def make_collectives_async(
    computation: Computation, names: Names, kinds: frozenset[str] = COLLECTIVES
) -> None:
    """Split each collective of these kinds into a start and, straight after it, a done."""
    order = []
    for instruction in computation.instructions:
        if instruction.opcode in kinds:
            name, instruction.name = instruction.name, names.fresh(f"{instruction.name}-done")
            order.append(split_into_start_and_done(instruction, names))
            order[-1].name = name  # traces and errors name a transfer by its start
        order.append(instruction)
    computation.instructions = order
