"""Finds the devices, groups and links that behave alike, so that each class is simulated once.

They form a graph: devices belong to groups, and groups load links. Its coarsest equitable
partition is found by colour refinement: start from what each node is, and keep recolouring it
by its neighbours until no class splits. Within a class, every node then sees the same classes
in the same amounts, so by induction over time they all do the same thing at the same moment.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hlosim.hlo.groups import Ids
from hlosim.sim.lowering.steps import (
    PICOSECONDS,
    Choose,
    Communicate,
    Repeat,
    Step,
    all_steps,
    picoseconds,
)
from hlosim.sim.network.traffic import PERMUTE, Floats, Phase, TransferPlan

_Hashes = NDArray[np.uint64]
_LOAD_RESOLUTION = 2.0**40  # loads that differ only by rounding get one label


@dataclass(frozen=True, eq=False)
class FlowShape:
    """One phase of one class of groups, for a collective of one byte."""

    latency_picoseconds: int
    copy_picoseconds: float
    peak_bytes: float
    """On the link that one group loads most. A flow's rate is measured there."""
    links: Ids
    """Classes of links."""
    weights: Floats
    """The bytes that all groups of the class put on one such link, for each of `peak_bytes`."""


@dataclass(frozen=True, eq=False)
class GroupClass:
    number: int
    flows: list[FlowShape]
    arrivals: int
    """How many classes of devices must arrive, counting a permute's two sides apart."""


@dataclass(frozen=True)
class Membership:
    """A class of devices in a class of groups."""

    side: str | None
    groups: GroupClass
    devices: tuple[int, ...]
    """The group of the class's first device."""


@dataclass(frozen=True)
class Folding:
    class_of_device: Ids
    first_devices: list[int]
    class_sizes: list[int]
    memberships: list[dict[TransferPlan, list[Membership]]]
    """For each class of devices."""
    link_bytes_per_second: Floats
    """For each class of links."""
    class_of_link: Ids
    group_classes: list[GroupClass]
    """Of all plans, by number."""

    def islands(self) -> list[list[int]]:
        """The classes of devices, in sets that share no group and no link with each other."""
        parents = list(range(len(self.memberships)))

        def root(number: int) -> int:
            while parents[number] != number:
                parents[number] = parents[parents[number]]
                number = parents[number]
            return number

        members: dict[GroupClass, int] = {}
        for number, by_plan in enumerate(self.memberships):
            for membership in chain.from_iterable(by_plan.values()):
                parents[root(number)] = root(members.setdefault(membership.groups, number))
        if len(set(map(root, parents))) > 1:
            users: dict[int, int] = {}
            for groups, number in members.items():
                for link in chain.from_iterable(flow.links.tolist() for flow in groups.flows):
                    parents[root(number)] = root(users.setdefault(link, number))
        islands: dict[int, list[int]] = {}
        for number in range(len(parents)):
            islands.setdefault(root(number), []).append(number)
        return list(islands.values())


def fold(
    steps: Sequence[Step], speeds: Floats, link_bytes_per_second: Floats, enabled: bool = True
) -> Folding:
    plans = list({step.plan: None for step in all_steps(steps) if isinstance(step, Communicate)})
    graph = _Graph(devices := len(speeds), link_bytes_per_second, plans)
    graph.mark(0, speeds.view(np.uint64))
    for step in all_steps(steps):
        if isinstance(step, Repeat | Choose):
            graph.mark(
                0,
                np.broadcast_to(step.counts if isinstance(step, Repeat) else step.choices, devices),
            )
    colours = graph.refine() if enabled else np.arange(len(graph.colours), dtype=np.uint64)

    class_of_device, first_devices = _classes(colours[:devices])
    class_of_link, first_links = _classes(colours[devices : devices + len(link_bytes_per_second)])
    memberships: list[dict[TransferPlan, list[Membership]]] = [{} for _ in first_devices]
    group_classes: list[GroupClass] = []
    for plan, first in graph.first_group.items():
        rows = plan.traffic.groups.rows
        class_of_group, first_groups = _classes(colours[first : first + len(rows)])
        flows = [_flow_shapes(p, class_of_group, first_groups, class_of_link) for p in plan.phases]
        sides = {side: of[first_devices] for side, of in _group_of_device(plan, devices).items()}
        joined = np.concatenate([class_of_group[of[of >= 0]] for of in sides.values()])
        classes = [
            GroupClass(
                len(group_classes) + number, [phase[number] for phase in flows], int(arrivals)
            )
            for number, arrivals in enumerate(np.bincount(joined))
        ]
        group_classes += classes
        for number, membership in enumerate(memberships):
            membership[plan] = [
                Membership(side, classes[class_of_group[of[number]]], rows[of[number]])
                for side, of in sides.items()
                if of[number] >= 0
            ]
    return Folding(
        class_of_device,
        first_devices.tolist(),
        np.bincount(class_of_device).tolist(),
        memberships,
        link_bytes_per_second[first_links],
        class_of_link,
        group_classes,
    )


