"""A budget: limits on a step's time and memory, as amounts or as margins on a baseline."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal

from pydantic import PlainSerializer, PlainValidator

from hlosim.hlo.support.units import DURATION, SIZE, Dimension, bytes_text, seconds_text
from hlosim.sim.hardware.schema import Section
from hlosim.sim.result import Result

_Quantity = Literal["step_time", "peak_memory"]

_PERCENT = re.compile(r"(\d{1,9}(?:\.\d{0,9})?|\.\d{1,9}) ?%")
_ROUNDING = 1e-14
"""A figure may pass its limit by this share, which is the rounding of a percentage."""


@dataclass(frozen=True)
class Margin:
    """A limit with a sign, such as `+5%` or `-2 ms`: how far a figure may be from a baseline's."""

    text: str
    share: float = 0
    amount: float = 0

    def limit(self, baseline: float) -> float:
        return baseline * (1 + self.share) + self.amount


def _read_limit(dimension: Dimension, given: object) -> float | Margin:
    text = str(given).strip()
    if not text.startswith(("+", "-")):
        if _PERCENT.fullmatch(text):
            raise ValueError(f"`{text}` needs a sign. `+{text}` lets B exceed A by that in a diff.")
        amount = dimension.parse(given)
        return amount if dimension is DURATION else round(amount)
    sign, size = -1 if text[0] == "-" else 1, text[1:].strip()
    if percent := _PERCENT.fullmatch(size):
        if sign * float(percent[1]) <= -100:
            raise ValueError(f"`{text}` leaves nothing. Write one such as -5%.")
        return Margin(text, share=sign * float(percent[1]) / 100)
    if not size[-1:].isalpha():
        raise ValueError(f"`{text}` needs a unit. Write it like +5% or +{dimension.example}.")
    return Margin(text, amount=sign * dimension.parse(size))


def _written(limit: float | Margin) -> float | str:
    return limit.text if isinstance(limit, Margin) else limit


_AS_WRITTEN = PlainSerializer(_written, return_type=int | float | str)
_TIME, _MEMORY = (
    PlainValidator(partial(_read_limit, dimension), json_schema_input_type=float | str)
    for dimension in (DURATION, replace(SIZE, least_bare=1e4))
)


@dataclass(frozen=True)
class Limits:
    """The most that a step may take. What the budget leaves open is infinite."""

    step_seconds: float = math.inf
    peak_memory_bytes: float = math.inf

    def fullness(self, result: Result) -> float:
        """Give the larger of the two figures' shares of their limits."""
        pairs = (
            (result.step_seconds, self.step_seconds),
            (result.peak_memory_bytes, self.peak_memory_bytes),
        )
        return max(value / limit if limit else math.inf for value, limit in pairs)


class Budget(Section):
    """The limits that a step should stay within."""

    step_time: Annotated[float | Margin, _TIME, _AS_WRITTEN] | None = None
    peak_memory: Annotated[float | Margin, _MEMORY, _AS_WRITTEN] | None = None

    @property
    def stated(self) -> dict[str, float | Margin]:
        return {key: limit for key, limit in vars(self).items() if limit is not None}

    @property
    def margins(self) -> dict[str, Margin]:
        return {key: limit for key, limit in vars(self).items() if isinstance(limit, Margin)}

    def limits(self, baseline: Result | None = None) -> Limits:
        """Turn the budget into amounts. With no baseline, a margin is no limit."""
        return Limits(self._limit("step_time", baseline), self._limit("peak_memory", baseline))

    def exceeded_by(self, result: Result, baseline: Result | None = None) -> list[str]:
        """Write a sentence for each limit that the result exceeds."""
        sentences = []
        for figure, (noun, text) in _WORDS.items():
            value, limit = _value(result, figure), self._limit(figure, baseline)
            if value <= limit * (1 + _ROUNDING):
                continue
            sentence = f"{noun} is {text(value)}, over the budget of {text(limit)}"
            sentence += f" by {text(value - limit)}."
            if baseline and isinstance(margin := self.stated[figure], Margin):
                before = _value(baseline, figure)
                change = f", and B is {value / before - 1:+z.1%}" if before else ""
                sentence += f" The budget is {margin.text} on A's {text(before)}{change}."
            sentences.append(sentence)
        return sentences

    def _limit(self, figure: _Quantity, baseline: Result | None) -> float:
        limit = self.stated.get(figure, math.inf)
        if not isinstance(limit, Margin):
            return limit
        return limit.limit(_value(baseline, figure)) if baseline else math.inf


_WORDS: dict[_Quantity, tuple[str, Callable[[float], str]]] = {
    "step_time": ("Step time", seconds_text),
    "peak_memory": ("Peak memory", bytes_text),
}


def _value(result: Result, figure: _Quantity) -> float:
    return result.step_seconds if figure == "step_time" else result.peak_memory_bytes
