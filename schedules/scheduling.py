"""From a module at any stage after partitioning to the order in which it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from hlosim.hlo.editing.inlining import remove_barriers
from hlosim.hlo.editing.starts import split_into_start_and_done, wish_of
from hlosim.hlo.errors import SettingError
from hlosim.hlo.groups import Grid
from hlosim.hlo.ir import Computation, Instruction, Module, Names
from hlosim.hlo.opcodes import COLLECTIVES, sequenced_computations
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.schedules.backend import estimate_backend
from hlosim.schedules.backend.copies import insert_copies
from hlosim.schedules.backend.fast_memory import place_in_vmem
from hlosim.schedules.memory.liveness import Liveness
from hlosim.schedules.schedulers.latency_hiding import Costs, hide_latency
from hlosim.schedules.schedulers.memory_minimising import minimise_memory

ScheduleName = Literal["auto", "dumped", "memory", "latency-hiding"]


@dataclass(frozen=True)
class Target:
    """All that scheduling knows about the machine."""

    grid: Grid
    costs: Costs
    memory_limit_bytes: int
    is_tpu: bool
    vmem_bytes: int
    may_fuse: Callable[[Instruction], bool]


def resolve_schedule(name: ScheduleName, module: Module) -> ScheduleName:
    if name == "dumped" and not module.is_scheduled:
        raise SettingError(
            "this module has no schedule of its own (its header lacks is_scheduled=true). "
            "Use the schedule `latency-hiding` or `memory`, or an after_optimizations dump."
        )
    if name == "auto":
        return "dumped" if module.is_scheduled else "latency-hiding"
    return name


def schedule(module: Module, name: ScheduleName, target: Target, max_prefetch: int) -> Module:
    """A scheduled module. The given one is not touched."""
    name = resolve_schedule(name, module)
    if name == "dumped" and "when-needed" not in map(wish_of, module.instructions()):
        return module
    module = module.clone()
    if name == "dumped":
        limit = target.memory_limit_bytes
        hide_latency(Liveness(module), target.costs, max_prefetch, limit, only_new=True)
        return module
    if is_estimate := not module.is_scheduled:
        estimate_backend(module, target.grid.one_slice, target.is_tpu, target.may_fuse)
        module.attributes["is_scheduled"] = "true"
    minimise_memory(Liveness(module))
    names = Names.of(module)
    for computation in sequenced_computations(module):
        remove_barriers(computation)  # they only stop merging and fusion, which are over
        _make_collectives_async(computation, names)
    remove_dead_code(module)
    if name == "latency-hiding":
        hide_latency(Liveness(module), target.costs, max_prefetch, target.memory_limit_bytes)
    insert_copies(module)
    if is_estimate and target.vmem_bytes:
        place_in_vmem(Liveness(module), target.vmem_bytes)
    return module


def _make_collectives_async(computation: Computation, names: Names) -> None:
    order = []
    for instruction in computation.instructions:
        if instruction.opcode in COLLECTIVES:
            name, instruction.name = instruction.name, names.fresh(f"{instruction.name}-done")
            order.append(split_into_start_and_done(instruction, names))
            order[-1].name = name  # traces and errors name a transfer by its start
        order.append(instruction)
    computation.instructions = order
