"""Readers for attributes, which instructions keep as text until someone asks."""

import codecs
import json
import re
import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.ir.scanner import STRING, without_comments
from hlosim.hlo.ir.shapes import ShapeIndex

_INTEGER_LIST = re.compile(r"\{\s*(?:-?\d+\s*(?:,\s*-?\d+\s*)*)?\}")
_KEY_VALUE = re.compile(rf"([\w.\-]+)\s*=\s*({STRING}|\{{(?:[^{{}}]|\{{[^{{}}]*\}})*\}}|[^\s,}}]+)")
_ALIAS = re.compile(r"\{([\d,\s]*)\}\s*:\s*\(\s*(\d+)\s*,\s*\{([\d,\s]*)\}")
_DONOR = re.compile(r"\(\s*(\d+)\s*,\s*\{([\d,\s]*)\}")


def required(instruction: Instruction, key: str) -> str:
    if key not in instruction.attributes:
        raise instruction.error(f"needs the attribute `{key}`.")
    return instruction.attributes[key]


def flag(instruction: Instruction, key: str) -> bool:
    return instruction.attributes.get(key) == "true"


def string(instruction: Instruction, key: str) -> str:
    return unquote(instruction.attributes.get(key, ""))


def integer(instruction: Instruction, key: str, default: int | None = None) -> int:
    if default is not None and key not in instruction.attributes:
        return default
    text = required(instruction, key)
    if not text.removeprefix("-").isdecimal():
        raise _malformed(instruction, key, "a whole number")
    return int(text)


def integers(instruction: Instruction, key: str) -> tuple[int, ...]:
    """Read a list such as `dimensions={0,2}`. An absent attribute is an empty list."""
    found = _integer_list(instruction.attributes.get(key, "{}"))
    if found is None:
        raise _malformed(instruction, key, "a list such as {0,1}")
    return found


def list_text(values: Any) -> str:
    """Write integers, or lists of them, as an attribute is written."""
    items = (list_text(v) if hasattr(v, "__iter__") else str(v) for v in values)
    return "{" + ",".join(items) + "}"


def custom_call_target(instruction: Instruction) -> str:
    target = instruction.attributes.get("custom_call_target")
    return unquote(target) if target else ""


def frontend_attributes(holder: Instruction | Module) -> dict[str, str]:
    return _fields(holder.attributes.get("frontend_attributes", ""))


def metadata(instruction: Instruction) -> dict[str, str]:
    return _fields(instruction.attributes.get("metadata", ""))


def op_name(instruction: Instruction) -> str:
    return _op_name(instruction.attributes.get("metadata", ""))


def qualify_op_name(instruction: Instruction, scope: str) -> None:
    """Put the `op_name` of a call in front of that of an instruction that it runs.

    JAX names the inside of a function relative to its call. Older releases wrote each name in
    full, from the outermost `jit`.
    """
    name = op_name(instruction)
    outermost = scope.partition("/")[0]
    full_start = outermost if outermost.startswith(("jit(", "pjit(", "pmap(")) else scope
    if name and scope and not f"{name}/".startswith(f"{full_start}/"):
        set_metadata(instruction, "op_name", f"{scope}/{name}")


def set_frontend_attribute(holder: Instruction | Module, key: str, value: str) -> None:
    written = holder.attributes.get("frontend_attributes", "")
    holder.attributes["frontend_attributes"] = _with_field(written, key, f'"{value}"', ",")


def set_metadata(instruction: Instruction, key: str, value: str) -> None:
    written = instruction.attributes.get("metadata", "")
    quoted = json.dumps(value, ensure_ascii=False)
    instruction.attributes["metadata"] = _with_field(written, key, quoted, " ")


def backend_config(instruction: Instruction) -> dict[str, Any]:
    """Read JSON, bare or quoted, or the top level of an MLIR dictionary.

    The result is shared, so do not change it.
    """
    return _config(instruction.attributes.get("backend_config", ""))


def config_value(instruction: Instruction, *path: str) -> Any:
    """Return what stands at `path` in the backend config, or None."""
    value: Any = backend_config(instruction)
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def slice_bounds(instruction: Instruction) -> tuple[slice, ...]:
    text = re.sub(r"\s", "", required(instruction, "slice"))
    bounds = re.findall(r"\[(\d+):(\d+)(?::([1-9]\d*))?\]", text)
    if len(bounds) != text.count("["):
        raise _malformed(instruction, "slice", "bounds such as {[0:4], [2:8:2]}")
    return tuple(slice(int(start), int(limit), int(step or 1)) for start, limit, step in bounds)


def padding(instruction: Instruction) -> list[tuple[int, int, int]]:
    """Read the low, high and interior padding for each dimension."""
    text = required(instruction, "padding")
    parts = [re.fullmatch(r"(-?\d+)_(-?\d+)(?:_(\d+))?", part) for part in text.split("x")]
    if not all(parts):
        raise _malformed(instruction, "padding", "padding such as 0_1x2_2_1")
    return [(int(part[1]), int(part[2]), int(part[3] or 0)) for part in parts if part]


