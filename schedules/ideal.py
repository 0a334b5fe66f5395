"""hlosim's own schedulers, which show what an ideal one could do for memory or for overlap."""

from dataclasses import dataclass
from typing import ClassVar

from hlosim.hlo.editing.inlining import remove_barriers
from hlosim.hlo.ir import Module, Names
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.schedules import plain
from hlosim.schedules.memory.assignment import Assignment
from hlosim.schedules.memory.liveness import Liveness
from hlosim.schedules.ordering.base import ScheduleName, Scheduler, make_collectives_async
from hlosim.schedules.ordering.latency_hiding import hide_latency
from hlosim.schedules.ordering.memory_minimising import minimise_memory
from hlosim.schedules.steps.copies import insert_copies
from hlosim.schedules.steps.fast_memory import place_in_vmem
from hlosim.schedules.target import Target

_ATTEMPTS = 4
"""To overlap within the memory limit. The last gets no room at all."""


@dataclass(frozen=True)
class LeastMemory(Scheduler):
    """Keep few bytes live, and make no attempt to overlap."""

    name: ClassVar[ScheduleName] = "memory"

    def apply(self, module: Module, target: Target) -> Module:
        module = module.clone()
        if is_estimate := not module.is_scheduled:
            plain.prepare(module, target)
            module.attributes["is_scheduled"] = "true"
        minimise_memory(Liveness(module))
        names = Names.of(module)
        for computation in sequenced_computations(module):
            remove_barriers(computation)  # they only stop merging and fusion, which are over
            make_collectives_async(computation, names)
        remove_dead_code(module)
        self._overlap(module, target)
        insert_copies(module, names)
        if is_estimate and target.vmem_bytes:
            place_in_vmem(Liveness(module), target.vmem_bytes)
        return module

    def _overlap(self, module: Module, target: Target) -> None:
        """Leave each done straight after its start."""


@dataclass(frozen=True)
class LatencyHiding(LeastMemory):
    """Start from the least memory, and put just enough compute over each transfer."""

    name = "latency-hiding"

    max_prefetch: int = 1
    """How many gathers may be started and not yet used."""

    @property
    def text(self) -> str:
        return f"{self.name} with max_prefetch={self.max_prefetch}"

    def _overlap(self, module: Module, target: Target) -> None:
        """Try again with less room if the live bytes fit, and their assignment does not."""
        given = {each: each.instructions for each in sequenced_computations(module)}
        room = limit = target.memory_limit_bytes
        for attempts_left in reversed(range(_ATTEMPTS)):
            hide_latency(liveness := Liveness(module), target.costs, self.max_prefetch, room)
            if not attempts_left or liveness.peak_bytes > room:
                return
            if (excess := Assignment(module).peak_bytes - limit) <= 0:
                return
            room = liveness.peak_bytes - excess if attempts_left > 1 else 0
            for computation, instructions in given.items():
                computation.instructions = instructions
