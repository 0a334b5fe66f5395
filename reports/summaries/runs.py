"""A run with what was asked about it: its budget, and advice."""

from dataclasses import dataclass, replace
from typing import Any

from hlosim.reports.summaries.advice import with_advice
from hlosim.reports.summaries.summary import Summary, summarise_run
from hlosim.scenarios.studies.advice import Advice
from hlosim.sim.result import Result


@dataclass(frozen=True)
class RunReport:
    """The result of a run, with the budgets that it exceeds and any advice."""

    result: Result
    over_budget: list[str]
    advice: Advice | None = None

    def summary(self, in_full: bool = False) -> Summary:
        summary = with_advice(summarise_run(self.result, in_full), self.advice)
        return replace(summary, verdict=[*self.over_budget, *summary.verdict])

    def to_dict(self) -> dict[str, Any]:
        """Give the object that `hlosim run --json` prints."""
        content = self.result.to_dict()
        content |= {"over_budget": self.over_budget} if self.over_budget else {}
        return content | ({"advice": self.advice.to_dict()} if self.advice else {})
