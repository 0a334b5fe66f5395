"""Turns a program that is all `shard_map` or `pmap` into the program of one device.

    x = f32[64] parameter(0)                          x = f32[16] parameter(0)
    part = f32[16] custom-call(x), "GlobalToLocal"    y = f32[16] call(x)
    y = f32[16] call(part)
    z = f32[64] custom-call(y), "LocalToGlobal"

That is all that the partitioner would do, unless there is work outside the regions, a mesh axis
that is not manual, or an array that must change its sharding. Such a module is left as it is.
"""

import math
import re

from hlosim.hlo.ir import Instruction, Module, attributes
from hlosim.hlo.ir.shapes import HOST_SPACE, tuple_of
from hlosim.hlo.ops import custom_calls
from hlosim.hlo.ops.devices import count_devices, sharded_devices

_TO_LOCAL = ("xla.sdy.GlobalToLocalShape", "SPMDFullToShardShape")
_TO_GLOBAL = ("xla.sdy.LocalToGlobalShape", "SPMDShardToFullShape")
_ANNOTATIONS = ("xla.sdy.FuncResultSharding", "Sharding")
_SHARDY_SHARDING = re.compile(r"<@[^>]*>")
_GSPMD_SHARDING = re.compile(r"\{[^{}]*\}")
_MESH = re.compile(r"#sdy\.mesh<\[([^\]]*)\]")
_AXIS = re.compile(r'"([^"\\]+)\\?"=(\d{1,7})')


class _NeedsPartitionerError(Exception):
    """The module has something that only the real partitioner can work out."""


def per_device(module: Module) -> Module:
    """Return one device's program if no partitioner is needed for it, or else `module`."""
    if module.is_scheduled or not _awaits_partitioning(module):
        return module
    meshes = _MESH.findall(module.attributes.get("frontend_attributes", ""))
    sizes = [{name: int(size) for name, size in _AXIS.findall(mesh)} for mesh in meshes]
    if sizes:  # a proto states its number of devices nowhere else
        devices = max(math.prod(mesh.values()) for mesh in sizes)
        module.attributes.setdefault("num_partitions", str(devices))
    if f"S({HOST_SPACE})" in module.attributes.get("entry_computation_layout", ""):
        return module  # only that line, which has global shapes, says what is on the host
    local, grid = module.clone(), count_devices(module).grid
    split_axes = {name for mesh in sizes for name, size in mesh.items() if size > 1}
    try:
        _Unwrapping(split_axes, is_shardy=bool(meshes)).apply(local)
    except _NeedsPartitionerError:
        return module
    if _awaits_partitioning(local):
        return module
    for computation in local.computations:  # or the real compiler takes it for a manual region
        computation.name = computation.name.removeprefix("xla.sdy.")
    for key in ("entry_computation_layout", "frontend_attributes"):
        local.attributes.pop(key, None)
    local.attributes["num_partitions"] = str(grid.partitions)
    local.notes.append(
        "The whole program is inside `shard_map` or `pmap`, so it is read as one device's. Its "
        "arguments are taken to arrive sharded as those ask."
    )
    return local


def _awaits_partitioning(module: Module) -> bool:
    return any(custom_calls.describe(each).awaits_partitioning for each in module.instructions())


def _require(condition: object) -> None:
    if not condition:
        raise _NeedsPartitionerError


