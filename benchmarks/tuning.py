"""What `hlosim tune` gains on a scanned Llama, and whether its JAX program repeats that.

usage: tuning.py DATA_FOLDER

It runs the real GPU compiler up to 25 times, and fails if a target is missed.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import hlosim
from hlosim.scenarios.compilers.installed import compiler_version
from hlosim.scenarios.compilers.spelling import shell_line
from hlosim.sim.hardware.files import load_hardware

COMPILES = 24
REPEAT_ERROR = 0.05
"""The share by which the time of a recompiled module may differ from that of the job's own."""
LEAST_GAIN = 0.12
HARDWARE = "h100:4x8"
PROGRAM = """
import sys
sys.path.insert(0, {corpus!r})
from workloads import llama

def make(devices):
    sizes = dict(layers=32, d=4096, ffn=14336, heads=32, kv=8, seq=2048, batch=32, fsdp=32)
    step, arguments = llama(devices, **sizes)
    return step.lower(*arguments)
"""


def captured_seconds(corpus: Path, environment: dict[str, str]) -> float:
    """Compile the JAX program under these variables alone, as a job would, and simulate it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "program.py").write_text(PROGRAM.format(corpus=str(corpus.resolve())))
        command = ["capture", "program.py:make", "--hardware", HARDWARE, "--out", "."]
        subprocess.run(
            [sys.executable, "-m", "hlosim", *command],
            cwd=folder,
            env=os.environ | environment,
            stdout=subprocess.DEVNULL,
            check=True,
        )
        module = hlosim.load(Path(folder, "scheduled.hlo.gz"))
    return hlosim.simulate(module, HARDWARE).step_seconds


def main(data: Path) -> int:
    if not compiler_version(load_hardware(HARDWARE)):
        print("Skipped: this needs the real GPU compiler. Run: pip install 'hlosim[gpu]'")
        return 0
    corpus = data / "corpus"
    case = json.loads((corpus / "recompiled" / "llama_scan_h100.json").read_text())
    found = hlosim.tune(
        corpus / "recompiled" / case["module"], hardware=HARDWARE, compiles=COMPILES
    )
    first, best = (found.points[n].result.step_seconds for n in (0, found.recommended or 0))
    repeated = captured_seconds(corpus, found.environment)
    gain, error = 1 - best / first, repeated / best - 1
    print(shell_line(found.environment))
    print(f"Tuned in {found.compiles} compiles: {first * 1e3:.1f} ms to {best * 1e3:.1f} ms.")
    print(f"Gain: {gain:.1%} (target: at least {LEAST_GAIN:.0%}).")
    print(f"A plain capture: {repeated * 1e3:.1f} ms, {error:+.1%} (within {REPEAT_ERROR:.0%}).")
    return 0 if gain >= LEAST_GAIN and abs(error) <= REPEAT_ERROR else 1


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1])))
