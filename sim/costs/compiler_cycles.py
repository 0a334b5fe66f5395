"""The TPU compiler's own estimate of each kernel, and whether it is for a given chip."""

import re

from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.ir.shapes import HBM_SPACE
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.sim.costs.kernel_work import work_of
from hlosim.sim.costs.matmul_times import peak_rate
from hlosim.sim.hardware.schema import Chip

_CYCLES = re.compile(r'"estimated_cycles\\?":\s*\\?"?(\d{1,17})\b')
_LONGEST = 40
_PLAUSIBLE_USE = (0.6, 1.1)


def estimated_cycles(instruction: Instruction) -> int | None:
    found = _CYCLES.search(instruction.attributes.get("backend_config", ""))
    return int(found[1]) if found else None


def timed_instructions(module: Module) -> dict[Instruction, int]:
    sequenced = (each for c in sequenced_computations(module) for each in c.instructions)
    return {each: cycles for each in sequenced if (cycles := estimated_cycles(each))}


def were_estimated_for(timed: dict[Instruction, int], chip: Chip) -> bool:
    """Say whether a dump's cycle estimates are for this chip, which the dump does not name.

    Only on the right chip does the most efficient long kernel come close to the roofline without
    exceeding it.
    """
    if chip.kind != "tpu" or not chip.clock:
        return False
    best = 0.0
    for instruction in sorted(timed, key=lambda each: -timed[each])[:_LONGEST]:
        if work := work_of(instruction):
            arithmetic = sum(matmul.flops / peak_rate(matmul, chip) for matmul in work.matmuls)
            ideal = max(arithmetic, work.moved_bytes[HBM_SPACE] / chip.memory_bandwidth)
            best = max(best, ideal * chip.clock / timed[instruction])
    return _PLAUSIBLE_USE[0] < best <= _PLAUSIBLE_USE[1]