class _Unwrapping:
    """A walk over the entry computation that follows each global array to its local one."""

    def __init__(self, split_axes: set[str], is_shardy: bool) -> None:
        self._split_axes, self._is_shardy = split_axes, is_shardy
        self._arrays: dict[Instruction, list[Instruction]] = {}
        """The local arrays that each instruction with a global shape stands for."""
        self._shardings: dict[Instruction, str] = {}
        self._replaced: dict[Instruction, Instruction] = {}
        """The operand of each sharding annotation that was dropped."""
        self._split: set[Instruction] = set()
        """The parameters that have been given their local shape."""

    def apply(self, module: Module) -> None:
        entry = module.entry
        kept = [instruction for instruction in entry.instructions if self._visit(instruction)]
        _require(entry.root in self._arrays)
        _require(all(each in self._split or sharded_devices(each) < 2 for each in entry.parameters))
        results = self._arrays[entry.root]
        if entry.root.opcode == "parameter" or not entry.root.shape.is_tuple:
            entry.root = results[0]
        else:
            shape = tuple_of(result.shape for result in results)
            entry.root = Instruction(entry.root.name, shape, "tuple", results)
            kept.append(entry.root)
        entry.instructions = kept
        for instruction in kept:
            instruction.attributes.pop("frontend_attributes", None)
        for instruction in module.instructions():
            instruction.attributes.pop("sharding", None)

    def _visit(self, instruction: Instruction) -> bool:
        """Follow one instruction, and say whether it stays."""
        target = attributes.custom_call_target(instruction)
        instruction.operands = [
            self._replaced.get(operand, operand) for operand in instruction.operands
        ]
        is_global = any(operand in self._arrays for operand in instruction.operands)
        if instruction.opcode in ("parameter", "constant"):
            _require(not instruction.shape.is_tuple)
            self._bind(instruction, [instruction])
            return True
        if target in _TO_LOCAL:
            return self._enter_region(instruction)
        if target in _TO_GLOBAL:
            _require(not is_global and instruction.operands)
            self._require_all_axes_manual(instruction)
            self._bind(instruction, instruction.operands, "xla.sdy.out_shardings")
            return False
        if not is_global:
            if target in _ANNOTATIONS:
                self._replaced[instruction] = instruction.operands[0]
                return False
            _require(instruction.opcode in ("call", "get-tuple-element"))
            # A call with no operands does not show that it is local, so its name must.
            _require(instruction.operands or "manual_computation" in instruction.called[0].name)
            return True
        arrays = self._arrays_in(instruction)
        if instruction.opcode == "get-tuple-element":
            arrays = [arrays[attributes.integer(instruction, "index")]]
        elif instruction.opcode == "reshape":  # which only carries a result's sharding
            _require(instruction.shape.dims == instruction.operands[0].shape.dims)
        else:
            _require(instruction.opcode == "tuple" or target in _ANNOTATIONS)
        self._bind(instruction, arrays)
        return False

    def _enter_region(self, instruction: Instruction) -> bool:
        self._require_all_axes_manual(instruction)
        arrays, shapes = self._arrays_in(instruction), list(instruction.shape.leaves.values())
        _require(len(arrays) == len(shapes))
        if self._is_shardy:
            self._require_same_shardings(instruction, arrays, "xla.sdy.in_shardings")
        for array, shape in zip(arrays, shapes, strict=True):
            if array.opcode == "parameter" and array not in self._split:
                array.shape = shape
                self._split.add(array)
            _require(array.shape.dims == shape.dims)
        # It stays, at no cost, so that what reads it is known to read local arrays.
        instruction.opcode = "tuple" if instruction.shape.is_tuple else "reshape"
        instruction.operands, instruction.attributes = arrays, {}
        return True

    def _require_all_axes_manual(self, boundary: Instruction) -> None:
        if self._is_shardy:
            manual = attributes.frontend_attributes(boundary).get("xla.sdy.manual_axes", "")
            _require(self._split_axes <= set(re.findall(r'"([^"\\]+)\\?"', manual)))
        elif attributes.custom_call_target(boundary) in _TO_LOCAL:
            _require(boundary.attributes.get("sharding") == "{manual}")

    def _arrays_in(self, instruction: Instruction) -> list[Instruction]:
        _require(all(operand in self._arrays for operand in instruction.operands))
        return [array for operand in instruction.operands for array in self._arrays[operand]]

    def _bind(
        self, instruction: Instruction, arrays: list[Instruction], key: str = "xla.sdy.sharding"
    ) -> None:
        _require(len(arrays) == len(instruction.shape.leaves))
        self._arrays[instruction] = list(arrays)
        self._require_same_shardings(instruction, arrays, key)

    def _require_same_shardings(
        self, instruction: Instruction, arrays: list[Instruction], key: str
    ) -> None:
        """Require that the shardings in this attribute match those already seen for the arrays."""
        if self._is_shardy:
            stated = _SHARDY_SHARDING.findall(
                attributes.frontend_attributes(instruction).get(key, "")
            )
        else:
            stated = _GSPMD_SHARDING.findall(instruction.attributes.get("sharding", ""))
        _require(len(stated) in (0, len(arrays)))
        for array, sharding in zip(arrays, stated, strict=False):
            _require(self._shardings.setdefault(array, sharding) == sharding)
