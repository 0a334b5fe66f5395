"""The answer of `run`, `advise` and `simulate`."""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

from hlosim.hlo.ir import Module
from hlosim.sim.result import Result

if TYPE_CHECKING:
    from hlosim.reports.summaries.runs import RunReport
    from hlosim.scenarios.studies.advice.adviser import Advice, Suggestion


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Run(Result):
    """A result, with the module that was simulated, the budgets that it exceeds and any advice."""

    program: Module | None
    """It names the kernels of `profile.pbtxt`. A pickled run leaves it behind, to stay small."""
    over_budget: list[str] = field(default_factory=list)
    advice: "Advice | None" = None

    @classmethod
    def of(
        cls, result: Result, program: Module, over_budget: list[str], advice: "Advice | None"
    ) -> "Run":
        return cls(**_figures(result), program=program, over_budget=over_budget, advice=advice)

    @property
    def suggestions(self) -> "list[Suggestion]":
        """The changes that `advise` found to help, the best first."""
        return self.advice.suggestions if self.advice else []

    @property
    def report(self) -> "RunReport":
        from hlosim.reports.summaries.runs import RunReport

        return RunReport(Result(**_figures(self)), self.over_budget, self.advice)

    def to_dict(self) -> dict[str, Any]:
        """Give the object that `hlosim run --json` prints."""
        return self.report.to_dict()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"program": None}

    def __eq__(self, other: object) -> bool:
        """A run equals any result with the same figures, such as one that was stored."""
        return isinstance(other, Result) and Result(**_figures(self)) == Result(**_figures(other))


def _figures(result: Result) -> dict[str, Any]:
    return {each.name: getattr(result, each.name) for each in fields(Result)}
