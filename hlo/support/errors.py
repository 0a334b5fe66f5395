"""The errors that bad input raises. Each names the place and, where there is one, the cure."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

_FIRST_FEW = 12


class HlosimError(Exception):
    """Input that hlosim cannot use."""


class ParseError(HlosimError):
    """Text that is not HLO."""


class InvalidModuleError(HlosimError):
    """HLO that parses but breaks a rule, or cannot be simulated."""


class SettingError(HlosimError):
    """A wrong option, scenario or hardware description."""


class DeadlockError(HlosimError):
    """Devices that would wait for ever."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of any error from the block, which may know a line but not a file."""
    try:
        yield
    except HlosimError as error:
        if not place or str(error).startswith(place):
            raise
        joint = ", " if str(error).startswith("line ") else ": "
        raise type(error)(f"{place}{joint}{error}") from None


def first_few(texts: Sequence[str], most: int) -> str:
    """List the first texts for a sentence, and count the rest."""
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest valid spelling, or else lists choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if not by_lower_case:
        return "There is none to choose from."
    extended = [choice for choice in by_lower_case if len(word) > 3 and word.lower() in choice]
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1) or extended
    if nearest:
        return f"Did you mean `{by_lower_case[nearest[0]]}`?"
    listed = list(by_lower_case.values())
    if len(listed) > 2 * _FIRST_FEW:
        listed[_FIRST_FEW:] = [f"and {len(listed) - _FIRST_FEW:,} more"]
    return f"Choose from: {', '.join(listed)}."
