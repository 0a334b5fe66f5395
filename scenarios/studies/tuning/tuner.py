"""From a scenario to the flags to paste: what to search, the search, and what to say of it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hlosim.hlo.ir import ChipKind, Module
from hlosim.hlo.support.errors import HlosimError, SettingError
from hlosim.hlo.support.words import counted
from hlosim.scenarios.compilers.cache import cache_folder
from hlosim.scenarios.compilers.delivery import environment_flags
from hlosim.scenarios.compilers.flags import PROFILE_KNOB, FlagSet, Knob, knobs
from hlosim.scenarios.compilers.spelling import environment, spelled
from hlosim.scenarios.compilers.traits import Traits
from hlosim.scenarios.running.batches import Batch
from hlosim.scenarios.running.jobs import Failure
from hlosim.scenarios.running.runs import task_of
from hlosim.scenarios.running.workers import Outcome, Task
from hlosim.scenarios.settings.budgets import Budget
from hlosim.scenarios.settings.options import DEFAULT_COMPILES
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.settings.values import FILE_FLAGS
from hlosim.scenarios.studies.how import How, SetFlags
from hlosim.scenarios.studies.sweeps import collect
from hlosim.scenarios.studies.tuning.answer import Tuning
from hlosim.scenarios.studies.tuning.compiles import Compiles
from hlosim.scenarios.studies.tuning.search import CLEAR_GAIN, Choice, Combination, Measure, Search
from hlosim.scenarios.workloads.loading import Workloads
from hlosim.schedules.gpu.backend import GPU
from hlosim.schedules.gpu.flags import PROFILE
from hlosim.schedules.ordering.latency_hiding import DEFAULT_PREFETCH
from hlosim.sim.assumptions import default_hardware
from hlosim.sim.result import Result

MAX_COMPILES = 1000
_FEWEST_FOR_A_PROFILE = 4


def run_tuning(
    scenario: Scenario,
    batch: Batch,
    most_compiles: int | None = None,
    folder: Path | None = None,
    module: Module | None = None,
) -> Tuning:
    """Search in at most this many compiles. A profile is kept in `folder`, or else in the cache.

    `module`, if given, stands for the workload's file.
    """
    most_compiles = DEFAULT_COMPILES if most_compiles is None else most_compiles
    _check(scenario, most_compiles)
    shared, job = task_of(scenario.with_settings({"compiler": "xla"}), Workloads(module))
    module, _ = job.after_passes(shared.module)
    hardware = job.hardware or default_hardware(module, [])
    kind = hardware.chip.kind

    compiles = Compiles((shared, job), batch, kind == "gpu", most_compiles, _recapture(scenario))
    (baseline,) = compiles.run([Combination()])
    if isinstance(baseline, Failure):
        raise HlosimError(baseline.message)

    own = {*job.options.flags, *(n for each in environment_flags().values() for n in each)}
    choices, skipped = _choices(module, kind, hardware.preset, own, baseline)
    takes_profile = (
        kind == "gpu"
        and PROFILE not in own
        and bool(baseline.collectives)
        and most_compiles >= _FEWEST_FOR_A_PROFILE
    )
    search = Search(
        choices,
        lambda combinations: list(map(_measure, compiles.run(combinations))),
        most_compiles - 1 - takes_profile,
        Measure(baseline.step_seconds, baseline.peak_memory_bytes),
        _memory_limits(baseline, scenario.settings.budget),
        splits_choices=kind == "gpu",
    )
    search.run()
    profiles = (folder or cache_folder() / "profiles") if takes_profile else None
    # A profile often gains what a distrusted flag does, so that flag must beat the profile.
    best = trusted = _with_profile(
        _confirmed(search.best_trusted, compiles, search), compiles, search, profiles
    )
    if search.best != search.best_trusted:
        rival = _with_profile(_confirmed(search.best, compiles, search), compiles, search, profiles)
        new, old = (_measure(compiles.outcomes[combination]) for combination in (rival, trusted))
        if search.gains(new, old, CLEAR_GAIN):
            best = rival
    return _answer(scenario, compiles, search, best, trusted, kind, skipped)


def _recapture(scenario: Scenario) -> Callable[[FlagSet], Task] | None:
    """Give the way to a plain capture under more flags. One with passes in it does not exist."""
    if not scenario.settings.workload.jax or scenario.passes:
        return None
    plain = scenario.with_settings({"compiler": None, "workload.stage": "scheduled"})
    return lambda flags: task_of(plain.with_settings({"flags": flags}), Workloads())


def _confirmed(combination: Combination, compiles: Compiles, search: Search) -> Combination:
    """Keep a combination if it still gains as the job would compile it, and else change nothing."""
    old, new = (_measure(compiles.run_as_the_job(each)) for each in (Combination(), combination))
    return combination if not compiles.recapture or search.gains(new, old) else Combination()


def _with_profile(
    combination: Combination, compiles: Compiles, search: Search, folder: Path | None
) -> Combination:
    """Feed a combination its own profile, if a compile is left, and keep that if it gains."""
    if not folder or len(compiles.outcomes) >= compiles.most:
        return combination
    if not (path := compiles.keep_profile(combination, folder)):
        return combination
    profiled = combination.plus(Choice(PROFILE_KNOB, PROFILE_KNOB.name, {PROFILE: str(path)}))
    outcome = compiles.run_as_the_job(profiled)
    gains = search.gains(_measure(outcome), _measure(compiles.outcomes[combination]))
    return profiled if gains else combination


def _check(scenario: Scenario, most_compiles: int) -> None:
    if type(most_compiles) is not int or not 1 <= most_compiles <= MAX_COMPILES:
        raise SettingError(
            f"`compiles` cannot be {most_compiles}. Give a whole number from 1 to {MAX_COMPILES:,}."
        )
    if scenario.given_settings.get("compiler") == "estimate":
        raise SettingError(
            "tune needs the real compiler. Leave out --compiler, or to try flags on the estimate, "
            "use hlosim sweep --over flags.NAME=V1,V2."
        )
    if scenario.settings.schedule in ("memory", "latency-hiding") or (
        scenario.settings.max_prefetch not in (None, DEFAULT_PREFETCH)
    ):
        raise SettingError(
            "tune judges the compiler's own schedule, which `schedule` and `max_prefetch` would "
            "replace. Remove them, or give --schedule auto."
        )


def _choices(
    module: Module, kind: ChipKind, preset: str | None, own: set[str], baseline: Result
) -> tuple[list[Choice], dict[str, str]]:
    """List what is worth trying, and say of each other knob why it is not."""
    traits, version = Traits.of(module, preset), baseline.compiler_version
    held = own | set(spelled(dict.fromkeys(own, True), version))
    choices, skipped = list[Choice](), dict[str, str]()
    for knob in knobs(kind, traits):
        if obstacle := knob.obstacle(traits):
            skipped[knob.name] = obstacle
        elif left := _left_to_choose(knob, held, spelled(baseline.flags, version), version):
            choices += left
        else:
            skipped[knob.name] = "its flags are already set"
    return choices, skipped


def _left_to_choose(
    knob: Knob, held: set[str], current: FlagSet, version: str | None
) -> list[Choice]:
    """Cut a knob's choices down to the flags that they would change and the user has not set."""
    choices = []
    for label, flags in knob.choices.items():
        changes = {
            name: value
            for name, value in spelled(flags, version).items()
            if name not in held and current.get(name) != value
        }
        choices += [Choice(knob, label, changes)] if changes else []
    return choices


