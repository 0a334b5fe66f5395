"""The stretches of time in which the allocations of a module's results hold nothing."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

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
        self._times = np.zeros((2, 64), int)  # when each begins and ends, to search them at once

    def open(self, allocation: int, stays: list[Stay]) -> None:
        """Offer the time before each of the owner's stays."""
        for before, after in zip([None, *stays], stays, strict=False):
            if before or after.first:
                self._set(len(self._vacancies), _Vacancy(allocation, before, after))

    def lodge(self, stays: list[Stay], preferred: Iterable[int]) -> int | None:
        """Take the first preferred allocation that is vacant for all stays, or the smallest."""
        fitting = set.intersection(*(set(self._around(stay)) for stay in stays))
        if not fitting:
            return None
        allocation = next(filter(fitting.__contains__, preferred), max(fitting))
        for stay in stays:
            number = self._around(stay)[allocation]
            vacancy = self._vacancies[number]
            self._set(number, vacancy._replace(after=stay))
            self._set(len(self._vacancies), vacancy._replace(before=stay))
        return allocation

    def _set(self, number: int, vacancy: _Vacancy) -> None:
        self._vacancies[number : number + 1] = [vacancy]
        if number == self._times.shape[1]:
            self._times = np.hstack([self._times, self._times])
        self._times[:, number] = vacancy.before.last if vacancy.before else -1, vacancy.after.first

    def _around(self, stay: Stay) -> dict[int, int]:
        """Map each allocation that is vacant for a stay to the number of that vacancy."""
        since, until = self._times[:, : len(self._vacancies)]
        found = {}
        for number in ((since <= stay.first) & (stay.last <= until)).nonzero()[0].tolist():
            allocation, before, after = self._vacancies[number]
            if (not before or self._may_follow(before, stay)) and self._may_follow(stay, after):
                found[allocation] = number
        return found

    def _may_follow(self, earlier: Stay, later: Stay) -> bool:
        return earlier.last < later.first or self._takes_over(later.written, earlier.read)
