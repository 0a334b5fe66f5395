"""Reads a SOURCE: a scenario as a file, a bundled name or a mapping, or a module to make one of."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

from hlosim.hlo.passes.base import Pass
from hlosim.hlo.support.documents import plain, read_document
from hlosim.hlo.support.errors import SettingError, suggest
from hlosim.hlo.support.option_checks import OptionError, validated
from hlosim.hlo.support.reading import as_path, missing_file
from hlosim.scenarios.settings.captures import at_needed_stage, stored_capture
from hlosim.scenarios.settings.options import OPTIONS, full_key, option_at
from hlosim.scenarios.settings.scenario import (
    Axis,
    Scenario,
    Settings,
    Workload,
    nothing_to_change,
    read_passes,
)
from hlosim.scenarios.settings.values import FILE_FLAGS
from hlosim.sim.hardware.files import INLINE_OPTIONS, YAML_SUFFIXES
from hlosim.sim.hardware.schema import HARDWARE_FORMAT

SCENARIO_FORMAT = 1
MAX_POINTS = 100_000
BUNDLED = Path(__file__).parent.parent / "bundled"

_HARDWARE_FILE = re.compile(r".*?\.ya?ml(?=$|[:,])", re.IGNORECASE)
_OWN_SYNTAX = ("format", "name", "description", "hardware", "passes", "sweep")


def bundled_names() -> list[str]:
    return sorted(path.stem for path in BUNDLED.glob("*.yaml"))


def scenario_file(source: str | PathLike[str]) -> Path | None:
    """Give the scenario file that a path or a bundled name stands for, if it stands for one."""
    path = as_path(source)
    if path.suffix.lower() in YAML_SUFFIXES:
        return path
    # A folder of that name is more likely an earlier --out than a dump.
    if str(source) in bundled_names() and not path.is_file():
        return BUNDLED / f"{source}.yaml"
    return None


def load_scenario(source: str | PathLike[str]) -> Scenario:
    if file := scenario_file(source):
        return _read_scenario(file)
    path = as_path(source)
    if str(source) != "-" and not path.exists() and not path.suffix and len(path.parts) == 1:
        raise SettingError(
            f"`{source}` is neither a file nor a bundled scenario. "
            f"{suggest(path.name, bundled_names())}"
        )
    return module_scenario(str(source))


def mapping_scenario(given: Mapping[str, Any]) -> Scenario:
    """Read a mapping with the keys of a scenario file. Its paths start at the working folder."""
    try:
        content = _as_in_a_file(given)
    except RecursionError:
        raise SettingError("the scenario nests too deep. Check if it contains itself.") from None
    if str(version := content.get("format", 1)) not in map(str, range(1, SCENARIO_FORMAT + 1)):
        raise SettingError(
            f"this hlosim reads scenarios of format {SCENARIO_FORMAT} and older, not `{version}`. "
            "Correct the number, or upgrade hlosim."
        )
    return _scenario_of(content, "scenario", Path(), _locating_key)


def module_scenario(hlo: str) -> Scenario:
    """Make the scenario for a bare module, in which every setting has its default."""
    return Scenario(Path(hlo).name, Settings(workload=Workload(hlo=hlo)))


def configure(scenario: Scenario, options: Mapping[str, Any]) -> Scenario:
    """Put the caller's options, by their names in `OPTIONS`, on top of a scenario.

    An option that is None is not given. A setting that is given is no longer swept.
    """
    given, passes = _given_settings(options), read_passes(listed_passes(options.get("passes")))
    fixed = {
        *given,
        *(f"{pass_.name}.{option}" for pass_ in passes for option in pass_.model_fields_set),
    }
    plan = scenario.settings.plan
    if "hardware" in given and plan and plan.hardware:
        given.setdefault("plan.hardware", [given["hardware"]])
    axes = _keyed("over", options)
    is_open = not (
        scenario.hardware or {"hardware", "workload.hlo"} & {*given, *axes, *scenario.sweep}
    )
    if is_open and (stored := stored_capture(scenario)) and stored.hardware:
        scenario = scenario.with_settings({"hardware": stored.hardware})
    # With no hardware yet, its parts wait for that of each point of a plan or a sweep.
    has_hardware = scenario.hardware or "hardware" in given
    waiting = [key for key in given if key.startswith("hardware.") and not has_hardware]
    scenario = scenario.with_settings({key: given[key] for key in given if key not in waiting})
    scenario = replace(
        scenario.with_passes(passes),
        sweep={key: axis for key, axis in scenario.sweep.items() if full_key(key) not in fixed},
        allows_code=bool(options.get("allow_code")),
        given_settings=given,
        given_passes=passes,
        notes=tuple(_idle_pass_notes(scenario, passes, options)),
    )
    for key in _hardware_first(axes):
        axis = [_from_working_folder(full_key(key), value) for value in _as_list(axes[key])]
        scenario = _with_axis(scenario, key, axis)
    if waiting and not _listed_hardware(scenario):
        raise nothing_to_change(waiting[0])
    return at_needed_stage(scenario)


def _idle_pass_notes(
    scenario: Scenario, passes: Sequence[Pass], options: Mapping[str, Any]
) -> Iterator[str]:
    """Name each given pass that the scenario has already, unless it overrides a sweep."""
    swept = {key.partition(".")[0] for key in (*scenario.sweep, *_keyed("over", options))}
    for given in passes:
        alike = (own for own in scenario.passes if own.name == given.name)
        has_it = any(own.model_dump() == given.model_dump() for own in alike)
        is_fixed = given.name in swept and given.model_fields_set
        if has_it and not (is_fixed or "passes" in swept):
            yield f"--pass {given.text} changes nothing, since the scenario has it already."


def _listed_hardware(scenario: Scenario) -> Sequence[Any]:
    plan = scenario.settings.plan
    return scenario.sweep.get("hardware") or (plan.hardware if plan else ())


def listed_passes(passes: Any) -> Any:
    """Make a list of any iterable of passes. A single pass stays as it is."""
    is_many = isinstance(passes, Iterable) and not isinstance(passes, str | Mapping)
    return list(passes) if is_many else passes


def input_files(scenario: Scenario) -> list[Path]:
    """List the modules, profiles and model files that a scenario or any of its points reads."""
    variants = [
        scenario.with_settings({key: value})
        for key, axis in scenario.sweep.items()
        if full_key(key).startswith("workload") and axis != "auto"
        for value in axis
    ]
    workloads = [variant.settings.workload for variant in (scenario, *variants)]
    names = {
        str(name)
        for workload in workloads
        for name in (workload.hlo, workload.profile, (workload.transformer or {}).get("model"))
        if name
    }
    names |= {module.hlo for module in scenario.settings.finished}
    return [scenario.folder / name for name in names]


def hardware_files(hardware: str) -> list[Path]:
    """List the file that `--hardware` names, if it names one, and the files that it extends."""
    files: list[Path] = []
    folder, name = Path(), hardware.strip()
    while written := _HARDWARE_FILE.match(name):
        path = as_path(folder / written[0])
        if not path.is_file() or any(map(path.samefile, files)):
            break  # loading it says what is wrong
        files.append(path)
        content = read_document(path, HARDWARE_FORMAT).content
        folder, name = path.parent, str(content.get("extends"))
    return files


def _keyed(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(given := options.get(name) or {}, Mapping):
        raise OptionError(f"`{name}` cannot be `{given}`: it takes `key: value` pairs.")
    return {str(key): value for key, value in given.items()}


def _given_settings(options: Mapping[str, Any]) -> dict[str, Any]:
    """Collect the caller's settings by full key. Each entry of a mapping is one setting."""
    named = [(OPTIONS[name].key, options.get(name)) for name in OPTIONS if name != "passes"]
    others = [(full_key(key), value) for key, value in _keyed("settings", options).items()]
    given: dict[str, Any] = {}
    for key, value in (*named, *others):
        if key is None or value is None:
            continue
        option = option_at(key)
        if option and option.key == key and option.form == "mapping" and isinstance(value, Mapping):
            entries = {f"{key}.{name}": entry for name, entry in value.items()}
            given |= {name: _from_working_folder(name, entry) for name, entry in entries.items()}
        else:
            given[key] = _from_working_folder(key, value)
    return given


