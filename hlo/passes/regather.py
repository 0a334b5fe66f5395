"""Distant users of a gather get their own: the inverse of all-gather CSE.

before: g = all-gather(w); a = f(g); ...;                    b = h(a, g)
after:  g = all-gather(w); a = f(g); ...; g2 = all-gather(w); b = h(a, g2)
"""

from dataclasses import dataclass
from itertools import pairwise

from pydantic import NonNegativeInt

from hlosim.hlo.analysis.heights import heights
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.starts import set_placement_hint
from hlosim.hlo.editing.transfers import Gather, drop_unused_operands, find_gathers, transfer_like
from hlosim.hlo.ir import Computation, Instruction, Module, Users, post_order
from hlosim.hlo.ops.async_forms import is_start
from hlosim.hlo.ops.opcodes import MAIN_WORK, sequenced_computations
from hlosim.hlo.passes.what_if import Refusals, WhatIf, inline_communicating_calls

_CHEAP = ("bitcast", "convert", "copy", "reshape", "transpose")


@dataclass(frozen=True)
class _Uses:
    gather: Gather
    views: list[Instruction]
    """The gather's results and the cheap operations on them, operands first."""
    users: list[tuple[int, Instruction]]
    """Everything else that takes a view, each with its place, in order."""

    def clusters(self, distance: int) -> list[list[Instruction]]:
        found = [[user] for _, user in self.users[:1]]
        for (before, _), (place, user) in pairwise(self.users):
            if place - before > distance:
                found.append([])
            found[-1].append(user)
        return found


class Regather(WhatIf):
    """Give each distant user of an all-gather its own, so that the result need not stay live."""

    name = "regather"
    threshold_option = "distance"
    replaces = "all-gather-cse"

    distance: NonNegativeInt = 0

    def rewrite(self, builder: Builder, refusals: Refusals) -> bool:
        changed = False
        for computation in sequenced_computations(builder.module):
            all_uses = _find_uses(builder, computation, refusals)
            starts = [
                _gather_again(builder, uses, cluster)
                for uses in all_uses
                for cluster in uses.clusters(self.distance)[1:]
            ]
            unused = [uses for uses in all_uses if not uses.users]
            computation.restore_order()
            _remove(computation, unused)
            if builder.module.is_scheduled:
                _start_one_kernel_early(computation, list(filter(is_start, starts)))
            changed |= bool(starts or unused)
        return changed

    def turning_points(self, module: Module) -> list[int]:
        inline_communicating_calls(draft := module.clone())
        builder, gaps = Builder(draft), {0}
        for computation in sequenced_computations(draft):
            for uses in _find_uses(builder, computation, {}):
                gaps.update(b - a for (a, _), (b, _) in pairwise(uses.users))
        return sorted(gaps)


def _find_uses(builder: Builder, computation: Computation, refusals: Refusals) -> list[_Uses]:
    if not (gathers := find_gathers(builder, computation, refusals)):
        return []
    users, ordered = computation.users(), computation.control_ends()
    if builder.module.is_scheduled:
        places = {each: position for position, each in enumerate(computation.instructions)}
    else:
        places = {each: -height for each, height in heights(computation, users).items()}
    return [_uses(gather, computation, users, places, ordered) for gather in gathers]


def _uses(
    gather: Gather,
    computation: Computation,
    users: Users,
    places: dict[Instruction, int],
    ordered: set[Instruction],
) -> _Uses:
    views, real = list(gather.results), {}
    for view in views:
        for user in users[view]:
            if user.opcode in _CHEAP and user not in ordered and user is not computation.root:
                views.append(user)
            else:
                real[user] = places[user]
    if computation.root in gather.results:  # being the result is a use that needs this very one
        real[computation.root] = places[computation.root]
    return _Uses(gather, views, sorted(((p, u) for u, p in real.items()), key=lambda u: u[0]))


def _gather_again(builder: Builder, uses: _Uses, cluster: list[Instruction]) -> Instruction:
    """Give the cluster its own gather and views, and return the start."""
    gather = uses.gather
    again = transfer_like(
        builder, gather.transfer, [gather.shard], [gather.shape], gather.transfer.is_async
    )
    views = set(uses.views)
    taken = (operand for user in cluster for operand in user.operands if operand in views)
    needed = post_order(taken, lambda view: views.intersection(view.operands))
    copies = builder.copy_all(needed, dict.fromkeys(gather.results, again.done))
    for user in cluster:
        user.operands = [copies.get(operand, operand) for operand in user.operands]
    if again.is_async:
        set_placement_hint(again.start, "when-needed")
    return again.start


def _remove(computation: Computation, unused: list[_Uses]) -> None:
    gone = {view for uses in unused for view in uses.views}
    transfers = [uses.gather.transfer for uses in unused]
    gone.update(transfer.start for transfer in transfers if transfer.done in gone)
    computation.instructions = [each for each in computation.instructions if each not in gone]
    drop_unused_operands(computation, dict.fromkeys(transfers))


def _start_one_kernel_early(computation: Computation, starts: list[Instruction]) -> None:
    """Move each start ahead of one kernel, for the sake of the printed module.

    A simulation knows the times, and places them again.
    """
    order: list[Instruction] = []
    wanted, last_kernel = set(starts), 0
    for instruction in computation.instructions:
        if instruction in wanted and instruction.operands[0] not in order[last_kernel:]:
            order.insert(last_kernel, instruction)
            last_kernel += 1
            continue
        if instruction.opcode in MAIN_WORK or instruction.opcode == "fusion":
            last_kernel = len(order)
        order.append(instruction)
    computation.instructions = order
