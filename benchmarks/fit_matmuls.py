"""Prints the GPU presets' figures for matmuls and attention, fitted anew from their present values.

usage: fit_matmuls.py DATA_FOLDER [FIT...]

Each fit sees the even rows of its tables. Later fits rest on earlier ones, so put the figures of
one kind into the presets before fitting the next.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import matmul_tables as tables
import numpy as np

import measurements as data
from hlosim.reports.summaries.calibration import figure_text
from hlosim.sim.calibration import fitting
from hlosim.sim.calibration.samples import Predictor, TimedKernel
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.traffic import Floats

Figures = dict[str, float]

GEMM = [*fitting.MATMUL_KEYS, "chip.matmul_serial_fraction"]
ATTENTION = [
    f"chip.attention_{key}" for key in ("efficiency", "half_keys", "softmax_share", "launch")
]
GROUPED = [f"chip.grouped_{key}" for key in ("speed", "half_rows", "launch")]
SUSTAINED = "chip.sustained_matmul_efficiency"


class _Sums(Predictor):
    """Predicts samples that are each the sum of several kernels."""

    def ratios(self, hardware: Hardware) -> Floats:
        sums = (each for each in self.samples if isinstance(each, tables.TimedKernels))
        return np.array([each.seconds_on(hardware.chip) / each.seconds for each in sums])


def _fit(preset: str, keys: Sequence[str], *sources: Sequence[TimedKernel]) -> Figures:
    hardware = load_hardware(preset)
    predictors = [
        (_Sums if isinstance(each[0], tables.TimedKernels) else Predictor)(hardware, each[::2])
        for each in sources
        if each
    ]
    return fitting.fit(predictors, keys)


def _gemms(folder: Path, preset: str) -> Figures:
    """Fit to aiconfigurator's large GEMMs, and to XLA's table where there is one.

    The two disagree by about 3 us a kernel, so a fit to both is a compromise.
    """
    # No large GEMM is short enough on an A100 to show its fixed cost.
    keys = [key for key in GEMM if preset != "a100" or not key.endswith("launch")]
    return _fit(preset, keys, tables.gemms(folder, preset), data.matmuls(folder, preset.upper()))


def _attention(folder: Path, preset: str) -> Figures:
    return _fit(preset, ATTENTION, tables.prefills(folder, preset), tables.decodes(folder, preset))


def _experts(folder: Path, preset: str) -> Figures:
    return _fit(preset, GROUPED, tables.experts(folder, preset))


def _longest_gemms(folder: Path, preset: str) -> Figures:
    """Take the rate of GEMMs that ran long enough to be throttled. held_out.py starts from it."""
    timed = tables.gemms(folder, preset, "seconds > 0.03")[::2]
    rate = float(np.median([each.work.flops / each.seconds for each in timed]))
    return {SUSTAINED: round(rate / load_hardware(preset).chip.matmul.bf16, 3)}


def _fp8(folder: Path, preset: str) -> Figures:
    rates = load_hardware(preset).chip.matmul
    wide, narrow = (tables.marginal_rate(folder, preset, dtype) for dtype in ("bfloat16", "fp8"))
    return {"chip.fp8_speed": round(narrow / (rates.fp8 or rates.bf16) / (wide / rates.bf16), 3)}


def fits(folder: Path) -> dict[str, Callable[[], Figures]]:
    every_fit: dict[str, Callable[[], Figures]] = {
        "mi300x-gemms": lambda: _fit("mi300x", GEMM[:1], tables.mi300x(folder)),
        "mi350x-gemms": lambda: _fit(
            "mi350x", GEMM, data.matmuls(folder, "MI350-series", tables.MI350_TYPES)
        ),
    }
    kinds = {"gemms": _gemms, "attention": _attention, "experts": _experts}
    for name, fit in (kinds | {"longest": _longest_gemms}).items():
        for preset in ("h100", "a100", "b200", "gb200"):
            every_fit[f"{preset}-{name}"] = partial(fit, folder, preset)
    for preset in ("h100", "b200", "gb200"):
        every_fit[f"{preset}-fp8"] = partial(_fp8, folder, preset)
    return every_fit | {
        # The top rate is held, and all of aiconfigurator's GEMMs are left as a test.
        "h100-gemms": lambda: _fit("h100", GEMM[1:], data.matmuls(folder, "H100")),
    }


if __name__ == "__main__":
    known = fits(Path(sys.argv[1]))
    for fit_name in sys.argv[2:] or known:
        for key, value in known[fit_name]().items():
            print(fit_name, key, figure_text(key, value), flush=True)
