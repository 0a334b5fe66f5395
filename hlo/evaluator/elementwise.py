"""Elementwise operations, with XLA's results where C's and NumPy's are undefined or differ.

Operands broadcast, so the same code evaluates one device or all of them at once.
"""

import math
from collections.abc import Callable

import numpy as np

from hlosim.hlo.evaluator.values import Array, NotEvaluableError, dtype_of, integer_range, widened
from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.shapes import ELEMENT_BITS


def apply_elementwise(instruction: Instruction, *operands: Array) -> Array:
    wide = [widened(np.asarray(operand)) for operand in operands]
    with np.errstate(all="ignore"):
        if instruction.opcode in _PLAIN:
            result = _PLAIN[instruction.opcode](*wide)
        else:
            result = _WITH_INSTRUCTION[instruction.opcode](instruction, *wide)
        return np.asarray(result).astype(dtype_of(instruction.shape.element_type))


def _remainder(x: Array, y: Array) -> Array:
    if x.dtype.kind not in "iu":
        return np.asarray(np.fmod(x, y))
    # Dividing by -1 leaves nothing, and the lowest integer would trap.
    return np.where(y == 0, x, np.fmod(x, np.where((y == 0) | (y == -1), 1, y).astype(x.dtype)))


def _divide(x: Array, y: Array) -> Array:
    if x.dtype.kind not in "iu":
        return np.asarray(x / y)
    towards_zero = (x - _remainder(x, y)) // np.where(y == 0, 1, y).astype(x.dtype)
    return np.where(y == 0, ~np.zeros_like(x), towards_zero)


def _power(x: Array, y: Array) -> Array:
    if x.dtype.kind not in "iu":
        return np.asarray(np.power(x, y))
    of_unit = np.where(np.abs(x) == 1, np.power(x, y & 1), 0)
    return np.where(y < 0, of_unit, np.power(x, np.maximum(y, 0)))


def _bits(instruction: Instruction, x: Array) -> Array:
    """Return the operand's bit pattern, with zeros above its own width."""
    width = ELEMENT_BITS[instruction.shape.element_type]
    return np.asarray(x.astype(np.uint64) & np.uint64(2**width - 1))


def _shift(instruction: Instruction, x: Array, y: Array) -> Array:
    width = ELEMENT_BITS[instruction.shape.element_type]
    pattern, distance = _bits(instruction, x), _bits(instruction, y)
    capped = np.minimum(distance, np.uint64(width - 1))
    if instruction.opcode == "shift-right-arithmetic":
        signed = (pattern << np.uint64(64 - width)).astype(np.int64) >> (64 - width)
        return np.asarray(signed >> capped.astype(np.int64))
    shifted = pattern << capped if instruction.opcode == "shift-left" else pattern >> capped
    return np.where(distance < width, shifted, np.uint64(0)).astype(x.dtype)


def _leading_zeros(instruction: Instruction, x: Array) -> Array:
    smeared = _bits(instruction, x)
    for distance in (1, 2, 4, 8, 16, 32):
        smeared = smeared | smeared >> np.uint64(distance)
    return np.asarray(ELEMENT_BITS[instruction.shape.element_type] - np.bitwise_count(smeared))


def _high_half(instruction: Instruction, x: Array, y: Array) -> Array:
    # Python's integers hold the whole product of two 64-bit numbers.
    product = x.astype(object) * y.astype(object)
    return np.asarray(product >> ELEMENT_BITS[instruction.shape.element_type]).astype(x.dtype)


def total_order(x: Array) -> Array:
    """Return integers that sort as floats do, with -NaN < -inf, -0 < +0 and inf < NaN."""
    pattern = np.asarray(x, dtype=np.float64).view(np.int64)
    return np.where(pattern < 0, pattern ^ np.iinfo(np.int64).max, pattern)


_DIRECTIONS: dict[str, np.ufunc] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def _compare(instruction: Instruction, x: Array, y: Array) -> Array:
    direction = attributes.required(instruction, "direction")
    if direction not in _DIRECTIONS:
        raise instruction.error(f"has direction={direction}. Use one of {', '.join(_DIRECTIONS)}.")
    if instruction.attributes.get("type") == "TOTALORDER":
        x, y = total_order(x), total_order(y)
    return np.asarray(_DIRECTIONS[direction](x, y))


