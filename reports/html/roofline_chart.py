"""The roofline plot of a run's costliest kernels, as SVG of our own so that it has tooltips."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hlosim.hlo.support.units import bytes_text, flops_text, seconds_text
from hlosim.reports.summaries.compute import costly_name
from hlosim.sim.analysis.breakdown import CostlyInstruction
from hlosim.sim.result import Result

_LEFT, _RIGHT, _TOP, _BOTTOM = 100, 740, 40, 360
_LEAST_RADIUS, _MOST_RADIUS = 3, 16
_MOST_TICKS = 8
_COLOURS = {
    "matmul": "#0072B2",
    "attention": "#E69F00",
    "convolution": "#56B4E9",
    "reduction": "#009E73",
    "elementwise": "#CC79A7",
}
_OTHER_KINDS = "other kinds", "#555555"


class Dot(NamedTuple):
    x: float
    y: float
    radius: float
    colour: str
    tip: str


class PlacedText(NamedTuple):
    x: float
    y: float
    text: str


@dataclass(frozen=True)
class Roofline:
    """All that the template draws, in its coordinates."""

    title: str
    roof: list[tuple[float, float]]
    roof_label: PlacedText
    dots: list[Dot]
    x_ticks: list[PlacedText]
    y_ticks: list[PlacedText]
    legend: dict[str, str]
    caption: str
    frame: tuple[int, int, int, int] = _LEFT, _RIGHT, _TOP, _BOTTOM


@dataclass(frozen=True)
class _LogAxis:
    """A logarithmic axis between two powers of ten, drawn from `start` to `end`."""

    lowest: int
    highest: int
    start: int
    end: int

    @classmethod
    def around(cls, values: Iterable[float], start: int, end: int) -> "_LogAxis":
        powers = list(map(math.log10, values))
        return cls(math.floor(min(powers) - 0.1), math.ceil(max(powers) + 0.2), start, end)

    def at(self, value: float) -> float:
        share = (math.log10(value) - self.lowest) / (self.highest - self.lowest)
        return self.start + share * (self.end - self.start)

    def ticks(self, text: Callable[[float], str]) -> list[tuple[float, str]]:
        stride = math.ceil((self.highest - self.lowest) / _MOST_TICKS)
        values = (10.0**power for power in range(self.lowest, self.highest + 1, stride))
        return [(self.at(value), text(value)) for value in values]


def roofline_of(result: Result) -> Roofline | None:
    """Lay out the plot, unless no costly kernel has both arithmetic and HBM traffic."""
    drawn = [kernel for kernel in result.costliest if kernel.flops and kernel.hbm_bytes]
    if not drawn or not result.peaks:
        return None
    peak, bandwidth = result.peaks.bf16_flops_per_second, result.peaks.hbm_bytes_per_second
    ridge = peak / bandwidth
    x = _LogAxis.around([ridge / 2, ridge * 2, *map(_intensity, drawn)], _LEFT, _RIGHT)
    y = _LogAxis.around([peak, *map(_rate, drawn)], _BOTTOM, _TOP)
    foot = max(10.0**x.lowest, 10.0**y.lowest / bandwidth)
    dots = [
        Dot(
            x.at(_intensity(kernel)),
            y.at(_rate(kernel)),
            max(_MOST_RADIUS * math.sqrt(kernel.seconds / drawn[0].seconds), _LEAST_RADIUS),
            _legend_entry(kernel)[1],
            _tip(kernel),
        )
        for kernel in drawn
    ]
    share = sum(kernel.seconds for kernel in drawn) / result.compute_seconds
    roofs = f"Peaks: {flops_text(peak)}/s in bf16, {bytes_text(bandwidth)}/s of HBM"
    return Roofline(
        f"{result.module} on {result.hardware}",
        [(x.at(foot), y.at(foot * bandwidth)), (x.at(ridge), y.at(peak)), (_RIGHT, y.at(peak))],
        PlacedText(_RIGHT, _TOP - 6, roofs),
        dots,
        [PlacedText(at, _BOTTOM, text) for at, text in x.ticks("{:g}".format)],
        [PlacedText(_LEFT, at, text) for at, text in y.ticks(lambda rate: f"{flops_text(rate)}/s")],
        dict(map(_legend_entry, drawn)),
        f"The costliest kernels that compute and use HBM: {share:.0%} of compute. Area is time. "
        "Types narrower than bf16 can pass the flat roof.",
    )


def _intensity(kernel: CostlyInstruction) -> float:
    return kernel.flops / kernel.hbm_bytes


def _rate(kernel: CostlyInstruction) -> float:
    return kernel.flops / kernel.seconds


def _legend_entry(kernel: CostlyInstruction) -> tuple[str, str]:
    return (kernel.kind, _COLOURS[kernel.kind]) if kernel.kind in _COLOURS else _OTHER_KINDS


def _tip(kernel: CostlyInstruction) -> str:
    lines = (
        f"{costly_name(kernel)}: {kernel.kind}, {kernel.shape}",
        f"{seconds_text(kernel.seconds)}, bound by {kernel.bound}",
        f"{flops_text(_rate(kernel))}/s at {_intensity(kernel):,.1f} FLOP per byte",
        kernel.source,
    )
    return "\n".join(filter(None, lines))
