"""What `hlosim reorder` gains on finished GPU modules, and how long it takes.

usage: reordering.py DATA_FOLDER [NAME...]

Every time of a step is simulated. It takes about two minutes, and fails if a target is missed.
MaxText's row needs the real GPU compiler.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import NamedTuple

import hlosim
from hlosim.scenarios.compilers.installed import compiler_version
from hlosim.scenarios.studies.reordering.answer import UNROLLED
from hlosim.scenarios.studies.reordering.job import order_for_job
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.reordering.orders import NotSearchedError

MAXTEXT_FLAGS = (
    *(f"xla_gpu_enable_pipelined_{x}=true" for x in ("all_gather", "all_reduce", "reduce_scatter")),
    "xla_gpu_enable_while_loop_double_buffering=true",
    f"xla_gpu_all_gather_combine_threshold_bytes={2**30}",
    "xla_disable_hlo_passes=rematerialization",
)


class Case(NamedTuple):
    path: str
    size: str
    is_transformer: bool = True
    flags: tuple[str, ...] = ()
    """If there are any, the real compiler finishes the module under them."""


CASES = {
    "Llama 70B": Case("corpus/gpu/llama_70b_fsdp8_tp8", "8x8"),
    "Scanned Llama": Case("corpus/recompiled/llama_scan_h100.0", "4x8"),
    "Chain, gathers merged": Case("corpus/recompiled/regather16.3", "4x4", False),
    "MaxText 405B": Case("public/llama31_405b_bf16_64x8", "64x8", flags=MAXTEXT_FLAGS),
    "Llama 1B": Case("corpus/recompiled/llama_1b.0", "1x8"),
    "Chain, none merged": Case("corpus/recompiled/regather16.0", "4x4", False),
    "Llama 8B": Case("corpus/gpu/llama_8b_fsdp8", "1x8"),
    "Llama 8B, unrolled": Case("corpus/gpu/llama_8b_fsdp8_unrolled", "1x8"),
    "Small Llama, unrolled": Case("corpus/recompiled/llama_unrolled_h100.0", "1x8"),
    "Mixture of experts": Case("corpus/gpu/moe_ep8", "1x8", False),
    "Chain of 8": Case("corpus/recompiled/chain8.0", "1x8", False),
}
TIMED = "Llama 70B"


class Row(NamedTuple):
    gain: float
    gain_as_looped: float
    least_speedup: float
    above_bound: float
    cpu_seconds: float
    gibibytes: float


def measure(data: Path, name: str) -> Row:
    case = CASES[name]
    command = [sys.executable, "-m", "hlosim", "reorder", f"{data / case.path}.hlo.gz", "--json"]
    command += ["--hardware", f"h100:{case.size}", *(["--compiler", "xla"] if case.flags else [])]
    command += [f"--flag={flag}" for flag in case.flags]
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    found, usage = json.load(child.stdout), os.wait4(child.pid, 0)[2]
    own, best = (found["points"][n]["step_seconds"] for n in (0, found["recommended"]))
    as_looped = min(
        point["step_seconds"]
        for point in found["points"]
        if not point["over_budget"] and point["settings"]["order"] != UNROLLED
    )
    row = Row(
        1 - best / own,
        1 - as_looped / own,
        min(found.get("perturbed_speedups", {}).values(), default=1),
        best / found["lower_bound_seconds"] - 1,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20),
    )
    print(
        f"| {name} | {case.size} | {own * 1e3:,.1f} | {row.gain:.1%} | {row.gain_as_looped:.1%} | "
        f"{row.least_speedup:.2f}x | {row.above_bound:.1%} | {found.get('verdict', '')} |",
        flush=True,
    )
    return row


def job_seconds(data: Path) -> float:
    """Time all that a job adds to its compile, but for XLA's printing and parsing of the text."""
    began, case = time.process_time(), CASES[TIMED]
    with suppress(NotSearchedError):
        module = hlosim.load(f"{data / case.path}.hlo.gz")
        hlosim.parse(str(order_for_job(module, load_hardware(f"h100:{case.size}"), None).module))
    return time.process_time() - began


def main(data: Path, names: list[str]) -> int:
    can_compile = compiler_version(load_hardware("h100"))
    names = names or [name for name, case in CASES.items() if can_compile or not case.flags]
    print("| Module | H100s | XLA, ms | Gain | Not unrolled | Perturbed | Above bound | Verdict |")
    print("| --- " * 8 + "|")
    rows = {name: measure(data, name) for name in names}
    above = [row.above_bound for name, row in rows.items() if CASES[name].is_transformer]
    checks = [
        ("Median gain, %", 100 * median(row.gain for row in rows.values()), "least", 10),
        ("Worst perturbed speed-up", min(row.least_speedup for row in rows.values()), "least", 1),
        ("Transformers above the bound, %", 100 * max(above, default=0), "most", 10),
    ]
    if TIMED in rows:
        checks += [
            (f"{TIMED}, seconds of CPU", rows[TIMED].cpu_seconds, "most", 20),
            (f"{TIMED}, GiB", rows[TIMED].gibibytes, "most", 1),
            (f"{TIMED} in a job, seconds of CPU", job_seconds(data), "most", 15),
        ]
    misses = 0
    for title, figure, side, target in checks:
        misses += (is_missed := figure < target if side == "least" else figure > target)
        print(f"{title}: {figure:.2f} (at {side} {target}){' MISSED' * is_missed}")
    return min(misses, 1)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
