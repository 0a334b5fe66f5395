"""What the engine runs: steps that know their time and their traffic, and no opcodes."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from hlosim.hlo.groups import Ids
from hlosim.hlo.ir import Instruction
from hlosim.sim.network.traffic import TransferPlan

PICOSECONDS = 10**12


def picoseconds(seconds: float) -> int:
    return round(seconds * PICOSECONDS)


@dataclass(frozen=True, slots=True)
class Kernel:
    instruction: Instruction
    picoseconds: int
    flops: float = 0
    memory_bound: int = 0
    arithmetic_bound: int = 0
    """The picoseconds of it that a transfer can slow, by taking HBM bandwidth or cores."""
    squared_runs: float | None = None
    """If it stands for a loop, the `Compute.squared_runs` of all its iterations."""
    iteration: "Compute | None" = None
    repeats: int = 1
    """If it stands for a loop that only computes: one iteration, and how many there are."""

    @property
    def name(self) -> str:
        return self.instruction.name


@dataclass(frozen=True, slots=True)
class Compute:
    """Kernels that run back to back."""

    kernels: Sequence[Kernel]
    picoseconds: int
    flops: float
    memory_bound: int
    arithmetic_bound: int

    @classmethod
    def of(cls, kernels: Sequence[Kernel]) -> "Compute":
        return cls(
            kernels,
            sum(each.picoseconds for each in kernels),
            sum(each.flops for each in kernels),
            sum(each.memory_bound for each in kernels),
            sum(each.arithmetic_bound for each in kernels),
        )

    def squared_runs(self) -> float:
        """The sum of the squares of the times of the parts that jitter on their own.

        Each iteration of a loop is one, and all other kernels together are another.
        """
        plain = sum(each.picoseconds for each in self.kernels if each.squared_runs is None)
        return float(plain) ** 2 + sum(each.squared_runs or 0 for each in self.kernels)

    def as_kernel(self, loop: Instruction, times: int) -> Kernel:
        return Kernel(
            loop,
            self.picoseconds * times,
            self.flops * times,
            self.memory_bound * times,
            self.arithmetic_bound * times,
            self.squared_runs() * times,
            iteration=self,
            repeats=times,
        )


@dataclass(frozen=True, slots=True)
class Communicate:
    """Starts a transfer, which an `Await` with the same key finishes."""

    key: Hashable
    instruction: Instruction
    kind: str
    """What the result files it under."""
    plan: TransferPlan
    size_bytes: int
    hbm_share: float
    """Of the device's HBM bandwidth, while it runs."""
    side: Literal["source", "target"] | None = None
    """For a send or a recv. These need no channel, since a ring of them would otherwise jam."""
    channel_id: str | None = None
    is_synchronous: bool = False

    @property
    def name(self) -> str:
        return self.instruction.name


@dataclass(frozen=True, slots=True)
class Copy:
    """Starts a copy on the device's DMA engine, which an `Await` with the same key finishes."""

    key: Hashable
    kernel: Kernel


@dataclass(frozen=True, slots=True)
class Await:
    key: Hashable


@dataclass(frozen=True, slots=True)
class Repeat:
    counts: Ids
    """For each device, or one for all."""
    steps: Sequence["Step"]


@dataclass(frozen=True, slots=True)
class Choose:
    choices: Ids
    """For each device, the number of its branch."""
    branches: Sequence[Sequence["Step"]]


Step = Compute | Communicate | Copy | Await | Repeat | Choose


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    """Nested ones too, each as often as it is written."""
    for step in steps:
        yield step
        if isinstance(step, Repeat):
            yield from all_steps(step.steps)
        elif isinstance(step, Choose):
            for branch in step.branches:
                yield from all_steps(branch)
