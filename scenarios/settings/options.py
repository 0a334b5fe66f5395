"""How each option is spelt: as a flag, a Python keyword, a key of a file and a key of a sweep.

To add one, add a row below, a field with its type and default to `Settings` or `Workload`,
and a keyword to `hlosim.keywords`. Tests hold the three together. `hlosim --help` reads this
module, so it imports nothing that is slow.
"""

from dataclasses import dataclass, replace
from typing import Literal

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

    name: str
    """The Python keyword."""
    usage: str
    """The flag with its placeholder, such as `--replicas R`."""
    help: str
    form: Form = "value"
    topic: Topic = "simulation"
    key: str | None = None
    """The key in a scenario file, with dots between levels. None if only a caller may give it."""

    @property
    def flag(self) -> str:
        return self.usage.partition(" ")[0]

    @property
    def placeholder(self) -> str | None:
        return self.usage.partition(" ")[2] or None


DEFAULT_COMPILES = 24

_AT_TOP_LEVEL = (
    Option(
        "hardware",
        "--hardware H",
        "h100:8x8, v5e:4x4, v5e:2x4,slices=2, a bare h100, or a YAML file.",
        "text",
    ),
    Option("passes", "--pass P", "name or name:key=value,key=value.", "list", "passes"),
    Option(
        "compiler",
        "--compiler C",
        "Who finishes a module from before the backend: estimate or xla.",
    ),
    Option(
        "flags",
        "--flag NAME=VALUE",
        "An XLA flag, for the estimate or the real compiler.",
        "mapping",
    ),
    Option("schedule", "--schedule S", "auto, dumped, compiler, memory or latency-hiding."),
    Option(
        "max_prefetch",
        "--max-prefetch N",
        "Gathers started early (1). Any other N implies latency-hiding.",
    ),
    Option(
        "compiler_cycles",
        "--compiler-cycles/--no-compiler-cycles",
        "Use a TPU dump's estimated_cycles. By default, only on its own chip.",
        "switch",
    ),
    Option(
        "folding",
        "--folding/--no-folding",
        "Simulate devices that behave alike only once (on).",
        "switch",
    ),
    Option(
        "fast_forward",
        "--fast-forward/--no-fast-forward",
        "Skip ahead once a loop's iterations repeat (on).",
        "switch",
    ),
)
_UNDER_WORKLOAD = (
    Option("replicas", "--replicas R", "The module's replica count.", topic="devices"),
    Option("partitions", "--partitions N", "The module's partition count.", topic="devices"),
    Option("trip_counts", "--trip-count LOOP=N", "How often a loop runs.", "mapping"),
    Option("branches", "--branch NAME=N", "The branch that a conditional takes.", "mapping"),
    Option("costs", "--cost NAME=TIME", "The time of an instruction or custom-call.", "mapping"),
    Option("profile", "--profile TRACE", "A JAX profiler trace, for measured times.", "path"),
)
_NOT_IN_FILES = (
    Option(
        "settings", "--set KEY=VALUE", "Any setting, such as hardware.chip.memory=40GB.", "mapping"
    ),
    Option(
        "allow_code",
        "--allow-code",
        "Let a scenario run the Python file that it names.",
        "switch",
        "source",
    ),
    Option("over", "--over KEY=V1,V2", "A setting to sweep.", "axes", "sweep"),
    Option(
        "compiles",
        "--compiles N",
        f"The most times to run the compiler ({DEFAULT_COMPILES}).",
        topic="tuning",
    ),
    Option(
        "jobs",
        "--jobs N",
        "Processes (one a core), or with Dask, points in flight.",
        topic="workers",
    ),
    Option("dask", "--dask ADDRESS", "A Dask scheduler to run points on.", "text", "workers"),
)
OPTIONS = {
    **{option.name: replace(option, key=option.name) for option in _AT_TOP_LEVEL},
    **{option.name: replace(option, key=f"workload.{option.name}") for option in _UNDER_WORKLOAD},
    **{option.name: option for option in _NOT_IN_FILES},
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
    keyed = (option for option in OPTIONS.values() if option.key)
    return next((option for option in keyed if f"{key}.".startswith(f"{option.key}.")), None)
