"""The public functions. Each imports what only it needs when it is called."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from hlosim import questions
from hlosim.activity import working_if_watched
from hlosim.hlo.ir import Module
from hlosim.hlo.ops.devices import set_device_counts
from hlosim.hlo.passes import run_passes
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.reading import as_path
from hlosim.hlo.text.files import load_module, parse_bytes, parse_text
from hlosim.jax_stages import JaxStage, is_jax_stage, module_of_stage
from hlosim.keywords import (
    InspectKeywords,
    PassLike,
    PathLike,
    RunKeywords,
    SimulateKeywords,
    SweepKeywords,
    TuneKeywords,
    ValidateKeywords,
    with_keywords,
)
from hlosim.questions import Question, Source
from hlosim.scenarios.settings.scenario import read_passes
from hlosim.scenarios.settings.sources import listed_passes, scenario_file
from hlosim.sim.answers import Answer
from hlosim.sim.hardware.files import load_hardware

if TYPE_CHECKING:
    import pandas as pd

    from hlosim.scenarios.running.batches import Batch
    from hlosim.scenarios.studies.captures import Captured
    from hlosim.scenarios.studies.differences import Difference
    from hlosim.scenarios.studies.inspection import Inspection
    from hlosim.scenarios.studies.reordering.answer import Reordering
    from hlosim.scenarios.studies.runs import Run
    from hlosim.scenarios.studies.tuning.answer import Tuning
    from hlosim.scenarios.studies.validation import Validation
    from hlosim.sim.calibration import Calibrated

Found = TypeVar("Found", bound=Answer)


@working_if_watched("Reading")
def load(path: PathLike, replicas: int | None = None, partitions: int | None = None) -> Module:
    """Read a module from HLO, StableHLO, an HLO proto, an xplane.pb, or a directory of them.

    `replicas` and `partitions` override the header. `str(module)` is HLO text.
    """
    module = load_module(path)
    set_device_counts(module, replicas, partitions)
    return module


def parse(text: str | bytes, replicas: int | None = None, partitions: int | None = None) -> Module:
    """Read a module from HLO text."""
    if not isinstance(text, str | bytes):
        raise SettingError("expected HLO text. For a file, use hlosim.load(path).")
    module = parse_text(text) if isinstance(text, str) else parse_bytes(text, "")
    set_device_counts(module, replicas, partitions)
    return module


@working_if_watched("Transforming")
def transform(module: Module | JaxStage, passes: Iterable[PassLike]) -> Module:
    """Give a new module, after passes such as `"all-gather-cse:distance_threshold=40"`."""
    return run_passes(_checked(module), read_passes(listed_passes(passes)))


@with_keywords
def simulate(
    module: Module | JaxStage,
    hardware: PathLike | None = None,
    schedule: str = "auto",
    **options: Unpack[SimulateKeywords],
) -> "Run":
    """Simulate one step on hardware such as `"h100:2x8"`, `"v5e"` or a YAML file.

    `trip_counts`, `branches` and `costs` are mappings, by instruction name. A cost is a time, such
    as `"1.5 ms"`, or `{"flops": ...}`. `folding` and `fast_forward` change no result.
    """
    return run(
        module if is_jax_stage(module) else _checked(module), hardware, schedule=schedule, **options
    )


@with_keywords
@working_if_watched("Reading and simulating")
def run(source: Source, hardware: PathLike | None = None, **options: Unpack[RunKeywords]) -> "Run":
    """Simulate one step of a path, a bundled scenario, a module, or a scenario as a mapping.

    Exceeding the scenario's budget raises nothing: the answer's `over_budget` says so.
    """
    return Question.of(source, {**options, "hardware": hardware}).run()


@with_keywords
def advise(
    source: Source, hardware: PathLike | None = None, **options: Unpack[RunKeywords]
) -> "Run":
    """Run, and also try and rank flags and edits. They are the answer's `suggestions`."""
    return _search("Trying changes", Question.run, source, {**options, "hardware": hardware}, None)


@with_keywords
@working_if_watched("Reading and simulating")
def diff(
    before: Source, after: Source, hardware: PathLike | None = None, **options: Unpack[RunKeywords]
) -> "Difference":
    """Say what changed in time, memory and collectives. `passes` are for `after` alone.

    `before` may be a stored `result.json`. The answer's `over_budget` says what `after` exceeds.
    """
    first, second = questions.sides_of_diff(before, after, {**options, "hardware": hardware})
    return first.diff(second)