def _measure(outcome: Outcome) -> Measure | None:
    if isinstance(outcome, Failure):
        return None
    return Measure(outcome.step_seconds, outcome.peak_memory_bytes)


def _memory_limits(baseline: Result, budget: Budget) -> list[float]:
    """Prefer a step within the budget, and then one that fits to one that is tight."""
    of_the_chip = (baseline.usable_memory_bytes, baseline.memory_capacity_bytes)
    allowed = budget.limits().peak_memory_bytes
    return [*(min(limit, allowed) for limit in of_the_chip), *of_the_chip]


def _answer(
    scenario: Scenario,
    compiles: Compiles,
    search: Search,
    best: Combination,
    best_trusted: Combination,
    kind: ChipKind,
    skipped: dict[str, str],
) -> Tuning:
    tried = list(compiles.outcomes)
    results = {
        each: found for each, found in compiles.outcomes.items() if isinstance(found, Result)
    }
    given = compiles.task[1].options.flags
    sweep = collect(
        scenario.name,
        [{"flags": {**given, **each.flags}} for each in tried],
        [scenario] * len(tried),
        list(compiles.outcomes.values()),
        _notes(scenario, compiles, search, best),
    )

    def offered(combination: Combination) -> tuple[int | None, dict[str, str]]:
        if (result := results[combination]).fit == "does not fit":
            return None, {}
        return list(results).index(combination), _environment(
            result, {**given, **combination.flags}, kind
        )

    chosen, variables = offered(best)
    if chosen is not None:
        sweep = replace(sweep, route=How([SetFlags(variables)] if chosen else []))
    is_distrusted = any(choice.knob.is_distrusted for choice in best.choices)
    trusted, trusted_variables = offered(best_trusted) if is_distrusted else (None, {})
    return Tuning(
        **{key: getattr(sweep, key) for key in sweep.__dataclass_fields__},
        labels=[each.label for each in results],
        failure_labels=[each.label for each in tried if each not in results],
        chosen=chosen,
        environment=variables,
        trusted=trusted,
        trusted_environment=trusted_variables,
        skipped=skipped,
        most_compiles=compiles.most,
    )


def _environment(result: Result, given: FlagSet, kind: ChipKind) -> dict[str, str]:
    """Write all the flags of a compile, but for those that stay in the other compiler variable."""
    elsewhere = environment_flags().get(GPU.flags_variable, {}) if kind == "tpu" else {}
    flags = {
        name: str(Path(str(value)).absolute()) if name in FILE_FLAGS and value else value
        for name, value in result.flags.items()
        if name in given or name not in elsewhere
    }
    return environment(flags, kind)


def _notes(scenario: Scenario, compiles: Compiles, search: Search, best: Combination) -> list[str]:
    notes = [choice.knob.caution for choice in best.choices if choice.knob.caution]
    outdone = [x for x in search.best.choices if x.knob.is_distrusted and x not in best.choices]
    if labels := ", ".join(choice.label for choice in (*outdone, *search.passed_over)):
        notes.append(f"Left out, since so small a gain may be an artefact: {labels}.")
    if unproven := [name for name in search.unproven_flags if name in best.flags]:
        notes.append(
            f"No compile was left to see whether these earn their place: {', '.join(unproven)}. "
            "Give more --compiles."
        )
    if scenario.passes:
        notes.append(
            "Every point has the passes in it, and the flags do not: your program needs their "
            "changes too."
        )
    if compiles.captured:
        notes.append(
            "Point 0 and the recommended one are plain captures of your function. Most others are "
            "recompiles of its module, which can differ from a capture by a few percent."
        )
    if scenario.sweep:
        notes.append("The scenario's sweep was not run. For that, use hlosim sweep.")
    if compiles.resumed:
        notes.append(f"Resumed: {counted(compiles.resumed, 'point')} had already finished.")
    return notes
