"""Sizes the hardware to a module."""

import math
from collections.abc import Mapping

import numpy as np

from hlosim.hlo.ops.groups import Grid, Ids
from hlosim.hlo.support.errors import SettingError
from hlosim.sim.hardware.schema import Hardware, Interconnect
from hlosim.sim.network.cluster import Cluster
from hlosim.sim.network.placement import chip_order, logical_mesh
from hlosim.sim.network.switch import FullMesh, Switch
from hlosim.sim.network.torus import Torus
from hlosim.sim.network.traffic import Fabric, Traffic
from hlosim.sim.network.wiring import Wiring

_CUBE_SIDE = 4


def device_count(hardware: Hardware) -> int | None:
    """Count the hardware's devices, or return None if it takes its size from the module."""
    if not hardware.size:
        return None
    return math.prod(hardware.size) * (hardware.slices or 1) * hardware.chip.devices


def build_cluster(hardware: Hardware, grid: Grid, traffic: Mapping[Traffic, float]) -> Cluster:
    """Size the hardware to a module, and place each of the module's devices on a chip.

    `traffic` has the bytes of the module's collectives, from which a slice's order follows.
    """
    if refusal := hardware.size_refusal:  # a size from a file of timings is not validated
        raise SettingError(refusal)
    is_torus = hardware.interconnect.topology == "torus"
    fabric, domains = _slices(hardware, grid) if is_torus else _hosts(hardware, grid)
    room, label = fabric.chips * hardware.chip.devices, _label(hardware, fabric, domains)
    if room * domains < grid.devices:
        raise SettingError(
            f"the module runs on {grid.devices} devices, but {label} has {room * domains}. "
            f"Give a larger size, or `{hardware.name}` with none."
        )
    per_slice = grid.devices // grid.slices
    keeps_slices = grid.slices > 1 and domains >= grid.slices and room >= per_slice
    per_domain = per_slice if keeps_slices else min(room, grid.devices)
    domain, place = np.divmod(np.arange(grid.devices), per_domain)
    if not isinstance(fabric, Torus):
        chips = _placed(hardware, (domains, fabric.chips), grid.devices)
        chips = domain * fabric.chips + place // hardware.chip.devices if chips is None else chips
    else:
        order = _placed(hardware, fabric.shape, per_domain)
        if order is None:
            mesh = logical_mesh(traffic, per_domain)
            order = chip_order(fabric.shape, hardware.chip.devices, mesh)
        chips = domain * fabric.chips + order[place]
    wiring = Wiring(fabric, int(chips.max()) // fabric.chips + 1, hardware.network)
    return Cluster(hardware, wiring, domains, chips)


def _placed(hardware: Hardware, shape: tuple[int, ...], devices: int) -> Ids | None:
    """Return the chips that `placement` names, allowing the third coordinate that JAX adds."""
    if hardware.placement is None:
        return None
    rows = [
        row[: len(shape)] if not any(row[len(shape) :]) else row
        for row in hardware.placement[:devices]
    ]
    try:
        chips = np.ravel_multi_index(np.array(rows).T, shape)
    except (TypeError, ValueError):
        chips = np.zeros(0, np.int64)
    if len(chips) < devices or np.bincount(chips).max() > hardware.chip.devices:
        raise SettingError(
            f"`placement` of {hardware.name} must list {devices} different places within "
            f"{'x'.join(map(str, shape))}, one for each device, such as {[0] * len(shape)}."
        )
    return np.asarray(chips)


def cluster_label(cluster: Cluster) -> str:
    """Return the cluster's name and size, written as `--hardware` takes them."""
    return _label(cluster.hardware, cluster.fabric, cluster.domains)


def _label(hardware: Hardware, fabric: Fabric, domains: int) -> str:
    if not isinstance(fabric, Torus):
        return f"{hardware.name}:{domains}x{fabric.chips}"
    slices = f",slices={domains}" if domains > 1 else ""
    return f"{hardware.name}:{'x'.join(map(str, fabric.shape))}{slices}"


def _hosts(hardware: Hardware, grid: Grid) -> tuple[Fabric, int]:
    size, most = hardware.size or (grid.devices,), hardware.interconnect.max_chips
    if hardware.slices or len(size) > 2 or (len(size) == 2 and size[1] > most):
        raise SettingError(
            f"the size of {hardware.name} is hosts x GPUs, with at most {most} GPUs in a host and "
            f"no slices. Write it like {hardware.name}:2x{most}."
        )
    chips, spans_hosts = math.prod(size), hardware.interconnect.spans_hosts
    if len(size) == 2:
        width = size[1] * (min(most // size[1], size[0]) if spans_hosts else 1)
    else:
        width = min(chips, most)
    if spans_hosts:  # equal domains, if that leaves at most half of each idle
        width = next((n for n in range(width, width // 2, -1) if chips % n == 0), width)
    kind = FullMesh if hardware.interconnect.topology == "full-mesh" else Switch
    return kind(width), -(-chips // width)


def _slices(hardware: Hardware, grid: Grid) -> tuple[Fabric, int]:
    links, size = hardware.interconnect, hardware.size
    slices = hardware.slices or (1 if size else grid.slices)
    if size is None or len(size) == 1:
        chips = size[0] if size else -(-grid.devices // (slices * hardware.chip.devices))
        if chips > links.max_chips and not hardware.slices:
            more = -(-chips // links.max_chips)
            chips, slices = -(-chips // more), slices * more
        size = _usual_shape(chips, links)
    if len(size) != links.axes:
        usual = "x".join(map(str, _usual_shape(math.prod(size), links)))
        raise SettingError(
            f"a {hardware.name} slice has {links.axes} axes, not {len(size)}. "
            f"Did you mean `{hardware.name}:{usual}`?"
        )
    return Torus(size, _wraps(size, links), links.bidirectional), slices


def _usual_shape(chips: int, links: Interconnect) -> tuple[int, ...]:
    """Return the shape in which Cloud sells a slice of this many chips."""
    if links.wraparound == "whole-cubes" and links.axes == 3 and chips % _CUBE_SIDE**3 == 0:
        return _stacked_cubes(chips // _CUBE_SIDE**3)
    return _most_even_shape(chips, links.axes)


def _stacked_cubes(cubes: int) -> tuple[int, ...]:
    """Stack cubes of 4x4x4 chips so that the longest side is least, and then the middle one.

    This gives every v4, v5p and 7x shape in the tables of MaxText and xpk.
    """
    divisors = [n for n in range(1, cubes + 1) if cubes % n == 0]
    longest_first = min(
        (c, b, cubes // (b * c))
        for c in divisors
        for b in divisors
        if cubes % (b * c) == 0 and cubes // (b * c) <= b <= c
    )
    return tuple(_CUBE_SIDE * side for side in reversed(longest_first))


def _most_even_shape(chips: int, axes: int) -> tuple[int, ...]:
    """Return a shape as near a square or a cube as the count allows: 2x4, 8x16, 2x2x1."""
    factors, divisor = [], 2
    while chips > 1:
        if chips % divisor:
            divisor += 1
        else:
            factors.append(divisor)
            chips //= divisor
    shape = [1] * axes
    for factor in reversed(factors):
        shape[shape.index(min(shape))] *= factor
    return tuple(sorted(shape, key=lambda length: (length == 1, length)))


def _wraps(shape: tuple[int, ...], links: Interconnect) -> tuple[bool, ...]:
    rule = links.wraparound
    all_wrap = rule == "always" or (rule == "whole-cubes" and all(n % 4 == 0 for n in shape))
    shortest_ring = {"axes-of-16": 16, "axes-of-32": 32}.get(rule, math.inf)
    # Two chips are neighbours already, and have no second cable.
    return tuple(n > 2 and (all_wrap or n >= shortest_ring) for n in shape)
