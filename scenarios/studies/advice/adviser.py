"""Says which changes to a program or its flags would help, and how to make them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple, get_args

from hlosim.hlo.analysis.backends import backend_of
from hlosim.hlo.ir import ChipKind, Module
from hlosim.hlo.ops.async_forms import is_start
from hlosim.hlo.ops.collectives import as_collective, collectives_of
from hlosim.hlo.support.errors import HlosimError
from hlosim.scenarios.compilers.installed import compiler_version
from hlosim.scenarios.compilers.process import progress
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.jobs import Failure, Job
from hlosim.scenarios.studies.advice.recipes import recipes_for
from hlosim.scenarios.studies.advice.trials import Reason, Trials, judgement_of
from hlosim.schedules.scheduling import make_scheduler
from hlosim.sim.assumptions import default_hardware
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.result import Fit, Result
from hlosim.sim.verdicts import Judgement

_OWN_SCHEDULE = "Gains are taken from the compiler's order, and not from this run's schedule."
_VERIFIED = (
    "The real compiler finished this run and each suggestion, and hlosim simulated what it made. "
    "Gains do not add: hlosim tune searches combinations."
)
_ESTIMATED = "These figures are estimates."
_FINISHED = (
    "This module is finished and cannot be compiled again, so no flag was tried. For advice on "
    "flags, bring the dump from just after partitioning: add --xla_dump_hlo_pass_re=spmd to "
    "XLA_FLAGS, and take the file that has after_spmd-partition in its name."
)
_NO_OVERLAP = (
    "No collective in this dump overlaps anything, so check that the latency-hiding scheduler was "
    "on. An A100 needs --xla_gpu_enable_latency_hiding_scheduler=true in XLA_FLAGS."
)
_OWN_FLAGS = "Each gain is on top of this run's flags, so keep those when you add to them."
_UNTESTED = (
    "No libtpu has checked these flags' names, which vary by release. One that it does not know "
    "ends the process, so try them on a short job."
)
_GIVEN = "Given and measured times do not pass to the instructions that a what-if makes."


@dataclass(frozen=True)
class Suggestion:
    """A change that helps, or that may, with its gain and the way to get it."""

    what_if: str
    """The options that, added to the same `hlosim run`, simulate the change."""
    seconds_saved: float
    bytes_added: int
    fit: Fit
    how: str
    verified: bool = False
    """Whether the real compiler finished both the baseline and the change."""
    title: str = ""
    caution: str = ""
    judgement: Judgement | None = None

    def to_dict(self) -> dict[str, Any]:
        content = {key: value for key, value in vars(self).items() if key != "judgement"}
        return content | (self.judgement.to_dict() if self.judgement else {})


@dataclass(frozen=True)
class SetAside:
    """A change that is not suggested, and why."""

    what_if: str
    title: str
    reason: Reason


@dataclass(frozen=True)
class Advice:
    """The changes that were considered for a run, and what came of them."""

    suggestions: list[Suggestion]
    """The suggestions are in order: those that fit first, and then by the time saved."""
    set_aside: list[SetAside]
    notes: list[str]
    baseline_step_seconds: float = 0.0
    """The step that the gains are taken from."""
    unsure: list[Suggestion] = field(default_factory=list)
    """The changes that are too close to call, in the same order. Only a timed run can tell."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "baseline_step_seconds": self.baseline_step_seconds,
            "suggestions": [suggestion.to_dict() for suggestion in self.suggestions],
            "unsure": [suggestion.to_dict() for suggestion in self.unsure],
            **{
                reason: [each.what_if for each in self.set_aside if each.reason == reason]
                for reason in get_args(Reason)
            },
            "notes": list(self.notes),
        }


class AdvisedRun(NamedTuple):
    """A run and its advice, with the module that the run simulated."""

    module: Module
    result: Result
    advice: Advice


