"""Quantities as people type them (`80GB`, `16 GiB`, `400Gb/s`, `1.5 us`) and as they read them."""

import re
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import BeforeValidator

from hlosim.hlo.support.errors import suggest

_DECIMAL = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_BINARY = {"Ki": 2.0**10, "Mi": 2.0**20, "Gi": 2.0**30, "Ti": 2.0**40}
_BYTES = {f"{prefix}B": scale for prefix, scale in (_DECIMAL | _BINARY).items()}
_QUANTITY = re.compile(r"\s*([-+]?(?:\d++(?:_\d++)*+\.?\d*+|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*)")


@dataclass(frozen=True)
class Dimension:
    """A kind of quantity, with its units and the range of values that make sense."""

    noun: str
    example: str
    units: dict[str, float]
    least_bare: float = 0
    """The least number that may go without a unit. A smaller one was surely meant to have one."""
    least: float = 0
    most: float = 1e30
    """With `least`, the limits in the base unit. They keep a simulation's arithmetic finite."""

    def parse(self, given: object) -> float:
        """Read a quantity in the base unit (bytes, seconds or FLOP), as a bare number is."""
        parts = _QUANTITY.fullmatch(str(given).strip())
        if not parts or float(parts[1]) < 0:
            raise ValueError(f"`{given}` is not {self.noun}. Write one such as {self.example}.")
        if parts[2] and parts[2] not in self.units:
            raise ValueError(
                f"`{parts[2]}` is not a unit for {self.noun}. {suggest(parts[2], self.units)}"
            )
        if not parts[2] and float(parts[1]) < self.least_bare:
            raise ValueError(f"`{given}` needs a unit. Write it like {self.example}.")
        value = float(parts[1]) * self.units.get(parts[2], 1.0)
        if not self.least <= value <= self.most:
            base = next((f" {unit}" for unit, scale in self.units.items() if scale == 1), "")
            raise ValueError(
                f"`{given}` is outside the limits for {self.noun}, {self.least:g} to "
                f"{self.most:g}{base}. Write one such as {self.example}."
            )
        return value


SIZE = Dimension("a size", "16 GiB", _BYTES, most=1e19)
DURATION = Dimension(
    "a time",
    "1.5 ms",
    # The micro sign and the Greek letter mu look alike.
    {"s": 1, "ms": 1e-3, "us": 1e-6, "\u00b5s": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9, "min": 60},
    most=1e6,
)
BANDWIDTH = Dimension(
    "a bandwidth",
    "45 GB/s",
    # Bytes come last so that they, not bits, are suggested for `gb/s`.
    {f"{p}{bits}": s / 8 for p, s in _DECIMAL.items() for bits in ("bps", "bit/s", "b/s")}
    | {f"{unit}/s": scale for unit, scale in _BYTES.items()},
    least_bare=1e6,
    least=1,
)
FLOP_RATE = Dimension(
    "a rate of arithmetic",
    "197 TFLOP/s",
    {f"{p}{unit}": s for p, s in _DECIMAL.items() for unit in ("FLOP/s", "FLOPS", "OP/s")},
    least_bare=1e6,
    least=1,
)

FREQUENCY = Dimension(
    "a clock rate", "1.5 GHz", {f"{p}Hz": s for p, s in _DECIMAL.items()}, least_bare=1e6, least=1
)


def _latency(given: object) -> float:
    seconds = DURATION.parse(given)
    if seconds >= 0.5 and isinstance(given, int):
        raise ValueError(f"`{given}` needs a unit. Write it like {given} us.")
    return seconds


Latency = Annotated[float, BeforeValidator(_latency)]
Hertz = Annotated[float, BeforeValidator(FREQUENCY.parse)]
Bytes = Annotated[int, BeforeValidator(lambda given: round(SIZE.parse(given)))]
Capacity = Annotated[
    int, BeforeValidator(lambda given: round(replace(SIZE, least_bare=1e4).parse(given)))
]
Seconds = Annotated[float, BeforeValidator(DURATION.parse)]
BytesPerSecond = Annotated[float, BeforeValidator(BANDWIDTH.parse)]
FlopsPerSecond = Annotated[float, BeforeValidator(FLOP_RATE.parse)]


def bytes_text(count: float) -> str:
    return _scaled(count, {unit: _BYTES[unit] for unit in ("B", "KiB", "MiB", "GiB", "TiB")})


def seconds_text(seconds: float) -> str:
    return _scaled(seconds, {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}) if seconds else "0 s"


def flops_text(count: float) -> str:
    return _scaled(count, {f"{prefix}FLOP": _DECIMAL[prefix] for prefix in ("", *"kMGTP")})


def _scaled(value: float, units: dict[str, float]) -> str:
    unit = max((u for u in units if units[u] <= abs(value)), key=units.__getitem__, default=None)
    unit = unit or next(iter(units))
    number = value / units[unit]
    is_whole = unit in ("B", "FLOP") or abs(number) >= 1000
    return f"{number:,.{0 if is_whole else 1 if abs(number) >= 100 else 2}f} {unit}"
