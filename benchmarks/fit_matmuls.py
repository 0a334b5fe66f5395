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
from megatron_steps import fitted_pair
from training_steps import foundry_runs

import measurements as data
from generated import Run, published_runs
from hlosim.reports.summaries.calibration import figure_text
from hlosim.scenarios.workloads.transformer.programs import generate
from hlosim.sim.calibration import fitting
from hlosim.sim.calibration.samples import Predictor, TimedKernel
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.traffic import Floats
from hlosim.sim.simulation import simulate

Figures = dict[str, float]

GEMM = [*fitting.MATMUL_KEYS, "chip.matmul_serial_fraction"]
ATTENTION = [
    f"chip.attention_{key}" for key in ("efficiency", "half_keys", "softmax_share", "launch")
]
GROUPED = [f"chip.grouped_{key}" for key in ("speed", "half_rows", "launch")]
SUSTAINED = "chip.sustained_matmul_efficiency"
BACKWARD = "chip.attention_backward_speed"
TRIAL_INVERSES = (1.2, 1.8)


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
    """Take the rate of GEMMs that ran long enough to be throttled, where no step is published."""
    timed = tables.gemms(folder, preset, "seconds > 0.03")[::2]
    rate = float(np.median([each.work.flops / each.seconds for each in timed]))
    return {SUSTAINED: round(rate / load_hardware(preset).chip.matmul.bf16, 3)}


def _seconds_with(run: Run, key: str) -> Floats:
    """Predict a run at the two trial rates. Its time is nearly linear in their inverses."""
    module, hardware = generate(run.spec), load_hardware(run.hardware)
    changed = (fitting.with_figures(hardware, {key: 1 / each}) for each in TRIAL_INVERSES)
    return np.array([simulate(module, each, run.options).step_seconds for each in changed])


def _inverse_at(predicted: Floats, measured: float) -> float:
    """Return where the line through the two trials meets the measurement."""
    (first, second), (fast, slow) = TRIAL_INVERSES, predicted
    return float(first + (second - first) * (measured - fast) / (slow - fast))


def _sustained(folder: Path, *presets: str) -> Figures:
    """Find the rate at which each source's median run is right, and let the sources count alike."""

    def inverse(runs: Sequence[Run]) -> float:
        chosen = (each for each in runs[::2] if each.hardware.startswith(presets))
        inverses = [_inverse_at(_seconds_with(each, SUSTAINED), each.seconds) for each in chosen]
        return float(np.median(inverses))

    on_gpus = [each for each in published_runs(folder) if not each.hardware.startswith("v6e")]
    return {SUSTAINED: round(2 / (inverse(foundry_runs(folder)) + inverse(on_gpus)), 3)}


def _attention_backward(folder: Path) -> Figures:
    """Fit to the part of a step that grows faster than its sequence, which is attention's."""
    short, long = fitted_pair(folder)
    growth = long.spec.sequence / short.spec.sequence
    predicted = _seconds_with(long, BACKWARD) - growth * _seconds_with(short, BACKWARD)
    return {BACKWARD: round(1 / _inverse_at(predicted, long.seconds - growth * short.seconds), 2)}


def fits(folder: Path) -> dict[str, Callable[[], Figures]]:
    every_fit: dict[str, Callable[[], Figures]] = {
        "mi300x-gemms": lambda: _fit("mi300x", GEMM[:1], tables.mi300x(folder)),
        "mi350x-gemms": lambda: _fit(
            "mi350x", GEMM, data.matmuls(folder, "MI350-series", tables.MI350_TYPES)
        ),
    }
    for name, fit in (("gemms", _gemms), ("attention", _attention), ("experts", _experts)):
        for preset in ("h100", "a100", "b200", "gb200"):
            every_fit[f"{preset}-{name}"] = partial(fit, folder, preset)
    return every_fit | {
        # The top rate is held, and all of aiconfigurator's GEMMs are left as a test.
        "h100-gemms": lambda: _fit("h100", GEMM[1:], data.matmuls(folder, "H100")),
        "h100-sustained": partial(_sustained, folder, "h100", "h200"),
        "a100-sustained": partial(_sustained, folder, "a100"),
        "b200-sustained": partial(_longest_gemms, folder, "b200"),
        "gb200-sustained": partial(_longest_gemms, folder, "gb200"),
        "b200-attention-backward": partial(_attention_backward, folder),
    }


if __name__ == "__main__":
    known = fits(Path(sys.argv[1]))
    for fit_name in sys.argv[2:] or known:
        for key, value in known[fit_name]().items():
            print(fit_name, key, figure_text(key, value), flush=True)
