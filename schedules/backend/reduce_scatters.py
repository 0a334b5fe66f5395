"""An all-reduce of which each device keeps only its own slice becomes a reduce-scatter.

    before: dynamic-slice(all-reduce(gradient), 512 * partition-id)
    after:  reduce-scatter(gradient)

Where several members of a group keep the same slice, a small all-reduce among those follows.
"""

from collections.abc import Iterator
from itertools import count

import numpy as np

from hlosim.hlo.analysis.disguised_gathers import sorted_by_offset, window_offsets
from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.trip_counts import computation_scopes
from hlosim.hlo.collectives import unused_channel_id
from hlosim.hlo.evaluator.values import is_elided
from hlosim.hlo.groups import Grid, Groups, Ids, device_groups, group_attributes
from hlosim.hlo.ir import Instruction, Module, Names
from hlosim.hlo.passes.dce import remove_dead_code

_ELIDED_TABLE = (
    "The dump leaves out a table of offsets, so a slice of an all-reduce that uses it is taken to "
    "be a reduce-scatter. Dump with --xla_dump_large_constants=true to have that checked."
)


def form_reduce_scatters(module: Module, grid: Grid) -> None:
    names, channel_ids = Names.of(module), count(unused_channel_id(module))
    for computation, scope in computation_scopes(module, grid).items():
        users = computation.users()
        replacements = {}
        for each in computation.instructions:
            reduction = each.operands[0] if each.opcode == "dynamic-slice" else None
            if (
                reduction
                and reduction.opcode == "all-reduce"
                and users[reduction] == [each]
                and reduction is not computation.root
                and (split := _find_split(reduction, each, scope, grid, module.notes))
            ):
                replacements[each] = _scatter(reduction, each, *split, grid, names, channel_ids)
        if replacements:
            computation.redirect(replacements)
            computation.restore_order()
    remove_dead_code(module)


def _find_split(
    reduction: Instruction, window: Instruction, scope: Scope, grid: Grid, notes: list[str]
) -> tuple[int, Ids] | None:
    """The scattered dimension, and the devices as [group, slice that they keep, sharer]."""
    whole, kept = reduction.shape.dims, window.shape.dims
    partial = [d for d in range(len(whole)) if kept[d] != whole[d]]
    blocks = device_groups(reduction, grid).blocks
    if len(partial) != 1 or len(blocks) != 1 or 0 in kept:
        return None
    (dimension,), (members,) = partial, blocks
    slices, left_over = divmod(whole[dimension], kept[dimension])
    if left_over or members.shape[1] % slices:
        return None
    highest = whole[dimension] - kept[dimension]
    offsets = window_offsets(window.operands[1:], dimension, highest, scope, grid)
    if offsets is None:
        if not _reads_elided_table(window.operands[1:], scope):
            return None
        if _ELIDED_TABLE not in notes:
            notes.append(_ELIDED_TABLE)
        return dimension, members.reshape(len(members), slices, -1)
    ordered = sorted_by_offset(members, offsets).reshape(len(members), slices, -1)
    tiles = (offsets[ordered] == np.arange(slices)[:, None] * kept[dimension]).all()
    return (dimension, ordered) if tiles else None


def _reads_elided_table(starts: list[Instruction], scope: Scope) -> bool:
    """Whether the offset would be known, had the dump kept all of its constants."""
    sources, todo = set(), [scope.origin(start) for start in starts]
    while todo:
        place, instruction, _ = todo.pop()
        if instruction not in sources:
            sources.add(instruction)
            todo += [place.origin(operand) for operand in instruction.operands]
            if instruction.opcode == "parameter":
                return False
    return any(map(is_elided, sources))


def _scatter(
    reduction: Instruction,
    window: Instruction,
    dimension: int,
    devices: Ids,
    grid: Grid,
    names: Names,
    channel_ids: Iterator[int],
) -> Instruction:
    def collective(opcode: str, operand: Instruction, rows: Ids) -> Instruction:
        made = reduction.copy(names.fresh(opcode), [operand])
        made.opcode, made.shape = opcode, window.shape
        groups = Groups.of(rows.reshape(-1, rows.shape[-1]).tolist())
        made.attributes |= group_attributes(groups, reduction, grid, next(channel_ids))
        return made

    scattered = collective("reduce-scatter", reduction.operands[0], devices.swapaxes(1, 2))
    scattered.attributes["dimensions"] = f"{{{dimension}}}"
    return collective("all-reduce", scattered, devices) if devices.shape[2] > 1 else scattered
