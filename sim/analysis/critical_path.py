"""The critical path is the chain of compute and transfers that ends the step."""

from collections import Counter
from dataclasses import dataclass
from functools import cache

from hlosim.hlo.ir import Instruction
from hlosim.sim.engine.chains import Chain, PathSegment, Shared, Skip
from hlosim.sim.engine.timeline import COPY_WAIT
from hlosim.sim.lowering.steps import PICOSECONDS, Communicate, Compute

MOST_LEGS = 40


@dataclass(frozen=True)
class Leg:
    """All the times that the path goes through one transfer or run of kernels on one device."""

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
    """Sums a chain backwards, to its start or to a mark of the moment."""

    def __init__(self, chain: Chain, moment: object = None) -> None:
        self.counts: Counter[_Key] = Counter()
        self.picoseconds: dict[_Key, int] = {}
        """The time of each leg. The leg that the chain reaches first comes last."""
        self.holder = 0
        """The number of the holder at whose mark the walk stopped."""
        subjects = cache(_subject)
        while chain:
            if isinstance(chain, Skip):
                chain = self._through_skipped(chain)
                continue
            if isinstance(chain, PathSegment):
                self._add((chain.device, *subjects(chain.step)), 1, chain.picoseconds)
            elif isinstance(chain, Shared):
                self._add_shared(chain)
            elif chain.moment is moment:
                self.holder = chain.holder
                break
            chain = chain.before

    def _add(self, key: _Key, count: int, picoseconds: int) -> None:
        self.counts[key] += count
        self.picoseconds[key] = self.picoseconds.pop(key, 0) + picoseconds

    def _add_shared(self, shared: Shared) -> None:
        stretch = _PathTotals(shared.stretch)
        for key, picoseconds in stretch.picoseconds.items():
            self._add((shared.device, *key[1:]), stretch.counts[key], picoseconds)

    def _through_skipped(self, skipped: Skip) -> Chain:
        """Add the fast-forwarded periods, and return the chain that comes before them.

        Each period leads back from one holder to another, and soon these go round in a cycle.
        """
        periods: dict[int, _PathTotals] = {}
        holder = skipped.holder
        while holder not in periods and len(periods) < skipped.times:
            periods[holder] = _PathTotals(skipped.ends[holder], skipped.moment)
            holder = periods[holder].holder
        times = Counter(list(periods))
        if left := skipped.times - len(periods):
            cycle = list(periods)[list(periods).index(holder) :]
            rounds, rest = divmod(left, len(cycle))
            times.update({each: rounds + (n < rest) for n, each in enumerate(cycle)})
            holder = cycle[rest]
        for each, period in periods.items():
            for key, picoseconds in period.picoseconds.items():
                self._add(key, times[each] * period.counts[key], times[each] * picoseconds)
        return skipped.ends[holder]


def _subject(step: Compute | Communicate | None) -> tuple[str, Instruction | None]:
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
