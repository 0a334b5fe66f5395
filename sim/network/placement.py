"""Sizes the hardware to a module, and puts each device on a chip."""

import math
from collections.abc import Iterable

import numpy as np

from hlosim.hlo.errors import SettingError
from hlosim.hlo.groups import MAX_DEVICES, Grid
from hlosim.sim.hardware import Hardware, Interconnect
from hlosim.sim.network.cluster import Cluster
from hlosim.sim.network.switch import Switch
from hlosim.sim.network.torus import Torus
from hlosim.sim.network.traffic import Fabric, Traffic


def chip_count(hardware: Hardware) -> int | None:
    """None for a bare name, which takes its size from the module."""
    return math.prod(hardware.size) * (hardware.slices or 1) if hardware.size else None


def build_cluster(
    hardware: Hardware, grid: Grid, transfers: Iterable[tuple[Traffic, int]] = ()
) -> Cluster:
    """A dump does not say which chip runs which device, and frameworks choose well. So this
    takes, from the usual orders, the one in which `transfers` (with their bytes) finish soonest.
    """
    if (chip_count(hardware) or 1) > MAX_DEVICES:
        raise SettingError(
            f"{hardware.name} is given more than the limit of {MAX_DEVICES:,} chips."
        )
    is_torus = hardware.interconnect.topology == "torus"
    fabric, domains = _slices(hardware, grid) if is_torus else _hosts(hardware, grid)
    if fabric.chips * domains < grid.devices:
        raise SettingError(
            f"the module runs on {grid.devices} devices, but {_label(hardware, fabric, domains)} "
            f"has {fabric.chips * domains}. Give a larger size, or `{hardware.name}` with none."
        )
    per_slice = grid.devices // grid.slices
    keeps_slices = grid.slices > 1 and domains >= grid.slices and fabric.chips >= per_slice
    domain, place = np.divmod(np.arange(grid.devices), per_slice if keeps_slices else fabric.chips)
    clusters = [
        Cluster(hardware, fabric, domains, domain * fabric.chips + order[place])
        for order in fabric.chip_orders()
    ]
    transfers = list(transfers) if len(clusters) > 1 else []

    def total_nanoseconds(cluster: Cluster) -> int:  # rounded, so that equals tie
        return round(1e9 * sum(cluster.plan(traffic).seconds(size) for traffic, size in transfers))

    return min(clusters, key=total_nanoseconds)


def cluster_label(cluster: Cluster) -> str:
    """As `--hardware` takes it."""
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
    if len(size) == 2:
        return Switch(size[1]), size[0]
    return Switch(min(size[0], most)), -(-size[0] // most)


def _slices(hardware: Hardware, grid: Grid) -> tuple[Fabric, int]:
    links, size = hardware.interconnect, hardware.size
    slices = hardware.slices or (1 if size else grid.slices)
    if size is None or len(size) == 1:
        chips = size[0] if size else -(-grid.devices // slices)
        if chips > links.max_chips and not hardware.slices:
            more = -(-chips // links.max_chips)
            chips, slices = -(-chips // more), slices * more
        size = _usual_shape(chips, links.axes)
    if len(size) != links.axes:
        usual = "x".join(map(str, _usual_shape(math.prod(size), links.axes)))
        raise SettingError(
            f"a {hardware.name} slice has {links.axes} axes, not {len(size)}. "
            f"Did you mean `{hardware.name}:{usual}`?"
        )
    return Torus(size, _wraps(size, links)), slices


def _usual_shape(chips: int, axes: int) -> tuple[int, ...]:
    """As near a square or a cube as the count allows: 2x4, 8x16, 2x2x1, 4x4x8."""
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
    # Two chips are neighbours already, and have no second cable.
    return tuple(n > 2 and (all_wrap or (rule == "axes-of-16" and n >= 16)) for n in shape)
