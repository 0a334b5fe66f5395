"""The options as keywords of the public functions, with types for editors and type checkers.

A test holds each function's keywords to its command's options. None means that one is not given.
"""

import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypedDict, TypeVar, get_args

from hlosim.scenarios.settings.options import OPTIONS

PathLike = str | os.PathLike[str]
PassLike = str | Mapping[str, Any]
Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


class _DeviceKeywords(TypedDict, total=False):
    replicas: int | None
    partitions: int | None


class _SimulationKeywords(_DeviceKeywords, total=False):
    compiler: str | None
    flags: Mapping[str, bool | float | str] | None
    max_prefetch: int | None
    compiler_cycles: bool | None
    folding: bool | None
    fast_forward: bool | None
    trip_counts: Mapping[str, int] | None
    branches: Mapping[str, int] | None
    costs: Mapping[str, Any] | None
    settings: Mapping[str, Any] | None


class InspectKeywords(_DeviceKeywords, total=False):
    allow_code: bool | None


class SimulateKeywords(_SimulationKeywords, total=False):
    passes: Iterable[PassLike] | PassLike | None
    profile: PathLike | None


class ValidateKeywords(_SimulationKeywords, InspectKeywords, total=False):
    schedule: str | None


class RunKeywords(SimulateKeywords, ValidateKeywords):
    pass


class SearchKeywords(RunKeywords, total=False):
    hardware: PathLike | Mapping[str, Any] | None
    jobs: int | None
    dask: str | None


class SweepKeywords(SearchKeywords, total=False):
    over: Mapping[str, Any] | None


class TuneKeywords(SearchKeywords, total=False):
    compiles: int | None


def with_keywords(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Spell out a function's `**options: Unpack[...]` in its help, and refuse other keywords."""
    declared = inspect.signature(function)
    *own, options = declared.parameters.values()
    types = get_args(options.annotation)[0].__annotations__
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in types.items()
    ]
    signature = declared.replace(parameters=[*own, *added])

    @wraps(function)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Returned:
        signature.bind(*arguments, **keywords)
        return function(*arguments, **keywords)

    lines = [f"{name}: {OPTIONS[name].help}" for name in signature.parameters if name in OPTIONS]
    checked.__doc__ = "\n".join([inspect.getdoc(function) or "", "", *lines])
    vars(checked)["__signature__"] = signature
    return checked
