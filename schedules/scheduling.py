"""What `--schedule` chooses: the order of the kernels. The target's backend always makes them."""

from collections.abc import Mapping
from dataclasses import dataclass

from hlosim.hlo.editing.inlining import remove_barriers
from hlosim.hlo.editing.starts import placement_hint
from hlosim.hlo.ir import ChipKind, Module, Names
from hlosim.hlo.ir.marks import is_eager
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.lazy import LazyTable
from hlosim.schedules.backend import Backend
from hlosim.schedules.memory.assignment import Assignment
from hlosim.schedules.memory.liveness import Liveness
from hlosim.schedules.ordering.base import ScheduleName, make_collectives_async
from hlosim.schedules.ordering.latency_hiding import DEFAULT_PREFETCH, hide_latency
from hlosim.schedules.ordering.memory_minimising import minimise_memory
from hlosim.schedules.shared_kernels import SharedKernels
from hlosim.schedules.steps.copies import insert_copies
from hlosim.schedules.target import Target

BACKENDS: Mapping[ChipKind, Backend] = LazyTable(
    "hlosim.schedules", {"gpu": "gpu.backend:GPU", "tpu": "tpu.backend:TPU"}
)

_ATTEMPTS = 4
"""How often to try overlapping within the memory limit. The last try gets no spare memory."""


def backend_for(module: Module, kind: ChipKind) -> Backend:
    if not is_eager(module):
        return BACKENDS[kind]
    if kind != "gpu":
        raise SettingError("Megatron runs on GPUs. Give other hardware, or `framework: jax`.")
    from hlosim.schedules.gpu.eager import EAGER

    return EAGER


@dataclass(frozen=True)
class Scheduler:
    name: ScheduleName
    max_prefetch: int = DEFAULT_PREFETCH
    """How many gathers may be started and not yet used."""

    @property
    def text(self) -> str:
        """Its name and options, for a sentence."""
        is_limited = self.name == "latency-hiding"
        return f"{self.name} with max_prefetch={self.max_prefetch}" if is_limited else self.name

    def apply(self, module: Module, target: Target, shared: SharedKernels | None = None) -> Module:
        """Return a scheduled module, and leave the given one as it is."""
        if self.name == "dumped":
            return self._keep_order(module, target)
        if not module.is_scheduled:
            order = None if self.name == "compiler" else self._order_ideally
            return backend_for(module, target.kind).compile(module, target, order, shared)
        self._order_ideally(module := module.clone(), target)
        insert_copies(module, Names.of(module))
        return module

    def _keep_order(self, module: Module, target: Target) -> Module:
        """Place only the gathers that a pass has added."""
        if not module.is_scheduled:
            raise SettingError(
                "this module has no schedule of its own (its header lacks is_scheduled=true). "
                "Use the schedule `compiler`, `latency-hiding` or `memory`, or an "
                "after_optimizations dump."
            )
        if "when-needed" not in map(placement_hint, module.instructions()):
            return module
        module, limit = module.clone(), target.memory_limit_bytes
        hide_latency(Liveness(module), target.costs, self.max_prefetch, limit, only_new=True)
        return module

    def _order_ideally(self, module: Module, target: Target) -> None:
        """Keep few bytes live. For `latency-hiding`, then cover each transfer with compute."""
        minimise_memory(Liveness(module))
        names = Names.of(module)
        for computation in sequenced_computations(module):
            remove_barriers(computation)  # they only stop merging and fusion, which are over
            make_collectives_async(computation, names)
        remove_dead_code(module)
        if self.name == "latency-hiding":
            self._overlap(module, target)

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


def make_scheduler(name: ScheduleName, module: Module, max_prefetch: int | None) -> Scheduler:
    """Resolve `auto`: the compiler's order, unless `max_prefetch` differs from its default."""
    max_prefetch = DEFAULT_PREFETCH if max_prefetch is None else max_prefetch
    if name in ("auto", "compiler") and module.is_scheduled:
        name = "dumped"
    elif name == "auto":
        name = "compiler" if max_prefetch == DEFAULT_PREFETCH else "latency-hiding"
    return Scheduler(name, max_prefetch)
