"""The work behind both the commands and the public functions.

Each method imports its study when it is called, so that no command waits for another's code.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hlosim.hlo.ir import Module
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.text.stage import Stage, stage_of
from hlosim.jax_stages import JaxStage, is_jax_stage, module_of_stage
from hlosim.scenarios.settings import sources
from hlosim.scenarios.settings.captures import before_backend, is_capture, is_finished_capture
from hlosim.scenarios.settings.scenario import Scenario

if TYPE_CHECKING:
    from hlosim.scenarios.running.batches import Batch
    from hlosim.scenarios.studies.captures import Captured
    from hlosim.scenarios.studies.differences import Difference
    from hlosim.scenarios.studies.inspection import Inspection
    from hlosim.scenarios.studies.planning.plans import Plan
    from hlosim.scenarios.studies.reordering.answer import Reordering
    from hlosim.scenarios.studies.runs import Run
    from hlosim.scenarios.studies.sweeps import Sweep
    from hlosim.scenarios.studies.tuning.answer import Tuning
    from hlosim.scenarios.studies.validation import Validation
    from hlosim.sim.calibration import Calibrated
    from hlosim.sim.result import Result

Source = str | os.PathLike[str] | Module | Mapping[str, Any] | JaxStage
GivenOptions = Mapping[str, Any]


@dataclass(frozen=True)
class Question:
    """A source, with the caller's options applied to it."""

    scenario: Scenario
    options: GivenOptions
    module: Module | None = None
    """The module that stands for the scenario's file, if the source was one."""
    stored: "Result | None" = None
    """The same for a stored result, which only a diff takes."""
    awaits_partitioning: bool = False
    """Whether the module is that of a sharded `Lowered`."""

    @classmethod
    def of(cls, source: Source, options: GivenOptions) -> "Question":
        if is_jax_stage(source):
            return cls._of_stage(module_of_stage(source), options)
        if isinstance(source, Module):
            scenario = sources.module_scenario(source.name)
        elif isinstance(source, Mapping):
            scenario = sources.mapping_scenario(source)
        elif isinstance(source, str | os.PathLike):
            scenario = sources.load_scenario(source)
        else:
            raise SettingError(
                "expected the path of a file, a bundled name, a Lowered or Compiled of JAX, "
                f"a module or a mapping, not a {type(source).__name__}."
            )
        module = source if isinstance(source, Module) else None
        return cls(sources.configure(scenario, options), options, module)

    @classmethod
    def _of_stage(cls, module: Module, options: GivenOptions) -> "Question":
        """Only the compiler knows which collectives a sharded `Lowered` will have."""
        question = cls.of(module, options)
        if stage_of(module) is not Stage.NOT_PARTITIONED:
            return question
        question = replace(question, awaits_partitioning=True)
        if question.scenario.passes or options.get("compiler") == "estimate":
            question = question._partitioned()
        compiler = {"compiler": options.get("compiler") or "xla"}
        return replace(question, scenario=question.scenario.with_settings(compiler))

    def _partitioned(self) -> "Question":
        """Give a sharded `Lowered` its collectives, so that passes and the estimate can act."""
        if not self.awaits_partitioning or not self.module:
            return self
        from hlosim.scenarios.compilers.finishing import partitioned

        scenario = self.scenario.with_settings({"compiler": self.options.get("compiler")})
        return Question(scenario, self.options, partitioned(self.module, scenario.hardware))

    @property
    def inputs(self) -> list[Path]:
        from hlosim.scenarios.workloads.loading import side_files

        files = [*sources.input_files(self.scenario), *side_files(self.scenario)]
        return [*files, Path(self.module.source)] if self.module and self.module.source else files

    def notes(self, checks_budget: bool = True) -> list[str]:
        """Name what has no effect on an answer with no baseline, as all but a diff's are."""
        scenario, notes = self.scenario, list(self.scenario.notes)
        if scenario.settings.budget.stated and not checks_budget:
            return [*notes, "The budget was not checked. For that, use hlosim run."]
        swept = [
            scenario.with_settings({key: value})
            for key, axis in scenario.sweep.items()
            if key.partition(".")[0] == "budget"
            for value in axis
        ]
        for variant in (scenario, *swept):
            for key, margin in variant.settings.budget.margins.items():
                problem = f"`budget.{key}` of {margin.text} is relative to A in hlosim diff A B"
                is_given = {"budget", f"budget.{key}"} & scenario.given_settings.keys()
                if is_given or margin != scenario.settings.budget.margins.get(key):
                    raise SettingError(f"{problem}. Here, give an amount with no sign.")
                notes.append(f"{problem}, so it was not checked here.")
        return list(dict.fromkeys(notes))

    def loaded(self) -> Module:
        from hlosim.scenarios.workloads.loading import Workloads

        return Workloads(self.module).module(self.scenario)

    def run(self, advice_batch: "Batch | None" = None) -> "Run":
        from hlosim.scenarios.studies.runs import run_scenario

        notes, asked = self.notes(), self._partitioned() if advice_batch else self
        found = run_scenario(asked.scenario, asked.module, advice_batch)
        return replace(found, notes=notes).with_inputs(self.inputs)

    def sweep(self, batch: "Batch") -> "Sweep":
        from hlosim.scenarios.studies.sweeps import run_sweep

        notes, asked = self.notes(), self._partitioned()
        found = run_sweep(asked.scenario, batch, asked.module)
        found.notes.extend(notes)
        return found.with_inputs(self.inputs)

    def plan(self, batch: "Batch", vary_bandwidth: bool = True) -> "Plan":
        from hlosim.scenarios.studies.planning.planner import run_plan

        notes = self.notes()
        with batch.workers.kept():
            found = run_plan(self.scenario, batch, self.module, vary_bandwidth)
        found.sweep.notes.extend(notes)
        return found.with_inputs(self.inputs)

    def tune(self, batch: "Batch") -> "Tuning":
        from hlosim.scenarios.studies.tuning.tuner import run_tuning

        compiles, notes = self.options.get("compiles"), self.notes()
        folder = batch.journal.path.parent if batch.journal else None
        with batch.workers.kept():
            found = run_tuning(self.scenario, batch, compiles, folder, self.module)
        found.notes.extend(notes)
        return found.with_inputs(self.inputs)

    def reorder(self) -> "Reordering":
        from hlosim.scenarios.studies.reordering.study import run_reordering

        return run_reordering(self.scenario, self.module).with_inputs(self.inputs)

    def diff(self, after: "Question") -> "Difference":
        from hlosim.scenarios.studies.differences import compare

        given = self.stored or self.module, after.stored or after.module
        found = compare(self.scenario, after.scenario, given)
        return found.with_inputs([*self.inputs, *after.inputs])

    def inspect(self) -> "Inspection":
        from hlosim.scenarios.studies.inspection import inspect_module

        return inspect_module(self.loaded()).with_inputs(self.inputs)

    def capture(self) -> "Captured":
        from hlosim.scenarios.compilers.topologies import topology_of
        from hlosim.scenarios.studies.captures import Captured
        from hlosim.scenarios.workloads.loading import Workloads

        target, hardware = self.scenario.settings.workload.jax, self.scenario.hardware
        if not target or not hardware:
            raise SettingError(
                "to capture, give a function such as train.py:make_step, or a scenario with a "
                "`jax` workload, and hardware with a size, such as v5e:8."
            )
        found = Workloads().captured(self.scenario)
        label = topology_of(hardware).label
        return Captured(**vars(found), target=target, hardware=label, described_hardware=hardware)

    def calibrate(self, measured: str | float) -> "Calibrated":
        from hlosim.scenarios.studies.anchoring import anchor, measured_seconds

        fitted = anchor(self.scenario, self.module, measured_seconds(measured))
        fitted.assumptions.extend(self.notes(checks_budget=False))
        return fitted.with_inputs(self.inputs)

    def validate(self, profile: Path) -> "Validation":
        from hlosim.scenarios.studies.validation import run_validation
        from hlosim.sim.profiles.traces import profile_file

        found = run_validation(self.scenario, profile, self.options, self.module)
        found.assumptions.extend(self.notes(checks_budget=False))
        return found.with_inputs([*self.inputs, profile_file(profile)])


