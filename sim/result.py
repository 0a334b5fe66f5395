"""The result of a simulation, and its form as JSON."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import PlainSerializer, PlainValidator, TypeAdapter

from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.schedules.flags import FlagValue
from hlosim.sim.analysis.breakdown import Breakdown, CostlyInstruction, Peaks
from hlosim.sim.analysis.cost_uncertainty import Uncosted
from hlosim.sim.analysis.critical_path import CriticalPath
from hlosim.sim.analysis.exposure import ExposedCollective
from hlosim.sim.analysis.link_use import LinkUse
from hlosim.sim.analysis.memory import Memory
from hlosim.sim.analysis.stragglers import Straggler
from hlosim.sim.answers import Answer
from hlosim.sim.engine.causes import Cause
from hlosim.sim.engine.timeline import Timeline
from hlosim.sim.hardware.schema import Chip

RESULT_FORMAT = 1

Compiler = Literal["dump", "estimate", "xla"]
Fit = Literal["fits", "tight", "does not fit"]


def fit_of(peak_memory_bytes: int, host_bytes: int, chip: Chip) -> Fit:
    if not chip.host_holds(host_bytes):
        return "does not fit"
    if peak_memory_bytes <= chip.usable_bytes:
        return "fits"
    return "tight" if peak_memory_bytes <= chip.memory else "does not fit"


@dataclass(frozen=True)
class CollectiveTotals:
    """The sums over all transfers of one kind of collective, on the slowest device."""

    count: int
    bytes: int
    seconds: float
    """Their time, each from the arrival of its whole group until its transfer ends."""
    exposed_seconds: float
    """The time that the device spent waiting for them."""
    algorithms: list[str]


@dataclass(frozen=True, repr=False)
class Result(Answer):
    """What the simulation of one step found. Times and FLOPs are the slowest device's."""

    module: str
    hardware: str
    schedule: str
    devices: int
    step_seconds: float
    step_seconds_range: tuple[float, float]
    compute_seconds: float
    overlap_slowdown_seconds: float
    """The part of `compute_seconds` that overlapped communication caused."""
    exposed_communication_seconds: float
    peak_memory_bytes: int
    peak_memory_bytes_range: tuple[int, int]
    argument_bytes: int
    memory_capacity_bytes: int
    usable_memory_bytes: int
    """The largest peak that leaves the allocator its headroom."""
    fit: Fit
    flops: float
    collectives: dict[str, CollectiveTotals]
    memory: Memory
    assumptions: list[Annotated[Assumption, PlainValidator(Assumption.of), PlainSerializer(str)]]
    idle_seconds: float = 0
    """The part of `compute_seconds` in which nothing runs: launch gaps and waits for the host."""
    bubble_seconds: float = 0
    """The part of `compute_seconds` in which a generated pipeline's stage has only filler."""
    step_seconds_percentiles: dict[str, float] | None = None
    straggler: Straggler | None = None
    exposed: list[ExposedCollective] = field(default_factory=list)
    """The instructions that were waited for longest, in that order."""
    exposed_seconds_by_cause: dict[Cause, float] = field(default_factory=dict)
    critical_path: CriticalPath | None = None
    compiler: Compiler = "estimate"
    """Who chose the kernels: the dump's compiler, hlosim's estimate, or XLA in this run."""
    framework: Literal["jax", "megatron"] = "jax"
    compiler_version: str | None = None
    """The JAX whose compiler ran, if one did."""
    flags: dict[str, FlagValue] = field(default_factory=dict)
    """The compiler flags that were given or assumed."""
    unmodelled_flags: list[str] = field(default_factory=list)
    """The given flags that had no say in this result."""
    mfu: float | None = None
    """The share of the peak bf16 rate in `model_flops`, or else `hardware_utilisation`."""
    model_flops: float | None = None
    """What a generated transformer's step needs on all devices, without recomputation."""
    recomputed_flops: float | None = None
    """The part of `flops` that is recomputation. Early results do not have it."""
    tokens_per_step: int | None = None
    """The tokens of a step on all devices: a generated transformer's, or as its scenario says."""
    breakdown: Breakdown | None = None
    """Like `mfu` and `peaks`, this is None only in a result that the first release stored."""
    costliest: list[CostlyInstruction] = field(default_factory=list)
    """The kernels that took longest, in that order."""
    peaks: Peaks | None = None
    uncosted: list[Uncosted] = field(default_factory=list)
    """The kernels that were charged for their bytes alone, those that could add most first."""
    is_lower_bound: bool = False
    """Whether those could matter, so that `step_seconds` is only a lower bound."""
    host_memory_capacity_bytes: int | None = None
    """A device's share of its host's memory, if the hardware says."""
    timelines: list[Timeline] = field(default_factory=list, repr=False, compare=False)
    """There is one timeline for each class of devices, the slowest first."""
    links: list[LinkUse] = field(default_factory=list, repr=False, compare=False)
    """The links of up to 64 chips around the busiest link, the busiest first."""

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} of {self.module!r} on {self.hardware}: "
            f"{seconds_text(self.step_seconds)}, {bytes_text(self.peak_memory_bytes)}, {self.fit}>"
        )

    @property
    def hardware_utilisation(self) -> float | None:
        """The share of the peak bf16 rate that all FLOPs make up, whether needed or not."""
        if self.mfu is None or not self.model_flops:
            return self.mfu
        return self.mfu * self.flops * self.devices / self.model_flops

    @property
    def host_bytes(self) -> int:
        """The most that a device keeps in its host's memory."""
        return self.memory.peak_bytes_by_space.get("host", 0)

    @property
    def is_short_of_host_memory(self) -> bool:
        capacity = self.host_memory_capacity_bytes
        return capacity is not None and self.host_bytes > capacity

    @property
    def fullness(self) -> float:
        """The peak over the capacity, of HBM or of a host's memory that is further over."""
        hbm = self.peak_memory_bytes / self.memory_capacity_bytes
        if not self.is_short_of_host_memory:
            return hbm
        return max(hbm, self.host_bytes / (self.host_memory_capacity_bytes or 1))

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `hlosim run --json` prints."""
        stored = (figure.name for figure in fields(Result) if figure.compare)
        return {
            "format": RESULT_FORMAT,
            **{name: _plain(getattr(self, name)) for name in stored},
            "hardware_utilisation": self.hardware_utilisation,
            "assumptions": list(map(str, self.assumptions)),
            "assumption_parts": [dict(vars(Assumption.of(text))) for text in self.assumptions],
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Result":
        return _reader().validate_python(_migrated(stored))


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return asdict(value) if is_dataclass(value) and not isinstance(value, type) else value


def _migrated(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Turn a result as any release stored it into today's fields. Others take their defaults."""
    # The first release stored no compiler, and its assumptions only as sentences.
    compiler = "dump" if stored.get("schedule") == "dumped" else "estimate"
    parts = {"assumptions": stored["assumption_parts"]} if "assumption_parts" in stored else {}
    return {"compiler": compiler, **stored, **parts}


@cache
def _reader() -> TypeAdapter[Result]:
    return TypeAdapter(Result)
