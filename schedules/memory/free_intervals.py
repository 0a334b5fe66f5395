"""The intervals in which an output's allocation is free, so that a temporary can reuse it."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hlosim.schedules.memory.alias_sets import LiveRange
from hlosim.schedules.memory.buffers import Buffer


class _FreeInterval(NamedTuple):
    allocation: int
    before: LiveRange | None
    after: LiveRange


class FreeIntervals:
    """Allocations are opened from the largest down, so each open one is large enough."""

    def __init__(self, takes_over: Callable[[Buffer, Buffer], bool]) -> None:
        """`takes_over(new, old)` says whether one instruction may write `new` over `old`."""
        self._takes_over = takes_over
        self._intervals: list[_FreeInterval] = []
        self._table = np.zeros((3, 64), np.int32)
        """When each begins and ends, and its allocation, to search them all at once."""

    def open(self, allocation: int, live_ranges: list[LiveRange]) -> None:
        """Offer the time before each of the owner's live ranges."""
        for before, after in zip([None, *live_ranges], live_ranges, strict=False):
            if before or after.first:
                self._set(len(self._intervals), _FreeInterval(allocation, before, after))

    def allocate(self, live_ranges: list[LiveRange], preferred: Iterable[int]) -> int | None:
        """Take the first preferred allocation that is free for all the ranges, or the smallest."""
        candidates = self._table[2, self._around(live_ranges[0])]
        if not len(candidates):
            return None
        for allocation in chain(preferred, np.sort(candidates)[::-1]):
            if all(self._find(live_range, allocation) is not None for live_range in live_ranges):
                for live_range in live_ranges:
                    self._occupy(live_range, allocation)
                return int(allocation)
        return None

    def _occupy(self, live_range: LiveRange, allocation: int) -> None:
        if (number := self._find(live_range, allocation)) is not None:
            interval = self._intervals[number]
            self._set(number, interval._replace(after=live_range))
            self._set(len(self._intervals), interval._replace(before=live_range))

    def _set(self, number: int, interval: _FreeInterval) -> None:
        allocation, before, after = interval
        self._intervals[number : number + 1] = [interval]
        if number == self._table.shape[1]:
            self._table = np.hstack([self._table, self._table])
        self._table[:, number] = before.last if before else -1, after.first, allocation

    def _around(self, live_range: LiveRange) -> NDArray[np.intp]:
        """Return the numbers of the free intervals that contain a live range, ends included."""
        since, until, _ = self._table[:, : len(self._intervals)]
        return np.flatnonzero((since <= live_range.first) & (live_range.last <= until))

    def _find(self, live_range: LiveRange, allocation: int) -> int | None:
        """Return the number of the allocation's free interval that can hold a live range."""
        numbers = self._around(live_range)
        for number in numbers[self._table[2, numbers] == allocation]:
            _, before, after = self._intervals[number]
            if (not before or self._may_follow(before, live_range)) and self._may_follow(
                live_range, after
            ):
                return int(number)
        return None

    def _may_follow(self, earlier: LiveRange, later: LiveRange) -> bool:
        return earlier.last < later.first or self._takes_over(later.written, earlier.read)
