"""Fits hardware to one timed step.

One time cannot say which kernel or link is off, so all are scaled alike. What that corrects is
mostly a constant of the software stack, which the next job on that stack shares.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from hlosim.hlo.ir import Module
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.units import DURATION, seconds_text
from hlosim.scenarios.running.runs import task_of
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.workloads.loading import Workloads
from hlosim.sim.assumptions import default_hardware
from hlosim.sim.calibration import TIME_SCALE, Anchor, Calibrated
from hlosim.sim.hardware.files import YAML_SUFFIXES, load_hardware, with_changes
from hlosim.sim.hardware.schema import MOST_TIME_SCALE, Hardware
from hlosim.sim.result import Result

_CLOSE_ENOUGH, _MOST_TRIALS = 0.002, 4
_NOT_FIGURES = {"name", "extends", "size", "slices", "placement"}
_CURE = "Check its unit, that it is the time of one step, and that the scenario is what was timed."


def measured_seconds(given: str | float) -> float:
    """Read a time. Text needs a unit, and a number is in seconds."""
    if isinstance(given, str) and not given.strip()[-1:].isalpha():
        raise SettingError(f"the measured time `{given}` needs a unit. Write it like 4.2s or 85ms.")
    try:
        seconds = DURATION.parse(given)
    except ValueError as error:
        raise SettingError(f"the measured time: {error}") from None
    if not 0 < seconds < math.inf:
        raise SettingError(f"the measured time must be above zero, and is `{given}`.")
    return seconds


def anchor(scenario: Scenario, given: Module | None, seconds: float) -> Calibrated:
    """Find the `time_scale` at which a scenario's step takes the time that was measured."""
    shared, job = task_of(scenario, Workloads(given))
    notes: list[str] = []
    module, job = job.after_compiler(shared.module)
    hardware = job.hardware or default_hardware(module, notes)
    before = job.run(module)
    _check(before, seconds, hardware)

    def step_seconds(scale: float) -> float:
        scaled = with_changes(hardware, {"calibration": {"time_scale": scale}})
        return replace(job, hardware=scaled).run(module).step_seconds

    start = hardware.calibration.time_scale or 1
    scale, after = _solved(step_seconds, (start, before.step_seconds), seconds)
    low, high = before.step_seconds_range
    if not low <= seconds <= high:
        notes.append(
            f"WARNING: the measured time is outside the predicted {seconds_text(low)} to "
            f"{seconds_text(high)}, so its cause may not carry over to other jobs. {_CURE}"
        )
    base = _base(scenario, hardware)
    figures = hardware.model_dump(mode="json", exclude=_NOT_FIGURES)
    stock = load_hardware(base).model_dump(mode="json") if base else {}
    return Calibrated(
        base,
        hardware,
        {TIME_SCALE: scale},
        {},
        notes,
        [],
        Anchor(seconds, before.step_seconds, after),
        _changes(stock, figures),
    )


def _check(result: Result, seconds: float, hardware: Hardware) -> None:
    if result.is_lower_bound:
        kernels = result.uncosted[0]
        raise SettingError(
            f"`{kernels.name}` could not be costed, so a fit would spread its time over the whole "
            "step. Give its time under `workload.costs` in the scenario."
        )
    if not result.step_seconds:
        raise SettingError("this step does no work, so it says nothing about the hardware.")
    peak = max(filter(None, hardware.chip.matmul.model_dump().values()))
    if seconds < (least := result.flops / peak):
        raise SettingError(
            f"the measured {seconds_text(seconds)} is less than the {seconds_text(least)} that the "
            f"step's arithmetic takes at the peak of {hardware.name}. {_CURE}"
        )


def _solved(
    step_seconds: Callable[[float], float], start: tuple[float, float], target: float
) -> tuple[float, float]:
    """Give a scale and its step, by the secant method. Times that were given do not scale."""
    tried = [(0.0, 0.0), start]
    while len(tried) < _MOST_TRIALS + 2 and abs(tried[-1][1] / target - 1) > _CLOSE_ENOUGH:
        (old_scale, old), (scale, new) = tried[-2:]
        slope = (new - old) / (scale - old_scale)
        wanted = float(f"{scale + (target - new) / slope:.4g}") if slope > 0 else math.inf
        if not 1 / MOST_TIME_SCALE <= wanted <= MOST_TIME_SCALE:
            raise SettingError(
                f"the measured {seconds_text(target)} is too far from the predicted "
                f"{seconds_text(start[1])}: kernels and links would have to be over "
                f"{MOST_TIME_SCALE} times off. {_CURE}"
            )
        if wanted == scale:
            break
        tried.append((wanted, step_seconds(wanted)))
    return min(tried[1:], key=lambda trial: abs(trial[1] - target))


def _base(scenario: Scenario, hardware: Hardware) -> str:
    """Name what the new file extends, from the working folder. Hardware may extend nothing."""
    written = scenario.written_hardware or hardware.preset
    name = str((written.get("extends") if isinstance(written, dict) else written) or "")
    is_file = any(suffix in name.lower() for suffix in YAML_SUFFIXES)
    return str(scenario.folder / name) if is_file else name


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _changes(old[key], value) if isinstance(old.get(key), dict) and value else value
        for key, value in new.items()
        if value != old.get(key)
    }
