"""The command line. Commands import what they need, so that `--help` answers at once."""

import atexit
import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from hlosim import options as o
from hlosim.console import BAD_INPUT, batch_of_points, conclude, fail_if, show, tell, tell_written
from hlosim.hlo.errors import HlosimError, SettingError

app = typer.Typer(
    help="Step time, exposed communication and peak memory of XLA programs on TPUs and GPUs.",
    epilog="Start with: hlosim sweep threshold-tpu --out out",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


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
    source: o.Source,
    hardware: o.Hardware = None,
    passes: o.Passes = None,
    schedule: o.Schedule = None,
    max_prefetch: o.MaxPrefetch = None,
    replicas: o.Replicas = None,
    partitions: o.Partitions = None,
    trip_counts: o.TripCounts = None,
    branches: o.Branches = None,
    costs: o.Costs = None,
    profile: o.Profile = None,
    compiler_cycles: o.CompilerCycles = None,
    sets: o.Sets = None,
    allow_code: o.AllowCode = False,
    wants_advice: Annotated[
        bool, o.option("--advise", None, "Also simulate and rank the what-ifs that apply.")
    ] = False,
    out: o.Out = None,
    as_json: o.Json = False,
) -> None:
    """Simulate one step."""
    from hlosim.reports import files
    from hlosim.reports.summaries.runs import RunReport
    from hlosim.scenarios.running.runs import over_budget, task_of
    from hlosim.scenarios.studies.advice import advise
    from hlosim.scenarios.workloads.loading import Workloads
    from hlosim.scenarios.workloads.programs import module_of

    scenario = o.scenario_from(locals())
    if out:
        files.check_folder(out)
    parcel, job = task_of(scenario, Workloads())
    result, advice = job.run(module := module_of(parcel.program)), None
    if wants_advice:
        with batch_of_points(None, None, None) as batch:
            advice = advise(parcel, job, result, batch)
    report = RunReport(result, over_budget(result, scenario.settings.budget), advice)
    written = files.write_run(report, module, out) if out else []  # first, in case a pipe closes
    show(report.to_dict() if as_json else report.summary())
    if scenario.sweep:
        tell("The scenario's sweep was not run. For that, use hlosim sweep.")
    if scenario.settings.plan:
        tell("The scenario's plan was not run. For that, use hlosim plan.")
    tell_written(written, out)
    fail_if(report.over_budget)


@app.command()
def sweep(
    source: o.Source,
    hardware: o.Hardware = None,
    passes: o.Passes = None,
    schedule: o.Schedule = None,
    max_prefetch: o.MaxPrefetch = None,
    replicas: o.Replicas = None,
    partitions: o.Partitions = None,
    trip_counts: o.TripCounts = None,
    branches: o.Branches = None,
    costs: o.Costs = None,
    profile: o.Profile = None,
    compiler_cycles: o.CompilerCycles = None,
    sets: o.Sets = None,
    allow_code: o.AllowCode = False,
    over: o.Over = None,
    jobs: o.Jobs = None,
    dask: o.Dask = None,
    out: o.Out = None,
    as_json: o.Json = False,
) -> None:
    """Simulate each combination of settings; by default, the trade-off that suits the module."""
    from hlosim.reports import files
    from hlosim.reports.summaries import summary
    from hlosim.scenarios.studies.sweeps import run_sweep

    scenario = o.scenario_from(locals())
    with batch_of_points(jobs, dask, out) as batch:
        found = run_sweep(scenario, batch)
        written = files.write_sweep(found, out) if out else []
    conclude(
        found, found.to_dict() if as_json else summary.summarise_sweep(found), batch, written, out
    )


@app.command()
def plan(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A scenario with a `plan:`, such as plan-70b.")
    ],
    sets: o.Sets = None,
    over: o.Over = None,
    allow_code: o.AllowCode = False,
    jobs: o.Jobs = None,
    dask: o.Dask = None,
    out: o.Out = None,
    as_json: o.Json = False,
) -> None:
    """Search hardware, chip counts and meshes for the fastest, smallest and cheapest."""
    from hlosim.reports.files import write_plan
    from hlosim.reports.summaries.plans import summarise_plan
    from hlosim.scenarios.studies.planner import run_plan

    scenario = o.scenario_from(locals())
    with batch_of_points(jobs, dask, out) as batch:
        found = run_plan(scenario, batch)
        written = write_plan(found, out) if out else []
    conclude(
        found.sweep, found.to_dict() if as_json else summarise_plan(found), batch, written, out
    )


