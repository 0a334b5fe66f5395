"""In the worker: calls the user's function, and reports errors at the user's own lines."""

import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NoReturn

from hlosim.hlo.support.errors import SettingError, suggest
from hlosim.hlo.support.words import counted
from hlosim.scenarios.compilers.records import Request
from hlosim.scenarios.compilers.user_lines import user_line

_RETURN = "Return (jax.jit(step), arguments), with a tuple of jax.ShapeDtypeStruct as arguments."


def load_function(request: Request) -> Callable[..., Any]:
    file = Path(request.file)
    sys.argv = [request.file]
    sys.path[:0] = [str(file.parent), request.folder]
    sys.dont_write_bytecode = True
    module = ModuleType(file.stem if file.stem not in sys.modules else f"captured_{file.stem}")
    module.__file__ = request.file
    sys.modules[module.__name__] = module
    cure = "It must import with no accelerator or network."
    exit_cure = 'Put what runs as a script under `if __name__ == "__main__":`.'
    with _blamed(request, f"importing {file.name}", cure, exit_cure):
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
    cure = (
        f"It was given {counted(len(devices), 'device')} of {request.topology.label}, with no "
        "data: describe arrays with jax.ShapeDtypeStruct."
    )
    with _blamed(request, request.function, cure), _calls_of(function) as calls:
        returned = function(list(devices), **request.arguments)
    # A frame that has ended still knows the line that it returned from.
    place = user_line([(frame.f_code.co_filename, frame.f_lineno) for frame in calls], request.file)
    if hasattr(returned, "compile") and hasattr(returned, "as_text"):
        return returned
    if fault := _fault_of(returned):
        raise SettingError(f"{request.function} returned {fault}.{place}\n{_RETURN}")
    jitted, arguments = returned
    cure = "Check the step against its arguments' shapes and shardings."
    with _blamed(request, "tracing the step", cure, otherwise_at=place):
        return jitted.lower(*arguments)


def _fault_of(returned: Any) -> str | None:
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        return _kind(returned)
    jitted, arguments = returned
    if not hasattr(jitted, "lower") or not callable(jitted):
        return "a step that is not jitted"
    return None if isinstance(arguments, tuple | list) else f"{_kind(arguments)} as the arguments"


@contextmanager
def _calls_of(function: Callable[..., Any]) -> Iterator[list[FrameType]]:
    """Catch the frame of a function's first call, and then stop watching, which is slow."""
    code, calls = getattr(inspect.unwrap(function), "__code__", None), list[FrameType]()

    def watch(frame: FrameType, event: str, detail: object) -> None:
        if frame.f_code is code:
            calls.append(frame)
            sys.setprofile(None)

    sys.setprofile(watch if code else None)
    try:
        yield calls
    finally:
        sys.setprofile(None)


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
        return counted(len(value), "value")
    return "nothing" if value is None else f"a value of type {type(value).__name__}"


@contextmanager
def _blamed(
    request: Request, doing: str, cure: str, exit_cure: str = _RETURN, otherwise_at: str = ""
) -> Iterator[None]:
    """Turn whatever ends the user's code early into an error that quotes their line."""
    end_process, own_process = os._exit, os.getpid()

    def exit_with_a_traceback(status: int) -> NoReturn:
        if os.getpid() == own_process:
            raise SystemExit(status)
        end_process(status)

    vars(os)["_exit"] = exit_with_a_traceback
    try:
        yield
    except SettingError:  # the compiler did not start when the code asked for its devices
        raise
    except SyntaxError as error:
        raise SettingError(
            f"{error.filename}, line {error.lineno}: {error.msg}. Correct the syntax."
        ) from None
    except BaseException as error:
        if isinstance(error, SystemExit):
            cure = exit_cure
        elif isinstance(error, ModuleNotFoundError):
            cure = "Install it beside hlosim, or add its folder to PYTHONPATH."
        said = f"{type(error).__name__}: {str(error).strip()[:1500]}".rstrip(".: ")
        calls = reversed(list(traceback.walk_tb(error.__traceback__)))
        place = user_line([(call.f_code.co_filename, line) for call, line in calls], request.file)
        raise SettingError(f"{doing} raised {said}.{place or otherwise_at}\n{cure}") from None
    finally:
        vars(os)["_exit"] = end_process
