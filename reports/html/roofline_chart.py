"""The roofline plot of a run's costliest kernels, as SVG of our own so that it has tooltips."""

import math
import textwrap
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hlosim.hlo.support.units import bytes_text, flops_text, seconds_text
from hlosim.reports.summaries.compute import costly_name
from hlosim.reports.summaries.time_parts import shown_compute_seconds
from hlosim.reports.text import number_text
from hlosim.sim.analysis.breakdown import CostlyInstruction
from hlosim.sim.result import Result

WIDE_PIXELS, NARROW_PIXELS = 760, 360
_LEFT, _TOP, _BOTTOM = 104, 30, 320
_LINE, _CHARACTER, _LEGEND_ENTRY, _TICK = 18, 7, 115, 50
"""The room that each of these takes, in pixels."""
_LEAST_RADIUS, _MOST_RADIUS = 3, 16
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
    dots: list[Dot]
    x_ticks: list[PlacedText]
    y_ticks: list[PlacedText]
    legend: dict[PlacedText, str]
    """The colour of each entry."""
    notes: list[PlacedText]
    frame: tuple[int, int, int, int]
    width: int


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
        stride = math.ceil((self.highest - self.lowest) / (abs(self.end - self.start) // _TICK))
        values = (10.0**power for power in range(self.lowest, self.highest + 1, stride))
        return [(self.at(value), text(value)) for value in values]


def roofline_of(result: Result, width: int = WIDE_PIXELS) -> Roofline | None:
    """Lay out the plot, unless no costly kernel has both arithmetic and HBM traffic."""
    drawn = [kernel for kernel in result.costliest if kernel.flops and kernel.hbm_bytes]
    if not drawn or not result.peaks:
        return None
    peak, bandwidth = result.peaks.bf16_flops_per_second, result.peaks.hbm_bytes_per_second
    ridge, right = peak / bandwidth, width - 28
    x = _LogAxis.around([ridge / 2, ridge * 2, *map(_intensity, drawn)], _LEFT, right)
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
    share = sum(kernel.seconds for kernel in drawn) / shown_compute_seconds(result)
    columns = width // _LEGEND_ENTRY
    legend = {
        PlacedText(n % columns * _LEGEND_ENTRY, _BOTTOM + 60 + n // columns * _LINE, kind): colour
        for n, (kind, colour) in enumerate(dict(map(_legend_entry, drawn)).items())
    }
    caption = (
        f"The costliest kernels that compute and use HBM: {share:.0%} of compute. Area is time. "
        f"The roofs are {bytes_text(bandwidth)}/s of HBM and {flops_text(peak)}/s in bf16, which "
        "narrower types can pass."
    )
    below = max(entry.y for entry in legend) + 4
    lines = enumerate(textwrap.wrap(caption, width // _CHARACTER), 1)
    return Roofline(
        f"{result.module} on {result.hardware}",
        [(x.at(foot), y.at(foot * bandwidth)), (x.at(ridge), y.at(peak)), (right, y.at(peak))],
        dots,
        [PlacedText(at, _BOTTOM, text) for at, text in x.ticks(number_text)],
        [PlacedText(_LEFT, at, text) for at, text in y.ticks(lambda rate: f"{flops_text(rate)}/s")],
        legend,
        [PlacedText(0, below + n * _LINE, line) for n, line in lines],
        (_LEFT, right, _TOP, _BOTTOM),
        width,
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
