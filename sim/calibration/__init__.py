"""Fits a cluster's figures to its owner's timings."""

import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.errors import SettingError, suggest
from hlosim.hlo.support.units import bytes_text
from hlosim.hlo.support.words import counted
from hlosim.sim.answers import Answer
from hlosim.sim.assumptions import default_hardware, other_chip_assumptions
from hlosim.sim.calibration import fitting, readers
from hlosim.sim.calibration.bandwidths import BusBandwidth, bus_bandwidths
from hlosim.sim.calibration.collective_names import kind_named, timed_kinds
from hlosim.sim.calibration.samples import Predictor, Sample, TimedKernel
from hlosim.sim.calibration.thinning import thinned
from hlosim.sim.hardware.architectures import NamedChip, model_pattern, nearest_preset
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.hardware.schema import Hardware, Links
from hlosim.sim.network.traffic import Floats
from hlosim.sim.profiles.traced_chips import traced_chip
from hlosim.sim.result import RESULT_FORMAT

TIME_SCALE = "calibration.time_scale"

_FEWEST_FOR_HOLD_OUT = 8
_DOUBTFUL_FACTOR = 5
_DOUBTFUL_ERROR = 0.25
_MEMORY_TOLERANCE = 0.1
_CLEARLY_BETTER = 0.02
_CHIP_NAME = re.compile(r'(?:NVIDIA|AMD Instinct|TPU) [^\n",;]{1,40}', re.IGNORECASE)


@dataclass(frozen=True)
class Errors:
    """How far off a fit is, as medians and 90th percentiles of |predicted / measured - 1|."""

    timings: int
    before: tuple[float, float]
    after: tuple[float, float]
    held_out: tuple[float, float] | None
    """The errors on every other timing, after a fit to the rest."""
    is_far_from_base: bool

    def to_dict(self) -> dict[str, Any]:
        return {k: list(v) if isinstance(v, tuple) else v for k, v in asdict(self).items()}


@dataclass(frozen=True)
class Anchor:
    """A timed step, with its prediction before and after the fit."""

    measured_seconds: float
    before_seconds: float
    after_seconds: float


@dataclass(frozen=True, repr=False)
class Calibrated(Answer):
    """The figures that a fit changed, and how well they explain the timings."""

    base: str
    """The hardware that the fit started from, as the user named it."""
    hardware: Hardware
    figures: dict[str, float]
    errors: dict[str, Errors]
    """The errors for `compute`, `interconnect` and `network`, as far as they were timed."""
    assumptions: list[str]
    bandwidths: list[BusBandwidth]
    """The collectives of logs and tables, beside what was expected of them before the fit."""
    anchor: Anchor | None = None
    carried: dict[str, Any] = field(default_factory=dict)
    """What a scenario changed in `base`, which the new file must say too."""

    @property
    def timed_size(self) -> str:
        """What follows the file's name to give a timed step's cluster. The file has no size."""
        size, slices = self.hardware.size, self.hardware.slices or 1
        if not (self.anchor and size):
            return ""
        return f":{'x'.join(map(str, size))}" + (f",slices={slices}" if slices > 1 else "")

    def __repr__(self) -> str:
        return f"<Calibrated from {self.base}: {counted(len(self.figures), 'figure')} fitted>"

    def to_dict(self) -> dict[str, Any]:
        return {
            "format": RESULT_FORMAT,
            "extends": self.base,
            "figures": self.figures,
            "errors": {kind: each.to_dict() for kind, each in self.errors.items()},
            "bandwidths": list(map(asdict, self.bandwidths)),
            "anchor": asdict(self.anchor) if self.anchor else None,
            "assumptions": self.assumptions,
        }


