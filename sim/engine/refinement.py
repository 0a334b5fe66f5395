"""Colour refinement, which finds the coarsest equitable partition of a graph with labelled edges.

A class is split wherever its nodes differ in the classes of their neighbours. The largest part of
a split keeps its class, and only the edges of the other parts are looked at again (Hopcroft, 1971).
So each edge is looked at O(log n) times, even in a chain that needs a round for every node.
"""

from collections import defaultdict
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hlosim.hlo.groups import Ids

Hashes = NDArray[np.uint64]
_MOST_SCANS = 16


def scrambled(values: ArrayLike) -> Hashes:
    """Hash integers with the output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    mixed = np.asarray(values).astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))


def refine(colours: Hashes, sources: Ids, targets: Ids, labels: Hashes) -> Ids:
    """Return each node's class, given its first colour and the edges in both directions.

    Neighbourhoods are compared by 64-bit hashes, which collide about once in 10^19 comparisons.
    """
    nodes, graph = len(colours), _Edges(sources, len(colours))
    partition, moved = _Partition(nodes), np.arange(nodes)
    partition.split(moved, colours)
    class_hashes, seen = scrambled(moved), np.zeros(nodes, np.uint64)
    edges: Ids | slice = slice(None)
    while len(reached := targets[edges]):
        classes = class_hashes[partition.class_of[sources[edges]]]
        np.add.at(seen, reached, scrambled(classes + labels[edges]))
        touched = np.flatnonzero(seen) if 64 * len(reached) > nodes else np.unique(reached)
        moved = partition.split(touched, seen[touched] + class_hashes[partition.class_of[touched]])
        seen[touched] = 0
        edges = graph.leaving(moved)
    return partition.class_of


class _Edges:
    """Finds the edges that leave some nodes.

    Most clusters need only a few rounds, for which a scan of all edges is quicker than an index.
    """

    def __init__(self, sources: Ids, nodes: int) -> None:
        self._sources, self._nodes, self._scans_left = sources, nodes, _MOST_SCANS

    def leaving(self, nodes: Ids) -> Ids:
        if self._scans_left:
            self._scans_left -= 1
            is_chosen = np.zeros(self._nodes, bool)
            is_chosen[nodes] = True
            return np.flatnonzero(is_chosen[self._sources])
        by_source, degrees, ends = self._index
        counts = degrees[nodes]
        offsets = np.repeat(ends[nodes] - np.cumsum(counts), counts)
        return np.asarray(by_source[np.arange(len(offsets)) + offsets])

    @cached_property
    def _index(self) -> tuple[Ids, Ids, Ids]:
        """Sort the edges by source, and count each node's edges and find where they end."""
        degrees = np.bincount(self._sources, minlength=self._nodes)
        return np.argsort(self._sources, kind="stable"), degrees, np.cumsum(degrees)


class _Partition:
    """Classes of nodes that can be split. At first there is one."""

    def __init__(self, nodes: int) -> None:
        self.class_of = np.zeros(nodes, np.int64)
        self._sizes = np.zeros(nodes, np.int64)
        self._sizes[0] = nodes
        self._members = [np.arange(nodes)]
        """Each class's nodes, along with some that have since left it."""

    def split(self, nodes: Ids, keys: Hashes) -> Ids:
        """Part these nodes by their keys from the rest, and return all that changed class."""
        can_split = self._sizes[self.class_of[nodes]] > 1
        nodes, keys = nodes[can_split], keys[can_split]
        if not len(nodes):
            return nodes
        order = np.argsort(keys, kind="stable")  # quick, as most keys are equal
        nodes, keys = nodes[order], keys[order]
        cuts = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(nodes)]
        parts_by_class: dict[int, list[Ids]] = defaultdict(list)
        for start, end in pairwise(cuts):
            parts_by_class[int(self.class_of[nodes[start]])].append(nodes[start:end])
        moved = [nodes[:0]]
        for number, parts in parts_by_class.items():
            for part in self._all_but_largest(number, parts):
                self.class_of[part], self._sizes[len(self._members)] = len(self._members), len(part)
                self._sizes[number] -= len(part)
                self._members.append(part)
                moved.append(part)
        return np.concatenate(moved)

    def _all_but_largest(self, number: int, parts: list[Ids]) -> list[Ids]:
        """Choose the parts that leave a class. Its nodes that are in no part form one more."""
        *smaller, largest = sorted(parts, key=len)
        rest = self._sizes[number] - sum(map(len, parts))
        if rest >= len(largest):
            return parts
        if rest:
            members = self._members[number]
            members = members[self.class_of[members] == number]
            smaller.append(np.setdiff1d(members, np.concatenate(parts), assume_unique=True))
        self._members[number] = largest
        return smaller
