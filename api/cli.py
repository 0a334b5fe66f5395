"""The command line. Commands import what they need, so that `--help` answers at once."""

import atexit
import gc
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hlosim.console import (
    BAD_INPUT,
    batch_of_points,
    compiler_progress,
    conclude,
    fail_if,
    show,
    show_text,
    tell,
    tell_compiles,
    tell_written,
)
from hlosim.hlo.errors import HlosimError, SettingError
from hlosim.options import flag, read_mapping, with_flags
from hlosim.scenarios.settings.options import MANY_RUNS, ONE_RUN, TUNING
from hlosim.standard_output import checked_standard_output

if TYPE_CHECKING:
    from hlosim.reports.folders import OutFolder
    from hlosim.scenarios.settings.scenario import Scenario

Options = dict[str, Any]
Source = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A scenario file, a bundled scenario, a module (HLO, StableHLO, a proto or an "
        "xplane.pb), a dump or profile directory, or - for stdin.",
    ),
]
Out = Annotated[Path | None, flag("--out", "DIR", "Write report.html and the other files here.")]
Json = Annotated[bool, flag("--json", None, "Print one JSON object and nothing else.")]

app = typer.Typer(
    help="Step time, exposed communication and peak memory of XLA programs on TPUs and GPUs.",
    epilog="Start with: hlosim sweep threshold-tpu --out out",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _scenario(source: str, options: Options) -> "Scenario":
    from hlosim.scenarios.settings.sources import configure, load_scenario

    return configure(load_scenario(source), options)


def _out_folder(
    out: Path | None, names: tuple[str, ...], *scenarios: "Scenario"
) -> "OutFolder | None":
    """Check that the files `names` can go in `out` without harm to the scenarios' inputs."""
    from hlosim.reports.folders import OutFolder
    from hlosim.scenarios.settings.sources import input_files

    if out is None:
        return None
    folder = OutFolder(out, [path for each in scenarios for path in input_files(each)])
    folder.check(names)
    return folder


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
@with_flags(*ONE_RUN)
def run(
    source: Source,
    options: Options,
    wants_advice: Annotated[
        bool, flag("--advise", None, "Also try and rank flags and edits, compiled if possible.")
    ] = False,
    in_full: Annotated[
        bool, flag("--full", None, "Print every table and assumption, not one screen.")
    ] = False,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Simulate one step."""
    from hlosim.reports import files
    from hlosim.reports.summaries.runs import RunReport
    from hlosim.scenarios.running.runs import over_budget, task_of
    from hlosim.scenarios.studies.advice import run_and_advise
    from hlosim.scenarios.workloads.loading import Workloads
    from hlosim.scenarios.workloads.programs import module_of

    scenario = _scenario(source, options)
    folder = _out_folder(out, files.RUN_FILES, scenario)
    shared, job = task_of(scenario, Workloads())
    module = module_of(shared.program)
    if wants_advice:
        with batch_of_points({}, None) as batch:
            module, result, advice = run_and_advise(module, job, batch)
    else:
        module, job = job.after_compiler(module)
        result, advice = job.run(module), None
    report = RunReport(result, over_budget(result, scenario.settings.budget), advice)
    # The files come first, in case a pipe closes.
    written = files.write_run(report, module, folder) if folder else []
    summarise = report.full_summary if in_full else report.summary
    show(report.to_dict() if as_json else summarise())
    if scenario.sweep:
        tell("The scenario's sweep was not run. For that, use hlosim sweep.")
    if scenario.settings.plan:
        tell("The scenario's plan was not run. For that, use hlosim plan.")
    tell_written(written, out)
    fail_if(report.over_budget)


@app.command()
@with_flags(*MANY_RUNS)
def sweep(
    source: Source,
    options: Options,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Simulate each combination of settings; by default, the trade-off that suits the module."""
    from hlosim.reports import files
    from hlosim.reports.summaries import summary
    from hlosim.scenarios.studies.sweeps import run_sweep

    scenario = _scenario(source, options)
    folder = _out_folder(out, files.POINTS_FILES, scenario)
    with batch_of_points(options, out) as batch:
        found = run_sweep(scenario, batch)
        written = files.write_sweep(found, folder) if folder else []
    conclude(
        found, found.to_dict() if as_json else summary.summarise_sweep(found), batch, written, out
    )


@app.command()
@with_flags(*MANY_RUNS)
def plan(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A scenario with a `plan:`, such as plan-70b.")
    ],
    options: Options,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Search hardware, chip counts and meshes for the fastest, smallest and cheapest."""
    from hlosim.reports import files
    from hlosim.reports.summaries.plans import summarise_plan
    from hlosim.scenarios.studies.planning.planner import run_plan

    scenario = _scenario(source, options)
    folder = _out_folder(out, files.POINTS_FILES, scenario)
    with batch_of_points(options, out) as batch:
        found = run_plan(scenario, batch, tell)
        written = files.write_plan(found, folder) if folder else []
    conclude(
        found.sweep, found.to_dict() if as_json else summarise_plan(found), batch, written, out
    )


@app.command()
@with_flags(*TUNING)
def tune(
    source: Source,
    options: Options,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Search the real compiler's flags for the fastest step that fits, and print them."""
    from hlosim.reports import files
    from hlosim.reports.summaries.tuning import summarise_tuning
    from hlosim.scenarios.studies.tuning.tuner import run_tuning

    scenario = _scenario(source, options)
    folder = _out_folder(out, files.POINTS_FILES, scenario)
    with batch_of_points(options, out) as batch:
        found = run_tuning(scenario, batch, options["compiles"], out, announce=tell_compiles)
        written = files.write_tuning(found, folder) if folder else []
    conclude(found, found.to_dict() if as_json else summarise_tuning(found), batch, written, out)


@app.command()
def capture(
    target: Annotated[
        str, typer.Argument(metavar="FILE.py:FUNCTION", help="Called with the devices. It is run.")
    ],
    hardware: Annotated[str, flag("--hardware", "H", "What to compile for, with its size.")],
    arguments: Annotated[
        list[str] | None, flag("--arg", "KEY=VALUE", "For the function. May be repeated.")
    ] = None,
    flags: Annotated[
        list[str] | None, flag("--flag", "NAME=VALUE", "An XLA flag. May be repeated.")
    ] = None,
    out: Annotated[Path | None, flag("--out", "DIR", "Copy the modules here.")] = None,
    as_json: Json = False,
) -> None:
    """Compile a JAX function with the real TPU or GPU compiler, and no accelerator."""
    from hlosim.reports.capture import capture_dict, summarise_capture, write_capture
    from hlosim.scenarios.compilers.delivery import typed_flags
    from hlosim.scenarios.compilers.records import MANIFEST
    from hlosim.scenarios.workloads.capture import capture as compiled
    from hlosim.sim.hardware.files import load_hardware

    _out_folder(out, (MANIFEST,))
    given, typed = read_mapping("--arg", arguments), typed_flags(read_mapping("--flag", flags))
    found = compiled(target, load_hardware(hardware), given, Path(), typed)
    found = write_capture(found, out) if out else found
    show(capture_dict(found) if as_json else summarise_capture(found, target, hardware))


@app.command()
@with_flags(*ONE_RUN)
def diff(
    before: Annotated[str, typer.Argument(metavar="A", help="A SOURCE, as for run.")],
    after: Annotated[str, typer.Argument(metavar="B", help="The changed one.")],
    options: Options,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Say what changed from A to B: time, memory and collectives. --pass is for B alone."""
    from hlosim.reports import files
    from hlosim.reports.summaries.differences import summarise_difference
    from hlosim.scenarios.studies.differences import compare

    if before == after == "-":
        raise SettingError("standard input can be read only once. Put A or B in a file.")
    scenarios = _scenario(before, options | {"passes": None}), _scenario(after, options)
    folder = _out_folder(out, files.REPORT_FILES, *scenarios)
    found = compare(*scenarios)
    written = files.write_difference(found, folder) if folder else []
    show(found.to_dict() if as_json else summarise_difference(found))
    tell_written(written, out)


@app.command()
@with_flags("source", "devices")
def inspect(
    source: Source,
    options: Options,
    as_json: Json = False,
) -> None:
    """Describe a module: its stage, collectives, loops, and which gathers could merge."""
    from hlosim.reports.summaries.inspection import summarise_inspection
    from hlosim.scenarios.studies.inspection import inspect_module
    from hlosim.scenarios.workloads.loading import Workloads

    found = inspect_module(Workloads().module(_scenario(source, options)))
    show(found.to_dict() if as_json else summarise_inspection(found))


@app.command()
@with_flags("source", "devices", "passes")
def transform(
    source: Source,
    options: Options,
) -> None:
    """Run passes on a module, and print it as HLO."""
    from hlosim.hlo.passes import run_passes
    from hlosim.scenarios.workloads.loading import Workloads

    scenario = _scenario(source, options)
    module = run_passes(Workloads().module(scenario), scenario.passes)
    show_text(str(module))
    for note in module.notes:
        tell(note)


@app.command()
@with_flags("source", "devices", "simulation", without=("profile",))
def validate(
    source: Annotated[
        str, typer.Argument(metavar="MODULE", help="The after_optimizations dump, or the profile.")
    ],
    profile: Annotated[
        Path,
        typer.Argument(metavar="PROFILE", help="Its JSON trace, xplane.pb or profile directory."),
    ],
    options: Options,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Compare the prediction with a profile of a real run, and say what would close the gap."""
    from hlosim.reports import files
    from hlosim.reports.summaries.validation import summarise_validation
    from hlosim.scenarios.studies.validation import run_validation

    scenario = _scenario(source, options)
    with_profile = scenario.with_settings({"workload.profile": str(profile.absolute())})
    folder = _out_folder(out, files.REPORT_FILES, with_profile)
    found = run_validation(scenario, profile, options)
    written = files.write_validation(found, folder) if folder else []
    show(found.to_dict() if as_json else summarise_validation(found))
    tell_written(written, out)


@app.command()
def calibrate(
    timings: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="nccl-tests output, a CSV of timings, or a module and its JAX profiler trace.",
        ),
    ],
    hardware: Annotated[
        str | None, flag("--hardware", "H", "What to start from, and the size that was timed.")
    ] = None,
    profile: Annotated[
        Path | None, flag("--profile", "TRACE", "The JAX profiler trace of the module.")
    ] = None,
    collective: Annotated[
        str | None, flag("--collective", "KIND", "For nccl-tests output that does not say.")
    ] = None,
    out: Annotated[
        Path | None, flag("--out", "FILE", "The hardware file to write. Else it is printed.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Fit hardware figures to your own timings, and write them as a hardware file."""
    from hlosim.reports.folders import OutFolder
    from hlosim.reports.summaries import calibration
    from hlosim.reports.summaries.terminal import print_summary
    from hlosim.reports.text import printable
    from hlosim.scenarios.settings.sources import hardware_files
    from hlosim.sim.calibration import calibrate as fit

    paths = [*timings, *filter(None, [profile])]
    inputs = [*paths, *hardware_files(hardware or "")]
    if out and (not out.suffix or os.path.isdir(out)):  # noqa: PTH112 (a long name must not raise)
        out /= "hardware.yaml"
    if out:
        OutFolder(out.parent, inputs).check([out.name])
    fitted = fit(paths, hardware, collective)
    text = calibration.hardware_text(fitted, out or Path("-"))
    if out:
        OutFolder(out.parent, inputs).write({out.name: text.encode()})
    if as_json:
        show(fitted.to_dict())
    else:
        print_summary(calibration.summarise_calibration(fitted), to_error=not out)
        if out:
            print(printable(f"Wrote {out}. Use it with --hardware {out}"))
        else:
            show_text(text)


@app.command()
def schema(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="scenario or hardware.")],
) -> None:
    """Print the JSON Schema of scenario or hardware files, for an editor."""
    from hlosim.scenarios.settings.schemas import schema as schema_of

    show(schema_of(kind))


@app.command("list")
def list_bundled() -> None:
    """List the bundled scenarios, the hardware presets and the passes."""
    from hlosim.reports.summaries.catalogue import catalogue

    show(catalogue())


def main() -> None:
    # Modules are large and long-lived, so scanning them often, and once more at exit, is wasted.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    try:
        with checked_standard_output(), compiler_progress():
            app(prog_name="hlosim")
    except HlosimError as error:
        tell(f"error: {error}")
        sys.exit(BAD_INPUT)
