"""The real compiler's order: as it was dumped, or as hlosim estimates it."""

from dataclasses import dataclass, replace

from hlosim.hlo.editing.starts import wish_of
from hlosim.hlo.ir import Module
from hlosim.hlo.support.errors import SettingError
from hlosim.schedules.gpu import pipeline as gpu
from hlosim.schedules.gpu import scheduler as gpu_compiler
from hlosim.schedules.memory.assignment import Assignment
from hlosim.schedules.memory.liveness import Liveness
from hlosim.schedules.ordering.base import Scheduler
from hlosim.schedules.ordering.latency_hiding import hide_latency
from hlosim.schedules.steps.replaceable import replacement_notes, switches
from hlosim.schedules.target import Target
from hlosim.schedules.tpu import pipeline as tpu
from hlosim.schedules.tpu import scheduler as tpu_compiler
from hlosim.schedules.tpu.converts import hoisted_bytes

_STAGES = {"gpu": (gpu.prepare, gpu_compiler.order), "tpu": (tpu.prepare, tpu_compiler.order)}
_NOT_HOISTED = (
    "Weights are taken to be narrowed a layer at a time, since a narrow copy of them all would not "
    "fit in memory."
)


@dataclass(frozen=True)
class Dumped(Scheduler):
    """Keep the module's own order, and place only the gathers that a pass has added."""

    name = "dumped"

    max_prefetch: int = 1

    def apply(self, module: Module, target: Target) -> Module:
        if not module.is_scheduled:
            raise SettingError(
                "this module has no schedule of its own (its header lacks is_scheduled=true). "
                "Use the schedule `compiler`, `latency-hiding` or `memory`, or an "
                "after_optimizations dump."
            )
        if "when-needed" not in map(wish_of, module.instructions()):
            return module
        module, limit = module.clone(), target.memory_limit_bytes
        hide_latency(Liveness(module), target.costs, self.max_prefetch, limit, only_new=True)
        return module


@dataclass(frozen=True)
class EstimatedCompiler(Scheduler):
    """Do to a module from before the backend what the target's compiler would, at its flags."""

    name = "compiler"

    def apply(self, module: Module, target: Target) -> Module:
        finished = _finished(module, target)
        if target.kind == "tpu" and (hoisted := hoisted_bytes(finished)):
            excess = Assignment(finished).peak_bytes - target.memory_bytes
            if 0 < excess <= hoisted:
                finished = _finished(module, replace(target, hoists_converts=False))
                finished.notes.append(_NOT_HOISTED)
        return finished


def _finished(module: Module, target: Target) -> Module:
    prepare, order = _STAGES[target.kind]
    module = module.clone()
    if idle := switches(module, target.kind).keys() & target.flags.given:
        target.flags.accept(idle)
        module.notes += replacement_notes(module, target.kind, idle)
    prepare(module, target)
    module.attributes["is_scheduled"] = "true"
    order(module, target)
    return module
