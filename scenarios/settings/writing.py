"""Turns a scenario back into the content of a file."""

from pathlib import Path
from typing import Any

from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.settings.sources import SCENARIO_FORMAT
from hlosim.scenarios.settings.values import FILE_FLAGS
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.hardware.schema import Hardware


def scenario_content(scenario: Scenario) -> dict[str, Any]:
    """Describe one run of a scenario, with no sweep or plan, in a form that runs anywhere."""
    content = scenario.settings.model_dump(
        mode="json", exclude_defaults=True, exclude={"plan", "finished"}
    )
    workload = content["workload"]
    for section, keys in (
        (workload, ("hlo", "profile", "jax")),
        (workload.get("transformer", {}), ("model",)),
        (content.get("flags", {}), FILE_FLAGS),
    ):
        for key in keys:
            if section.get(key):
                section[key] = _from_anywhere(str(section[key]), scenario.folder)
    if scenario.hardware:
        content["hardware"] = _hardware_content(scenario.hardware)
    if scenario.passes:
        content["passes"] = [each.text for each in scenario.passes]
    return {"format": SCENARIO_FORMAT, **content}


def _from_anywhere(name: str, folder: Path) -> str:
    """Make a file's name absolute, as in `train.py:step` too. Any other name stays as it is."""
    is_file = any((folder / each).exists() for each in (name, name.rpartition(":")[0] or name))
    return str((folder / name).absolute()) if is_file else name


def _hardware_content(hardware: Hardware) -> str | dict[str, Any]:
    """Name a preset and its size if that says it all, and otherwise give every figure."""
    if hardware.preset:
        size = f":{'x'.join(map(str, hardware.size))}" if hardware.size else ""
        slices = f",slices={hardware.slices}" if hardware.slices else ""
        unsized = {"size": None, "slices": None}
        if hardware.model_copy(update=unsized) == load_hardware(hardware.preset):
            return f"{hardware.preset}{size}{slices}"
    return hardware.model_dump(mode="json", exclude_defaults=True, exclude={"extends"})
