"""When the GPU compiler rewrites a module that is already scheduled, to save memory.

Its pass counts memory in a way of its own. It leaves out parameters and results, and it knows no
update in place but a loop's, so its count can be well above the buffer assignment's.
"""

import math
from itertools import accumulate

from hlosim.hlo.ir import Computation, Module
from hlosim.hlo.ops.async_forms import is_done
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, sequenced_computations
from hlosim.schedules.flags import Flags
from hlosim.schedules.gpu.flags import SchedulerFlags
from hlosim.schedules.gpu.scheduler import room_bytes
from hlosim.schedules.memory.buffers import Buffer, find_buffers
from hlosim.schedules.memory.liveness import Liveness


def headroom_bytes(module: Module, memory_bytes: int, flags: Flags) -> float:
    """Return how much more the module could hold before it is rewritten. It may be negative."""
    if "rematerialization" in flags.value("xla_disable_hlo_passes", "").split(","):
        return math.inf
    limit = room_bytes(Liveness(module), memory_bytes, SchedulerFlags.of(flags))
    return limit - counted_bytes(module)


def counted_bytes(module: Module) -> int:
    peaks: dict[Computation, int] = {}
    for computation in sequenced_computations(module):
        peaks[computation] = _peak_bytes(computation, peaks)
    return peaks[module.entry]


def _peak_bytes(computation: Computation, callees: dict[Computation, int]) -> int:
    order, buffers = computation.instructions, find_buffers(computation, in_place=False)
    last_reads, results = buffers.last_reads(), set(buffers.results.values())
    for position, done in enumerate(order):
        for held in buffers.read[done.operands[0]] if is_done(done) else ():
            last_reads[held] = max(last_reads[held], position)
    earlier: dict[Buffer, Buffer] = {}
    """A loop's new state lives on in the buffer of the old."""
    for loop in reversed(computation.having("while")):
        for new in buffers.allocated[loop]:
            earlier[new] = old = buffers.values[loop.operands[0]][new.index]
            last_reads[old] = max(last_reads[old], last_reads.get(new, 0))
            results |= {old} if new in results else set()
    change = [0] * (len(order) + 1)
    for position, instruction in enumerate(order):
        for buffer in buffers.allocated[instruction] if instruction.opcode != "parameter" else ():
            if buffer not in results and buffer not in earlier:
                change[position] += buffer.size_bytes
                change[last_reads.get(buffer, position) + 1] -= buffer.size_bytes
    return max(
        live + sum(callees[x] for x in instruction.called if instruction.opcode in CONTROL_FLOW)
        for instruction, live in zip(order, accumulate(change), strict=False)
    )
