"""What every scheduler is: a frozen record of its options, with one `apply`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

from hlosim.hlo.editing.starts import split_into_start_and_done
from hlosim.hlo.ir import Computation, Module, Names
from hlosim.hlo.ops.opcodes import COLLECTIVES
from hlosim.schedules.target import Target

ScheduleName = Literal["auto", "dumped", "compiler", "memory", "latency-hiding"]


@dataclass(frozen=True)
class Scheduler(ABC):
    name: ClassVar[ScheduleName]

    @abstractmethod
    def apply(self, module: Module, target: Target) -> Module:
        """Return a scheduled module, and leave the given one as it is."""

    @property
    def text(self) -> str:
        """Its name and options, for a sentence."""
        return self.name


def make_collectives_async(
    computation: Computation, names: Names, kinds: frozenset[str] = COLLECTIVES
) -> None:
    """Split each collective of these kinds into a start and, straight after it, a done."""
    order = []
    for instruction in computation.instructions:
        if instruction.opcode in kinds:
            name, instruction.name = instruction.name, names.fresh(f"{instruction.name}-done")
            order.append(split_into_start_and_done(instruction, names))
            order[-1].name = name  # traces and errors name a transfer by its start
        order.append(instruction)
    computation.instructions = order
