"""The changes that advice may suggest: the compiler's flags, and edits to the JAX program.

A flag is always tried as that flag. A pass stands only for an edit that has the same effect.
"""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hlosim.hlo.ir import ChipKind, Module
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.passes.dus_to_all_gather import DusToAllGather
from hlosim.hlo.passes.hoist_gathers import HoistGathers
from hlosim.hlo.passes.keep_gathers import KeepGathers
from hlosim.hlo.passes.prefetch_gathers import PrefetchGathers
from hlosim.hlo.passes.regather import Regather
from hlosim.hlo.passes.unroll import Unroll
from hlosim.hlo.support.gc import collector_paused
from hlosim.hlo.text.stage import Stage, stage_of
from hlosim.scenarios.compilers import flags as catalogue
from hlosim.scenarios.compilers.delivery import environment_flags
from hlosim.scenarios.compilers.spelling import environment, shell_line, spelled
from hlosim.scenarios.compilers.traits import Traits
from hlosim.scenarios.running.jobs import Job
from hlosim.scenarios.studies.how import EditProgram
from hlosim.scenarios.studies.real_changes import edit_for
from hlosim.schedules.flags import flag_text
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.result import Result


@dataclass(frozen=True)
class Recipe:
    """One change that a user can make, and the flags or passes that hlosim tries it with."""

    title: str
    knob: str
    """What the recipe changes. Recipes with the same knob are alternative values of it."""
    flags: catalogue.FlagSet = field(default_factory=dict)
    passes: tuple[Pass, ...] = ()
    edit: EditProgram | None = None
    """What to do in JAX to have the effect of the passes."""
    caution: str = ""
    is_distrusted: bool = False
    """Whether the simulation may flatter it, so that only the real compiler can vouch for it."""

    @property
    def options(self) -> str:
        """The change as `hlosim run` takes it."""
        flags = (f"--flag {name}={flag_text(value)}" for name, value in self.flags.items())
        return " ".join((*(f"--pass {hlo_pass.text}" for hlo_pass in self.passes), *flags))

    def added_to(self, job: Job) -> Job:
        options = replace(job.options, flags={**job.options.flags, **self.flags})
        return replace(job, passes=(*job.passes, *self.passes), options=options)

    def spelled_for(self, jax_version: str | None) -> "Recipe":
        return replace(self, flags=spelled(self.flags, jax_version))

    def how(self, kind: ChipKind) -> str:
        """Say what to do: the variables to set, or the edit to make."""
        if self.edit:
            return " ".join(self.edit.lines)
        return shell_line(environment(self.flags, kind))


@collector_paused()
def recipes_for(module: Module, hardware: Hardware, baseline: Result) -> list[Recipe]:
    """List the changes that can act on a module and that its baseline does not have yet."""
    stage = stage_of(module)
    if stage is Stage.SCHEDULED:
        # Any other change depends on what the backend would do next, which a dump cannot show.
        return list(_edits(module, _TRUE_GATHERS, _KEEPING))
    edits = (_TRUE_GATHERS, _KEEPING, *_REORDERING) if stage is Stage.PARTITIONED else ()
    return [*_flag_recipes(module, hardware, baseline), *_edits(module, *edits)]


def _flag_recipes(module: Module, hardware: Hardware, baseline: Result) -> Iterator[Recipe]:
    kind, traits = hardware.chip.kind, Traits.of(module, hardware.preset)
    own = dict(ChainMap(baseline.flags, *environment_flags().values()))
    for knob in catalogue.knobs(kind, traits):
        if knob.obstacle(traits) or (knob.is_for_memory and baseline.fit == "fits"):
            continue
        for title, flags in knob.choices.items():
            if not flags.items() <= own.items():
                yield Recipe(
                    title, knob.name, flags, caution=knob.caution, is_distrusted=knob.is_distrusted
                )


class _PassRecipe(NamedTuple):
    title: str
    what_if: Pass


_TRUE_GATHERS = _PassRecipe("gather instead of all-reducing", DusToAllGather())
_KEEPING = _PassRecipe("gather outside checkpoints", KeepGathers())
_REORDERING = (
    _PassRecipe("gather again for each use", Regather()),
    _PassRecipe("unroll by two", Unroll(factor=2)),
    _PassRecipe("gather a layer ahead", PrefetchGathers()),
    _PassRecipe("gather before the loop", HoistGathers()),
)


def _edits(module: Module, *offered: _PassRecipe) -> Iterator[Recipe]:
    for title, what_if in offered:
        if what_if.apply(module.clone()):
            yield Recipe(title, title, passes=(what_if,), edit=edit_for(what_if, module))
