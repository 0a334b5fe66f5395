"""Finds the arrays whose tile padding wastes memory, and the dimension that is to blame."""

from collections.abc import Iterable
from dataclasses import dataclass

from hlosim.hlo.analysis.source_lines import SourceLines
from hlosim.hlo.ir.shapes import Shape
from hlosim.schedules.memory.buffers import Buffer

MOST_PADDED = 10


@dataclass(frozen=True)
class PaddedArrays:
    """The buffers of one shape and layout that are in HBM at the peak, and are padded."""

    name: str
    shape: str
    count: int
    padding_bytes: int
    """The padding of all of them together."""
    dimension: int
    """The one that its tile stretches most, from `size` to `padded_size`."""
    size: int
    padded_size: int
    tile_size: int
    source: str


def padded_arrays(buffers: Iterable[Buffer], lines: SourceLines) -> list[PaddedArrays]:
    """List the shapes with the most padding first."""
    by_shape: dict[Shape, list[Buffer]] = {}
    for buffer in buffers:
        if buffer.size_bytes > buffer.shape.data_bytes:
            by_shape.setdefault(buffer.shape, []).append(buffer)
    found = [
        PaddedArrays(
            alike[0].owner.name,
            shape.text_without_layout,
            len(alike),
            len(alike) * (shape.padded_bytes - shape.data_bytes),
            *stretched,
            lines.of(alike[0].owner),
        )
        for shape, alike in by_shape.items()
        if (stretched := _most_stretched(shape))
    ]
    return sorted(found, key=lambda each: -each.padding_bytes)[:MOST_PADDED]


def _most_stretched(shape: Shape) -> tuple[int, int, int, int] | None:
    """Return a dimension with its size, its padded size and its tile, if a plain tile pads one."""
    tile = shape.layout.first_tile if shape.layout else ()
    if None in tile:
        return None
    stretched = [
        (dimension, size, size + -size % tile_size, tile_size)
        for dimension, tile_size in zip(shape.minor_to_major, reversed(tile), strict=False)
        if tile_size and (size := shape.dims[dimension]) % tile_size
    ]
    return max(stretched, key=lambda each: each[2] / each[1], default=None)
