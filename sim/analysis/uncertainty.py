"""The range around a result, from the errors in docs/accuracy.md.

Each figure is no less than the 90th percentile of any row of its kind there that has a target.
`benchmarks/accuracy.py --check` fails if one is smaller than what it measures.
"""

from hlosim.sim.hardware.schema import Hardware

COMPUTE_ERROR = 0.25
COLLECTIVE_ERROR = 0.25
MEMORY_ERROR = 0.06
ESTIMATE_TIME_ERROR = 0.25
ESTIMATE_MEMORY_ERROR = 0.45


def step_range(
    compute_seconds: float,
    exposed_seconds: float,
    hardware: Hardware,
    uses_network: bool,
    is_estimate: bool,
    data_seconds: float = 0,
) -> tuple[float, float]:
    """Return the range in which the true step time is likely to lie.

    Errors are taken to pull the same way, since a kind of kernel or link is wrong throughout.
    `data_seconds` is the most that the step's data could add to it.
    """
    fitted = hardware.calibration
    compute = COMPUTE_ERROR if fitted.compute_error is None else fitted.compute_error
    links = fitted.network_error if uses_network else fitted.interconnect_error
    collective = COLLECTIVE_ERROR if links is None else links
    step = compute_seconds + exposed_seconds
    error = (compute * compute_seconds + collective * exposed_seconds) / step if step else 0
    backend_error = ESTIMATE_TIME_ERROR if is_estimate else 0
    low, high = _around(step, (error**2 + backend_error**2) ** 0.5)
    return low, high + data_seconds


def memory_range(peak_bytes: int, argument_bytes: int, is_estimate: bool) -> tuple[int, int]:
    low, high = _around(peak_bytes, ESTIMATE_MEMORY_ERROR if is_estimate else MEMORY_ERROR)
    return max(round(low), argument_bytes), round(high)


def _around(predicted: float, error: float) -> tuple[float, float]:
    """Return the range of true values of which `predicted` is within `error`."""
    return predicted / (1 + error), predicted / (1 - min(error, 0.9))
