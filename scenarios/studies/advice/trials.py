"""Simulates each recipe against a baseline, and judges whether its gain is real.

A gain in time counts only if its verdict is `faster`. All recipes are estimated. If the baseline
used the real compiler, the best recipes are compiled too, and that result decides.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from hlosim.hlo.ir import Module
from hlosim.hlo.support.errors import HlosimError
from hlosim.scenarios.compilers.process import progress
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.jobs import Failure, Job
from hlosim.scenarios.running.workers import Outcome
from hlosim.scenarios.studies.advice.recipes import Recipe
from hlosim.scenarios.workloads.programs import SharedProgram
from hlosim.sim.result import Result
from hlosim.sim.verdicts import Judgement, judge

Reason = Literal["no_gain", "too_close_to_call", "untried"]


class Trial(NamedTuple):
    """What came of a recipe that did not fail."""

    result: Result | None
    reason: Reason | None
    """Why it is not suggested, if it is not."""


TrialOutcome = Trial | Failure


class Gain(NamedTuple):
    """The shares of the baseline's step time and peak memory that a change saves."""

    time: float
    memory: float

    @classmethod
    def of(cls, result: Result, baseline: Result) -> "Gain":
        seconds, peak = baseline.step_seconds, baseline.peak_memory_bytes
        return cls(
            (seconds - result.step_seconds) / (seconds or 1),
            (peak - result.peak_memory_bytes) / (peak or 1),
        )


WORTH_A_CHANGE = Gain(time=0.01, memory=0.05)
_CLEAR_MEMORY_GAIN = 0.35
"""The least share of the peak that counts as saved on the estimate's word."""

_MOST_COMPILES = 8
_FEWEST_COMPILES = 2
_INSTRUCTIONS_TO_COMPILE = 20_000


def judgement_of(result: Result, baseline: Result, is_distrusted: bool) -> Judgement:
    """Judge a recipe's speed. To the estimate, a distrusted flag is as good as not modelled."""
    is_unknown = is_distrusted and result.compiler != "xla"
    return judge(baseline, result, "unmodelled flag" if is_unknown else None)


def judged(outcome: Outcome, baseline: Result, is_distrusted: bool) -> TrialOutcome:
    """Accept a result that is surely faster, or that surely frees memory at a fair price."""
    if isinstance(outcome, Failure):
        return outcome
    gain, is_short_of_memory = Gain.of(outcome, baseline), baseline.fit != "fits"
    frees_memory = gain.memory > WORTH_A_CHANGE.memory and (is_short_of_memory or gain.time >= 0)
    if gain.time <= WORTH_A_CHANGE.time and not frees_memory:
        return Trial(outcome, "no_gain")
    if outcome.compiler != "xla":
        frees_memory = is_short_of_memory and gain.memory > _CLEAR_MEMORY_GAIN and not is_distrusted
    is_faster = judgement_of(outcome, baseline, is_distrusted).verdict == "faster"
    return Trial(outcome, None if is_faster or frees_memory else "too_close_to_call")


def compile_budget(module: Module) -> int:
    """Return how many recipes to compile. A compile's time grows with its module."""
    affordable = _INSTRUCTIONS_TO_COMPILE // sum(1 for _ in module.instructions())
    return min(max(affordable, _FEWEST_COMPILES), _MOST_COMPILES)


@dataclass(frozen=True)
class Trials:
    """A program, the job that gave its baseline, and the batch that tries changes to them."""

    module: Module
    job: Job
    baseline: Result
    batch: Batch

    def estimated(self, recipes: Sequence[Recipe]) -> list[TrialOutcome]:
        outcomes = self._run(each.added_to(self.job) for each in recipes)
        return [
            judged(outcome, self.baseline, recipe.is_distrusted)
            if _is_modelled(recipe, outcome, self.baseline)
            else Trial(None, "untried")
            for recipe, outcome in zip(recipes, outcomes, strict=True)
        ]

    def verified(self, recipes: Sequence[Recipe]) -> list[TrialOutcome]:
        gains = self._estimated_gains(recipes)
        chosen = _by_gain(recipes, gains)[: compile_budget(self.module)]
        if chosen:
            progress.info("Compiling %d of %d what-ifs.", len(chosen), len(recipes))
        version = self.baseline.compiler_version
        outcomes = self._run(recipes[n].spelled_for(version).added_to(self.job) for n in chosen)
        judgements: list[TrialOutcome] = [
            Trial(None, "untried" if number in gains else "no_gain")
            for number in range(len(recipes))
        ]
        for number, outcome in zip(chosen, outcomes, strict=True):
            judgements[number] = judged(outcome, self.baseline, recipes[number].is_distrusted)
        return judgements

    def _estimated_gains(self, recipes: Sequence[Recipe]) -> dict[int, float]:
        """Give the estimated gain, by index, of each recipe that the estimate does not rule out."""
        job = replace(self.job, options=replace(self.job.options, compiler="estimate"))
        baseline, *outcomes = self._run([job, *(each.added_to(job) for each in recipes)])
        gains = {}
        for number, (recipe, outcome) in enumerate(zip(recipes, outcomes, strict=True)):
            if (
                isinstance(baseline, Failure)
                or isinstance(outcome, Failure)
                or not _is_modelled(recipe, outcome, baseline)
            ):
                gains[number] = 0.0
                continue
            gain = Gain.of(outcome, baseline)
            wanted = gain.time if self.baseline.fit == "fits" else max(gain)
            is_slower = judgement_of(outcome, baseline, recipe.is_distrusted).verdict == "slower"
            if any(gain) and (wanted > 0 or not is_slower):
                gains[number] = wanted
        return gains

    def _run(self, jobs: Iterable[Job]) -> list[Outcome]:
        shared = SharedProgram(self.module)
        tasks = [(shared, job) for job in jobs]
        try:
            return self.batch.run(tasks, [])
        except HlosimError as error:  # the run itself is still worth having
            return [Failure(str(error))] * len(tasks)


def _is_modelled(recipe: Recipe, outcome: Outcome, baseline: Result) -> bool:
    """Say whether the estimate models the recipe's flags, or at least one had an effect."""
    if isinstance(outcome, Failure) or any(Gain.of(outcome, baseline)):
        return True
    return not recipe.flags.keys() & set(outcome.unmodelled_flags)


def _by_gain(recipes: Sequence[Recipe], gains: dict[int, float]) -> list[int]:
    """Order recipes by estimated gain, with every knob's best before any knob's second."""
    seen, places = Counter[str](), {}
    for number in sorted(gains, key=lambda number: -gains[number]):
        places[number] = seen[recipes[number].knob]
        seen[recipes[number].knob] += 1
    return sorted(places, key=lambda n: (gains[n] <= WORTH_A_CHANGE.time, places[n]))
