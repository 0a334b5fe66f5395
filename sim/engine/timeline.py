"""The record of what one class of devices did, as a result holds it. Times are picoseconds.

A timeline refers to instructions by their place in the schedule. An instruction itself would drag
its whole graph along whenever a result is pickled.
"""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from pydantic import InstanceOf

from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.sim.engine.causes import Cause
from hlosim.sim.engine.labels import InstructionLabel, InstructionLabels

COPY_WAIT = "wait for a copy"

Stream = Literal["compute", "copy waits", "waiting", "communication", "copies", "repeats", "idle"]
TransferMetric = Literal["count", "bytes", "busy"] | Cause


class InstructionRef(NamedTuple):
    """An instruction of the scheduled module, known by its computation and its position there."""

    name: str
    computation: str
    position: int

    @classmethod
    def at(cls, computation: Computation, position: int) -> "InstructionRef":
        return cls(computation.instructions[position].name, computation.name, position)

    def instruction_in(self, module: Module) -> Instruction:
        """Look up the instruction in the scheduled module that was simulated."""
        home = next(each for each in module.computations if each.name == self.computation)
        return home.instructions[self.position]


def instruction_refs(module: Module) -> dict[Instruction, InstructionRef]:
    return {
        instruction: InstructionRef(instruction.name, computation.name, position)
        for computation in sequenced_computations(module)
        for position, instruction in enumerate(computation.instructions)
    }


class Span(NamedTuple):
    """The interval that one instruction took on one stream."""

    stream: Stream
    instruction: InstructionRef
    """For a wait, this is the instruction that started the transfer or the copy."""
    start: int
    end: int
    repeats: int = 1
    """How many equal periods it stands for, if its instruction is a loop.

    On `compute` these are the iterations of a loop that only computes. On `repeats` they were
    fast-forwarded, and each is like the period that ends where this span starts.
    """
    period: "Period | None" = None
    """What each of those periods holds."""
    cause: Cause | None = None
    """For a wait, this is the cause that explains most of it."""

    @property
    def name(self) -> str:
        """The label that a chart or a trace shows."""
        if self.stream == "repeats":
            return f"{self.repeats} more like the last"
        return COPY_WAIT if self.stream == "copy waits" else self.instruction.name

    @property
    def track(self) -> Stream:
        """The stream on which it is drawn. A wait for the device's own copy counts as compute."""
        return "compute" if self.stream == "copy waits" else self.stream

    def later_by(self, delay: int) -> "Span":
        period = self.period
        if period and self.stream == "repeats":  # any other counts from 0
            spans = [span.later_by(delay) for span in period.spans]
            start, end = period.start + delay, period.end + delay
            period = replace(period, spans=spans, start=start, end=end)
        return self._replace(start=self.start + delay, end=self.end + delay, period=period)


@dataclass(frozen=True)
class Period:
    """The part of a loop that repeats. A transfer in it may have begun before its start."""

    spans: list[Span]
    start: int
    end: int
    iterations: int
    """How many iterations it holds, which is 1 unless the steady state spans several."""
    loop_iterations: int
    """How many iterations the whole loop has."""


class Runs(NamedTuple):
    """How often an instruction ran, and how long all those runs took together."""

    times: int
    picoseconds: int


@dataclass
class Totals:
    """The sums over all transfers of one kind of collective."""

    count: int = 0
    size_bytes: int = 0
    busy: int = 0
    exposed: int = 0
    algorithms: dict[str, None] = field(default_factory=dict)


@dataclass
class Timeline:
    first_device: int
    devices: int
    max_spans: int
    """The most spans that it may hold. This is 0 for a class that is not traced."""
    end: int = 0
    skipped: int = 0
    """The time that fast-forwarded iterations took, which `end` and the spans include."""
    compute: int = 0
    """The time in kernels, and in waits for the device's own copies."""
    slowdown: int = 0
    """The part of `compute` that overlapped transfers caused."""
    idle: int = 0
    """The part of `compute` in which nothing ran. A kernel's span includes the gap before it."""
    flops: float = 0
    collectives: dict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))
    spans: list[Span] = field(default_factory=list)
    carried: dict[int, int] = field(default_factory=dict)
    """The bytes that each class of groups moved. A transfer counts for its last member alone."""
    by_instruction: dict[tuple[InstructionRef, str, TransferMetric], int] = field(
        default_factory=lambda: defaultdict(int)
    )
    """The sums for each instruction that communicates, by its kind of collective."""
    runs: dict[tuple[Stream, InstructionRef], Runs] = field(default_factory=dict)
    """Every instruction's runs, whether or not they have spans. Only the slowest class has these.

    The entries of `compute`, `idle` and `copy waits` add up to `compute` exactly. A loop that only
    computes has its kernels there, and its own total under `repeats`.
    """
    labels: InstanceOf[InstructionLabels] | None = field(default=None, repr=False, compare=False)

    def label_of(self, ref: InstructionRef) -> InstructionLabel:
        assert self.labels, "a finished timeline has labels"
        return self.labels.at(ref.computation, ref.position)

    def share_totals_of(self, other: "Timeline") -> None:
        """Take the totals of time and work from a class that has the same."""
        self.compute, self.slowdown, self.idle = other.compute, other.slowdown, other.idle
        self.flops, self.collectives = other.flops, other.collectives
        self.by_instruction = other.by_instruction

    @property
    def exposed(self) -> int:
        return sum(totals.exposed for totals in self.collectives.values())

    @property
    def is_truncated(self) -> bool:
        return len(self.spans) >= self.max_spans
