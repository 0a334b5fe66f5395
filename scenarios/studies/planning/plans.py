"""What a capacity plan found, and its answers."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

from hlosim.scenarios.settings.scenario import PlanSettings
from hlosim.scenarios.studies.sweeps import Point, Sweep
from hlosim.sim.answers import Answer
from hlosim.sim.verdicts import judge

DAY_SECONDS = 86_400
DEFAULT_TOKENS = 1e9
NEAR_EQUAL = 0.01
"""Points on one cluster whose times differ by less than this share are listed once."""
_LARGE_NUMBERS = ((1e12, " trillion"), (1e9, " billion"), (1e6, " million"))
ANSWERS = (
    "recommended",
    "faster_but_tight",
    "fewest_chips",
    "cheapest",
    "fewest_chip_hours",
    "nearest",
)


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
class MeshForecast:
    """The predicted best of a mesh group that was not simulated. It is never an answer."""

    hardware: str
    chips: int
    mesh: dict[str, int]
    step_seconds: float
    mfu: float


@dataclass(frozen=True)
class Effort:
    """What a search did with the points that it considered."""

    simulated: int
    pruned: int
    """The number that a bound on memory or on time ruled out."""
    passed_over: int
    """The number that the bounds allow, and that were forecast to gain little or not to fit."""


@dataclass(frozen=True)
class RuledOut:
    """A cluster on which nothing fits, with the point that came nearest."""

    hardware: str
    chips: int
    settings: dict[str, Any]
    needed_bytes: int
    memory_capacity_bytes: int
    is_bound: bool
    """Whether the bytes are a lower bound, as no point was worth simulating."""
    bytes_by_kind: dict[str, int]
    considered: dict[str, list[Any]]
    """The values of each axis and setting in the points that the search came to."""
    simulated: int
    """How many of those points were simulated. A bound or the forecast dropped the others."""
    saved_bytes_by_weights_dtype: dict[str, int]
    """What narrower weights would take off that point's state, if the user chose no type."""
    needed_host_bytes: int
    host_memory_capacity_bytes: int | None
    budget_bytes: int | None
    """The budget for the peak, if that is less than the chip has."""


