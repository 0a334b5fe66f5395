"""Simulates the what-ifs that apply to a program, and ranks them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from hlosim.hlo.analysis.backends import backend_of
from hlosim.hlo.async_forms import is_start
from hlosim.hlo.collectives import as_collective
from hlosim.hlo.errors import HlosimError
from hlosim.hlo.ir import Module
from hlosim.hlo.passes import make_pass
from hlosim.hlo.passes.all_gather_cse import AllGatherCse
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.passes.regather import Regather
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.jobs import Failure, Job
from hlosim.scenarios.running.workers import Task
from hlosim.scenarios.studies import recipes
from hlosim.scenarios.workloads.programs import SharedProgram, module_of
from hlosim.sim.assumptions import default_hardware
from hlosim.sim.result import Fit, Result

# Less of the step, or of the peak, is not worth a recompile.
_LEAST_TIME_GAIN = 0.005
_LEAST_MEMORY_GAIN = 0.05
_BEFORE_CSE = ("before_schedule-aware", "before_schedule_aware", "before-cse", "before_cse")
_THRESHOLD_CAVEAT = (
    "The threshold will not carry over from a dump of this stage. For one that does, use "
    "--xla_dump_hlo_pass_re=schedule-aware, or the before-cse module of hlosim capture."
)
_FINISHED_CAVEAT = (
    "The backend has rewritten this module, so most what-ifs find nothing in it. Try a dump from "
    "before the backend: --xla_dump_hlo_pass_re=spmd."
)
_GIVEN_CAVEAT = "Given and measured times do not pass to the instructions that a what-if makes."
_ESTIMATE_CAVEAT = "The backend has yet to run on this module, and may do some of these by itself."


@dataclass(frozen=True)
class Suggestion:
    """A what-if that helps, with its gain and the way to get it from the real compiler."""

    what_if: str
    """The change, written as hlosim's command line takes it."""
    seconds_saved: float
    bytes_added: int
    fit: Fit
    how: str


@dataclass(frozen=True)
class Advice:
    """The what-ifs that were simulated for a run, and what came of them."""

    suggestions: list[Suggestion]
    """The suggestions are in order: those that fit first, and then by the time saved."""
    no_gain: list[str]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def advise(shared: SharedProgram, job: Job, baseline: Result, batch: Batch) -> Advice:
    module, job = job.after_passes(module_of(shared.program))
    chip = (job.hardware or default_hardware(module, [])).chip.kind
    tries = dict(_tries(module, job, chip, baseline.schedule))
    try:
        outcomes = batch.run([task for task, _ in tries.values()], [])
    except HlosimError as error:  # the run itself is still worth having
        return Advice([], [], [f"No what-if could be simulated: {error}"])

    suggestions, no_gain, notes = [], [], []
    for (text, (_, how)), result in zip(tries.items(), outcomes, strict=True):
        if isinstance(result, Failure):
            notes.append(f"{text} failed: {result.message}")
            continue
        saved, added = (
            baseline.step_seconds - result.step_seconds,
            result.peak_memory_bytes - baseline.peak_memory_bytes,
        )
        if (
            saved > _LEAST_TIME_GAIN * baseline.step_seconds
            or -added > _LEAST_MEMORY_GAIN * baseline.peak_memory_bytes
        ):
            suggestions.append(Suggestion(text, saved, added, result.fit, how))
        else:
            no_gain.append(text)
    suggestions.sort(
        key=lambda each: (each.fit == "does not fit", -each.seconds_saved, each.bytes_added)
    )
    merges = any(AllGatherCse.name in each.what_if for each in suggestions)
    is_before_cse = any(mark in Path(module.source).name for mark in _BEFORE_CSE)
    if merges and not is_before_cse:
        notes.append(_THRESHOLD_CAVEAT)
    if module.is_scheduled:
        notes.append(_FINISHED_CAVEAT)
    elif suggestions:
        notes.append(_ESTIMATE_CAVEAT)
    if suggestions and (job.options.overrides.costs or job.options.measured_seconds):
        notes.append(_GIVEN_CAVEAT)
    return Advice(suggestions, no_gain, notes)


def _what_ifs(module: Module, chip: recipes.ChipKind) -> Iterator[Pass]:
    rule = {"height_rule": "per-user"}  # that of the released compilers
    merging = make_pass(AllGatherCse.name, rule)
    thresholds = merging.turning_points(module)
    for threshold in sorted({thresholds[len(thresholds) // 2], thresholds[-1]}):
        yield make_pass(merging.name, rule | {"distance_threshold": max(threshold, 1)})
    bolder = rule | {"through_barriers": True}
    if (widest := make_pass(merging.name, bolder).turning_points(module)) != thresholds:
        yield make_pass(merging.name, bolder | {"distance_threshold": widest[-1]})
    yield Regather()
    yield make_pass("unroll", {"factor": 2})
    for name in ("dus-to-all-gather", "prefetch-gathers", "hoist-gathers"):
        yield make_pass(name, {})
    for factor in (1, 8):
        yield make_pass(
            "combine-collectives",
            {"threshold_bytes": factor * recipes.COMBINER_DEFAULT_BYTES[chip]},
        )


def _tries(
    module: Module, job: Job, chip: recipes.ChipKind, schedule: str
) -> Iterator[tuple[str, tuple[Task, str]]]:
    """Yield each what-if that changes something: its option, its task and how to get it."""
    shared = SharedProgram(module)
    for what_if in _what_ifs(module, chip):
        if what_if.apply(module.clone()):
            task = shared, replace(job, passes=(what_if,))
            yield f"--pass {what_if.text}", (task, recipes.recipe(what_if, chip))
    # Only the GPU compiler leaves its scheduler off, and only an order that blocks suggests that.
    if chip == "gpu" == backend_of(module) and schedule == "dumped" and not _overlaps(module):
        task = (
            shared,
            Job((), job.hardware, replace(job.options, schedule="latency-hiding")),
        )
        yield "--schedule latency-hiding", (task, recipes.SCHEDULER)


def _overlaps(module: Module) -> bool:
    """Say whether anything runs between some collective's start and its done."""
    return any(
        is_start(first) and as_collective(first) and first not in second.operands
        for computation in module.computations
        for first, second in pairwise(computation.instructions)
    )