def sides_of_diff(
    before: Source, after: Source, options: GivenOptions
) -> tuple[Question, Question]:
    """Give both sides the options, but for the passes, which are the second side's alone."""
    if before == after == "-":
        raise SettingError("standard input can be read only once. Put A or B in a file.")
    first, second = (
        _side_of_diff(before, {**options, "passes": None}),
        _side_of_diff(after, options),
    )
    if (
        options.get("passes")
        and is_capture(second.scenario)
        and not is_finished_capture(second.scenario)
    ):
        # Otherwise the change would include the difference between the compiler and its estimate.
        first = replace(first, scenario=before_backend(first.scenario))
    return first, second


def _side_of_diff(source: Source, options: GivenOptions) -> Question:
    from hlosim.scenarios.studies.baselines import stored_result

    if (stored := stored_result(source)) is None:
        return Question.of(source, options)
    if options.get("passes"):
        raise SettingError("B is a stored result, so no pass can change it. Give its module.")
    settings = options.get("settings")
    given = settings if isinstance(settings, Mapping) else {}
    budget = {key: given[key] for key in given if str(key).partition(".")[0] == "budget"}
    return replace(Question.of(source, {"settings": budget}), stored=stored)


def capture(target: str, hardware: str, arguments: GivenOptions, flags: GivenOptions) -> "Captured":
    from hlosim.scenarios.compilers.delivery import typed_flags
    from hlosim.scenarios.studies.captures import Captured
    from hlosim.scenarios.workloads import capture as capturing
    from hlosim.sim.hardware.files import load_hardware

    typed, described = typed_flags(flags), load_hardware(hardware)
    found = capturing.capture(target, described, arguments, Path(), typed)
    return Captured(**vars(found), target=target, hardware=hardware, described_hardware=described)


def timed_step(given: Sequence[Source], options: GivenOptions, *unused: object) -> Question:
    """Give the one source whose step was measured. `unused` are the options for other timings."""
    if len(given) != 1 or any(unused):
        raise SettingError(
            "--measured is the time of one scenario or module. Give that alone, without other "
            "timings, --profile or --collective."
        )
    return Question.of(given[0], options)


def calibration_inputs(paths: Sequence[Path], hardware: str | None) -> list[Path]:
    return [*paths, *sources.hardware_files(hardware or "")]


def calibrate(paths: Sequence[Path], hardware: str | None, collective: str | None) -> "Calibrated":
    from hlosim.sim import calibration

    inputs = calibration_inputs(paths, hardware)
    return calibration.calibrate(paths, hardware, collective).with_inputs(inputs)
