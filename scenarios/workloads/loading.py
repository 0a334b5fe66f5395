"""Where a scenario's program comes from: a file, the transformer generator, or JAX."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from hlosim.hlo.ir import Module
from hlosim.hlo.ops.devices import set_device_counts
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.text.files import load_module
from hlosim.scenarios.compilers.delivery import environment_flags
from hlosim.scenarios.compilers.records import BEFORE_CSE, SCHEDULED, Capture
from hlosim.scenarios.settings.captures import is_finished_capture, stored_capture
from hlosim.scenarios.settings.scenario import Scenario, nothing_to_change
from hlosim.scenarios.settings.values import FILE_FLAGS
from hlosim.scenarios.workloads.programs import SharedProgram
from hlosim.schedules.flags import FlagValue
from hlosim.sim.assumptions import other_chip_assumptions, unnamed_hardware_assumption
from hlosim.sim.hardware.architectures import NamedChip
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.sizing import device_count

if TYPE_CHECKING:
    from hlosim.scenarios.models.transformer import Transformer


class Workloads:
    """A cache of the programs that scenarios name, so that each is read only once.

    `given` is a module to use in place of a workload's file. `measured` is a profile that is read
    only to find out the chip.
    """

    def __init__(self, given: Module | None = None, measured: Path | None = None) -> None:
        self._given = given
        self._measured = measured
        self._chips: dict[Path, NamedChip | None] = {}
        self._programs: dict[object, SharedProgram] = {}
        self._captures: dict[str, Capture] = {}
        self._profiles: dict[tuple[Path, SharedProgram], dict[str, float]] = {}

    def module(self, scenario: Scenario) -> Module:
        return self.shared_program(scenario).module

    def shared_program(self, scenario: Scenario) -> SharedProgram:
        if spec := scenario.transformer:
            spec = _with_mesh(spec, scenario.hardware)
            return self._programs.setdefault(spec, SharedProgram(spec))
        workload = scenario.settings.workload
        path, notes = self._file(scenario)
        key = (path, workload.replicas, workload.partitions)
        if key not in self._programs:
            module = self._given or load_module(path)
            if self._given and (workload.replicas or workload.partitions):
                module = module.clone()
            set_device_counts(module, workload.replicas, workload.partitions)
            module.notes += notes
            self._programs[key] = SharedProgram(module)
        return self._programs[key]

    def measured_seconds(self, scenario: Scenario) -> dict[str, float]:
        """Give the times in a scenario's profile, which is read once for each program."""
        if not (profile := scenario.settings.workload.profile):
            return {}
        path, shared = scenario.folder / profile, self.shared_program(scenario)
        if (path, shared) not in self._profiles:
            from hlosim.sim.profiles.kernel_times import read_profile

            self._profiles[path, shared] = read_profile(path, shared.module)
        return self._profiles[path, shared]

    def hardware(self, scenario: Scenario) -> Hardware | None:
        """Give a scenario's hardware or else its profile's, with JAX's placement for a capture."""
        stored = stored_capture(scenario)
        hardware = scenario.hardware or (stored.loaded_hardware() if stored else None)
        if not hardware and (parts := scenario.given_parts(["hardware"])):
            raise nothing_to_change(next(iter(parts)))
        for profile in self._describing_profiles(scenario):
            if profile not in self._chips:
                from hlosim.sim.profiles.traced_chips import traced_chip

                self._chips[profile] = traced_chip(profile)
            if chip := self._chips[profile]:
                hardware = _as_traced(hardware, chip, profile)
                break
        if not (stored or scenario.settings.workload.jax) or not hardware or hardware.placement:
            return hardware
        placement = stored.placement_on(hardware) if stored else self.captured(scenario).placement
        return hardware.model_copy(update={"placement": placement})

    def _describing_profiles(self, scenario: Scenario) -> Iterator[Path]:
        """Yield the profiles that may name the chip: the given one, and then the module's own."""
        workload = scenario.settings.workload
        if self._measured:
            yield self._measured
        if workload.profile:
            yield scenario.folder / workload.profile
        if workload.hlo and not scenario.hardware:
            source = Path(self.module(scenario).source)
            if ".pb" in source.suffixes:
                yield source

    def _file(self, scenario: Scenario) -> tuple[str, list[str]]:
        workload = scenario.settings.workload
        if workload.hlo and not stored_capture(scenario):
            return "-" if workload.hlo == "-" else str(scenario.folder / workload.hlo), []
        found = self.captured(scenario)
        path = found.scheduled if is_finished_capture(scenario) else found.before_cse
        if path is None:
            raise SettingError(
                "the compiler left no module from before CSE. Use `stage: scheduled`, with no "
                "--compiler."
            )
        return str(path), found.notes

    def captured(self, scenario: Scenario) -> Capture:
        """Give the capture in a workload's folder, or else capture its function."""
        workload, hardware = scenario.settings.workload, scenario.hardware
        if stored := stored_capture(scenario):
            folder = scenario.folder / str(workload.hlo)
            early = folder / BEFORE_CSE if (folder / BEFORE_CSE).is_file() else None
            return Capture(folder / SCHEDULED, early, stored.placement, {}, True, stored.notes)
        from hlosim.scenarios.workloads.capture import capture

        if not scenario.allows_code:
            raise SettingError(
                f"the scenario would run the Python in `{workload.jax}`. If you trust it, add "
                "--allow-code (in Python, allow_code=True)."
            )
        if hardware is None:
            raise SettingError("a `jax` workload needs hardware to compile for, such as v5e:8.")
        flags = flags_of(scenario)
        if not is_finished_capture(scenario):  # a profile is for the compile that comes later
            flags = {name: value for name, value in flags.items() if name not in FILE_FLAGS}
        needs_before_cse = not is_finished_capture(scenario)
        recipe = [workload.jax, workload.arguments, hardware.model_dump(), flags, needs_before_cse]
        key = json.dumps(recipe, default=str)
        if key not in self._captures:
            self._captures[key] = capture(
                str(workload.jax),
                hardware,
                workload.arguments,
                scenario.folder,
                flags,
                needs_before_cse,
            )
        return self._captures[key]


