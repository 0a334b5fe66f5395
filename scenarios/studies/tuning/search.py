"""The search over compiler flags. It chooses what to compile, and a callback compiles it.

Each step depends only on the measurements so far, never on the order in which they arrived.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hlosim.scenarios.compilers.flags import FlagSet, Knob
from hlosim.schedules.flags import FlagValue

NO_GAIN = 0.001
"""A flag that saves less than this share of a step is treated as having no effect."""
CLEAR_GAIN = 0.01
"""The share that a distrusted flag must save. A flag that saves it is not retested in pruning."""

_HARM = 0.05
# An exploration bonus: a saving credited to a choice, which shrinks each time it is tried.
_TIME_BONUS, _MEMORY_BONUS = 0.04, 0.25
_REMOVAL_BONUS = np.array([_TIME_BONUS / 2, 0])
_PARENTS = 3
_RIDGE = 0.05
_SHARED_WORDS = re.compile(r"^xla_gpu_(enable_)?|_combine_\w+")


@dataclass(frozen=True, eq=False)
class Choice:
    """One setting of one knob."""

    knob: Knob
    label: str
    flags: FlagSet
    dropped: tuple[str, ...] = ()
    """The flags that have been taken out of it."""

    @property
    def text(self) -> str:
        names = ", ".join(_SHARED_WORDS.sub("", name) for name in self.dropped)
        return f"{self.label} (without {names})" if names else self.label

    def without(self, name: str) -> "Choice":
        if name not in self.flags:
            return self
        flags = {key: value for key, value in self.flags.items() if key != name}
        return replace(self, flags=flags, dropped=(*self.dropped, name))

    def excludes(self, other: "Choice") -> bool:
        return self.knob is other.knob or any(
            other.flags.get(name, value) != value for name, value in self.flags.items()
        )


@dataclass(frozen=True)
class Combination:
    """The choices of one compile. Two with the same flags are equal."""

    choices: tuple[Choice, ...] = ()

    @property
    def flags(self) -> dict[str, FlagValue]:
        return dict(sorted(item for choice in self.choices for item in choice.flags.items()))

    @property
    def label(self) -> str:
        return " + ".join(choice.text for choice in self.choices) or "your own flags"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Combination) and self.flags == other.flags

    def __hash__(self) -> int:
        return hash(tuple(self.flags.items()))

    def plus(self, *choices: Choice) -> "Combination":
        """Add choices, each in the place of any that it excludes."""
        chosen = self.choices
        for choice in choices:
            chosen = (*(each for each in chosen if not each.excludes(choice)), choice)
        return Combination(chosen)

    def minus(self, choice: Choice) -> "Combination":
        return Combination(tuple(each for each in self.choices if each is not choice))

    def minus_flag(self, name: str) -> "Combination":
        left = (choice.without(name) for choice in self.choices)
        return Combination(tuple(choice for choice in left if choice.flags))


@dataclass(frozen=True)
class Measure:
    """What the search needs to know of a compile that succeeded."""

    step_seconds: float
    peak_memory_bytes: float


Compile = Callable[[list[Combination]], Sequence[Measure | None]]
"""It compiles and simulates several combinations at once. None stands for a failure."""


class Search:
    """A search of one compiler's flags, which never compiles more than `compiles` times.

    It screens each knob alone, hill-climbs over combinations, prunes the flags that have no effect,
    and last tries the distrusted flags, whose simulated gains are unreliable.
    """

    def __init__(
        self,
        choices: Sequence[Choice],
        compile_each: Compile,
        compiles: int,
        baseline: Measure,
        memory_limits: Sequence[float],
        splits_choices: bool,
    ) -> None:
        """`memory_limits` come in order of preference, which outweighs any gain in time.

        With `splits_choices`, the flags of one choice do not depend on each other.
        """
        self.best = self.best_trusted = Combination()
        self.measures: dict[Combination, Measure | None] = {self.best: baseline}
        self.passed_over: list[Choice] = []
        """The distrusted choices that gained, but too little to be believed."""
        self._trusted = [choice for choice in choices if not choice.knob.is_distrusted]
        self._distrusted = [choice for choice in choices if choice.knob.is_distrusted]
        self._compile_each, self._compiles, self._left = compile_each, compiles, compiles
        self._memory_limits, self._splits_choices = memory_limits, splits_choices
        self._needed: set[frozenset[str]] = set()

    def run(self) -> None:
        last_trials = self._distrusted[: self._compiles // 8]
        self._left -= len(last_trials)
        self._screen()
        self._climb()
        self._prune()
        self.best_trusted = self.best
        self._left += len(last_trials)
        for choice in self._distrusted:
            self._try([trial := self.best.plus(choice)])
            new, old = self.measures.get(trial), self.measures[self.best]
            if self.gains(new, old, CLEAR_GAIN):
                self.best = trial
            elif self.gains(new, old):
                self.passed_over.append(choice)
        if self.best != self.best_trusted:
            self._prune()

    @property
    def unproven_flags(self) -> list[str]:
        """The best combination's flags that pruning had no compile left to test."""
        return [
            name
            for choice in self.best.choices
            for name in choice.flags
            if frozenset([name] if self._splits_choices else choice.flags) not in self._needed
        ]

    def gains(self, new: Measure | None, old: Measure | None, share: float = NO_GAIN) -> bool:
        """Say whether `new` fits better than `old`, or fits as well and saves this share."""
        if new is None or old is None:
            return new is not None
        tier, cost = self._rank(old)
        return self._rank(new) < (tier, cost * (1 - share))

    def _rank(self, measure: Measure) -> tuple[int, float]:
        """Order by the limit that is met, and then by time or, if none is, by memory."""
        for tier, limit in enumerate(self._memory_limits):
            if measure.peak_memory_bytes <= limit:
                return tier, measure.step_seconds
        return len(self._memory_limits), measure.peak_memory_bytes

    def _compiled(self) -> dict[Combination, Measure]:
        return {combination: measure for combination, measure in self.measures.items() if measure}

    def _ranked(self) -> list[Combination]:
        compiled = self._compiled()
        return sorted(compiled, key=lambda combination: self._rank(compiled[combination]))

    def _untried(self, combinations: Iterable[Combination]) -> list[Combination]:
        return [each for each in dict.fromkeys(combinations) if each not in self.measures]

    def _try(self, combinations: Iterable[Combination]) -> None:
        if new := self._untried(combinations)[: self._left]:
            self._left -= len(new)
            self.measures.update(zip(new, self._compile_each(new), strict=True))

    def _update_best(self) -> None:
        """Of the combinations that tie for best, take the one with the fewest flags."""
        ranked = self._ranked()
        leader = self.measures[ranked[0]]
        equals = [each for each in ranked if not self.gains(leader, self.measures[each])]
        self.best = min(equals, key=lambda combination: len(combination.flags))

    def _open_choices(self) -> list[Choice]:
        """List the choices not known to fail. Those that save memory come first, if it is short."""
        compiled = self._compiled()
        worked = {choice for combination in compiled for choice in combination.choices}
        suspects = [set(each.choices) - worked for each in self.measures if each not in compiled]
        choices = [each for each in self._trusted if {each} not in suspects]
        is_short = any(self._rank(measure)[0] for measure in compiled.values())
        for_memory = [each for each in choices if each.knob.is_for_memory and is_short]
        return [*for_memory, *(each for each in choices if not each.knob.is_for_memory)]

    def _first_choices(self) -> list[Choice]:
        firsts: dict[str, Choice] = {}
        for choice in self._open_choices():
            firsts.setdefault(choice.knob.name, choice)
        return list(firsts.values())

    def _screen(self) -> None:
        alone = [Combination((choice,)) for choice in self._first_choices()]
        self._try(alone[: (self._left + 1) // 2])
        self._update_best()

    def _climb(self) -> None:
        width = max(2, self._compiles // 7)
        trials = self._untried(self._seeds()) or self._promising()
        while trials and (spare := self._left - self._kept_for_pruning()) > 0:
            self._try(trials[: min(width, spare)])
            self._update_best()
            trials = self._promising()

    def _seeds(self) -> list[Combination]:
        """Combine the choices that gained alone, then add the harmless ones, which may interact."""
        baseline, winners, harmless = self.measures[Combination()], [], []
        for choice in reversed(self._first_choices()):  # so that the more promising one prevails
            alone = self.measures.get(Combination((choice,)))
            if self.gains(alone, baseline):
                winners.append(choice)
            elif not choice.knob.is_for_memory and not (
                alone and self.gains(baseline, alone, _HARM)
            ):
                harmless.append(choice)
        return [Combination().plus(*winners), Combination().plus(*harmless, *winners)]

    def _promising(self) -> list[Combination]:
        """List the best combinations' neighbours that might beat them, one for each knob."""
        compiled, choices, leaders = self._compiled(), self._open_choices(), self._ranked()
        effects, bonuses = (
            self._effects(),
            {each: self._exploration_bonus(each) for each in choices},
        )
        guesses: list[tuple[tuple[int, float], str, Combination]] = []
        for parent in leaders[:_PARENTS]:
            known = np.array([compiled[parent].step_seconds, compiled[parent].peak_memory_bytes])
            before = sum(effects[each] for each in parent.choices)
            for choice in choices:
                is_in = choice in parent.choices
                child = parent.minus(choice) if is_in else parent.plus(choice)
                change = sum(effects[each] for each in child.choices) - before
                guess = known * np.exp(change - (_REMOVAL_BONUS if is_in else bonuses[choice]))
                # Rounded, so that the catalogue's order and not the last bit breaks a tie.
                guesses.append((self._rank(Measure(*guess.round(9))), choice.knob.name, child))
        tier, cost = self._rank(compiled[leaders[0]])
        by_knob: dict[str, Combination] = {}
        for rank, knob, child in sorted(guesses, key=lambda each: each[0]):
            if rank < (tier, cost * (1 + _HARM)) and child not in self.measures:
                by_knob.setdefault(knob, child)
        return self._untried(by_knob.values())

    def _effects(self) -> dict[Choice, np.ndarray]:
        """Fit each choice's effect on log time and log memory, by ridge regression."""
        compiled, choices = self._compiled(), self._trusted
        uses = np.array([[c in each.choices for c in choices] for each in compiled], float)
        figures = np.array([[m.step_seconds, m.peak_memory_bytes] for m in compiled.values()])
        logs = np.log(np.maximum(figures, 1e-12))
        normal = uses.T @ uses + _RIDGE * np.eye(len(choices))
        fitted = dict(zip(choices, np.linalg.solve(normal, uses.T @ (logs - logs[0])), strict=True))
        # An untried choice is assumed to have half the effect of its knob's best choice.
        return {
            choice: fitted[choice]
            if self._uses(choice)
            else np.min([fitted[each] for each in choices if each.knob is choice.knob], axis=0) / 2
            for choice in choices
        }

    def _uses(self, choice: Choice) -> int:
        return sum(choice in combination.choices for combination in self.measures)

    def _exploration_bonus(self, choice: Choice) -> np.ndarray:
        bonus = (0, _MEMORY_BONUS) if choice.knob.is_for_memory else (_TIME_BONUS, 0)
        return np.array([each / (1 + self._uses(choice)) for each in bonus])

    def _removals(self) -> Iterator[tuple[frozenset[str], Combination]]:
        """Yield each choice's flags, then each single flag, with the current best minus them."""
        for choice in reversed(self.best.choices):
            yield frozenset(choice.flags), self.best.minus(choice)
        for choice in self.best.choices if self._splits_choices else ():
            for name in choice.flags if len(choice.flags) > 1 else ():
                yield frozenset([name]), self.best.minus_flag(name)

    def _kept_for_pruning(self) -> int:
        return min(len(self._untried(trial for _, trial in self._removals())), self._compiles // 3)

    def _prune(self) -> None:
        # Each trial is compared with the best result seen, so that small losses cannot add up.
        to_match = self.measures[self.best]
        settled = {
            names
            for names, trial in self._removals()
            if trial in self.measures and self.gains(to_match, self.measures[trial], CLEAR_GAIN)
        }
        self._needed |= settled
        for names, trial in self._removals():
            self._try([] if names in settled else [trial])
            if names in settled or trial not in self.measures:
                continue
            if self.gains(to_match, self.measures[trial]):
                self._needed.add(names)
            else:
                self.best = trial
                if self.gains(self.measures[trial], to_match, 0):
                    to_match = self.measures[trial]
