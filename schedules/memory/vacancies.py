"""The stretches of time in which the allocations of a module's results hold nothing."""

from collections.abc import Callable, Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hlosim.schedules.memory.buffers import Buffer
from hlosim.schedules.memory.tenants import Stay


class _Vacancy(NamedTuple):
    allocation: int
    before: Stay | None
    after: Stay


class Vacancies:
    """Allocations are numbered from the largest down, and all are large enough for a lodger."""

    def __init__(self, takes_over: Callable[[Buffer, Buffer], bool]) -> None:
        """`takes_over(new, old)` says whether one instruction may end a stay and begin the next."""
        self._takes_over = takes_over
        self._vacancies: list[_Vacancy] = []
        self._table = np.zeros((3, 64), np.int32)
        """When each begins and ends, and its allocation, to search them all at once."""

    def open(self, allocation: int, stays: list[Stay]) -> None:
        """Offer the time before each of the owner's stays."""
        for before, after in zip([None, *stays], stays, strict=False):
            if before or after.first:
                self._set(len(self._vacancies), _Vacancy(allocation, before, after))

    def lodge(self, stays: list[Stay], preferred: Iterable[int]) -> int | None:
        """Take the first preferred allocation that is vacant for all stays, or the smallest."""
        candidates = self._table[2, self._around(stays[0])]
        if not len(candidates):
            return None
        for allocation in chain(preferred, np.sort(candidates)[::-1]):
            if all(self._find(stay, allocation) is not None for stay in stays):
                for stay in stays:
                    self._occupy(stay, allocation)
                return int(allocation)
        return None

    def _occupy(self, stay: Stay, allocation: int) -> None:
        if (number := self._find(stay, allocation)) is not None:
            vacancy = self._vacancies[number]
            self._set(number, vacancy._replace(after=stay))
            self._set(len(self._vacancies), vacancy._replace(before=stay))

    def _set(self, number: int, vacancy: _Vacancy) -> None:
        allocation, before, after = vacancy
        self._vacancies[number : number + 1] = [vacancy]
        if number == self._table.shape[1]:
            self._table = np.hstack([self._table, self._table])
        self._table[:, number] = before.last if before else -1, after.first, allocation

    def _around(self, stay: Stay) -> NDArray[np.intp]:
        """Return the numbers of the vacancies that span a stay, if only just."""
        since, until, _ = self._table[:, : len(self._vacancies)]
        return np.flatnonzero((since <= stay.first) & (stay.last <= until))

    def _find(self, stay: Stay, allocation: int) -> int | None:
        """Return the number of the allocation's vacancy that can hold a stay."""
        numbers = self._around(stay)
        for number in numbers[self._table[2, numbers] == allocation]:
            _, before, after = self._vacancies[number]
            if (not before or self._may_follow(before, stay)) and self._may_follow(stay, after):
                return int(number)
        return None

    def _may_follow(self, earlier: Stay, later: Stay) -> bool:
        return earlier.last < later.first or self._takes_over(later.written, earlier.read)
