"""Random small changes to an order, each of which keeps it legal and can be taken back."""

from random import Random

from hlosim.schedules.ordering.search.scoring import BARRIER, OFF, Scorer

ChangedPositions = tuple[int, int]
"""The first and the last position that a move changed."""


class Moves:
    def __init__(self, scorer: Scorer, random: Random) -> None:
        self._scorer, self._unit = scorer, random.random
        self._count = len(scorer.order)
        self._transfers = [n for n, kind in enumerate(scorer.kinds_when_on) if OFF < kind < BARRIER]
        self._displaced: list[tuple[int, list[int]]] = []
        self._flipped: list[int] = []
        self._switched: list[int] = []

    def make(self) -> ChangedPositions:
        self._displaced, self._flipped, self._switched = [], [], []
        draw, scorer = self._unit(), self._scorer
        if draw < 0.45 or not self._transfers:
            return self._wander(int(self._unit() * self._count), 1)
        if draw < 0.48 and scorer.repeats:
            return self._switch_repeat(scorer.repeats[int(self._unit() * len(scorer.repeats))])
        node = self._transfers[int(self._unit() * len(self._transfers))]
        position = scorer.order.index(node)
        if draw < 0.55:
            return self._join_another(position)
        if draw < 0.6:
            self._flip(node)
            return position, position
        if draw < 0.75:  # with what it is joined to, or with a few of the nodes after it
            return self._wander(position, 2 + int(self._unit() ** 2 * 6))
        if scorer.joined[node]:
            self._flip(node)
        return self._wander(position, 1)

    def undo(self) -> None:
        scorer = self._scorer
        for first, nodes in reversed(self._displaced):
            scorer.order[first : first + len(nodes)] = nodes
        for node in self._flipped:
            scorer.joined[node] = not scorer.joined[node]
        for node in self._switched:
            self._toggle(node)

    def _wander(self, position: int, length: int) -> ChangedPositions:
        """Move a block by a distance that is mostly short, and now and then very long."""
        draw = self._unit()
        distance = 1 + int(self._unit() * self._unit() * (10 if draw < 0.6 else 50))
        if draw > 0.96:
            distance = 1 + int(self._unit() * self._unit() * self._count)
        end = min(position + length, self._count)
        return self._shift(position, end, distance if self._unit() < 0.5 else -distance)

    def _shift(self, begin: int, end: int, distance: int) -> ChangedPositions:
        """Move a block, with whatever on its way must stay ahead of it."""
        order, graph = self._scorer.order, self._scorer.graph
        if distance < 0:
            first, last, edges = max(begin + distance, 0), end, graph.needs
        else:
            first, last, edges = begin, min(end + distance, self._count), graph.feeds
        old = order[first:last]
        self._displaced.append((first, old))
        walk = old[::-1] if distance < 0 else old
        moved, passed, tied = walk[: end - begin], [], 0
        for node in moved:
            tied |= edges[node]
        for node in walk[end - begin :]:
            if tied >> node & 1:
                moved.append(node)
                tied |= edges[node]
            else:
                passed.append(node)
        passed += moved
        order[first:last] = passed[::-1] if distance < 0 else passed
        return first, last - 1

    def _join_another(self, position: int) -> ChangedPositions:
        """Move a collective next to the nearest one that it could be combined with."""
        scorer, step = self._scorer, 1 if self._unit() < 0.5 else -1
        order, node = scorer.order, scorer.order[position]
        for other in range(position + step, self._count if step > 0 else -1, step):
            if scorer.families[order[other]] == scorer.families[node]:
                later = order[max(position, other)]
                if not scorer.joined[later]:
                    self._flip(later)
                self._shift(position, position + 1, other - step - position)
                return min(position, other), max(position, other)
        return position, position

    def _switch_repeat(self, node: int) -> ChangedPositions:
        """Turn a second gather off, or turn it on a little before it is needed."""
        scorer = self._scorer
        self._toggle(node)
        self._switched.append(node)
        if scorer.kinds[node] != OFF:
            position, followers = scorer.order.index(node), scorer.graph.feeds[node]
            needed = next(
                place
                for place in range(position, self._count)
                if followers >> scorer.order[place] & 1
            )
            self._shift(position, position + 1, needed - position - 1)
            self._shift(needed - 1, needed, -int(self._unit() * self._unit() * 12))
        return 0, self._count

    def _toggle(self, node: int) -> None:
        scorer = self._scorer
        is_on = scorer.kinds[node] == OFF
        scorer.kinds[node] = scorer.kinds_when_on[node] if is_on else OFF
        scorer.occupancy.switch(node, is_on)

    def _flip(self, node: int) -> None:
        self._scorer.joined[node] = not self._scorer.joined[node]
        self._flipped.append(node)
