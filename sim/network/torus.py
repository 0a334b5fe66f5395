"""A TPU slice: a grid of chips, with a link each way between neighbours. Some axes wrap around."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hlosim.hlo.ops.groups import Ids
from hlosim.sim.network.traffic import Floats, Loads, Round, Sends


@dataclass(frozen=True)
class Torus:
    shape: tuple[int, ...]
    wraps: tuple[bool, ...]
    is_bidirectional: bool = True

    @property
    def chips(self) -> int:
        return math.prod(self.shape)

    @property
    def links_per_chip(self) -> int:
        return 2 * len(self.shape)

    def route(self, sends: Sends) -> Loads:
        """Put sends on links. One that turns a corner is split over both orders of the axes."""
        axes = range(len(self.shape))
        moves = [
            self._coordinate(sends.source, a) != self._coordinate(sends.target, a) for a in axes
        ]
        turns = np.asarray(np.sum(moves, axis=0, dtype=np.int8) > 1)
        if turns.any():
            halved = replace(sends, bytes=sends.bytes / (1 + turns))
            parts = [*self._path(halved, axes), *self._path(halved.where(turns), axes[::-1])]
        else:
            parts = [part for a in axes for part in self._along(sends.where(moves[a]), a)]
        return Loads(*map(np.concatenate, zip(*parts, strict=True)))

    def _path(self, sends: Sends, axes: range) -> Iterator[tuple[Ids, Ids, Floats]]:
        """Route along each axis in turn."""
        for axis in axes:
            yield from self._along(sends, axis)
            moved = self._coordinate(sends.target, axis) - self._coordinate(sends.source, axis)
            sends = replace(sends, source=sends.source + moved * self._stride(axis))

    def _along(self, sends: Sends, axis: int) -> Iterator[tuple[Ids, Ids, Floats]]:
        """Route along one axis, the shorter way round, or half each way on a tie."""
        start, end = self._coordinate(sends.source, axis), self._coordinate(sends.target, axis)
        forward, backward = self._distances(start, end, axis)
        size = np.where(forward == backward, sends.bytes / 2, sends.bytes)
        for direction, (distance, other) in enumerate(((forward, backward), (backward, forward))):
            steps = np.where(distance <= other, distance, 0)
            send = np.repeat(np.arange(len(steps)), steps)
            chip = sends.source[send]
            if steps.max(initial=0) > 1:  # most sends are between neighbours
                travelled = np.arange(len(send)) - np.repeat(np.cumsum(steps) - steps, steps)
                at = (start[send] + (-travelled if direction else travelled)) % self.shape[axis]
                chip += (at - start[send]) * self._stride(axis)
            yield sends.group[send], chip * self.links_per_chip + 2 * axis + direction, size[send]

    def hops(self, sources: Ids, targets: Ids) -> Ids:
        total = np.zeros_like(sources)
        for axis in range(len(self.shape)):
            start, end = self._coordinate(sources, axis), self._coordinate(targets, axis)
            total = total + np.minimum(*self._distances(start, end, axis))
        return total

    def gathers(self, members: Ids) -> dict[str, list[Round]]:
        size, lines = members.shape[1], self._lines(members)
        if lines is None:
            tour = np.argsort(self._ring_place[members % self.chips])
            ring = np.take_along_axis(members, tour, 1)
            longest_step = self.hops(ring, np.roll(ring, 1, axis=1)).max(axis=1)
            steps = size // 2 if self.is_bidirectional else size - 1
            return {"ring": [Round(self._round_ring(ring, 1 - 1 / size), steps * longest_step)]}

        def along(line: _Lines, received: float) -> Round:
            if not line.is_ring:
                return Round(_both_ways_along(line.chips, received), self._reach(line))
            one_way = np.full(len(members), (line.chips.shape[-1] - 1) * line.gap)
            hops = self._reach(line) if self.is_bidirectional else one_way
            return Round(self._round_ring(line.chips, received), hops, self.is_bidirectional)

        in_turn, held = [], 1 / size
        for line in lines:
            in_turn.append(along(line, held * (line.chips.shape[-1] - 1)))
            held *= line.chips.shape[-1]
        if len(lines) == 1:
            return {"ring" if lines[0].is_ring else "line": in_turn}
        # Each axis takes what it can carry. A line with gaps shares its links with other groups.
        widths = [(1 + (line.is_ring and self.is_bidirectional)) / line.gap for line in lines]
        parts = [
            along(line, (1 - 1 / size) * w / sum(widths))
            for line, w in zip(lines, widths, strict=True)
        ]
        sends, hops = Sends.join(p.sends for p in parts), np.sum([p.hops for p in parts], axis=0)
        at_once = Round(sends, hops, all(part.is_symmetric for part in parts))
        return {"multi-axis": [at_once], "axis-by-axis": in_turn}

    def all_to_all(self, members: Ids) -> Round:
        lines = self._lines(members)
        if lines is None:
            sends = _everyone_to_everyone(members)
            hops = self.hops(sends.source, sends.target)
            return Round(sends, hops.reshape(len(members), -1).max(1))
        sends = Sends.join(_all_pairs_along(line) for line in lines)
        return Round(sends, np.sum([self._reach(line) for line in lines], axis=0))

    def _round_ring(self, rings: Ids, received: float) -> Sends:
        each_way = received / (1 + self.is_bidirectional)
        onward = Sends.between(rings, np.roll(rings, -1, axis=-1), each_way)
        return Sends.join([onward, onward.reversed()]) if self.is_bidirectional else onward

    def _stride(self, axis: int) -> int:
        return math.prod(self.shape[axis + 1 :])

    def _coordinate(self, chips: Ids, axis: int) -> Ids:
        rows, length = chips // self._stride(axis), self.shape[axis]
        return rows - rows // length * length  # NumPy's `%` takes several times as long

    def _distances(self, start: Ids, end: Ids, axis: int) -> tuple[Ids, Ids]:
        """Count the hops forwards and backwards. A way off the end counts as too long to take."""
        length = self.shape[axis]
        # Indexed by how far ahead the target is, so the second half is for targets behind.
        hops = np.arange(2 * length)
        hops = hops % length if self.wraps[axis] else np.minimum(hops, length)
        return hops[end - start], hops[start - end]

    def _lines(self, members: Ids) -> list["_Lines"] | None:
        """Find the groups' rows along each axis, or None unless all are grids of one size."""
        ordered = np.sort(members, axis=1)
        axes = range(len(self.shape))
        extents = [np.count_nonzero(np.bincount(self._coordinate(ordered[0], a))) for a in axes]
        if math.prod(extents) != members.shape[1]:
            return None
        grid = ordered.reshape(len(members), *extents)
        lines = []
        for axis in axes:
            rows = np.moveaxis(grid, axis + 1, -1).reshape(len(members), -1, extents[axis])
            places = self._coordinate(rows, axis)
            if (places != places[:, :1]).any():
                return None
            if extents[axis] > 1:
                gap = int(np.diff(places).max())
                closing = self.shape[axis] - (places[..., -1] - places[..., 0])
                lines.append(_Lines(rows, gap, self.wraps[axis] and bool((closing <= gap).all())))
        return lines

    def _reach(self, line: "_Lines") -> Ids:
        return np.asarray(self.hops(line.chips[:, 0, :1], line.chips[:, 0]).max(axis=1))

    @cached_property
    def _ring_place(self) -> Ids:
        """Number the chips along a tour of neighbours, which closes if a side has even length."""
        grid = np.arange(self.chips).reshape([n for n in self.shape if n > 1] or [1])
        while grid.ndim > 2:  # fold the last two axes into one winding line
            grid[..., 1::2, :] = grid[..., 1::2, ::-1].copy()
            grid = grid.reshape(*grid.shape[:-2], -1)
        if grid.ndim == 2:
            grid = grid.T if len(grid) % 2 else grid
            way_out = grid[:, 1:].copy()
            way_out[1::2] = way_out[1::2, ::-1].copy()
            grid = np.concatenate([grid[:1, 0], way_out.ravel(), grid[:0:-1, 0]])
        return np.argsort(grid)


