"""Reads a SOURCE: a scenario file, the name of a bundled one, or a module to make one of."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from hlosim.hlo.errors import SettingError, suggest
from hlosim.hlo.text.files import as_path, missing_file
from hlosim.hlo.validation import OptionError, validated
from hlosim.scenarios.settings.scenario import Axis, Scenario, Settings, Workload, read_passes
from hlosim.sim.documents import plain, read_document
from hlosim.sim.hardware.files import INLINE_OPTIONS, YAML_SUFFIXES

SCENARIO_FORMAT = 1
BUNDLED = Path(__file__).parent.parent / "bundled"

_OWN_SYNTAX = ("format", "name", "description", "hardware", "passes", "sweep")


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.yaml"))


def load_scenario(source: str | PathLike[str]) -> Scenario:
    path = as_path(source)
    if path.suffix.lower() in YAML_SUFFIXES:
        return _read_scenario(path)
    # A folder of that name is more likely an earlier --out than a dump.
    if str(source) in bundled_names() and not path.is_file():
        return _read_scenario(BUNDLED / f"{source}.yaml")
    if str(source) != "-" and not path.exists() and not path.suffix and len(path.parts) == 1:
        raise SettingError(
            f"`{source}` is neither a file nor a bundled scenario. "
            f"{suggest(path.name, bundled_names())}"
        )
    return module_scenario(str(source))


def module_scenario(hlo: str) -> Scenario:
    """The scenario for a bare module: every default."""
    return Scenario(Path(hlo).name, Settings(workload=Workload(hlo=hlo)))


def configure(
    scenario: Scenario,
    settings: Mapping[str, Any],
    passes: Sequence[Any] = (),
    axes: Mapping[str, Any] | None = None,
) -> Scenario:
    """With what the caller gave on top. A setting that is given is no longer swept."""
    given = {key: value for key, value in settings.items() if value is not None}
    axes = dict(axes or {})
    if "hardware" in given:
        given["hardware"] = _from_working_folder(given["hardware"])
    if "workload.profile" in given:
        given["workload.profile"] = str(Path(given["workload.profile"]).absolute())
    if "hardware" in axes:
        axes["hardware"] = [_from_working_folder(each) for each in _as_list(axes["hardware"])]
    extra = read_passes(passes)
    fixed = {
        *given,
        *(f"{each.name}.{option}" for each in extra for option in each.model_fields_set),
    }
    scenario = replace(scenario, sweep={k: v for k, v in scenario.sweep.items() if k not in fixed})
    scenario = scenario.with_settings(given).with_passes(extra)
    for key in _hardware_first(axes):
        scenario = _with_axis(scenario, key, axes[key])
    return scenario


def _from_working_folder(hardware: Any) -> Any:
    """A file that the caller names is not relative to the scenario."""
    is_file = not isinstance(hardware, dict) and any(
        s in str(hardware).lower() for s in YAML_SUFFIXES
    )
    return str(Path(hardware).absolute()) if is_file else hardware


def _hardware_first(axes: Mapping[str, Any]) -> list[str]:
    return sorted(axes, key=lambda key: key != "hardware")


def _as_list(given: Any) -> list[Any]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return [given]
    values: list[Any] = []
    for each in given:
        if values and str(each).startswith(INLINE_OPTIONS):  # its comma did not end the hardware
            values[-1] = f"{values[-1]},{each}"
        else:
            values.append(each.item() if hasattr(each, "item") else each)  # NumPy's too
    return values


def _with_axis(scenario: Scenario, key: str, given: Any) -> Scenario:
    """The scenario, swept over one more setting. Each value is tried now, not halfway through."""
    axis: Axis = _as_list(given)
    if axis == ["auto"] and key != "schedule":
        axis = "auto"
    if not axis:
        raise OptionError(f"`{key}` has no values to sweep. List some, such as [0, 50, 100].")
    plan = scenario.settings.plan
    others = scenario.sweep.get("hardware") or (plan.hardware if plan else ())
    hardware = {"hardware": others[0]} if others else {}
    for number, value in enumerate([0] if axis == "auto" else axis):
        try:
            _ = scenario.with_settings(hardware | {key: value}).transformer
        except SettingError as error:
            raise OptionError(str(error), (number,)) from None
    return replace(scenario, sweep={**scenario.sweep, key: axis})


def _read_scenario(path: Path) -> Scenario:
    document = read_document(path, SCENARIO_FORMAT)
    content = plain(document.content)
    with document.locating():
        known = [*_OWN_SYNTAX, *Settings.model_fields]
        if stray := next((key for key in content if key not in known), None):
            raise OptionError(f"`{stray}` is not a known key. {suggest(stray, known)}", (stray,))
        settings = validated(Settings, {k: v for k, v in content.items() if k not in _OWN_SYNTAX})
    name, description = str(content.get("name", path.stem)), str(content.get("description", ""))
    scenario = Scenario(name, settings, path.parent, description.strip())
    with document.locating("workload", "hlo"):
        if settings.workload.hlo and not (module := path.parent / settings.workload.hlo).exists():
            raise missing_file(module)
    with document.locating("workload", "transformer"):
        _ = scenario.transformer
    for number, hardware in enumerate(settings.plan.hardware if settings.plan else ()):
        with document.locating("plan", "hardware", number):
            scenario.with_settings({"hardware": hardware})
    for key in ("hardware", "passes"):
        if content.get(key) is not None:
            with document.locating(key):
                scenario = scenario.with_settings({key: content[key]})
    axes = content.get("sweep") or {}
    with document.locating("sweep"):
        if not isinstance(axes, dict):
            raise OptionError("`sweep` takes `setting: [values]` pairs.")
    for key in _hardware_first(axes):
        with document.locating("sweep", key):
            scenario = _with_axis(scenario, key, axes[key])
    return scenario
