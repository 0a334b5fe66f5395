"""Shapes and layouts, and the bytes that they take."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from hlosim.hlo.support.errors import InvalidModuleError

ShapeIndex = tuple[int, ...]
"""The path to an element of a nested tuple; `()` is the whole value."""

HBM_SPACE = 0
VMEM_SPACE = 1
HOST_SPACE = 5
UNBOUNDED = -1

ELEMENT_BITS: dict[str, int] = {
    "pred": 8,
    **{f"{sign}{bits}": bits for sign in "su" for bits in (1, 2, 4, 8, 16, 32, 64)},
    **{"f16": 16, "bf16": 16, "f32": 32, "f64": 64, "c64": 64, "c128": 128},  # noqa: PIE800
    **dict.fromkeys(("f8e5m2", "f8e4m3", "f8e4m3fn", "f8e4m3b11fnuz", "f8e3m4"), 8),
    **dict.fromkeys(("f8e5m2fnuz", "f8e4m3fnuz", "f8e8m0fnu"), 8),
    **dict.fromkeys(("f6e2m3fn", "f6e3m2fn"), 6),
    "f4e2m1fn": 4,
    "token": 0,
    "opaque": 0,
}


@dataclass(frozen=True)
class Layout:
    minor_to_major: tuple[int, ...]
    properties: str = ""
    """What follows the colon, as written: tiles, element width, memory space and the rest."""

    def number(self, letter: str, default: int) -> int:
        """Return the argument of a property such as `S(1)`."""
        found = re.search(rf"(?<![A-Z]){letter}\((\d+)\)", self.properties.partition("P(")[0])
        return int(found[1]) if found else default

    @property
    def first_tile(self) -> tuple[int | None, ...]:
        """The sizes of the first tile, major first. None merges a dimension into the next."""
        found = re.match(r"(?:D\([^)]*\))?T\(([\d*,]+)\)", self.properties)
        sizes = found[1].split(",") if found else []
        return tuple(int(size) if size.isdigit() else None for size in sizes)

    def __str__(self) -> str:
        order = ",".join(map(str, self.minor_to_major))
        return f"{{{order}:{self.properties}}}" if self.properties else f"{{{order}}}"


@dataclass(frozen=True)
class Shape:
    """An array, a token, or (with `element_type` "tuple") a tuple of shapes."""

    element_type: str
    dims: tuple[int, ...] = ()
    layout: Layout | None = None
    dynamic_dims: frozenset[int] = frozenset()
    elements: tuple[Shape, ...] = ()
    is_buffer: bool = False
    """Whether it is written `b(...)`: an array that custom-calls may change in place."""

    @cached_property
    def is_tuple(self) -> bool:
        return self.element_type == "tuple"

    @property
    def is_integer(self) -> bool:
        return self.element_type[0] in "su"

    @property
    def rank(self) -> int:
        return len(self.dims)

    @property
    def minor_to_major(self) -> tuple[int, ...]:
        return self.layout.minor_to_major if self.layout else tuple(reversed(range(self.rank)))

    @cached_property
    def memory_space(self) -> int:
        return self.layout.number("S", HBM_SPACE) if self.layout else HBM_SPACE

    @cached_property
    def leaves(self) -> dict[ShapeIndex, Shape]:
        """Every array and token inside, by its path."""
        if not self.is_tuple:
            return {(): self}
        return {
            (position, *index): leaf
            for position, element in enumerate(self.elements)
            for index, leaf in element.leaves.items()
        }

    @cached_property
    def element_count(self) -> int:
        if self.is_tuple:
            return sum(element.element_count for element in self.elements)
        if UNBOUNDED in self.dims:
            raise InvalidModuleError(
                f"{self} is unbounded, so it has no size. Give each `?` a bound, such as `<=128`."
            )
        return math.prod(self.dims)

    @cached_property
    def data_bytes(self) -> int:
        """The bytes without padding: what a transfer carries."""
        if self.is_tuple:
            return sum(element.data_bytes for element in self.elements)
        return self._bytes_for(self.element_count)

    @cached_property
    def padded_bytes(self) -> int:
        """The bytes with tile padding: what memory holds."""
        if self.is_tuple:
            return sum(element.padded_bytes for element in self.elements)
        if not self.layout or not self.layout.properties or not self.element_count:
            return self.data_bytes
        tile = self.layout.first_tile
        sizes = [1] * (len(tile) - self.rank) + [self.dims[d] for d in self.minor_to_major[::-1]]
        untiled = len(sizes) - len(tile)
        count, merged = math.prod(sizes[:untiled]), 1
        for size, tile_size in zip(sizes[untiled:], tile, strict=True):
            merged *= size
            if tile_size is not None:
                count, merged = count * _round_up(merged, tile_size), 1
        return self._bytes_for(_round_up(count * merged, self.layout.number("L", 1)))

    @cached_property
    def hbm_bytes(self) -> int:
        """The padded bytes of the arrays that live in device memory."""
        leaves = self.leaves.values()
        return sum(leaf.padded_bytes for leaf in leaves if leaf.memory_space == HBM_SPACE)

    def _bytes_for(self, count: int) -> int:
        whole_bytes = _round_up(ELEMENT_BITS[self.element_type], 8)
        bits = self.layout.number("E", whole_bytes) if self.layout else whole_bytes
        return _round_up(count * bits, 8) // 8

    def at(self, index: ShapeIndex) -> Shape:
        shape = self
        for position in index:
            shape = shape.elements[position]
        return shape

    def with_dims(self, dims: Iterable[int]) -> Shape:
        """Return an array shape of this element type with other sizes, in the default layout."""
        return array_of(self.element_type, tuple(dims))

    def in_space(self, space: int, parts: Collection[ShapeIndex] = ((),)) -> Shape:
        """Return this shape with the arrays at `parts` moved to another memory space."""
        if self.is_tuple:
            within: dict[int, set[ShapeIndex]] = {}
            for position, *rest in parts:
                within.setdefault(position, set()).add(tuple(rest))
            return tuple_of(
                element.in_space(space, within[position]) if position in within else element
                for position, element in enumerate(self.elements)
            )
        if not parts or space == self.memory_space:
            return self
        return _in_space(self, space)

    def with_explicit_layout(self) -> Shape:
        """Return the same shape in a form that compares equal however its layout was spelled."""
        return self._with_explicit_layout

    @cached_property
    def _with_explicit_layout(self) -> Shape:
        if self.is_tuple:
            return tuple_of(element.with_explicit_layout() for element in self.elements)
        layout = self.layout or Layout(self.minor_to_major)
        return Shape(self.element_type, self.dims, layout, self.dynamic_dims)

    def has_dims_of(self, other: Shape) -> bool:
        """Tell whether the two shapes nest alike and their arrays have equal sizes."""
        if self is other:
            return True
        if self.is_tuple or other.is_tuple:
            return (
                self.element_type == other.element_type
                and len(self.elements) == len(other.elements)
                and all(map(Shape.has_dims_of, self.elements, other.elements))
            )
        return self.dims == other.dims or UNBOUNDED in self.dims + other.dims

    @cached_property
    def text_without_layout(self) -> str:
        if self.is_tuple:
            return f"({', '.join(element.text_without_layout for element in self.elements)})"
        return self._array_text("")

    @cached_property
    def _text(self) -> str:
        if self.is_tuple:
            return f"({', '.join(map(str, self.elements))})"
        return self._array_text(str(self.layout or ""))

    def _array_text(self, layout: str) -> str:
        sizes = (
            "?" if size == UNBOUNDED else f"<={size}" if d in self.dynamic_dims else str(size)
            for d, size in enumerate(self.dims)
        )
        text = f"{self.element_type}[{','.join(sizes)}]{layout}"
        return f"b({text})" if self.is_buffer else text

    def __str__(self) -> str:
        return self._text


TOKEN = Shape("token")


@lru_cache(maxsize=4096)
def array_of(element_type: str, dims: tuple[int, ...] = ()) -> Shape:
    """Return an array shape in the default layout. Equal ones are shared, and so sized once."""
    return Shape(element_type, tuple(map(int, dims)))


def tuple_of(elements: Iterable[Shape]) -> Shape:
    return Shape("tuple", elements=tuple(elements))


@lru_cache(maxsize=4096)
def _in_space(array: Shape, space: int) -> Shape:
    layout = array.layout
    kept = layout.properties.replace(f"S({array.memory_space})", "") if layout else ""
    properties = f"{kept}S({space})" if space else kept
    return replace(array, layout=Layout(array.minor_to_major, properties))


def _round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple if multiple else value
