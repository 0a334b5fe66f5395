"""The one definition of each option.

A flag, a Python keyword, a key of a scenario file and a key of a sweep all follow from it. To add
an option, add a field to `SimulationOptions` or `WorkloadOptions`, and read it from
`scenario.settings`. `hlosim --help` reads this module, so it imports nothing that is slow: the
types in `values` are named here, and resolved where the scenario's model is built.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from hlosim.scenarios.models.mesh import DeviceCount
from hlosim.scenarios.settings import values

Topic = Literal["source", "devices", "passes", "simulation", "sweep", "workers", "tuning"]
"""A command or a function names topics, and takes every option of those."""

Form = Literal["value", "text", "path", "switch", "list", "mapping", "axes"]
"""The shape of an option's value, which decides how the command line spells it.

A `value` is a number or a word, `text` is never taken for a number, and a `path` is found from
the caller's folder. The flag of a `list` is repeated, as is that of a `mapping` (NAME=VALUE) and
of `axes` (NAME=V1,V2). A mapping's entries can be set and swept one by one, as `key.NAME`.
"""


@dataclass(frozen=True)
class Option:
    """One option, with all that is needed to spell it in each of the four places."""

    usage: str
    """The flag with its placeholder, such as `--replicas R`."""
    help: str
    form: Form = "value"
    topic: Topic = "simulation"
    default: Any = None
    name: str = ""
    """The Python keyword."""
    key: str | None = None
    """The key in a scenario file, with dots between levels. None if only a caller may give it."""

    @property
    def flag(self) -> str:
        return self.usage.partition(" ")[0]

    @property
    def placeholder(self) -> str | None:
        return self.usage.partition(" ")[2] or None


def _field(
    usage: str, help: str, form: Form = "value", topic: Topic = "simulation", default: Any = None
) -> Any:
    """Declare an option as a field of a class, which gives it its name, key and type."""
    return Option(usage, help, form, topic, {} if form == "mapping" else default)


class SimulationOptions:
    """The options that stand at the top level of a scenario file."""

    compiler: values.Compiler | None = _field(
        "--compiler C", "Who finishes a module from before the backend: estimate or xla."
    )
    flags: dict[values.FlagName, values.Flag] = _field(
        "--flag NAME=VALUE", "An XLA flag, for the estimate or the real compiler.", "mapping"
    )
    schedule: values.ScheduleName = _field(
        "--schedule S", "auto, dumped, compiler, memory or latency-hiding.", default="auto"
    )
    max_prefetch: values.Count | None = _field(
        "--max-prefetch N", "With latency-hiding, which it implies: gathers started early (1)."
    )
    compiler_cycles: bool | None = _field(
        "--compiler-cycles/--no-compiler-cycles",
        "Use a TPU dump's estimated_cycles. By default, only on its own chip.",
        "switch",
    )
    folding: bool = _field(
        "--folding/--no-folding",
        "Simulate devices that behave alike only once (on).",
        "switch",
        default=True,
    )
    fast_forward: bool = _field(
        "--fast-forward/--no-fast-forward",
        "Skip ahead once a loop's iterations repeat (on).",
        "switch",
        default=True,
    )


class WorkloadOptions:
    """The options that stand under `workload` in a scenario file."""

    replicas: DeviceCount | None = _field(
        "--replicas R", "The module's replica count.", topic="devices"
    )
    partitions: DeviceCount | None = _field(
        "--partitions N", "The module's partition count.", topic="devices"
    )
    trip_counts: dict[values.InstructionName, values.Count] = _field(
        "--trip-count LOOP=N", "How often a loop runs.", "mapping"
    )
    branches: dict[values.InstructionName, values.Count] = _field(
        "--branch NAME=N", "The branch that a conditional takes.", "mapping"
    )
    costs: dict[values.InstructionName, values.Cost] = _field(
        "--cost NAME=TIME", "The time of an instruction or custom-call.", "mapping"
    )
    profile: str | None = _field(
        "--profile TRACE", "A JAX profiler trace, for measured times.", "path"
    )


def _take_options(section: type, prefix: str) -> list[Option]:
    """List a class's options, and leave their defaults in their place for pydantic to find."""
    options = [
        replace(declared, name=name, key=prefix + name)
        for name, declared in vars(section).items()
        if isinstance(declared, Option)
    ]
    for option in options:
        setattr(section, option.name, option.default)
    return options


OPTIONS = {
    option.name: option
    for option in (
        # These two have a syntax of their own, which `Scenario` reads.
        Option(
            "--hardware H",
            "h100:8x8, v5e:4x4, v5e:2x4,slices=2, a bare h100, or a YAML file.",
            "text",
            name="hardware",
            key="hardware",
        ),
        Option(
            "--pass P",
            "name or name:key=value,key=value.",
            "list",
            "passes",
            name="passes",
            key="passes",
        ),
        *_take_options(SimulationOptions, ""),
        *_take_options(WorkloadOptions, "workload."),
        Option(
            "--set KEY=VALUE",
            "Any setting, such as hardware.chip.memory=40GB.",
            "mapping",
            name="settings",
        ),
        Option(
            "--allow-code",
            "Let a scenario run the Python file that it names.",
            "switch",
            "source",
            name="allow_code",
        ),
        Option("--over KEY=V1,V2", "A setting to sweep.", "axes", "sweep", name="over"),
        Option(
            "--compiles N",
            "The most times to run the compiler (24).",
            topic="tuning",
            default=24,
            name="compiles",
        ),
        Option(
            "--jobs N",
            "Processes (one a core), or with Dask, points in flight.",
            topic="workers",
            name="jobs",
        ),
        Option(
            "--dask ADDRESS", "A Dask scheduler to run points on.", "text", "workers", name="dask"
        ),
    )
}

ONE_RUN: tuple[Topic, ...] = ("source", "devices", "passes", "simulation")
MANY_RUNS: tuple[Topic, ...] = (*ONE_RUN, "sweep", "workers")
TUNING: tuple[Topic, ...] = (*ONE_RUN, "workers", "tuning")


def options_of(topics: tuple[Topic, ...]) -> list[Option]:
    return [option for option in OPTIONS.values() if option.topic in topics]


def full_key(key: str) -> str:
    """Spell a setting's key as a file does: `costs.k` is short for `workload.costs.k`."""
    head, dot, rest = key.partition(".")
    if head == "transformer":
        return f"workload.{key}"
    if head in ("mesh", "remat"):
        return f"workload.transformer.{key}"
    option = OPTIONS.get(head)
    return f"{option.key}{dot}{rest}" if option and option.key else key


def option_at(key: str) -> Option | None:
    """Find the option that a full key names, or of which it names a part."""
    return next(
        (each for each in OPTIONS.values() if each.key and f"{key}.".startswith(f"{each.key}.")),
        None,
    )
