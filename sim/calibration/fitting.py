"""Least squares on log time, over figures of the hardware that are named by their keys."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel
from scipy.optimize import least_squares

from hlosim.sim.calibration.samples import Predictor
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.traffic import Floats

_OUTLIER_ERROR = 0.1
_PRIOR_WEIGHT = 0.04
"""Regularises each figure towards its old value, so that one the timings barely affect stays put.
"""
_FRACTIONS = ("matmul_efficiency", "memory_efficiency", "vector_efficiency", "attention_efficiency")
_AT_MOST_ONE = (
    *_FRACTIONS,
    "serial_fraction",
    "softmax_share",
    "grouped_speed",
    "gradient_speed",
    "forwarding_efficiency",
    "pair_efficiency",
    "relative_bandwidth",
)

Model = TypeVar("Model", bound=BaseModel)


def figure(hardware: Hardware, key: str) -> Any:
    value: Any = hardware
    for part in key.split("."):
        value = getattr(value, part, None)
    return value


def with_figures(model: Model, figures: Mapping[str, float]) -> Model:
    """Return a copy with these figures. It is not validated, since a fit makes thousands."""
    changes: dict[str, Any] = {key: value for key, value in figures.items() if "." not in key}
    for head in {key.partition(".")[0] for key in figures if "." in key}:
        below = {k.partition(".")[2]: v for k, v in figures.items() if k.startswith(f"{head}.")}
        changes[head] = with_figures(getattr(model, head), below)
    return model.model_copy(update=changes)


def fit(
    predictors: Sequence[Predictor], keys: Sequence[str], at_most_one: Sequence[str] = ()
) -> dict[str, float]:
    """Fit each figure that the first predictor's hardware has and that the samples depend on."""
    start = {key: value for key in keys if (value := figure(predictors[0].base, key))}
    weights = np.sqrt([sample.weight for predictor in predictors for sample in predictor.samples])

    def errors(figures: Mapping[str, float]) -> Floats:
        ratios = [each.ratios(with_figures(each.base, figures)) for each in predictors]
        logs = np.log(np.maximum(np.concatenate(ratios), 1e-9))
        # A soft absolute value, so that a few noisy timings cannot drag the rest.
        return np.asarray(weights * logs / (1 + (logs / _OUTLIER_ERROR) ** 2) ** 0.25)

    def affects_timings(key: str) -> bool:
        changed = (errors(start | {key: start[key] * factor}) for factor in (0.5, 2))
        return any(np.abs(each - errors(start)).max() > 1e-3 for each in changed)

    free_keys = list(filter(affects_timings, start))
    if not free_keys:
        return {}
    old = np.log([start[key] for key in free_keys])
    upper = np.array(
        [0 if key.endswith((*_AT_MOST_ONE, *at_most_one)) else np.inf for key in free_keys]
    )

    def residuals(logs: Floats) -> Floats:
        figures = start | dict(zip(free_keys, np.exp(logs).tolist(), strict=True))
        return np.concatenate([errors(figures), _PRIOR_WEIGHT * (logs - old)])

    # The cheapest protocol wins, so the surface has kinks, and one start can get stuck on one.
    offsets = np.random.default_rng(0).normal(0, 0.3, (3, len(free_keys))) * [[0], [1], [1]]
    solutions = (
        least_squares(
            residuals, np.minimum(old + each, upper - 1e-6), bounds=(-np.inf, upper), max_nfev=40
        )
        for each in offsets
    )
    best = min(solutions, key=lambda each: each.cost)
    return {
        key: float(f"{value:.3g}") for key, value in zip(free_keys, np.exp(best.x), strict=True)
    }


def _of_links(section: str, extra: Sequence[str]) -> list[str]:
    rates = ("launch", "hop_latency", "relative_bandwidth")
    protocols = (
        f"{name}.{key}" for name in ("low_latency", "in_switch", "point_to_point") for key in rates
    )
    return [
        f"{section}.{key}" for key in ("efficiency", "launch", "hop_latency", *extra, *protocols)
    ]


INTERCONNECT_KEYS = _of_links("interconnect", ["copy_bandwidth"])
NETWORK_KEYS = _of_links("network", ["forwarding_efficiency", "pair_efficiency"])
MATMUL_KEYS = [
    f"chip.matmul_{key}" for key in ("efficiency", "half_outputs", "half_depth", "launch")
]
CHIP_KEYS = [
    *MATMUL_KEYS,
    *(f"chip.{key}" for key in (*_FRACTIONS[1:], "launch", "serial_fraction", "host_bandwidth")),
]