@dataclass(frozen=True)
class WindowDimension:
    size: int
    stride: int
    pad_low: int
    pad_high: int
    base_dilation: int
    window_dilation: int
    reversed: bool

    def positions(self, input_size: int) -> int:
        """Return how many times the window fits along an input of this size."""
        dilated = max((input_size - 1) * self.base_dilation + 1, 0)
        room = dilated + self.pad_low + self.pad_high - (self.size - 1) * self.window_dilation - 1
        return max(room // self.stride + 1, 0)

    def under(self, tap: int, positions: int) -> slice:
        """Return the padded input that one tap of the window meets, over all its positions."""
        first = tap * self.window_dilation
        return slice(first, first + positions * self.stride, self.stride)


def window(instruction: Instruction) -> list[WindowDimension]:
    fields = _fields(instruction.attributes.get("window", ""))
    rank = len(fields["size"].split("x")) if "size" in fields else 0

    def column(key: str, default: str) -> list[str]:
        return fields[key].split("x") if key in fields else [default] * rank

    columns = [column(key, "1") for key in ("size", "stride", "lhs_dilate", "rhs_dilate")]
    dimensions = []
    try:
        for *numbers, pad, flip in zip(
            *columns, column("pad", "0_0"), column("rhs_reversal", "0"), strict=True
        ):
            size, stride, base, dilation = map(int, numbers)
            low, high = map(int, pad.split("_"))
            dimensions.append(WindowDimension(size, stride, low, high, base, dilation, flip == "1"))
    except ValueError:
        raise _malformed(instruction, "window", "one such as {size=3x3 pad=1_1x1_1}") from None
    if any(min(d.stride, d.base_dilation, d.window_dilation) < 1 for d in dimensions):
        raise _malformed(instruction, "window", "strides and dilations of 1 or more")
    return dimensions


def dim_labels(instruction: Instruction) -> tuple[str, str, str]:
    """Read a convolution's labels for its input, its kernel and its output."""
    found = re.fullmatch(r"([bf\d?]+)_([io\d?]+)->([bf\d?]+)", required(instruction, "dim_labels"))
    if not found:
        raise _malformed(instruction, "dim_labels", "labels such as b01f_01io->b01f")
    return found[1], found[2], found[3]


Aliases = dict[ShapeIndex, tuple[int, ShapeIndex]]
"""For part of an output, the operand or parameter, and the part of it, whose memory it reuses."""


def operand_aliases(instruction: Instruction) -> Aliases:
    return _aliases(instruction.attributes.get("output_to_operand_aliasing", ""))


def parameter_aliases(module: Module) -> Aliases:
    return _aliases(module.attributes.get("input_output_alias", ""))


def buffer_donors(module: Module) -> list[tuple[int, ShapeIndex]]:
    donors = _DONOR.findall(module.attributes.get("buffer_donor", ""))
    return [(int(parameter), numbers_in(index)) for parameter, index in donors]


def numbers_in(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"-?\d+", text)))


def unquote(text: str) -> str:
    if not text.startswith('"'):
        return text
    if "\\" not in text:
        return text[1:-1]
    try:
        with warnings.catch_warnings(action="ignore"):  # about unknown escapes, which are kept
            unescaped = codecs.decode(text[1:-1].encode(), "unicode_escape")
        return unescaped.encode("latin-1").decode(errors="replace")
    except UnicodeError:
        return text[1:-1]


def _aliases(text: str) -> Aliases:
    return {
        numbers_in(output): (int(operand), numbers_in(index))
        for output, operand, index in _ALIAS.findall(text)
    }


def _fields(text: str) -> dict[str, str]:
    return {key: unquote(value) for key, value in _KEY_VALUE.findall(text[1:-1])}


def _with_field(text: str, key: str, value: str, separator: str) -> str:
    """Set one field of `{key=value ...}`, and leave the others just as they are written."""
    for field in _KEY_VALUE.finditer(text):
        if field[1] == key:
            return text[: field.start(2)] + value + text[field.end(2) :]
    others = text[1:-1].strip()
    return f"{{{others}{separator if others else ''}{key}={value}}}"


@lru_cache(maxsize=4096)
def _op_name(metadata: str) -> str:
    return _fields(metadata).get("op_name", "")


@lru_cache(maxsize=4096)
def _integer_list(text: str) -> tuple[int, ...] | None:
    text = without_comments(text)
    return numbers_in(text) if _INTEGER_LIST.fullmatch(text) else None


@lru_cache(maxsize=4096)
def _config(text: str) -> dict[str, Any]:
    text = unquote(text)
    try:
        config = json.loads(text)
    except (ValueError, RecursionError):
        return dict(_fields(text)) if text.startswith("{") else {}
    return config if isinstance(config, dict) else {}


def _malformed(instruction: Instruction, key: str, expected: str) -> Exception:
    return instruction.error(f"has {key}={instruction.attributes[key][:80]}, but needs {expected}.")
