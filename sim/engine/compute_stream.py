"""A device's compute stream, whose kernels are slower while its transfers are under way."""

from collections.abc import Generator, Sequence
from typing import NamedTuple

import simpy

from hlosim.sim.engine.clock import Clock
from hlosim.sim.engine.meetings import TransferRequest
from hlosim.sim.engine.pace import Timer
from hlosim.sim.hardware.schema import Interconnect
from hlosim.sim.lowering.steps import Compute

_MOST_HBM_SHARE = 0.5


class _Losses(NamedTuple):
    """The shares of their speed that kernels lose to transfers, by what bounds the kernel."""

    memory: float
    arithmetic: float


class ComputeStream:
    def __init__(self, clock: Clock, timer: Timer, interconnect: Interconnect) -> None:
        self._clock, self._timer = clock, timer
        self._interconnect = interconnect
        self._last_end = 0
        self._change: simpy.Event | None = None
        self._losses: _Losses | None = None
        """It is None while no transfer is under way."""
        self._left, self._stretch, self._since = 0, 1.0, 0

    def contend_with(self, transfers: Sequence[TransferRequest]) -> None:
        """From now on, share the chip with these transfers."""
        losses = self._losses_to(transfers) if transfers else None
        if losses != self._losses:
            self._losses = losses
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
            if self._losses is None:  # only the device itself could start a transfer
                yield self._clock.timeout(duration)
                break
            self._change = change = self._clock.event()
            self._clock.timeout(duration).callbacks.append(lambda _, c=change: self._wake(c))  # type: ignore[misc]
            yield change
            self._left = 0 if self._clock.now >= self._since + duration else self.work_left()
        self._left, self._last_end = 0, self._clock.now
        return alone

    def _slowdown(self, step: Compute) -> float:
        if self._losses is None or not step.picoseconds:
            return 1
        memory, arithmetic = self._losses
        extra = step.memory_bound * memory / (1 - memory)
        extra += step.arithmetic_bound * arithmetic / (1 - arithmetic)
        return 1 + extra / step.picoseconds

    def _losses_to(self, transfers: Sequence[TransferRequest]) -> _Losses:
        hbm_share = intensity = 0.0
        for each in transfers:
            hbm_share += each.step.hbm_share
            intensity += each.step.intensity
        hbm_share, intensity = min(hbm_share, _MOST_HBM_SHARE), min(intensity, 1)
        return _Losses(
            max(hbm_share, intensity * self._interconnect.memory_share),
            intensity * self._interconnect.compute_share,
        )

    @staticmethod
    def _wake(change: simpy.Event | None) -> None:
        if change and not change.triggered:
            change.succeed()
