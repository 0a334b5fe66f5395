"""Chains of activities, from which the critical path is read.

While the engine runs, each device and each transfer under way holds the chain that led to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from hlosim.sim.lowering.steps import Communicate, Compute


@dataclass(eq=False, slots=True)
class Activity:
    before: "Chain"
    device: int
    step: Compute | Communicate | None
    """None for a wait for the device's own copy."""
    picoseconds: int


@dataclass(eq=False, slots=True)
class Mark:
    """Where one holder's chain stood at the start of an iteration."""

    before: "Chain"
    moment: object
    holder: int


@dataclass(eq=False, slots=True)
class Skip:
    """The period from the marks of `moment` to these `ends` happened `times` more."""

    moment: object
    ends: list["Chain"]
    times: int
    holder: int


Chain = Activity | Mark | Skip | None


class Holder(Protocol):
    chain: Chain


def mark(holders: Sequence[Holder]) -> object:
    """Returns the moment, for `skip`."""
    moment = object()
    for number, holder in enumerate(holders):
        holder.chain = Mark(holder.chain, moment, number)
    return moment


def skip(holders: Sequence[Holder], moment: object, times: int) -> None:
    """The cluster is in the state that it had at the moment, so its holders correspond."""
    ends = [holder.chain for holder in holders]
    for number, holder in enumerate(holders):
        holder.chain = Skip(moment, ends, times, number)