def _from_working_folder(key: str, value: Any) -> Any:
    """Make a file that the caller names absolute, since it is not relative to the scenario."""
    if not isinstance(value, str | PathLike):
        return value
    text, option = os.fspath(value), option_at(key)
    if key in ("hardware", "hardware.extends"):
        is_file = any(suffix in text.lower() for suffix in YAML_SUFFIXES)
    else:
        is_path = key.endswith(FILE_FLAGS) or bool(option and option.form == "path")
        is_file = is_path and os.path.lexists(text)
    return str(Path(text).absolute()) if is_file else text


def _hardware_first(axes: Mapping[str, Any]) -> list[str]:
    return sorted(axes, key=lambda key: key != "hardware")


def _as_list(given: Any) -> list[Any]:
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        return [given]
    values: list[Any] = []
    for value in islice(given, MAX_POINTS + 1):  # enough to refuse it
        if values and str(value).startswith(INLINE_OPTIONS):  # its comma did not end the hardware
            values[-1] = f"{values[-1]},{value}"
        else:
            values.append(value.item() if hasattr(value, "item") else value)  # NumPy's too
    return values


def _with_axis(scenario: Scenario, key: str, given: Any) -> Scenario:
    """Sweep a scenario over one more setting. Each value is tried now, not halfway through."""
    axis: Axis = _as_list(given)
    if axis == ["auto"] and key != "schedule":
        axis = "auto"
    if not axis:
        raise OptionError(f"`{key}` has no values to sweep. List some, such as [0, 50, 100].")
    same = [other for other in scenario.sweep if other != key and full_key(other) == full_key(key)]
    sweep = {other: scenario.sweep[other] for other in scenario.sweep if other not in same}
    sweep[key] = axis
    if math.prod(len(values) for values in sweep.values() if values != "auto") > MAX_POINTS:
        raise OptionError(f"the sweep has over {MAX_POINTS:,} points. List fewer values.")
    others = _listed_hardware(scenario)
    hardware = {"hardware": others[0]} if others else {}
    for number, value in enumerate([0] if axis == "auto" else axis):
        try:
            _ = scenario.with_settings(hardware | {key: value}).transformer
        except SettingError as error:
            raise OptionError(str(error), (number,)) from None
    return replace(scenario, sweep=sweep)


