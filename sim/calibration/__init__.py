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
from hlosim.sim.hardware.files import load_hardware, preset_names
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.result import RESULT_FORMAT

_FEWEST_FOR_HOLD_OUT = 8
_DOUBTFUL_FACTOR = 5
_DOUBTFUL_ERROR = 0.25


@dataclass(frozen=True)
class Errors:
    """Each a median and a 90th percentile of |predicted / measured - 1|."""

    timings: int
    before: tuple[float, float]
    after: tuple[float, float]
    held_out: tuple[float, float] | None
    """On every other timing, after a fit to the rest."""
    is_far_from_base: bool


@dataclass(frozen=True)
class Calibrated:
    base: str
    """As the user named it."""
    hardware: Hardware
    figures: dict[str, float]
    errors: dict[str, Errors]
    """For `compute`, `interconnect` and `network`, as far as they were timed."""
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
            if any(re.search(rf"(NVIDIA|AMD Instinct|TPU) {n}\b", t, re.I) for t in texts.values())
        )
        base = next(named, "h100")
        assumptions.append(
            f"No hardware was named, so the fit starts from {base}. Override with --hardware."
        )
    hardware = load_hardware(base)

    kernels: list[Sample] = [each for each in samples if isinstance(each, TimedKernel)]
    transfers = Predictor(hardware, [each for each in samples if not isinstance(each, TimedKernel)])
    near, far = (
        [
            transfers.samples[n]
            for n, (c, _) in transfers.set_ups.items()
            if (c.wiring.domains > 1) == spans
        ]
        for spans in (False, True)
    )
    are_matmuls = all(isinstance(each, TimedKernel) and each.work.matmuls for each in kernels)
    figures, errors = dict[str, float](), dict[str, Errors]()
    for kind, chosen, keys in (
        ("compute", kernels, fitting.MATMUL_KEYS if are_matmuls else fitting.CHIP_KEYS),
        ("interconnect", near, fitting.INTERCONNECT_KEYS),
        ("network", far, fitting.NETWORK_KEYS),
    ):
        if chosen:
            found, errors[kind] = _fit_and_score(
                fitting.with_figures(hardware, figures), chosen, keys
            )
            figures |= found
            assumptions += _doubts(kind, errors[kind])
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


def _fit_and_score(
    base: Hardware, samples: list[Sample], keys: list[str]
) -> tuple[dict[str, float], Errors]:
    every, held_out = Predictor(base, samples), None
    figures = fitting.fit([every], keys)
    if len(samples) >= _FEWEST_FOR_HOLD_OUT:
        held_out = _score(
            Predictor(base, samples[1::2]), fitting.fit([Predictor(base, samples[::2])], keys)
        )
    is_far = abs(np.median(np.log(every.ratios(base)))) > np.log(_DOUBTFUL_FACTOR)
    return figures, Errors(
        len(samples), _score(every, {}), _score(every, figures), held_out, bool(is_far)
    )


def _doubts(kind: str, errors: Errors) -> list[str]:
    cure = "Check their units, and that --hardware is what they were timed on."
    if errors.is_far_from_base:
        return [
            f"WARNING: the {kind} timings are over {_DOUBTFUL_FACTOR} times off the preset. {cure}"
        ]
    return [f"WARNING: the fit does not explain the {kind} timings. {cure}"] * (
        errors.after[0] > _DOUBTFUL_ERROR
    )


def _score(predictor: Predictor, figures: dict[str, float]) -> tuple[float, float]:
    errors = np.abs(predictor.ratios(fitting.with_figures(predictor.base, figures)) - 1)
    weights = [each.weight for each in predictor.samples]
    median, worst = np.quantile(errors, [0.5, 0.9], weights=weights, method="inverted_cdf")
    return round(float(median), 4), round(float(worst), 4)
