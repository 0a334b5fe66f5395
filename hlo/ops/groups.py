"""Which devices take part in a collective together.

A device's number is `(slice * replicas + replica) * partitions + partition`.
"""

import enum
import math
import re
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, pairwise

import numpy as np
from numpy.typing import NDArray

from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.attributes import list_text, numbers_in
from hlosim.hlo.ir.scanner import without_comments
from hlosim.hlo.ops.async_forms import stem_of

Ids = NDArray[np.int64]
Rows = tuple[tuple[int, ...], ...]

MAX_DEVICES = 1 << 20

_IOTA = r"\[([\d,]+)\](?:T\(([\d,]+)\))?"
_EXPLICIT_GROUPS = re.compile(r"\{(?:\{[\d,]*\},?)*\}")
_IOTA_GROUPS = re.compile(rf"\[(\d+),(\d+)\]<={_IOTA}")
_MESH_GROUPS = re.compile(r"mesh\[(.*?)\](?:,device_ids=\((.*)\))?\{(.*)\}")


@dataclass(frozen=True)
class Grid:
    """How many devices run a module. Each slice holds all the replicas and partitions."""

    replicas: int = 1
    partitions: int = 1
    slices: int = 1

    @property
    def devices(self) -> int:
        return self.slices * self.replicas * self.partitions

    @property
    def one_slice(self) -> "Grid":
        return Grid(self.replicas, self.partitions)


@dataclass(frozen=True)
class Groups:
    """Lists of devices. Member order counts; the order of the lists does not."""

    rows: Rows

    @classmethod
    def of(cls, rows: Iterable[Sequence[int]]) -> "Groups":
        return cls(tuple(sorted(map(tuple, rows))))

    @cached_property
    def blocks(self) -> list[Ids]:
        """The groups as arrays, one for each size of group. Only an all-reduce may mix sizes."""
        sizes = sorted(set(map(len, self.rows)))
        return [np.array([row for row in self.rows if len(row) == size]) for size in sizes]

    @cached_property
    def members(self) -> tuple[Ids, Ids]:
        """For every membership in turn, the number of its group, and its device."""
        numbers = np.repeat(np.arange(len(self.rows)), [len(row) for row in self.rows])
        return numbers, np.fromiter(chain.from_iterable(self.rows), np.int64)

    @cached_property
    def _hash(self) -> int:
        return hash(self.rows)

    def __hash__(self) -> int:
        return self._hash


class Mode(enum.Enum):
    """What the numbers in `replica_groups` or `source_target_pairs` stand for."""

    REPLICAS = enum.auto()
    PARTITIONS = enum.auto()
    REPLICAS_WITH_PARTITIONS = enum.auto()
    DEVICES = enum.auto()

    def id_count(self, grid: Grid) -> int:
        if self is Mode.DEVICES:
            return grid.replicas * grid.partitions
        return grid.partitions if self is Mode.PARTITIONS else grid.replicas


def mode_of(collective: Instruction) -> Mode:
    is_global = attributes.flag(collective, "use_global_device_ids")
    if "channel_id" not in collective.attributes:
        if is_global:
            raise collective.error("sets use_global_device_ids, which needs a channel_id as well.")
        return Mode.REPLICAS
    if stem_of(collective) in ("all-gather", "all-reduce", "collective-reduce", "reduce-scatter"):
        return Mode.DEVICES if is_global else Mode.REPLICAS_WITH_PARTITIONS
    return Mode.PARTITIONS


def lists_pairs(collective: Instruction) -> bool:
    return stem_of(collective) in ("collective-permute", "send", "recv")


def listed_groups(collective: Instruction) -> Rows:
    """Read the groups or pairs in the instruction's own numbers.

    No groups means one group of everybody.
    """
    text = groups_text(collective)
    try:
        return parse_groups(text)
    except (ValueError, KeyError, IndexError):
        raise collective.error(
            f"has the groups {text[:80]}, which cannot be read. Write them like "
            "{{0,1},{2,3}}, [2,2]<=[4] or mesh['x'=2,'y'=2] {'y'}, "
            f"for at most {MAX_DEVICES:,} devices."
        ) from None


def listed_ids(collective: Instruction) -> int:
    """Count the ids up to the highest that its groups or pairs list."""
    return _ids_in(groups_text(collective)) if listed_groups(collective) else 0


def device_groups(collective: Instruction, grid: Grid) -> Groups:
    """Return the groups as devices.

    For a permute, a send or a recv they are (source, target) pairs.
    """
    if not listed_groups(collective) and lists_pairs(collective):
        return Groups(())
    return _expand_text(groups_text(collective), mode_of(collective), grid)


def comparable_groups(collective: Instruction, grid: Grid | None) -> Hashable:
    """Equal for equal groups in any spelling, and in any mode where the device count is known."""
    if grid:
        return device_groups(collective, grid)
    return mode_of(collective), frozenset(listed_groups(collective))


