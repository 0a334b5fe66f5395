"""Proves that an all-reduce of shards that are padded with zeros is an all-gather.

zeros  = f32[12] broadcast(0)
placed = f32[12] dynamic-update-slice(zeros, shard, 3 * partition-id)
whole  = f32[12] all-reduce(placed), to_apply=add

A `pad` is the same on every device, so it takes a dynamic slice of one, or a select or a
conditional among several, to put each shard in a place of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hlosim.hlo.analysis.known_values import Scope, is_zero
from hlosim.hlo.evaluator.movement import clamped
from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.collectives import reducer_opcode
from hlosim.hlo.ops.groups import Grid, Groups, Ids, device_groups

_PLACING = ("dynamic-update-slice", "pad")
_DATA_OFFSET = "its offset depends on more than constants and device ids"


@dataclass(frozen=True)
class DisguisedGather:
    shard: Instruction
    dimension: int
    groups: Groups
    """Each in the order in which its members' shards lie."""


@dataclass(frozen=True)
class NotProven:
    reason: str


class _RefusalError(Exception):
    pass


def looks_like_gather(instruction: Instruction) -> bool:
    def places(each: Instruction) -> bool:
        choices = {"dynamic-slice": each.operands[:1], "select": each.operands[1:]}.get(
            each.opcode, []
        )
        roots = [branch.root for branch in each.called] if each.opcode == "conditional" else []
        return each.opcode in _PLACING or any(x.opcode == "pad" for x in (*choices, *roots))

    return instruction.opcode == "all-reduce" and any(map(places, instruction.operands))


def prove_gather(all_reduce: Instruction, scope: Scope) -> DisguisedGather | NotProven:
    """Prove that an all-reduce which `looks_like_gather` is one, or say why not.

    Parameters in `scope` must be unknown.
    """
    if len(all_reduce.operands) != 1:
        return NotProven("it reduces several arrays at once")
    if attributes.flag(all_reduce, "constrain_layout"):
        return NotProven("its layout is constrained")
    whole = all_reduce.shape
    adds = "or" if whole.element_type == "pred" else "add"
    if reducer_opcode(all_reduce.callee("to_apply")) != adds:
        return NotProven(f"its reducer is not a plain `{adds}`")
    if whole.dynamic_dims or not whole.rank:
        return NotProven("its result is not an array of fixed size")
    if scope.grid is None:
        return NotProven("the device count is unknown (give --replicas or --partitions)")
    blocks = device_groups(all_reduce, scope.grid).blocks
    if len(blocks) != 1 or sorted(blocks[0].flat) != list(range(scope.grid.devices)):
        return NotProven("its groups differ in size, or do not hold each device once")
    members, group_size = blocks[0], blocks[0].shape[1]
    try:
        shard, corners = _GatherMatcher(whole, group_size, scope, scope.grid).place(
            all_reduce.operands[0], scope
        )
    except _RefusalError as refusal:
        return NotProven(str(refusal))
    dimension = next(iter(_partial(shard.shape, whole)), 0)
    offsets = corners[:, dimension]
    ordered = sorted_by_offset(members, offsets)
    if (offsets[ordered] != np.arange(group_size) * shard.shape.dims[dimension]).any():
        return NotProven("the members of a group do not write each window exactly once")
    return DisguisedGather(shard, dimension, Groups.of(ordered.tolist()))


def _partial(part: Shape, whole: Shape) -> list[int]:
    return [d for d in range(whole.rank) if part.dims[d] != whole.dims[d]]


ShardPlacement = tuple[Instruction, Ids]
"""An array that is zero except for one shard: the shard, and its offsets by device and dimension.
"""