@dataclass(frozen=True)
class _Lines:
    """The rows of some groups along one axis of the torus."""

    chips: Ids
    """The chips, indexed by group, row and place in the row."""
    gap: int
    is_ring: bool


def _both_ways_along(rows: Ids, received: float) -> Sends:
    """Gather along rows that do not wrap, where a link carries every shard from behind it."""
    behind = np.arange(1, rows.shape[-1]) / (rows.shape[-1] - 1) * received
    first, second = rows[..., :-1], rows[..., 1:]
    return Sends.join(
        [Sends.between(first, second, behind), Sends.between(second, first, behind[::-1])]
    )


def _everyone_to_everyone(rows: Ids) -> Sends:
    return Sends.between(rows[..., :, None], rows[..., None, :], 1 / rows.shape[-1])


def _all_pairs_along(line: _Lines) -> Sends:
    """Load the links as `_everyone_to_everyone` does, but with sends between neighbours."""
    rows, length = line.chips, line.chips.shape[-1]
    if line.is_ring:
        onward = Sends.between(rows, np.roll(rows, -1, axis=-1), length**2 // 4 / 2 / length)
    else:
        behind = np.arange(1, length)
        onward = Sends.between(rows[..., :-1], rows[..., 1:], behind * (length - behind) / length)
    return Sends.join([onward, onward.reversed()])
