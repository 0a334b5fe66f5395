"""The public functions."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hlosim.hlo.analysis.devices import set_device_counts
from hlosim.hlo.errors import SettingError
from hlosim.hlo.ir import Module
from hlosim.hlo.passes import run_passes
from hlosim.hlo.text.files import load_module, parse_text
from hlosim.scenarios.runs import run_scenario
from hlosim.scenarios.scenario import read_passes
from hlosim.scenarios.sources import configure, load_scenario, module_scenario
from hlosim.scenarios.sweeps import run_sweep
from hlosim.sim import standalone
from hlosim.sim.hardware import load_hardware
from hlosim.sim.result import Result

if TYPE_CHECKING:
    import pandas as pd

PathLike = str | os.PathLike[str]
PassLike = str | Mapping[str, Any]


def load(path: PathLike, replicas: int | None = None, partitions: int | None = None) -> Module:
    """Read a module from an HLO file, gzip or not, or from a dump directory.

    `replicas` and `partitions` override the header. `str(module)` is HLO text.
    """
    module = load_module(os.fspath(path))
    set_device_counts(module, replicas, partitions)
    return module


def parse(text: str, replicas: int | None = None, partitions: int | None = None) -> Module:
    """Read a module from HLO text."""
    module = parse_text(text)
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
) -> Result:
    """Simulate one step on hardware such as `"h100:2x8"`, `"v5e"` or a YAML file.

    `trip_counts` and `branches` decide loops and conditionals, by instruction name.
    """
    settings = {
        "hardware": hardware,
        "schedule": schedule,
        "max_prefetch": max_prefetch,
        "workload.trip_counts": trip_counts,
        "workload.branches": branches,
    }
    return run_scenario(configure(module_scenario(_checked(module).name), settings), module)


def sweep(
    source: PathLike,
    *,
    hardware: PathLike | None = None,
    passes: Iterable[PassLike] = (),
    schedule: str | None = None,
    replicas: int | None = None,
    partitions: int | None = None,
    over: Mapping[str, Any] | None = None,
    jobs: int = 1,
) -> "pd.DataFrame":
    """Sweep a scenario file, a bundled scenario or an HLO file: a row for each point.

    `over` maps settings to lists of values, or to `"auto"`, as `sweep:` does in a scenario.
    """
    from hlosim.reports.frames import sweep_frame  # pandas is slow to import

    settings = {
        "hardware": hardware,
        "schedule": schedule,
        "workload.replicas": replicas,
        "workload.partitions": partitions,
    }
    scenario = configure(load_scenario(os.fspath(source)), settings, _listed(passes), over)
    return sweep_frame(run_sweep(scenario, jobs))


def collective_seconds(
    hardware: PathLike,
    kind: str,
    size_bytes: float,
    groups: Iterable[Sequence[int]] | None = None,
) -> float:
    """The time of one collective on idle hardware, all its groups at once.

    `size_bytes` is the larger of one device's input and output. `groups` lists devices, or for a
    permute (source, target) pairs; None is one group of all devices, or a ring of them.
    """
    return standalone.collective_seconds(
        load_hardware(os.fspath(hardware)), kind, size_bytes, groups
    )


def _checked(module: object) -> Module:
    if not isinstance(module, Module):
        raise SettingError(
            "expected a module. Get one from hlosim.load(path) or hlosim.parse(text)."
        )
    return module


def _listed(passes: Iterable[PassLike]) -> list[Any]:
    return [passes] if isinstance(passes, str | Mapping) else list(passes)
