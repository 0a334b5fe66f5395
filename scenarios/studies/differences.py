"""What changed between two programs. Collectives are matched by structure, never by name."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import zip_longest
from typing import Any, Literal

from hlosim.hlo.analysis.source_lines import SourceLines
from hlosim.hlo.analysis.trip_counts import known_trip_counts
from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.ops.async_forms import chain_end, is_forced_synchronous, is_start
from hlosim.hlo.ops.collectives import Collective, collectives_in
from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.scenarios.running.runs import task_of
from hlosim.scenarios.settings.budgets import Budget
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.studies.labels import labels_of
from hlosim.scenarios.workloads.loading import Workloads
from hlosim.scenarios.workloads.tokens import with_tokens
from hlosim.sim.answers import Answer
from hlosim.sim.assumptions import choose_grid, default_hardware
from hlosim.sim.costs.model import traffic_of
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.traffic import Traffic
from hlosim.sim.result import RESULT_FORMAT, Result
from hlosim.sim.verdicts import Judgement, Verdict, judge

Alteration = Literal[
    "appeared",
    "went",
    "grew",
    "shrank",
    "became synchronous",
    "became asynchronous",
    "runs more often",
    "runs less often",
]


@dataclass(frozen=True)
class Alike:
    """The collectives of one kind and size among the same devices."""

    kind: str
    group_size: int
    bytes: int
    count: int
    synchronous: int | None
    """How many of them block. It is None before the backend, which decides that."""
    example: str
    source: str


@dataclass(frozen=True)
class Change:
    """The way in which one set of like collectives differs between two programs."""

    verdicts: list[Alteration]
    before: Alike | None
    after: Alike | None

    @property
    def moved_bytes(self) -> int:
        return max(each.bytes * each.count for each in (self.before, self.after) if each)


@dataclass(frozen=True, repr=False)
class Difference(Answer):
    """The results of two programs, and the changes from the first to the second."""

    names: tuple[str, str]
    before: Result
    after: Result
    changes: list[Change]
    notes: list[str]
    budget: Budget = field(default_factory=Budget)
    has_modules: bool = True
    """Whether both sides have one. A stored result has none, so no collectives are matched."""

    @property
    def over_budget(self) -> list[str]:
        """A sentence for each limit of the budget that B exceeds."""
        return self.budget.exceeded_by(self.after, self.before)

    @property
    def judgement(self) -> Judgement:
        return judge(self.before, self.after)

    @property
    def speedup(self) -> float:
        return self.judgement.speedup

    @property
    def speedup_range(self) -> tuple[float, float]:
        return self.judgement.speedup_range

    @property
    def verdict(self) -> Verdict:
        return self.judgement.verdict

    def __repr__(self) -> str:
        before, after = (
            f"{seconds_text(result.step_seconds)} and {bytes_text(result.peak_memory_bytes)}"
            for result in (self.before, self.after)
        )
        return f"<Difference from {before} to {after}>"

    def to_dict(self) -> dict[str, Any]:
        """Give the object that `hlosim diff --json` prints."""
        figures = (
            "step_seconds",
            "compute_seconds",
            "exposed_communication_seconds",
            "peak_memory_bytes",
        )
        return {
            "format": RESULT_FORMAT,
            **self.judgement.to_dict(),
            "before": self.before.to_dict(),
            "after": self.after.to_dict(),
            "change": {
                key: getattr(self.after, key) - getattr(self.before, key) for key in figures
            },
            "collectives": list(map(asdict, self.changes)),
            "over_budget": self.over_budget,
            "notes": self.notes,
        }


Census = dict[Traffic, dict[int, Alike]]
_STORED = (
    "A stored result is not simulated again: no option changes it, and its collectives are not "
    "matched. If another release of hlosim stored it, part of the difference is hlosim's own."
)


def compare(
    before: Scenario,
    after: Scenario,
    given: tuple[Module | Result | None, Module | Result | None] = (None, None),
) -> Difference:
    """Simulate and compare two scenarios. What is `given` stands for its side's file."""
    (old, old_census, was_scheduled), (new, new_census, is_scheduled) = map(
        _examine, (before, after), given
    )
    notes, has_modules = list(after.notes), not any(isinstance(side, Result) for side in given)
    changes = [
        change
        for traffic in (old_census | new_census if has_modules else ())
        for change in _changes(old_census.get(traffic, {}), new_census.get(traffic, {}))
    ]
    if not has_modules:
        notes.append(_STORED)
    if isinstance(given[0], Result) and not isinstance(given[1], Result) and not after.hardware:
        _check_same_hardware(old, new)
    names = labels_of(before, after)
    if old.hardware != new.hardware:
        names = f"{names[0]} on {old.hardware}", f"{names[1]} on {new.hardware}"
        notes.append(f"They ran on different hardware: {old.hardware}, then {new.hardware}.")
    if was_scheduled != is_scheduled and (has_modules or old.compiler != new.compiler):
        notes.append(
            "Only one is from after the backend, so part of the difference is the compiler's work "
            "and hlosim's estimate of it. Compare dumps of one stage."
        )
    changes.sort(key=lambda change: -change.moved_bytes)
    budget = _budget_of(before, after, notes)
    return Difference(names, old, new, changes, notes, budget, has_modules)


