"""The compiler flags of one run, as the estimate reads them."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from hlosim.hlo.support.errors import SettingError

FlagValue = bool | int | float | str
_FlagType = TypeVar("_FlagType", bool, int, float, str)
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a word"}

LEVELS = {"UNKNOWN": 0, "O0": 9, "O1": 19, "O2": 29, "O3": 39}
"""JAX's names for the values of `optimization_level` and `memory_fitting_level`, with XLA's."""


class Flags:
    """The user's flags over those that are assumed. It remembers which ones were asked for."""

    def __init__(
        self, given: Mapping[str, FlagValue], assumed: Mapping[str, FlagValue] | None = None
    ) -> None:
        self.given = dict(given)
        self.assumed = {name: value for name, value in (assumed or {}).items() if name not in given}
        self._asked: set[str] = set()

    def value(self, name: str, default: _FlagType) -> _FlagType:
        """Return the flag's value in the type of `default`, which is the compiler's own."""
        self._asked.add(name)
        value, kind = self.given.get(name, self.assumed.get(name, default)), type(default)
        if isinstance(default, str):
            return flag_text(value)
        try:
            return value if type(value) is kind else TypeAdapter(kind).validate_python(value)
        except ValidationError:
            raise SettingError(f"the flag `{name}` needs {_WORDS[kind]}, not `{value}`.") from None

    def is_set(self, name: str) -> bool:
        return name in self.given or name in self.assumed

    def accept(self, names: Iterable[str]) -> None:
        """Count flags as modelled whose values cannot matter."""
        self._asked.update(names)

    @property
    def unmodelled(self) -> list[str]:
        """The user's flags that nothing has asked for."""
        return [name for name in self.given if name not in self._asked]


def per_kind(pattern: str, *kinds: str) -> dict[str, str]:
    """Name a flag for each kind of collective: `all-gather` fills the pattern as `all_gather`."""
    return {kind: pattern.format(kind.replace("-", "_")) for kind in kinds}


def level_of(name: str, value: FlagValue) -> str:
    """Read a level such as `O1`, which may also be written `1`, `19` or `EFFORT_O1`."""
    text = flag_text(value).upper().removeprefix("EFFORT_")
    for level in (text, f"O{text}", *(k for k, number in LEVELS.items() if str(number) == text)):
        if level in LEVELS:
            return level
    raise SettingError(f"the flag `{name}` needs O0, O1, O2 or O3, not `{value}`.")


def flag_text(value: FlagValue) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def flags_text(flags: Mapping[str, FlagValue]) -> str:
    return ", ".join(f"{name}={flag_text(value)}" for name, value in flags.items())
