"""The public functions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hlosim.hlo.analysis.indexed_arrays import node_text
from hlosim.hlo.analysis.table_lookups import describe
from hlosim.hlo.devices import set_device_counts
from hlosim.hlo.errors import SettingError
from hlosim.hlo.evaluator import interpreter
from hlosim.hlo.ir import Module
from hlosim.hlo.passes import run_passes
from hlosim.hlo.text.files import as_path, load_module, parse_bytes, parse_text
from hlosim.keywords import with_keywords
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.journal import Journal
from hlosim.scenarios.running.runs import run_scenario
from hlosim.scenarios.running.workers import Workers
from hlosim.scenarios.settings.options import MANY_RUNS, TUNING
from hlosim.scenarios.settings.scenario import Scenario, read_passes
from hlosim.scenarios.settings.sources import (
    configure,
    listed_passes,
    load_scenario,
    module_scenario,
)
from hlosim.scenarios.studies.planning.planner import run_plan
from hlosim.scenarios.studies.sweeps import run_sweep
from hlosim.scenarios.studies.tuning.answer import Tuning
from hlosim.scenarios.studies.tuning.tuner import run_tuning
from hlosim.scenarios.studies.validation import Validation, run_validation
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.network import standalone
from hlosim.sim.result import Result

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
PassLike = str | Mapping[str, Any]


def load(path: PathLike, replicas: int | None = None, partitions: int | None = None) -> Module:
    """Read a module from HLO, StableHLO, an HLO proto, an xplane.pb, or a directory of them.

    `replicas` and `partitions` override the header. `str(module)` is HLO text.
    """
    module = load_module(path)
    set_device_counts(module, replicas, partitions)
    return module


def parse(text: str | bytes, replicas: int | None = None, partitions: int | None = None) -> Module:
    """Read a module from HLO text."""
    if not isinstance(text, str | bytes):
        raise SettingError("expected HLO text. For a file, use hlosim.load(path).")
    module = parse_text(text) if isinstance(text, str) else parse_bytes(text, "")
    set_device_counts(module, replicas, partitions)
    return module


def transform(module: Module, passes: Iterable[PassLike]) -> Module:
    """Give a new module, after passes such as `"all-gather-cse:distance_threshold=40"`."""
    return run_passes(_checked(module), read_passes(listed_passes(passes)))


@with_keywords("devices", "passes", "simulation")
def simulate(
    module: Module, hardware: PathLike | None = None, schedule: str = "auto", **options: Any
) -> Result:
    """Simulate one step on hardware such as `"h100:2x8"`, `"v5e"` or a YAML file.

    `trip_counts`, `branches` and `costs` are mappings, by instruction name. A cost is a time, such
    as `"1.5 ms"`, or `{"flops": ...}`. `folding` and `fast_forward` change no result.
    """
    options |= {"hardware": hardware, "schedule": schedule}
    return run_scenario(_scenario(_checked(module), options), module)


@with_keywords(*MANY_RUNS)
def sweep(
    source: PathLike | Module, *, resume: PathLike | None = None, **options: Any
) -> "pd.DataFrame":
    """Sweep a scenario file, a bundled scenario, an HLO file or a module: a row for each point.

    `over` maps settings to lists of values, or to `"auto"`, as `sweep:` does in a scenario.
    Finished points are kept in the folder `resume`, and not run again.
    """
    from hlosim.reports.exports.frames import sweep_frame  # pandas is slow to import

    module = source if isinstance(source, Module) else None
    return sweep_frame(run_sweep(_scenario(source, options), _batch(options, resume), module))


@with_keywords(*MANY_RUNS)
def plan(source: PathLike, *, resume: PathLike | None = None, **options: Any) -> "pd.DataFrame":
    """Search as a scenario's `plan:` says: a row for each point. The options are those of `sweep`.

    The columns `recommended`, `fewest_chips` and `cheapest` mark the answers.
    """
    from hlosim.reports.exports.frames import plan_frame

    return plan_frame(run_plan(_scenario(source, options), _batch(options, resume)))


@with_keywords(*TUNING)
def tune(source: PathLike | Module, *, resume: PathLike | None = None, **options: Any) -> Tuning:
    """Search the real compiler's flags for the fastest step that fits.

    The answer has `points`, `recommended`, `environment` and `to_dict()`. The folder `resume` keeps
    finished points, and a profile that `environment` names, which otherwise goes in the cache.
    """
    return run_tuning(
        _scenario(source, options),
        _batch(options, resume),
        options.get("compiles"),
        as_path(resume) if resume else None,
        source if isinstance(source, Module) else None,
    )


@with_keywords("source", "devices", "simulation")
def validate(
    source: PathLike | Module, profile: PathLike, hardware: PathLike | None = None, **options: Any
) -> Validation:
    """Compare the prediction for a finished module with a profile of it, which it does not use.

    The answer has `predicted_step_seconds`, `measured_step_seconds`, `instructions`, `by_kind`,
    `commands` and `to_dict()`.
    """
    options |= {"hardware": hardware}
    module = source if isinstance(source, Module) else None
    return run_validation(_scenario(source, options), as_path(profile), options, module)


def evaluate(module: Module, arguments: Sequence[Sequence[Any]]) -> list[Any]:
    """Run a module in NumPy, from `arguments[device][parameter]` to each device's result.

    A device's number is `replica * partitions + partition`. A tuple is a Python tuple.
    """
    return interpreter.evaluate(_checked(module), arguments)


def indexed_array(module: Module, print_constants: bool = False) -> str:
    """Write the root as an expression of look-ups, like `(scalar-indexed %table %ids 0->[0])`."""
    entry = _checked(module).entry
    return node_text(describe(entry)[entry.root], print_constants)


def collective_seconds(
    hardware: PathLike,
    kind: str,
    size_bytes: float | str,
    groups: Iterable[Sequence[int]] | None = None,
) -> float:
    """Give the time of one collective on idle hardware, with all its groups running at once.

    `size_bytes` is the larger of one device's input and output. `groups` lists devices, or for a
    permute (source, target) pairs; None is one group of all devices, or a ring of them.
    """
    return standalone.collective_seconds(load_hardware(str(hardware)), kind, size_bytes, groups)


def _scenario(source: PathLike | Module, options: Mapping[str, Any]) -> Scenario:
    scenario = module_scenario(source.name) if isinstance(source, Module) else load_scenario(source)
    return configure(scenario, options)


def _batch(options: Mapping[str, Any], resume: PathLike | None) -> Batch:
    workers = Workers(options.get("jobs"), options.get("dask"))
    return Batch(workers, Journal(as_path(resume)) if resume else None)


def _checked(module: object) -> Module:
    if not isinstance(module, Module):
        raise SettingError(
            "expected a module. Get one from hlosim.load(path) or hlosim.parse(text)."
        )
    return module
