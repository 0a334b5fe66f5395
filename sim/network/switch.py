"""Chips on a switch, such as the GPUs of an NVLink domain: each has one link up and one down."""

from dataclasses import dataclass

import numpy as np

from hlosim.hlo.groups import Ids
from hlosim.sim.network.traffic import Algorithm, Loads, Sends


@dataclass(frozen=True)
class Switch:
    chips: int
    links_per_chip: int = 2

    def route(self, sends: Sends) -> Loads:
        size = np.where(sends.source == sends.target, 0, sends.bytes)
        links = np.concatenate([2 * sends.source, 2 * sends.target + 1])
        return Loads(np.tile(sends.group, 2), links, np.tile(size, 2))

    def hops(self, sources: Ids, targets: Ids) -> Ids:
        return np.asarray(sources != targets, dtype=np.int64)

    def gather(self, members: Ids) -> Algorithm:
        groups, size = members.shape
        return Algorithm("ring", _all_but_own_share(members), np.full(groups, size - 1))

    def all_to_all(self, members: Ids) -> Algorithm:
        # A switch minds only how much each chip sends and receives, not to whom.
        return Algorithm("direct", _all_but_own_share(members), np.ones(len(members), np.int64))

    def chip_orders(self) -> list[Ids]:
        return [np.arange(self.chips)]


def _all_but_own_share(members: Ids) -> Sends:
    return Sends.between(members, np.roll(members, -1, axis=1), 1 - 1 / members.shape[1])
