"""How a model's layers are assigned to pipeline stages, and grouped into scanned loops."""

from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, takewhile
from typing import NamedTuple

from hlosim.scenarios.models.architecture import LayerKind

LAYER = "layer"
LEADING = "leading"
_LONGEST_PERIOD = 16

Kinds = tuple[LayerKind, ...]


class Group(NamedTuple):
    """Layers of one kind, whose weights are stacked. Their names begin with `prefix`."""

    prefix: str
    kind: LayerKind
    places: tuple[int, ...]
    """The position of each of its layers among all that a device runs, over all virtual stages."""


Block = tuple[Group, ...]
"""One scanned loop. Each iteration runs one layer of every group."""


@dataclass(frozen=True)
class LayerStack:
    """The layers of one device. All stages run the same SPMD program, so the same kinds of layer.

    Where a stage has no real layer for a position, it runs a filler layer. That has zero weights,
    so it is the identity and its gradients are zero, but it costs a layer's time and memory.
    """

    leading: tuple[Block, ...]
    """Layers that run before the pipeline, data-parallel over its stages."""
    blocks: tuple[Block, ...]
    stages: tuple[tuple[int | None, ...], ...]
    """For each stage, the number of the model's layer at each position, or None for filler."""

    @property
    def groups(self) -> list[Group]:
        return [group for block in (*self.leading, *self.blocks) for group in block]

    @property
    def depth(self) -> int:
        """The number of layers on a stage, filler included."""
        return len(self.stages[0])

    @property
    def leading_layers(self) -> int:
        return sum(len(group.places) for block in self.leading for group in block)

    @property
    def filler_layers(self) -> int:
        return sum(stage.count(None) for stage in self.stages)


@lru_cache(maxsize=256)
def stack_of(kinds: Kinds, stages: int, laps: int, is_scanned: bool) -> LayerStack:
    """Arrange the layers so that a device runs as few as can be."""
    first_run = len(list(takewhile(kinds[0].__eq__, kinds)))
    may_lead = stages > 1 and first_run < len(kinds) and kinds[0] not in kinds[first_run:]
    patterns = {
        lead: _shortest_pattern(kinds[lead:], stages * laps)
        for lead in ((0, first_run) if may_lead else (0,))
    }
    lead = min(patterns, key=lambda lead: lead / stages + laps * len(patterns[lead]))
    assigned = list(_assigned(kinds[lead:], patterns[lead], stages * laps, lead))
    return LayerStack(
        _blocks(LEADING, kinds[:lead], 1, is_scanned),
        _blocks(LAYER, patterns[lead], laps, is_scanned),
        tuple(tuple(n for lap in assigned[stage::stages] for n in lap) for stage in range(stages)),
    )


def fullest_part(kinds: Kinds, parts: int) -> Kinds:
    """Cut the layers into runs, and give the one with the most experts, then full attention."""
    length = -(-len(kinds) // parts)
    runs = (kinds[first : first + length] for first in range(0, len(kinds) - length + 1, length))
    return max(runs, key=lambda x: (sum(k.has_experts for k in x), sum(not k.window for k in x)))


def _shortest_pattern(kinds: Kinds, parts: int) -> Kinds:
    """Find the shortest prefix of `kinds` whose `parts` repeats hold every layer in order."""

    def holds_all(length: int) -> bool:
        return any(len(kinds) - 1 in part for part in _assigned(kinds, kinds[:length], parts))

    fewest = -(-len(kinds) // parts)
    return kinds[: bisect_left(range(len(kinds)), True, lo=fewest, key=holds_all)]


def _assigned(
    kinds: Kinds, pattern: Kinds, parts: int, first: int = 0
) -> Iterator[list[int | None]]:
    """Put each layer at the next position of its kind, and yield each part's layer numbers."""
    placed = 0
    for _ in range(parts):
        part: list[int | None] = []
        for kind in pattern:
            fits = placed < len(kinds) and kinds[placed] == kind
            part.append(first + placed if fits else None)
            placed += fits
        yield part


def _blocks(name: str, pattern: Kinds, laps: int, is_scanned: bool) -> tuple[Block, ...]:
    if not is_scanned:
        return tuple((Group(f"{name}{n}", kind, (n,)),) for n, kind in enumerate(pattern * laps))
    is_uniform = len(set(pattern)) == 1

    def group(first: int, stop: int, period: int) -> Group:
        places = [lap * len(pattern) + n for lap in range(laps) for n in range(first, stop, period)]
        return Group(name if is_uniform else f"{name}s{first}", pattern[first], tuple(places))

    return tuple(
        tuple(group(first, stop, period) for first in range(start, start + period))
        for start, stop, period in _repeats(pattern)
    )


def _repeats(pattern: Kinds) -> Iterator[tuple[int, int, int]]:
    """Split a pattern into periodic runs, and yield the start, stop and period of each."""

    def iterations(start: int, period: int) -> int:
        unit = pattern[start : start + period]
        end = next(at for at in count(start, period) if pattern[at : at + period] != unit)
        return (end - start) // period

    start = 0
    while start < len(pattern):
        # Take the period whose loop saves emitting the most layers, and of those the shortest.
        saved = {p: p * (iterations(start, p) - 1) for p in range(1, _LONGEST_PERIOD + 1)}
        period = max(saved, key=saved.__getitem__)
        yield start, start + period + saved[period], period
        start += period + saved[period]
