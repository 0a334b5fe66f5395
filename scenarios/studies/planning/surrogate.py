"""A Gaussian-process correction of the analytic forecast.

The forecast's errors are correlated between similar layouts. Fitting them on the candidates
simulated so far gives each other candidate a mean and a variance of step time and memory.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from hlosim.scenarios.studies.planning.candidates import Candidate
from hlosim.sim.result import Result

_TIME_STDDEV, _MEMORY_STDDEV = 0.1, 0.35
"""The standard deviation of the logarithm of a forecast's error, before any point is simulated."""
_CORRELATION = 0.9
"""The correlation of the errors of two candidates that differ in one feature."""
_NOISE = 0.01
"""The share of an error's variance that is independent between candidates."""
_LEAST_WORKING_SHARE = 0.1
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Prediction:
    """A candidate's predicted step time and working memory, both log-normal."""

    candidate: Candidate
    seconds: float
    working_bytes: float
    time_stddev: float
    memory_stddev: float
    """The standard deviations of their logarithms."""

    def chance_within(self, limit_bytes: int) -> float:
        room = limit_bytes - self.candidate.least_bytes
        if room <= 0 or not self.working_bytes:
            return float(room >= 0 and not self.working_bytes)
        return _NORMAL.cdf(math.log(room / self.working_bytes) / self.memory_stddev)

    def expected_gain(self, seconds_to_beat: float, limit_bytes: int) -> float:
        """Give the expected improvement in log step time, times the chance of fitting."""
        if not self.seconds:  # nothing is forecast, so it may gain anything
            return self.chance_within(limit_bytes)
        lead, spread = math.log(seconds_to_beat / self.seconds), self.time_stddev
        gain = lead * _NORMAL.cdf(lead / spread) + spread * _NORMAL.pdf(lead / spread)
        return gain * self.chance_within(limit_bytes)


class ErrorModel:
    """A Gaussian process fitted to the forecast's errors on the simulated candidates."""

    def __init__(self, simulated: Sequence[tuple[Candidate, Result]]) -> None:
        simulated = [(candidate, result) for candidate, result in simulated if candidate.spec]
        self._known = np.array([candidate.features for candidate, _ in simulated])
        errors = np.array([_errors(*pair) for pair in simulated]).reshape(-1, 2)
        noise = _NOISE * np.eye(len(simulated))
        self._inverse = np.linalg.inv(_correlations(self._known, self._known) + noise)
        self._weights = self._inverse @ errors

    def predict(self, candidates: Sequence[Candidate]) -> list[Prediction]:
        correlations = _correlations(
            np.array([candidate.features for candidate in candidates]), self._known
        )
        factors = np.exp(correlations @ self._weights).tolist()
        explained = (correlations @ self._inverse * correlations).sum(axis=1)
        scales = np.sqrt(1 + _NOISE - explained).tolist()
        return [
            Prediction(
                candidate,
                candidate.forecast.likely * time,
                candidate.working_bytes * memory,
                _TIME_STDDEV * scale,
                _MEMORY_STDDEV * scale,
            )
            for candidate, (time, memory), scale in zip(candidates, factors, scales, strict=True)
        ]


def _errors(candidate: Candidate, result: Result) -> tuple[float, float]:
    """Give the logarithms of the simulated time and working memory over their forecasts."""
    seconds = candidate.forecast.likely
    working = (result.peak_memory_bytes - candidate.least_bytes) / candidate.working_bytes
    return (
        math.log(result.step_seconds / seconds) if seconds and result.step_seconds else 0,
        math.log(max(working, _LEAST_WORKING_SHARE)),
    )


def _correlations(rows: NDArray[np.int64], columns: NDArray[np.int64]) -> NDArray[np.float64]:
    """Compute the kernel matrix of two sets of feature vectors, from their Hamming distances."""
    if not rows.size or not columns.size:
        return np.zeros((len(rows), len(columns)))
    differences: NDArray[np.int64] = (rows[:, np.newaxis] != columns).sum(axis=2)
    return np.power(_CORRELATION, differences)
