"""The command line. Commands import what they need, so that `--help` answers at once."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from hlosim.hlo.errors import HlosimError, SettingError

if TYPE_CHECKING:
    from hlosim.reports.summary import Summary
    from hlosim.scenarios.scenario import Scenario

OVER_BUDGET = 1
BAD_INPUT = 2

app = typer.Typer(
    help="Step time, exposed communication and peak memory of XLA programs on TPUs and GPUs.",
    epilog="Start with: hlosim sweep threshold-tpu --out out",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(flag: str, metavar: str | None, text: str) -> Any:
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
    _option("--hardware", "H", "h100:8x8, v5e:4x4, v5e:2x4,slices=2, a bare h100, or a YAML file."),
]
Passes = Annotated[
    list[str] | None, _option("--pass", "P", "name or name:key=value,key=value. May be repeated.")
]
Schedule = Annotated[
    str | None, _option("--schedule", "S", "auto, dumped, memory or latency-hiding.")
]
MaxPrefetch = Annotated[
    int | None, _option("--max-prefetch", "N", "Gathers that may start ahead of their use (1).")
]
Replicas = Annotated[int | None, _option("--replicas", "R", "The module's replica count.")]
Partitions = Annotated[int | None, _option("--partitions", "N", "The module's partition count.")]
TripCounts = Annotated[
    list[str] | None, _option("--trip-count", "LOOP=N", "How often a loop runs. May be repeated.")
]
Branches = Annotated[
    list[str] | None, _option("--branch", "NAME=N", "The branch that a conditional takes.")
]
Over = Annotated[
    list[str] | None, _option("--over", "KEY=V1,V2", "A setting to sweep. May be repeated.")
]
Jobs = Annotated[int, _option("--jobs", "N", "Processes to run points on (1).")]
Out = Annotated[Path | None, _option("--out", "DIR", "Write report.html and the other files here.")]
Json = Annotated[bool, _option("--json", None, "Print one JSON object and nothing else.")]


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        from importlib.metadata import version

        print(f"hlosim {version('hlosim')}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def run(
    source: Source,
    hardware: Hardware = None,
    passes: Passes = None,
    schedule: Schedule = None,
    max_prefetch: MaxPrefetch = None,
    replicas: Replicas = None,
    partitions: Partitions = None,
    trip_counts: TripCounts = None,
    branches: Branches = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Simulate one step."""
    from hlosim.reports import files, summary
    from hlosim.scenarios.runs import load_workload, over_budget, run_scenario

    settings = _simulation_settings(hardware, schedule, max_prefetch, trip_counts, branches)
    scenario = _scenario(source, passes, replicas, partitions, settings)
    if out:
        files.check_folder(out)
    result = run_scenario(scenario, load_workload(scenario))
    written = files.write_run(result, out) if out else []  # first, in case a pipe closes early
    _show(result.to_dict() if as_json else summary.summarise_run(result))
    if scenario.sweep:
        _tell("The scenario's sweep was not run. For that, use hlosim sweep.")
    if written:
        _tell(f"Wrote {', '.join(written)} in {out}")
    _fail_if(over_budget(result, scenario.settings.budget))