@dataclass
class _GatherMatcher:
    whole: Shape
    group_size: int
    top: Scope
    grid: Grid

    def place(self, placed: Instruction, scope: Scope) -> ShardPlacement:
        if placed.opcode not in _STEPS:
            raise _RefusalError(f"`{placed.name}` does not put a shard among zeros")
        try:
            return _STEPS[placed.opcode](self, placed, scope)
        except RecursionError:
            raise _RefusalError("its padding is nested too deeply") from None

    def _inner(self, part: Instruction, scope: Scope) -> ShardPlacement:
        """Follow `part`, which is the shard or else holds it among zeros."""
        if reason := self._shape_mismatch(part.shape):
            if part.opcode in _STEPS:
                return self.place(part, scope)
            raise _RefusalError(reason)
        if scope is not self.top:
            scope, part, index = scope.source(part)
            if scope is not self.top or index:
                raise _RefusalError("its shard is made inside a branch")
        return part, np.zeros((self.grid.devices, self.whole.rank), np.int64)

    def _shape_mismatch(self, shard: Shape) -> str | None:
        if shard.element_type != self.whole.element_type or shard.dynamic_dims:
            return "the shard and the result are not fixed-size arrays of one type"
        if len(partial := _partial(shard, self.whole)) > 1:
            return "the shard is smaller than the result in more than one dimension"
        step, length = (shape.dims[partial[0] if partial else 0] for shape in (shard, self.whole))
        if step * self.group_size != length or not step:
            return f"{self.group_size} shards of {step} do not make the result's {length}"
        return None

    def _corners(self, starts: list[Instruction], window: Shape, full: Shape, scope: Scope) -> Ids:
        columns = []
        for d, (size, length) in enumerate(zip(window.dims, full.dims, strict=True)):
            if (column := window_offsets(starts, d, length - size, scope, self.grid)) is None:
                raise _RefusalError(_DATA_OFFSET)
            columns.append(column)
        return np.stack(columns, axis=1)

    def update(self, placed: Instruction, scope: Scope) -> ShardPlacement:
        base, part, *starts = placed.operands
        if not is_zero(base):
            raise _RefusalError(f"`{base.name}` is not known to be zero everywhere")
        shard, corners = self._inner(part, scope)
        return shard, corners + self._corners(starts, part.shape, placed.shape, scope)

    def pad(self, placed: Instruction, scope: Scope) -> ShardPlacement:
        (part, fill), padding = placed.operands, np.array(attributes.padding(placed))
        if not is_zero(scope.source(fill)[1]):
            raise _RefusalError(f"`{fill.name}` is not known to be zero")
        if padding[:, 2].any() or padding.min() < 0:
            raise _RefusalError("its pad cuts or spreads the shard")
        shard, corners = self._inner(part, scope)
        return shard, corners + padding[:, 0]

    def window(self, placed: Instruction, scope: Scope) -> ShardPlacement:
        full, *starts = placed.operands
        shard, corners = self.place(full, scope)
        corners = corners - self._corners(starts, placed.shape, full.shape, scope)
        if (corners < 0).any() or (corners + shard.shape.dims > placed.shape.dims).any():
            raise _RefusalError("its slice cuts the shard")
        return shard, corners

    def choice(self, placed: Instruction, scope: Scope) -> ShardPlacement:
        selector, *options = placed.operands
        while selector.opcode == "broadcast":
            selector = selector.operands[0]
        if selector.shape.rank or (value := scope.value(selector)) is None:
            raise _RefusalError(_DATA_OFFSET)
        if value.dtype == bool:
            value = ~value
        chosen = np.where((value < 0) | (value >= len(options)), len(options) - 1, value)
        found = {
            number: self.place(options[number], scope)
            if placed.opcode == "select"
            else self.place(placed.branches[number].root, scope.calling([options[number]]))
            for number in map(int, np.unique(chosen))
        }
        if len(shards := {shard for shard, _ in found.values()}) > 1:
            raise _RefusalError("its branches place different shards")
        return shards.pop(), np.sum(
            [c * (chosen == n)[:, None] for n, (_, c) in found.items()], axis=0
        )


_STEPS = {
    "conditional": _GatherMatcher.choice,
    "dynamic-slice": _GatherMatcher.window,
    "dynamic-update-slice": _GatherMatcher.update,
    "pad": _GatherMatcher.pad,
    "select": _GatherMatcher.choice,
}


def window_offsets(
    starts: Sequence[Instruction], dimension: int, highest: int, scope: Scope, grid: Grid
) -> Ids | None:
    """Return each device's clamped start along one dimension of a dynamic slice or update."""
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