@with_keywords
@working_if_watched("Reading")
def inspect(source: Source, **options: Unpack[InspectKeywords]) -> "Inspection":
    """Describe a module: its stage, collectives, loops, and which gathers could merge."""
    return Question.of(source, options).inspect()


@with_keywords
def sweep(
    source: Source, *, resume: PathLike | None = None, **options: Unpack[SweepKeywords]
) -> "pd.DataFrame":
    """Simulate each combination of settings: a row for each point.

    `over` maps settings to lists of values, or to `"auto"`, as `sweep:` does in a scenario.
    Finished points are kept in the folder `resume`, and not run again.
    """
    from hlosim.frames import AnswerFrame  # pandas is slow to import
    from hlosim.reports.exports.frames import sweep_frame

    found = _search("Sweeping", Question.sweep, source, options, resume)
    return AnswerFrame.of(sweep_frame(found), found)


@with_keywords
def plan(
    source: Source, *, resume: PathLike | None = None, **options: Unpack[SweepKeywords]
) -> "pd.DataFrame":
    """Search as a scenario's `plan:` says: a row for each point. The options are those of `sweep`.

    The columns `recommended`, `fewest_chips` and `cheapest` mark the answers.
    """
    from hlosim.frames import AnswerFrame
    from hlosim.reports.exports.frames import plan_frame

    found = _search("Planning", Question.plan, source, options, resume)
    return AnswerFrame.of(plan_frame(found), found)


@with_keywords
def tune(
    source: Source, *, resume: PathLike | None = None, **options: Unpack[TuneKeywords]
) -> "Tuning":
    """Search the real compiler's flags for the fastest step that fits.

    The answer has `points`, `recommended`, `environment` and `to_dict()`. The folder `resume` keeps
    finished points, and a profile that `environment` names, which otherwise goes in the cache.
    """
    return _search("Tuning", Question.tune, source, options, resume)


@with_keywords
@working_if_watched("Searching for orders")
def reorder(
    source: Source, hardware: PathLike | None = None, **options: Unpack[RunKeywords]
) -> "Reordering":
    """Search for faster orders than the GPU compiler's, under several limits on memory.

    The answer has `points`, `recommended`, `module`, `lower_bound_seconds` and `to_dict()`. Every
    gain is simulated, and no such order has run on several GPUs.
    """
    return Question.of(source, {**options, "hardware": hardware}).reorder()


def reordering(
    hardware: PathLike, peak_memory: float | str | None = None
) -> AbstractContextManager[None]:
    """Give whatever JAX compiles inside this `with` block the best order that is found.

    `peak_memory` is a size such as `"60 GiB"`, and by default each program's own peak. On any doubt
    a program stays as it was, and the logger `hlosim` says why. It needs jax 0.12 or newer. Every
    gain is simulated, and no such order has run on several GPUs.
    """
    from hlosim.scenarios.studies.reordering import hook

    return hook.reordering(load_hardware(str(hardware)), peak_memory)


@with_keywords
@working_if_watched("Reading and simulating")
def validate(
    source: Source,
    profile: PathLike,
    hardware: PathLike | None = None,
    **options: Unpack[ValidateKeywords],
) -> "Validation":
    """Compare the prediction for a finished module with a profile of it, which it does not use.

    The answer has `predicted_step_seconds`, `measured_step_seconds`, `instructions`, `by_kind`,
    `commands` and `to_dict()`.
    """
    return Question.of(source, {**options, "hardware": hardware}).validate(as_path(profile))


@working_if_watched("Compiling")
def capture(
    target: Source | Callable[..., Any],
    hardware: PathLike | None = None,
    arguments: Mapping[str, Any] | None = None,
    flags: Mapping[str, Any] | None = None,
    *,
    allow_code: bool = False,
) -> "Captured":
    """Compile a JAX program with the real TPU or GPU compiler, and no accelerator.

    `target` is `"file.py:function"`, or such a function itself. Either way, another process imports
    the file and calls `function(devices, **arguments)`. The answer's `scheduled` is a source.
    A scenario with a `jax` workload is a target too, given `allow_code`.
    """
    from hlosim.scenarios.workloads.capture.targets import target_of

    if is_jax_stage(target):
        raise SettingError("a Lowered or Compiled needs no capture. Give it to hlosim.run.")
    source = target_of(target) if callable(target) else target
    if isinstance(source, str | os.PathLike) and ".py:" in os.fspath(source):
        if hardware is None:
            raise SettingError("a capture needs hardware to compile for, such as v5e:8.")
        return questions.capture(os.fspath(source), str(hardware), arguments or {}, flags or {})
    settings = {f"workload.arguments.{name}": value for name, value in (arguments or {}).items()}
    options = {"hardware": hardware, "flags": flags, "settings": settings, "allow_code": allow_code}
    return Question.of(source, options).capture()


