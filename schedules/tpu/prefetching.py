"""Reads weights into VMEM while the core waits for a synchronous collective.

The compiler does that with background copies of parts of an array. Here the matmuls that follow
are marked with the bytes that they find in VMEM. It matters where matmuls wait for HBM, as in
decoding, where it hides small all-reduces.
"""

from hlosim.hlo.analysis.known_values import is_invariant
from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.marks import mark_prefetched
from hlosim.hlo.ops.opcodes import COLLECTIVES, CONTROL_FLOW, sequenced_computations
from hlosim.schedules.target import Costs
from hlosim.schedules.tpu.chains import collective_seconds


def prefetch_weights(module: Module, costs: Costs, room_bytes: int) -> None:
    computations = sequenced_computations(module)
    bodies = {loop.callee("body") for holder in computations for loop in holder.having("while")}
    for computation in computations:
        if computation in bodies or computation is module.entry:
            _prefetch(computation, computation in bodies, costs, room_bytes)


def _prefetch(computation: Computation, is_body: bool, costs: Costs, room_bytes: int) -> None:
    order = computation.instructions
    waits = [place for place, instruction in enumerate(order) if instruction.opcode in COLLECTIVES]
    if not waits:
        return
    # An iteration's last collective hides the reads of the next iteration's first matmuls.
    last = waits[-1]
    spare_seconds, left_bytes = 0.0, room_bytes
    for instruction in order[last:] + order[:last] if is_body else order:
        if instruction.opcode in COLLECTIVES:
            spare_seconds += collective_seconds(instruction, costs)
            left_bytes = room_bytes
        elif instruction.opcode in CONTROL_FLOW:
            spare_seconds = 0
        elif spare_seconds and (streamed_bytes := costs.streamed_bytes(instruction)):
            weight_bytes = _weight_bytes(instruction, computation, is_body)
            rate = streamed_bytes / costs.compute_seconds(instruction)
            if early := int(min(spare_seconds * rate, streamed_bytes, weight_bytes, left_bytes)):
                mark_prefetched(instruction, early)
                costs.forget(instruction)
            left_bytes -= early
            spare_seconds = max(spare_seconds - early / rate, 0) if left_bytes else 0


def _weight_bytes(kernel: Instruction, computation: Computation, is_body: bool) -> int:
    """Add up its operands in HBM that are there from the start, and so can be read at any time."""
    total = 0
    for operand in kernel.operands:
        while operand.opcode == "bitcast":
            operand = operand.operands[0]
        is_given = operand.opcode == "parameter"
        if operand.opcode == "get-tuple-element" and operand.operands[0].opcode == "parameter":
            index = (attributes.integer(operand, "index"),)
            is_given = not is_body or is_invariant(computation, index)
        total += operand.shape.hbm_bytes if is_given else 0
    return total
