"""In the worker: calls the user's function, and reports errors at the user's own lines."""

import inspect
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from hlosim.hlo.support.errors import SettingError, suggest
from hlosim.scenarios.compilers.records import Request

_RETURN = "Return (jax.jit(step), arguments), with a tuple of jax.ShapeDtypeStruct as arguments."


def load_function(request: Request) -> Callable[..., Any]:
    file = Path(request.file)
    sys.argv = [request.file]
    sys.path[:0] = [str(file.parent), request.folder]
    sys.dont_write_bytecode = True
    module = ModuleType(file.stem if file.stem not in sys.modules else f"captured_{file.stem}")
    module.__file__ = request.file
    sys.modules[module.__name__] = module
    with _blamed(f"importing {file.name}", "It must import with no accelerator or network."):
        exec(compile(file.read_bytes(), request.file, "exec"), vars(module))
    function: Callable[..., Any] | None = getattr(module, request.function, None)
    if not callable(function):
        names = [name for name, value in vars(module).items() if inspect.isfunction(value)]
        raise SettingError(
            f"{file.name} has no function `{request.function}`. {suggest(request.function, names)}"
        )
    _check_arguments(function, request)
    return function


def lower(function: Callable[..., Any], devices: list[Any], request: Request) -> Any:
    """Call the user's function, and give its program as a `jax.stages.Lowered`."""
    cure = f"It was given the {len(devices)} device(s) of {request.topology.label}, which hold no "
    with _blamed(request.function, cure + "data: describe arrays with jax.ShapeDtypeStruct."):
        returned = function(devices, **request.arguments)
    if hasattr(returned, "compile") and hasattr(returned, "as_text"):
        return returned
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise SettingError(f"{request.function} returned {_kind(returned)}. {_RETURN}")
    jitted, arguments = returned
    if not hasattr(jitted, "lower") or not callable(jitted):
        raise SettingError(f"{request.function} returned a step that is not jitted. {_RETURN}")
    if not isinstance(arguments, tuple | list):
        raise SettingError(
            f"{request.function} returned {_kind(arguments)} as the arguments. {_RETURN}"
        )
    with _blamed("tracing the step", "Check the step against its arguments' shapes and shardings."):
        return jitted.lower(*arguments)


def _check_arguments(function: Callable[..., Any], request: Request) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind([], **request.arguments)
    except TypeError as error:
        raise SettingError(
            f"cannot call {request.function}{signature}: {error}. It gets the devices first, and "
            "the rest by name from --arg KEY=VALUE or a scenario's `arguments`."
        ) from None


def _kind(value: object) -> str:
    if isinstance(value, tuple | list):
        return f"{len(value)} value(s)"
    return "nothing" if value is None else f"a {type(value).__name__}"


@contextmanager
def _blamed(doing: str, cure: str) -> Iterator[None]:
    try:
        yield
    except SyntaxError as error:
        raise SettingError(
            f"{error.filename}, line {error.lineno}: {error.msg}. Correct the syntax."
        ) from None
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit):
            cure = 'Put what runs as a script under `if __name__ == "__main__":`.'
        elif isinstance(error, ModuleNotFoundError):
            cure = "Install it beside hlosim, or add its folder to PYTHONPATH."
        said = f"{type(error).__name__}: {str(error).strip()[:1500]}".rstrip(".: ")
        raise SettingError(f"{doing} raised {said}.{_place(error)}\n{cure}") from None


def _place(error: BaseException) -> str:
    """Name the innermost line of a traceback that is in the user's own code."""
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    others = (*libraries, str(Path(__file__).parent), "<")
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if not frame.filename.startswith(others):
            return f"\n  {frame.filename}, line {frame.lineno}: {frame.line}"
    return ""