@working_if_watched("Fitting")
def calibrate(
    timings: Source | Iterable[Source],
    hardware: PathLike | None = None,
    *,
    profile: PathLike | None = None,
    collective: str | None = None,
    measured: str | float | None = None,
    allow_code: bool = False,
) -> "Calibrated":
    """Fit hardware figures to nccl-tests output, a CSV of timings, or a module and its profile.

    With `measured`, such as "4.2 s" or a number of seconds, it fits to one step of a scenario or a
    module. Otherwise a scenario stands for its module alone. `report` writes the hardware file.
    """
    given: Iterable[Source] = (
        [timings]
        if isinstance(timings, str | Mapping) or not isinstance(timings, Iterable)
        else timings
    )
    if measured is not None:
        options = {"hardware": hardware, "allow_code": allow_code}
        return questions.timed_step(list(given), options, profile, collective).calibrate(measured)
    with TemporaryDirectory() as scratch:
        paths = [
            _file_of(source, Path(scratch, f"module-{n}.hlo"), hardware)
            for n, source in enumerate([*given, *filter(None, [profile])])
        ]
        return questions.calibrate(paths, str(hardware) if hardware else None, collective)


@working_if_watched("Writing the files")
def report(answer: "Answer | pd.DataFrame", folder: PathLike) -> list[Path]:
    """Write what `--out` does for an answer, or a sweep's or a plan's frame, and list the files."""
    from hlosim.reports.answers import write_answer

    found = getattr(answer, "answer", answer)  # as an `AnswerFrame` has
    if not isinstance(found, Answer):
        raise SettingError(
            f"this {type(answer).__name__} is not an answer. Give what one of hlosim's functions "
            "returned: of a sweep or a plan, the frame itself, and not a copy or a part of it."
        )
    return write_answer(found, as_path(folder))


def evaluate(module: Module, arguments: Sequence[Sequence[Any]]) -> list[Any]:
    """Run a module in NumPy, from `arguments[device][parameter]` to each device's result.

    A device's number is `replica * partitions + partition`. A tuple is a Python tuple.
    """
    from hlosim.hlo.evaluator import interpreter

    return interpreter.evaluate(_checked(module), arguments)


def indexed_array(module: Module, print_constants: bool = False) -> str:
    """Write the root as an expression of look-ups, like `(scalar-indexed %table %ids 0->[0])`."""
    from hlosim.hlo.analysis.indexed_arrays import node_text
    from hlosim.hlo.analysis.table_lookups import describe

    entry = _checked(module).entry
    return node_text(describe(entry)[entry.root], print_constants)


def collective_seconds(
    hardware: PathLike,
    kind: str,
    size_bytes: float | str,
    groups: Iterable[Sequence[int]] | None = None,
) -> float:
    """Give the time of one collective on idle hardware, with all its groups running at once.

    `size_bytes` is the larger of one device's input and output. `groups` lists devices, or for a
    permute (source, target) pairs; None is one group of all devices, or a ring of them.
    """
    from hlosim.sim.network import standalone

    return standalone.collective_seconds(load_hardware(str(hardware)), kind, size_bytes, groups)


def _file_of(source: Source, spare: Path, hardware: PathLike | None) -> Path:
    """Give a file's own path, or else save the source's module as `spare` and give that."""
    if isinstance(source, str | os.PathLike) and not scenario_file(source):
        return as_path(source)
    question = Question.of(source, {})
    if question.scenario.hardware and not hardware:
        raise SettingError(
            "a calibration takes only the module from a scenario. Also give the hardware to "
            'start from, such as hardware="h100:1x8".'
        )
    spare.write_bytes(str(question.loaded()).encode(errors="replace"))
    return spare


def _search(
    title: str,
    study: Callable[[Question, "Batch"], Found],
    source: Source,
    options: Mapping[str, Any],
    resume: PathLike | None,
) -> Found:
    """Run a study of many simulations, on the workers that the options ask for."""
    from hlosim.scenarios.running.batches import Batch

    batch = Batch.of(options, as_path(resume) if resume else None)
    with working_if_watched(title):
        return study(Question.of(source, options), batch)


def _checked(module: object) -> Module:
    if is_jax_stage(module):
        return module_of_stage(module)
    if not isinstance(module, Module):
        raise SettingError(
            "expected a module. Get one from hlosim.load(path) or hlosim.parse(text)."
        )
    return module
