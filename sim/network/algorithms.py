"""The ways to run a collective, each as bytes on links and hops, whatever the links' speed.

A collective that spans domains is pipelined, so its two levels load their links at once. The
members of a group that share a domain share their NICs too, and send along their own rails.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hlosim.hlo.ops.groups import Groups, Ids
from hlosim.hlo.ops.opcodes import ROOTED_COLLECTIVES
from hlosim.sim.network.switch import Switch
from hlosim.sim.network.torus import Torus
from hlosim.sim.network.traffic import PERMUTE, Floats, Loads, Round, Sends, Traffic, sums_by_key
from hlosim.sim.network.wiring import IN, OUT, Wiring

Style = Literal["steps", "in-switch", "all-to-all", "pairs"]
"""The style of a route, which decides the protocols that can carry it."""


@dataclass(frozen=True, eq=False)
class RouteStage:
    """A part of a route whose loads are on the links at once. Hops are given for each group."""

    loads: Loads
    hops: Ids
    network_hops: Ids


@dataclass(frozen=True)
class Route:
    """One algorithm for a collective, as the stages that it runs one after another."""

    name: str
    style: Style
    stages: list[RouteStage]
    copied: Floats
    """For each group, the fraction that a member keeps for itself and has to copy."""
    messages: int = 0
    """The most peers that one chip has to reach through its NIC, beyond the first."""


class Router:
    """Routes collectives for one placement. Those among the same devices share their stages."""

    def __init__(self, wiring: Wiring, placement: Ids) -> None:
        self._wiring, self._placement = wiring, placement
        self._layouts: dict[Groups, _GroupLayout] = {}

    def routes(self, traffic: Traffic) -> list[Route]:
        group, device = traffic.groups.members
        is_rooted = traffic.kind in ROOTED_COLLECTIVES
        if traffic.kind == PERMUTE or (is_rooted and isinstance(self._wiring.fabric, Torus)):
            return [_chain(traffic, self._wiring, group, self._placement[device])]
        if traffic.groups not in self._layouts:
            self._layouts[traffic.groups] = _GroupLayout(
                self._wiring, group, self._placement[device]
            )
        layout = self._layouts[traffic.groups]
        if is_rooted:
            return [layout.rooted()]
        if traffic.kind.endswith("all-to-all"):
            return [layout.all_to_all()]
        return list(layout.gathers(traffic.kind))


def _chain(traffic: Traffic, wiring: Wiring, group: Ids, chip: Ids) -> Route:
    """Route a permute or a broadcast, in which each member passes the whole buffer on."""
    count, onward = len(traffic.groups.rows), group[1:] == group[:-1]
    sends = Sends(group[1:][onward], chip[:-1][onward], chip[1:][onward], np.ones(onward.sum()))
    is_local = wiring.domain(sends.source) == wiring.domain(sends.target)
    local, remote = sends.where(is_local), sends.where(~is_local)
    over_spine = (wiring.leaf(remote.source) != wiring.leaf(remote.target)).astype(float)
    loads = [
        wiring.fabric.route(local),
        *wiring.through_nics(remote.group, remote.source, OUT, remote.bytes, over_spine),
        *wiring.through_nics(remote.group, remote.target, IN, remote.bytes, over_spine),
    ]
    hops = np.bincount(local.group, wiring.fabric.hops(local.source, local.target), count)
    network_hops = np.bincount(remote.group, minlength=count)
    stage = RouteStage(Loads.total(loads, len(wiring.widths)), hops.astype(np.int64), network_hops)
    on_one_chip = (stage.hops + stage.network_hops == 0).astype(float)
    if traffic.kind == PERMUTE:
        return Route("direct", "pairs", [stage], on_one_chip)
    return Route("chain", "steps", [stage], on_one_chip * (np.bincount(group) > 1))


@dataclass(frozen=True)
class _LocalGroups:
    """Equally sized parts of groups. A part is the chips of one group within one domain."""

    group: Ids
    chips: Ids
    leaves_unit: Floats
    """The fraction of the group's other chips that lie behind the spine."""
    borders_unit: tuple[Floats, Floats]
    """Whether the next domain of its group lies behind the spine, and whether the last does."""

    @property
    def size(self) -> int:
        return int(self.chips.shape[1])


