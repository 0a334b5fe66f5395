"""Step time, exposed communication and peak memory of XLA programs on TPU and GPU clusters.

Only the names in `__all__` are public.
"""

# ruff: noqa: F403, F405 (`__all__` is the one list of the functions)

from importlib import import_module
from typing import TYPE_CHECKING, Any

from hlosim.hlo.support.errors import HlosimError

if TYPE_CHECKING:
    from hlosim.functions import *
    from hlosim.hlo.ir import Module
    from hlosim.scenarios.studies.captures import Captured
    from hlosim.scenarios.studies.differences import Difference
    from hlosim.scenarios.studies.inspection import Inspection
    from hlosim.scenarios.studies.reordering.answer import Reordering
    from hlosim.scenarios.studies.runs import Run
    from hlosim.scenarios.studies.tuning.answer import Tuning
    from hlosim.scenarios.studies.validation import Validation
    from hlosim.sim.calibration import Calibrated
    from hlosim.sim.result import Result

__all__ = [
    "Calibrated",
    "Captured",
    "Difference",
    "HlosimError",
    "Inspection",
    "Module",
    "Reordering",
    "Result",
    "Run",
    "Tuning",
    "Validation",
    "advise",
    "calibrate",
    "capture",
    "collective_seconds",
    "diff",
    "evaluate",
    "indexed_array",
    "inspect",
    "load",
    "parse",
    "plan",
    "reorder",
    "reordering",
    "report",
    "run",
    "simulate",
    "sweep",
    "transform",
    "tune",
    "validate",
]

_MODULE_OF_TYPE = {
    "Calibrated": "sim.calibration",
    "Captured": "scenarios.studies.captures",
    "Difference": "scenarios.studies.differences",
    "Inspection": "scenarios.studies.inspection",
    "Module": "hlo.ir",
    "Reordering": "scenarios.studies.reordering.answer",
    "Result": "sim.result",
    "Run": "scenarios.studies.runs",
    "Tuning": "scenarios.studies.tuning.answer",
    "Validation": "scenarios.studies.validation",
}


def __getattr__(name: str) -> Any:
    """The public names load on first use, so that `hlosim --help` does not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(f"module 'hlosim' has no attribute {name!r}")
    return getattr(import_module(f"hlosim.{_MODULE_OF_TYPE.get(name, 'functions')}"), name)


def __dir__() -> list[str]:
    return __all__
