"""How far the compiler had got when a module was dumped."""

import enum

from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.ops import custom_calls
from hlosim.hlo.ops.collectives import as_collective
from hlosim.hlo.ops.devices import count_devices, sharded_devices
from hlosim.hlo.support.errors import InvalidModuleError
from hlosim.hlo.text.other_formats import HOW_TO_DUMP


class Stage(enum.StrEnum):
    NOT_PARTITIONED = "not partitioned"
    PARTITIONED = "partitioned"
    SCHEDULED = "scheduled"


def stage_of(module: Module) -> Stage:
    if module.is_scheduled:
        return Stage.SCHEDULED
    if module.entry.name.endswith("_spmd") or count_devices(module).grid.partitions == 1:
        return Stage.PARTITIONED
    instructions = list(module.instructions())
    if any(custom_calls.describe(instruction).awaits_partitioning for instruction in instructions):
        return Stage.NOT_PARTITIONED
    # Parameters keep their shardings afterwards, so those count only where nothing communicates.
    is_per_device = any(as_collective(i) or i.opcode == "partition-id" for i in instructions)
    if not is_per_device and any(map(_is_sharded, instructions)):
        return Stage.NOT_PARTITIONED
    return Stage.PARTITIONED


def require_partitioned(module: Module) -> None:
    if stage_of(module) is Stage.NOT_PARTITIONED:
        raise InvalidModuleError(
            "this module is not partitioned yet: it has the shapes of the whole program, not of "
            "one device. Add --compiler xla, or use the after_optimizations dump of the same "
            f"program. {HOW_TO_DUMP}"
        )


def _is_sharded(instruction: Instruction) -> bool:
    frontend = instruction.attributes.get("frontend_attributes", "")
    return sharded_devices(instruction) > 1 or "xla.sdy.sharding" in frontend