def run_and_advise(module: Module, job: Job, batch: Batch) -> AdvisedRun:
    """Simulate a job, and find what would improve it.

    If the real compiler checks the advice it finishes the run too, so that a report has one
    baseline.
    """
    module, asked = job.after_passes(module)
    hardware = job.hardware or default_hardware(module, [])
    job, notes = asked, []
    scheduler = make_scheduler(asked.options.schedule, module, asked.options.max_prefetch)
    if has_own_schedule := scheduler.name not in ("compiler", "dumped"):
        job = replace(job, options=replace(job.options, schedule="compiler"))
        notes.append(_OWN_SCHEDULE)

    run = None
    if job.options.compiler is None and not module.is_scheduled and compiler_version(hardware):
        notice = "The real compiler will check the advice. To skip that: --compiler estimate"
        progress.info(notice, extra={"is_notice": True})
        compiling = replace(job, options=replace(job.options, compiler="xla"))
        try:
            run, job = _run(module, compiling), compiling
        except HlosimError as error:
            notes.append(f"The real compiler could not check this advice: {error}")
    simulated, baseline = run or _run(module, job)
    advice = _advice(Trials(module, job, baseline, batch), hardware, asked)
    simulated, result = _run(module, asked) if has_own_schedule else (simulated, baseline)
    return AdvisedRun(simulated, result, replace(advice, notes=[*notes, *advice.notes]))


def _run(module: Module, job: Job) -> tuple[Module, Result]:
    module, job = job.after_compiler(module)
    return module, job.run(module)


def _advice(trials: Trials, hardware: Hardware, asked: Job) -> Advice:
    baseline, kind = trials.baseline, hardware.chip.kind
    is_real = baseline.compiler == "xla"
    recipes = recipes_for(trials.module, hardware, baseline)
    outcomes = trials.verified(recipes) if is_real else trials.estimated(recipes)
    baseline_options = [
        f"--{name} {getattr(trials.job.options, name)}"
        for name in ("schedule", "compiler")
        if getattr(trials.job.options, name) != getattr(asked.options, name)
    ]
    suggestions, unsure, set_aside, failures = list[Suggestion](), list[Suggestion](), [], []
    for recipe, outcome in zip(recipes, outcomes, strict=True):
        options = recipe.spelled_for(baseline.compiler_version).options
        what_if = " ".join((*baseline_options, options))
        if isinstance(outcome, Failure):
            failures.append(f"{options} failed: {outcome.message}")
            continue
        result, reason = outcome
        if reason:
            set_aside.append(SetAside(what_if, recipe.title, reason))
        if result and reason != "no_gain":
            suggestion = Suggestion(
                what_if,
                seconds_saved=baseline.step_seconds - result.step_seconds,
                bytes_added=result.peak_memory_bytes - baseline.peak_memory_bytes,
                fit=result.fit,
                how=recipe.spelled_for(compiler_version(hardware)).how(kind),
                verified=result.compiler == "xla",
                title=recipe.title,
                caution=recipe.caution,
                judgement=judgement_of(result, baseline, recipe.is_distrusted),
            )
            (unsure if reason else suggestions).append(suggestion)
    for listed in (suggestions, unsure):
        listed.sort(key=lambda x: (x.fit == "does not fit", -x.seconds_saved, x.bytes_added))
    notes = [*_caveats(trials, kind, suggestions), *failures]
    return Advice(suggestions, set_aside, notes, baseline.step_seconds, unsure)


def _caveats(trials: Trials, kind: ChipKind, suggestions: list[Suggestion]) -> Iterator[str]:
    module, options, baseline = trials.module, trials.job.options, trials.baseline
    if baseline.compiler == "xla":
        yield _VERIFIED
    elif baseline.compiler == "estimate":
        yield f"{_ESTIMATED} With hlosim[{kind}] installed, --compiler xla checks each."
    else:
        yield _FINISHED
        if backend_of(module) == "gpu" and _never_overlaps(module):
            yield _NO_OVERLAP
    if any("--flag" in suggestion.what_if for suggestion in suggestions):
        if baseline.flags:
            yield _OWN_FLAGS
        if kind == "tpu" and baseline.compiler != "xla":
            yield _UNTESTED
    if suggestions and (options.overrides.costs or options.measured_seconds):
        yield _GIVEN


def _never_overlaps(module: Module) -> bool:
    """Say whether there are collectives, and nothing runs between any one's start and done."""
    return any(collectives_of(module)) and not any(
        is_start(first) and as_collective(first) and first not in second.operands
        for computation in module.computations
        for first, second in pairwise(computation.instructions)
    )
