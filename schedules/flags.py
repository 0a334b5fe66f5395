"""The compiler flags of one run, as the estimate reads them."""

from collections.abc import Mapping
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from hlosim.hlo.errors import SettingError

FlagValue = bool | int | float | str
_Value = TypeVar("_Value", bool, int, float, str)
_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a word"}


class Flags:
    """The user's flags over those that are assumed. It remembers which ones were asked for."""

    def __init__(
        self, given: Mapping[str, FlagValue], assumed: Mapping[str, FlagValue] | None = None
    ) -> None:
        self.given = dict(given)
        self.assumed = {name: value for name, value in (assumed or {}).items() if name not in given}
        self._asked: set[str] = set()

    def value(self, name: str, default: _Value) -> _Value:
        """Return the flag's value in the type of `default`, which is the compiler's own."""
        self._asked.add(name)
        value, kind = self.given.get(name, self.assumed.get(name, default)), type(default)
        if isinstance(default, str):
            return flag_text(value)
        try:
            return value if type(value) is kind else TypeAdapter(kind).validate_python(value)
        except ValidationError:
            raise SettingError(f"the flag `{name}` needs {_WORDS[kind]}, not `{value}`.") from None

    @property
    def unmodelled(self) -> list[str]:
        """The user's flags that nothing has asked for."""
        return [name for name in self.given if name not in self._asked]


def flag_text(value: FlagValue) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def flags_text(flags: Mapping[str, FlagValue]) -> str:
    return ", ".join(f"{name}={flag_text(value)}" for name, value in flags.items())