def _as_traced(hardware: Hardware | None, chip: NamedChip, profile: Path) -> Hardware:
    """Use the chip that a profile names, unless the user named one, and note any caveat."""
    if hardware:
        notes = other_chip_assumptions(chip, hardware)
    else:
        hardware = load_hardware(preset := chip.required_preset(profile))
        reason = f", as the profile is of the {chip.description}"
        notes = [unnamed_hardware_assumption(preset, reason)]
    caveat = " ".join(filter(None, [*notes, hardware.caveat]))
    return hardware.model_copy(update={"caveat": caveat}) if notes else hardware


def flags_of(scenario: Scenario) -> dict[str, FlagValue]:
    """Return a scenario's flags, with the paths in them found from its folder."""
    stored = stored_capture(scenario)
    return (stored.flags if stored else {}) | {
        name: str((scenario.folder / Path(str(value)).expanduser()).absolute())
        if name in FILE_FLAGS and value
        else value
        for name, value in scenario.settings.flags.items()
    }


def side_files(scenario: Scenario) -> list[Path]:
    """List the files that the flags of any point name, and the one that is read as its profile."""
    swept = [
        scenario.with_settings({key: value})
        for key, axis in scenario.sweep.items()
        if key.partition(".")[0] == "flags" and axis != "auto"
        for value in axis
    ]
    every = [environment_flags().get("XLA_FLAGS", {}), *map(flags_of, (scenario, *swept))]
    paths = {Path(str(flags[name])) for flags in every for name in FILE_FLAGS if flags.get(name)}
    files = [file for path in paths for file in (path, *path.glob("*.pb*"))]
    if profile := scenario.settings.workload.profile:
        from hlosim.sim.profiles.traces import profile_file

        files.append(profile_file(scenario.folder / profile))
    return files


def _with_mesh(spec: "Transformer", hardware: Hardware | None) -> "Transformer":
    if spec.mesh or not hardware or not (devices := device_count(hardware)):
        return spec
    from hlosim.scenarios.workloads.transformer.meshes import usual_mesh

    return spec.model_copy(update={"mesh": usual_mesh(spec, devices, hardware)})