def _check_same_hardware(stored: Result, new: Result) -> None:
    """Refuse to hold B to a baseline from other hardware, if B's was only a guess."""
    is_same_chip = stored.hardware.partition(":")[0] == new.hardware.partition(":")[0]
    if stored.hardware != new.hardware and (stored.devices == new.devices or not is_same_chip):
        raise SettingError(
            f"A was simulated on {stored.hardware}, and B names no hardware. Give it with "
            "--hardware."
        )


def _budget_of(before: Scenario, after: Scenario, notes: list[str]) -> Budget:
    """Take each limit from B's scenario, or else from A's."""
    old, new = before.settings.budget.stated, after.settings.budget.stated
    notes += [
        f"A and B differ in `budget.{key}`. Only B's is checked."
        for key in old
        if new.get(key, old[key]) != old[key]
    ]
    return before.settings.budget.model_copy(update=new)


def _examine(scenario: Scenario, given: Module | Result | None) -> tuple[Result, Census, bool]:
    if isinstance(given, Result):
        return given, {}, given.compiler == "dump"
    shared, job = task_of(scenario, Workloads(given))
    module, job = job.after_passes(shared.module)
    result = with_tokens(job.run(module), scenario)
    hardware = job.hardware or default_hardware(module, [])
    return (
        result,
        _census(job.options.overrides.applied(module), hardware),
        module.is_scheduled,
    )


def _census(module: Module, hardware: Hardware) -> Census:
    grid, lines = choose_grid(module, hardware, []), SourceLines(module)
    trips = {loop: 1 if n is None else n for loop, n in known_trip_counts(module, grid).items()}
    census: Census = {}
    for collective, runs, is_synchronous in _executions(module.entry, trips, 1, Counter()):
        traffic, size, instruction = (
            traffic_of(collective, grid),
            collective.size_bytes,
            collective.instruction,
        )
        first = Alike(
            collective.kind,
            max(map(len, traffic.groups.rows)),
            size,
            0,
            0,
            instruction.name,
            lines.of_collective(instruction),
        )
        seen = census.setdefault(traffic, {}).get(size, first)
        synchronous = (
            (seen.synchronous or 0) + runs * is_synchronous if module.is_scheduled else None
        )
        census[traffic][size] = replace(seen, count=seen.count + runs, synchronous=synchronous)
    return census


def _executions(
    computation: Computation, trips: dict[Instruction, int], runs: int, chains: Counter[str | None]
) -> Iterator[tuple[Collective, int, bool]]:
    """Yield each collective, how often it runs if every branch is taken, and whether it blocks.

    A TPU splits an asynchronous collective into a chain of fusions, which may span a loop. `chains`
    has those that have started and not ended, by channel.
    """
    for each in computation.instructions:
        if each.opcode in CONTROL_FLOW:
            for callee in each.called:
                yield from _executions(callee, trips, runs * trips.get(each, 1), chains)
        for collective in collectives_in(each):
            channel = collective.instruction.attributes.get("channel_id")
            mark = chain_end(each) if each.opcode == "fusion" else None
            if mark == "start":
                yield collective, runs, False
            elif each.opcode != "fusion" or not chains[channel]:  # a TPU chain repeats its transfer
                yield collective, runs, not is_start(each) or is_forced_synchronous(each)
            chains[channel] += (mark == "start") - (mark == "done")


def _changes(old: dict[int, Alike], new: dict[int, Alike]) -> Iterator[Change]:
    """Pair old collectives with new ones: equal sizes first, then from the largest down."""
    gone, come = (
        [ours[size] for size in sorted(ours.keys() - theirs, reverse=True)]
        for ours, theirs in ((old, new), (new, old))
    )
    pairs = [(old[size], new[size]) for size in old if size in new]
    for before, after in (*pairs, *zip_longest(gone, come)):
        if verdicts := _verdicts(before, after):
            yield Change(verdicts, before, after)


def _verdicts(before: Alike | None, after: Alike | None) -> list[Alteration]:
    if not before or not after:
        return ["went" if before else "appeared"]
    blocking = overlapping = 0
    if before.synchronous is not None and after.synchronous is not None:
        blocking = after.synchronous - before.synchronous
        overlapping = after.count - before.count - blocking
    found: dict[Alteration, bool] = {
        "grew": after.bytes > before.bytes,
        "shrank": after.bytes < before.bytes,
        "became synchronous": blocking > 0 > overlapping,
        "became asynchronous": blocking < 0 < overlapping,
        "runs more often": after.count > before.count,
        "runs less often": after.count < before.count,
    }
    return [verdict for verdict, holds in found.items() if holds]
