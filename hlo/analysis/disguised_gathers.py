"""Proves that a zero-fill, a dynamic-update-slice and an all-reduce make an all-gather.

zeros  = f32[12] broadcast(0)
placed = f32[12] dynamic-update-slice(zeros, shard, 3 * partition-id)
whole  = f32[12] all-reduce(placed), to_apply=add
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hlosim.hlo import attributes
from hlosim.hlo.analysis.known_values import Scope, is_zero
from hlosim.hlo.collectives import reducer_opcode
from hlosim.hlo.evaluator.movement import clamped
from hlosim.hlo.groups import Grid, Groups, Ids, device_groups
from hlosim.hlo.ir import Instruction


@dataclass(frozen=True)
class DisguisedGather:
    shard: Instruction
    dimension: int
    groups: Groups
    """Each in the order in which its members' shards lie."""


@dataclass(frozen=True)
class NotProven:
    reason: str


def looks_like_gather(instruction: Instruction) -> bool:
    return instruction.opcode == "all-reduce" and any(
        operand.opcode == "dynamic-update-slice" for operand in instruction.operands
    )


def prove_gather(all_reduce: Instruction, scope: Scope) -> DisguisedGather | NotProven:
    """For an instruction that `looks_like_gather`. Parameters in `scope` must be unknown."""
    if len(all_reduce.operands) != 1:
        return NotProven("it reduces several arrays at once")
    if attributes.flag(all_reduce, "constrain_layout"):
        return NotProven("its layout is constrained")
    (placed,), whole = all_reduce.operands, all_reduce.shape
    base, shard, *starts = placed.operands
    adds = "or" if whole.element_type == "pred" else "add"
    if reducer_opcode(all_reduce.callee("to_apply")) != adds:
        return NotProven(f"its reducer is not a plain `{adds}`")
    if not is_zero(base):
        return NotProven(f"`{base.name}` is not known to be zero everywhere")
    if shard.shape.element_type != whole.element_type or whole.dynamic_dims or not whole.rank:
        return NotProven("the shard and the result are not fixed-size arrays of one type")
    if scope.grid is None:
        return NotProven("the device count is unknown (give --replicas or --partitions)")
    grid = scope.grid
    blocks = device_groups(all_reduce, grid).blocks
    if len(blocks) != 1 or sorted(blocks[0].flat) != list(range(grid.devices)):
        return NotProven("its groups differ in size, or do not hold each device once")
    members, group_size = blocks[0], blocks[0].shape[1]

    sizes = zip(shard.shape.dims, whole.dims, strict=True)
    partial = [d for d, (part, full) in enumerate(sizes) if part != full]
    if len(partial) > 1:
        return NotProven("the shard is smaller than the result in more than one dimension")
    dimension = partial[0] if partial else 0
    step, length = shard.shape.dims[dimension], whole.dims[dimension]
    if step * group_size != length or not step:
        return NotProven(f"{group_size} shards of {step} do not make the result's {length}")
    offsets = window_offsets(starts, dimension, length - step, scope, grid)
    if offsets is None:
        return NotProven("its offset depends on more than constants and device ids")
    ordered = sorted_by_offset(members, offsets)
    if (offsets[ordered] != np.arange(group_size) * step).any():
        return NotProven("the members of a group do not write each window exactly once")
    return DisguisedGather(shard, dimension, Groups.of(ordered.tolist()))


def window_offsets(
    starts: Sequence[Instruction], dimension: int, highest: int, scope: Scope, grid: Grid
) -> Ids | None:
    """Each device's clamped start along one dimension of a dynamic slice or update."""
    if highest == 0:
        return np.zeros(grid.devices, np.int64)
    is_vector = starts[0].shape.rank == 1
    value = scope.value(starts[0 if is_vector else dimension])
    if value is None:
        return None
    start = value[:, dimension] if is_vector else value
    return np.broadcast_to(clamped(start, highest), grid.devices)


def sorted_by_offset(members: Ids, offsets: Ids) -> Ids:
    return np.take_along_axis(members, np.argsort(offsets[members], axis=1, kind="stable"), axis=1)
