"""Symmetry reduction: sorts devices, groups and links into classes that are simulated once.

They form a graph: devices belong to groups, and groups load links. Its coarsest equitable partition
is found by colour refinement: start from what each node is, and keep recolouring it by its
neighbours until no class splits. Within a class, every node then sees the same classes in the same
amounts, so by induction over time they all do the same thing at the same moment.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count

import numpy as np
from numpy.typing import NDArray

from hlosim.hlo.ops.groups import Ids
from hlosim.sim.engine.refinement import LabelledEdges, refine, scrambled
from hlosim.sim.lowering.steps import (
    PICOSECONDS,
    Choose,
    Repeat,
    Step,
    all_steps,
    picoseconds,
    plans_of,
)
from hlosim.sim.network.traffic import PERMUTE, Floats, TransferPhase, TransferPlan, sums_by_key

_LOAD_RESOLUTION = 2.0**40  # loads that differ only by rounding get one label


@dataclass(frozen=True, eq=False)
class FlowShape:
    """One phase of one class of groups, for a collective of one byte."""

    latency_picoseconds: int
    copy_picoseconds: float
    peak_bytes: float
    """The bytes on the link that one group loads most. A flow's rate is measured there."""
    links: Ids
    """The classes of links that it loads."""
    weights: Floats
    """The bytes that all groups of the class put on one such link, for each of `peak_bytes`."""


@dataclass(frozen=True, eq=False)
class GroupClass:
    """Groups of one transfer plan that behave alike, with a flow for each phase."""

    number: int
    flows: list[FlowShape]
    arrivals: int
    """How many classes of devices must arrive, counting a permute's two sides apart."""


@dataclass(frozen=True)
class Membership:
    """A class of groups that a class of devices belongs to, with its side if it is a permute."""

    side: str | None
    groups: GroupClass


@dataclass(frozen=True)
class Folding:
    """The classes into which a cluster's devices, links and groups fall."""

    class_of_device: Ids
    first_devices: list[int]
    class_sizes: list[int]
    memberships: list[dict[TransferPlan, list[Membership]]]
    """For each class of devices, the groups that it joins under each plan."""
    link_bytes_per_second: Floats
    """The bandwidth of each class of links."""
    class_of_link: Ids
    groups_of: dict[TransferPlan, list[GroupClass]]
    """The classes of each plan's groups."""

    @cached_property
    def group_classes(self) -> list[GroupClass]:
        """The classes of groups of all plans, in the order of their numbers."""
        return list(chain.from_iterable(self.groups_of.values()))

    def components(self) -> list[list[int]]:
        """Group the classes of devices into connected components, joined by groups and links."""
        if len(self.memberships) == 1:
            return [[0]]
        components = _DisjointSets(len(self.memberships))
        members: dict[GroupClass, int] = {}
        for number, by_plan in enumerate(self.memberships):
            for membership in chain.from_iterable(by_plan.values()):
                components.merge(number, members.setdefault(membership.groups, number))
        if len(components.sets()) > 1:
            users: dict[int, int] = {}
            for groups, number in members.items():
                for link in chain.from_iterable(flow.links.tolist() for flow in groups.flows):
                    components.merge(number, users.setdefault(link, number))
        return components.sets()


class _DisjointSets:
    """Union-find. SciPy's takes longer to import than most simulations take to run."""

    def __init__(self, count: int) -> None:
        self._set_of = [[number] for number in range(count)]

    def merge(self, one: int, other: int) -> None:
        if self._set_of[one] is not self._set_of[other]:
            smaller, larger = sorted((self._set_of[one], self._set_of[other]), key=len)
            larger += smaller
            for number in smaller:
                self._set_of[number] = larger

    def sets(self) -> list[list[int]]:
        return sorted(sorted(each) for number, each in enumerate(self._set_of) if each[0] == number)


def fold(
    steps: Sequence[Step], speeds: Floats, link_bytes_per_second: Floats, enabled: bool = True
) -> Folding:
    """Sort a cluster into classes for these steps. If not `enabled`, each class has one member."""
    plans = plans_of(steps)
    graph = _ClusterGraph(devices := len(speeds), link_bytes_per_second, plans)
    links = len(link_bytes_per_second)
    graph.distinguish(links, speeds.view(np.uint64))
    for step in all_steps(steps):
        if isinstance(step, Repeat | Choose):
            per_device = step.counts if isinstance(step, Repeat) else step.choices
            graph.distinguish(links, np.broadcast_to(per_device, devices))
    colours = graph.refine() if enabled else np.arange(len(graph.colours))
    first_group = graph.first_group
    del graph  # its edges take as much memory as all the rest

    class_of_device, first_devices = _classes(colours[links : links + devices])
    class_of_link, first_links = _classes(colours[:links])
    memberships: list[dict[TransferPlan, list[Membership]]] = [{} for _ in first_devices]
    groups_of: dict[TransferPlan, list[GroupClass]] = {}
    numbers = count()
    for plan, first in first_group.items():
        rows = plan.traffic.groups.rows
        class_of_group, first_groups = _classes(colours[first : first + len(rows)])
        flows = [_flow_shapes(p, class_of_group, first_groups, class_of_link) for p in plan.phases]
        sides = {side: of[first_devices] for side, of in _group_of_device(plan, devices).items()}
        joined = np.concatenate([class_of_group[of[of >= 0]] for of in sides.values()])
        groups_of[plan] = classes = [
            GroupClass(next(numbers), [phase[number] for phase in flows], int(arrivals))
            for number, arrivals in enumerate(np.bincount(joined))
        ]
        for membership in memberships:
            membership[plan] = []
        for side, of in sides.items():
            parts = [Membership(side, groups) for groups in classes]
            (joiners,) = np.nonzero(of >= 0)
            numbers_joined = class_of_group[of[joiners]].tolist()
            for joiner, number in zip(joiners.tolist(), numbers_joined, strict=True):
                memberships[joiner][plan].append(parts[number])
    return Folding(
        class_of_device,
        first_devices.tolist(),
        np.bincount(class_of_device).tolist(),
        memberships,
        link_bytes_per_second[first_links],
        class_of_link,
        groups_of,
    )


