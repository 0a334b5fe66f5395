"""Turns a scenario back into the content of a file."""

from pathlib import Path
from typing import Any

from hlosim.hlo.support.documents import merged
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.settings.sources import SCENARIO_FORMAT
from hlosim.scenarios.settings.values import FILE_FLAGS
from hlosim.sim.hardware.files import hardware_from_mapping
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
                section[key] = _absolute(str(section[key]), scenario.folder)
    if scenario.hardware:
        content["hardware"] = _hardware_content(scenario.hardware)
    if scenario.passes:
        content["passes"] = [pass_.text for pass_ in scenario.passes]
    return {"format": SCENARIO_FORMAT, **content}


def _absolute(name: str, folder: Path) -> str:
    """Make a file's name absolute, as in `train.py:step` too. Any other name stays as it is."""
    is_file = any((folder / file).exists() for file in (name, name.rpartition(":")[0] or name))
    return str((folder / name).absolute()) if is_file else name


def _hardware_content(hardware: Hardware) -> str | dict[str, Any]:
    """Name a preset with its size and what differs from it, or failing that give every figure."""
    if hardware.preset:
        written: dict[str, Any] = {"extends": hardware.preset}
        # Some changes bring others with them, which the second round takes back.
        for _ in range(2):
            written = merged(written, _missing_figures(written, hardware))
        if written.keys() <= {"extends", "size", "slices"}:
            size = f":{'x'.join(map(str, hardware.size))}" if hardware.size else ""
            slices = f",slices={hardware.slices}" if hardware.slices else ""
            return f"{hardware.preset}{size}{slices}"
        if not _missing_figures(written, hardware):
            return written
    return hardware.model_dump(mode="json", exclude_defaults=True, exclude={"extends"})


def _missing_figures(written: dict[str, Any], hardware: Hardware) -> dict[str, Any]:
    """Give the figures of the hardware that differ from those of its description."""
    read = hardware_from_mapping(written, Path())
    old, new = (side.model_dump(mode="json", exclude={"extends"}) for side in (read, hardware))
    return _changes(old, new)


def _changes(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return {
        key: _changes(old.get(key) or {}, value) if isinstance(value, dict) else value
        for key, value in new.items()
        if old.get(key) != value
    }
