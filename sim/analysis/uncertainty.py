"""The range around a result, from the errors in docs/accuracy.md.

The figures for time are round numbers whose range holds a little over nine in ten timed steps.
`benchmarks/accuracy.py --check` fails if it holds fewer, or if a figure for the estimate or for
memory is below the 90th percentile of its rows.
"""

import math
from typing import NamedTuple

from hlosim.sim.hardware.schema import Hardware


class Spread(NamedTuple):
    """How much faster and how much slower than predicted something may be, as fractions."""

    faster: float
    slower: float


# A real run has many ways to be slower than its model, and few to be faster.
COMPUTE_SPREAD = Spread(0.10, 0.30)
COLLECTIVE_SPREAD = Spread(0.20, 0.50)
MEMORY_ERROR = 0.06
ESTIMATE_TIME_ERROR = 0.10
ESTIMATE_MEMORY_ERROR = 0.25


def step_range(
    compute_seconds: float,
    exposed_seconds: float,
    hardware: Hardware,
    uses_network: bool,
    is_estimate: bool,
    more_seconds: float = 0,
    less_seconds: float = 0,
) -> tuple[float, float]:
    """Return the range in which the true step time is likely to lie.

    Errors are taken to be fully correlated, since a kind of kernel or link is wrong throughout.
    `more_seconds` and `less_seconds` widen it for data-dependent and roughly modelled kernels.
    """
    fitted = hardware.calibration
    links = fitted.network_error if uses_network else fitted.interconnect_error
    compute = _spread(fitted.compute_error, COMPUTE_SPREAD)
    collective = _spread(links, COLLECTIVE_SPREAD)
    step = compute_seconds + exposed_seconds
    exposed = exposed_seconds / step if step else 0
    faster, slower = (
        math.hypot(
            (1 - exposed) * of_compute + exposed * of_links,
            ESTIMATE_TIME_ERROR if is_estimate else 0,
        )
        for of_compute, of_links in zip(compute, collective, strict=True)
    )
    return max(step - less_seconds, 0) / (1 + faster), step * (1 + slower) + more_seconds


def _spread(calibrated_error: float | None, usual: Spread) -> Spread:
    if calibrated_error is None:
        return usual
    return Spread(calibrated_error, _around(1, calibrated_error)[1] - 1)


def memory_range(peak_bytes: int, argument_bytes: int, is_estimate: bool) -> tuple[int, int]:
    low, high = _around(peak_bytes, ESTIMATE_MEMORY_ERROR if is_estimate else MEMORY_ERROR)
    return max(round(low), argument_bytes), round(high)


def _around(predicted: float, error: float) -> tuple[float, float]:
    """Return the range of true values of which `predicted` is within `error`."""
    return predicted / (1 + error), predicted / (1 - min(error, 0.9))
