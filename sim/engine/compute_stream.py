"""A device's compute stream, whose kernels slow down while its transfers are in flight."""

from collections.abc import Generator, Sequence
from typing import NamedTuple

import simpy

from hlosim.sim.engine.clock import Clock
from hlosim.sim.engine.pace import Timer
from hlosim.sim.engine.rendezvous import TransferRequest
from hlosim.sim.hardware.schema import Interconnect
from hlosim.sim.lowering.steps import Communicate, Compute

_MOST_HBM_SHARE = 0.5


class _SpeedLoss(NamedTuple):
    """The fraction of speed that memory-bound and compute-bound kernels lose to transfers."""

    memory: float
    arithmetic: float


def speed_loss(transfers: Sequence[Communicate], interconnect: Interconnect) -> _SpeedLoss:
    hbm_share = intensity = 0.0
    for transfer in transfers:
        hbm_share += transfer.hbm_share
        intensity += transfer.intensity
    hbm_share, intensity = min(hbm_share, _MOST_HBM_SHARE), min(intensity, 1)
    return _SpeedLoss(
        max(hbm_share, intensity * interconnect.memory_share),
        intensity * interconnect.compute_share,
    )


class ComputeStream:
    def __init__(self, clock: Clock, timer: Timer, interconnect: Interconnect) -> None:
        self._clock, self._timer = clock, timer
        self._interconnect = interconnect
        self._last_end = 0
        self._interrupt: simpy.Event | None = None
        self._losses: _SpeedLoss | None = None
        """None while no transfer is in flight."""
        self._remaining, self._factor, self._since = 0, 1.0, 0

    def contend_with(self, transfers: Sequence[TransferRequest]) -> None:
        """Set the transfers in flight, and retime the running kernels if the contention changed."""
        steps = [request.step for request in transfers]
        losses = speed_loss(steps, self._interconnect) if steps else None
        if losses != self._losses:
            self._losses = losses
            self._wake(self._interrupt)

    def remaining_picoseconds(self) -> int:
        """Return the picoseconds that the current kernels would still need on their own."""
        done = round((self._clock.now - self._since) / self._factor)
        return self._remaining and self._remaining - done

    def last_busy(self) -> int:
        """Return the latest time at which a kernel was running."""
        return self._clock.now if self._remaining else self._last_end

    def run(self, step: Compute) -> Generator[simpy.Event, None, int]:
        """Run the kernels, and return the picoseconds that they would have taken on their own."""
        self._remaining = alone = self._timer(step)
        while self._remaining > 0:
            self._since, self._factor = self._clock.now, self._slowdown(step)
            duration = round(self._remaining * self._factor)
            if self._losses is None:  # only the device itself could start a transfer
                yield self._clock.timeout(duration)
                break
            self._interrupt = interrupt = self._clock.event()
            self._clock.timeout(duration).callbacks.append(lambda _, c=interrupt: self._wake(c))  # type: ignore[misc]
            yield interrupt
            is_done = self._clock.now >= self._since + duration
            self._remaining = 0 if is_done else self.remaining_picoseconds()
        self._remaining, self._last_end = 0, self._clock.now
        return alone

    def _slowdown(self, step: Compute) -> float:
        if self._losses is None or not step.picoseconds:
            return 1
        memory, arithmetic = self._losses
        extra = step.memory_bound * memory / (1 - memory)
        extra += step.arithmetic_bound * arithmetic / (1 - arithmetic)
        return 1 + extra / step.picoseconds

    @staticmethod
    def _wake(interrupt: simpy.Event | None) -> None:
        if interrupt and not interrupt.triggered:
            interrupt.succeed()
