"""A capture in a scenario: the folder that `capture --out` wrote, and which module to use."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from hlosim.hlo.passes import PASSES
from hlosim.hlo.support.errors import SettingError, located
from hlosim.hlo.support.option_checks import validated
from hlosim.hlo.support.reading import read_bytes
from hlosim.hlo.text.directories import CAPTURE_RECORD
from hlosim.scenarios.settings import values
from hlosim.scenarios.settings.options import full_key
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.sim.hardware.files import hardware_from_mapping, load_hardware
from hlosim.sim.hardware.schema import Hardware


class StoredCapture(BaseModel):
    """What a capture's folder records. One from hlosim 0.1.0 has no hardware or flags."""

    format: Literal[1]
    hardware: str | dict[str, Any] | None = None
    placement: tuple[tuple[int, ...], ...] | None = None
    flags: dict[values.FlagName, values.Flag] = {}
    compiler_version: str | None = None
    notes: list[str] = []

    def loaded_hardware(self) -> Hardware | None:
        if isinstance(self.hardware, dict):
            return hardware_from_mapping(self.hardware, Path())
        return load_hardware(self.hardware) if self.hardware else None

    def placement_on(self, hardware: Hardware) -> tuple[tuple[int, ...], ...] | None:
        """Give the placement, which holds only on a cluster of the captured kind and size."""
        own = self.loaded_hardware() if self.placement else None
        clusters = {(each.preset, each.size, each.slices) for each in (own, hardware) if each}
        return self.placement if own and len(clusters) == 1 else None


def stored_capture(scenario: Scenario) -> StoredCapture | None:
    """Read the record of a workload that is a capture's folder."""
    folder = scenario.settings.workload.hlo
    if not folder or not (record := scenario.folder / folder / CAPTURE_RECORD).is_file():
        return None
    with located(str(record)):
        try:
            content = json.loads(read_bytes(record))
        except (ValueError, RecursionError):
            raise SettingError("this is not the record of a capture. Capture again.") from None
        return validated(StoredCapture, content)


def is_capture(scenario: Scenario) -> bool:
    return bool(scenario.settings.workload.jax or stored_capture(scenario))


def is_finished_capture(scenario: Scenario) -> bool:
    """Say whether a capture is used by the scheduled module that the compiler made.

    Otherwise it is used by the module from before the backend, on which passes and flags can act.
    """
    settings = scenario.settings
    return settings.workload.stage == "scheduled" and not settings.compiler and is_capture(scenario)


def before_backend(scenario: Scenario) -> Scenario:
    """Use a capture's early module. Any other scenario has only the one, and stays as it is."""
    is_finished = is_finished_capture(scenario)
    return scenario.with_settings({"workload.stage": "before-cse"}) if is_finished else scenario


def at_needed_stage(scenario: Scenario) -> Scenario:
    """Use a folder's early module if there are passes or flags, which a finished one is past."""
    if not stored_capture(scenario):
        if scenario.settings.workload.stage != "scheduled" and not is_capture(scenario):
            raise SettingError("`stage` goes with `jax` or a capture's folder. Remove it.")
        return scenario
    swept = {full_key(key).partition(".")[0] for key in scenario.sweep}
    is_changed = scenario.passes or scenario.settings.flags or swept & {"passes", "flags", *PASSES}
    is_chosen = "workload.stage" in scenario.given_settings
    return before_backend(scenario) if is_changed and not is_chosen else scenario
