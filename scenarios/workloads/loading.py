"""Where a scenario's program comes from: a file, the transformer generator, or JAX."""

import json

from hlosim.hlo.devices import set_device_counts
from hlosim.hlo.errors import SettingError
from hlosim.hlo.ir import Module
from hlosim.hlo.text.files import load_module
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.settings.transformer import Transformer
from hlosim.scenarios.workloads.capture import Capture, capture
from hlosim.scenarios.workloads.programs import SharedProgram, module_of
from hlosim.scenarios.workloads.transformer.meshes import usual_mesh
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.sizing import device_count


class Workloads:
    """A store of the programs that scenarios name. `given` stands for a workload's file.

    Each program is read only once, which standard input also requires.
    """

    def __init__(self, given: Module | None = None) -> None:
        self._given = given
        self._programs: dict[object, SharedProgram] = {}
        self._captures: dict[str, Capture] = {}

    def module(self, scenario: Scenario) -> Module:
        return module_of(self.shared_program(scenario).program)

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

    def hardware(self, scenario: Scenario) -> Hardware | None:
        """Give a scenario's hardware, with the placement that JAX chose if it is a capture."""
        hardware = scenario.hardware
        if not scenario.settings.workload.jax or not hardware or hardware.placement:
            return hardware
        return hardware.model_copy(update={"placement": self._captured(scenario).placement})

    def _file(self, scenario: Scenario) -> tuple[str, list[str]]:
        workload = scenario.settings.workload
        if workload.hlo:
            return "-" if workload.hlo == "-" else str(scenario.folder / workload.hlo), []
        found = self._captured(scenario)
        path = found.before_cse if workload.stage == "before-cse" else found.scheduled
        if path is None:
            raise SettingError(
                "the compiler left no module from before CSE. Use `stage: scheduled`."
            )
        return str(path), found.notes

    def _captured(self, scenario: Scenario) -> Capture:
        workload, hardware = scenario.settings.workload, scenario.hardware
        if not scenario.allows_code:
            raise SettingError(
                f"the scenario would run the Python in `{workload.jax}`. If you trust it, add "
                "--allow-code (in Python, allow_code=True)."
            )
        if hardware is None:
            raise SettingError("a `jax` workload needs hardware to compile for, such as v5e:8.")
        key = json.dumps([workload.jax, workload.arguments, hardware.model_dump()], default=str)
        if key not in self._captures:
            self._captures[key] = capture(
                str(workload.jax), hardware, workload.arguments, scenario.folder
            )
        return self._captures[key]


def _with_mesh(spec: Transformer, hardware: Hardware | None) -> Transformer:
    devices = device_count(hardware) if hardware else None
    if spec.mesh or not devices:
        return spec
    return spec.model_copy(update={"mesh": usual_mesh(spec, devices)})
