"""The command line. Commands import what they need, so that `--help` answers at once."""

import atexit
import gc
import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hlosim.activity import follow_the_compiler, working
from hlosim.console import (
    BAD_INPUT,
    Output,
    batch_of_points,
    fail_if,
    remark,
    show,
    show_json,
    show_text,
    tell,
)
from hlosim.hlo.support.errors import HlosimError
from hlosim.hlo.support.gc import collector_paused
from hlosim.options import flag, read_mapping, with_flags
from hlosim.scenarios.settings.options import MANY_RUNS, ONE_RUN, OPTIONS, TUNING
from hlosim.standard_output import checked_standard_output

if TYPE_CHECKING:
    from hlosim.questions import Question
    from hlosim.reports.answers import AnswerType
    from hlosim.scenarios.running.batches import Batch
    from hlosim.scenarios.studies.planning.plans import Plan
    from hlosim.scenarios.studies.sweeps import Sweep

ParsedOptions = dict[str, Any]
SourceArgument = Annotated[
    str,
    typer.Argument(
        metavar="SOURCE",
        help="A scenario file, a bundled scenario, a module (HLO, StableHLO, a proto or an "
        "xplane.pb), a capture's folder, a dump or profile directory, or - for stdin.",
    ),
]
Out = Annotated[Path | None, flag("--out", "DIR", "Write report.html and the other files here.")]
Full = Annotated[bool, flag("--full", None, "Print everything, not one screen.")]
Json = Annotated[bool, flag("--json", None, "Print one JSON object and nothing else.")]

app = typer.Typer(
    help="Step time, exposed communication and peak memory of XLA programs on TPUs and GPUs.",
    epilog="Start with: hlosim sweep threshold-tpu --out out",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _question(source: str, options: ParsedOptions) -> "Question":
    from hlosim.questions import Question

    return Question.of(source, options)


def _search(
    answer_type: "AnswerType",
    title: str,
    study: "Callable[[Batch], Sweep | Plan]",
    question: "Question",
    output: Output,
) -> None:
    """Run a study of many points, which resumes from `--out`, and present its answer."""
    output.check(answer_type, question.inputs)
    with batch_of_points(question.options, output.folder) as batch:
        with working(title):
            found = study(batch)
        output.present(found)
    # Only now that the answer is out may its points leave the journal.
    if batch.journal and not found.failures:
        batch.journal.discard()
    if found.nearest_to_budget is not None:
        fail_if(["No point is within the budget."])
    if found.recommended is not None:  # a search for flags offers its best, even if that is over
        fail_if(found.points[found.recommended].over_budget)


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
@collector_paused()
def run(
    source: SourceArgument,
    options: ParsedOptions,
    wants_advice: Annotated[
        bool, flag("--advise", None, "Also try and rank flags and edits, compiled if possible.")
    ] = False,
    out: Out = None,
    in_full: Full = False,
    as_json: Json = False,
) -> None:
    """Simulate one step."""
    question, output = _question(source, options), Output(as_json, in_full, out)
    output.check("Result", question.inputs)
    if wants_advice:
        with batch_of_points({}, None) as batch, working("Trying changes"):
            found = question.run(batch)
    else:
        with working("Reading and simulating"):
            found = question.run()
    output.present(found)
    if question.scenario.sweep:
        remark("The scenario's sweep was not run. For that, use hlosim sweep.")
    if question.scenario.settings.plan:
        remark("The scenario's plan was not run. For that, use hlosim plan.")
    fail_if(found.over_budget)


@app.command()
@with_flags(*MANY_RUNS)
def sweep(
    source: SourceArgument,
    options: ParsedOptions,
    out: Out = None,
    in_full: Full = False,
    as_json: Json = False,
) -> None:
    """Simulate each combination of settings; by default, the trade-off that suits the module."""
    question = _question(source, options)
    _search("Sweep", "Sweeping", question.sweep, question, Output(as_json, in_full, out))


@app.command()
@with_flags(*MANY_RUNS)
def plan(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A scenario with a `plan:`, such as plan-70b.")
    ],
    options: ParsedOptions,
    out: Out = None,
    in_full: Full = False,
    as_json: Json = False,
) -> None:
    """Search hardware, chip counts and meshes for the fastest, smallest and cheapest."""
    question = _question(source, options)
    # Only the files and the JSON show what other bandwidths would do.
    study = partial(question.plan, vary_bandwidth=as_json or out is not None)
    _search("Plan", "Planning", study, question, Output(as_json, in_full, out))


