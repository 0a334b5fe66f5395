"""Slices or hosts on a network, and the plan for a collective across them.

Each slice or host is a *domain* with a fabric of its own. Every chip also has a NIC, and the
network behind the NICs is taken to carry all that they can send.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from hlosim.hlo.groups import Ids
from hlosim.sim.hardware import Hardware
from hlosim.sim.network.switch import Switch
from hlosim.sim.network.traffic import (
    PERMUTE,
    Algorithm,
    Fabric,
    Floats,
    Loads,
    Phase,
    Plan,
    Sends,
    Traffic,
)


@dataclass(frozen=True)
class _Parts:
    """Of some groups, the members that share a domain. All these parts have one size."""

    group: Ids
    chips: Ids
    group_size: Ids

    @property
    def share(self) -> Floats:
        return np.asarray(self.chips.shape[1] / self.group_size)


class Cluster:
    def __init__(self, hardware: Hardware, fabric: Fabric, domains: int, placement: Ids) -> None:
        self.hardware = hardware
        self.fabric = fabric
        self.domains = domains
        self.placement = placement
        """Each device's chip."""
        chips = (int(placement.max()) // fabric.chips + 1) * fabric.chips
        self._nics = Switch(chips)
        self._first_nic_link = chips * fabric.links_per_chip
        self.link_bytes_per_second = np.repeat(
            [hardware.interconnect.bytes_per_second, hardware.network.bytes_per_second],
            [self._first_nic_link, 2 * chips],
        )
        self._plans: dict[Traffic, Plan] = {}

    @property
    def chips(self) -> int:
        return self.domains * self.fabric.chips

    def plan(self, traffic: Traffic) -> Plan:
        if traffic not in self._plans:
            name, phases = self._phases(traffic)
            if phases:
                moves = np.bincount(phases[0].loads.group, minlength=len(traffic.groups.rows)) > 0
                launch = self.hardware.interconnect.launch * moves
                phases[0] = replace(phases[0], latency_seconds=phases[0].latency_seconds + launch)
            self._plans[traffic] = Plan(traffic, name, phases, self.link_bytes_per_second)
        return self._plans[traffic]

    def _phases(self, traffic: Traffic) -> tuple[str, list[Phase]]:
        count = len(traffic.groups.rows)
        group, device = traffic.groups.members
        chip = self.placement[device]
        if len(group) == count:  # nobody has a peer
            return "none", []
        if traffic.kind in (PERMUTE, "collective-broadcast"):
            onward = group[1:] == group[:-1]  # each member passes the whole buffer to the next
            sends = Sends(
                group[1:][onward], chip[:-1][onward], chip[1:][onward], np.ones(onward.sum())
            )
            return "direct" if traffic.kind == PERMUTE else "chain", [self._chain(sends, count)]
        parts = list(self._parts(group, chip))
        is_all_to_all = traffic.kind.endswith("all-to-all")
        inner = self.fabric.all_to_all if is_all_to_all else self.fabric.gather
        algorithms = [inner(each.chips) if each.chips.shape[1] > 1 else None for each in parts]
        names = sorted({algorithm.name for algorithm in algorithms if algorithm})
        if any((each.share < 1).any() for each in parts):
            names.append("network")
        kinds = ["reduce-scatter", "all-gather"] if traffic.kind == "all-reduce" else [traffic.kind]
        return " + ".join(names), [self._exchange(kind, parts, algorithms, count) for kind in kinds]

    def _parts(self, group: Ids, chip: Ids) -> Iterator[_Parts]:
        key = group * self.domains + chip // self.fabric.chips
        order = np.argsort(key, kind="stable")
        _, firsts, sizes = np.unique(key[order], return_index=True, return_counts=True)
        for size in np.unique(sizes):
            members = order[firsts[sizes == size, None] + np.arange(size)]
            owner = group[members[:, 0]]
            yield _Parts(owner, chip[members], np.bincount(group)[owner])

    def _exchange(
        self, kind: str, parts: list[_Parts], algorithms: list[Algorithm | None], count: int
    ) -> Phase:
        """Within and between domains at once, as a pipelined hierarchical collective runs."""
        is_all_to_all = kind.endswith("all-to-all")
        loads = []
        hops, domains = np.zeros(count, np.int64), np.zeros(count, np.int64)
        for each, algorithm in zip(parts, algorithms, strict=True):
            np.add.at(domains, each.group, 1)
            size = each.chips.shape[1]
            if algorithm:
                sends = algorithm.sends.reversed() if kind == "reduce-scatter" else algorithm.sends
                scale = each.share[sends.group] if is_all_to_all else 1
                sends = Sends(
                    each.group[sends.group], sends.source, sends.target, sends.bytes * scale
                )
                loads.append(self.fabric.route(sends))
                np.maximum.at(hops, each.group, algorithm.hops)
            # A gather needs each foreign shard once in a domain, so its members share that load.
            foreign = np.repeat((1 - each.share) / (1 if is_all_to_all else size), size)
            for direction in (0, 1):
                links = self._first_nic_link + 2 * each.chips.ravel() + direction
                loads.append(Loads(np.repeat(each.group, size), links, foreign))
        network_hops = np.minimum(domains - 1, 1) if is_all_to_all else domains - 1
        return self._phase(loads, hops, network_hops)

    def _chain(self, sends: Sends, count: int) -> Phase:
        is_local = sends.source // self.fabric.chips == sends.target // self.fabric.chips
        local, remote = sends.where(is_local), sends.where(~is_local)
        through_nics = self._nics.route(remote)
        loads = [
            self.fabric.route(local),
            replace(through_nics, link=through_nics.link + self._first_nic_link),
        ]
        hops = np.bincount(local.group, self.fabric.hops(local.source, local.target), count)
        return self._phase(loads, hops.astype(np.int64), np.bincount(remote.group, minlength=count))

    def _phase(self, loads: list[Loads], hops: Ids, network_hops: Ids) -> Phase:
        hardware = self.hardware
        latency = (
            hops * hardware.interconnect.hop_latency + network_hops * hardware.network.hop_latency
        )
        return Phase(latency.astype(float), Loads.total(loads, len(self.link_bytes_per_second)))