def calibrate(paths: Sequence[Path], base: str | None, collective: str | None) -> Calibrated:
    """Fit the hardware that `base` names, or else that the files name, to the files' timings."""
    if collective and not kind_named(collective):
        raise SettingError(
            f"`{collective}` is not a collective that can be fitted. "
            f"{suggest(collective, timed_kinds())}"
        )
    texts = readers.read_texts(paths)
    traced = readers.traced_modules(texts)
    chips = {trace: traced_chip(trace) for _, trace in traced.values()}
    assumptions: list[str] = []
    if base is None:
        base = _own_preset(texts, traced, chips)
        assumptions.append(
            Assumption(
                "hardware",
                f"No hardware was named, so the fit starts from {base}.",
                f"That is: {load_hardware(base).description}.",
                override="--hardware",
            )
        )
    hardware = load_hardware(base)
    timings = readers.read_timings(texts, traced, collective and kind_named(collective), hardware)
    samples = timings.samples
    assumptions += [*timings.notes, *_other_gpus(timings.gpu_models, hardware)]
    for named in dict.fromkeys(chips.values()):
        assumptions += other_chip_assumptions(named, hardware)

    kernels: list[Sample] = [sample for sample in samples if isinstance(sample, TimedKernel)]
    transfers = Predictor(hardware, [each for each in samples if not isinstance(each, TimedKernel)])
    near, far = (
        [each for n, each in enumerate(transfers.samples) if transfers.leaves_domain(n) == spans]
        for spans in (False, True)
    )
    are_matmuls = all(isinstance(kernel, TimedKernel) and kernel.work.matmuls for kernel in kernels)
    figures, errors = dict[str, float](), dict[str, Errors]()
    for kind, chosen, keys in (
        ("compute", kernels, fitting.MATMUL_KEYS if are_matmuls else fitting.CHIP_KEYS),
        ("interconnect", near, fitting.INTERCONNECT_KEYS),
        ("network", far, [*fitting.NETWORK_KEYS, "network.message_time"]),
    ):
        if chosen:
            so_far = fitting.with_figures(hardware, figures)
            found, errors[kind] = _fit_and_score(so_far, chosen, keys)
            figures |= found
            assumptions += _fit_warnings(kind, errors[kind])
    if timings.launch_gaps:
        figures["chip.launch_gap"] = float(f"{np.median(timings.launch_gaps):.3g}")
    if not figures:
        raise SettingError(
            "these timings say nothing about any figure of the hardware. Give more of them."
        )
    chip, burst = hardware.chip, figures.get("chip.matmul_efficiency")
    if burst and chip.sustained_matmul_efficiency:
        # Matmuls that are timed alone are bursts. A step's profile is at its own rate already.
        slowdown = chip.long_run_efficiency / chip.matmul_efficiency if are_matmuls else 1
        sustained = burst * slowdown
        figures["chip.sustained_matmul_efficiency"] = min(float(f"{sustained:.3g}"), 1)
    for section in ("interconnect", "network"):  # faster links than the preset's are wider links
        if figures.get(f"{section}.efficiency", 0) > 1:
            links = getattr(hardware, section)
            efficiency = figures.pop(f"{section}.efficiency")
            assumptions.append(_above_line_rate(section, links, efficiency, hardware))
            width = links.bandwidth * efficiency / links.efficiency
            figures[f"{section}.bandwidth"] = float(f"{width:.3g}")
    bandwidths = bus_bandwidths(hardware, timings.benchmarked)
    return Calibrated(base, hardware, figures, errors, assumptions, bandwidths)


def _own_preset(
    texts: readers.Texts, traced: readers.TracedModules, chips: dict[Path, NamedChip | None]
) -> str:
    """Give the preset of the chip that the files name, and ask if they name several."""
    named: dict[str, Path] = {}
    for path, text in texts.items():
        for model in set(_CHIP_NAME.findall(text or "")) if readers.is_log_or_table(text) else ():
            if preset := nearest_preset(model):
                named.setdefault(preset, path)
    for trace, chip in chips.items():
        if chip:
            named.setdefault(chip.required_preset(trace), trace)
    if not named:  # a dump shows less than a log or a profile does
        for path, (module, _) in traced.items():
            named.setdefault(str(default_hardware(module, []).preset), path)
    if len(named) > 1:
        found = ", ".join(f"{preset} in {path}" for preset, path in sorted(named.items()))
        raise SettingError(
            f"the timings are of several chips: {found}. Give those of one, or else --hardware."
        )
    return next(iter(named), "h100")


