"""HLO's element types and literals as NumPy's."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.scanner import without_comments
from hlosim.hlo.ir.shapes import ELEMENT_BITS, Shape
from hlosim.hlo.support.words import counted

Array = NDArray[Any]
RuntimeValue = Array | tuple["RuntimeValue", ...]

_SPELLED_OUT = {
    "token": "bool",
    "pred": "bool",
    "bf16": "bfloat16",
    "c64": "complex64",
    "c128": "complex128",
}
_FAMILIES = {"s": "int", "u": "uint", "f": "float"}
_NUMBER = re.compile(r"-?nan(?:\(0x[0-9a-fA-F]+\))?|[^\s,{}()]+")


class NotEvaluableError(Exception):
    """The evaluator has no value for this. Analyses take that as "unknown"."""


@lru_cache
def dtype_of(element_type: str) -> np.dtype[Any]:
    name = _SPELLED_OUT.get(element_type)
    if name is None and (parts := re.fullmatch(r"([suf])(\d+)(e.*)?", element_type)):
        name = _FAMILIES[parts[1]] + parts[2] + (f"_{parts[3]}" if parts[3] else "")
    if (scalar_type := getattr(np, name or "", None)) is None:
        import ml_dtypes  # up to a second, which a simulation seldom has to pay

        scalar_type = getattr(ml_dtypes, name or "", None)
    if scalar_type is None:
        raise NotEvaluableError(f"NumPy has no type for {element_type}")
    return np.dtype(scalar_type)  # type: ignore[no-any-return]


def rounded(numbers: Array, element_type: str) -> Array:
    """Round numbers to a type. bf16 comes back as f32, so that no model waits for `ml_dtypes`."""
    if element_type != "bf16" or np.isnan(numbers).any():
        return numbers.astype(dtype_of(element_type))
    bits = numbers.astype(np.float32).view(np.uint32)
    ties_to_even = (bits >> 16) & 1
    return np.asarray((bits + 0x7FFF + ties_to_even) & 0xFFFF0000).view(np.float32)


def widened(array: Array) -> Array:
    """Return the same values in a type that NumPy computes with: f32 for bf16, s8 for s4."""
    wider = _wider_dtype(array.dtype)
    return array if wider is None else array.astype(wider)


@lru_cache
def _wider_dtype(dtype: np.dtype[Any]) -> type | None:
    name = dtype.name
    if name.startswith(("bfloat", "float16")) or "_e" in name:
        return np.float32
    if name.endswith(("int1", "int2", "int4")):
        return np.uint8 if name[0] == "u" else np.int8
    return None


def shaped_like(shape: Shape, leaves: Iterable[Any]) -> RuntimeValue:
    """Convert arrays to this shape's types, and nest them as it is nested."""
    remaining = iter(leaves)

    def build(part: Shape) -> RuntimeValue:
        if part.is_tuple:
            return tuple([build(element) for element in part.elements])
        return np.asarray(next(remaining)).astype(dtype_of(part.element_type), copy=False)

    return build(shape)


def leaves_of(value: RuntimeValue) -> list[Array]:
    return [x for part in value for x in leaves_of(part)] if isinstance(value, tuple) else [value]


def zeros(shape: Shape) -> list[Array]:
    """Return an array of zeros for each leaf of the shape."""
    return [np.zeros(leaf.dims, dtype_of(leaf.element_type)) for leaf in shape.leaves.values()]


def integer_range(element_type: str) -> tuple[int, int]:
    bits = ELEMENT_BITS[element_type]
    return (0, 2**bits - 1) if element_type[0] == "u" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def is_elided(constant: Instruction) -> bool:
    """Tell whether the dump left the data out, as `constant({...})`."""
    return "..." in constant.payload


def literal_leaves(constant: Instruction) -> list[Array]:
    """Return a constant's arrays, in the order of its shape's leaves."""
    if is_elided(constant):
        raise NotEvaluableError("the dump left this constant's data out")
    words = _NUMBER.findall(without_comments(constant.payload))
    shapes = list(constant.shape.leaves.values())
    counts = [shape.element_count * (2 if shape.element_type[0] == "c" else 1) for shape in shapes]
    if len(words) != sum(counts):
        raise constant.error(
            f"has {counted(len(words), 'number')}, but {constant.shape} holds {sum(counts)}."
        )
    starts = np.cumsum([0, *counts]).tolist()
    try:
        return [
            _array(words[a:b], shape)
            for a, b, shape in zip(starts, starts[1:], shapes, strict=False)
        ]
    except (ValueError, OverflowError):
        raise constant.error(f"has a value that is not a {constant.shape}.") from None


def _array(words: list[str], shape: Shape) -> Array:
    dtype = dtype_of(shape.element_type)
    words = [{"true": "1", "false": "0"}.get(word, word) for word in words]
    if shape.is_integer or shape.element_type == "pred":
        wide = np.uint64 if shape.element_type == "u64" else np.int64
        numbers: Array = np.array([int(word) for word in words], dtype=wide)
    else:
        numbers = np.array([float(word.partition("(")[0]) for word in words])
    if shape.element_type[0] == "c":
        numbers = numbers.view(np.complex128)
    with np.errstate(over="ignore"):
        return numbers.astype(dtype).reshape(shape.dims)


def literal_text(array: Array) -> str:
    """Write an array on one line as XLA does, with enough digits to read back the same values."""
    if array.ndim > 1:
        return "{ " + ", ".join(map(literal_text, array)) + " }"
    words = [_number_text(number) for number in widened(array).reshape(-1)]
    return "{" + ", ".join(words) + "}" if array.ndim else words[0]


def _number_text(number: Any) -> str:
    if isinstance(number, np.complexfloating):
        return f"({_number_text(number.real)}, {_number_text(number.imag)})"
    if number != number and np.signbit(number):
        return "-nan"
    return str(number).lower().removesuffix(".0")