class _GroupLayout:
    """How groups are distributed over the domains. Two devices on one chip count once."""

    def __init__(self, wiring: Wiring, group: Ids, chip: Ids) -> None:
        self.wiring = wiring
        self.devices = np.bincount(group)
        places, _ = sums_by_key(group * wiring.chips + chip, np.ones(len(chip)))
        group, chip = np.divmod(places, wiring.chips)
        self.chips = np.bincount(group)
        _, firsts, sizes = np.unique(
            group * wiring.domains + wiring.domain(chip), return_index=True, return_counts=True
        )
        owner, unit = group[firsts], wiring.unit(chip[firsts])
        self.domains = np.bincount(owner)
        first_part = (np.cumsum(self.domains) - self.domains)[owner]
        place = np.arange(len(owner)) - first_part
        ahead, behind = (
            unit[first_part + (place + n) % self.domains[owner]] != unit for n in (1, -1)
        )
        _, unit_number = np.unique(owner * wiring.domains + unit, return_inverse=True)
        outside = self.chips[owner] - np.bincount(unit_number, sizes)[unit_number]
        leaves_unit = outside / np.maximum(self.chips[owner] - sizes, 1)
        self.parts = [
            _LocalGroups(
                owner[chosen],
                chip[firsts[chosen, None] + np.arange(size)],
                leaves_unit[chosen],
                (ahead[chosen].astype(float), behind[chosen].astype(float)),
            )
            for size in sorted(set(sizes.tolist()))
            for chosen in [sizes == size]
        ]
        self.own_share = np.where(self.devices > 1, 1 / self.devices, 0)
        self.crosses = self.domains > 1
        self._stage_cache: dict[tuple[str, bool, bool], list[RouteStage]] = {}

    def all_to_all(self) -> Route:
        devices_per_chip, loads, hops = self.devices / self.chips, [], np.zeros_like(self.chips)
        for part in self.parts:
            local = part.size / self.chips[part.group]
            if part.size > 1:
                inner = self.wiring.fabric.all_to_all(part.chips)
                loads.append(self._routed(part, inner, local * devices_per_chip[part.group], hops))
            loads += self._nics(
                part, (1 - local) * devices_per_chip[part.group], (part.leaves_unit,) * 2
            )
        stage = self._stage(loads, hops, self.crosses.astype(np.int64))
        peers = max(int((self.chips[part.group] - part.size).max()) for part in self.parts)
        return Route("direct", "all-to-all", [stage], self.own_share, max(peers - 1, 0))

    def rooted(self) -> Route:
        """Pass the buffer from or to one member along several rings, which share out the NICs."""
        fabric = self.wiring.fabric
        rounds = [
            fabric.gathers(part.chips)["ring"] if part.size > 1 else [] for part in self.parts
        ]
        stage = self._flat_ring(rounds, (self.chips > 1).astype(float))
        return Route("chain", "steps", [stage], ((self.chips == 1) & (self.devices > 1)) * 1.0)

    def gathers(self, kind: str) -> Iterator[Route]:
        fabric = self.wiring.fabric
        inner = [fabric.gathers(part.chips) if part.size > 1 else {} for part in self.parts]
        names = list({name: None for algorithms in inner for name in algorithms})
        shared = [name for name in names if all(name in each for each in inner if each)]
        levels = {
            name: [each.get(name) or next(iter(each.values()), []) for each in inner]
            for name in shared or names[:1] or ["ring"]
        }
        for name, rounds in levels.items():
            stages = self._two_levels(name, rounds, kind, self.domains - 1)
            label = "hierarchical" if self.crosses.any() and names else name
            yield Route(label, "steps", stages, self.own_share)
        if isinstance(fabric, Torus):
            return
        if self.crosses.any() and names:
            lap = self._flat_ring(levels["ring"], 1 - 1 / self.chips)
            yield Route("ring", "steps", [lap] * (1 + (kind == "all-reduce")), self.own_share)
        depth = np.ceil(np.log2(self.domains)).astype(np.int64)
        # Up and down a double binary tree, each domain sends the buffer twice; of two, once.
        share = np.where(self.domains > 2, 1, 1 / 2) if kind == "all-reduce" else None
        if self.crosses.any() and (kind == "all-reduce" or not names):
            stages = self._two_levels("tree", levels["ring"], kind, depth, share)
            yield Route("tree", "steps", stages, self.own_share)
        if kind == "all-reduce" and isinstance(fabric, Switch) and names and share is not None:
            stage = self._in_switch(depth, share)
            yield Route("in-switch", "in-switch", [stage], 0 * self.own_share)

    def _two_levels(
        self,
        name: str,
        rounds: list[list[Round]],
        kind: str,
        network_hops: Ids,
        foreign: Floats | None = None,
    ) -> list[RouteStage]:
        """Build the stages of a collective that runs within domains and between them at once.

        A gather needs each foreign shard only once in a domain.
        """
        stages, is_symmetric = [], all(each.is_symmetric for inner in rounds for each in inner)
        for half in ("reduce-scatter", "all-gather") if kind == "all-reduce" else (kind,):
            is_reversed = half != "all-gather" and not is_symmetric
            if (key := (name, is_reversed, foreign is None)) not in self._stage_cache:
                made = self._round_stages(rounds, is_reversed, network_hops, foreign)
                self._stage_cache[key] = list(made)
            stages += self._stage_cache[key][:: 1 if half == "all-gather" else -1]
        return stages

    def _round_stages(
        self,
        rounds: list[list[Round]],
        is_reversed: bool,
        network_hops: Ids,
        foreign: Floats | None,
    ) -> Iterator[RouteStage]:
        """Make a stage of each round within the domains. The first also crosses between them."""
        for number in range(max(1, *map(len, rounds))):
            loads, hops = [], np.zeros_like(self.chips)
            for part, inner in zip(self.parts, rounds, strict=True):
                for each in inner[number : number + 1]:
                    each = replace(each, sends=each.sends.reversed()) if is_reversed else each
                    loads.append(self._routed(part, each, np.ones(len(part.group)), hops))
                outside = 1 - part.size / self.chips[part.group]
                size = outside if foreign is None else (outside > 0) * foreign[part.group]
                loads += self._nics(part, size / part.size * (number == 0), part.borders_unit)
            yield self._stage(loads, hops, network_hops * (number == 0))

    def _flat_ring(self, rounds: list[list[Round]], passed: Floats) -> RouteStage:
        """Build one ring through every member, each of which passes on this share of the buffer."""
        loads = []
        for part, inner in zip(self.parts, rounds, strict=True):
            for each in inner:
                scale = passed[part.group] / (1 - 1 / part.size)
                loads.append(self._routed(part, each, scale, np.zeros_like(self.chips)))
            sent = (passed * self.crosses)[part.group] / part.size
            loads += self._nics(part, sent, part.borders_unit)
        return self._stage(loads, self.chips - self.domains, self.domains - 1)

    def _in_switch(self, depth: Ids, share: Floats) -> RouteStage:
        """Build an all-reduce that the switch sums.

        Each chip sends its buffer up, gets back its part of the sum, and has that multicast.
        """
        loads, hops = [], np.zeros_like(self.chips)
        for part in self.parts:
            if part.size > 1:
                sends = Sends.between(part.chips, np.roll(part.chips, -1, 1), 1 + 1 / part.size)
                inner = Round(sends, np.full(len(part.group), 2))
                loads.append(self._routed(part, inner, np.ones(len(part.group)), hops))
            sent = (2 * share * self.crosses)[part.group] / part.size
            loads += self._nics(part, sent, part.borders_unit)
        return self._stage(loads, hops, 2 * depth)

    def _routed(self, part: _LocalGroups, inner: Round, scale: Floats, hops: Ids) -> Loads:
        """Put a round's sends on the links, and raise each group's `hops` to what it takes."""
        np.maximum.at(hops, part.group, inner.hops)
        sends = inner.sends
        return self.wiring.fabric.route(
            replace(sends, group=part.group[sends.group], bytes=sends.bytes * scale[sends.group])
        )

    def _nics(
        self, part: _LocalGroups, size: Floats, over_spine: tuple[Floats, ...]
    ) -> list[Loads]:
        group, each = np.repeat(part.group, part.size), np.repeat(size, part.size)
        return [
            loads
            for direction, fraction in zip((OUT, IN), over_spine, strict=True)
            for loads in self.wiring.through_nics(
                group, part.chips.ravel(), direction, each, np.repeat(fraction, part.size)
            )
        ]

    def _stage(self, loads: list[Loads], hops: Ids, network_hops: Ids) -> RouteStage:
        return RouteStage(Loads.total(loads, len(self.wiring.widths)), hops, network_hops)
