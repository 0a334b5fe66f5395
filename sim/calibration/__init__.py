"""Fits a cluster's figures to its owner's timings."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hlosim.hlo.errors import SettingError, suggest
from hlosim.hlo.opcodes import COLLECTIVES
from hlosim.hlo.text.files import decode_text, load_module, read_bytes, unzipped
from hlosim.sim.calibration import fitting, readers
from hlosim.sim.calibration.samples import Predictor, Sample, TimedKernel
from hlosim.sim.hardware import Hardware
from hlosim.sim.hardware_files import load_hardware, preset_names
from hlosim.sim.result import RESULT_FORMAT

_FEWEST_FOR_HOLD_OUT = 8


@dataclass(frozen=True)
class Errors:
    """Each a median and a 90th percentile of |predicted / measured - 1|."""

    timings: int
    before: tuple[float, float]
    after: tuple[float, float]
    held_out: tuple[float, float] | None
    """On every other timing, after a fit to the rest."""


@dataclass(frozen=True)
class Calibrated:
    base: str
    """As the user named it."""
    hardware: Hardware
    figures: dict[str, float]
    errors: dict[str, Errors]
    """For `compute` and `collective`, as far as they were timed."""
    assumptions: list[str]

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": RESULT_FORMAT,
            "extends": self.base,
            "figures": self.figures,
            "errors": {kind: asdict(each) for kind, each in self.errors.items()},
            "assumptions": self.assumptions,
        }


def calibrate(paths: Sequence[Path], base: str | None, collective: str | None) -> Calibrated:
    if collective and not readers.kind_named(collective):
        raise SettingError(
            f"`{collective}` is not a collective. {suggest(collective, sorted(COLLECTIVES))}"
        )
    texts = {path: decode_text(unzipped(read_bytes(path), str(path)), str(path)) for path in paths}
    samples = _samples(texts, collective and readers.kind_named(collective))
    assumptions = []
    if base is None:
        named = (
            n
            for n in preset_names()
            if any(re.search(rf"\b{n}\b", t, re.I) for t in texts.values())
        )
        base = next(named, "h100")
        assumptions.append(
            f"No hardware was named, so the fit starts from {base}. Override with --hardware."
        )
    hardware = load_hardware(base)

    kernels: list[Sample] = [each for each in samples if isinstance(each, TimedKernel)]
    transfers: list[Sample] = [each for each in samples if not isinstance(each, TimedKernel)]
    figures, errors = dict[str, float](), dict[str, Errors]()
    for kind, chosen in (("compute", kernels), ("collective", transfers)):
        if chosen:
            found, errors[kind] = _fit_and_score(Predictor(hardware, chosen))
            figures |= found
    if not figures:
        raise SettingError(
            "these timings say nothing about any figure of the hardware. Give more of them."
        )
    for section in ("interconnect", "network"):  # faster links than the preset's are wider links
        if figures.get(f"{section}.efficiency", 0) > 1:
            links = getattr(hardware, section)
            width = links.bandwidth * figures.pop(f"{section}.efficiency") / links.efficiency
            figures[f"{section}.bandwidth"] = float(f"{width:.3g}")
    return Calibrated(base, hardware, figures, errors, assumptions)


def _samples(texts: dict[Path, str], collective: str | None) -> list[Sample]:
    traces = [path for path, text in texts.items() if text.lstrip().startswith(("{", "["))]
    modules = [
        path
        for path, text in texts.items()
        if path not in traces and re.search("HloModule|ENTRY", text)
    ]
    if len(modules) != len(traces):
        raise SettingError("give each module with its trace: hlosim calibrate MODULE TRACE.")
    samples: list[Sample] = []
    for path, text in texts.items():
        if path in modules:
            found = readers.read_trace(load_module(path), traces[modules.index(path)])
        elif path in traces:
            continue
        else:
            is_nccl = readers.is_nccl_output(text)
            found = (
                readers.read_nccl(text, path, collective)
                if is_nccl
                else readers.read_csv(text, path)
            )
        if not found:
            raise SettingError(
                f"{path} holds no timings that hlosim can use. Check that it is whole."
            )
        samples += found
    return samples


def _fit_and_score(predictor: Predictor) -> tuple[dict[str, float], Errors]:
    base, samples = predictor.base, predictor.samples
    figures, held_out = _fit(predictor), None
    if len(samples) >= _FEWEST_FOR_HOLD_OUT:
        held_out = _score(Predictor(base, samples[1::2]), _fit(Predictor(base, samples[::2])))
    return figures, Errors(
        len(samples), _score(predictor, {}), _score(predictor, figures), held_out
    )


def _fit(predictor: Predictor) -> dict[str, float]:
    """Timings within one domain decide its links. Without any, those stay as they are."""
    spans = [cluster.wiring.domains > 1 for cluster, _ in predictor.set_ups.values()]
    keys = fitting.INTERCONNECT_KEYS * (not all(spans)) + fitting.NETWORK_KEYS * any(spans)
    return fitting.fit([predictor], keys or fitting.CHIP_KEYS)


def _score(predictor: Predictor, figures: dict[str, float]) -> tuple[float, float]:
    errors = np.abs(predictor.ratios(fitting.with_figures(predictor.base, figures)) - 1)
    weights = [each.weight for each in predictor.samples]
    median, worst = np.quantile(errors, [0.5, 0.9], weights=weights, method="inverted_cdf")
    return round(float(median), 4), round(float(worst), 4)
