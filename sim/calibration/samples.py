"""Timings, in the two forms that hlosim can predict."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hlosim.hlo.ir.shapes import HBM_SPACE, array_of
from hlosim.hlo.ops.groups import Ids, Rows
from hlosim.sim.costs.matmuls import Matmul
from hlosim.sim.costs.roofline import roofline
from hlosim.sim.costs.work import Work
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.cluster import Cluster
from hlosim.sim.network.sizing import device_count
from hlosim.sim.network.standalone import set_up
from hlosim.sim.network.traffic import Floats, Traffic

BUS_PASSES = {"all-reduce": 2, "all-gather": 1, "reduce-scatter": 1, "all-to-all": 1}


def bus_factor(kind: str, ranks: int) -> float:
    """Give what nccl-tests multiplies algbw by, to make busbw."""
    return BUS_PASSES[kind] * (ranks - 1) / ranks if kind in BUS_PASSES else 1


@dataclass(frozen=True)
class TimedCollective:
    """One measured collective."""

    kind: str
    size_bytes: float
    seconds: float
    size: tuple[int, ...] | None = None
    """The size of the hardware that it ran on, as (hosts, GPUs in each) or (chips,).

    None is that of the hardware being fitted.
    """
    groups: Rows | None = None
    weight: float = 1

    def is_within_one_device(self, hardware: Hardware) -> bool:
        if self.groups:
            return all(len(set(row)) == 1 for row in self.groups)
        return (math.prod(self.size) if self.size else device_count(hardware)) == 1


@dataclass(frozen=True)
class TimedKernel:
    """One measured kernel, and the work that it did."""

    work: Work
    seconds: float
    weight: float = 1


Sample = TimedCollective | TimedKernel


@dataclass
class Timings:
    """What was read from the user's files."""

    samples: list[Sample] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Sentences that say what was left out."""
    launch_gaps: list[float] = field(default_factory=list)
    """The seconds between kernels that would explain each trace's idle time."""
    gpu_models: set[str] = field(default_factory=set)
    """The GPUs that a log names, such as `NVIDIA A100-SXM4-40GB`."""
    benchmarked: list[TimedCollective] = field(default_factory=list)
    """Those of the samples that are collectives timed alone, and not within a step."""


def listed(lines: Sequence[int], most: int = 8) -> str:
    """Write the first few line numbers for a note."""
    return ", ".join(map(str, lines[:most])) + (", ..." if len(lines) > most else "")


def matmul_work(batch: int, m: int, n: int, k: int, operand_type: str, result_type: str) -> Work:
    read_bytes = batch * (m + n) * k * array_of(operand_type).data_bytes
    written_bytes = batch * m * n * array_of(result_type).data_bytes
    matmul = Matmul(operand_type, 2.0 * batch * m * n * k, batch * m * n, k)
    return Work([matmul], moved_bytes={HBM_SPACE: read_bytes + written_bytes})


def _size_on(hardware: Hardware, size: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """Return a timing's size as this hardware writes it. Hosts say nothing of a TPU's shape."""
    if size is None or (len(size) > 1 and hardware.chip.kind == "gpu"):
        return size or hardware.size
    chips = math.prod(size)
    return hardware.size if hardware.size and math.prod(hardware.size) == chips else (chips,)


@dataclass
class Predictor:
    """Predicts the samples on hardware that differs from `base` only in its speeds."""

    base: Hardware
    samples: Sequence[Sample]
    set_ups: dict[int, tuple[Cluster, Traffic]] = field(default_factory=dict)
    """The cluster and the traffic of each collective, by its place among the samples."""

    def __post_init__(self) -> None:
        made: dict[object, tuple[Cluster, Traffic]] = {}
        for number, each in enumerate(self.samples):
            if isinstance(each, TimedCollective):
                if (key := (each.size, each.kind, each.groups)) not in made:
                    sized = self.base.model_copy(update={"size": _size_on(self.base, each.size)})
                    made[key] = set_up(sized, each.kind, each.groups)
                self.set_ups[number] = made[key]

    def leaves_domain(self, number: int) -> bool:
        """Say whether any group of a collective reaches beyond one host or slice."""
        cluster, traffic = self.set_ups[number]
        domains = cluster.wiring.domain(cluster.placement).tolist()
        return any(len({domains[device] for device in row}) > 1 for row in traffic.groups.rows)

    def ratios(self, hardware: Hardware) -> Floats:
        """Return each sample's predicted time divided by its measured time."""
        clusters = {c: c.with_speeds_of(hardware) for c in {c for c, _ in self._alike}}
        predicted = np.empty(len(self.samples))
        for number, work in self._kernels:
            predicted[number] = roofline(work, hardware.chip)[0]
        for (cluster, traffic), (numbers, sizes_bytes) in self._alike.items():
            predicted[numbers] = clusters[cluster].seconds_at(traffic, sizes_bytes)
        return predicted / self._measured_seconds

    @cached_property
    def _measured_seconds(self) -> Floats:
        return np.array([sample.seconds for sample in self.samples])

    @cached_property
    def _kernels(self) -> list[tuple[int, Work]]:
        numbered = enumerate(self.samples)
        return [(number, each.work) for number, each in numbered if isinstance(each, TimedKernel)]

    @cached_property
    def _alike(self) -> dict[tuple[Cluster, Traffic], tuple[Ids, Floats]]:
        """The places and sizes of the collectives that differ only in size, to time together."""
        sizes: dict[tuple[Cluster, Traffic], dict[int, float]] = defaultdict(dict)
        for number, each in enumerate(self.samples):
            if isinstance(each, TimedCollective):
                sizes[self.set_ups[number]][number] = each.size_bytes
        return {
            key: (np.array(list(by_place)), np.array(list(by_place.values()), float))
            for key, by_place in sizes.items()
        }
