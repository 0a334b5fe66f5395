"""Explains why a device had to wait for a transfer. Times are picoseconds."""

from typing import Literal

from hlosim.sim.engine.flows import fair_rates
from hlosim.sim.engine.folding import FlowShape, Folding, GroupClass
from hlosim.sim.engine.rendezvous import TransferRequest
from hlosim.sim.lowering.steps import PICOSECONDS, Communicate
from hlosim.sim.network.traffic import TransferPlan

Cause = Literal["synchronous", "nothing to overlap with", "shared link", "late peer"]

_ROUNDING = 100
"""A delay this short comes only from how picoseconds were rounded."""


class IdleLinks:
    """Times each transfer as if no other collective were using the links."""

    def __init__(self, folding: Folding) -> None:
        self._folding = folding
        self._rates: dict[TransferPlan, dict[FlowShape, float]] = {}
        self._times: dict[tuple[GroupClass, int], int] = {}

    def picoseconds(self, step: Communicate, groups: GroupClass) -> int:
        size = step.size_bytes
        if (groups, size) not in self._times:
            rates = self._rates_of(step.plan)
            self._times[groups, size] = sum(
                shape.latency_picoseconds
                + round(shape.copy_picoseconds * size)
                + (round(size * shape.peak_bytes / rates[shape]) if shape.peak_bytes else 0)
                for shape in groups.flows
            )
        return self._times[groups, size]

    def _rates_of(self, plan: TransferPlan) -> dict[FlowShape, float]:
        """Find a plan's flow rates with all its groups active, so folding cannot change them."""
        if plan not in self._rates:
            classes = {m.groups: None for plans in self._folding.memberships for m in plans[plan]}
            capacity = self._folding.link_bytes_per_second / PICOSECONDS
            self._rates[plan] = {}
            for phase in zip(*(groups.flows for groups in classes), strict=True):
                if moving := tuple(shape for shape in phase if shape.peak_bytes):
                    self._rates[plan] |= fair_rates(moving, capacity)
        return self._rates[plan]


def split_wait(
    request: TransferRequest, began: int, now: int, idle: IdleLinks
) -> list[tuple[Cause, int]]:
    """Attribute the wait for a transfer that has just ended to its causes.

    Late peers are charged first, then contention for links. The rest is due to the schedule.
    """
    step, wait, took, uncontended = request.step, now - began, 0, 0
    for membership, rendezvous in request.joined:
        took = max(took, rendezvous.took)
        uncontended = max(
            uncontended, idle.picoseconds(step, membership.groups) + rendezvous.dragged
        )
    late = request.age(now) - request.queued - took
    shared = request.queued + max(took - uncontended, 0)
    parts: list[tuple[Cause, int]] = []
    if late > _ROUNDING:
        parts.append(("late peer", late := min(late, wait)))
        wait -= late
    if wait and shared > _ROUNDING:
        parts.append(("shared link", shared := min(shared, wait)))
        wait -= shared
    if wait:
        parts.append(("synchronous" if step.is_synchronous else "nothing to overlap with", wait))
    return parts
