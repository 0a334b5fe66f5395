"""Parses the text of shapes."""

import re
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate

from hlosim.hlo.ir.attributes import numbers_in
from hlosim.hlo.ir.scanner import MAX_RECURSIVE_NESTING, SPACE, Scanner, without_comments
from hlosim.hlo.ir.shapes import ELEMENT_BITS, UNBOUNDED, Layout, Shape, tuple_of
from hlosim.hlo.support.errors import ParseError, suggest

_LAYOUT = r"\{[\d,\s]*(?::(?:[^{}]++|\{[^{}]*\})*)?\}"
ARRAY_SHAPE = rf"[a-z]\w*\[[^\[\]]*\](?:[ \t]*{_LAYOUT})?"

_ARRAY = re.compile(rf"{SPACE}({ARRAY_SHAPE})")
_BUFFER = re.compile(rf"{SPACE}b\(\s*({ARRAY_SHAPE})\s*\)")
_ARRAY_PARTS = re.compile(r"(\w+)\[(.*?)\](?:\{([\d,]*)(?::(.*))?\})?")
_DIMENSION = re.compile(r"\?|(?:<=)?\d+")
_HUGE_NUMBER = re.compile(r"\d{19}")


def take_shape(scanner: Scanner) -> Shape | None:
    """Read the shape under the cursor, if there is one."""
    found = scanner.take(_ARRAY) or scanner.take(_BUFFER)
    if not found and scanner.peek() != "(":
        return None
    text = found[0] if found else scanner.bracketed()
    try:
        return parse_shape(text)
    except ParseError as error:
        raise scanner.error(str(error)) from None


@lru_cache(maxsize=16384)
def parse_shape(text: str) -> Shape:
    """Parse one shape. Its errors name no line, which is for the caller to add."""
    compact = re.sub(r"\s+", "", without_comments(text))
    if compact.startswith("b("):
        return replace(parse_shape(compact[2:-1]), is_buffer=True)
    if compact.startswith("("):
        if _depth(compact) > MAX_RECURSIVE_NESTING:
            raise ParseError(f"tuples nest more than {MAX_RECURSIVE_NESTING} deep. Flatten them.")
        return tuple_of(map(parse_shape, _split_elements(compact[1:-1])))
    parts = _ARRAY_PARTS.fullmatch(compact)
    sizes = parts[2].split(",") if parts and parts[2] else []
    if not parts or _HUGE_NUMBER.search(compact) or not all(map(_DIMENSION.fullmatch, sizes)):
        raise ParseError(f"`{compact[:60]}` is not a shape such as f32[8,128].")
    if parts[1] not in ELEMENT_BITS:
        raise ParseError(f"`{parts[1]}` is not an element type. {suggest(parts[1], ELEMENT_BITS)}")
    layout = Layout(numbers_in(parts[3] or ""), parts[4] or "")
    if parts[3] is not None and sorted(layout.minor_to_major) != list(range(len(sizes))):
        raise ParseError(f"the layout of `{compact[:60]}` must list each of its dimensions once.")
    return Shape(
        parts[1],
        tuple(UNBOUNDED if size == "?" else int(size.removeprefix("<=")) for size in sizes),
        layout if layout.minor_to_major or layout.properties else None,
        frozenset(d for d, size in enumerate(sizes) if not size.isdigit()),
    )


def _depth(text: str) -> int:
    return max(accumulate(1 if each == "(" else -1 for each in re.findall(r"[()]", text)))


def _split_elements(text: str) -> list[str]:
    scanner, elements = Scanner(text), []
    try:
        while scanner.peek():
            elements.append(scanner.value())
            scanner.take_symbol(",")
    except ParseError:
        raise ParseError(f"`({text[:60]})` is not a tuple of shapes.") from None
    return elements
