"""GPU kernels against their own times, and the fit of `chip.kernels` to half of them.

usage: kernels.py DATA_FOLDER, which prints the figures that the presets mark [fit].

Kernels that do the same work stay on one side of the split, so no held-out one has a fitted twin.
"""

import sys
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

from hlosim.hlo.ops.async_forms import stem_of
from hlosim.hlo.ops.collectives import collectives_in
from hlosim.hlo.ops.opcodes import COLLECTIVES, sequenced_computations
from hlosim.sim.costs.kernel_work import work_of
from hlosim.sim.costs.roofline import roofline
from hlosim.sim.costs.work import Work
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.hardware.schema import Chip, GpuKernels
from hlosim.sim.network.traffic import Floats
from measurements import module
from rows import Comparison, Pair

FITTED = {
    "h100": [
        *(f"relative_bandwidth.{kind}" for kind in ("loop", "reduction", "transpose")),
        *(f"element_overhead.{kind}" for kind in ("loop", "reduction", "transpose")),
        "thread_overhead",
        "read_latency",
        "relative_launch",
    ],
    "mi300x": [
        "relative_bandwidth.loop",
        "relative_bandwidth.reduction",
        "element_overhead.loop",
        "relative_launch",
    ],
}
STARTS = {
    "relative_bandwidth": 1,
    "element_overhead": 30,
    "thread_overhead": 30,
    "read_latency": 5e-7,
    "relative_launch": 1,
}
PULL = 0.1
"""How hard a figure is held to its start, so that one that the timings say little of stays."""
BEST_SHARE_OF_PEAK = 0.92
"""What the longest streaming kernels reach. Shorter ones seem faster only through the cache."""
MAXTEXT_KINDS = {
    "cuBLAS calls": ("custom-call",),
    "reductions": ("input_", "reduce"),
    "loop fusions": ("loop_",),
    "transposes": ("transpose",),
}
"""By the words in their names, which are XLA's and so do not depend on our classification."""


class Timed(NamedTuple):
    """The kernels of one instruction or one small module, and the time of one run of them."""

    name: str
    works: list[Work]
    seconds: float
    runs: float = 1

    def predicted(self, chip: Chip) -> float:
        return sum(roofline(work, chip)[0] for work in self.works)

    @property
    def signature(self) -> tuple[tuple[int, str, float], ...]:
        return tuple((x.moved_bytes[0] // 10**5, x.kind, x.flops // 10**6) for x in self.works)


@cache
def maxtext(folder: Path) -> list[Timed]:
    """Return each kernel's median over the runs that no collective overlapped."""
    folder /= "timed/maxtext_fsdp4_h100"
    program = module(folder / "after_optimizations.hlo.gz")
    named = {each.name: each for c in sequenced_computations(program) for each in c.instructions}
    transfers = [n for n, x in named.items() if stem_of(x) in COLLECTIVES or collectives_in(x)]
    steps = (
        pd.read_csv(folder / "instructions.csv.gz").query("step > 0").groupby(["device", "step"])
    )
    alone = pd.concat(_not_overlapped(rows, transfers) for _, rows in steps)
    return [
        Timed(name, [work], times.median(), len(times) / len(steps))
        for name, times in alone.groupby("instruction")["seconds"]
        if name in named and (work := work_of(named[name])) and not work.scatters
    ]


def _not_overlapped(rows: pd.DataFrame, transfers: list[str]) -> pd.DataFrame:
    starts = rows["start_seconds"].to_numpy()
    ends, is_transfer = starts + rows["seconds"].to_numpy(), rows["instruction"].isin(transfers)
    overlaps = (starts[:, None] < ends[is_transfer]) & (ends[:, None] > starts[is_transfer])
    return rows[~overlaps.any(axis=1)]


@cache
def mi300x(folder: Path) -> list[Timed]:
    folder /= "timed/kernels_mi300x"
    return [
        Timed(
            name, list(filter(None, map(work_of, module(folder / name).entry.instructions))), time
        )
        for name, time in pd.read_csv(folder / "times.csv").itertuples(index=False)
    ]


def halves(timed: Sequence[Timed]) -> tuple[list[Timed], list[Timed]]:
    """Split those without matmuls into the fitted and the held out, alternately by size."""
    fusions = [each for each in timed if not any(work.matmuls for work in each.works)]
    fitted = set(sorted({each.signature for each in fusions})[::2])
    return (
        [each for each in fusions if each.signature in fitted],
        [each for each in fusions if each.signature not in fitted],
    )


def total(timed: Sequence[Timed], chip: Chip) -> Pair:
    return (
        sum(each.predicted(chip) * each.runs for each in timed),
        sum(each.seconds * each.runs for each in timed),
    )


def comparisons(folder: Path) -> Iterator[Comparison]:
    h100 = load_hardware("h100").chip
    for kind, words in MAXTEXT_KINDS.items():
        chosen = [each for each in maxtext(folder) if all(word in each.name for word in words)]
        note = "" if kind == "cuBLAS calls" else ", half of them fitted"
        title = f"MaxText on H100, the sum of its {kind}{note}"
        yield Comparison(title, [total(chosen, h100)], {"worst": 10})
    for title, timed, chip in (
        ("MaxText's fusions on H100", maxtext(folder), h100),
        ("Fusions on MI300X", mi300x(folder), load_hardware("mi300x").chip),
    ):
        for part, half in zip(("fitted", "held out"), halves(timed), strict=True):
            distinct = {each.signature: each for each in half}.values()
            pairs = [(each.predicted(chip), each.seconds) for each in distinct]
            yield Comparison(f"{title}, one by one, {part}", pairs)
            yield Comparison(f"{title}, their sum, {part}", [total(half, chip)])


def fit(preset: str, timed: Sequence[Timed]) -> dict[str, float]:
    """Fit on log time. A kernel weighs by the root of its share of the time."""
    chip, keys = load_hardware(preset).chip, FITTED[preset]
    weights = np.sqrt([each.seconds * each.runs for each in timed])
    start = np.log([STARTS[key.partition(".")[0]] for key in keys])

    def errors(logs: Floats) -> Floats:
        changed = _with_figures(chip, dict(zip(keys, np.exp(logs).tolist(), strict=True)))
        misses = np.log([each.predicted(changed) / each.seconds for each in timed])
        return np.concatenate([misses * weights / weights.mean(), PULL * (logs - start)])

    fastest = np.log(BEST_SHARE_OF_PEAK / chip.memory_efficiency)
    upper = [
        fastest if key.startswith("relative_bandwidth") else log + 3
        for key, log in zip(keys, start, strict=True)
    ]
    best = least_squares(errors, start, bounds=(start - 3, upper), loss="soft_l1", f_scale=0.3)
    return {key: float(f"{value:.3g}") for key, value in zip(keys, np.exp(best.x), strict=True)}


def _with_figures(chip: Chip, figures: dict[str, float]) -> Chip:
    assert chip.kernels
    content = chip.kernels.model_dump()
    for key, value in figures.items():
        table, _, kind = key.partition(".")
        content[table] = content[table] | {kind: value} if kind else value
    return chip.model_copy(update={"kernels": GpuKernels(**content)})


if __name__ == "__main__":
    for name, source in (("h100", maxtext), ("mi300x", mi300x)):
        print(name, fit(name, halves(source(Path(sys.argv[1])))[0]))