@app.command()
@with_flags(*TUNING)
def tune(
    source: SourceArgument,
    options: ParsedOptions,
    out: Out = None,
    in_full: Full = False,
    as_json: Json = False,
) -> None:
    """Search the real compiler's flags for the fastest step that fits, and print them."""
    question = _question(source, options)
    _search("Tuning", "Tuning", question.tune, question, Output(as_json, in_full, out))


@app.command()
@with_flags(*ONE_RUN)
def reorder(
    source: SourceArgument,
    options: ParsedOptions,
    out: Out = None,
    in_full: Full = False,
    as_json: Json = False,
) -> None:
    """Search for a faster order than the GPU compiler's within a memory limit, and bound it."""
    question, output = _question(source, options), Output(as_json, in_full, out)
    output.check("Reordering", question.inputs)
    with working("Searching for orders"):
        found = question.reorder()
    output.present(found)
    if found.nearest_to_budget is not None:
        fail_if(["No order is within the budget."])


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
    in_full: Full = False,
    as_json: Json = False,
) -> None:
    """Compile a JAX function with the real TPU or GPU compiler, and no accelerator."""
    from hlosim import questions
    from hlosim.reports.capture import copied_to, write_capture
    from hlosim.reports.folders import OutFolder
    from hlosim.scenarios.compilers.records import BEFORE_CSE, MANIFEST, SCHEDULED

    if out:
        OutFolder(out, record=MANIFEST).check([MANIFEST, SCHEDULED, BEFORE_CSE])
    with working("Compiling"):
        found = questions.capture(
            target, hardware, read_mapping("--arg", arguments), read_mapping("--flag", flags)
        )
    if out:
        write_capture(found, out)
    Output(as_json, in_full).present(copied_to(found, out) if out else found)


@app.command()
@with_flags(*ONE_RUN)
def diff(
    before: Annotated[str, typer.Argument(metavar="A", help="A SOURCE, or a stored result.json.")],
    after: Annotated[str, typer.Argument(metavar="B", help="The changed one.")],
    options: ParsedOptions,
    out: Out = None,
    in_full: Full = False,
    as_json: Json = False,
) -> None:
    """Say what changed from A to B: time, memory and collectives. --pass is for B alone.

    With --set budget.step_time=+5% or budget.peak_memory=+5%, the status is 1 if B is over that.
    """
    from hlosim.questions import sides_of_diff

    (first, second), output = sides_of_diff(before, after, options), Output(as_json, in_full, out)
    output.check("Difference", [*first.inputs, *second.inputs])
    with working("Reading and simulating"):
        found = first.diff(second)
    output.present(found)
    fail_if(found.over_budget)


@app.command()
@with_flags("source", "devices")
def inspect(
    source: SourceArgument, options: ParsedOptions, in_full: Full = False, as_json: Json = False
) -> None:
    """Describe a module: its stage, collectives, loops, and which gathers could merge."""
    question = _question(source, options)
    with working("Reading"):
        found = question.inspect()
    Output(as_json, in_full).present(found)
    for note in question.notes(checks_budget=False):
        remark(note)


