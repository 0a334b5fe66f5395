"""What passes between hlosim, the worker process and the cache."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

CAPTURE_FORMAT = 1

# The files of one capture.
MANIFEST = "capture.json"
SCHEDULED = "scheduled.hlo.gz"
BEFORE_CSE = "before-cse.hlo.gz"

# The worker leaves this one instead, if it can say what went wrong.
FAILURE = "failure.txt"

Platform = Literal["tpu", "cuda"]


@dataclass(frozen=True)
class Topology:
    """The arguments of JAX's `get_topology_desc`."""

    platform: Platform
    name: str
    options: dict[str, Any]
    devices: int
    label: str
    """The hardware's name, as `--hardware` takes it."""


@dataclass(frozen=True)
class Request:
    """A function of the user's to capture, with its arguments and the devices to compile for."""

    file: str
    function: str
    arguments: dict[str, Any]
    folder: str
    topology: Topology


@dataclass(frozen=True)
class Capture:
    """The files and figures that one run of the real compiler left."""

    scheduled: Path
    before_cse: Path | None
    placement: tuple[tuple[int, ...], ...] | None
    """The chip of each partition of one slice, as `Hardware.placement` takes it. None on GPUs."""
    xla_memory: dict[str, int]
    """The byte counts that XLA's `memory_analysis()` reports."""
    was_cached: bool
    notes: list[str]
