"""Instruction times from a JAX profiler trace (`*.trace.json.gz`)."""

import json
import math
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from hlosim.hlo.analysis.trip_counts import execution_counts
from hlosim.hlo.collectives import start_of
from hlosim.hlo.devices import count_devices
from hlosim.hlo.errors import SettingError
from hlosim.hlo.ir import Module
from hlosim.hlo.opcodes import CONTROL_FLOW
from hlosim.hlo.text.files import decode_text, read_bytes, unzipped

Kernel = tuple[str, str]
"""The name of an instruction, and of one of the kernels that it launches."""

_FIRST_KERNELS = 3
_HOW_TO_TRACE = (
    "Trace the very program that the module is the after_optimizations dump of, with "
    "jax.profiler.trace(DIR, create_perfetto_trace=True). On a GPU, set "
    "--xla_gpu_enable_command_buffer= (empty), since command buffers hide the instructions."
)


def read_profile(path: Path, module: Module) -> dict[str, float]:
    """The seconds of one execution, by instruction name, on the device that was busiest."""
    if not module.is_scheduled:
        raise SettingError(
            f"a profile times a finished module, and this one is not. {_HOW_TO_TRACE}"
        )
    runs = {
        each.name: count
        for computation, count in execution_counts(module, count_devices(module).known_grid).items()
        for each in computation.instructions
        if count and each.opcode not in CONTROL_FLOW
    }
    devices: dict[Any, dict[Kernel, list[float]]] = defaultdict(lambda: defaultdict(list))
    for event in _events(path):
        args = event["args"] if isinstance(event.get("args"), dict) else {}
        kernel = str(event.get("name"))
        name = str(args.get("hlo_op", kernel)).removeprefix("%")
        is_ours = name in runs and args.get("hlo_module", module.name) == module.name
        if is_ours and not kernel.startswith("end: "):
            device = devices[str(event.get("pid")), str(args.get("device_ordinal"))]
            device[name, kernel].append(event["dur"] * 1e-6)
    if not devices:
        raise SettingError(f"{path} times no instruction of `{module.name}`. {_HOW_TO_TRACE}")
    durations = max(devices.values(), key=lambda times: sum(map(sum, times.values())))
    launches = {kernel: len(times) / runs[kernel[0]] for kernel, times in durations.items()}
    # By the first few kernels, which ran in every step even if the trace ends within one.
    steps = math.ceil(min(list(launches.values())[:_FIRST_KERNELS]))
    # A done only waits, so its time belongs to the transfer that its start began.
    dones = (each for each in module.instructions() if each.opcode.endswith("-done"))
    owners = {done.name: start.name for done in dones if (start := start_of(done))}
    seconds: dict[str, float] = defaultdict(float)
    for (name, kernel), times in durations.items():
        repeats = max(math.floor(launches[name, kernel] / steps), 1)
        seconds[owners.get(name, name)] += statistics.fmean(times) * repeats
    return dict(seconds)


def _events(path: Path) -> list[dict[str, Any]]:
    if path.is_dir():
        path = max(path.rglob("*trace.json*"), key=str, default=path)
    text = decode_text(unzipped(read_bytes(path), str(path)), str(path))
    try:
        content = json.loads(text)
        events = content["traceEvents"] if isinstance(content, dict) else content
        timed = [
            e
            for e in events
            if e.get("ph") == "X" and isinstance(e.get("dur"), int | float) and e["dur"] >= 0
        ]
        return sorted(timed, key=lambda event: float(event.get("ts", 0)))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise SettingError(
            f"{path} is not a JSON trace with `traceEvents`. {_HOW_TO_TRACE}"
        ) from None
