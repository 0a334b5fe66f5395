"""The public functions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from hlosim.hlo.analysis.indexed_arrays import node_text
from hlosim.hlo.analysis.table_lookups import describe
from hlosim.hlo.devices import set_device_counts
from hlosim.hlo.errors import SettingError
from hlosim.hlo.evaluator import interpreter
from hlosim.hlo.ir import Module
from hlosim.hlo.passes import run_passes
from hlosim.hlo.text.files import as_path, load_module, parse_bytes, parse_text
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.journal import Journal
from hlosim.scenarios.running.runs import run_scenario
from hlosim.scenarios.running.workers import Workers
from hlosim.scenarios.settings.scenario import read_passes
from hlosim.scenarios.settings.sources import configure, load_scenario, module_scenario
from hlosim.scenarios.studies.planner import run_plan
from hlosim.scenarios.studies.sweeps import run_sweep
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.network import standalone
from hlosim.sim.result import Result

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
PassLike = str | Mapping[str, Any]


def load(path: PathLike, replicas: int | None = None, partitions: int | None = None) -> Module:
    """Read a module from an HLO file, gzip or not, or from a dump directory.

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
    """A new module, after passes such as `"all-gather-cse:distance_threshold=40"`."""
    return run_passes(_checked(module), read_passes(_listed(passes)))


def simulate(
    module: Module,
    hardware: PathLike | None = None,
    schedule: str = "auto",
    *,
    max_prefetch: int = 1,
    trip_counts: Mapping[str, int] | None = None,
    branches: Mapping[str, int] | None = None,
    costs: Mapping[str, Any] | None = None,
    profile: PathLike | None = None,
    compiler_cycles: bool | None = None,
    folding: bool = True,
    fast_forward: bool = True,
) -> Result:
    """Simulate one step on hardware such as `"h100:2x8"`, `"v5e"` or a YAML file.

    `trip_counts` and `branches` decide loops and conditionals, by instruction name. `costs`
    gives an instruction or a custom-call target a time, such as `"1.5 ms"`, or `{"flops": ...}`.
    `profile` is a JAX profiler trace. `folding` and `fast_forward` change only how long this takes.
    """
    settings = {
        "hardware": hardware,
        "schedule": schedule,
        "max_prefetch": max_prefetch,
        "workload.trip_counts": trip_counts,
        "workload.branches": branches,
        "workload.costs": costs,
        "workload.profile": profile,
        "compiler_cycles": compiler_cycles,
        "folding": folding,
        "fast_forward": fast_forward,
    }
    return run_scenario(configure(module_scenario(_checked(module).name), settings), module)


def sweep(
    source: PathLike | Module,
    *,
    hardware: PathLike | None = None,
    passes: Iterable[PassLike] = (),
    schedule: str | None = None,
    replicas: int | None = None,
    partitions: int | None = None,
    over: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    dask: str | None = None,
    resume: PathLike | None = None,
    allow_code: bool = False,
) -> "pd.DataFrame":
    """Sweep a scenario file, a bundled scenario, an HLO file or a module: a row for each point.

    `over` maps settings to lists of values, or to `"auto"`, as `sweep:` does in a scenario. Points
    run on `jobs` local processes, or on the Dask scheduler at `dask`. Finished ones are kept in
    the folder `resume`, and not run again. `allow_code` lets a `jax` workload run its Python.
    """
    from hlosim.reports.exports.frames import sweep_frame  # pandas is slow to import

    settings = {
        "hardware": hardware,
        "schedule": schedule,
        "workload.replicas": replicas,
        "workload.partitions": partitions,
    }
    module = source if isinstance(source, Module) else None
    scenario = module_scenario(source.name) if isinstance(source, Module) else load_scenario(source)
    scenario = configure(replace(scenario, allows_code=allow_code), settings, _listed(passes), over)
    return sweep_frame(run_sweep(scenario, _batch(jobs, dask, resume), module))


def plan(
    source: PathLike,
    *,
    over: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    dask: str | None = None,
    resume: PathLike | None = None,
    allow_code: bool = False,
) -> "pd.DataFrame":
    """Search as a scenario's `plan:` says: a row for each point. The options are those of `sweep`.

    The columns `recommended`, `fewest_chips` and `cheapest` mark the answers.
    """
    from hlosim.reports.exports.frames import plan_frame

    scenario = configure(replace(load_scenario(source), allows_code=allow_code), {}, (), over)
    return plan_frame(run_plan(scenario, _batch(jobs, dask, resume)))


def evaluate(module: Module, arguments: Sequence[Sequence[Any]]) -> list[Any]:
    """Run a module in NumPy, from `arguments[device][parameter]` to each device's result.

    A device's number is `replica * partitions + partition`. A tuple is a Python tuple.
    """
    return interpreter.evaluate(_checked(module), arguments)


def indexed_array(module: Module, print_constants: bool = False) -> str:
    """The root as an expression of look-ups, such as `(scalar-indexed %table %ids 0->[0])`."""
    entry = _checked(module).entry
    return node_text(describe(entry)[entry.root], print_constants)


def collective_seconds(
    hardware: PathLike,
    kind: str,
    size_bytes: float | str,
    groups: Iterable[Sequence[int]] | None = None,
) -> float:
    """The time of one collective on idle hardware, all its groups at once.

    `size_bytes` is the larger of one device's input and output. `groups` lists devices, or for a
    permute (source, target) pairs; None is one group of all devices, or a ring of them.
    """
    return standalone.collective_seconds(load_hardware(str(hardware)), kind, size_bytes, groups)


def _batch(jobs: int | None, dask: str | None, resume: PathLike | None) -> Batch:
    return Batch(Workers(jobs, dask), Journal(as_path(resume)) if resume else None)


def _checked(module: object) -> Module:
    if not isinstance(module, Module):
        raise SettingError(
            "expected a module. Get one from hlosim.load(path) or hlosim.parse(text)."
        )
    return module


def _listed(passes: Iterable[PassLike]) -> list[Any]:
    return [passes] if isinstance(passes, str | Mapping) else list(passes)
