"""Refuses a layout that does not divide the model, and names the nearest ones that do."""

import math
from collections.abc import Callable, Mapping

from hlosim.hlo.errors import SettingError


def divisors(size: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(size) + 1) if size % n == 0]
    return sorted({*small, *(size // n for n in small)})


def check_divides(
    axis: str,
    ways: int,
    sizes: Mapping[str, int],
    suits: Callable[[int], bool] = lambda ways: True,
    other_cure: str = "",
) -> None:
    """Refuse an axis that does not divide each of `sizes`. Only values that suit are suggested."""
    for name, size in sizes.items():
        if size % ways:
            options = list(filter(suits, divisors(math.gcd(*sizes.values()))))
            raise SettingError(
                f"{name} ({size}) must be a multiple of {axis} ({ways}). "
                f"{nearest_text(axis, ways, options)} {other_cure}".rstrip()
            )


def check_at_most(axis: str, ways: int, most: int, limit: str) -> None:
    """Refuse an axis above `most`. `limit` says in words where that number comes from."""
    if ways > most:
        raise SettingError(
            f"{axis} ({ways}) cannot be above {limit}. {nearest_text(axis, ways, [most])}"
        )


def nearest_text(axis: str, ways: int, options: list[int]) -> str:
    """Name the values on either side of `ways`, among `options` in ascending order."""
    nearest = [n for n in options if n < ways][-1:] + [n for n in options if n > ways][:1]
    if not nearest:
        return f"No value of {axis} works with the other settings."
    if len(nearest) == 1:
        return f"The nearest value of {axis} that works is {nearest[0]}."
    return f"The nearest values of {axis} that work are {nearest[0]} and {nearest[1]}."