def _convert(instruction: Instruction, x: Array) -> Array:
    target = instruction.shape
    if x.dtype.kind == "c" and target.element_type[0] not in "cp":
        x = x.real
    if x.dtype.kind != "f" or not target.is_integer:
        return x
    low, high = integer_range(target.element_type)
    wide = np.uint64 if low == 0 else np.int64
    whole = np.trunc(np.where(np.isnan(x), 0, x).astype(np.float64))
    return np.where(whole >= high, wide(high), np.clip(whole, low, None).astype(wide))


def _stochastic_convert(instruction: Instruction, x: Array, random: Array) -> Array:
    """Round away from zero where the fraction is above the random bits, read as a fraction."""
    if not instruction.shape.is_integer:
        raise NotEvaluableError("it rounds stochastically to a floating-point type")
    whole = np.trunc(x)
    threshold = random / 2.0 ** ELEMENT_BITS[instruction.operands[1].shape.element_type]
    return _convert(instruction, whole + np.sign(x) * (threshold < np.abs(x - whole)))


def _reduce_precision(instruction: Instruction, x: Array) -> Array:
    exponent_bits = attributes.integer(instruction, "exponent_bits")
    mantissa_bits = attributes.integer(instruction, "mantissa_bits")
    if exponent_bits < 1:
        raise NotEvaluableError("reduce-precision needs an exponent")
    fraction, exponent = np.frexp(x.astype(np.float64))
    rounded = np.ldexp(np.rint(np.ldexp(fraction, mantissa_bits + 1)), exponent - mantissa_bits - 1)
    if exponent_bits >= np.finfo(x.dtype).nexp:
        return np.asarray(rounded)
    bias = 2 ** (exponent_bits - 1) - 1
    magnitude = np.abs(rounded)
    magnitude = np.where(magnitude >= 2.0 ** (bias + 1), np.inf, magnitude)
    return np.asarray(np.copysign(np.where(magnitude < 2.0 ** (1 - bias), 0, magnitude), x))


def _round_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _complex(real: Array, imaginary: Array) -> Array:
    # Not `real + 1j * imaginary`, which makes a NaN of 0 * inf.
    parts = np.stack(np.broadcast_arrays(real, imaginary), axis=-1).astype(np.float64)
    return parts.view(np.complex128)[..., 0]


_PLAIN: dict[str, Callable[..., Array]] = {
    "abs": np.abs,
    "acos": np.arccos,
    "acosh": np.arccosh,
    "add": np.add,
    "and": np.bitwise_and,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan2": np.arctan2,
    "atanh": np.arctanh,
    "cbrt": np.cbrt,
    "ceil": np.ceil,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "complex": _complex,
    "cosh": np.cosh,
    "cosine": np.cos,
    "divide": _divide,
    "erf": np.vectorize(math.erf, otypes=[np.float64]),
    "exp2": np.exp2,
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "floor": np.floor,
    "fma": lambda a, b, c: a * b + c,
    "imag": np.imag,
    "is-finite": np.isfinite,
    "log": np.log,
    "log-plus-one": np.log1p,
    "log2": np.log2,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "maximum": np.maximum,
    "minimum": np.minimum,
    "multiply": np.multiply,
    "negate": np.negative,
    "not": np.invert,
    "or": np.bitwise_or,
    "power": _power,
    "real": np.real,
    "remainder": _remainder,
    "round-nearest-afz": _round_away,
    "round-nearest-even": np.rint,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "select": lambda chosen, x, y: np.asarray(np.where(chosen, x, y)),
    "sign": lambda x: np.asarray(np.where(x == 0, x, np.sign(x))),
    "sine": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "subtract": np.subtract,
    "tan": np.tan,
    "tanh": np.tanh,
    "xor": np.bitwise_xor,
}

_WITH_INSTRUCTION: dict[str, Callable[..., Array]] = {
    "compare": _compare,
    "convert": _convert,
    "count-leading-zeros": _leading_zeros,
    "mulhi": _high_half,
    "popcnt": lambda instruction, x: np.bitwise_count(_bits(instruction, x)),
    "reduce-precision": _reduce_precision,
    "shift-left": _shift,
    "shift-right-arithmetic": _shift,
    "shift-right-logical": _shift,
    "stochastic-convert": _stochastic_convert,
}