@app.command()
@with_flags("source", "devices", "passes")
def transform(source: SourceArgument, options: ParsedOptions) -> None:
    """Run passes on a module, and print it as HLO."""
    from hlosim.hlo.passes import run_passes

    question = _question(source, options)
    with working("Reading and transforming"):
        module = run_passes(question.loaded(), question.scenario.passes)
    show_text(str(module))
    for note in (*module.notes, *question.notes(checks_budget=False)):
        remark(note)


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
    options: ParsedOptions,
    out: Out = None,
    in_full: Full = False,
    as_json: Json = False,
) -> None:
    """Compare the prediction with a profile of a real run, and say what would close the gap."""
    from hlosim.sim.profiles.traces import profile_file

    question, output = _question(source, options), Output(as_json, in_full, out)
    output.check("Validation", [*question.inputs, profile_file(profile)])
    with working("Reading and simulating"):
        found = question.validate(profile)
    output.present(found)


@app.command()
def calibrate(
    timings: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="nccl-tests output, a CSV of timings, a module and its JAX profiler trace, or "
            "with --measured a scenario or a module.",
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
    measured: Annotated[
        str | None, flag("--measured", "TIME", "What a step of the scenario took, such as 4.2s.")
    ] = None,
    allow_code: Annotated[bool, flag("--allow-code", None, OPTIONS["allow_code"].help)] = False,
    out: Annotated[
        Path | None, flag("--out", "FILE", "The hardware file to write. Or redirect the output.")
    ] = None,
    in_full: Full = False,
    as_json: Json = False,
) -> None:
    """Fit hardware figures to your own timings, and write them as a hardware file."""
    from hlosim import questions
    from hlosim.reports.calibration import hardware_file, write_hardware
    from hlosim.reports.folders import OutFolder
    from hlosim.reports.summaries.calibration import hardware_text, summarise_calibration

    paths = [*timings, *filter(None, [profile])]
    options, step = {"hardware": hardware, "allow_code": allow_code}, None
    if measured is not None:
        step = questions.timed_step(list(map(str, timings)), options, profile, collective)
    if out:
        out = hardware_file(out)
        inputs = step.inputs if step else questions.calibration_inputs(paths, hardware)
        OutFolder(out.parent, inputs, record=out.name).check([out.name])
    with working("Fitting"):
        if step and measured is not None:
            fitted = step.calibrate(measured)
        else:
            fitted = questions.calibrate(paths, hardware, collective)
    if out:
        write_hardware(fitted, out)
    if as_json:
        show_json(fitted.to_dict())
        return
    # Unless a person reads it, standard output is the file, as in `hlosim calibrate x > mine.yaml`.
    prints_file = not out and (in_full or not sys.stdout.isatty())
    summary = summarise_calibration(fitted)
    if out:
        written = shlex.quote(f"{out}{fitted.timed_size}")
        use = {"Wrote the hardware file. Use it with": f"--hardware {written}"}
        summary = replace(summary, commands=use)
    elif prints_file and not in_full:
        summary = replace(summary, tables=[])  # the file lists the figures, and shares the screen
    show(summary, in_full, to_error=prints_file)
    if prints_file:
        show_text(hardware_text(fitted, Path("-")))
    elif not out:
        remark("To save this as a hardware file, add --out FILE.")


@app.command()
def schema(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="scenario or hardware.")],
) -> None:
    """Print the JSON Schema of scenario or hardware files, for an editor."""
    from hlosim.scenarios.settings.schemas import schema as schema_of

    show_json(schema_of(kind))


@app.command("list")
def list_bundled(in_full: Full = False) -> None:
    """List the bundled scenarios, the hardware presets and the passes."""
    from hlosim.reports.summaries.catalogue import catalogue

    show(catalogue(in_full), in_full)


def main() -> None:
    # Modules are large and long-lived, so scanning them often, and once more at exit, is wasted.
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    # NumPy would start a thread for each core, for large matmuls that no command does.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    follow_the_compiler()
    with checked_standard_output():
        try:
            app(prog_name="hlosim")
        except HlosimError as error:
            tell(f"error: {error}")
            sys.exit(BAD_INPUT)