def expand(rows: Rows, mode: Mode, grid: Grid) -> Groups:
    replicas, partitions = range(grid.replicas), range(grid.partitions)
    width = grid.partitions
    rows = rows or (tuple(range(mode.id_count(grid))),)
    groups: Sequence[Sequence[int]]
    match mode:
        case Mode.REPLICAS:
            groups = [[r * width + p for r in row] for row in rows for p in partitions]
        case Mode.PARTITIONS:
            groups = [[r * width + p for p in row] for row in rows for r in replicas]
        case Mode.REPLICAS_WITH_PARTITIONS:
            groups = [[r * width + p for r in row for p in partitions] for row in rows]
        case Mode.DEVICES:
            groups = rows
    firsts = range(0, grid.devices, grid.replicas * grid.partitions)
    return Groups.of([first + device for device in group] for first in firsts for group in groups)


def group_attributes(
    groups: Groups, like: Instruction, grid: Grid, spare_channel_id: int
) -> dict[str, str]:
    """Attributes for `groups`: in the mode of `like` if that can say them, else as device ids."""
    mode, kept = mode_of(like), ("channel_id", "use_global_device_ids")
    written = {key: value for key, value in like.attributes.items() if key in kept}
    if groups == device_groups(like, grid):
        return written | {"replica_groups": groups_text(like)}
    if mode is not Mode.DEVICES:
        replicas = (dict.fromkeys(d // grid.partitions for d in row) for row in groups.rows)
        rows = tuple(dict.fromkeys(map(tuple, replicas)))
        if expand(rows, mode, grid) == groups:
            return written | {"replica_groups": list_text(rows)}
    return {
        "channel_id": written.get("channel_id", str(spare_channel_id)),
        "replica_groups": list_text(groups.rows),
        "use_global_device_ids": "true",
    }


def groups_text(collective: Instruction) -> str:
    if collective.opcode in ("send", "recv"):
        frontend = attributes.frontend_attributes(collective)
        return frontend.get("_xla_send_recv_source_target_pairs", "{}")
    key = "source_target_pairs" if lists_pairs(collective) else "replica_groups"
    return collective.attributes.get(key, "{}")


@lru_cache(maxsize=512)
def _expand_text(text: str, mode: Mode, grid: Grid) -> Groups:
    return expand(parse_groups(text), mode, grid)


@lru_cache(maxsize=512)
def _ids_in(text: str) -> int:
    return max(map(max, parse_groups(text))) + 1


@lru_cache(maxsize=512)
def parse_groups(text: str) -> Rows:
    text = re.sub(r"\s+", "", without_comments(text))
    if _EXPLICIT_GROUPS.fullmatch(text):
        rows = tuple(numbers_in(row) for row in re.findall(r"\{([\d,]+)\}", text))
        _check_count(max((max(row, default=0) for row in rows), default=0) + 1)
        return rows
    if iota := _IOTA_GROUPS.fullmatch(text):
        table = _iota(iota[3], iota[4]).reshape(int(iota[1]), int(iota[2]))
    elif mesh := _MESH_GROUPS.fullmatch(text):
        table = _mesh_groups(*mesh.groups())
    else:
        raise ValueError(text)
    return tuple(map(tuple, table.tolist()))


def _check_count(count: int) -> int:
    if not 0 < count <= MAX_DEVICES:
        raise ValueError(count)
    return count


def _iota(dims: str, permutation: str | None) -> Ids:
    sizes = numbers_in(dims)
    ids = np.arange(_check_count(math.prod(sizes))).reshape(sizes)
    return ids.transpose(numbers_in(permutation)) if permutation else ids


def _mesh_groups(axes: str, device_ids: str | None, listed: str) -> Ids:
    sizes = {name.strip("'\""): int(size) for name, size in (a.split("=") for a in axes.split(","))}
    ids = np.arange(_check_count(math.prod(sizes.values())))
    if device_ids:
        iota = re.fullmatch(_IOTA, device_ids)
        ids = _iota(iota[1], iota[2]) if iota else np.array(numbers_in(device_ids))

    # An axis, or the sub-axis (p)s of it, spans from the p-th to the (p * s)-th part of the axis.
    spans = []
    for reference in filter(None, listed.split(",")):
        name, _, sub_axis = reference.partition(":")
        name = name.strip("'\"")
        name = list(sizes)[int(name)] if name not in sizes and name.isdigit() else name
        before, size = numbers_in(sub_axis) if sub_axis else (1, sizes[name])
        spans.append((name, _check_count(before), _check_count(before * size)))

    pieces = []
    for name, size in sizes.items():
        cuts = sorted({1, size, *(cut for span in spans if span[0] == name for cut in span[1:])})
        pieces += [(name, low, high) for low, high in pairwise(cuts)]
    inner = [pieces.index(span) for span in spans if span[1] != span[2]]
    outer = [position for position in range(len(pieces)) if position not in inner]
    split = ids.reshape([high // low for _, low, high in pieces]).transpose(outer + inner)
    return split.reshape(-1, math.prod(split.shape[len(outer) :]))
