"""The order that XLA's TPU compiler would choose."""

from hlosim.hlo.editing.inlining import remove_barriers
from hlosim.hlo.ir import Computation, Instruction, Module, Names, post_order
from hlosim.hlo.ops.async_forms import is_done, start_of
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.hlo.passes.dce import remove_dead_from
from hlosim.schedules.memory.liveness import Liveness
from hlosim.schedules.ordering.base import make_collectives_async
from hlosim.schedules.ordering.latency_hiding import hide_latency
from hlosim.schedules.ordering.xla_memory_order import order_for_memory
from hlosim.schedules.target import Target
from hlosim.schedules.tpu import flags as tpu_flags
from hlosim.schedules.tpu.chains import GatherChains, gather_when_needed
from hlosim.schedules.tpu.collective_matmuls import (
    is_collective_matmul,
    order_in_rounds,
    postpone_gradient_loops,
)

_PERMUTES_IN_FLIGHT = 5
_REACHES = (16, 1, 0)
"""How many matmuls early a gather may start: the most seen, then fewer to save memory."""
_CAPPED = (
    "Gathers were overlapped less than they could be, to stay within the scheduler's memory limit "
    f"({tpu_flags.MEMORY_PERCENT})."
)


def order(module: Module, target: Target) -> None:
    """Schedule a module whose kernels are made, in place."""
    order_for_memory(Liveness(module))
    for computation in (computations := sequenced_computations(module)):
        remove_barriers(computation)  # they only stop merging and fusion, which are over
    remove_dead_from(module, computations)
    overlaps = tpu_flags.overlaps(target)
    if target.flags.value(tpu_flags.LATENCY_HIDING, True):
        _overlap(module, target, overlaps)


def _overlap(module: Module, target: Target, overlaps: dict[str, tpu_flags.Overlap]) -> None:
    names, percent = Names.of(module), target.flags.value(tpu_flags.MEMORY_PERCENT, 95.0)
    limit_bytes = int(target.memory_bytes * percent / 100)
    computations = sequenced_computations(module)
    if collective_matmuls := set(filter(is_collective_matmul, computations)):
        _postpone_within(module, collective_matmuls, limit_bytes)
    kinds = frozenset(kind for kind, overlap in overlaps.items() if overlap != "synchronous")
    if has_chains := overlaps["all-gather"] == "chain":
        kinds -= {"all-gather"}
    for computation in computations:
        gather_when_needed(computation)
        make_collectives_async(computation, names, kinds)
    hide_latency(Liveness(module), target.costs, 1, limit_bytes)
    for computation in computations:
        if computation in collective_matmuls:
            order_in_rounds(computation)
        _limit_permutes(computation)
    if has_chains:
        _chain_within(module, target, limit_bytes, names)


def _postpone_within(module: Module, bodies: set[Computation], limit_bytes: int) -> None:
    given = {each: each.instructions for each in sequenced_computations(module)}
    for computation in given:
        postpone_gradient_loops(computation, bodies)
    if Liveness(module).peak_bytes > limit_bytes:
        for computation, instructions in given.items():
            computation.instructions = instructions


def _limit_permutes(computation: Computation) -> None:
    """Finish the oldest permute before one too many would start."""
    dones = {start_of(each): each for each in computation.instructions if is_done(each)}
    in_flight: list[Instruction] = []
    order = []
    for instruction in computation.instructions:
        if instruction.opcode == "collective-permute-start" and instruction in dones:
            if len(in_flight) == _PERMUTES_IN_FLIGHT:
                order.append(in_flight.pop(0))
            in_flight.append(dones[instruction])
        elif instruction in in_flight:
            in_flight.remove(instruction)
        order.append(instruction)
    computation.instructions = post_order(order)


def _chain_within(module: Module, target: Target, limit_bytes: int, names: Names) -> None:
    """Chain the gathers with the longest reach that keeps the peak within the limit."""
    chains = [GatherChains(each, target.costs, names) for each in sequenced_computations(module)]
    for reach in _REACHES:
        for each in chains:
            each.place(reach)
        if not reach or Liveness(module).peak_bytes <= limit_bytes:
            break
    if reach != _REACHES[0]:
        module.notes.append(_CAPPED)
