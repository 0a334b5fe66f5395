"""The command line's options, and how they change a scenario."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hlosim.hlo.errors import SettingError

if TYPE_CHECKING:
    from hlosim.scenarios.settings.scenario import Scenario


def option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A scenario file, a bundled scenario, an HLO file, a dump directory, or - for stdin.",
    ),
]
Hardware = Annotated[
    str | None,
    option("--hardware", "H", "h100:8x8, v5e:4x4, v5e:2x4,slices=2, a bare h100, or a YAML file."),
]
Passes = Annotated[
    list[str] | None, option("--pass", "P", "name or name:key=value,key=value. May be repeated.")
]
Schedule = Annotated[
    str | None, option("--schedule", "S", "auto, dumped, memory or latency-hiding.")
]
MaxPrefetch = Annotated[
    int | None, option("--max-prefetch", "N", "Gathers that may start ahead of their use (1).")
]
Replicas = Annotated[int | None, option("--replicas", "R", "The module's replica count.")]
Partitions = Annotated[int | None, option("--partitions", "N", "The module's partition count.")]
TripCounts = Annotated[
    list[str] | None, option("--trip-count", "LOOP=N", "How often a loop runs. May be repeated.")
]
Branches = Annotated[
    list[str] | None, option("--branch", "NAME=N", "The branch that a conditional takes.")
]
Over = Annotated[
    list[str] | None, option("--over", "KEY=V1,V2", "A setting to sweep. May be repeated.")
]
Jobs = Annotated[
    int | None, option("--jobs", "N", "Processes (one a core), or with --dask, points in flight.")
]
Dask = Annotated[str | None, option("--dask", "ADDRESS", "A Dask scheduler to run points on.")]
Out = Annotated[Path | None, option("--out", "DIR", "Write report.html and the other files here.")]
Json = Annotated[bool, option("--json", None, "Print one JSON object and nothing else.")]
Costs = Annotated[
    list[str] | None,
    option("--cost", "NAME=TIME", "The time of an instruction or custom-call. May be repeated."),
]
Profile = Annotated[
    Path | None, option("--profile", "TRACE", "A JAX profiler trace, for measured times.")
]
CompilerCycles = Annotated[
    bool | None,
    option(
        "--compiler-cycles/--no-compiler-cycles",
        None,
        "Use a TPU dump's estimated_cycles. By default, only on its own chip.",
    ),
]
AllowCode = Annotated[
    bool, option("--allow-code", None, "Let a scenario run the Python file that it names.")
]
Sets = Annotated[
    list[str] | None,
    option("--set", "KEY=VALUE", "Any setting, such as hardware.chip.memory=40GB."),
]

_SETTINGS = {
    "hardware": "hardware",
    "schedule": "schedule",
    "max_prefetch": "max_prefetch",
    "compiler_cycles": "compiler_cycles",
    "replicas": "workload.replicas",
    "partitions": "workload.partitions",
    "profile": "workload.profile",
}
_BY_NAME = {"trip_counts": "--trip-count", "branches": "--branch", "costs": "--cost"}


def scenario_from(given: Mapping[str, Any]) -> "Scenario":
    """From a command's arguments, by their names."""
    from hlosim.scenarios.settings.sources import configure, load_scenario

    settings = {key: given.get(name) for name, key in _SETTINGS.items()}
    settings |= {
        f"workload.{name}": _pairs(flag, given.get(name)) for name, flag in _BY_NAME.items()
    }
    settings |= values_from("--set", given.get("sets"))
    axes = {
        key: [_value(word) for word in text.split(",") if word.strip()]
        for key, text in _pairs("--over", given.get("over")).items()
    }
    scenario = replace(load_scenario(given["source"]), allows_code=given["allow_code"])
    return configure(scenario, settings, given.get("passes") or [], axes)


def values_from(flag: str, given: list[str] | None) -> dict[str, Any]:
    return {key: _value(text) for key, text in _pairs(flag, given).items()}


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    pairs = {}
    for text in given or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals or key in pairs:
            raise SettingError(f"cannot read `{flag} {text}`. Write KEY=VALUE, and each KEY once.")
        pairs[key.removeprefix("%")] = value
    return pairs


def _value(word: str) -> Any:
    """Numbers and booleans as such."""
    try:
        return json.loads(word)
    except ValueError:
        return word.strip()
