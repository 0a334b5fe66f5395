"""Colour refinement, which finds the coarsest equitable partition of a graph with labelled edges.

A class is split wherever its nodes differ in the classes of their neighbours. The largest part of
a split keeps its class, and only the edges of the other parts are looked at again (Hopcroft, 1971).
So each edge is looked at O(log n) times, even in a chain that needs a round for every node.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hlosim.hlo.ops.groups import Ids

Hashes = NDArray[np.uint64]
_MOST_SCANS = 16
_EDGES_AT_ONCE = 2**15
"""The batch size, chosen so that the temporary arrays stay in the processor's cache."""


def scrambled(values: ArrayLike) -> Hashes:
    """Hash integers with the output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    mixed = np.array(values).astype(np.uint64, copy=False)
    mixed += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


class LabelledEdges(NamedTuple):
    """A batch of labelled edges. A graph is left in batches, since joining them takes memory."""

    sources: Ids
    targets: Ids
    labels: Hashes
    """Hashed, so that a label plus a class number is unlikely to equal another such sum."""

    def at(self, chosen: Ids | slice) -> "LabelledEdges":
        return LabelledEdges(self.sources[chosen], self.targets[chosen], self.labels[chosen])

    def pieces(self) -> Iterator["LabelledEdges"]:
        for start in range(0, len(self.sources), _EDGES_AT_ONCE):
            yield self.at(slice(start, start + _EDGES_AT_ONCE))


def refine(colours: Hashes, edges: Sequence[LabelledEdges]) -> Ids:
    """Return each node's class, given its first colour and the edges in both directions.

    Neighbourhoods are compared by 64-bit hashes, which collide about once in 10^19 comparisons.
    """
    nodes, graph = len(colours), _EdgeIndex(edges, len(colours))
    partition = _Partition(moved := np.arange(nodes))
    partition.split(moved, colours)
    class_of, seen = partition.class_of.view(np.uint64), np.zeros(nodes, np.uint64)
    while len(moved):
        reached, count = [np.zeros(0, np.int64)], 0
        for sources, targets, labels in graph.leaving(moved):
            np.add.at(seen, targets, scrambled(class_of[sources] + labels))
            if 64 * (count := count + len(targets)) <= nodes:
                reached.append(targets)
        is_sparse = 64 * count <= nodes
        touched = np.unique(np.concatenate(reached)) if is_sparse else np.flatnonzero(seen)
        np.add.at(seen, touched, scrambled(class_of[touched]))
        moved = partition.split(touched, seen)
        seen[touched] = 0
    return partition.class_of


class _EdgeIndex:
    """Finds the edges that leave some nodes.

    Most clusters need only a few rounds, for which a scan of all edges is quicker than an index.
    """

    def __init__(self, batches: Sequence[LabelledEdges], nodes: int) -> None:
        self._batches = [piece for batch in batches for piece in batch.pieces()]
        self._nodes, self._scans_left = nodes, _MOST_SCANS

    def leaving(self, nodes: Ids) -> Iterator[LabelledEdges]:
        if len(nodes) == self._nodes:
            yield from self._batches
        elif self._scans_left:
            self._scans_left -= 1
            is_chosen = np.zeros(self._nodes, bool)
            is_chosen[nodes] = True
            for batch in self._batches:
                if len(chosen := np.flatnonzero(is_chosen[batch.sources])):
                    yield batch.at(chosen)
        else:
            by_source, degrees, ends = self._index
            counts = degrees[nodes]
            offsets = np.repeat(ends[nodes] - np.cumsum(counts), counts)
            yield by_source.at(np.arange(len(offsets)) + offsets)

    @cached_property
    def _index(self) -> tuple[LabelledEdges, Ids, Ids]:
        """Sort the edges by source, and count each node's edges and find where they end."""
        edges = LabelledEdges(*map(np.concatenate, zip(*self._batches, strict=True)))
        degrees = np.bincount(edges.sources, minlength=self._nodes)
        return edges.at(np.argsort(edges.sources, kind="stable")), degrees, np.cumsum(degrees)


def _parts(nodes: Ids, keys: Hashes) -> list[Ids]:
    """Sort some nodes into parts with equal keys, given the keys of all."""
    nodes = nodes[np.argsort(keys[nodes], kind="stable")]  # quick, as most keys are equal
    keys = keys[nodes]
    cuts = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist(), len(nodes)]
    return [nodes[start:end] for start, end in pairwise(cuts)]


class _Partition:
    """Classes of nodes that can be split. At first there is one."""

    def __init__(self, nodes: Ids) -> None:
        self.class_of = np.zeros(len(nodes), np.int64)
        self._sizes = np.zeros(len(nodes), np.int64)
        self._sizes[0] = len(nodes)
        self._members = [nodes]
        """Each class's nodes, along with some that have since left it."""

    def split(self, nodes: Ids, keys: Hashes) -> Ids:
        """Split classes by the keys of these nodes, and return the nodes that changed class."""
        nodes = nodes[self._sizes[self.class_of[nodes]] > 1]
        if not len(nodes):
            return nodes
        parts_by_class: dict[int, list[Ids]] = defaultdict(list)
        for part in _parts(nodes, keys):
            parts_by_class[int(self.class_of[part[0]])].append(part)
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
