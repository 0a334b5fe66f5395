"""Runs many simulations, taking from a journal those that it already has."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from hlosim.hlo.support.errors import HlosimError
from hlosim.scenarios.running.jobs import Failure
from hlosim.scenarios.running.journal import Journal
from hlosim.scenarios.running.workers import Outcome, SchedulerLostError, Task, Workers

_counts = logging.getLogger("hlosim.simulations")
"""It logs how many simulations are `queued`, and each that is `completed`, for a progress bar."""


@dataclass
class Batch:
    """A way to run many simulations: the workers, and a journal to resume from."""

    workers: Workers = field(default_factory=Workers)
    journal: Journal | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any], folder: Path | None) -> Self:
        """Make the batch that a user's options ask for, which can resume from `folder`."""
        workers = Workers(options.get("jobs"), options.get("dask"))
        return cls(workers, Journal(folder) if folder else None)

    def run(self, tasks: Sequence[Task], notes: list[str]) -> list[Outcome]:
        """Give each task's outcome. It raises only if all fail, or the workers are out of reach."""
        outcomes = self.attempt(tasks, notes)
        failures = [outcome for outcome in outcomes if isinstance(outcome, Failure)]
        if failures and len(failures) == len(outcomes):
            raise HlosimError(failures[0].message)
        return outcomes

    def attempt(self, tasks: Sequence[Task], notes: list[str]) -> list[Outcome]:
        """Give each task's outcome, even if all are failures."""
        journal, tasks = self.journal, [(shared, job.self_contained()) for shared, job in tasks]
        keys = [job.key(shared) for shared, job in tasks] if journal else []
        outcomes: dict[int, Outcome] = {}
        if journal:
            outcomes.update(journal.claim(keys))
            notes += journal.notes(keys)
        # Tasks with the same module and passes run in a row, so that a worker can reuse that work.
        alike: dict[object, list[int]] = {}
        for number, (shared, job) in enumerate(tasks):
            alike.setdefault((shared, job.passes), []).extend(
                [] if number in outcomes else [number]
            )
        todo = [number for numbers in alike.values() for number in numbers]
        _counts.debug("%d simulations are queued.", len(todo), extra={"queued": len(todo)})
        try:
            for place, outcome in self.workers.run([tasks[number] for number in todo]):
                _counts.debug("A simulation is complete.", extra={"completed": 1})
                outcomes[todo[place]] = outcome
                if journal and not isinstance(outcome, Failure):
                    journal.add(keys[todo[place]], outcome)
        except SchedulerLostError as error:
            cure = (
                f"Finished points are kept in {journal.path}, so running again resumes."
                if journal
                else "With --out (in Python, resume=), running again would have resumed."
            )
            raise SchedulerLostError(f"{error} {cure}") from None
        return [outcomes[number] for number in range(len(tasks))]
