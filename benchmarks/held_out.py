"""Predicts each timed step with its source left out of every fit to whole steps.

usage: held_out.py DATA_FOLDER    prints each figure's fit to all sources, and without each

`FITTED` lists every figure of a preset that was fitted to whole steps. A step is simulated with the
presets, and once more for each such figure, at the value that it would have with no fit. Its time
is taken to be linear between the two, so a refit needs no more simulations.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import megatron_steps
import numpy as np
import published
import training_steps
from published import Step
from scipy.optimize import least_squares

import generated
import measurements as data
from hlosim.scenarios.models.catalogue import read_transformer
from hlosim.scenarios.models.transformer import Transformer
from hlosim.sim.calibration.fitting import figure
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.network.traffic import Floats

NOT_MODELLED = ("torchtitan", "nanotron")
"""These frameworks are reported apart, and have no say in any fit or range."""
_OUTLIER_ERROR = 0.1
_PRIOR_SOURCES = 0.05
"""A figure's unfitted value counts as this many sources, and is all there is if none is left."""


@dataclass(frozen=True)
class Fitted:
    """A figure that was fitted to whole steps. It stands for every preset that inherits it."""

    preset: str
    key: str
    unfitted: float
    """What it would be with no whole step to go by. It must differ from the preset's."""
    matters_to: Callable[[Transformer], bool] = lambda _: True
    """Steps that fail this test do not feel the figure, and are not simulated again."""
    is_rate: bool = True
    """Whether time goes with its inverse. Otherwise time goes with the figure itself."""
    leaves_out: tuple[str, ...] = ()
    """Further frameworks that have no say in it."""

    @cached_property
    def value(self) -> float:
        return float(figure(load_hardware(self.preset), self.key))

    def applies_to(self, step: Step) -> bool:
        if step.framework in (*NOT_MODELLED, *self.leaves_out):
            return False  # its fit does not see these, so the preset's value is fair
        hardware = step.hardware
        is_shared = hardware.chip.kind == load_hardware(self.preset).chip.kind
        is_shared &= figure(hardware, self.key) == self.value
        return is_shared and self.matters_to(spec_of(step))

    def value_at(self, way: float) -> float:
        """Give the value that lies a share of the way from the preset's to the unfitted one."""
        power = -1 if self.is_rate else 1
        return float(((1 - way) * self.value**power + way * self.unfitted**power) ** power)


FITTED = (
    # With no whole step, a GPU would keep the rate of its longest GEMMs, from fit_matmuls.py.
    # llm-foundry's attention is older than the H100's fitted kernels, and the rate would absorb it.
    Fitted("h100", "chip.sustained_matmul_efficiency", 0.738, leaves_out=("llm-foundry",)),
    Fitted("a100", "chip.sustained_matmul_efficiency", 0.83),
    Fitted("b200", "chip.sustained_matmul_efficiency", 0.565),
    Fitted("gb300", "chip.sustained_matmul_efficiency", 0.538),  # the GB200's
)


@cache
def spec_of(step: Step) -> Transformer:
    return read_transformer(step.scenario["workload"]["transformer"], Path())


def _tabulated_steps(folder: Path) -> Iterator[Step]:
    """Yield the steps that come from tables of their own, and state their sizes in full."""
    recipes = (generated.published_runs, generated.fp8_runs, generated.other_runs)
    urls = data.table(folder, "end_to_end").set_index("step_seconds")["source_url"].to_dict()
    for framework, source, runs in (
        ("MaxText", None, [run for listed in recipes for run in listed(folder)]),
        ("llm-foundry", "mosaicml/llm-foundry", training_steps.foundry_runs(folder)),
        ("Megatron-LM", "MooreThreads/SimuMax", megatron_steps.stated_runs(folder)),
    ):
        for run in runs:
            sizes = run.spec.model_dump(mode="json", exclude_unset=True, exclude={"model"})
            scenario = {
                "workload": {"transformer": sizes},
                "hardware": run.hardware,
                "schedule": run.options.schedule,
                "flags": dict(run.options.flags),
            }
            name = f"{run.spec.model or 'a decoder'} on {run.hardware}"
            repository = source or "/".join(urls[run.seconds].split("/")[3:5])
            yield Step(repository, framework, "", name, scenario, run.seconds)


@cache
def steps(folder: Path) -> list[Step]:
    return [*published.steps(folder), *_tabulated_steps(folder)]


def source_weights(sources: Sequence[str]) -> Floats:
    """Weigh rows so that each source counts as one, however many rows it has."""
    rows = Counter(sources)
    return np.array([1 / rows[source] for source in sources])


@cache
def _slopes(step: Step) -> Floats:
    """Give the share by which each figure, at its unfitted value, changes the step's time."""

    def ratio(fitted: Fitted) -> float:
        changed = step.predicted_with(f"hardware.{fitted.key}", fitted.unfitted)
        return changed.step_seconds / step.predicted.step_seconds

    return np.array([ratio(each) - 1 if each.applies_to(step) else 0 for each in FITTED])


@cache
def refit(folder: Path, without: str | None) -> Floats:
    """Fit the figures to all sources but one. Each is given as a way, for `Fitted.value_at`."""
    every = [step for step in steps(folder) if _slopes(step).any()]
    typical = np.array([_typical(column) for column in np.array(list(map(_slopes, every))).T])
    seen = [step for step in every if step.source != without and not _has_gpu_experts(step)]
    slopes, ratios = np.array(list(map(_slopes, seen))), np.array([1 + x.error for x in seen])
    # A source counts once for each chip, since most figures belong to one.
    weights = source_weights([f"{x.source} {x.hardware.preset}" for x in seen])

    def residuals(ways: Floats) -> Floats:
        logs = np.log(ratios * np.maximum(1 + slopes @ ways, 0.1))
        # A soft absolute value, so that one ill-described run cannot drag the rest.
        softened = logs / (1 + (logs / _OUTLIER_ERROR) ** 2) ** 0.25
        prior = np.sqrt(_PRIOR_SOURCES) * typical * (ways - 1)
        return np.concatenate([np.sqrt(weights) * softened, prior])

    return np.asarray(least_squares(residuals, np.zeros(len(FITTED))).x)


def _has_gpu_experts(step: Step) -> bool:
    """Such steps are missed for their routing and their hosts, which no rate should absorb."""
    return spec_of(step).experts > 1 and step.hardware.chip.kind == "gpu"


def _typical(slopes: Floats) -> float:
    return float(np.abs(slopes[slopes != 0]).mean()) if slopes.any() else 1


def predicted_seconds(folder: Path, step: Step) -> float:
    """Predict a step by figures that were fitted to the other sources."""
    return step.predicted.step_seconds * float(1 + _slopes(step) @ refit(folder, step.source))


def main(folder: Path) -> None:
    for number, fitted in enumerate(FITTED):
        value = fitted.value_at(refit(folder, None)[number])
        print(f"{fitted.preset} {fitted.key}: {value:.3g}; the preset has {fitted.value:g}")
        for source in sorted({step.source for step in steps(folder) if _slopes(step)[number]}):
            print(f"    {fitted.value_at(refit(folder, source)[number]):.3g} without {source}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
