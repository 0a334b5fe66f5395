"""How well runs with capped loops predict a longer one, for a sweep of the cap."""

from typing import Any

from hlosim.hlo.editing.loops import loops_of
from hlosim.hlo.ir import Module
from hlosim.hlo.passes.flatten_control_flow import guessed_bound
from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.sim.result import Result

_CAPS = ("flatten-control-flow.max_loop_count", "flatten-control-flow.max_outer_loop_count")


def extrapolation_notes(points: list[tuple[dict[str, Any], Result]], module: Module) -> list[str]:
    """Say how well capped loops extrapolate, once for each combination of the other settings."""
    key = next((each for each in _CAPS if each in points[0][0]), None)
    if key is None:
        return []
    longest = max((guessed_bound(loop) for _, loop in loops_of(module)), default=0)
    series: dict[str, dict[int, Result]] = {}
    for values, result in points:
        others = "".join(f"With {k}={str(v).lower()}: " for k, v in values.items() if k != key)
        series.setdefault(others, {})[min(int(values[key]), longest)] = result
    return [label + _verdict(runs) for label, runs in series.items() if len(runs) > 2]


def _verdict(runs: dict[int, Result]) -> str:
    (low, high, *_, whole), actual = sorted(runs), runs[max(runs)]
    slope = (runs[high].step_seconds - runs[low].step_seconds) / (high - low)
    line = runs[low].step_seconds + slope * (whole - low)
    scaled = runs[high].step_seconds * whole / high

    def against(seconds: float) -> str:
        return f"{seconds_text(seconds)} ({seconds / (actual.step_seconds or 1) - 1:+z.1%})"

    return (
        f"{whole} iterations take {seconds_text(actual.step_seconds)}. A line through caps {low} "
        f"and {high} gives {against(line)}; scaling cap {high} alone gives {against(scaled)}. "
        f"Peak memory is {bytes_text(runs[low].peak_memory_bytes)} at cap {low} and "
        f"{bytes_text(actual.peak_memory_bytes)} at {whole}."
    )
