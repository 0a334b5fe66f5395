"""What the search knows about time. `sim` supplies it, from the steps that the engine runs."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from hlosim.hlo.ir import Computation, Instruction


class KernelTime(NamedTuple):
    """Seconds alone, and those of them that a transfer can slow by taking HBM or cores."""

    seconds: float = 0
    memory_bound: float = 0
    arithmetic_bound: float = 0


class TransferTime(NamedTuple):
    seconds: float
    memory_stretch: float
    arithmetic_stretch: float
    """The time that a kernel beside it loses, for each second of that bound."""
    drag: float
    """The time that it loses for each second in which a kernel runs beside it."""


class SearchCosts(Protocol):
    @property
    def weights(self) -> Sequence[float]:
        """How much each set of costs counts. The first is the hardware as it is described."""

    def kernel(self, instruction: Instruction) -> KernelTime:
        """Return its time on the compute stream."""

    def transfer(self, collective: Instruction, size_bytes: int) -> Sequence[TransferTime]:
        """Return the time of such a collective of this size, under each set of costs."""

    def is_given(self, collective: Instruction) -> bool:
        """Say whether its time was given or measured, and so is unknown for any other size."""

    def communicates(self, instruction: Instruction) -> bool:
        """Say whether it, or anything that it calls, sends to another device."""

    def runs(self, computation: Computation) -> int:
        """Return how often it runs in a step."""
