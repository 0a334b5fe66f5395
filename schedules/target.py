"""All that a backend and a scheduler know about the machine."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Protocol

from hlosim.hlo.ir import ChipKind, Instruction
from hlosim.hlo.ops.groups import Grid
from hlosim.schedules.flags import Flags


@dataclass(frozen=True)
class TransferEstimate:
    seconds: float
    lane: Hashable
    """Transfers in one lane run one after the other, in the order of their starts."""
    is_gather: bool


class Costs(Protocol):
    """hlosim's own times, which `sim` supplies."""

    def compute_seconds(self, instruction: Instruction) -> float:
        """Return how long it keeps the compute stream busy, callees included."""

    def streamed_bytes(self, instruction: Instruction) -> int:
        """Return the HBM traffic of a matmul's kernel that is bound by it. Others give 0."""

    def forget(self, edited: Instruction | None = None) -> None:
        """Drop the cost of an instruction that was edited, or by default of them all."""

    def transfer(self, instruction: Instruction) -> TransferEstimate | None:
        """Describe a start that may overlap with compute. Anything else gives None."""


@dataclass(frozen=True)
class Target:
    kind: ChipKind
    preset: str | None
    """The chip that the compiler would be told of, such as `h100` or `v6e`."""
    grid: Grid
    costs: Costs
    memory_bytes: int
    memory_limit_bytes: int
    """The largest peak that leaves the allocator its headroom."""
    vmem_bytes: int
    may_fuse: Callable[[Instruction], bool]
    """False for an instruction whose cost was given, which must stay a kernel of its own."""
    flags: Flags
    hoists_converts: bool = True
    """False for a second try, after narrowing weights ahead of their loops overflowed HBM."""
