"""The range around a result, from the errors in docs/accuracy.md.

The widths for a step come from errors with each source held out, and are in `widths.py`.
`benchmarks/accuracy.py --check` fails if they are out of date, or if a figure here for the estimate
or for memory is below the 90th percentile of its rows.
"""

import math
from typing import Literal, NamedTuple

from hlosim.sim.analysis import widths
from hlosim.sim.hardware.schema import Chip, Hardware

RunKind = Literal["gpu dense", "gpu experts", "tpu dense", "tpu experts"]
ModuleState = Literal["finished", "estimated", "generated"]
"""A module is the real compiler's, or hlosim's estimate of that, or a generated transformer."""


class Spread(NamedTuple):
    """How much faster and how much slower than predicted something may be, as fractions."""

    faster: float
    slower: float


COLLECTIVE_SPREAD = Spread(0.20, 0.50)
"""The least for exposed communication, of which the timed steps have too little to show it."""
MEMORY_ERROR = 0.06
ESTIMATE_TIME_ERROR = 0.10
ESTIMATE_MEMORY_ERROR = 0.25


def run_kind(chip: Chip, has_experts: bool) -> RunKind:
    if chip.kind == "gpu":
        return "gpu experts" if has_experts else "gpu dense"
    return "tpu experts" if has_experts else "tpu dense"


def step_range(
    compute_seconds: float,
    exposed_seconds: float,
    hardware: Hardware,
    uses_network: bool,
    state: ModuleState,
    has_experts: bool,
    more_seconds: float = 0,
    less_seconds: float = 0,
    least_seconds: float = 0,
) -> tuple[float, float]:
    """Return the range in which the true step time is likely to lie.

    Errors are taken to be fully correlated, since a kind of kernel or link is wrong throughout.
    `more_seconds` and `less_seconds` widen it for data-dependent and roughly modelled kernels.
    It never starts below `least_seconds`.
    """
    fitted = hardware.calibration
    by_kind = widths.ANCHORED if fitted.time_scale else widths.STEP
    usual = Spread(*map(math.expm1, by_kind[run_kind(hardware.chip, has_experts)]))
    links = fitted.network_error if uses_network else fitted.interconnect_error
    compute = _spread(None if fitted.time_scale else fitted.compute_error, usual)
    collective = _spread(links, Spread(*map(max, usual, COLLECTIVE_SPREAD)))
    # The widths are those of generated steps, so for those they hold the estimate's error already.
    is_estimate = state == "estimated" or (state == "generated" and compute != usual)
    step = compute_seconds + exposed_seconds
    exposed = exposed_seconds / step if step else 0
    faster, slower = (
        math.hypot(
            (1 - exposed) * of_compute + exposed * of_links,
            ESTIMATE_TIME_ERROR if is_estimate else 0,
        )
        for of_compute, of_links in zip(compute, collective, strict=True)
    )
    low = max((step - less_seconds) / (1 + faster), min(least_seconds, step))
    return low, step * (1 + slower) + more_seconds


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
