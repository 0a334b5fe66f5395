"""The passes, by the names that users give them."""

from collections.abc import Iterable, Mapping
from typing import Any

from hlosim.hlo.analysis.backends import backend_of
from hlosim.hlo.ir import Module
from hlosim.hlo.ir.marks import mark_replaced
from hlosim.hlo.ops.collectives import collectives_of
from hlosim.hlo.ops.verifier import check_calls, verify
from hlosim.hlo.passes.all_gather_cse import AllGatherCse
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.passes.combine_collectives import CombineCollectives
from hlosim.hlo.passes.dce import DeadCodeElimination
from hlosim.hlo.passes.dus_to_all_gather import DusToAllGather
from hlosim.hlo.passes.flatten_control_flow import FlattenControlFlow
from hlosim.hlo.passes.fold_table_lookups import FoldTableLookups
from hlosim.hlo.passes.hoist_gathers import HoistGathers
from hlosim.hlo.passes.keep_gathers import KeepGathers
from hlosim.hlo.passes.prefetch_gathers import PrefetchGathers
from hlosim.hlo.passes.regather import Regather
from hlosim.hlo.passes.simplify import Simplify
from hlosim.hlo.passes.unroll import Unroll
from hlosim.hlo.support.errors import located, suggest
from hlosim.hlo.support.gc import collector_paused
from hlosim.hlo.support.option_checks import OptionError, validated

PASSES: dict[str, type[Pass]] = {
    each.name: each
    for each in (
        AllGatherCse,
        DusToAllGather,
        FlattenControlFlow,
        Simplify,
        FoldTableLookups,
        KeepGathers,
        Regather,
        Unroll,
        HoistGathers,
        PrefetchGathers,
        CombineCollectives,
        DeadCodeElimination,
    )
}


def make_pass(name: str, options: Mapping[str, Any]) -> Pass:
    if name not in PASSES:
        raise OptionError(f"`{name}` is not a pass. {suggest(name, PASSES)}")
    try:
        return validated(PASSES[name], options)
    except OptionError as error:
        raise OptionError(f"pass {name}: {error}", (name, *error.path)) from None


def split_pass(text: str) -> tuple[str, dict[str, str]]:
    """Split `name` or `name:key=value,key=value` into the name and the options."""
    name, _, listed = (part.strip() for part in text.partition(":"))
    options: dict[str, str] = {}
    for option in filter(None, listed.split(",")):
        key, equals, value = (part.strip() for part in option.partition("="))
        if not equals or key in options:
            raise OptionError(
                f"cannot read `{option}` in `{text}`. Write {name}:key=value,key=value."
            )
        options[key] = value
    return name, options


@collector_paused()
def run_passes(module: Module, passes: Iterable[Pass]) -> Module:
    """Return a new module with the passes applied, and leave the given one as it is."""
    original, module = module, module.clone()
    module.backend = backend_of(module)
    with located(module.source):
        check_calls(module)
        for each in passes:
            try:
                notes = len(module.notes)
                if not each.apply(module) and len(module.notes) == notes:
                    each.note_no_change(module)
                if each.replaces and not module.is_scheduled and any(collectives_of(module)):
                    mark_replaced(module, each.replaces)
            except (LookupError, TypeError, ValueError):
                verify(original)  # passes take unverified modules; this says what is wrong with one
                raise
    return module
