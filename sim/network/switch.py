"""The two ways in which the GPUs of a host are joined."""

from dataclasses import dataclass

import numpy as np

from hlosim.hlo.ops.groups import Ids
from hlosim.sim.network.traffic import Loads, Round, Sends


@dataclass(frozen=True)
class Switch:
    """Chips joined by a switch, as in an NVLink domain. Each has one link up and one down."""

    chips: int
    links_per_chip: int = 2

    def route(self, sends: Sends) -> Loads:
        size = np.where(sends.source == sends.target, 0, sends.bytes)
        links = np.concatenate([2 * sends.source, 2 * sends.target + 1])
        return Loads(np.tile(sends.group, 2), links, np.tile(size, 2))

    def hops(self, sources: Ids, targets: Ids) -> Ids:
        return np.asarray(sources != targets, dtype=np.int64)

    def gathers(self, members: Ids) -> dict[str, list[Round]]:
        groups, size = members.shape
        return {"ring": [Round(_all_but_own_share(members), np.full(groups, size - 1))]}

    def all_to_all(self, members: Ids) -> Round:
        # On a switch it matters only how much each chip sends and receives, not to whom.
        return Round(_all_but_own_share(members), np.ones(len(members), np.int64))


@dataclass(frozen=True)
class FullMesh:
    """Chips with a link to each of the others, so a small group uses only a few of its links."""

    chips: int

    @property
    def links_per_chip(self) -> int:
        return self.chips

    def route(self, sends: Sends) -> Loads:
        size = np.where(sends.source == sends.target, 0, sends.bytes)
        return Loads(sends.group, sends.source * self.chips + sends.target % self.chips, size)

    def hops(self, sources: Ids, targets: Ids) -> Ids:
        return np.asarray(sources != targets, dtype=np.int64)

    def gathers(self, members: Ids) -> dict[str, list[Round]]:
        """Gather on as many rings as there are links, which loads them as an all-to-all does."""
        groups, size = members.shape
        return {"ring": [Round(self.all_to_all(members).sends, np.full(groups, size - 1))]}

    def all_to_all(self, members: Ids) -> Round:
        sends = Sends.between(members[:, :, None], members[:, None, :], 1 / members.shape[1])
        return Round(sends, np.ones(len(members), np.int64))


def _all_but_own_share(members: Ids) -> Sends:
    return Sends.between(members, np.roll(members, -1, axis=1), 1 - 1 / members.shape[1])
