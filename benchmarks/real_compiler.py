"""`--compiler xla` against the recorded modules that the GPU compiler finished.

usage: real_compiler.py DATA_FOLDER [NAME...]

Times are hlosim's on both sides. The recorded peaks are XLA's own. It fails if a point is off by
more than 5% in either.
"""

import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import hlosim
from hlosim.scenarios.compilers.installed import compiler_version
from hlosim.sim.hardware.files import load_hardware

TOLERANCE = 0.05


def errors(data: Path, names: Sequence[str]) -> Iterator[tuple[str, float, float]]:
    """Yield each GPU point's name, and its relative errors in time and in peak memory."""
    folder = data / "corpus" / "recompiled"
    for path in sorted(folder.glob("*.json")):
        case = json.loads(path.read_text())
        hardware = case["hardware"]
        if (names and path.stem not in names) or load_hardware(hardware).chip.kind != "gpu":
            continue
        module = hlosim.load(folder / case["module"])
        for number, point in enumerate(case["points"]):
            ours = hlosim.simulate(module, hardware, passes=point["passes"], compiler="xla")
            recorded = hlosim.simulate(hlosim.load(folder / point["finished"]), hardware)
            yield (
                f"{path.stem}.{number}",
                ours.step_seconds / recorded.step_seconds - 1,
                ours.peak_memory_bytes / point["peak_memory_bytes"] - 1,
            )


def main() -> None:
    if not (version := compiler_version(load_hardware("h100"))):
        print("Skipped --compiler xla: it needs the gpu extra (pip install '.[gpu]').")
        return
    sizes = []
    for name, time, peak in errors(Path(sys.argv[1]), sys.argv[2:]):
        print(f"{name:24} time {time:+7.1%}  peak {peak:+7.1%}", flush=True)
        sizes += [abs(time), abs(peak)]
    print(f"With {version}, the worst is {max(sizes):.1%}. The target is {TOLERANCE:.0%}.")
    sys.exit(max(sizes) > TOLERANCE)


if __name__ == "__main__":
    main()
