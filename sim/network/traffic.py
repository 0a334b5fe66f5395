"""The network model's types: a collective's traffic, its sends, their link loads and its plan."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hlosim.hlo.ops.groups import Groups, Ids

Floats = NDArray[np.float64]

PERMUTE = "collective-permute"


def sums_by_key(keys: Ids, amounts: Floats) -> tuple[Ids, Floats]:
    """Add up the amounts of each key. Return the keys whose sums are positive, and those sums."""
    if keys.max(initial=0) < 8 * len(keys):  # dense enough to need no sorting
        sums = np.bincount(keys, amounts).astype(float, copy=False)
        found = np.flatnonzero(sums > 0)
        return found, sums[found]
    found, inverse = np.unique(keys, return_inverse=True)
    sums = np.bincount(inverse, amounts, len(found)).astype(float)
    return found[sums > 0], sums[sums > 0]


@dataclass(frozen=True)
class Traffic:
    """A kind of collective among given devices, of any size. A permute's groups are its pairs."""

    kind: str
    groups: Groups


@dataclass(frozen=True)
class Sends:
    """Chip-to-chip transfers. Here and below, bytes are fractions of the collective's size."""

    group: Ids
    source: Ids
    target: Ids
    bytes: Floats

    @classmethod
    def between(cls, sources: Ids, targets: Ids, size: ArrayLike) -> "Sends":
        """Build sends from arrays that broadcast together, with the groups on the first axis."""
        group = np.arange(len(sources)).reshape(-1, *(1,) * (sources.ndim - 1))
        columns = np.broadcast_arrays(group, sources, targets, np.asarray(size, dtype=float))
        return cls(*(column.ravel() for column in columns))

    @classmethod
    def join(cls, parts: Iterable["Sends"]) -> "Sends":
        columns = zip(*((p.group, p.source, p.target, p.bytes) for p in parts), strict=True)
        return cls(*map(np.concatenate, columns))

    def where(self, chosen: NDArray[np.bool_]) -> "Sends":
        return Sends(
            self.group[chosen], self.source[chosen], self.target[chosen], self.bytes[chosen]
        )

    def reversed(self) -> "Sends":
        return Sends(self.group, self.target, self.source, self.bytes)


@dataclass(frozen=True)
class Loads:
    """The bytes that each group puts on each link that it uses."""

    group: Ids
    link: Ids
    bytes: Floats

    @classmethod
    def total(cls, parts: Iterable["Loads"], link_count: int) -> "Loads":
        """Add up loads, so that there is one entry for each group and link."""
        columns = zip(*((p.group, p.link, p.bytes) for p in parts), strict=True)
        group, link, size = map(np.concatenate, columns)
        keys, totals = sums_by_key(group * link_count + link, size)
        group = keys // link_count
        return cls(group, keys - group * link_count, totals)


@dataclass(frozen=True)
class Round:
    """The sends of one step of an algorithm, which all happen at once."""

    sends: Sends
    hops: Ids
    """For each group, the links that the last byte has to cross."""
    is_symmetric: bool = False
    """Whether it is known to be the same with every send reversed."""


class Fabric(Protocol):
    """The links within each slice or NVLink domain. Chips are numbered across the whole cluster."""

    @property
    def chips(self) -> int: ...

    @property
    def links_per_chip(self) -> int: ...

    def route(self, sends: Sends) -> Loads: ...

    def hops(self, sources: Ids, targets: Ids) -> Ids: ...

    def gathers(self, members: Ids) -> dict[str, list[Round]]:
        """List its all-gathers, given a row for each group. A reduce-scatter is the reverse."""

    def all_to_all(self, members: Ids) -> Round: ...


@dataclass(frozen=True)
class TransferPhase:
    """A part of a plan, in which a group waits out its latency, copies, and moves its bytes."""

    latency_seconds: Floats
    copy_seconds_per_byte: Floats
    loads: Loads


@dataclass(frozen=True, eq=False)
class TransferPlan:
    """The algorithm chosen for a collective, as the phases that each of its groups runs."""

    traffic: Traffic
    algorithm: str
    phases: list[TransferPhase]
