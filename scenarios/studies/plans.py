"""What a capacity plan found, and its answers."""

from dataclasses import asdict, dataclass
from typing import Any

from hlosim.scenarios.settings.scenario import PlanSettings
from hlosim.scenarios.studies.sweeps import Point, Sweep

DAY_SECONDS = 86_400
DEFAULT_TOKENS = 1e9
ANSWERS = ("recommended", "fewest_chips", "cheapest", "fewest_chip_hours", "nearest")


@dataclass(frozen=True)
class Economics:
    """A point's speed and cost. A figure is None if the plan lacks the tokens or price for it."""

    chips: int
    tokens_per_second: float | None
    mfu: float
    train_seconds: float | None
    work_seconds: float
    chip_hours: float
    cost: float | None
    """The last three are for the plan's `work`, since with a swept batch steps are not alike."""


@dataclass(frozen=True)
class Sensitivity:
    """One point's step time with the bandwidth of one kind of link multiplied."""

    point: int
    links: str
    factors: list[float]
    step_seconds: list[float]


@dataclass(frozen=True)
class Plan:
    """The points of a capacity plan, with their costs. Its answers are numbers of points."""

    settings: PlanSettings
    sweep: Sweep
    economics: list[Economics]
    """There is one entry for each of the sweep's points, in their order."""
    pruned: int
    sensitivities: list[Sensitivity]

    @property
    def points(self) -> list[Point]:
        return self.sweep.points

    @property
    def work(self) -> str:
        """The amount of work that the costs are for, in words."""
        if self.settings.tokens:
            return f"{self.settings.tokens:.3g} tokens"
        return "a billion tokens" if self.economics[0].tokens_per_second else "one step"

    @property
    def best_of_each_cluster(self) -> list[int]:
        """For each cluster, the number of its fastest point that fits, or else of its smallest."""
        clusters: dict[tuple[str, int], list[int]] = {}
        for number, point in enumerate(self.points):
            clusters.setdefault((point.settings["hardware"], point.settings["chips"]), []).append(
                number
            )
        return [
            min(numbers, key=lambda n: self.points[n].result.peak_memory_bytes)
            if (best := self.fastest_of(hardware=name, chips=chips)) is None
            else best
            for (name, chips), numbers in clusters.items()
        ]

    def fastest_of(self, **settings: Any) -> int | None:
        return self.sweep.best(
            lambda n: self.economics[n].work_seconds,
            lambda n: settings.items() <= self.points[n].settings.items(),
        )

    @property
    def recommended(self) -> int | None:
        return self.fastest_of()

    @property
    def fewest_chips(self) -> int | None:
        return self.sweep.best(lambda n: (self.economics[n].chips, self.economics[n].work_seconds))

    @property
    def cheapest(self) -> int | None:
        """The number of the cheapest point that fits and meets the deadline, if there is one."""
        return self.sweep.best(
            lambda n: self.economics[n].cost,
            lambda n: self.economics[n].cost is not None and self.is_in_time(n),
        )

    @property
    def fewest_chip_hours(self) -> int | None:
        return self.sweep.best(lambda n: self.economics[n].chip_hours, self.is_in_time)

    @property
    def nearest(self) -> int | None:
        """The number of the point that is nearest to fitting, or None if some point fits."""
        fullness = [
            p.result.peak_memory_bytes / p.result.memory_capacity_bytes for p in self.points
        ]
        return fullness.index(min(fullness)) if self.recommended is None else None

    def is_in_time(self, number: int) -> bool:
        days, seconds = self.settings.days, self.economics[number].train_seconds
        return days is None or (seconds is not None and seconds <= days * DAY_SECONDS)

    def to_dict(self) -> dict[str, Any]:
        """Give the object that `hlosim plan --json` prints."""
        content = self.sweep.to_dict()
        for point, economics in zip(content["points"], self.economics, strict=True):
            point |= asdict(economics)
        return content | {
            **{answer: getattr(self, answer) for answer in ANSWERS},
            "work": self.work,
            "pruned": self.pruned,
            "sensitivities": list(map(asdict, self.sensitivities)),
        }
