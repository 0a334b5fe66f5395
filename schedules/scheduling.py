"""The schedulers, by the names that users give them."""

from dataclasses import fields

from hlosim.hlo.ir import Module
from hlosim.hlo.ir.marks import is_generated
from hlosim.schedules.compilers import Dumped, EstimatedCompiler
from hlosim.schedules.flags import FlagValue
from hlosim.schedules.gpu import pipeline as gpu
from hlosim.schedules.ideal import LatencyHiding, LeastMemory
from hlosim.schedules.ordering.base import ScheduleName, Scheduler
from hlosim.schedules.target import ChipKind
from hlosim.schedules.tpu import pipeline as tpu

SCHEDULERS: dict[ScheduleName, type[Scheduler]] = {
    each.name: each for each in (Dumped, EstimatedCompiler, LeastMemory, LatencyHiding)
}


def make_scheduler(name: ScheduleName, module: Module, max_prefetch: int | None) -> Scheduler:
    """Resolve `auto` to the compiler's order, unless `max_prefetch` asks for hlosim's own."""
    if name in ("auto", "compiler") and module.is_scheduled:
        name = "dumped"
    elif name == "auto":
        name = "compiler" if max_prefetch is None else "latency-hiding"
    kind, given = SCHEDULERS[name], {"max_prefetch": max_prefetch}
    options = {each.name: given[each.name] for each in fields(kind)}
    return kind(**{key: value for key, value in options.items() if value is not None})


def assumed_flags(module: Module, kind: ChipKind, preset: str | None) -> dict[str, FlagValue]:
    """Return the flags of a tuned job for a generated transformer, and none for any other."""
    if not is_generated(module):
        return {}
    return gpu.tuned_flags(preset) if kind == "gpu" else tpu.tuned_flags(preset)
