"""Simulates the what-ifs that apply to a program, and ranks them."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from hlosim.hlo.errors import HlosimError
from hlosim.hlo.ir import Module
from hlosim.hlo.passes import make_pass, run_passes
from hlosim.hlo.passes.all_gather_cse import AllGatherCse
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.passes.regather import Regather
from hlosim.scenarios import recipes
from hlosim.scenarios.batches import Batch
from hlosim.scenarios.jobs import Failure, Job, Parcel, module_of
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
_ESTIMATE_CAVEAT = "The backend has yet to run on this module, and may do some of these by itself."


@dataclass(frozen=True)
class Suggestion:
    what_if: str
    """As hlosim's command line takes it."""
    seconds_saved: float
    bytes_added: int
    fit: Fit
    how: str


@dataclass(frozen=True)
class Advice:
    suggestions: list[Suggestion]
    """Those that fit first, and then by the time saved."""
    no_gain: list[str]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def advise(parcel: Parcel, job: Job, baseline: Result, batch: Batch) -> Advice:
    module = run_passes(module_of(parcel.program), job.passes)
    chip = (job.hardware or default_hardware(module, [])).chip.kind
    passes = [each for each in _what_ifs(module, chip) if _changes(each, module)]
    tries = {
        f"--pass {each.text}": (replace(job, passes=(each,)), recipes.recipe(each, chip))
        for each in passes
    }
    if baseline.schedule != "latency-hiding":
        reordered = Job((), job.hardware, replace(job.options, schedule="latency-hiding"))
        tries["--schedule latency-hiding"] = reordered, recipes.SCHEDULER_FLAGS[chip]
    shared = Parcel(module)
    try:
        outcomes = batch.run([(shared, each) for each, _ in tries.values()], [])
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
    notes += [_THRESHOLD_CAVEAT] * (merges and not is_before_cse)
    notes += [_ESTIMATE_CAVEAT] * (bool(suggestions) and not module.is_scheduled)
    return Advice(suggestions, no_gain, notes)


def _what_ifs(module: Module, chip: recipes.Chip) -> Iterator[Pass]:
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


def _changes(what_if: Pass, module: Module) -> bool:
    return what_if.apply(module.clone())
