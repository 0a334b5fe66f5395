"""A step's time in parts that add up to it, under the names that every report uses."""

from collections import Counter
from typing import Literal

from hlosim.sim.engine.labels import HOST_COPY
from hlosim.sim.engine.timeline import COPY_WAIT
from hlosim.sim.lowering.steps import PICOSECONDS
from hlosim.sim.result import Result

TimePart = Literal[
    "Compute",
    "Matmuls and attention",
    "Other kernels",
    "Idle",
    "Waits for copies",
    "Waits for host copies",
    "Exposed communication",
]
MATRIX_KINDS = ("matmul", "attention", "convolution")


def time_parts(result: Result) -> dict[TimePart, float]:
    """Split the step into seconds. A result without a breakdown has its compute in one part."""
    parts: dict[TimePart, float] = {"Compute": result.compute_seconds}
    if result.breakdown:
        kinds = result.breakdown.by_kind
        others = kinds.keys() - {*MATRIX_KINDS, "idle", COPY_WAIT}
        parts = {
            "Matmuls and attention": sum(kinds.get(kind, 0) for kind in MATRIX_KINDS),
            "Other kernels": sum(kinds[kind] for kind in sorted(others)),
            "Idle": kinds.get("idle", 0),
            **copy_waits(result),
        }
    parts["Exposed communication"] = result.exposed_communication_seconds
    return {name: seconds for name, seconds in parts.items() if seconds}


def shown_compute_seconds(result: Result) -> float:
    """Give what reports call compute: `compute_seconds` without its waits for copies."""
    return max(result.compute_seconds - sum(copy_waits(result).values()), 0)


def copy_waits(result: Result) -> dict[TimePart, float]:
    """Give the waits for the device's own copies. Without a timeline, they get one name."""
    waits: Counter[TimePart] = Counter()
    for timeline in result.timelines[:1]:
        for (stream, ref), runs in timeline.runs.items():
            if stream == "copy waits" and runs.picoseconds:
                is_host = timeline.label_of(ref).kind == HOST_COPY
                waits["Waits for host copies" if is_host else "Waits for copies"] += (
                    runs.picoseconds
                )
    if waits:
        return {name: time / PICOSECONDS for name, time in waits.most_common()}
    name: TimePart = "Waits for host copies" if result.host_bytes else "Waits for copies"
    seconds = result.breakdown.by_kind.get(COPY_WAIT) if result.breakdown else None
    return {name: seconds} if seconds else {}
