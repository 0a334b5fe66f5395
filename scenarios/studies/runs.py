"""One simulation of a scenario, with or without advice, and its answer."""

from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from hlosim.hlo.ir import Module
from hlosim.scenarios.running.runs import task_of
from hlosim.scenarios.settings.budgets import Limits
from hlosim.scenarios.settings.captures import before_backend
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.workloads.loading import Workloads
from hlosim.scenarios.workloads.tokens import with_tokens
from hlosim.sim.result import Result

if TYPE_CHECKING:
    from hlosim.scenarios.running.batches import Batch
    from hlosim.scenarios.studies.advice.adviser import Advice, Suggestion


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Run(Result):
    """A result, with the module that was simulated, the budgets that it exceeds and any advice."""

    program: Module | None
    """It names the kernels of `profile.pbtxt`. A pickled run leaves it behind, to stay small."""
    over_budget: list[str] = field(default_factory=list)
    advice: "Advice | None" = None
    notes: list[str] = field(default_factory=list)
    """What was asked for and had no effect."""

    @property
    def suggestions(self) -> "list[Suggestion]":
        """The changes that `advise` found to help, the best first."""
        return self.advice.suggestions if self.advice else []

    def to_dict(self) -> dict[str, Any]:
        """Give the object that `hlosim run --json` prints."""
        content = super().to_dict()
        content |= {"over_budget": self.over_budget} if self.over_budget else {}
        content |= {"notes": self.notes} if self.notes else {}
        return content | ({"advice": self.advice.to_dict()} if self.advice else {})

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"program": None}

    def __eq__(self, other: object) -> bool:
        """A run equals any result with the same figures, such as one that was stored."""
        return isinstance(other, Result) and Result(**_figures(self)) == Result(**_figures(other))


def run_scenario(scenario: Scenario, module: Module | None, advice_batch: "Batch | None") -> Run:
    """Simulate one step. Given a batch to try changes in, also find advice."""
    if advice_batch:  # flags and edits act before the backend
        scenario = before_backend(scenario)
    shared, job = task_of(scenario, Workloads(module))
    if advice_batch:
        from hlosim.scenarios.studies.advice.adviser import run_and_advise

        module, result, advice = run_and_advise(shared.module, job, advice_batch)
        advice = _within_budget(advice, result, scenario.settings.budget.limits())
    else:
        module, job = job.after_compiler(shared.module)
        result, advice = job.run(module), None
    result = with_tokens(result, scenario)
    exceeded = scenario.settings.budget.exceeded_by(result)
    return Run(**_figures(result), program=module, over_budget=exceeded, advice=advice)


def _within_budget(advice: "Advice", result: Result, limits: Limits) -> "Advice":
    """Leave out each suggestion that takes a figure over its limit, or further over."""
    spare_bytes = max(limits.peak_memory_bytes - result.peak_memory_bytes, 0)
    spare_seconds = max(limits.step_seconds - advice.baseline_step_seconds, 0)
    kept, notes = [], []
    for suggestion in advice.suggestions:
        if suggestion.bytes_added <= spare_bytes and -suggestion.seconds_saved <= spare_seconds:
            kept.append(suggestion)
        else:
            notes.append(f"Left out, as it is over the budget: {suggestion.what_if}.")
    return replace(advice, suggestions=kept, notes=[*advice.notes, *notes])


def _figures(result: Result) -> dict[str, Any]:
    return {figure.name: getattr(result, figure.name) for figure in fields(Result)}
