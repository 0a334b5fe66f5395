"""How fast each device computes, given its chip's speed and the random jitter of one run."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field

from hlosim.sim.lowering.steps import Compute
from hlosim.sim.network.traffic import Floats

Timer = Callable[[Compute], int]
"""Gives the picoseconds that kernels take on one device while no transfer slows them."""


@dataclass(frozen=True)
class Pace:
    speeds: Floats
    """Each device's speed, relative to a healthy chip's."""
    sigma: float = 0
    """The spread of the log-normal jitter, which leaves the mean time as it is."""
    seed: tuple[int, ...] = ()
    _sigmas: dict[Compute, float] = field(default_factory=dict)

    def timer(self, number: int, device: int) -> Timer:
        """Make the timer for the class of devices with this number and this first device."""
        speed = float(self.speeds[device])
        if not self.sigma:
            return lambda step: step.picoseconds if speed == 1 else round(step.picoseconds / speed)
        source = random.Random(str((self.seed, number)))

        def jittered(step: Compute) -> int:
            sigma = self._sigma_of(step)
            return round(step.picoseconds * source.lognormvariate(-(sigma**2) / 2, sigma) / speed)

        return jittered

    def _sigma_of(self, step: Compute) -> float:
        """Fit one log-normal to the sum of the step's independent parts (Fenton and Wilkinson)."""
        if step not in self._sigmas:
            share = step.squared_runs() / step.picoseconds**2 if step.picoseconds else 1
            self._sigmas[step] = math.sqrt(math.log1p(math.expm1(self.sigma**2) * share))
        return self._sigmas[step]