@app.command()
def capture(
    target: Annotated[
        str, typer.Argument(metavar="FILE.py:FUNCTION", help="Called with the devices. It is run.")
    ],
    hardware: Annotated[str, o.option("--hardware", "H", "What to compile for, with its size.")],
    arguments: Annotated[
        list[str] | None, o.option("--arg", "KEY=VALUE", "For the function. May be repeated.")
    ] = None,
    out: Annotated[Path | None, o.option("--out", "DIR", "Copy the modules here.")] = None,
    as_json: o.Json = False,
) -> None:
    """Compile a JAX function with the real TPU or GPU compiler, and no accelerator."""
    from hlosim.reports.capture import capture_dict, summarise_capture, write_capture
    from hlosim.scenarios.workloads.capture import capture as compiled
    from hlosim.sim.hardware.files import load_hardware

    found = compiled(target, load_hardware(hardware), o.values_from("--arg", arguments), Path())
    found = write_capture(found, out) if out else found
    show(capture_dict(found) if as_json else summarise_capture(found, target, hardware))


@app.command()
def diff(
    before: Annotated[str, typer.Argument(metavar="A", help="A SOURCE, as for run.")],
    after: Annotated[str, typer.Argument(metavar="B", help="The changed one.")],
    hardware: o.Hardware = None,
    passes: Annotated[
        list[str] | None, o.option("--pass", "P", "For B alone. May be repeated.")
    ] = None,
    schedule: o.Schedule = None,
    replicas: o.Replicas = None,
    partitions: o.Partitions = None,
    sets: o.Sets = None,
    allow_code: o.AllowCode = False,
    out: o.Out = None,
    as_json: o.Json = False,
) -> None:
    """Say what changed from A to B: time, memory and collectives."""
    from hlosim.reports import files
    from hlosim.reports.summaries.differences import summarise_difference
    from hlosim.scenarios.studies.differences import compare

    given = dict(locals())
    if before == after == "-":
        raise SettingError("standard input can be read only once. Put A or B in a file.")
    if out:
        files.check_folder(out)
    found = compare(
        o.scenario_from(given | {"source": before, "passes": None}),
        o.scenario_from(given | {"source": after}),
    )
    written = files.write_difference(found, out) if out else []
    show(found.to_dict() if as_json else summarise_difference(found))
    tell_written(written, out)


@app.command()
def inspect(
    source: o.Source,
    replicas: o.Replicas = None,
    partitions: o.Partitions = None,
    allow_code: o.AllowCode = False,
    as_json: o.Json = False,
) -> None:
    """Describe a module: its stage, collectives, loops, and which gathers could merge."""
    from hlosim.reports.summaries.inspection import summarise_inspection
    from hlosim.scenarios.studies.inspection import inspect_module
    from hlosim.scenarios.workloads.loading import Workloads

    found = inspect_module(Workloads().module(o.scenario_from(locals())))
    show(found.to_dict() if as_json else summarise_inspection(found))


@app.command()
def transform(
    source: o.Source,
    passes: o.Passes = None,
    replicas: o.Replicas = None,
    partitions: o.Partitions = None,
    allow_code: o.AllowCode = False,
) -> None:
    """Run passes on a module, and print it as HLO."""
    from hlosim.hlo.passes import run_passes
    from hlosim.scenarios.workloads.loading import Workloads

    scenario = o.scenario_from(locals())
    module = run_passes(Workloads().module(scenario), scenario.passes)
    sys.stdout.buffer.write(str(module).encode())
    for note in module.notes:
        tell(note)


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
        str | None, o.option("--hardware", "H", "What to start from, and the size that was timed.")
    ] = None,
    profile: o.Profile = None,
    collective: Annotated[
        str | None, o.option("--collective", "KIND", "For nccl-tests output that does not say.")
    ] = None,
    out: Annotated[
        Path | None, o.option("--out", "FILE", "The hardware file to write. Else it is printed.")
    ] = None,
    as_json: o.Json = False,
) -> None:
    """Fit hardware figures to your own timings, and write them as a hardware file."""
    from hlosim.reports import files
    from hlosim.reports.summaries import calibration
    from hlosim.reports.summaries.terminal import print_summary
    from hlosim.sim.calibration import calibrate as fit

    if out and (out.is_dir() or not out.suffix):
        out /= "hardware.yaml"
    fitted = fit([*timings, *filter(None, [profile])], hardware, collective)
    text = calibration.hardware_text(fitted, out or Path("-"))
    if out:
        files.write_files(out.parent, {out.name: text.encode()})
    if as_json:
        show(fitted.to_dict())
    else:
        print_summary(calibration.summarise_calibration(fitted), to_error=not out)
        print(f"Wrote {out}. Use it with --hardware {out}" if out else text, end="\n" * bool(out))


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
        app(prog_name="hlosim")
    except HlosimError as error:
        tell(f"error: {error}")
        sys.exit(BAD_INPUT)
