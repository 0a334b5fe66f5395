"""The divisors of a size, and the nearest valid ones to suggest in an error."""

import math
from collections.abc import Callable, Sequence


def divisors(size: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(size) + 1) if size % n == 0]
    return sorted({*small, *(size // n for n in small)})


def nearest_text(key: str, value: int, options: Sequence[int], works: Callable[[int], bool]) -> str:
    """Name the working values on either side of `value`, among ascending `options`, if any."""
    below, above = (n for n in reversed(options) if n < value), (n for n in options if n > value)
    match [n for side in (below, above) if (n := next(filter(works, side), 0))]:
        case [only]:
            return f"The nearest value of {key} that works is {only}."
        case [lower, higher]:
            return f"The nearest values of {key} that work are {lower} and {higher}."
    return ""
