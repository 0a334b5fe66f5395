"""Runs one device's kernels, which are slower while its transfers are under way."""

from collections.abc import Generator, Sequence
from typing import Protocol

import simpy

from hlosim.sim.lowering.steps import Communicate, Compute

_MOST_HBM_SHARE = 0.5


class Transfer(Protocol):
    step: Communicate


class ComputeStream:
    def __init__(self, env: simpy.Environment, compute_share: float) -> None:
        self._env = env
        self._compute_share = compute_share
        self._change: simpy.Event | None = None
        self._hbm_share: float | None = None
        """What the transfers take of HBM's bandwidth; None while there are none."""
        self._left, self._stretch, self._since = 0, 1.0, 0

    def contend_with(self, transfers: Sequence[Transfer]) -> None:
        share = (
            min(sum(each.step.hbm_share for each in transfers), _MOST_HBM_SHARE)
            if transfers
            else None
        )
        if share != self._hbm_share:
            self._hbm_share = share
            self._wake(self._change)

    def state(self) -> int:
        """The work that is left of the current kernels."""
        return self._left and self._left - round((self._env.now - self._since) / self._stretch)

    def run(self, step: Compute, picoseconds: int) -> Generator[simpy.Event, None, None]:
        self._left = picoseconds
        while self._left > 0:
            self._since, self._stretch = int(self._env.now), self._slowdown(step)
            duration = round(self._left * self._stretch)
            if self._hbm_share is None:  # only the device itself could start one
                yield self._env.timeout(duration)
                break
            self._change = change = self._env.event()
            self._env.timeout(duration).callbacks.append(lambda _, c=change: self._wake(c))  # type: ignore[misc]
            yield change
            self._left = 0 if self._env.now >= self._since + duration else self.state()
        self._left = 0

    def _slowdown(self, step: Compute) -> float:
        if self._hbm_share is None or not step.picoseconds:
            return 1
        extra = step.memory_bound * self._hbm_share / (1 - self._hbm_share)
        extra += step.arithmetic_bound * self._compute_share / (1 - self._compute_share)
        return 1 + extra / step.picoseconds

    @staticmethod
    def _wake(change: simpy.Event | None) -> None:
        if change and not change.triggered:
            change.succeed()
