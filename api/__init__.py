"""Step time, exposed communication and peak memory of XLA programs on TPU and GPU clusters.

Only the names in `__all__` are public.
"""

from typing import TYPE_CHECKING, Any

from hlosim.hlo.errors import HlosimError

if TYPE_CHECKING:
    from hlosim.functions import (
        collective_seconds,
        evaluate,
        indexed_array,
        load,
        parse,
        plan,
        simulate,
        sweep,
        transform,
        tune,
        validate,
    )

__all__ = [
    "HlosimError",
    "collective_seconds",
    "evaluate",
    "indexed_array",
    "load",
    "parse",
    "plan",
    "simulate",
    "sweep",
    "transform",
    "tune",
    "validate",
]


def __getattr__(name: str) -> Any:
    """The functions load on first use, so that `hlosim --help` does not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'hlosim' has no attribute {name!r}")
    import hlosim.functions

    return getattr(hlosim.functions, name)


def __dir__() -> list[str]:
    return __all__
