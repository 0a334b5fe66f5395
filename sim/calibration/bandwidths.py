"""Compares the bus bandwidth of timed collectives with what the hardware should reach."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from hlosim.sim.calibration.samples import Predictor, TimedCollective, bus_factor
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.sizing import cluster_label
from hlosim.sim.network.traffic import PERMUTE


@dataclass(frozen=True)
class BusBandwidth:
    """One collective at one size. The bandwidths are nccl-tests' `busbw`."""

    collective: str
    hardware: str
    ranks: int
    """The ranks in each group."""
    size_bytes: float
    expected_bytes_per_second: float
    """What the hardware gives before the fit."""
    measured_bytes_per_second: float
    """The median, if the size was timed more than once."""
    difference: float
    """Measured / expected - 1, so that minus is slower than expected."""


def bus_bandwidths(hardware: Hardware, samples: Sequence[TimedCollective]) -> list[BusBandwidth]:
    """Compare each size of each run, the smallest first."""
    predictor = Predictor(hardware, samples)
    ratios = predictor.ratios(hardware).tolist()
    runs: dict[tuple[str, str, int], dict[float, list[int]]] = defaultdict(dict)
    for number, sample in enumerate(samples):
        cluster, traffic = predictor.set_ups[number]
        rows = traffic.groups.rows
        ranks = len(rows) if sample.kind == PERMUTE else max(map(len, rows))
        sizes = runs[sample.kind, cluster_label(cluster), ranks]
        sizes.setdefault(sample.size_bytes, []).append(number)
    found = []
    for (kind, label, ranks), sizes in runs.items():
        for size, numbers in sorted(sizes.items()):
            bus_bytes = size * bus_factor(kind, ranks)
            measured = statistics.median(bus_bytes / samples[n].seconds for n in numbers)
            predicted = (samples[n].seconds * ratios[n] for n in numbers)
            expected = statistics.median(bus_bytes / seconds for seconds in predicted)
            difference = measured / expected - 1
            found.append(BusBandwidth(kind, label, ranks, size, expected, measured, difference))
    return found