@dataclass(frozen=True, repr=False)
class Plan(Answer):
    """The points of a capacity plan, with their costs. Its answers are numbers of points."""

    settings: PlanSettings
    sweep: Sweep
    economics: list[Economics]
    """There is one entry for each of the sweep's points, in their order."""
    scenarios: list[dict[str, Any]]
    """Each point as the content of a scenario file."""
    effort: Effort
    ruled_out: list[RuledOut]
    forecasts: list[MeshForecast] = field(default_factory=list)
    sensitivities: list[Sensitivity] = field(default_factory=list)

    @property
    def points(self) -> list[Point]:
        return self.sweep.points

    @property
    def failures(self) -> list[tuple[dict[str, Any], str]]:
        return self.sweep.failures

    @property
    def work(self) -> str:
        """The amount of work that the costs are for, in words."""
        if not self.economics[0].tokens_per_second:
            return "one step"
        if not (tokens := self.settings.tokens):
            return "a billion tokens"
        size, word = next((each for each in _LARGE_NUMBERS if each[0] <= tokens), (1, ""))
        return f"{round(tokens / size, 2):,.15g}{word} tokens"

    @property
    def best_of_each_cluster(self) -> list[int]:
        """For each cluster and kind of work, its fastest usable point, or else its nearest."""
        rows: dict[str, list[int]] = {}
        for number in range(len(self.points)):
            rows.setdefault(self._row_of(number), []).append(number)
        return list(map(self._best_among, rows.values()))

    def _row_of(self, number: int) -> str:
        keys = ("hardware", "chips", *self.sweep.work_changing_keys)
        return repr([self.points[number].settings.get(key) for key in keys])

    def _best_among(self, numbers: list[int]) -> int:
        def distance(number: int) -> tuple[bool, float]:
            result, limits = self.points[number].result, self.points[number].limits
            if result.fit == "does not fit":
                return True, result.peak_memory_bytes
            return False, limits.fullness(result)

        best = self.sweep.best(lambda n: self.economics[n].work_seconds, set(numbers).__contains__)
        return min(numbers, key=distance) if best is None else best

    def fastest_of(self, **settings: Any) -> int | None:
        return self.sweep.best(
            lambda n: self.economics[n].work_seconds,
            lambda n: settings.items() <= self.points[n].settings.items(),
        )

    @property
    def recommended(self) -> int | None:
        return self._answer(lambda n: self.economics[n].work_seconds)

    def _answer(
        self, rank: Callable[[int], Any], qualifies: Callable[[int], bool] = lambda _: True
    ) -> int | None:
        """Choose among all points, unless they do different work."""
        return self.sweep.best(rank, qualifies) if self.sweep.compares_like_with_like else None

    @property
    def nearest_to_budget(self) -> int | None:
        return self.sweep.nearest_to_budget

    @property
    def faster_but_tight(self) -> int | None:
        """The number of the fastest tight point, if it clearly beats the fastest that fits."""
        if self.recommended is None:
            return None
        seconds = [economics.work_seconds for economics in self.economics]
        to_beat = seconds[self.recommended] / (1 + NEAR_EQUAL)
        return self.sweep.best(seconds.__getitem__, lambda n: seconds[n] < to_beat)

    @property
    def fewest_chips(self) -> int | None:
        return self._answer(lambda n: (self.economics[n].chips, self.economics[n].work_seconds))

    @property
    def cheapest(self) -> int | None:
        """The number of the cheapest point that fits and meets the deadline, if there is one."""
        return self._answer(
            lambda n: self.economics[n].cost,
            lambda n: self.economics[n].cost is not None and self.is_in_time(n),
        )

    @property
    def fewest_chip_hours(self) -> int | None:
        return self._answer(lambda n: self.economics[n].chip_hours, self.is_in_time)

    @property
    def nearest(self) -> int | None:
        """The number of the point nearest to the budget or to fitting, if none is an answer."""
        if self.nearest_to_budget is not None or self.fastest_of() is not None:
            return self.nearest_to_budget
        fullness = [point.result.fullness for point in self.points]
        return fullness.index(min(fullness))

    @cached_property
    def listed_under(self) -> list[int]:
        """For each point, the number of the fastest that is near-equal to it, often its own."""
        leaders: dict[tuple[str, str, bool], int] = {}
        found = list(range(len(self.points)))
        seconds = [economics.work_seconds for economics in self.economics]
        peaks = [each.result.peak_memory_bytes for each in self.points]
        for number in sorted(found, key=lambda n: (seconds[n], peaks[n])):
            point = self.points[number]
            group = (self._row_of(number), point.result.fit, bool(point.over_budget))
            if seconds[number] > seconds[leaders.setdefault(group, number)] * (1 + NEAR_EQUAL):
                leaders[group] = number
            found[number] = leaders[group]
        return found

    def close_to(self, answer: Literal["recommended", "cheapest"]) -> dict[int, float]:
        """Find the points that an answer is not surely better than, the closest first.

        Each comes with the share by which it is slower or dearer. Near-equal points count once.
        """
        if (chosen := getattr(self, answer)) is None:
            return {}
        result, by_cost = self.points[chosen].result, answer == "cheapest"
        figures = [each.cost if by_cost else each.work_seconds for each in self.economics]
        gaps = {
            number: figure / figures[chosen] - 1
            for number, figure in enumerate(figures)
            if figure
            and self.listed_under[number] == number != self.listed_under[chosen]
            and self.points[number].result.fit == result.fit
            and not self.points[number].over_budget
            and (self.is_in_time(number) or not by_cost)
        }
        return {
            number: gaps[number]
            for number in sorted(gaps, key=gaps.__getitem__)
            if judge(self.points[number].result, result, speedup=1 + gaps[number]).verdict
            != "faster"
        }

    def is_in_time(self, number: int) -> bool:
        days, seconds = self.settings.days, self.economics[number].train_seconds
        return days is None or (seconds is not None and seconds <= days * DAY_SECONDS)

    def __repr__(self) -> str:
        return f"<Plan of {self.sweep.name!r}: {len(self.points):,} points>"

    def to_dict(self) -> dict[str, Any]:
        """Give the object that `hlosim plan --json` prints."""
        content = self.sweep.to_dict()
        for number, point in enumerate(content["points"]):
            point |= asdict(self.economics[number]) | {"listed_under": self.listed_under[number]}
        return content | {
            **{answer: getattr(self, answer) for answer in ANSWERS},
            "scenario": None if self.recommended is None else self.scenarios[self.recommended],
            "within_error": {
                "recommended": list(self.close_to("recommended")),
                "cheapest": list(self.close_to("cheapest")),
            },
            "ruled_out": list(map(asdict, self.ruled_out)),
            "work": self.work,
            "goodput": self.settings.goodput,
            **asdict(self.effort),
            "forecasts": list(map(asdict, self.forecasts)),
            "sensitivities": list(map(asdict, self.sensitivities)),
        }
