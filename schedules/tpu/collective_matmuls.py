"""Where the TPU scheduler puts collective matmuls, and how it orders their bodies.

The partitioner writes such a matmul as a loop that multiplies one shard while permutes bring the
next.
"""

import math

from hlosim.hlo.ir import Computation, Instruction, post_order
from hlosim.hlo.ops.async_forms import is_done, start_of, stem_of
from hlosim.hlo.ops.opcodes import COLLECTIVES, CONTROL_FLOW, has_side_effect
from hlosim.schedules.tpu.chains import can_overlap_chain


def is_collective_matmul(body: Computation) -> bool:
    """Say whether it holds only permutes, at least one for each matmul, and light work."""
    opcodes = [stem_of(each) for each in body.instructions if not is_done(each)]
    return (
        (COLLECTIVES | CONTROL_FLOW).intersection(opcodes) == {"collective-permute"}
        and 0
        < sum(map(can_overlap_chain, body.instructions))
        <= opcodes.count("collective-permute")
        and not any(map(has_side_effect, body.instructions))
    )


def order_in_rounds(body: Computation) -> None:
    """In each round, start every permute that can start, run a matmul, and finish them."""
    depth: dict[Instruction, int] = {}  # how many permutes must finish first, one after the other
    rounds: dict[int, list[Instruction]] = {}
    for instruction in body.instructions:
        depth[instruction] = max((depth[p] for p in instruction.predecessors), default=0)
        if instruction.opcode == "collective-permute-done" and start_of(instruction):
            rounds.setdefault(depth[instruction], []).append(instruction)
            depth[instruction] += 1
    needed_by = dict.fromkeys(body.instructions, len(rounds))
    for instruction in reversed(body.instructions):
        if instruction.opcode == "collective-permute-start":
            needed_by[instruction] = depth[instruction]
        for earlier in instruction.predecessors:
            needed_by[earlier] = min(needed_by[earlier], needed_by[instruction])
    matmuls = [each for each in body.instructions if can_overlap_chain(each) and needed_by[each]]
    matmuls.sort(key=lambda instruction: (needed_by[instruction], depth[instruction]))
    share = math.ceil(len(matmuls) / max(len(rounds), 1))
    wanted: list[Instruction] = []
    for number, dones in sorted(rounds.items()):
        wanted += [done.operands[0] for done in dones]
        wanted += [*matmuls[number * share : (number + 1) * share], *dones]
    body.instructions = post_order([*wanted, *body.instructions])


def postpone_gradient_loops(computation: Computation, bodies: set[Computation]) -> None:
    """Run last the loops with these bodies whose results no other matmul needs.

    The scheduler works from the end and takes first whatever leads to a transfer. That brings
    these loops last, and leaves the layout copies of their inputs to run as early as they can.
    """
    order = computation.instructions
    loops = [each for each in order if each.opcode == "while" and each.callee("body") in bodies]
    urgent: set[Instruction] = set()
    for instruction in reversed(order) if loops else ():
        if instruction in urgent or can_overlap_chain(instruction) or has_side_effect(instruction):
            urgent.update(instruction.predecessors)
    if not (late := {instruction for instruction in loops if instruction not in urgent}):
        return
    inputs = {x for loop in late for x in loop.operands[0].operands}
    copies = {x.operands[0]: x for x in order if x in inputs and x.opcode == "copy"}
    fills = {x for x in inputs if not x.operands and x.opcode != "parameter"} - urgent
    late |= fills | {loop.operands[0] for loop in late if loop.operands[0].opcode == "tuple"}
    for instruction in order:
        if instruction not in urgent and not late.isdisjoint(instruction.predecessors):
            late.add(instruction)
    early = (x for each in order if each not in late for x in (each, copies.get(each, each)))
    computation.instructions = post_order([*early, *order])
