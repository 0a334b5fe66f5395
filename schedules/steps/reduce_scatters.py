"""An all-reduce of which each device keeps only its own slice becomes a reduce-scatter.

    before: dynamic-slice(all-reduce(gradient), 512 * partition-id)
    after:  reduce-scatter(gradient)

Where several members of a group keep the same slice, a small all-reduce among those follows.
"""

from collections.abc import Hashable, Iterator, Set

import numpy as np

from hlosim.hlo.analysis.disguised_gathers import sorted_by_offset, window_offsets
from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.trip_counts import computation_scopes
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.transfers import (
    CollectiveEnds,
    drop_unused_operands,
    results_of,
    transfer_like,
)
from hlosim.hlo.evaluator.values import is_elided
from hlosim.hlo.ir import Instruction, Module, Users
from hlosim.hlo.ops.groups import Grid, Groups, Ids, device_groups, group_attributes
from hlosim.hlo.passes.dce import remove_dead_code, remove_dead_instructions

_ELIDED_TABLE = (
    "The dump leaves out a table of offsets, so a slice of an all-reduce that uses it is taken to "
    "be a reduce-scatter. Dump with --xla_dump_large_constants=true to have that checked."
)


def form_reduce_scatters(module: Module, grid: Grid, unmatched: Set[str] = frozenset()) -> None:
    """`unmatched` names the opcodes through which the compiler cannot follow an offset."""
    builder, is_edited = Builder(module), False
    for computation, scope in computation_scopes(module, grid).items():
        reductions = [CollectiveEnds(each, each) for each in computation.having("all-reduce")]
        users = computation.users() if reductions else {}
        replacements: dict[Instruction, Instruction] = {}
        for reduction in reductions:
            # The arrays of a combined all-reduce that are scattered alike stay combined.
            alike: dict[Hashable, tuple[int, Ids, dict[Instruction, Instruction]]] = {}
            for window, operand in _only_sliced(reduction.start, users, computation.root):
                steps = _offset_steps(window, scope) if unmatched else ()
                if any(step.opcode in unmatched for step in steps):
                    continue
                if split := _find_split(reduction.start, window, scope, grid, module.notes):
                    key = (split[0], split[1].shape, split[1].tobytes())
                    alike.setdefault(key, (*split, {}))[2][window] = operand
            for dimension, devices, windows in alike.values():
                replacements |= _scatter(builder, reduction, windows, dimension, devices, grid)
        if replacements:
            computation.replace(replacements)
            remove_dead_instructions(computation, set())
        combined = [
            each for each in reductions if each.done.shape.is_tuple and _is_split(each, users)
        ]
        drop_unused_operands(computation, combined)
        is_edited |= bool(replacements or combined)
    if is_edited:
        remove_dead_code(module)


def _is_split(reduction: CollectiveEnds, users: Users) -> bool:
    return all(user.opcode == "get-tuple-element" for user in users[reduction.done])


def _only_sliced(
    reduction: Instruction, users: Users, root: Instruction
) -> Iterator[tuple[Instruction, Instruction]]:
    """Each dynamic slice that is all that is kept of a result, with that result's operand."""
    if reduction.shape.is_tuple and not _is_split(CollectiveEnds(reduction, reduction), users):
        return
    for number, operand in enumerate(reduction.operands):
        results = results_of(reduction, number, users)
        uses = [user for result in results for user in users[result]]
        is_window = len(uses) == 1 and uses[0].opcode == "dynamic-slice"
        if is_window and uses[0].operands[0] in results and root not in (reduction, *results):
            yield uses[0], operand


def _find_split(
    reduction: Instruction, window: Instruction, scope: Scope, grid: Grid, notes: list[str]
) -> tuple[int, Ids] | None:
    """The scattered dimension, and the devices as [group, slice that they keep, sharer]."""
    whole, kept = window.operands[0].shape.dims, window.shape.dims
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
        if not _reads_elided_table(window, scope):
            return None
        if _ELIDED_TABLE not in notes:
            notes.append(_ELIDED_TABLE)
        return dimension, members.reshape(len(members), slices, -1)
    ordered = sorted_by_offset(members, offsets).reshape(len(members), slices, -1)
    tiles = (offsets[ordered] == np.arange(slices)[:, None] * kept[dimension]).all()
    return (dimension, ordered) if tiles else None


def _offset_steps(window: Instruction, scope: Scope) -> set[Instruction]:
    """Give the instructions from which a dynamic slice's offsets are computed."""
    steps, todo = set(), [scope.source(start) for start in window.operands[1:]]
    while todo:
        place, instruction, _ = todo.pop()
        if instruction not in steps:
            steps.add(instruction)
            todo += [place.source(operand) for operand in instruction.operands]
    return steps


def _reads_elided_table(window: Instruction, scope: Scope) -> bool:
    """Whether the offset would be known, had the dump kept all of its constants."""
    steps = _offset_steps(window, scope)
    return all(step.opcode != "parameter" for step in steps) and any(map(is_elided, steps))


def _scatter(
    builder: Builder,
    reduction: CollectiveEnds,
    windows: dict[Instruction, Instruction],
    dimension: int,
    devices: Ids,
    grid: Grid,
) -> dict[Instruction, Instruction]:
    """What stands for each window, given the operand that it is a slice of the sum of."""

    def collective(opcode: str, operands: list[Instruction], rows: Ids) -> list[Instruction]:
        made = transfer_like(builder, reduction, operands, [w.shape for w in windows], False).done
        made.opcode, made.name = opcode, builder.names.fresh(opcode)
        groups = Groups.of(rows.reshape(-1, rows.shape[-1]).tolist())
        made.attributes |= group_attributes(groups, made, grid, next(builder.channel_ids))
        if opcode == "reduce-scatter":
            made.attributes["dimensions"] = f"{{{dimension}}}"
        return builder.elements(made)

    results = collective("reduce-scatter", list(windows.values()), devices.swapaxes(1, 2))
    if devices.shape[2] > 1:
        results = collective("all-reduce", results, devices)
    return dict(zip(windows, results, strict=True))
