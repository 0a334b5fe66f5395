"""Which chip of a TPU slice runs which device. A dump does not say, so this does as JAX does.

The rules are those of `jax.experimental.mesh_utils.create_device_mesh` in JAX 0.10.2.
"""

import math
from collections import Counter
from collections.abc import Mapping
from itertools import combinations, pairwise

import numpy as np

from hlosim.hlo.ops.groups import Ids
from hlosim.sim.network.traffic import PERMUTE, Traffic

_MINOR_SHARE = 0.01

# Small slices get a fixed ring, in chip numbers with x fastest. The 4x4 one is for a flat mesh.
_RINGS = {
    (2, 2): (0, 1, 3, 2),
    (2, 4): (0, 1, 2, 3, 7, 6, 5, 4),
    (4, 4): (0, 1, 2, 3, 7, 6, 5, 9, 10, 11, 15, 14, 13, 12, 8, 4),
}


def logical_mesh(traffic: Mapping[Traffic, float], devices: int) -> tuple[int, ...] | None:
    """Infer the sizes of the mesh axes from the groups, outermost first, or None if none fit."""
    cuts, has_evidence = [1, devices], False
    # Most bytes first, since a small collective that reshards may cut across the axes.
    for each in sorted(traffic, key=lambda each: -traffic[each]):
        strides = {stride for stride in _strides(each, devices) if stride <= devices}
        finer = sorted({*cuts, *strides})
        if strides and all(high % low == 0 for low, high in pairwise(finer)):
            is_minor = len(cuts) > 2 and traffic[each] < _MINOR_SHARE * sum(traffic.values())
            cuts, has_evidence = cuts if is_minor else finer, True
    return tuple(high // low for low, high in pairwise(cuts))[::-1] if has_evidence else None


def _strides(traffic: Traffic, devices: int) -> set[int]:
    """Find the distances in device numbers at which a collective's axes begin and end."""
    rows = traffic.groups.rows
    if traffic.kind == PERMUTE:
        shifts = Counter(abs(target - source) for source, target in rows if source != target)
        if not shifts or len(shifts) > 2 or 2 * len(rows) < devices:
            return set()
        step = min(shifts)
        return {step, max(shifts) + step} if len(shifts) == 2 else {step}
    members, strides = sorted(rows[0]) if rows else [], set()
    while len(members) > 1:
        step = members[1] - members[0]
        breaks = (n for n, member in enumerate(members) if member != members[0] + n * step)
        run = next(breaks, len(members))
        strides |= {step, step * run}
        members = members[::run]
    return strides


def chip_order(shape: tuple[int, ...], devices_per_chip: int, mesh: tuple[int, ...] | None) -> Ids:
    """Choose the chip for each device of a slice. Without a mesh, they go row by row."""
    chips = np.arange(math.prod(shape)).reshape(shape)
    physical = np.repeat(chips[..., None], devices_per_chip, axis=-1)
    if mesh is None:
        return physical.ravel()
    mesh = (physical.size // math.prod(mesh), *mesh)  # the module may not fill the slice
    if math.prod(mesh) != physical.size:
        return physical.ravel()
    if devices_per_chip == 1 and shape in _RINGS and (shape != (4, 4) or max(mesh) == 16):
        return np.asarray(chips.T.ravel()[list(_RINGS[shape])])

    # The innermost mesh axis is the busiest, so it has first pick, of as many axes as it can use.
    left, pieces = list(physical.shape), [[1] * len(mesh) for _ in physical.shape]
    for axis in reversed(range(len(mesh))):
        for side, length in _take(left, mesh[axis]).items():
            pieces[side][axis], left[side] = length, left[side] // length
    split = physical.reshape([length for side in pieces for length in side if length > 1])
    owners = [axis for side in pieces for axis, length in enumerate(side) if length > 1]
    return split.transpose(np.argsort(owners, kind="stable")).ravel()


def _take(left: list[int], size: int) -> dict[int, int]:
    """Choose how much of each physical axis a mesh axis gets, taking whole ones if it can."""
    cores_first = (len(left) - 1, *range(len(left) - 1))
    sides = [side for side in cores_first if left[side] > 1]
    for count in range(len(sides), 0, -1):
        for chosen in combinations(sides, count):
            if math.prod(left[side] for side in chosen) == size:
                return {side: left[side] for side in chosen}
    taken = {}
    for side in sorted(sides, key=lambda side: size % left[side] != 0):
        taken[side] = math.gcd(size, left[side])
        size //= taken[side]
    return taken
