"""A TPU slice: a grid of chips, with a link each way between neighbours. Some axes wrap around."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hlosim.hlo.groups import Ids
from hlosim.sim.network.traffic import Algorithm, Loads, Sends


@dataclass(frozen=True)
class Torus:
    shape: tuple[int, ...]
    wraps: tuple[bool, ...]

    @property
    def chips(self) -> int:
        return math.prod(self.shape)

    @property
    def links_per_chip(self) -> int:
        return 2 * len(self.shape)

    def route(self, sends: Sends) -> Loads:
        """One axis after the other, the shorter way round; half each way if they are equal."""
        parts = []
        here = sends.source
        for axis, length in enumerate(self.shape):
            start, end = self._coordinate(here, axis), self._coordinate(sends.target, axis)
            stride = self._stride(axis)
            forward, backward = self._distances(start, end, axis)
            for direction, (distance, other) in enumerate(
                ((forward, backward), (backward, forward))
            ):
                steps = np.where(distance <= other, distance, 0)
                send = np.repeat(np.arange(len(steps)), steps)
                travelled = np.arange(len(send)) - np.repeat(np.cumsum(steps) - steps, steps)
                at = (start[send] + (-travelled if direction else travelled)) % length
                chip = here[send] + (at - start[send]) * stride
                size = np.where(distance == other, sends.bytes / 2, sends.bytes)[send]
                parts.append(
                    (sends.group[send], chip * self.links_per_chip + 2 * axis + direction, size)
                )
            here = here + (end - start) * stride
        return Loads(*map(np.concatenate, zip(*parts, strict=True)))

    def hops(self, sources: Ids, targets: Ids) -> Ids:
        along = (
            np.minimum(
                *self._distances(self._coordinate(sources, a), self._coordinate(targets, a), a)
            )
            for a in range(len(self.shape))
        )
        return sum(along, np.zeros_like(sources))

    def gather(self, members: Ids) -> Algorithm:
        """Both ways along every axis that the group spans, each axis taking what it can carry."""
        size = members.shape[1]
        lines = self._lines(members)
        if lines is None:
            ring = np.take_along_axis(
                members, np.argsort(self._ring_place[members % self.chips]), 1
            )
            longest_step = self.hops(ring, np.roll(ring, 1, axis=1)).max(axis=1)
            return Algorithm("ring", _both_ways_round(ring, 1 - 1 / size), size // 2 * longest_step)
        # A line with gaps shares its links with the groups in those gaps.
        widths = [(2 if line.is_ring else 1) / line.gap for line in lines]
        sends = []
        for line, width in zip(lines, widths, strict=True):
            received = (1 - 1 / size) * width / sum(widths)
            along = _both_ways_round if line.is_ring else _both_ways_along
            sends.append(along(line.chips, received))
        name = "multi-axis" if len(lines) > 1 else "ring" if lines[0].is_ring else "line"
        return Algorithm(name, Sends.join(sends), self._diameter(lines))

    def all_to_all(self, members: Ids) -> Algorithm:
        lines = self._lines(members)
        if lines is None:
            sends = _everyone_to_everyone(members)
            hops = self.hops(sends.source, sends.target).reshape(len(members), -1).max(axis=1)
            return Algorithm("direct", sends, hops)
        sends = Sends.join(_everyone_to_everyone(line.chips) for line in lines)
        return Algorithm("direct", sends, self._diameter(lines))

    def chip_orders(self) -> list[Ids]:
        """Row by row with each axis innermost in turn, or as one closed ring."""
        grid = np.arange(self.chips).reshape(self.shape)
        by_shape: dict[tuple[int, ...], Ids] = {}
        for order in itertools.permutations(range(len(self.shape))):
            by_shape.setdefault(grid.transpose(order).shape, grid.transpose(order).ravel())
        return [*by_shape.values(), np.argsort(self._ring_place)]

    def _stride(self, axis: int) -> int:
        return math.prod(self.shape[axis + 1 :])

    def _coordinate(self, chips: Ids, axis: int) -> Ids:
        return chips // self._stride(axis) % self.shape[axis]

    def _distances(self, start: Ids, end: Ids, axis: int) -> tuple[Ids, Ids]:
        """Forwards and backwards. A way that would fall off the end counts as too long to take."""
        length = self.shape[axis]
        if self.wraps[axis]:
            return (end - start) % length, (start - end) % length
        return np.where(end >= start, end - start, length), np.where(
            start >= end, start - end, length
        )

    def _lines(self, members: Ids) -> list["_Lines"] | None:
        """Where every group is a grid of the same size, its rows along each axis that it spans."""
        ordered = np.sort(members, axis=1)
        axes = range(len(self.shape))
        extents = [len(np.unique(self._coordinate(ordered[0], axis))) for axis in axes]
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

    def _diameter(self, lines: list["_Lines"]) -> Ids:
        farthest = (self.hops(line.chips[:, 0, :1], line.chips[:, 0]).max(axis=1) for line in lines)
        return sum(farthest, np.zeros(len(lines[0].chips), np.int64))

    @cached_property
    def _ring_place(self) -> Ids:
        """Each chip's place on a tour of neighbours, which closes if a side has even length."""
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
    chips: Ids
    """By group, row and place in the row."""
    gap: int
    is_ring: bool


def _both_ways_round(rings: Ids, received: float) -> Sends:
    onward = Sends.between(rings, np.roll(rings, -1, axis=-1), received / 2)
    return Sends.join([onward, onward.reversed()])


def _both_ways_along(rows: Ids, received: float) -> Sends:
    """With no way round, each link carries the shards of everyone behind it."""
    behind = np.arange(1, rows.shape[-1]) / (rows.shape[-1] - 1) * received
    first, second = rows[..., :-1], rows[..., 1:]
    return Sends.join(
        [Sends.between(first, second, behind), Sends.between(second, first, behind[::-1])]
    )


def _everyone_to_everyone(rows: Ids) -> Sends:
    return Sends.between(rows[..., :, None], rows[..., None, :], 1 / rows.shape[-1])
