"""Checks a user's options against a pydantic model, and words the first fault for a person."""

import re
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from hlosim.hlo.errors import SettingError, suggest

Path = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)


class OptionError(SettingError):
    """An error that knows which key is at fault, so that a file's reader can add its line."""

    def __init__(self, message: str, path: Path = ()) -> None:
        super().__init__(message)
        self.path = path


def validated(model: type[Model], given: Mapping[str, Any]) -> Model:
    """Build the model from the user's values, or raise an OptionError for the first fault."""
    try:
        return model.model_validate(given)
    except ValidationError as failure:
        # A misspelt key is also a missing one, and the spelling is the more useful news.
        fault = min(failure.errors(), key=lambda each: each["type"] != "extra_forbidden")
    # Pydantic also names the member of a union that it tried, which is no key.
    path = tuple(p for p in fault["loc"] if not re.search(r"\[|^constrained-", str(p)))
    key = ".".join(map(str, path))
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
                return validated(model, lowered)
            message = f"`{key}` cannot be `{typed}`. {suggest(typed, choices)}"
        case "value_error":
            message = f"`{key}`: {fault['ctx']['error']}" if key else str(fault["ctx"]["error"])
        case "model_type" | "dict_type":
            message = f"`{key}` cannot be `{fault['input']}`: it takes `key: value` pairs."
        case _:
            rule = fault["msg"].replace("Input should", "it must").partition(", unable")[0]
            message = f"`{key}` cannot be `{fault['input']}`: {rule}."
    raise OptionError(message, path)


def _lowered(given: Any, path: Path, word: str) -> Any:
    """Put a word in lower case, at a path or in the short form that stands for it."""
    if isinstance(given, Mapping) and path and path[0] in given:
        return {**given, path[0]: _lowered(given[path[0]], path[1:], word)}
    if isinstance(given, list | tuple):
        return type(given)(_lowered(each, path[1:], word) for each in given)
    return word.lower() if given == word else given


def _keys(model: Any, path: Path) -> list[str]:
    for part in path:
        if part not in model.model_fields:
            continue  # a place in a list, or a name of the user's own
        annotation = model.model_fields[part].annotation
        options = (annotation, *typing.get_args(annotation))
        model = next(each for each in options if hasattr(each, "model_fields"))
    return list(model.model_fields)
