"""The steps that the engine runs, which know their time and their traffic, and no opcodes.

Steps compare by identity, so that the engine can keep its sums by step.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ops.groups import Ids
from hlosim.sim.costs.directions import Direction
from hlosim.sim.network.traffic import TransferPlan

PICOSECONDS = 10**12


def picoseconds(seconds: float) -> int:
    return round(seconds * PICOSECONDS)


@dataclass(frozen=True, slots=True, eq=False)
class Kernel:
    """The work of one instruction on a device, or of a whole loop that only computes."""

    instruction: Instruction
    picoseconds: int
    flops: float = 0
    memory_bound: int = 0
    arithmetic_bound: int = 0
    """The picoseconds of it that a transfer can slow, by taking HBM bandwidth or cores."""
    squared_runs: float | None = None
    """If it stands for a loop, this is the `Compute.squared_runs` of all its iterations."""
    iteration: "Compute | None" = None
    repeats: int = 1
    """If it stands for a loop, these are one iteration and the number of iterations."""
    idle: int = 0
    """The picoseconds of it in which nothing runs yet, such as the gap before its launch."""
    is_given: bool = False
    """Whether its time, or that of a kernel in its loop, was given or measured."""

    def after_idling(self, picoseconds: int) -> "Kernel":
        return replace(
            self, picoseconds=self.picoseconds + picoseconds, idle=self.idle + picoseconds
        )


@dataclass(frozen=True, slots=True, eq=False)
class Compute:
    """Runs kernels back to back."""

    kernels: Sequence[Kernel]
    picoseconds: int
    flops: float
    memory_bound: int
    arithmetic_bound: int
    idle: int

    @classmethod
    def of(cls, kernels: Sequence[Kernel]) -> "Compute":
        time = memory_bound = arithmetic_bound = idle = 0
        for kernel in kernels:
            time += kernel.picoseconds
            memory_bound += kernel.memory_bound
            arithmetic_bound += kernel.arithmetic_bound
            idle += kernel.idle
        flops = sum([kernel.flops for kernel in kernels])
        return cls(kernels, time, flops, memory_bound, arithmetic_bound, idle)

    def spread_over(self, start: int, end: int) -> Iterator[tuple[Kernel, int, int]]:
        """Yield each kernel with its start and end, all stretched alike to fill the given time."""
        done, first, whole = 0, start, self.picoseconds or 1
        for kernel in self.kernels:
            done += kernel.picoseconds
            yield kernel, start, (start := first + done * (end - first) // whole)

    def squared_runs(self) -> float:
        """Sum the squares of the times of the parts that jitter on their own.

        Each iteration of a loop is one, and all other kernels together are another.
        """
        plain = sum(kernel.picoseconds for kernel in self.kernels if kernel.squared_runs is None)
        return float(plain) ** 2 + sum(kernel.squared_runs or 0 for kernel in self.kernels)

    def as_kernel(self, loop: Instruction, times: int) -> Kernel:
        """Make the one kernel that stands for a loop with this as its iteration."""
        return Kernel(
            loop,
            self.picoseconds * times,
            self.flops * times,
            self.memory_bound * times,
            self.arithmetic_bound * times,
            self.squared_runs() * times,
            iteration=self,
            repeats=times,
            idle=self.idle * times,
            is_given=any(kernel.is_given for kernel in self.kernels),
        )


@dataclass(frozen=True, slots=True, eq=False)
class Communicate:
    """Starts a transfer, which an `Await` with the same key finishes."""

    key: Hashable
    instruction: Instruction
    kind: str
    """The kind of collective under which a result lists it."""
    plan: TransferPlan
    size_bytes: int
    hbm_share: float
    """The share of the device's HBM bandwidth that it takes while it runs."""
    side: Literal["source", "target"] | None = None
    """A send or a recv has a side. It needs no channel, or a ring of them would deadlock."""
    channel_id: str | None = None
    is_synchronous: bool = False
    kernel_drag: float = 0
    """The time that it loses for each second in which a kernel runs beside it."""
    intensity: float = 1
    """Its rate as a fraction of the interconnect's. It scales the slowdown of kernels."""

    @property
    def name(self) -> str:
        return self.instruction.name


@dataclass(frozen=True, slots=True, eq=False)
class Copy:
    """Starts a copy on one of the DMA engines, which an `Await` with the same key finishes."""

    key: Hashable
    kernel: Kernel
    direction: Direction
    """Copies in one direction queue behind each other."""


@dataclass(frozen=True, slots=True, eq=False)
class Await:
    """Waits for the oldest transfer or copy with this key that has not been awaited yet."""

    key: Hashable


@dataclass(frozen=True, slots=True, eq=False)
class Repeat:
    """Runs the steps of a loop's iteration a number of times."""

    counts: Ids
    """The number of iterations on each device, or one number for all."""
    steps: Sequence["Step"]
    instruction: Instruction

    def count_on(self, device: int) -> int:
        return int(self.counts[device % len(self.counts)])


@dataclass(frozen=True, slots=True, eq=False)
class Choose:
    """Runs one of several branches, which differs between devices."""

    choices: Ids
    """The number of each device's branch."""
    branches: Sequence[Sequence["Step"]]

    def branch_on(self, device: int) -> Sequence["Step"]:
        return self.branches[int(self.choices[device])]


Step = Compute | Communicate | Copy | Await | Repeat | Choose


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """Yield every step, nested ones too, as often as it is written and not as often as it runs."""
    for step in steps:
        yield step
        if isinstance(step, Repeat):
            yield from all_steps(step.steps)
        elif isinstance(step, Choose):
            for branch in step.branches:
                yield from all_steps(branch)


def plans_of(steps: Sequence[Step]) -> list[TransferPlan]:
    """List the plans of all transfers among the steps, each once."""
    return list({step.plan: None for step in all_steps(steps) if isinstance(step, Communicate)})
