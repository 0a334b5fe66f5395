"""Turns the definitions of the options into the keywords of a public function."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from hlosim.scenarios.settings.options import Topic, options_of

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def with_keywords(
    *topics: Topic,
) -> Callable[[Callable[Arguments, Returned]], Callable[Arguments, Returned]]:
    """Make a function's `**options` stand for the options of these topics, and for no others.

    They show in its signature and its help. None means that an option is not given.
    """
    options = options_of(topics)

    def decorate(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
        declared = inspect.signature(function)
        own = [each for each in declared.parameters.values() if each.kind != each.VAR_KEYWORD]
        added = [
            inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=None)
            for each in options
            if each.name not in declared.parameters
        ]
        signature = declared.replace(parameters=[*own, *added])

        @wraps(function)
        def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
            signature.bind(*arguments, **keywords)
            return function(*arguments, **keywords)

        lines = [f"{each.name}: {each.help}" for each in options]
        checked.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
        vars(checked)["__signature__"] = signature
        return checked

    return decorate
