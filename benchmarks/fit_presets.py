"""Prints the figures that the presets mark [fit], fitted anew from their present values.

usage: fit_presets.py DATA_FOLDER [FIT...]

Each fit sees every other timing, or every other module, so the rest are a fair test.
Those of GPUs' matmuls are in fit_matmuls.py.
"""

import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import measurements as data
from hlosim.reports.summaries.calibration import figure_text
from hlosim.sim.calibration import fitting
from hlosim.sim.calibration.samples import Predictor, Sample, TimedCollective, TimedKernel
from hlosim.sim.hardware.files import load_hardware

Fit = tuple[list[Predictor], Sequence[str]]

# A few hops cannot be told from the launch, but a large cluster has many: these stay NCCL's own.
HELD = (
    "in_switch.hop_latency",
    "point_to_point.hop_latency",
    "network.low_latency.hop_latency",
    "interconnect.hop_latency",
)
LINKS = [key for key in fitting.INTERCONNECT_KEYS if not key.endswith(HELD)]
NETWORK = [key for key in fitting.NETWORK_KEYS if not key.endswith(HELD)]
TPU_CHIP = [
    f"chip.{key}" for key in ("matmul_efficiency", "memory_efficiency", "serial_fraction", "launch")
]


def on(preset: str, samples: Sequence[Sample]) -> Predictor:
    return Predictor(load_hardware(preset), samples)


def even_sizes(samples: list[TimedCollective]) -> list[TimedCollective]:
    return [each for each in samples if round(math.log2(each.size_bytes)) % 2 == 0]


def against_cycles(path: Path) -> Predictor:
    """Take a module's compiler estimates as timings, weighted so that modules count alike."""
    estimates = data.compiler_estimates(path)
    total = sum(seconds * runs for _, seconds, runs in estimates)
    kernels = [
        TimedKernel(work, seconds, 10 * seconds * runs / total) for work, seconds, runs in estimates
    ]
    return on(data.target(path), [each for each in kernels if each.weight > 1e-3])


def fits(folder: Path) -> dict[str, Callable[[], Fit]]:
    def one_host(name: str) -> Fit:
        return [on(name, even_sizes(data.nccl(folder, "aic", name.upper(), 2**16)))], LINKS

    def several_hosts() -> Fit:
        samples = data.nccl(folder, "cluster10-h100-10x", "H100") + data.nccl(
            folder, "gcp", "H200", 1
        )
        return [on("h100", even_sizes(samples))], NETWORK

    def torus(name: str, *keys: str) -> Fit:
        return [on(name, data.tpu_collectives(folder, 1)[name][::2])], [
            f"interconnect.{key}" for key in keys
        ]

    modules = sorted(folder.glob("corpus/tpu/*.hlo.gz"))[::2]
    return {
        "h100-links": lambda: one_host("h100"),
        "a100-links": lambda: one_host("a100"),
        "b200-links": lambda: one_host("b200"),
        "h100-network": several_hosts,
        "v5e-links": lambda: torus("v5e", "efficiency", "launch"),
        "v5p-links": lambda: torus("v5p", "efficiency"),
        "7x-links": lambda: torus("7x", "efficiency", "launch"),
        "v5e-chip": lambda: (
            list(map(against_cycles, modules)),
            ["chip.matmul_half_depth", "chip.vector_efficiency", "chip.serial_fraction"],
        ),
        "7x-chip": lambda: ([on("7x", data.tpu_kernels(folder)["7x"][::2])], TPU_CHIP),
    }


if __name__ == "__main__":
    every_fit = fits(Path(sys.argv[1]))
    for fit_name in sys.argv[2:] or every_fit:
        for key, value in fitting.fit(*every_fit[fit_name]()).items():
            print(fit_name, key, figure_text(key, value), flush=True)
