"""The estimate against the modules that the real compilers finished, after the same passes.

usage: recompiled.py DATA_FOLDER [NAME...]

Times are hlosim's on both sides. The finished modules' peaks are XLA's own.
"""

import json
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import hlosim
from rows import Comparison

SIGN_SLACK = 0.10
"""A change in memory that is within this of the real one may have either sign."""


@dataclass(frozen=True)
class Point:
    name: str
    passes: list[str]
    seconds: tuple[float, float]
    peak_bytes: tuple[float, float]
    """Each is the estimate's, then the finished module's."""


@dataclass(frozen=True)
class WhatIf:
    """A point's relative change from the first of its case: estimated, then real."""

    name: str
    time: tuple[float, float]
    memory: tuple[float, float]

    @property
    def is_memory_right(self) -> bool:
        return memory_changes_agree(*self.memory)


def memory_changes_agree(estimated: float, real: float) -> bool:
    return estimated * real > 0 or abs(estimated - real) <= SIGN_SLACK


def cases(data: Path, names: Sequence[str] = (), kind: str = "recompiled") -> Iterator[list[Point]]:
    folder = data / "corpus" / kind
    for path in sorted(folder.glob("*.json")):
        if names and path.stem not in names:
            continue
        case = json.loads(path.read_text())
        module, hardware, points = hlosim.load(folder / case["module"]), case["hardware"], []
        for number, point in enumerate(case["points"]):
            estimate = hlosim.simulate(hlosim.transform(module, point["passes"]), hardware)
            finished = hlosim.simulate(hlosim.load(folder / point["finished"]), hardware)
            seconds = estimate.step_seconds, finished.step_seconds
            peaks = estimate.peak_memory_bytes, point["peak_memory_bytes"]
            points.append(Point(f"{path.stem}.{number}", point["passes"], seconds, peaks))
        yield points


def what_ifs(points: list[Point]) -> Iterator[WhatIf]:
    def changes(new: tuple[float, float], old: tuple[float, float]) -> tuple[float, float]:
        return new[0] / old[0] - 1, new[1] / old[1] - 1

    first, *others = points
    for each in others:
        time = changes(each.seconds, first.seconds)
        yield WhatIf(each.name, time, changes(each.peak_bytes, first.peak_bytes))


def comparisons(data: Path) -> Iterator[Comparison]:
    everything, title = list(cases(data)), "The estimate against the finished module"
    points = [each for case in everything for each in case]
    changes = [each for case in everything for each in what_ifs(case)]
    times, peaks = [each.seconds for each in points], [each.peak_bytes for each in points]
    yield Comparison(f"{title}: time", times, {"median": 8, "worst": 25}, "ESTIMATE_TIME_ERROR")
    yield Comparison(
        f"{title}: XLA's peak memory", peaks, {"median": 12, "worst": 35}, "ESTIMATE_MEMORY_ERROR"
    )
    # A difference from 1 is an error in points.
    misses = [(1 + each.time[0] - each.time[1], 1.0) for each in changes]
    yield Comparison("A what-if's change in time, in points", misses, {"worst": 12})
    right = [(sum(each.is_memory_right for each in changes), len(changes))]
    title = (
        f"What-ifs of {len(changes)} whose change in memory is of the wrong sign by over 10 points"
    )
    yield Comparison(title, right, {"worst": 0})
    yield from _f32_comparisons(data)


def _f32_comparisons(data: Path) -> Iterator[Comparison]:
    everything, title = list(cases(data, kind="tpu-f32")), "An f32 program on a TPU"
    points = [each for case in everything for each in case]
    yield Comparison(f"{title}: time", [each.seconds for each in points], {"worst": 15})
    peaks = [each.peak_bytes for each in points]
    yield Comparison(f"{title}: XLA's peak memory", peaks, {"worst": 35})
    changes = [each for case in everything for each in what_ifs(case)]
    right = [(sum(each.memory[0] * each.memory[1] > 0 for each in changes), len(changes))]
    yield Comparison(f"{title}: changes in memory of the wrong sign", right, {"worst": 0})


def main() -> None:
    times, peaks, changes = [], [], []
    data, names = Path(sys.argv[1]), sys.argv[2:]
    for points in (*cases(data, names), *cases(data, names, "tpu-f32")):
        for each in points:
            times.append(each.seconds[0] / each.seconds[1] - 1)
            peaks.append(each.peak_bytes[0] / each.peak_bytes[1] - 1)
            print(f"{each.name:24} time {times[-1]:+7.1%}  peak {peaks[-1]:+7.1%}  {each.passes}")
        for change in what_ifs(points):
            changes.append(change)
            print(
                f"  {change.name:22} time {change.time[0]:+.0%} (real {change.time[1]:+.0%})"
                f", memory {change.memory[0]:+.0%} (real {change.memory[1]:+.0%})"
            )
    for title, errors in (("Time", times), ("Peak", peaks)):
        sizes = list(map(abs, errors))
        print(f"{title}: median {statistics.median(sizes):.1%}, worst {max(sizes):.1%}")
    worst = max((abs(each.time[0] - each.time[1]) for each in changes), default=0)
    right = sum(each.is_memory_right for each in changes)
    print(f"What-ifs: worst {100 * worst:.0f} points; memory right in {right}/{len(changes)}")


if __name__ == "__main__":
    main()