def _above_line_rate(section: str, links: Links, efficiency: float, hardware: Hardware) -> str:
    link = "NIC" if section == "network" else "link"
    other = f"faster {link}s, or more of them" + (" for each chip" if section == "network" else "")
    rate = links.bandwidth / 1e9
    return (
        f"WARNING: the timings need {rate * efficiency:.3g} GB/s from each {link}, but on "
        f"{hardware.name} its line rate is {rate:.3g} GB/s, and no {link} can send more than "
        f"that. So the fit takes your cluster to have {other}, and raises {section}.bandwidth. "
        "If it has not, do not use the result: check the sizes and their units, the numbers of "
        "hosts and ranks, and whether switches did the sums (SHARP)."
    )


def _other_gpus(models: set[str], hardware: Hardware) -> list[str]:
    """Warn of each GPU in a log that is not the chip whose memory and peaks the result keeps."""

    def differs(model: str) -> bool:
        stated = re.search(r"(\d{1,4}) ?GB\b", model)
        if stated and abs(int(stated[1]) * 2**30 / hardware.chip.memory - 1) > _MEMORY_TOLERANCE:
            return True
        is_named = re.search(rf"\b{model_pattern(hardware.preset or '')}\b", model, re.IGNORECASE)
        return not is_named or bool(re.search(r"PCIe|\bNVL\b", model, re.IGNORECASE))

    return [
        f"WARNING: the log's GPU is {model}, but the result keeps the memory "
        f"({bytes_text(hardware.chip.memory)}) and the peaks of {hardware.name}. Set chip.memory, "
        "chip.memory_bandwidth and chip.matmul in the hardware file."
        for model in sorted(filter(differs, models))
    ]


def _fit_and_score(
    base: Hardware, samples: list[Sample], keys: list[str]
) -> tuple[dict[str, float], Errors]:
    every, held_out = Predictor(base, samples), None
    figures = _fit(every, keys)
    if len(samples) >= _FEWEST_FOR_HOLD_OUT:
        held_out = _score(Predictor(base, samples[1::2]), _fit(Predictor(base, samples[::2]), keys))
    before = every.ratios(base)
    is_far = abs(np.median(np.log(before))) > np.log(_DOUBTFUL_FACTOR)
    return figures, Errors(
        len(samples), _quantiles(before, samples), _score(every, figures), held_out, bool(is_far)
    )


def _fit(predictor: Predictor, keys: list[str]) -> dict[str, float]:
    """Fit within the links' line rate, unless passing it explains the timings clearly better."""
    if (fewer := thinned(predictor.samples)) is not predictor.samples:
        predictor = Predictor(predictor.base, fewer)
    free = fitting.fit([predictor], keys)
    if not (passed := [key for key in free if key.endswith(".efficiency") and free[key] > 1]):
        return free
    within = fitting.fit([predictor], keys, at_most_one=passed)
    loss = np.subtract(_score(predictor, within), _score(predictor, free)).max()
    return within if loss <= _CLEARLY_BETTER else free


def _fit_warnings(kind: str, errors: Errors) -> list[str]:
    cure = "Check their units, and that --hardware is what they were timed on."
    warnings = []
    if errors.is_far_from_base:
        warnings.append(f"the {kind} timings are over {_DOUBTFUL_FACTOR} times off the preset")
    if errors.after[0] > _DOUBTFUL_ERROR:
        warnings.append(f"the fit does not explain the {kind} timings")
    return [f"WARNING: {', and '.join(warnings)}. {cure}"] if warnings else []


def _score(predictor: Predictor, figures: dict[str, float]) -> tuple[float, float]:
    ratios = predictor.ratios(fitting.with_figures(predictor.base, figures))
    return _quantiles(ratios, predictor.samples)


def _quantiles(ratios: Floats, samples: Sequence[Sample]) -> tuple[float, float]:
    errors, weights = np.abs(ratios - 1), [sample.weight for sample in samples]
    median, worst = np.quantile(errors, [0.5, 0.9], weights=weights, method="inverted_cdf")
    return round(float(median), 4), round(float(worst), 4)
