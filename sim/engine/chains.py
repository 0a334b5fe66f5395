"""Chains of activities, from which the critical path is read.

While the engine runs, each device and each transfer under way holds the chain that led to it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from hlosim.sim.lowering.steps import Communicate, Compute


@dataclass(eq=False, slots=True)
class PathSegment:
    """A run of kernels, a transfer or a wait, which followed on from the chain `before`."""

    before: "Chain"
    device: int
    step: Compute | Communicate | None
    """The step, or None for a wait for the device's own copy."""
    picoseconds: int


@dataclass(eq=False, slots=True)
class Mark:
    """A note of where one holder's chain stood at the start of an iteration."""

    before: "Chain"
    moment: object
    holder: int


@dataclass(eq=False, slots=True)
class Skip:
    """A note that the period from the marks of `moment` to `ends` happened `times` more."""

    moment: object
    ends: list["Chain"]
    times: int
    holder: int


@dataclass(eq=False, slots=True)
class Shared:
    """A stretch that was run once for all devices, as one of them took it over."""

    before: "Chain"
    device: int
    stretch: "Chain"


Chain = PathSegment | Mark | Skip | Shared | None


class Holder(Protocol):
    """A device's recorder or a request, either of which holds the chain that led to it."""

    chain: Chain


def mark(holders: Sequence[Holder]) -> object:
    """Mark where each holder's chain stands, and return a token of this moment for `skip`."""
    moment = object()
    for number, holder in enumerate(holders):
        holder.chain = Mark(holder.chain, moment, number)
    return moment


def skip(holders: Sequence[Holder], moment: object, times: int) -> None:
    """Note that the period since a marked moment happens `times` more.

    The cluster is in the same state as it was then, so its holders correspond one to one.
    """
    ends = [holder.chain for holder in holders]
    for number, holder in enumerate(holders):
        holder.chain = Skip(moment, ends, times, number)
