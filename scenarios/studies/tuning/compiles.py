"""The compiles of one search, and the profile that the last of them is given."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path

from hlosim.hlo.ir import Module
from hlosim.hlo.support.errors import HlosimError, SettingError
from hlosim.hlo.support.writing import write_atomically
from hlosim.scenarios.compilers.process import progress
from hlosim.scenarios.compilers.profiles import pgle_profile
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.jobs import Failure, Job
from hlosim.scenarios.running.workers import Outcome, Task
from hlosim.scenarios.studies.tuning.checks import objection
from hlosim.scenarios.studies.tuning.search import Combination
from hlosim.schedules.flags import FlagValue
from hlosim.sim.result import Result


@dataclass(frozen=True)
class _ProfiledResult(Result):
    """A result with the profile of its finished module, which only its worker has seen."""

    profile: str = field(default="", repr=False, compare=False)


class _ProfiledJob(Job):
    """A job that brings back its profile too, so that having one costs no compile."""

    def run(self, module: Module) -> Result:
        finished, job = self.after_compiler(module)
        result = Job.run(job, finished)  # which may still be this job
        # The job's own compile numbers its kernels otherwise, and would give them the wrong times.
        profile = pgle_profile(result, finished, with_kernels=False)
        return _ProfiledResult(**vars(result), profile=profile)


@dataclass
class Compiles:
    """The outcomes of one task under several combinations of flags. The first has none."""

    task: Task
    batch: Batch
    is_gpu: bool
    most: int
    recapture: Callable[[Mapping[str, FlagValue]], Task] | None = None
    """Compiles the user's own function under more flags, if the module came from one."""
    captured: set[Combination] = field(default_factory=set)
    outcomes: dict[Combination, Outcome] = field(default_factory=dict)
    resumed: int = 0

    def run(self, combinations: Sequence[Combination]) -> list[Outcome]:
        self._log_start(len(combinations))
        outcomes = self.batch.attempt(list(map(self._task, combinations)), [])
        # A result that was read back from an earlier search has no profile.
        self.resumed += sum(type(each) is Result for each in outcomes)
        for combination, outcome in zip(combinations, outcomes, strict=True):
            self.outcomes[combination] = self._checked(outcome)
        return [self.outcomes[each] for each in combinations]

    def run_as_the_job(self, combination: Combination) -> Outcome:
        """Give a combination's outcome from a plain capture, if there is a function to capture.

        A module that goes back into the compiler can come out a few percent faster or slower.
        """
        if not self.recapture:
            return self.outcomes.get(combination) or self.run([combination])[0]
        if combination not in self.captured:
            self.captured.add(combination)
            try:
                (outcome,) = self.batch.attempt([self._task(combination)], [])
            except HlosimError as error:
                outcome = Failure(str(error))
            if not combination.flags and isinstance(outcome, Failure):
                raise HlosimError(outcome.message)
            self.outcomes[combination] = self._checked(outcome) if combination.flags else outcome
        return self.outcomes[combination]

    def keep_profile(self, combination: Combination, folder: Path) -> Path | None:
        """Write the profile of a simulated point, under a name that no other profile can take."""
        outcome = self.outcomes[combination]
        if not isinstance(outcome, _ProfiledResult):  # it was resumed, so its module is cached
            (outcome,) = replace(self.batch, journal=None).attempt([self._task(combination)], [])
        if not isinstance(outcome, _ProfiledResult) or not outcome.profile:
            return None
        content = outcome.profile.encode(errors="replace")
        stem = f"profile-{hashlib.sha256(content).hexdigest()[:12]}"
        paths = (folder.resolve() / f"{stem}{f'-{n}' if n > 1 else ''}.pbtxt" for n in count(1))
        # A file of that name with other content is one that the user has edited.
        path = next(path for path in paths if not os.path.lexists(path) or _holds(path, content))
        try:
            write_atomically({path: content})
        except OSError as error:
            raise SettingError(
                f"cannot write {path}: {error.strerror}. Give --out a folder that you can write to."
            ) from None
        return path

    def _log_start(self, starting: int) -> None:
        first = len(self.outcomes) + 1
        which = f"{first} to {first + starting - 1}" if starting > 1 else first
        times = [done.step_seconds for done in self.outcomes.values() if isinstance(done, Result)]
        gain = 1 - min(times) / times[0] if any(times[:1]) else 0
        so_far = f" The fastest so far takes {gain:.1%} less time." if gain else ""
        progress.info("Compiling %s of at most %s.%s", which, self.most, so_far)

    def _task(self, combination: Combination) -> Task:
        is_captured = combination in self.captured
        shared, job = (
            self.recapture(combination.flags) if self.recapture and is_captured else self.task
        )
        options = replace(job.options, flags={**job.options.flags, **combination.flags})
        return shared, _ProfiledJob(**vars(replace(job, options=options)))

    def _checked(self, outcome: Outcome) -> Outcome:
        baseline = self.outcomes.get(Combination())
        if not isinstance(outcome, Result) or not isinstance(baseline, Result):
            return outcome
        if reason := objection(outcome, baseline, self.is_gpu):
            return Failure(f"its gain is not believed, since {reason}.")
        return outcome


def _holds(path: Path, content: bytes) -> bool:
    return path.is_file() and not path.is_symlink() and path.read_bytes() == content
