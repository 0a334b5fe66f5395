"""Every link of a cluster, by number.

Each slice or NVLink domain is a *domain*, with a fabric of its own. Each chip also has a NIC on a
leaf switch. The fabric's links come first, then each NIC's two, then each leaf's two to the spine.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hlosim.hlo.ops.groups import Ids
from hlosim.sim.hardware.schema import Network
from hlosim.sim.network.traffic import Fabric, Floats, Loads

OUT, IN = 0, 1


@dataclass(frozen=True, eq=False)
class Wiring:
    fabric: Fabric
    domains: int
    """The number of domains that the module uses."""
    network: Network

    @property
    def chips(self) -> int:
        return self.domains * self.fabric.chips

    @property
    def first_nic_link(self) -> int:
        return self.chips * self.fabric.links_per_chip

    @cached_property
    def widths(self) -> Floats:
        """Give each link's bandwidth, as a multiple of the interconnect's or the network's."""
        network, first_leaf_link = self.network, self.first_nic_link + 2 * self.chips
        leaves = int(self.leaf(np.arange(self.chips)).max()) + 1 if self._can_block else 0
        ports = network.domains_per_leaf * (1 if network.rails else self.fabric.chips)
        return np.repeat([1, ports / network.oversubscription], [first_leaf_link, 2 * leaves])

    @property
    def _can_block(self) -> bool:
        return self.network.oversubscription > 1

    def domain(self, chips: Ids) -> Ids:
        return chips // self.fabric.chips

    def unit(self, chips: Ids) -> Ids:
        """Give each chip's unit, which is the set of domains that share leaf switches."""
        return self.domain(chips) // self.network.domains_per_leaf

    def leaf(self, chips: Ids) -> Ids:
        rails = self.fabric.chips if self.network.rails else 1
        return self.unit(chips) * rails + chips % rails

    def through_nics(
        self, group: Ids, chips: Ids, direction: int, size: Floats, over_spine: Floats
    ) -> list[Loads]:
        """Load the chips' NICs, and the spine with the fraction `over_spine` of that."""
        loads = [Loads(group, self.first_nic_link + 2 * chips + direction, size)]
        if self._can_block:
            uplinks = self.first_nic_link + 2 * (self.chips + self.leaf(chips)) + direction
            loads.append(Loads(group, uplinks, size * over_spine))
        return loads
