"""Names a Python function as `file.py:function`, which is how the worker finds it."""

import inspect
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any

from hlosim.hlo.support.errors import SettingError


def target_of(function: Callable[..., Any]) -> str:
    """Name a function, if another process that imports its file would get the same one."""
    defined = inspect.unwrap(function)
    name = getattr(defined, "__qualname__", type(function).__name__)
    if not inspect.isfunction(defined) or defined.__globals__.get(name) is not function:
        raise SettingError(
            f"`{name}` is not a function at the top level of a file, so the compiler's process "
            "cannot import it. Move it there, and give its parameters as `arguments`."
        )
    file = Path(defined.__code__.co_filename)
    if file.suffix != ".py" or not file.is_file() or "__file__" not in defined.__globals__:
        raise SettingError(
            f"`{name}` is not in a file, so the compiler's process cannot import it. "
            "In a notebook, put it in a cell that starts with `%%writefile step.py`."
        )
    if defined.__code__ not in _definitions(file):
        raise SettingError(
            f"{file} has changed since `{name}` was imported from it. "
            f'Reload it, or capture "{file}:{name}" for what it holds now.'
        )
    return f"{file}:{name}"


def _definitions(file: Path) -> list[CodeType]:
    try:
        constants = compile(file.read_bytes(), file, "exec", dont_inherit=True).co_consts
    except SyntaxError:
        return []
    return [each for each in constants if isinstance(each, CodeType)]