@app.command()
def sweep(
    source: Source,
    hardware: Hardware = None,
    passes: Passes = None,
    schedule: Schedule = None,
    max_prefetch: MaxPrefetch = None,
    replicas: Replicas = None,
    partitions: Partitions = None,
    trip_counts: TripCounts = None,
    branches: Branches = None,
    over: Over = None,
    jobs: Jobs = 1,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Simulate each combination of settings; by default, the trade-off that suits the module."""
    from hlosim.reports import files, summary
    from hlosim.scenarios.sweeps import run_sweep

    settings = _simulation_settings(hardware, schedule, max_prefetch, trip_counts, branches)
    axes = {key: _values(text) for key, text in _pairs("--over", over).items()}
    scenario = _scenario(source, passes, replicas, partitions, settings, axes)
    if out:
        files.check_folder(out)
    found = run_sweep(scenario, jobs, _progress)
    written = files.write_sweep(found, out) if out else []
    _show(found.to_dict() if as_json else summary.summarise_sweep(found))
    if written:
        _tell(f"Wrote {', '.join(written)} in {out}")
    if all(point.over_budget for point in found.points):
        _fail_if(["No point is within the budget."])


@app.command()
def inspect(
    source: Source, replicas: Replicas = None, partitions: Partitions = None, as_json: Json = False
) -> None:
    """Describe a module: its stage, collectives, loops, and which gathers could merge."""
    from hlosim.reports.inspection import summarise_inspection
    from hlosim.scenarios.inspection import inspect_module
    from hlosim.scenarios.runs import load_workload

    found = inspect_module(load_workload(_scenario(source, None, replicas, partitions)))
    _show(found.to_dict() if as_json else summarise_inspection(found))


@app.command()
def transform(
    source: Source, passes: Passes = None, replicas: Replicas = None, partitions: Partitions = None
) -> None:
    """Run passes on a module, and print it as HLO."""
    from hlosim.hlo.passes import run_passes
    from hlosim.scenarios.runs import load_workload

    scenario = _scenario(source, passes, replicas, partitions)
    module = run_passes(load_workload(scenario), scenario.passes)
    sys.stdout.buffer.write(str(module).encode())
    for note in module.notes:
        _tell(note)


@app.command("list")
def list_bundled() -> None:
    """List the bundled scenarios, the hardware presets and the passes."""
    from hlosim.reports.catalogue import catalogue

    _show(catalogue())


def main() -> None:
    try:
        app(prog_name="hlosim")
    except HlosimError as error:
        _tell(f"error: {error}")
        sys.exit(BAD_INPUT)


def _scenario(
    source: str,
    passes: list[str] | None,
    replicas: int | None,
    partitions: int | None,
    settings: dict[str, Any] | None = None,
    axes: dict[str, Any] | None = None,
) -> "Scenario":
    from hlosim.scenarios.sources import configure, load_scenario

    counts = {"workload.replicas": replicas, "workload.partitions": partitions}
    return configure(load_scenario(source), counts | (settings or {}), passes or [], axes)


def _simulation_settings(
    hardware: str | None,
    schedule: str | None,
    max_prefetch: int | None,
    trip_counts: list[str] | None,
    branches: list[str] | None,
) -> dict[str, Any]:
    return {
        "hardware": hardware,
        "schedule": schedule,
        "max_prefetch": max_prefetch,
        "workload.trip_counts": _pairs("--trip-count", trip_counts),
        "workload.branches": _pairs("--branch", branches),
    }


def _pairs(flag: str, given: list[str] | None) -> dict[str, str]:
    pairs = {}
    for text in given or ():
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals or key in pairs:
            raise SettingError(f"cannot read `{flag} {text}`. Write KEY=VALUE, and each KEY once.")
        pairs[key.removeprefix("%")] = value
    return pairs


def _values(text: str) -> list[Any]:
    """Numbers and booleans as such."""
    values: list[Any] = []
    for word in filter(None, (word.strip() for word in text.split(","))):
        try:
            values.append(json.loads(word))
        except ValueError:
            values.append(word)
    return values


Item = TypeVar("Item")


def _progress(items: Iterable[Item], total: int) -> Iterable[Item]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    if not console.is_terminal:
        return items
    return track(items, "Simulating", total=total, console=console, transient=True)


def _show(answer: "dict[str, Any] | Summary") -> None:
    if isinstance(answer, dict):
        print(json.dumps(answer, indent=2, default=str))
    else:
        from hlosim.reports.terminal import print_summary

        print_summary(answer)


def _tell(message: str) -> None:
    from hlosim.reports.text import printable

    print(printable(message), file=sys.stderr)


def _fail_if(complaints: list[str]) -> None:
    for complaint in complaints:
        _tell(complaint)
    if complaints:
        raise typer.Exit(OVER_BUDGET)
