"""The record of a kernel's arithmetic and memory traffic, whatever chip runs it."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from hlosim.hlo.ir import Instruction
from hlosim.sim.costs.fft_and_sort import MemoryPasses
from hlosim.sim.costs.indexing import NO_LOOKUPS, Lookups
from hlosim.sim.costs.kernel_kinds import AccessPattern, KernelKind
from hlosim.sim.costs.linear_algebra import Solve
from hlosim.sim.costs.matmuls import Matmul

_PLAIN_LOOP, _ONE_PASS = AccessPattern(), MemoryPasses()


@dataclass
class Work:
    matmuls: list[Matmul] = field(default_factory=list)
    vector_flops: float = 0
    vector_slots: float = 0
    """What a TPU's vector unit is occupied by: padding, rearranging and slow functions included."""
    transcendentals: float = 0
    moved_bytes: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    """By memory space."""
    unknown: tuple[str, ...] = ()
    """The opcodes and custom-call targets whose arithmetic is not known, and so not counted."""
    is_scalar: bool = False
    """Whether it touches only single numbers, as a loop's counter and a slice's offset do."""
    access: AccessPattern = _PLAIN_LOOP
    passes: MemoryPasses = _ONE_PASS
    wasted_bytes: int = 0
    """What a GPU moves on top of `moved_bytes`, as gathers and scatters use parts of sectors."""
    scatters: tuple[Instruction, ...] = ()
    guesses: tuple[str, ...] = ()
    """Sentences that say what had to be assumed."""
    solves: tuple[Solve, ...] = ()
    lookups: Lookups = NO_LOOKUPS
    possible_matmuls: tuple[Matmul, ...] = ()
    """The most that its `unknown` parts could compute. It widens the range, and takes no time."""
    possible_bytes: int = 0
    """The same for what they could move beyond `moved_bytes`."""

    @property
    def kind(self) -> KernelKind:
        return "matmul" if self.matmuls else self.access.kind

    @property
    def flops(self) -> float:
        """As XLA counts them: without transcendentals."""
        solving = sum(solve.runs * solve.flops for solve in self.solves) if self.solves else 0
        return sum(matmul.flops for matmul in self.matmuls) + solving + self.vector_flops

    def add_arithmetic(self, other: "Work", fraction: float) -> None:
        self.matmuls += [replace(each, flops=each.flops * fraction) for each in other.matmuls]
        self.vector_flops += other.vector_flops * fraction
        self.vector_slots += other.vector_slots * fraction
        self.transcendentals += other.transcendentals * fraction
        self.unknown += other.unknown
        self.wasted_bytes += round(other.wasted_bytes * fraction)
        self.scatters += other.scatters
        self.guesses += other.guesses
        if other.lookups is not NO_LOOKUPS:
            self.lookups = self.lookups.plus(other.lookups, fraction)
        for solve in other.solves:
            self.solves += (replace(solve, runs=solve.runs * fraction),)
        for matmul in other.possible_matmuls:
            self.possible_matmuls += (replace(matmul, flops=matmul.flops * fraction),)
