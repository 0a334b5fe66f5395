"""The costs, trip counts and branches that the user gives in place of hlosim's own.

A setting finds its instructions by their origin, so it holds for whatever passes make of them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import NonNegativeFloat, model_validator

from hlosim.hlo.analysis.trip_counts import computation_scopes, is_counted_by_xla
from hlosim.hlo.editing.loops import give_trip_count, loops_of
from hlosim.hlo.ir import Instruction, Module, attributes
from hlosim.hlo.ir.marks import UNCOUNTED, mark_costed_whole
from hlosim.hlo.ir.origins import Origin
from hlosim.hlo.ops.async_forms import async_parts, follows_start, stem_of
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, unfused_computations
from hlosim.hlo.passes.base import Pass, slice_grid
from hlosim.hlo.support.errors import SettingError, suggest
from hlosim.hlo.support.units import Bytes, Seconds
from hlosim.sim.hardware.schema import Section


class GivenCost(Section):
    """A time, or else matmul FLOPs and HBM bytes for the roofline. A bare value is a time."""

    time: Seconds | None = None
    flops: NonNegativeFloat | None = None
    bytes: Bytes | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_bare_time(cls, given: Any) -> Any:
        return given if isinstance(given, dict | cls) else {"time": given}


class GiveTripCounts(Pass):
    """Write the user's trip counts on their loops, where passes and schedulers see them."""

    name = "trip-counts"

    counts: tuple[tuple[str, int], ...]

    def apply(self, module: Module) -> bool:
        counts = dict(self.counts)
        scopes = computation_scopes(module, slice_grid(module))
        for home, loop in loops_of(module):
            if loop.loaded_name in counts:
                if home in scopes and not is_counted_by_xla(loop, scopes[home]):
                    attributes.set_frontend_attribute(loop, UNCOUNTED, "true")
                give_trip_count(loop, counts[loop.loaded_name])
        return True


class KeepCostedCallers(Pass):
    """Mark each loop and call that has a given cost, which unrolling or inlining would lose."""

    name = "costed-callers"

    keys: tuple[str, ...]

    def apply(self, module: Module) -> bool:
        for instruction in (each for each in module.instructions() if each.opcode in CONTROL_FLOW):
            if instruction.loaded_name in self.keys or instruction.opcode in self.keys:
                mark_costed_whole(instruction)
        return True


@dataclass(frozen=True)
class Overrides:
    """Settings by an instruction's name. A cost may also go by a custom-call target or opcode."""

    trip_counts: Mapping[str, int] = field(default_factory=dict)
    branches: Mapping[str, int] = field(default_factory=dict)
    costs: Mapping[str, GivenCost] = field(default_factory=dict)
    matched: tuple[str, ...] = ()
    """The keys that were found before passes ran, which may since have removed what they name."""

    def cost_of(self, instruction: Instruction, origin: Origin) -> GivenCost | None:
        """Return the cost that was given for one origin of an instruction."""
        if not self.costs or follows_start(instruction):
            return None
        return next((self.costs[k] for k in _keys(instruction, origin) if k in self.costs), None)

    def has_cost(self, instruction: Instruction) -> bool:
        return bool(self.costs) and any(self.cost_of(instruction, x) for x in instruction.origins)

    def first_passes(self) -> tuple[Pass, ...]:
        """Return what must run ahead of the user's own passes."""
        keeping = (KeepCostedCallers(keys=tuple(self.costs)),) if self.costs else ()
        return *self._giving_trip_counts(), *keeping

    def _giving_trip_counts(self) -> tuple[Pass, ...]:
        return (GiveTripCounts(counts=tuple(self.trip_counts.items())),) if self.trip_counts else ()

    def noting_matches(self, module: Module) -> "Overrides":
        """Remember which keys this module has, before passes run on it."""
        found = (key for given, known, _ in self._parts(module) for key in given if key in known)
        return replace(self, matched=(*self.matched, *found))

    def applied(self, module: Module) -> Module:
        """Return the module with its trip counts, having checked that each key names something."""
        if new_names := self._check(module):
            module = module.clone()
            for instruction in (each for each in module.instructions() if each.name in new_names):
                instruction.inherited = ()
        for giving in self._giving_trip_counts():
            giving.apply(module := module.clone())
        return module

    def unused_costs(self, scheduled: Module) -> list[str]:
        """Return the keys of the costs whose instructions were optimised away."""
        known = _cost_keys(scheduled) if self.costs else {}
        return [key for key in self.costs if key not in known]

    def _check(self, module: Module) -> set[str]:
        """Return the keys that name no origin, but an instruction under the name a pass gave it."""
        new_names = set()
        for given, known, complaint in self._parts(module):
            for key in (key for key in given if key not in known and key not in self.matched):
                if key not in (each.name for found in known.values() for each in found):
                    raise SettingError(f"{complaint(key)} {suggest(key, known)}")
                new_names.add(key)
        for each in module.instructions() if self.branches else ():
            number = self.branches.get(each.loaded_name, self.branches.get(each.name, 0))
            if each.opcode == "conditional" and number >= (count := len(each.branches)):
                raise SettingError(
                    f"`{each.loaded_name}` has the branches 0 to {count - 1}, and no {number}."
                )
        return new_names

    def _parts(
        self, module: Module
    ) -> Iterator[tuple[Mapping[str, object], "_ByKey", Callable[[str], str]]]:
        """Yield each kind of setting, what it can name, and how to say that a key names nothing."""
        if self.trip_counts:
            yield self.trip_counts, _named(module, "while"), "there is no while named `{}`.".format
        if self.branches:
            complaint = "there is no conditional named `{}`."
            yield self.branches, _named(module, "conditional"), complaint.format
        if self.costs:
            complaint = (
                "there is no kernel, start, custom-call target or opcode `{}` to give a cost."
            )
            yield self.costs, _cost_keys(module), complaint.format


_ByKey = dict[str, list[Instruction]]


def _named(module: Module, opcode: str) -> _ByKey:
    found: _ByKey = {}
    for instruction in (each for each in module.instructions() if each.opcode == opcode):
        found.setdefault(instruction.loaded_name, []).append(instruction)
    return found


def _cost_keys(module: Module) -> _ByKey:
    found: _ByKey = {}
    for computation in unfused_computations(module):
        for each in (each for each in computation.instructions if not follows_start(each)):
            for key in {key: None for origin in each.origins for key in _keys(each, origin) if key}:
                found.setdefault(key, []).append(each)
    return found


def _keys(instruction: Instruction, origin: Origin) -> tuple[str, ...]:
    """Return the keys that would apply, the most specific first."""
    target = attributes.custom_call_target(instruction)
    opcode_now = "" if instruction.inherited[1:] else stem_of(instruction)
    return origin.name, target, async_parts(origin.opcode)[0], opcode_now
