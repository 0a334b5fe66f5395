"""The critical path is the chain of compute and transfers that ends the step."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

from hlosim.hlo.ir import Instruction
from hlosim.sim.engine.chains import Chain, PathSegment, SharedRegion, SkippedPeriods
from hlosim.sim.engine.timeline import COPY_WAIT
from hlosim.sim.lowering.steps import PICOSECONDS, Communicate, Compute

MOST_LEGS = 40


@dataclass(frozen=True)
class Leg:
    """One transfer or run of kernels on one device, summed over its visits by the critical path."""

    device: int
    kind: str
    """It is `compute`, or the kind of the collective."""
    name: str
    """The instruction's name. A run of kernels goes by the name of its longest."""
    count: int
    seconds: float


@dataclass(frozen=True)
class CriticalPath:
    """The chain of compute and transfers, across devices, that decides the step's length."""

    compute_seconds: float
    transfer_seconds: float
    """The time of the path in compute and in transfers, which add up to the step."""
    devices: list[int]
    """The devices that it visits, the longest stay first. Each stands for its whole class."""
    legs: list[Leg]
    """The longest legs, in the order in which the path first reaches them."""
    other_seconds: float
    """The time of the legs that are not listed."""


_Key = tuple[int, str, Instruction | None]
"""A leg's device, kind and instruction. Waits for copies have no instruction."""


class _PathTotals:
    """Sums the legs of a chain, walking back to its start or to a mark with the given token."""

    def __init__(self, chain: Chain, token: object = None) -> None:
        self.counts: Counter[_Key] = Counter()
        self.picoseconds: dict[_Key, int] = {}
        """The time of each leg. The leg that the chain reaches first comes last."""
        self.owner = 0
        """The number of the owner at whose mark the walk stopped."""
        identities = cache(_leg_identity)
        while chain:
            if isinstance(chain, SkippedPeriods):
                chain = self._through_skipped(chain)
                continue
            if isinstance(chain, PathSegment):
                self._add((chain.device, *identities(chain.step)), 1, chain.picoseconds)
            elif isinstance(chain, SharedRegion):
                self._add_shared(chain)
            elif chain.token is token:
                self.owner = chain.owner
                break
            chain = chain.before

    def _add(self, key: _Key, count: int, picoseconds: int) -> None:
        self.counts[key] += count
        self.picoseconds[key] = self.picoseconds.pop(key, 0) + picoseconds

    def _add_shared(self, shared: SharedRegion) -> None:
        region = _PathTotals(shared.region)
        for key, picoseconds in region.picoseconds.items():
            self._add((shared.device, *key[1:]), region.counts[key], picoseconds)

    def _through_skipped(self, skipped: SkippedPeriods) -> Chain:
        """Add the fast-forwarded periods, and return the chain that comes before them.

        Walking back one period leads from one owner to another, so the owners soon form a cycle.
        """
        periods: dict[int, _PathTotals] = {}
        owner = skipped.owner
        while owner not in periods and len(periods) < skipped.times:
            periods[owner] = _PathTotals(skipped.ends[owner], skipped.token)
            owner = periods[owner].owner
        times = Counter(list(periods))
        if left := skipped.times - len(periods):
            cycle = list(periods)[list(periods).index(owner) :]
            rounds, rest = divmod(left, len(cycle))
            times.update({each: rounds + (n < rest) for n, each in enumerate(cycle)})
            owner = cycle[rest]
        for each, period in periods.items():
            for key, picoseconds in period.picoseconds.items():
                self._add(key, times[each] * period.counts[key], times[each] * picoseconds)
        return skipped.ends[owner]


def _leg_identity(step: Compute | Communicate | None) -> tuple[str, Instruction | None]:
    """Return the kind and the instruction under which a step is listed."""
    if isinstance(step, Communicate):
        return step.kind, step.instruction
    if step is None:
        return "compute", None
    return "compute", max(step.kernels, key=lambda kernel: kernel.picoseconds).instruction


def _leg(key: _Key, count: int, picoseconds: int) -> Leg:
    device, kind, instruction = key
    name = instruction.name if instruction else COPY_WAIT
    return Leg(device, kind, name, count, picoseconds / PICOSECONDS)


def critical_path(chain: Chain) -> CriticalPath:
    walk = _PathTotals(chain)
    times = Counter({key: time for key, time in reversed(walk.picoseconds.items()) if time})
    longest = dict(times.most_common(MOST_LEGS))
    stays: Counter[int] = Counter()
    for (device, _, _), time in times.items():
        stays[device] += time
    compute = sum(time for (_, kind, _), time in times.items() if kind == "compute")
    return CriticalPath(
        compute / PICOSECONDS,
        (times.total() - compute) / PICOSECONDS,
        [device for device, _ in stays.most_common()],
        [_leg(key, walk.counts[key], times[key]) for key in times if key in longest],
        (times.total() - sum(longest.values())) / PICOSECONDS,
    )
