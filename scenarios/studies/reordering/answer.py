"""The answer of a search for a better order."""

import json
from dataclasses import dataclass
from typing import Any

from hlosim.hlo.ir import Module
from hlosim.scenarios.studies.compiled_points import FinishedPoint
from hlosim.scenarios.studies.reordering.gains import OrderGain
from hlosim.scenarios.studies.sweeps import Sweep
from hlosim.sim.result import Result

LIMIT = "limit_bytes"
"""The setting of a point: the limit on memory under which its order is the best that was found."""
UNROLLED = "searched, unrolled by 2"
"""The setting `order` of a point whose loops do two iterations at a time."""


def room_bytes(own: Result) -> int:
    """Give the most memory to aim for. If the compiler's order is a tight fit, so may ours be."""
    return own.peak_memory_bytes if own.fit == "tight" else own.usable_memory_bytes


@dataclass(frozen=True, repr=False)
class Reordering(Sweep):
    """A sweep over limits on memory. Point 0 is the compiler's order."""

    modules: list[Module]
    gains: list[OrderGain | None]
    """For each point but the first, its gain over the first."""
    lower_bound_seconds: float
    hardware: str | None
    """Its name or its file, if one word says all that was given."""
    not_searched: str | None
    """Why the compiler's order is the only point, if no search was made."""
    thresholds: list[FinishedPoint]
    """What the compiler makes of a source from before the backend, at each CSE threshold."""

    @property
    def recommended(self) -> int | None:
        """The fastest point within the budget, of those that the chip can hold if there are any.

        Unlike a sweep it does not pass over a tight fit: the budget says what memory may be used.
        """
        results = {n: point.result for n, point in enumerate(self.points) if not point.over_budget}

        def rank(number: int) -> tuple[bool, float, int]:
            result = results[number]
            return result.fit == "does not fit", result.step_seconds, result.peak_memory_bytes

        return min(results, key=rank, default=None)

    @property
    def module(self) -> Module | None:
        """The recommended point's module, which `--out` writes."""
        return None if self.recommended is None else self.modules[self.recommended]

    @property
    def gain(self) -> OrderGain | None:
        return None if self.recommended is None else self.gains[self.recommended]

    @property
    def how(self) -> str | None:
        """The line that gives a JAX job such an order. There is none if a job would decline it."""
        if not (self.recommended and self.gain):
            return None
        own, best = self.points[0].result, self.points[self.recommended]
        room = max(room_bytes(own), best.result.peak_memory_bytes)
        limit = int(min(best.limits.peak_memory_bytes, room))
        if self.gain.judgement.verdict != "faster" and limit >= own.peak_memory_bytes:
            return None
        hardware = json.dumps(self.hardware or "YOUR-HARDWARE.yaml")
        edit = "  # and give lax.scan unroll=2" if best.settings["order"] == UNROLLED else ""
        # An edited program has another peak of its own, so it needs the limit spelt out.
        memory = f", peak_memory={limit}" if edit or limit != own.peak_memory_bytes else ""
        return f"with hlosim.reordering({hardware}{memory}):{edit}"

    @property
    def least_memory_bytes(self) -> int:
        return min(point.result.peak_memory_bytes for point in self.points)

    def to_dict(self) -> dict[str, Any]:
        """Give the object that `hlosim reorder --json` prints."""
        content = super().to_dict()
        for point, gain in zip(content["points"], self.gains, strict=True):
            point |= gain.to_dict() if gain else {}
        return content | {
            **(self.gain.to_dict() if self.gain else {}),
            "lower_bound_seconds": self.lower_bound_seconds,
            "how": self.how,
            "least_memory_bytes": self.least_memory_bytes,
            "not_searched": self.not_searched,
            "thresholds": [x.result.to_dict() | {"settings": x.settings} for x in self.thresholds],
        }

    def __repr__(self) -> str:
        return f"<Reordering of {self.name!r}: {len(self.points):,} orders>"
