"""Compares a prediction with a profile of the same module, and finds what would close the gap."""

import json
import os
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal

from hlosim.hlo.ir import Module
from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.units import seconds_text
from hlosim.hlo.support.words import counted
from hlosim.scenarios.running.runs import task_of
from hlosim.scenarios.settings.options import OPTIONS
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.workloads.loading import Workloads
from hlosim.sim.answers import Answer
from hlosim.sim.calibration.comparison import (
    CLOSE,
    Compared,
    compare,
    dominant_outlier,
    traced_trip_counts,
    untimed,
)
from hlosim.sim.calibration.measurement import Measurement, measure
from hlosim.sim.profiles.traced_programs import some_names
from hlosim.sim.result import RESULT_FORMAT, Result

GapCause = Literal["none", "trip counts", "one instruction", "idle time", "overlap", "hardware"]


@dataclass(frozen=True)
class Times:
    """The predicted and the measured time of one part of a step."""

    predicted_seconds: float
    measured_seconds: float


@dataclass(frozen=True, repr=False)
class Validation(Answer):
    """A prediction beside the measurement of the same module."""

    result: Result
    measurement: Measurement
    instructions: list[Compared]
    """Every instruction that was timed, the largest miss first."""
    by_kind: dict[str, Times]
    """The sums for each kind of instruction, and `idle`. Kinds may overlap in time."""
    cause: GapCause
    """What most of the gap comes from."""
    commands: dict[str, str]
    """Lines for a shell. `rerun` has the settings that the gap calls for, if it calls for any.

    `calibrate` fits the hardware, and `check` validates on what that wrote.
    """
    assumptions: list[str]

    @property
    def predicted_step_seconds(self) -> float:
        return self.result.step_seconds

    @property
    def measured_step_seconds(self) -> float:
        return self.measurement.step_seconds

    @property
    def error(self) -> float:
        """The prediction's relative error, which is negative if it is too fast."""
        return self.predicted_step_seconds / self.measured_step_seconds - 1

    def __repr__(self) -> str:
        return (
            f"<Validation of {self.result.module!r}: {seconds_text(self.predicted_step_seconds)} "
            f"predicted, {seconds_text(self.measured_step_seconds)} measured>"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `hlosim validate --json` prints."""
        return {
            "format": RESULT_FORMAT,
            "module": self.result.module,
            "hardware": self.result.hardware,
            "compiler": self.result.compiler,
            "predicted_step_seconds": self.predicted_step_seconds,
            "predicted_step_seconds_range": list(self.result.step_seconds_range),
            "measured_step_seconds": self.measured_step_seconds,
            "measured_steps_seconds": list(self.measurement.steps_seconds),
            "measured_devices": self.measurement.devices,
            "error": self.error,
            "cause": self.cause,
            "by_kind": {kind: asdict(times) for kind, times in self.by_kind.items()},
            "instructions": list(map(asdict, self.instructions)),
            "commands": dict(self.commands),
            "assumptions": list(self.assumptions),
        }


def run_validation(
    scenario: Scenario, profile: Path, options: Mapping[str, Any], given: Module | None = None
) -> Validation:
    """Predict a scenario without any profile, and compare. The commands repeat `options`."""
    if scenario.passes:
        raise SettingError("a profile times the module as it ran. Take the passes out.")
    shared, job = task_of(scenario, Workloads(given, profile))
    module = shared.module
    measured = measure(profile, module)
    result = replace(job, options=replace(job.options, measured_seconds={})).run(module)
    missing, compared = untimed(result, measured, profile), compare(result, measured, module)
    by_kind = _by_kind(compared, result, measured)
    assumed = job.options.overrides.trip_counts
    trips = {
        k: n for k, n in traced_trip_counts(measured, module).items() if n != assumed.get(k, 1)
    }
    odd = dominant_outlier(compared, measured.step_seconds)
    cause = _cause(result, measured, by_kind, bool(trips), odd)
    settings: dict[str, Mapping[str, Any]] = {"trip_counts": trips} if trips else {}
    if odd and cause == "one instruction":
        settings["costs"] = {odd.name: f"{odd.measured_seconds / odd.runs * 1e6:.6g}us"}
    commands = _commands(module, profile, result, options, settings)
    notes = [*_method(measured, result, missing), *measured.notes, *result.assumptions]
    return Validation(result, measured, compared, by_kind, cause, commands, notes)


def _by_kind(compared: list[Compared], result: Result, measured: Measurement) -> dict[str, Times]:
    kinds: dict[str, list[Compared]] = defaultdict(list)
    for each in compared:
        kinds[each.kind].append(each)
    sums = {
        kind: Times(sum(e.predicted_seconds for e in of), sum(e.measured_seconds for e in of))
        for kind, of in kinds.items()
    }
    idle = Times(result.idle_seconds, measured.idle_seconds)
    ranked = sorted(sums, key=lambda kind: -sums[kind].measured_seconds)
    return {kind: sums[kind] for kind in ranked} | {"idle": idle}


def _cause(
    result: Result,
    measured: Measurement,
    by_kind: dict[str, Times],
    has_other_trips: bool,
    odd: Compared | None,
) -> GapCause:
    gap = result.step_seconds - measured.step_seconds
    if abs(gap) <= CLOSE * measured.step_seconds:
        return "none"
    if has_other_trips:
        return "trip counts"
    if odd and odd.miss_seconds / gap > 0.5:
        return "one instruction"
    shares = {k: (t.predicted_seconds - t.measured_seconds) / gap for k, t in by_kind.items()}
    if shares["idle"] > 0.5:
        return "idle time"
    return "hardware" if sum(shares.values()) > 0.5 else "overlap"


def _method(measured: Measurement, result: Result, missing: dict[str, float]) -> list[str]:
    notes: list[str] = [
        Assumption(
            "method",
            "A measured step runs from the start of its first kernel to the end of its last, gaps "
            "included, on the device where that is longest. Time between steps is not counted.",
        ),
        Assumption(
            "method",
            "Kernel times are those of the device with the most compute in each step. A "
            "collective's is its least on any device, which leaves out waits for peers.",
        ),
    ]
    if measured.waits:
        notes.append(
            "The profile shows how long the device waited for asynchronous transfers, and not "
            "how long they took, so for those the waits are compared."
        )
    if measured.devices != result.devices:
        notes.append(
            f"The profile has {counted(measured.devices, 'device')}, "
            f"the prediction {result.devices:,}."
        )
    if missing:
        seconds = sum(missing.values())
        notes.append(
            f"{'WARNING: the' if seconds > CLOSE * result.step_seconds else 'The'} profile does "
            f"not time {some_names(list(missing))}, predicted at {seconds_text(seconds)} in all. "
            "That is in the predicted step, and in no table."
        )
    return notes


def _commands(
    module: Module,
    profile: Path,
    result: Result,
    options: Mapping[str, Any],
    settings: Mapping[str, Mapping[str, Any]],
) -> dict[str, str]:
    source = module.source if os.path.isfile(module.source) else "MODULE"  # noqa: PTH113
    inputs = [_as_argument(source), _as_argument(str(profile))]
    hardware = str(options.get("hardware") or result.hardware)
    size = re.search(r"[:,][^/\\]*$", hardware)
    names = (f"calibrated{f'-{number}' if number > 1 else ''}.yaml" for number in count(1))
    fitted = next(name for name in names if not os.path.lexists(name))
    merged = {**options, **{k: {**(options.get(k) or {}), **v} for k, v in settings.items()}}
    validate = ["hlosim", "validate", *inputs, *_flags(merged), "--hardware"]
    commands = {
        "calibrate": ["hlosim", "calibrate", *inputs, "--hardware", hardware, "--out", fitted],
        "check": [*validate, fitted + (size[0] if size else "")],
    }
    rerun = {"rerun": [*validate, hardware]} if settings else {}
    return {name: shlex.join(words) for name, words in (rerun | commands).items()}


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _flags(options: Mapping[str, Any]) -> list[str]:
    """Spell the options that were given, but for the hardware, as the command line does."""
    words: list[str] = []
    for name, value in options.items():
        if value is None or name == "hardware":
            continue
        option = OPTIONS[name]
        if option.form == "switch":
            on, _, off = option.flag.partition("/")
            words += filter(None, [on if value else off])
        elif option.form == "mapping":
            words += (
                w for key, each in value.items() for w in (option.flag, f"{key}={_text(each)}")
            )
        else:
            words += [option.flag, _text(value)]
    return words


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
