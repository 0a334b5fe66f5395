"""Turns the definitions of the options into the flags of a command."""

import inspect
import json
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from hlosim.hlo.errors import SettingError
from hlosim.scenarios.settings.options import Form, Option, Topic, options_of

Command = Callable[..., None]

_REPEATED: tuple[Form, ...] = ("list", "mapping", "axes")


def flag(name: str, placeholder: str | None, text: str) -> Any:
    return typer.Option(name, metavar=placeholder, help=text, show_default=False)


def with_flags(*topics: Topic, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command the flags of these topics, in the place of its parameter `options`.

    That parameter then receives their values, as the keywords of a Python function would be.
    """
    options = [each for each in options_of(topics) if each.name not in without]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_options(**given: Any) -> None:
            values = {each.name: _read(each, given.pop(each.name)) for each in options}
            command(options=values, **given)

        parameters: list[inspect.Parameter] = []
        for own in inspect.signature(command).parameters.values():
            if own.name == "options":
                parameters += map(_parameter, options)
            else:
                parameters.append(own.replace(kind=own.KEYWORD_ONLY))
        vars(with_options)["__signature__"] = inspect.Signature(parameters)
        with_options.__annotations__ = {each.name: each.annotation for each in parameters}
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
    return {key: _value(text) for key, text in _pairs(name, given).items()}


def _pairs(name: str, given: list[str] | None) -> dict[str, str]:
    pairs = {}
    for text in given or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals or key in pairs:
            raise SettingError(f"cannot read `{name} {text}`. Write KEY=VALUE, and each KEY once.")
        pairs[key] = value
    return pairs


def _values(text: str) -> list[Any]:
    """Split a list at its commas, but not at those inside JSON."""
    if isinstance(listed := _value(f"[{text}]"), list):
        return listed
    return [_value(word) for word in text.split(",") if word.strip()]


def _value(word: str) -> Any:
    """Read a number, a boolean or other JSON as such, and anything else as text."""
    try:
        return json.loads(word)
    except (ValueError, RecursionError):
        return word.strip()
