"""Linked lists of what each event had to wait for, from which the critical path is read.

Each device and each transfer in flight points to its latest node, and each node to the one before.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from hlosim.sim.lowering.steps import Communicate, Compute


@dataclass(eq=False, slots=True)
class PathSegment:
    """A run of kernels, a transfer or a wait, which started when the chain `before` ended."""

    before: "Chain"
    device: int
    step: Compute | Communicate | None
    """The step, or None for a wait for the device's own copy."""
    picoseconds: int


@dataclass(eq=False, slots=True)
class IterationMark:
    """Marks the start of a loop iteration in one owner's chain."""

    before: "Chain"
    token: object
    owner: int


@dataclass(eq=False, slots=True)
class SkippedPeriods:
    """Says that the period from the marks with `token` to `ends` repeats `times` more."""

    token: object
    ends: list["Chain"]
    times: int
    owner: int


@dataclass(eq=False, slots=True)
class SharedRegion:
    """A region that was simulated once for all devices, spliced into one device's chain."""

    before: "Chain"
    device: int
    region: "Chain"


Chain = PathSegment | IterationMark | SkippedPeriods | SharedRegion | None


class ChainOwner(Protocol):
    """A device's recorder or a transfer request, each of which keeps its own chain."""

    chain: Chain


def mark(owners: Sequence[ChainOwner]) -> object:
    """Append a mark to each owner's chain, and return the token by which `skip` finds them."""
    token = object()
    for number, owner in enumerate(owners):
        owner.chain = IterationMark(owner.chain, token, number)
    return token


def skip(owners: Sequence[ChainOwner], token: object, times: int) -> None:
    """Record that the period since the marks with this token repeats `times` more.

    The cluster is in the same state as it was at the marks, so the owners correspond one to one.
    """
    ends = [owner.chain for owner in owners]
    for number, owner in enumerate(owners):
        owner.chain = SkippedPeriods(token, ends, times, number)
