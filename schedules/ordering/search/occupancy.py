"""What each node of a graph takes and frees in HBM, in a form that can follow any order."""

from hlosim.schedules.memory.buffers import Buffer
from hlosim.schedules.memory.liveness import Liveness
from hlosim.schedules.ordering.search.graph import Graph, members


class Release:
    """Bytes that are free once a set of nodes has ended."""

    __slots__ = ("nodes", "size_bytes")

    def __init__(self, nodes: int, size_bytes: int) -> None:
        self.nodes, self.size_bytes = nodes, size_bytes


class NodeMemory:
    """It counts live bytes. XLA's buffer assignment differs a little, and has the last word."""

    def __init__(self, graph: Graph, liveness: Liveness) -> None:
        self._graph, self._size = graph, liveness.size
        self.taken = [0] * len(graph.nodes)
        self.passing = [0] * len(graph.nodes)
        """What a node needs only while it runs, as a loop does for its body."""
        self.releases: list[list[Release]] = [[] for _ in graph.nodes]
        self._repeated: dict[int, tuple[Release, Release, Release, int]] = {}
        results = set(graph.buffers.results.values())
        gathered = {graph.gathered(x.done) for repeat in graph.repeats for x in repeat[:2]}
        is_loop = graph.computation is not liveness.module.entry
        for instruction, node in graph.number.items():
            for buffer in graph.buffers.allocated[instruction]:
                if home := graph.homes.get(buffer):
                    if is_loop and home not in results:
                        self._vacate(home, node)
                    continue
                self.taken[node] += self._size(buffer)
                if buffer not in results and buffer not in gathered:
                    self._release(graph.readers[buffer] | 1 << node, self._size(buffer))
        for first, second, _ in graph.repeats:
            early, late = (graph.readers[graph.gathered(x.done)] for x in (first, second))
            early |= 1 << graph.number[first.start]
            late |= 1 << (node := graph.number[second.start])
            releases = (self._release(nodes, 0) for nodes in (early, late, early | late))
            self._repeated[node] = *releases, self.taken[node]  # type: ignore[assignment]

    def switch(self, repeat: int, is_on: bool) -> None:
        """Have the first gather's result die early, or live on for the second's readers."""
        early, late, both, size = self._repeated[repeat]
        early.size_bytes = late.size_bytes = self.taken[repeat] = size if is_on else 0
        both.size_bytes = 0 if is_on else size

    def _release(self, nodes: int, size_bytes: int) -> Release:
        release = Release(nodes, size_bytes)
        for node in members(nodes):
            self.releases[node].append(release)
        return release

    def _vacate(self, home: Buffer, writer: int) -> None:
        """A loop's state is free from its last reader until its new value is written."""
        readers = self._graph.readers[home]
        if readers and not readers >> writer:
            self._release(readers, self._size(home))
            self.taken[writer] += self._size(home)
