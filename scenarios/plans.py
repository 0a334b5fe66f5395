"""What a capacity plan found, and its answers."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from hlosim.scenarios.scenario import PlanSettings
from hlosim.scenarios.sweeps import Point, Sweep

DAY_SECONDS = 86_400


@dataclass(frozen=True)
class Economics:
    """A figure is None where the plan lacks what it takes: tokens, or a price."""

    chips: int
    tokens_per_second: float | None
    mfu: float
    train_seconds: float | None
    chip_hours: float
    cost: float | None
    """These two are for all of `plan.tokens`, or else for one step."""

    @property
    def seconds(self) -> float:
        """What to rank by: with a swept batch, steps are not equal amounts of work."""
        return (
            1 / self.tokens_per_second
            if self.tokens_per_second
            else self.chip_hours * 3600 / self.chips
        )


@dataclass(frozen=True)
class Sensitivity:
    """One point's step time with the bandwidth of one kind of link multiplied."""

    point: int
    links: str
    factors: list[float]
    step_seconds: list[float]


@dataclass(frozen=True)
class Plan:
    settings: PlanSettings
    sweep: Sweep
    economics: list[Economics]
    """For each of the sweep's points."""
    pruned: int
    sensitivities: list[Sensitivity]

    @property
    def points(self) -> list[Point]:
        return self.sweep.points

    def best(
        self, rank: Callable[[Economics], Any], where: Callable[[int], bool] = lambda _: True
    ) -> int | None:
        """Of the points that fit, or else of the tight ones."""
        for fit in ("fits", "tight"):
            if numbers := [
                n for n, p in enumerate(self.points) if p.result.fit == fit and where(n)
            ]:
                return min(
                    numbers,
                    key=lambda n: (
                        rank(self.economics[n]),
                        self.points[n].result.peak_memory_bytes,
                    ),
                )
        return None

    def fastest_of(self, **settings: Any) -> int | None:
        return self.best(
            lambda each: each.seconds, lambda n: settings.items() <= self.points[n].settings.items()
        )

    @property
    def recommended(self) -> int | None:
        return self.fastest_of()

    @property
    def fewest_chips(self) -> int | None:
        return self.best(lambda each: (each.chips, each.seconds))

    @property
    def cheapest(self) -> int | None:
        """Within the deadline, if there is one."""
        return self.best(
            lambda each: each.cost,
            lambda n: self.economics[n].cost is not None and self.is_in_time(n),
        )

    @property
    def nearest(self) -> int | None:
        """To fitting, if nothing does."""
        fullness = [
            p.result.peak_memory_bytes / p.result.memory_capacity_bytes for p in self.points
        ]
        return fullness.index(min(fullness)) if self.recommended is None else None

    def is_in_time(self, number: int) -> bool:
        days, seconds = self.settings.days, self.economics[number].train_seconds
        return days is None or (seconds is not None and seconds <= days * DAY_SECONDS)

    def to_dict(self) -> dict[str, Any]:
        """What `hlosim plan --json` prints."""
        content = self.sweep.to_dict()
        for point, economics in zip(content["points"], self.economics, strict=True):
            point |= asdict(economics)
        return content | {
            "recommended": self.recommended,
            "fewest_chips": self.fewest_chips,
            "cheapest": self.cheapest,
            "nearest": self.nearest,
            "pruned": self.pruned,
            "sensitivities": list(map(asdict, self.sensitivities)),
        }
