"""Launch gaps, overlap, host copies and RCCL, against the traces that they were fitted to.

usage: runtime.py DATA_FOLDER    prints the fitted figures, for the presets
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from hlosim.hlo.ops.collectives import collectives_in
from hlosim.sim.calibration import fitting
from hlosim.sim.calibration.collective_names import kind_named
from hlosim.sim.calibration.samples import Predictor, TimedCollective
from hlosim.sim.costs.model import traffic_of
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.simulation import Options, cost_model
from measurements import module
from rows import Comparison

_HOST_COPY_BYTES = 5 * 2**30
_LEAST_BYTES = 10**6
"""The time of a smaller collective is mostly the wait for its peers."""


class MaxTextTrace:
    """The kernels and collectives of the MaxText steps, each with the time that it overlapped.

    Devices do the same work, so it is split by instruction: every other one is held out.
    """

    def __init__(self, timed: Path) -> None:
        folder = timed / "maxtext_fsdp4_h100"
        program = module(folder / "after_optimizations.hlo.gz")
        self.hardware = load_hardware("h100:1x4")
        self._costs = cost_model(program, self.hardware, Options(), [])
        self._named = {each.name: each for each in program.instructions()}
        self.steps = pd.read_csv(folder / "steps.csv").query("step > 0")
        rows = pd.read_csv(folder / "instructions.csv.gz").query("step > 0")
        rows = rows[rows["instruction"].isin(self._named)]
        communicates = {name: bool(collectives_in(each)) for name, each in self._named.items()}
        rows = rows.assign(is_collective=rows["instruction"].map(communicates))
        self._rows = pd.concat(_with_overlap(step) for _, step in rows.groupby(["device", "step"]))
        self.launches = (~rows["is_collective"]).sum() / len(self.steps)

    def kernels(self) -> pd.DataFrame:
        """List the overlapped kernels, with the time of a twin that did the same work alone."""
        rows = self._rows.query("not is_collective")
        works = {name: self._costs.cost(self._named[name]).work for name in {*rows["instruction"]}}
        twins = {
            name: f"{self._named[name].shape} {work.flops} {sum(work.moved_bytes.values())}"
            for name, work in works.items()
            if work
        }
        rows = rows.assign(twin=rows["instruction"].map(twins))
        alone = rows.query("overlap == 0").groupby("twin")["seconds"].median()
        rows = rows.assign(alone=rows["twin"].map(alone)).query("overlap > 0 and alone > 0")
        table = _halved(rows.groupby("instruction")[["seconds", "alone", "overlap"]].sum())
        return table.assign(is_matmul=[bool(works[name].matmuls) for name in table.index])

    def collectives(self) -> pd.DataFrame:
        """List the large collectives, on the device that came last and so waited for no peer."""
        rows = self._rows.query("is_collective").copy()
        rows["turn"] = rows.groupby(["device", "step", "instruction"]).cumcount()
        last = rows.loc[rows.groupby(["step", "instruction", "turn"])["seconds"].idxmin()]
        table = last.groupby("instruction")[["seconds", "overlap"]].median()
        for name in table.index:
            (each,) = collectives_in(self._named[name])
            if each.size_bytes >= _LEAST_BYTES:
                traffic = traffic_of(each, self._costs.grid)
                table.loc[name, "alone"] = self._costs.cluster.seconds(traffic, each.size_bytes)
        return _halved(table.dropna())


def _with_overlap(step: pd.DataFrame) -> pd.DataFrame:
    starts, kinds = step["start_seconds"].to_numpy(), step["is_collective"].to_numpy()
    ends = starts + step["seconds"].to_numpy()
    shared = np.minimum.outer(ends, ends) - np.maximum.outer(starts, starts)
    return step.assign(overlap=(shared.clip(0) * np.not_equal.outer(kinds, kinds)).sum(axis=1))


def _halved(table: pd.DataFrame) -> pd.DataFrame:
    return table.sort_values("overlap").assign(is_fitted=np.arange(len(table)) % 2 == 0)


def _lost_share(rows: pd.DataFrame) -> float:
    """Return the time that was lost for each second of overlap."""
    return (rows["seconds"] - rows["alone"]).sum() / rows["overlap"].sum()


def rccl(timed: Path, is_fitted: bool) -> Predictor:
    """Read the RCCL kernel times at the even powers of two, which are fitted, or at the odd."""
    samples = [
        TimedCollective(str(kind_named(kind)), size_bytes, seconds, (1, gpus))
        for kind, gpus, _, size_bytes, seconds, _ in pd.read_csv(timed / "rccl_mi300x.csv").values
        if (round(np.log2(size_bytes)) % 2 == 0) == is_fitted
    ]
    return Predictor(load_hardware("mi300x"), samples)


def comparisons(folder: Path) -> Iterator[Comparison]:
    yield from _overlap(folder)
    for is_fitted in (True, False):
        sweep = rccl(folder / "timed", is_fitted)
        ratios = zip(sweep.ratios(sweep.base), sweep.samples, strict=True)
        pairs = [(ratio * each.seconds, each.seconds) for ratio, each in ratios]
        yield Comparison(f"RCCL, 2 to 8 MI300X, {'fitted' if is_fitted else 'held out'}", pairs)


def _overlap(folder: Path) -> Iterator[Comparison]:
    trace = MaxTextTrace(folder / "timed")
    links, kernels = trace.hardware.interconnect, trace.kernels()
    shares = np.where(kernels["is_matmul"], links.compute_share, links.memory_share)
    for title, table, share in (
        ("kernels beside a collective", kernels, shares),
        ("collectives beside a kernel", trace.collectives(), links.kernel_drag),
    ):
        table = table.assign(predicted=table["alone"] + share * table["overlap"])
        for is_fitted, part in table.groupby("is_fitted"):
            pairs = part[["predicted", "seconds"]].to_numpy().tolist()
            yield Comparison(f"MaxText's {title}, {'fitted' if is_fitted else 'held out'}", pairs)


def main(timed: Path) -> None:
    trace = MaxTextTrace(timed)
    print(f"h100 launch_gap: {trace.steps['idle_seconds'].mean() / trace.launches:.3g} s")
    kernels = trace.kernels()
    for key, table in (
        ("compute_share", kernels.query("is_matmul")),
        ("memory_share", kernels.query("not is_matmul")),
        ("kernel_drag", trace.collectives()),
    ):
        fitted, held_out = (_lost_share(table.query(q)) for q in ("is_fitted", "not is_fitted"))
        print(f"h100 {key}: {fitted:.3g} (the held-out half gives {held_out:.3g})")
    copies = pd.read_csv(timed / "host_offload_v6e" / "instructions.csv.gz")
    first = copies.query("line == 'Async XLA Ops' and instruction == 'copy-start'")["seconds"]
    print(f"v6e host_bandwidth: {_HOST_COPY_BYTES / first.median():.3g} B/s")
    for key, value in fitting.fit([rccl(timed, is_fitted=True)], fitting.INTERCONNECT_KEYS).items():
        print(f"mi300x {key}: {value:.3g}")


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "timed")
