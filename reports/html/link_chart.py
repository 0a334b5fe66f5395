"""Link use on the topology, as shapes for the page to draw.

Each direction of a link is the half of it that touches the sender.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from hlosim.sim.analysis.link_use import LinkUse
from hlosim.sim.result import Result

Position = tuple[float, float]

_PITCH = 60
_HALF = _PITCH / 2 - 1
_SHADES = 5
_SCALES = (0.01, 0.05, 0.1, 0.25, 0.5)
_AXES: dict[str, Position] = {"x": (0, 1), "y": (1, 0), "z": (0.6, -0.6)}
_NOT_TORUS = ("nvlink", "mesh", "nic", "spine")


class Stroke(NamedTuple):
    """The line that is drawn for one direction of one link."""

    start: Position
    end: Position
    shade: int
    """The shade is 0 for an unused link, and otherwise from 1 to 5."""
    tip: str


@dataclass
class Panel:
    """The drawing of one host, or of one layer of a torus."""

    title: str
    nodes: dict[Position, str] = field(default_factory=dict)
    strokes: list[Stroke] = field(default_factory=list)

    @property
    def box(self) -> tuple[float, float, float, float]:
        xs, ys = zip(*self.nodes, strict=True)
        margin = 0.6 * _PITCH
        width, height = max(xs) - min(xs) + 2 * margin, max(ys) - min(ys) + 2 * margin
        return min(xs) - margin, min(ys) - margin, width, height


@dataclass(frozen=True)
class LinkChart:
    """The whole chart of link use."""

    panels: list[Panel]
    legend: list[str]
    """The label of each shade."""
    caption: str


def links_charts(results: dict[str, Result]) -> dict[str, LinkChart]:
    """Chart the results that use links, by their names and on one scale of colours."""
    busiest = {
        name: max((link.utilisation for link in result.links), default=0)
        for name, result in results.items()
    }
    top = next((share for share in _SCALES if share >= max(busiest.values())), 1)
    return {
        name: _chart(result.links, result.devices, top)
        for name, result in results.items()
        if busiest[name]
    }


def _chart(links: list[LinkUse], devices: int, top: float) -> LinkChart:
    is_torus = any(link.kind not in _NOT_TORUS for link in links)
    groups: dict[tuple[int, ...], list[LinkUse]] = defaultdict(list)
    for link in links:
        if place := link.source_at or link.target_at:
            groups[link.domain, *place[2:]].append(link)
    panels = [
        _layer(key, group, top) if is_torus else _host(key[0], group, top)
        for key, group in sorted(groups.items())
    ]
    legend = ["unused", *(f"to {100 * top * (n + 1) / _SHADES:g}%" for n in range(_SHADES))]
    return LinkChart(panels, legend, _caption(links, devices))


def _caption(links: list[LinkUse], devices: int) -> str:
    busiest: dict[str, float] = {}
    for link in links:
        busiest[link.kind] = max(busiest.get(link.kind, 0), link.utilisation)
    chips = len({link.source for link in links if link.source_at})
    shares = ", ".join(f"{kind} {share:.1%}" for kind, share in busiest.items())
    caption = (
        "The share of each link's bandwidth that the step uses. Each half of a link shows what "
        f"its end sends. The busiest of each kind: {shares}."
    )
    if "x" in busiest or "y" in busiest:
        caption += " x runs down and y across."
    if "z" in busiest:
        caption += " Diagonals are z links."
    if "nic" in busiest:
        caption += " A pair of short lines is a chip's NIC, out and in."
    if chips < devices:
        caption += f" These are the {chips} chips around the busiest link."
    return caption


def _layer(key: tuple[int, ...], links: list[LinkUse], top: float) -> Panel:
    domain, *depth = key
    height = f", z = {', '.join(map(str, depth))}" if depth else ""
    panel = Panel(f"Slice {domain}{height}")
    taken: set[tuple[Position, str, int]] = set()
    for link in links:
        place = link.source_at or link.target_at or ()
        here = (place[1] * _PITCH if len(place) > 1 else 0, place[0] * _PITCH)
        panel.nodes[here] = _chip_number(link)
        if link.kind == "nic":
            panel.strokes.append(_nic(link, here, (-0.6, -0.6), top))
        elif link.kind in _AXES and link.target_at:
            axis = "xyz".index(link.kind)
            distance = link.target_at[axis] - place[axis]
            sign = 1 if distance == 1 or distance < -1 else -1  # further than 1 wraps around
            if (here, link.kind, sign) in taken:  # in a ring of two, both ways lead to one chip
                sign = -sign
            taken.add((here, link.kind, sign))
            end = _moved(here, _AXES[link.kind], sign * _HALF)
            panel.strokes.append(_stroke(link, here, end, top))
    return panel


def _host(domain: int, links: list[LinkUse], top: float) -> Panel:
    """Draw a host's chips in a circle, around their switch if they have one."""
    panel = Panel(f"Host {domain}")
    places = sorted({at for link in links for at in (link.source_at, link.target_at) if at})
    radius = max(1.2 * _PITCH, 5 * len(places))
    angles = {at: 2 * math.pi * n / len(places) for n, at in enumerate(places)}
    outwards = {at: (math.sin(angle), -math.cos(angle)) for at, angle in angles.items()}

    def point(at: tuple[int, ...] | None) -> Position:
        return _moved((0, 0), outwards[at], radius) if at else (0, 0)

    for link in links:
        chip = link.source_at or link.target_at or ()
        panel.nodes[point(chip)] = _chip_number(link)
        if link.kind == "nic":
            panel.strokes.append(_nic(link, point(chip), outwards[chip], top))
            continue
        start, end = point(link.source_at), point(link.target_at)
        middle = _moved(start, (end[0] - start[0], end[1] - start[1]), 0.48)
        panel.strokes.append(_stroke(link, start, middle, top))
        if link.kind == "nvlink":
            panel.nodes[0, 0] = "sw"
    return panel


def _chip_number(link: LinkUse) -> str:
    return (link.source if link.source_at else link.target).removeprefix("chip ")


def _nic(link: LinkUse, chip: Position, outward: Position, top: float) -> Stroke:
    start = _moved(chip, (-outward[1], outward[0]), 3.5 if link.source_at else -3.5)
    return _stroke(link, start, _moved(start, outward, _HALF), top)


def _moved(point: Position, direction: Position, distance: float) -> Position:
    return (
        round(point[0] + direction[0] * distance, 1),
        round(point[1] + direction[1] * distance, 1),
    )


def _stroke(link: LinkUse, start: Position, end: Position, top: float) -> Stroke:
    shade = min(math.ceil(_SHADES * link.utilisation / top), _SHADES)
    tip = f"{link.source} to {link.target} ({link.kind}): {link.utilisation:.1%}"
    return Stroke(start, end, shade, tip)
