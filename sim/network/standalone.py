"""The time of one collective on otherwise idle hardware."""

from collections.abc import Iterable, Sequence

from hlosim.hlo.ops.groups import Grid, Groups
from hlosim.hlo.ops.opcodes import COLLECTIVES
from hlosim.hlo.support.errors import SettingError, suggest
from hlosim.hlo.support.units import SIZE
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.cluster import Cluster
from hlosim.sim.network.sizing import build_cluster, device_count
from hlosim.sim.network.traffic import PERMUTE, Traffic


def collective_seconds(
    hardware: Hardware, kind: str, size: float | str, groups: Iterable[Sequence[int]] | None
) -> float:
    try:
        size_bytes = SIZE.parse(size)
    except ValueError as error:
        raise SettingError(f"size_bytes: {error}") from None
    cluster, traffic = set_up(hardware, kind, groups)
    return cluster.seconds(traffic, size_bytes)


def set_up(
    hardware: Hardware, kind: str, groups: Iterable[Sequence[int]] | None
) -> tuple[Cluster, Traffic]:
    if kind not in COLLECTIVES:
        raise SettingError(f"`{kind}` is not a collective. {suggest(kind, sorted(COLLECTIVES))}")
    chips = device_count(hardware)
    if groups is None:
        if chips is None:
            raise SettingError(
                f"give the groups, or hardware with a size, such as {hardware.name}:8."
            )
        groups = [(d, (d + 1) % chips) for d in range(chips)] if kind == PERMUTE else [range(chips)]
    try:
        rows = [[int(device) for device in group] for group in groups]
    except (TypeError, ValueError):
        rows = []
    _check_groups(rows, kind)
    traffic = Traffic(kind, Groups.of(rows))
    grid = Grid(partitions=max(0 if hardware.placement else chips or 0, max(map(max, rows)) + 1))
    return build_cluster(hardware, grid, {traffic: 1}), traffic


def _check_groups(rows: list[list[int]], kind: str) -> None:
    devices = [device for row in rows for device in row]
    if not rows or not all(rows) or min(devices) < 0:
        raise SettingError(
            "groups must be lists of device numbers from 0, such as [[0, 1], [2, 3]]."
        )
    if kind == PERMUTE and set(map(len, rows)) != {2}:
        raise SettingError("the groups of a permute are (source, target) pairs, such as [[0, 1]].")
    sides = (devices[::2], devices[1::2]) if kind == PERMUTE else (devices,)
    if any(len(set(side)) < len(side) for side in sides):
        raise SettingError("a device is listed twice in the groups. List each once.")
