"""The passes, by the names that users give them."""

from collections.abc import Iterable, Mapping
from typing import Any

from hlosim.hlo.analysis.backends import backend_of
from hlosim.hlo.ir import Module
from hlosim.hlo.ir.marks import mark_replaced
from hlosim.hlo.ops.collectives import collectives_of
from hlosim.hlo.ops.verifier import check_calls, verify
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.support.errors import located, suggest
from hlosim.hlo.support.gc import collector_paused
from hlosim.hlo.support.lazy import LazyTable
from hlosim.hlo.support.option_checks import OptionError, validated

PASSES: Mapping[str, type[Pass]] = LazyTable(
    __name__,
    {
        "all-gather-cse": "all_gather_cse:AllGatherCse",
        "dus-to-all-gather": "dus_to_all_gather:DusToAllGather",
        "flatten-control-flow": "flatten_control_flow:FlattenControlFlow",
        "simplify": "simplify:Simplify",
        "fold-table-lookups": "fold_table_lookups:FoldTableLookups",
        "keep-gathers": "keep_gathers:KeepGathers",
        "regather": "regather:Regather",
        "unroll": "unroll:Unroll",
        "hoist-gathers": "hoist_gathers:HoistGathers",
        "prefetch-gathers": "prefetch_gathers:PrefetchGathers",
        "combine-collectives": "combine_collectives:CombineCollectives",
        "dce": "dce:DeadCodeElimination",
    },
)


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
        for hlo_pass in passes:
            try:
                notes = len(module.notes)
                if not hlo_pass.apply(module) and len(module.notes) == notes:
                    hlo_pass.note_no_change(module)
                if hlo_pass.replaces and not module.is_scheduled and any(collectives_of(module)):
                    mark_replaced(module, hlo_pass.replaces)
            except (LookupError, TypeError, ValueError):
                verify(original)  # passes take unverified modules; this says what is wrong with one
                raise
    return module
