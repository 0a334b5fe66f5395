"""A device's compute stream, whose kernels are slower while its transfers are under way."""

from collections.abc import Generator, Sequence

import simpy

from hlosim.sim.engine.clock import Clock
from hlosim.sim.engine.meetings import Request
from hlosim.sim.engine.pace import Timer
from hlosim.sim.hardware.schema import Interconnect
from hlosim.sim.lowering.steps import Compute

_MOST_HBM_SHARE = 0.5


class ComputeStream:
    def __init__(self, clock: Clock, timer: Timer, interconnect: Interconnect) -> None:
        self._clock, self._timer = clock, timer
        self._compute_share = interconnect.compute_share
        self._memory_share = interconnect.memory_share
        self._last_end = 0
        self._change: simpy.Event | None = None
        self._hbm_share: float | None = None
        """The share of HBM's bandwidth that transfers take, or None while there are none."""
        self._left, self._stretch, self._since = 0, 1.0, 0

    def contend_with(self, transfers: Sequence[Request]) -> None:
        """From now on, share the chip with these transfers."""
        share = (
            min(sum(each.step.hbm_share for each in transfers), _MOST_HBM_SHARE)
            if transfers
            else None
        )
        if share != self._hbm_share:
            self._hbm_share = share
            self._wake(self._change)

    def work_left(self) -> int:
        """Return the picoseconds that the current kernels would still need on their own."""
        return self._left and self._left - round((self._clock.now - self._since) / self._stretch)

    def last_busy(self) -> int:
        """Return the latest time at which a kernel was running."""
        return self._clock.now if self._left else self._last_end

    def run(self, step: Compute) -> Generator[simpy.Event, None, int]:
        """Run the kernels, and return the picoseconds that they would have taken on their own."""
        self._left = alone = self._timer(step)
        while self._left > 0:
            self._since, self._stretch = self._clock.now, self._slowdown(step)
            duration = round(self._left * self._stretch)
            if self._hbm_share is None:  # only the device itself could start a transfer
                yield self._clock.timeout(duration)
                break
            self._change = change = self._clock.event()
            self._clock.timeout(duration).callbacks.append(lambda _, c=change: self._wake(c))  # type: ignore[misc]
            yield change
            self._left = 0 if self._clock.now >= self._since + duration else self.work_left()
        self._left, self._last_end = 0, self._clock.now
        return alone

    def _slowdown(self, step: Compute) -> float:
        if self._hbm_share is None or not step.picoseconds:
            return 1
        memory_share = max(self._hbm_share, self._memory_share)
        extra = step.memory_bound * memory_share / (1 - memory_share)
        extra += step.arithmetic_bound * self._compute_share / (1 - self._compute_share)
        return 1 + extra / step.picoseconds

    @staticmethod
    def _wake(change: simpy.Event | None) -> None:
        if change and not change.triggered:
            change.succeed()
