"""Checks a user's options against a pydantic model, and words the first fault for a person."""

import re
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from hlosim.hlo.support.errors import SettingError, suggest

KeyPath = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)


class OptionError(SettingError):
    """An error that knows which key is at fault, so that a file's reader can add its line."""

    def __init__(self, message: str, path: KeyPath = ()) -> None:
        super().__init__(message)
        self.path = path


def validated(
    model: type[Model], given: Mapping[str, Any], spellings: Mapping[str, str] | None = None
) -> Model:
    """Build the model from the user's values, or raise an OptionError for the first fault.

    `spellings` has the names that keys go by in the user's file. Validators get it as context.
    """
    try:
        return model.model_validate(given, context=spellings)
    except ValidationError as failure:
        # A misspelt key is also a missing one, and the spelling is the more useful news.
        fault = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")
    # Pydantic also names the member of a union that it tried, which is no key.
    path = tuple(p for p in fault["loc"] if not re.search(r"\[|^constrained-", str(p)))
    key = ".".join((spellings or {}).get(name, name) for name in map(str, path))
    match fault["type"]:
        case "extra_forbidden":
            message = (
                f"`{key}` is not a known key. {suggest(str(path[-1]), _keys(model, path[:-1]))}"
            )
        case "missing":
            message = f"`{key}` is missing. Add it."
        case "literal_error":
            choices = fault["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            typed = str(fault["input"])
            if typed.lower() in choices and (lowered := _lowered(given, path, typed)) != given:
                return validated(model, lowered, spellings)
            message = f"`{key}` cannot be `{typed}`. {suggest(typed, choices)}"
        case "value_error":
            message = f"`{key}`: {fault['ctx']['error']}" if key else str(fault["ctx"]["error"])
        case "model_type" | "dict_type":
            message = f"`{key}` cannot be `{fault['input']}`: it takes `key: value` pairs."
        case "int_parsing" | "float_parsing":
            cure = _in_digits(str(fault["input"]), is_whole=fault["type"] == "int_parsing")
            message = f"`{key}` cannot be `{fault['input']}`: {cure}."
        case _:
            rule = fault["msg"].replace("Input should", "it must").partition(", unable")[0]
            message = f"`{key}` cannot be `{fault['input']}`: {rule}."
    raise OptionError(message, path)


def _in_digits(typed: str, is_whole: bool) -> str:
    """Say how to write a number. A `k` may mean 1000 or 1024, so the user must choose."""
    if parts := re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?) ?([kmgbt])", typed.lower()):
        power = {"k": 1, "m": 2, "g": 3, "b": 3, "t": 4}[parts[2]]
        bases = (1000, 1024) if power < 3 else (1000,)
        readings = (str(round(float(parts[1]) * base**power)) for base in bases)
        return f"write it in digits, as {' or '.join(readings)}"
    if is_whole:
        return "it must be a whole number in digits, such as 8"
    return "it must be a number, such as 0.5 or 2e12"


def _lowered(given: Any, path: KeyPath, word: str) -> Any:
    """Put a word in lower case, at a path or in the short form that stands for it."""
    if isinstance(given, Mapping) and path and path[0] in given:
        return {**given, path[0]: _lowered(given[path[0]], path[1:], word)}
    if isinstance(given, list | tuple):
        return type(given)(_lowered(each, path[1:], word) for each in given)
    return word.lower() if given == word else given


def _keys(model: Any, path: KeyPath) -> list[str]:
    for part in path:
        if part not in model.model_fields:
            continue  # a place in a list, or a name of the user's own
        annotation = model.model_fields[part].annotation
        options = (annotation, *typing.get_args(annotation))
        model = next(option for option in options if hasattr(option, "model_fields"))
    return list(model.model_fields)
