"""Compares each instruction's predicted time with its measured time."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hlosim.hlo.analysis.trip_counts import execution_counts, known_trip_counts
from hlosim.hlo.ir import Module
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.support.errors import SettingError
from hlosim.sim.analysis.kinds import WorkKind, kind_of
from hlosim.sim.calibration.measurement import Measurement
from hlosim.sim.lowering.steps import PICOSECONDS
from hlosim.sim.profiles.traced_programs import scheduled_instructions, some_names
from hlosim.sim.profiles.traces import HOW_TO_TRACE
from hlosim.sim.result import Result

CLOSE = 0.05
"""The share of a step within which a prediction is taken to agree."""
_MOST_UNTIMED = 0.5
_ODD_FACTOR = 2


@dataclass(frozen=True)
class Compared:
    """An instruction's predicted and measured time, over all its runs in one step."""

    name: str
    kind: WorkKind
    runs: int
    predicted_seconds: float
    measured_seconds: float
    is_wait: bool
    """Whether both times are the device's waits for a transfer, which is all that a TPU records."""

    @property
    def miss_seconds(self) -> float:
        return self.predicted_seconds - self.measured_seconds


def compare(result: Result, measured: Measurement, module: Module) -> list[Compared]:
    """Compare each instruction that was timed, the largest miss first."""
    timeline = result.timelines[0]
    runs, picoseconds = Counter[str](), Counter[str]()
    for (stream, ref), each in timeline.runs.items():
        runs[ref.name] = max(runs[ref.name], each.times)
        transfers = ("copy waits",) if ref.name in measured.waits else ("communication", "copies")
        if stream in ("compute", *transfers):
            picoseconds[ref.name] += each.picoseconds
    for (ref, _, measure), amount in timeline.by_instruction.items():
        if ref.name in measured.waits and measure not in ("count", "bytes", "busy"):
            picoseconds[ref.name] += amount
    compared = [
        Compared(
            instruction.name,
            kind_of(instruction),
            runs[instruction.name],
            picoseconds[instruction.name] / PICOSECONDS,
            measured.seconds[instruction.name],
            instruction.name in measured.waits,
        )
        for instruction in scheduled_instructions(module).values()
        if instruction.name in measured.seconds
    ]
    return sorted(compared, key=lambda each: -abs(each.miss_seconds))


def untimed(result: Result, measured: Measurement, path: Path) -> dict[str, float]:
    """Return the predicted seconds of what the profile lacks, and refuse it if that is most."""
    seconds: dict[str, float] = defaultdict(float)
    for (stream, ref), each in result.timelines[0].runs.items():
        if stream in ("compute", "communication") and each.picoseconds:
            seconds[ref.name] += each.picoseconds / PICOSECONDS
    ranked = sorted(seconds, key=lambda name: -seconds[name])
    missing = {name: seconds[name] for name in ranked if name not in measured.seconds}
    if sum(missing.values()) > _MOST_UNTIMED * sum(seconds.values()):
        raise SettingError(
            f"{path} is a profile of another module, or of part of a step: most of the work of "
            f"`{result.module}` is not in it, such as {some_names(list(missing))}. {HOW_TO_TRACE}"
        )
    return missing


def dominant_outlier(compared: Sequence[Compared], step_seconds: float) -> Compared | None:
    """Return the kernel that explains most of the step's error, if it is an outlier."""
    kernels = [row for row in compared if row.runs and not row.is_wait]
    if len(kernels) < 2:
        return None
    worst, *others = kernels
    ratios = [e.measured_seconds / e.predicted_seconds for e in others if e.predicted_seconds]
    expected = worst.predicted_seconds * (statistics.median(ratios) if ratios else 1)
    smaller, larger = sorted((expected, worst.measured_seconds))
    rest = abs(sum(row.miss_seconds for row in compared if row is not worst))
    is_large = abs(worst.miss_seconds) > max(rest, CLOSE * step_seconds)
    is_odd = larger > _ODD_FACTOR * smaller or rest < CLOSE * abs(worst.miss_seconds)
    # A slow collective says that the links are slow, and that is for a fit to mend.
    return worst if is_large and is_odd and worst.kind != "collective" else None


def traced_trip_counts(measured: Measurement, module: Module) -> dict[str, int]:
    """Return how often each loop ran, of those whose count the module does not give."""
    grid = count_devices(module).known_grid
    known, found = known_trip_counts(module, grid), dict[str, int]()

    def seen(names: Sequence[str]) -> int:
        return min(filter(None, map(measured.launches.get, names)), default=0)

    for computation, runs in execution_counts(module, grid).items():
        own = seen([instruction.name for instruction in computation.instructions]) or runs
        for loop in computation.instructions:
            if loop.opcode == "while" and known.get(loop) is None and own:
                inner = seen([instruction.name for instruction in loop.callee("body").instructions])
                if inner:
                    found[loop.name] = max(round(inner / own), 1)
    return found