class _ClusterGraph:
    """The graph whose nodes are the links, the devices, and then each plan's groups."""

    def __init__(
        self, devices: int, link_bytes_per_second: Floats, plans: list[TransferPlan]
    ) -> None:
        links = len(link_bytes_per_second)
        sizes = [links, devices, *(len(p.traffic.groups.rows) for p in plans)]
        self.first_group = dict(zip(plans, np.cumsum(sizes)[1:].tolist(), strict=False))
        self.colours = scrambled(np.repeat(np.arange(len(sizes)), sizes))
        self.distinguish(0, link_bytes_per_second.view(np.uint64))
        self._edges: list[LabelledEdges] = []
        for plan, first in self.first_group.items():
            for label, group in enumerate(_group_of_device(plan, devices).values()):
                (members,) = np.nonzero(group >= 0)
                self._add_edges(
                    first + group[members], links + members, np.full(len(members), label)
                )
            for number, phase in enumerate(plan.phases):
                self.distinguish(first, phase.latency_seconds.view(np.uint64))
                self.distinguish(first, phase.copy_seconds_per_byte.view(np.uint64))
                loads = phase.loads
                if number and loads is plan.phases[number - 1].loads:
                    continue  # the same edges again would tell nothing apart
                labels = np.rint(loads.bytes * _LOAD_RESOLUTION).astype(np.int64)
                self._add_edges(first + loads.group, loads.link, labels * len(plan.phases) + number)

    def distinguish(self, first: int, values: NDArray[np.integer]) -> None:
        """Mix these values into the colours of the nodes from `first` on."""
        part = self.colours[first : first + len(values)]
        part[:] = scrambled(part + scrambled(values))

    def _add_edges(self, these: Ids, those: Ids, labels: Ids) -> None:
        hashes = scrambled(labels)
        self._edges += [LabelledEdges(these, those, hashes), LabelledEdges(those, these, hashes)]

    def refine(self) -> Ids:
        """Return each node's class in the coarsest equitable partition."""
        return refine(self.colours, self._edges)


def _classes(colours: Ids) -> tuple[Ids, Ids]:
    """Number the classes as they first occur. Return each node's class, and each class's first."""
    count, colours = len(colours), colours - colours.min(initial=colours.max(initial=0))
    first_of_colour = np.full(colours.max(initial=0) + 1, count)
    np.minimum.at(first_of_colour, colours, np.arange(count))
    firsts = np.sort(first_of_colour[first_of_colour < count])
    return np.searchsorted(firsts, first_of_colour)[colours], firsts


def _group_of_device(plan: TransferPlan, devices: int) -> dict[str | None, Ids]:
    """Find each device's group, or -1. A permute gives one as its source and one as its target."""
    group, device = plan.traffic.groups.members
    sides: dict[str | None, slice] = {None: slice(None)}
    if plan.traffic.kind == PERMUTE:
        sides = {"source": slice(0, None, 2), "target": slice(1, None, 2)}
    found = {side: np.full(devices, -1) for side in sides}
    for side, chosen in sides.items():
        found[side][device[chosen]] = group[chosen]
    return found


def _flow_shapes(
    phase: TransferPhase, class_of_group: Ids, first_groups: Ids, class_of_link: Ids
) -> list[FlowShape]:
    loads, links_in_class = phase.loads, np.bincount(class_of_link)
    peaks = np.zeros(len(first_groups))
    np.maximum.at(peaks, class_of_group[loads.group], loads.bytes)
    keys = class_of_group[loads.group] * len(links_in_class) + class_of_link[loads.link]
    keys, sums = sums_by_key(keys, loads.bytes)
    groups, links = np.divmod(keys, len(links_in_class))
    weights = sums / links_in_class[links] / peaks[groups]
    ends = np.searchsorted(groups, np.arange(len(first_groups) + 1)).tolist()
    latencies = phase.latency_seconds[first_groups].tolist()
    copies = (phase.copy_seconds_per_byte[first_groups] * PICOSECONDS).tolist()
    return [
        FlowShape(picoseconds(latency), copy, peak, links[a:b], weights[a:b])
        for latency, copy, peak, a, b in zip(
            latencies, copies, peaks.tolist(), ends, ends[1:], strict=False
        )
    ]
