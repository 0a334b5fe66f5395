"""Works out the time of each instruction from the events of a JAX profile."""

import math
import statistics
from collections import defaultdict
from pathlib import Path

from hlosim.hlo.analysis.trip_counts import execution_counts
from hlosim.hlo.ir import Module
from hlosim.hlo.ops.async_forms import is_done, start_of
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.hlo.support.errors import SettingError
from hlosim.sim.profiles.traced_programs import require_finished, traced_names, with_start_names
from hlosim.sim.profiles.traces import HOW_TO_TRACE, kernel_events

_KernelKey = tuple[str, str]
"""The name of an instruction, and of one of the kernels that it launches."""

_FIRST_KERNELS = 3


def read_profile(path: Path, module: Module) -> dict[str, float]:
    """Return the seconds of one execution, by instruction name, on the busiest device."""
    require_finished(module)
    runs = {
        instruction.name: count
        for computation, count in execution_counts(module, count_devices(module).known_grid).items()
        for instruction in computation.instructions
        if count and instruction.opcode not in CONTROL_FLOW
    }
    devices: dict[tuple[str, str], dict[_KernelKey, list[float]]] = defaultdict(
        lambda: defaultdict(list)
    )
    names = traced_names(module)
    for event in with_start_names(list(kernel_events(path)), module):
        name = names.get(event.instruction, "")
        if name in runs and event.module in (None, module.name):
            devices[event.process, event.device][name, event.name].append(event.seconds)
    if not devices:
        raise SettingError(f"{path} times no instruction of `{module.name}`. {HOW_TO_TRACE}")
    durations = max(devices.values(), key=lambda times: sum(map(sum, times.values())))
    launches = {kernel: len(times) / runs[kernel[0]] for kernel, times in durations.items()}
    # By the first few kernels, which ran in every step even if the trace ends within one.
    steps = math.ceil(min(list(launches.values())[:_FIRST_KERNELS]))
    # A done only waits, so its time belongs to the transfer that its start began.
    dones = (instruction for instruction in module.instructions() if is_done(instruction))
    owners = {done.name: start.name for done in dones if (start := start_of(done))}
    seconds: dict[str, float] = defaultdict(float)
    for (name, kernel), times in durations.items():
        repeats = max(math.floor(launches[name, kernel] / steps), 1)
        seconds[owners.get(name, name)] += statistics.fmean(times) * repeats
    return dict(seconds)
