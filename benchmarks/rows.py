"""A row of the accuracy table: what hlosim predicts, beside the reference."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from hlosim.sim.result import Result

Pair = tuple[float, float]
"""A predicted value and its reference."""


@dataclass
class Comparison:
    title: str
    pairs: Sequence[Pair]
    target: dict[str, float] = field(default_factory=dict)
    """The most that each of `figures` may be, whatever its sign."""
    covered_by: str | None = None
    """The figure in `sim/analysis/uncertainty.py` that stands for this row."""
    ranges: Sequence[Pair] = ()
    """For whole timed steps, the `step_seconds_range` of each."""

    @classmethod
    def of_steps(
        cls, title: str, timed: Sequence[tuple[Result, float]], target: dict[str, float]
    ) -> "Comparison":
        """Compare results with the seconds that were measured, and keep their ranges."""
        pairs = [(result.step_seconds, seconds) for result, seconds in timed]
        ranges = [result.step_seconds_range for result, _ in timed]
        return cls(title, pairs, target, ranges=ranges)

    def __post_init__(self) -> None:
        self.predicted, self.measured = np.array(self.pairs).T
        self.errors = np.abs(self.predicted / self.measured - 1)

    @property
    def figures(self) -> dict[str, float]:
        """Its errors in percent. The bias is the signed median, with minus for too fast."""
        errors = 100 * np.sort(self.errors)
        found = {
            "median": np.median(errors),
            "90th": np.quantile(errors, 0.9),
            "worst": errors[-1],
            "all but one": errors[-2:][0],
            "bias": 100 * np.median(self.predicted / self.measured - 1),
        }
        return {key: round(float(value), 1) + 0.0 for key, value in found.items()}

    @property
    def held(self) -> list[bool]:
        """For each range, whether the measured time is within it."""
        return [
            low <= x <= high for (low, high), x in zip(self.ranges, self.measured, strict=False)
        ]
