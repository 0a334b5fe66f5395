"""How many replicas, partitions and slices run a module. Headers often leave that out."""

import math
import re
from dataclasses import dataclass

from hlosim.hlo.ir import Instruction, Module, attributes
from hlosim.hlo.ir.attributes import numbers_in
from hlosim.hlo.ops.async_forms import is_between_slices
from hlosim.hlo.ops.collectives import Collective, as_collective, is_ordering_token
from hlosim.hlo.ops.groups import (
    MAX_DEVICES,
    Grid,
    Mode,
    listed_groups,
    listed_ids,
    lists_pairs,
    mode_of,
)
from hlosim.hlo.ops.opcodes import LOCAL
from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.errors import InvalidModuleError, SettingError
from hlosim.hlo.support.words import counted

_TILES = re.compile(r"devices=\[([\d,\s]+)\]|mesh\[([^\]]+)\]")


@dataclass(frozen=True)
class InferredGrid:
    grid: Grid
    is_inferred: bool
    """Whether groups or shardings gave a count that the header does not."""
    unknown_in: Instruction | None
    """A collective over "all devices", where nothing says how many that is."""

    @property
    def known_grid(self) -> Grid | None:
        return None if self.unknown_in else self.grid

    @property
    def assumption(self) -> str:
        return Assumption(
            "device count",
            f"The header does not give the device count, so "
            f"{counted(self.grid.replicas, 'replica')} x "
            f"{counted(self.grid.partitions, 'partition')} was inferred from the groups and "
            "shardings.",
            override="--replicas and --partitions",
        )


def set_device_counts(module: Module, replicas: int | None, partitions: int | None) -> None:
    """Write the user's counts into the header, where they hold for every later step."""
    for key, word, count in (
        ("replica_count", "replicas", replicas),
        ("num_partitions", "partitions", partitions),
    ):
        if count is None:
            continue
        if not isinstance(count, int) or not 1 <= count <= MAX_DEVICES:
            raise SettingError(f"{word} must be a whole number from 1 to {MAX_DEVICES:,}.")
        module.attributes[key] = str(count)


def count_devices(module: Module) -> InferredGrid:
    seen = dict.fromkeys(Mode, 0)  # the fewest ids that each mode needs
    slices, unsized, is_sharded = 1, None, False
    for instruction in module.instructions():
        if "sharding" in instruction.attributes and (spread := sharded_devices(instruction)):
            seen[Mode.PARTITIONS], is_sharded = max(seen[Mode.PARTITIONS], spread), True
        if instruction.opcode in LOCAL:
            continue
        collective = as_collective(instruction)
        if is_between_slices(instruction):
            slices = max(slices, _slice_count(instruction))
        elif collective or instruction.opcode in ("send", "recv"):
            evidence = _evidence(instruction, collective)
            if collective and not evidence and not lists_pairs(instruction):
                unsized = unsized or instruction
            for mode, count in evidence.items():
                seen[mode] = max(seen[mode], count)

    given = _header_count(module, "replica_count"), _header_count(module, "num_partitions")
    replicas, partitions = given[0] or seen[Mode.REPLICAS], given[1] or seen[Mode.PARTITIONS]
    total = max(seen[Mode.DEVICES], seen[Mode.REPLICAS_WITH_PARTITIONS])
    if total and not given[1] and (replicas or not is_sharded):
        partitions = max(total // (replicas or 1), partitions)
    if total and not replicas:
        replicas = total // partitions
    grid = Grid(replicas or 1, partitions or 1, slices)
    if grid.devices > MAX_DEVICES:
        raise InvalidModuleError(f"{grid.devices:,} devices is over the limit of {MAX_DEVICES:,}.")
    is_inferred = (grid.replicas, grid.partitions) != (given[0] or 1, given[1] or 1)
    return InferredGrid(grid, is_inferred, None if replicas or partitions else unsized)


def sharded_devices(instruction: Instruction) -> int:
    """Count how many devices its sharding annotation spreads it over; 0 if that does not say."""
    counts = (
        math.prod(numbers_in(tiles) or map(int, re.findall(r"=\s*(\d+)", mesh)))
        for tiles, mesh in _TILES.findall(instruction.attributes.get("sharding", ""))
    )
    return max(counts, default=0)


def _header_count(module: Module, key: str) -> int:
    text = module.attributes.get(key)
    if text is not None and not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise InvalidModuleError(f"the header has {key}={text}, but needs a count of 1 or more.")
    return int(text or 0)


def _evidence(instruction: Instruction, collective: Collective | None) -> dict[Mode, int]:
    mode, rows = mode_of(instruction), listed_groups(instruction)
    size = _group_size_from_shapes(collective) if collective else 0
    if not rows:
        return {mode: size} if size else {}
    ids = listed_ids(instruction)
    if mode is Mode.REPLICAS_WITH_PARTITIONS:
        return {Mode.REPLICAS: ids, Mode.PARTITIONS: size // len(rows[0])}
    return {mode: ids}


def _group_size_from_shapes(collective: Collective) -> int:
    given, result = (
        sum(math.prod(shape.dims) for shape in shapes if not is_ordering_token(shape, collective))
        for shapes in (collective.inputs, collective.output.leaves.values())
    )
    if collective.kind in ("all-gather", "reduce-scatter") and min(given, result) > 0:
        return max(given, result) // min(given, result)
    if collective.kind == "all-to-all" and "dimensions" not in collective.instruction.attributes:
        return len(collective.inputs)
    return 0


def _slice_count(transfer: Instruction) -> int:
    """Count the slices in a target such as `{1,2}x{0:7}`, which is slices by their devices."""
    target = attributes.frontend_attributes(transfer).get("_xla_megascale_target", "")
    spans = re.findall(r"(\d+)(?::(\d+))?", target.partition("x")[0])
    return max(sum(int(last or first) - int(first) + 1 for first, last in spans), 2)
