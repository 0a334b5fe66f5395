"""The intervals in which an output's allocation is free, so that a temporary can reuse it."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hlosim.schedules.memory.alias_sets import LiveRange
from hlosim.schedules.memory.buffers import Buffer

_Numbers = NDArray[np.intp]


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
        first, *others = live_ranges
        around = self._around(first)
        for allocation in self._candidates(around, preferred):
            number = self._find(first, allocation, around)
            if number is not None and all(self._find(x, allocation) is not None for x in others):
                self._occupy(first, number)
                for live_range in others:
                    if (number := self._find(live_range, allocation)) is not None:
                        self._occupy(live_range, number)
                return allocation
        return None

    def _candidates(self, around: _Numbers, preferred: Iterable[int]) -> Iterator[int]:
        if len(around):
            yield from preferred
            yield from map(int, np.sort(self._table[2][around])[::-1])

    def _occupy(self, live_range: LiveRange, number: int) -> None:
        allocation, before, after = self._intervals[number]
        self._set(number, _FreeInterval(allocation, before, live_range))
        self._set(len(self._intervals), _FreeInterval(allocation, live_range, after))

    def _set(self, number: int, interval: _FreeInterval) -> None:
        allocation, before, after = interval
        self._intervals[number : number + 1] = [interval]
        if number == self._table.shape[1]:
            self._table = np.hstack([self._table, self._table])
        self._table[:, number] = before.last if before else -1, after.first, allocation

    def _around(self, live_range: LiveRange) -> _Numbers:
        """Return the numbers of the free intervals that contain a live range, ends included."""
        count = len(self._intervals)
        since, until = self._table[0, :count], self._table[1, :count]
        return ((since <= live_range.first) & (until >= live_range.last)).nonzero()[0]

    def _find(
        self, live_range: LiveRange, allocation: int, around: _Numbers | None = None
    ) -> int | None:
        """Return the number of the allocation's free interval that can hold a live range."""
        numbers = self._around(live_range) if around is None else around
        for number in numbers[self._table[2][numbers] == allocation].tolist():
            _, before, after = self._intervals[number]
            if (not before or self._may_follow(before, live_range)) and self._may_follow(
                live_range, after
            ):
                return int(number)
        return None

    def _may_follow(self, earlier: LiveRange, later: LiveRange) -> bool:
        return earlier.last < later.first or self._takes_over(later.written, earlier.read)
