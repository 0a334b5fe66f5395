"""Turns the definitions of the options into the flags of a command."""

import inspect
import json
import re
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.settings.options import Form, Option, Topic, options_of

Command = Callable[..., None]

_REPEATED: tuple[Form, ...] = ("list", "mapping", "axes")
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[^][{},"]+|.', re.DOTALL)
_ENTRY = re.compile(r"""["']?([^:="']+?)["']?\s*[:=]\s*(.+)""", re.DOTALL)
_MOST_BRACKETS = 100


def flag(name: str, placeholder: str | None, text: str) -> Any:
    return typer.Option(name, metavar=placeholder, help=text, show_default=False)


def with_flags(*topics: Topic, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command the flags of these topics, in the place of its parameter `options`.

    That parameter then receives their values, as the keywords of a Python function would be.
    """
    options = [option for option in options_of(topics) if option.name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_options(**given: Any) -> None:
            values = {option.name: _read(option, given.pop(option.name)) for option in options}
            command(options=values, **given)

        parameters: list[inspect.Parameter] = []
        for own in inspect.signature(command).parameters.values():
            if own.name == "options":
                parameters += map(_parameter, options)
            else:
                parameters.append(own.replace(kind=own.KEYWORD_ONLY))
        vars(with_options)["__signature__"] = inspect.Signature(parameters)
        with_options.__annotations__ = {given.name: given.annotation for given in parameters}
        return with_options

    return decorate


def _parameter(option: Option) -> inspect.Parameter:
    """Describe a flag to Typer. Values stay text, so that the scenario's model judges them."""
    kind: Any = bool | None if option.form == "switch" else str | None
    text = option.help
    if option.form in _REPEATED:
        kind, text = list[str] | None, f"{text} May be repeated."
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[kind, flag(option.flag, option.placeholder, text)],
    )


def _read(option: Option, given: Any) -> Any:
    if given is None:
        return None
    match option.form:
        case "value":
            return _value(given)
        case "mapping":
            return read_mapping(option.flag, given)
        case "axes":
            return {key: _values(text) for key, text in _pairs(option.flag, given).items()}
        case _:
            return given


def read_mapping(name: str, given: list[str] | None) -> dict[str, Any]:
    """Read the KEY=VALUE texts that were given to the flag `name`."""
    return {key: _value(text, name == "--flag") for key, text in _pairs(name, given).items()}


def _pairs(name: str, given: list[str] | None) -> dict[str, str]:
    pairs = {}
    for text in given or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals or key in pairs:
            raise SettingError(f"cannot read `{name} {text}`. Write KEY=VALUE, and each KEY once.")
        pairs[key] = value
    return pairs


def _values(text: str) -> list[Any]:
    return [_value(word) for word in _items(text)]


def _value(word: str, is_flag: bool = False) -> Any:
    """Read JSON, `[a, b]` and `{key: value}` as such, and anything else as text."""
    word = word.strip()
    try:
        return json.loads(word)
    except (ValueError, RecursionError):
        pass
    # Brackets in the value of an XLA flag are XLA's to read.
    if is_flag or sum(map(word.count, "[{")) > _MOST_BRACKETS:
        return word
    match word[:1] + word[-1:]:
        case "[]":
            return [_value(_unquoted(item)) for item in _items(word[1:-1])]
        case "{}":
            entries = [_ENTRY.fullmatch(item) for item in _items(word[1:-1])]
            pairs = {entry[1]: _value(_unquoted(entry[2])) for entry in entries if entry}
            if len(pairs) < len(entries):
                raise SettingError(
                    f"cannot read `{word}`. Write {{KEY: VALUE, KEY: VALUE}}, and each KEY once."
                )
            return pairs
        case _:
            return word


def _items(text: str) -> list[str]:
    """Split a list at its commas, but not at those inside brackets or double quotes."""
    items, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items if item.strip()]


def _unquoted(item: str) -> str:
    """Drop the single quotes of a value that was pasted from Python."""
    return item[1:-1] if item[:1] == item[-1:] == "'" else item
