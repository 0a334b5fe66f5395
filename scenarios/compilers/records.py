"""What passes between hlosim, the worker process and the cache. A new field also goes in `keys`."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.text import directories
from hlosim.schedules.flags import FlagValue

CAPTURE_FORMAT = 1
WORKER_REVISION = 1
"""Marks the entries that have none of the faults which `outdated.py` looks for."""

# The files of one capture.
MANIFEST = directories.CAPTURE_RECORD
SCHEDULED = directories.SCHEDULED
BEFORE_CSE = directories.BEFORE_CSE

# The worker leaves this one instead, if it can say what went wrong.
FAILURE = "failure.txt"

# Python writes the worker's stack here when it crashes, or is asked to.
STACK = "stack.txt"

# This one exists while the user's code runs, which has a shorter limit than the compiler.
TRACING = "tracing"

# The worker finds what it is to do in this one.
REQUEST = "request.pickle"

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
class Program:
    """A module to finish, as text that XLA reads. Arguments and results are counted by array."""

    text: str
    topology: Topology
    replicas: int
    partitions: int
    is_partitioned: bool
    argument_attributes: list[dict[str, int | str | bool]]
    """The MLIR attributes that say which arguments are donated, and which lie on the host."""
    result_attributes: list[dict[str, int | str | bool]]


@dataclass(frozen=True)
class Delivery:
    """Flags in the form in which the compiler takes them."""

    variables: dict[str, str] = field(default_factory=dict)
    """Text to add to XLA_FLAGS and LIBTPU_INIT_ARGS."""
    options: dict[str, Any] = field(default_factory=dict)
    """The options of this one compile, which prevail over the variables."""
    files: dict[str, bytes] = field(default_factory=dict)
    """The files that flags name, by their path below `FILES`."""


FILES = "<files>"
"""In a flag's value, this stands for the folder in which the worker puts a delivery's files."""


@dataclass(frozen=True)
class Capture:
    """The files and figures that one run of the real compiler left."""

    scheduled: Path
    before_cse: Path | None
    placement: tuple[tuple[int, ...], ...] | None
    """The chip of each partition, as `Hardware.placement` takes it. None for GPUs in order."""
    xla_memory: dict[str, int]
    """The byte counts that XLA's `memory_analysis()` reports."""
    was_cached: bool
    notes: list[str]
    flags: dict[str, FlagValue] = field(default_factory=dict, kw_only=True)
    """The flags that were given or inherited, but for those that name a file."""
    compiler_version: str | None = field(default=None, kw_only=True)
    argument_elements: int | None = field(default=None, kw_only=True)
    """The size of a function's inputs before they are sharded. Early entries do not have it."""


NO_SUCH_FLAG = "the installed compiler has no flag"


def unknown_flags(names: Iterable[str]) -> SettingError:
    return SettingError(
        f"{NO_SUCH_FLAG} {' or '.join(f'`{name}`' for name in names)}. Check "
        "the spelling, which can differ between versions of JAX, and the kind of hardware."
    )
