"""The one rule by which a change is called faster or slower.

Most of a step's error is common to both sides of a change, and cancels. What is left depends on the
kind of change, and is taken from jobs that were timed before and after one. A change gets a verdict
only if the range of its speed-up lies on one side of 1.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

from hlosim.sim.analysis import widths
from hlosim.sim.analysis.uncertainty import ESTIMATE_TIME_ERROR
from hlosim.sim.result import Result

Verdict = Literal["faster", "slower", "unsure"]
ChangeKind = Literal["hardware", "kernels", "traffic", "overlap", "unmodelled flag"]

_SAME_WITHIN = 0.05
"""Fusion and pipelining add or save this much work without being a change to the program."""
_GAIN_SHARE = 0.25
"""The share of a gain by which it may be off, on top of the error of its kind."""
_NAMES: dict[ChangeKind, str] = {
    "hardware": "a change of chip or framework",
    "kernels": "a change in what is computed",
    "traffic": "a change in what is sent",
    "overlap": "a change of order, overlap or links",
}


@dataclass(frozen=True)
class Judgement:
    """What a change does to speed, and whether that can be relied on."""

    speedup: float
    speedup_range: tuple[float, float]
    kind: ChangeKind
    doubt: str | None
    """Why the verdict is `unsure`, as a clause, or None if it is not."""

    @property
    def verdict(self) -> Verdict:
        low, high = self.speedup_range
        return "faster" if low > 1 else "slower" if high < 1 else "unsure"

    def to_dict(self) -> dict[str, Any]:
        return {
            "speedup": self.speedup,
            "speedup_range": list(self.speedup_range),
            "verdict": self.verdict,
            "unsure_because": self.doubt,
        }


def judge(
    before: Result, after: Result, kind: ChangeKind | None = None, speedup: float | None = None
) -> Judgement:
    """Judge a change, whose kind is by default read from the two results.

    A caller that ranks by something other than work for each second and device, such as the cost
    of a job, gives that ratio as `speedup`.
    """
    kind = kind or kind_of_change(before, after)
    speedup = speedup_of(before, after) if speedup is None else speedup
    if before == after and speedup == 1:
        return Judgement(1, (1, 1), kind, "nothing that is simulated differs")
    width = half_width(kind, speedup, widths.SPEEDUP[kind])
    if (before.compiler == "estimate") != (after.compiler == "estimate"):
        width = math.hypot(width, ESTIMATE_TIME_ERROR)
    ends = speedup * math.exp(-width), speedup * math.exp(width)
    least, most = _uncosted_factors(before, after)
    low, high = ends[0] * least, ends[1] * most
    doubt = _unbounded_doubt(before, after, kind)
    if doubt:
        low, high = min(low, 1), max(high, 1)
    elif ends[0] <= 1 <= ends[1]:
        doubt = f"the difference is within hlosim's error for {_NAMES[kind]}"
    elif low <= 1 <= high:
        doubt = "kernels that could not be costed could undo the difference"
    return Judgement(speedup, (low, high), kind, doubt)


def speedup_of(before: Result, after: Result) -> float:
    """Divide the rates for each device: of tokens if both state them, or else of steps."""
    old, new = (result.step_seconds * result.devices for result in (before, after))
    work = 1.0
    if before.tokens_per_step and after.tokens_per_step:
        work = after.tokens_per_step / before.tokens_per_step
    # A program that only returns its arguments takes no time, and is given the clock's one tick.
    return work * max(old, 1e-12) / max(new, 1e-12)


def half_width(kind: ChangeKind, speedup: float, least: float) -> float:
    """Give the error of a speed-up's logarithm: that of its kind, and a share of the gain."""
    if kind == "hardware":  # nothing cancels, so a large gain is no less certain than a small one
        return least
    return math.hypot(least, _GAIN_SHARE * min(abs(math.log(speedup)), 1))


def kind_of_change(before: Result, after: Result) -> ChangeKind:
    if _unmodelled_flags(before, after):
        return "unmodelled flag"
    # Most of a step's error is a constant of its chip and software, so it cancels in neither.
    is_other_chip = before.peaks and after.peaks and before.peaks != after.peaks
    if is_other_chip or before.framework != after.framework:
        return "hardware"
    if _differ(before.flops, after.flops):
        return "kernels"
    if _differ(bytes_sent(before), bytes_sent(after)):
        return "traffic"
    kernels = abs(_kernel_seconds(after) - _kernel_seconds(before))
    waits = abs(after.step_seconds - before.step_seconds) - kernels
    return "kernels" if kernels > abs(waits) and before.flags == after.flags else "overlap"


def _differ(old: float, new: float) -> bool:
    return not math.isclose(old, new, rel_tol=_SAME_WITHIN)


def bytes_sent(result: Result) -> int:
    """Count an all-reduce twice, since it is a reduce-scatter and a gather."""
    totals = result.collectives.items()
    return sum(total.bytes * (2 if kind == "all-reduce" else 1) for kind, total in totals)


def _kernel_seconds(result: Result) -> float:
    return result.compute_seconds - result.overlap_slowdown_seconds


def _unmodelled_flags(before: Result, after: Result) -> list[str]:
    names = {*before.unmodelled_flags, *after.unmodelled_flags}
    return sorted(name for name in names if before.flags.get(name) != after.flags.get(name))


def _unbounded_doubt(before: Result, after: Result, kind: ChangeKind) -> str | None:
    """Name what could make the change go either way, however large it looks."""
    if kind == "unmodelled flag":
        first, *more = [f"`{name}`" for name in _unmodelled_flags(before, after)] or ["a flag"]
        others = f" and {len(more)} more" if more else ""
        return f"the effect of {first}{others} is not modelled"
    for kernels in (*before.uncosted, *after.uncosted):
        if not kernels.is_bounded:
            return f"nothing says how long `{kernels.name}` takes"
    return None


def _uncosted_factors(before: Result, after: Result) -> tuple[float, float]:
    """Give the least and the most by which kernels with no cost could multiply the speed-up.

    Kernels of one name are taken to be equally wrong on both sides.
    """
    old, new = (
        {x.name: (x.most_seconds - x.seconds) / (result.step_seconds or 1) for x in result.uncosted}
        for result in (before, after)
    )
    names = old.keys() | new.keys()
    against = {name for name in names if new.get(name, 0) > old.get(name, 0)}

    def factor(slow: set[str]) -> float:
        return (1 + sum(old.get(x, 0) for x in slow)) / (1 + sum(new.get(x, 0) for x in slow))

    return min(factor(against), 1), max(factor(names - against), 1)