def _read_scenario(path: Path) -> Scenario:
    document = read_document(path, SCENARIO_FORMAT)
    return _scenario_of(plain(document.content), path.stem, path.parent, document.locating)


def _as_in_a_file(value: Any) -> Any:
    """Give a Python value the types that YAML would give it."""
    if isinstance(value, Mapping):
        return {str(key): _as_in_a_file(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_in_a_file, value))
    return os.fspath(value) if isinstance(value, PathLike) else value


@contextmanager
def _locating_key(*prefix: str | int) -> Iterator[None]:
    """Name the key of a mapping that an error is about, as a line does for a file."""
    try:
        yield
    except SettingError as error:
        keys = (*prefix, *(error.path if isinstance(error, OptionError) else ()))
        raise SettingError(f"scenario{''.join(f'[{key!r}]' for key in keys)}: {error}") from None


def _scenario_of(
    content: dict[str, Any],
    default_name: str,
    folder: Path,
    locating: Callable[..., AbstractContextManager[None]],
) -> Scenario:
    with locating():
        known = [*_OWN_SYNTAX, *Settings.model_fields]
        if stray := next((key for key in content if key not in known), None):
            if full_key(stray).startswith("workload."):
                raise OptionError(f"`{stray}` belongs under `workload`. Move it there.", (stray,))
            raise OptionError(f"`{stray}` is not a known key. {suggest(stray, known)}", (stray,))
        settings = validated(Settings, {k: v for k, v in content.items() if k not in _OWN_SYNTAX})
    name, description = str(content.get("name", default_name)), str(content.get("description", ""))
    scenario = Scenario(name, settings, folder, description.strip())
    with locating("workload", "hlo"):
        if settings.workload.hlo and not (module := folder / settings.workload.hlo).exists():
            raise missing_file(module)
    with locating("workload", "transformer"):
        _ = scenario.transformer
    for number, hardware in enumerate(settings.plan.hardware if settings.plan else ()):
        with locating("plan", "hardware", number):
            scenario.with_settings({"hardware": hardware})
    for key in ("hardware", "passes"):
        if content.get(key) is not None:
            with locating(key):
                scenario = scenario.with_settings({key: content[key]})
    axes = content.get("sweep") or {}
    with locating("sweep"):
        if not isinstance(axes, dict):
            raise OptionError("`sweep` takes `setting: [values]` pairs.")
    for key in _hardware_first(axes):
        with locating("sweep", key):
            scenario = _with_axis(scenario, key, axes[key])
    for number, finished in enumerate(settings.finished):
        with locating("finished", number):
            if not (module := folder / finished.hlo).exists():
                raise missing_file(module)
            if set(finished.at) != set(axes):
                raise OptionError(f"`at` needs a value for each swept setting: {', '.join(axes)}.")
    return scenario
