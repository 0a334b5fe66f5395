"""What to expect of points that are yet to be simulated: their forecasts, corrected by experience.

A forecast errs alike on points that are alike. So its errors are taken for a Gaussian process over
the points' traits, which gives each new point a likely error and a doubt about it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from hlosim.scenarios.studies.planning.candidates import Candidate
from hlosim.sim.result import Result

_TIME_DOUBT, _MEMORY_DOUBT = 0.1, 0.35
"""The standard deviation of the logarithm of a forecast's error, before any point is simulated."""
_LIKENESS = 0.9
"""The correlation of the errors of two points that differ in one trait."""
_NOISE = 0.01
"""The share of an error's variance that no other point foretells."""
_LEAST_WORKING_SHARE = 0.1
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Prospect:
    """A point's expected time and working memory. Both are taken to be log-normal."""

    candidate: Candidate
    seconds: float
    working_bytes: float
    doubt: float
    """The share of the first doubt about the forecasts that is left."""

    def chance_within(self, limit_bytes: int) -> float:
        room = limit_bytes - self.candidate.least_bytes
        if room <= 0 or not self.working_bytes:
            return float(room >= 0 and not self.working_bytes)
        return _NORMAL.cdf(math.log(room / self.working_bytes) / (_MEMORY_DOUBT * self.doubt))

    def expected_gain(self, seconds_to_beat: float, limit_bytes: int) -> float:
        """Give the share of a time that simulating this point should save, on average."""
        if not self.seconds:  # nothing is forecast, so it may gain anything
            return self.chance_within(limit_bytes)
        lead, spread = math.log(seconds_to_beat / self.seconds), _TIME_DOUBT * self.doubt
        gain = lead * _NORMAL.cdf(lead / spread) + spread * _NORMAL.pdf(lead / spread)
        return gain * self.chance_within(limit_bytes)


class Experience:
    """The errors of the forecasts of some simulated points."""

    def __init__(self, simulated: Sequence[tuple[Candidate, Result]]) -> None:
        simulated = [(each, result) for each, result in simulated if each.spec]
        self._known = np.array([each.traits for each, _ in simulated])
        errors = np.array([_errors(*each) for each in simulated]).reshape(-1, 2)
        noise = _NOISE * np.eye(len(simulated))
        self._inverse = np.linalg.inv(_correlations(self._known, self._known) + noise)
        self._weights = self._inverse @ errors

    def prospects(self, candidates: Sequence[Candidate]) -> list[Prospect]:
        correlations = _correlations(np.array([each.traits for each in candidates]), self._known)
        factors = np.exp(correlations @ self._weights).tolist()
        explained = (correlations @ self._inverse * correlations).sum(axis=1)
        doubts = np.sqrt(1 + _NOISE - explained).tolist()
        return [
            Prospect(each, each.forecast.likely * time, each.working_bytes * memory, doubt)
            for each, (time, memory), doubt in zip(candidates, factors, doubts, strict=True)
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
    """Correlate the errors of two sets of points, given the traits of each point."""
    if not rows.size or not columns.size:
        return np.zeros((len(rows), len(columns)))
    differences: NDArray[np.int64] = (rows[:, np.newaxis] != columns).sum(axis=2)
    return np.power(_LIKENESS, differences)