class _Graph:
    """Nodes are numbered: the devices, the links, and then each plan's groups."""

    def __init__(
        self, devices: int, link_bytes_per_second: Floats, plans: list[TransferPlan]
    ) -> None:
        sizes = [devices, len(link_bytes_per_second), *(len(p.traffic.groups.rows) for p in plans)]
        self.first_group = dict(zip(plans, np.cumsum(sizes)[1:].tolist(), strict=False))
        self.colours = _scrambled(np.repeat(np.arange(len(sizes)), sizes))
        self.mark(devices, link_bytes_per_second.view(np.uint64))
        self._edges: list[tuple[Ids, Ids, _Hashes]] = []
        for plan, first in self.first_group.items():
            for label, group in enumerate(_group_of_device(plan, devices).values()):
                (members,) = np.nonzero(group >= 0)
                self._join(first + group[members], members, np.full(len(members), label))
            for number, phase in enumerate(plan.phases):
                self.mark(first, phase.latency_seconds.view(np.uint64))
                self.mark(first, phase.copy_seconds_per_byte.view(np.uint64))
                loads = phase.loads
                labels = np.rint(loads.bytes * _LOAD_RESOLUTION).astype(np.int64)
                self._join(
                    first + loads.group, devices + loads.link, labels * len(plan.phases) + number
                )

    def mark(self, first: int, values: NDArray[np.integer]) -> None:
        """Tell apart the nodes from `first` on whose values differ."""
        part = self.colours[first : first + len(values)]
        part[:] = _scrambled(part + _scrambled(values))

    def _join(self, these: Ids, those: Ids, labels: Ids) -> None:
        self._edges += [(these, those, _scrambled(labels)), (those, these, _scrambled(labels))]

    def refine(self) -> _Hashes:
        """Colours are 64-bit hashes, so two classes collide about once in 10^19 comparisons."""
        colours = self.colours
        if not self._edges:
            return colours
        node, neighbour, label = map(np.concatenate, zip(*self._edges, strict=True))
        classes = 0
        while (count := len(np.unique(colours))) > classes:
            seen = np.zeros_like(colours)
            np.add.at(seen, node, _scrambled(colours[neighbour] + label))
            colours, classes = _scrambled(colours + _scrambled(seen)), count
        return colours


def _scrambled(values: ArrayLike) -> _Hashes:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    mixed = np.asarray(values).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))


def _classes(colours: _Hashes) -> tuple[Ids, Ids]:
    """Each node's class, and each class's first node. Classes are numbered as they first occur."""
    _, firsts, inverse = np.unique(colours, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[inverse], np.sort(firsts)


def _group_of_device(plan: TransferPlan, devices: int) -> dict[str | None, Ids]:
    """-1 for a device in none. In a permute, a device sends in one pair and receives in one."""
    group, device = plan.traffic.groups.members
    sides: dict[str | None, slice] = {None: slice(None)}
    if plan.traffic.kind == PERMUTE:
        sides = {"source": slice(0, None, 2), "target": slice(1, None, 2)}
    found = {side: np.full(devices, -1) for side in sides}
    for side, chosen in sides.items():
        found[side][device[chosen]] = group[chosen]
    return found


def _flow_shapes(
    phase: Phase, class_of_group: Ids, first_groups: Ids, class_of_link: Ids
) -> list[FlowShape]:
    loads, links_in_class = phase.loads, np.bincount(class_of_link)
    peaks = np.zeros(len(first_groups))
    np.maximum.at(peaks, class_of_group[loads.group], loads.bytes)
    keys = class_of_group[loads.group] * len(links_in_class) + class_of_link[loads.link]
    keys, inverse = np.unique(keys, return_inverse=True)
    groups, links = np.divmod(keys, len(links_in_class))
    weights = np.bincount(inverse, loads.bytes, len(keys)) / links_in_class[links] / peaks[groups]
    ends = np.searchsorted(groups, np.arange(len(first_groups) + 1))
    return [
        FlowShape(
            picoseconds(phase.latency_seconds[first]),
            phase.copy_seconds_per_byte[first] * PICOSECONDS,
            float(peak),
            links[a:b],
            weights[a:b],
        )
        for first, peak, a, b in zip(first_groups, peaks, ends, ends[1:], strict=False)
    ]
