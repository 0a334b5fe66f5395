"""Works out which flag or edit has the effect of a pass, on this program."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from hlosim.hlo.analysis.equal_values import argument_name
from hlosim.hlo.analysis.heights import HeightRule
from hlosim.hlo.analysis.source_lines import SourceLines
from hlosim.hlo.analysis.trip_counts import computation_scopes
from hlosim.hlo.editing.repeated_gathers import RegatheringLayers
from hlosim.hlo.ir import ChipKind, Instruction, Module, Users, attributes
from hlosim.hlo.ir.marks import is_generated
from hlosim.hlo.passes import PASSES, run_passes
from hlosim.hlo.passes.all_gather_cse import AllGatherCse
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.passes.combine_collectives import CombineCollectives
from hlosim.hlo.passes.keep_gathers import KeepGathers, regathering_layers
from hlosim.hlo.passes.unroll import Unroll
from hlosim.hlo.passes.what_if import with_calls_inlined
from hlosim.scenarios.compilers.merging import (
    CompilerMerges,
    gather_count,
    gathers_in,
    installed_height_rule,
)
from hlosim.scenarios.compilers.spelling import environment
from hlosim.scenarios.settings.options import full_key
from hlosim.scenarios.settings.scenario import Scenario
from hlosim.scenarios.studies.how import (
    ChooseSetting,
    EditName,
    EditProgram,
    How,
    HowPart,
    KeptLayers,
    SetFlags,
)
from hlosim.scenarios.workloads.loading import Workloads, flags_of
from hlosim.schedules.scheduling import BACKENDS
from hlosim.sim.assumptions import default_hardware

_EDIT_FOR: dict[str, EditName] = {
    "regather": "regather",
    "dus-to-all-gather": "true-gather",
    "prefetch-gathers": "prefetch",
    "hoist-gathers": "hoist",
}
_SIMULATED_ONLY = (
    "compiler",
    "compiler_cycles",
    "fast_forward",
    "folding",
    "max_prefetch",
    "schedule",
    "workload.costs",
    "workload.profile",
    "workload.stage",
)
_WRITTEN_GATHERS = ("all_gather", "psum", "reshard", "sharding_constraint")
"""What JAX names a gather after, if the program asks for it."""
_BETWEEN = ("all-gather-done", "bitcast", "get-tuple-element", "reshape")
"""What may lie between a gather and the operation that needs it."""


def how_to_get(scenario: Scenario, swept: Mapping[str, Any], workloads: Workloads) -> How:
    """Say how a real job gets one point: `scenario` with the swept settings in it."""
    parts: list[HowPart] = [
        ChooseSetting(key, value, ".".join(full_key(key).split(".")[:2]) in _SIMULATED_ONLY)
        for key, value in swept.items()
        if key.partition(".")[0] not in ("flags", "passes", *PASSES)
    ]
    flags, thresholds = flags_of(scenario), dict[HeightRule, int]()
    is_raised = False
    if not flags and not scenario.passes:
        return How(parts)
    module = workloads.module(scenario)
    hardware = workloads.hardware(scenario) or default_hardware(module, [])
    kind, backend = hardware.chip.kind, BACKENDS[hardware.chip.kind]
    for each in scenario.passes:
        before, module = module, module.clone()
        is_changed = each.apply(module)
        if each.replaces == AllGatherCse.name:
            flags.pop(backend.cse_flag, None)  # the simulation did not follow it
        if isinstance(each, AllGatherCse):
            merges, wanted = CompilerMerges(before, kind), gather_count(module)
            if edit := _edit_for_merging(each, before, module, merges):
                parts.append(edit)
            if thresholds := merges.thresholds_leaving(wanted):
                flags[backend.cse_flag] = thresholds[installed_height_rule(hardware)]
                is_raised = each.distance_threshold < merges.merge_all == flags[backend.cse_flag]
        elif is_changed and isinstance(each, CombineCollectives):
            flags |= dict.fromkeys(backend.combiner_flags.values(), each.threshold_bytes)
        elif is_changed:
            parts.append(edit_for(each, before))
    if _is_idle_threshold(flags.get(backend.cse_flag), scenario, module, kind):
        del flags[backend.cse_flag]
    if backend.cse_flag not in flags or len(set(thresholds.values())) < 2:
        thresholds = {}
    if flags:
        parts.append(SetFlags(environment(flags, kind), thresholds, is_raised))
    return How(parts)


def _is_idle_threshold(value: Any, scenario: Scenario, module: Module, kind: ChipKind) -> bool:
    if value is None or any(isinstance(hlo_pass, AllGatherCse) for hlo_pass in scenario.passes):
        return False
    return CompilerMerges(module, kind).is_idle_at(int(value))


def edit_for(what_if: Pass, module: Module) -> EditProgram:
    """Describe the edit that has the effect of a pass which changes this module."""
    if isinstance(what_if, KeepGathers):
        found = regathering_layers(module)
        return _edit_to_keep_gathers(what_if, module, found, list(what_if.chosen(found)))
    if isinstance(what_if, Unroll):
        factor = what_if.factor if isinstance(what_if.factor, int) else True
        return EditProgram("unroll", what_if.text, unroll=factor)
    if what_if.name not in _EDIT_FOR:
        return EditProgram("none", what_if.text)
    return _edit_of_changed_gathers(
        _EDIT_FOR[what_if.name], what_if, module, run_passes(module, [what_if])
    )


def _edit_for_merging(
    merging: AllGatherCse, before: Module, after: Module, merges: CompilerMerges
) -> EditProgram | None:
    """Give the edit that leaves as many gathers as the pass did, if no threshold does."""
    wanted = gather_count(after)
    if wanted > merges.most_left:
        # The compiler's ordinary CSE merges those that the pass has left apart.
        everything = merging.model_copy(update={"distance_threshold": merges.merge_all})
        return _edit_of_changed_gathers(
            "prevent-cse", merging, after, run_passes(before, [everything])
        )
    if merges.can_leave(wanted):
        return None
    edit, found = (
        _edit_of_changed_gathers("gather-once", merging, before, after),
        regathering_layers(before),
    )
    merged = set(edit.arguments)
    if kept := [(x, 1) for x in found if not x.loops and {g.argument for g in x.gathers} & merged]:
        return replace(
            _edit_to_keep_gathers(merging, before, found, kept), arguments=edit.arguments
        )
    return edit


def _edit_to_keep_gathers(
    what_if: Pass,
    module: Module,
    found: list[RegatheringLayers],
    kept: list[tuple[RegatheringLayers, int]],
) -> EditProgram:
    lines = SourceLines(module)
    gathers = [gather for layers, _ in reversed(kept) for gather in layers.gathers]
    bodies = {x.loops[0].loop.callee("body") if x.loops else x.holder: None for x, _ in kept}
    users = {value: found for computation in bodies for value, found in computation.users().items()}
    starts = [_requester(gather.first.transfer.start, users) for gather in gathers]
    return EditProgram(
        "keep",
        what_if.text,
        source_lines=_distinct(map(lines.of, starts)),
        arguments=_distinct(gather.argument for gather in gathers),
        layers=KeptLayers(
            count=sum(count for _, count in kept),
            total=sum(layers.count for layers in found),
            checkpoint_lines=_distinct(lines.of(x.barrier) for x, _ in kept if x.barrier),
            is_scanned=any(layers.loops for layers, _ in kept),
            splits_a_scan=any(count < layers.count for layers, count in kept),
        ),
        is_implicit=any(map(_is_implicit, starts)) and not is_generated(module),
    )


def _edit_of_changed_gathers(
    name: EditName, what_if: Pass, before: Module, after: Module
) -> EditProgram:
    """Describe an edit by the gathers that are in one module and not in the other."""
    old, new = (Counter(_described_gathers(each)) for each in (before, after))
    changed = [each for each in old if old[each] != new[each]]
    return EditProgram(
        name,
        what_if.text,
        source_lines=_distinct(line for line, *_ in changed),
        arguments=_distinct(argument for _, argument, *_ in changed),
    )


def _described_gathers(module: Module) -> Iterator[tuple[str, str, str, bool]]:
    flat = with_calls_inlined(module)
    lines = SourceLines(flat)
    for computation, scope in computation_scopes(flat, None).items():
        users, is_entry = computation.users(), computation is flat.entry
        for gather, shard in gathers_in(computation):
            line = lines.of(_requester(gather, users))
            yield line, argument_name(shard, scope), gather.opcode, is_entry


def _requester(gather: Instruction, users: Users) -> Instruction:
    """Find what asked for a gather. Newer partitioners name theirs after the operand instead."""
    if "is_spmd_generated" not in attributes.frontend_attributes(gather):
        return gather
    user = gather
    while users[user] and (user is gather or user.opcode in _BETWEEN):
        user = users[user][0]
    return user


def _is_implicit(gather: Instruction) -> bool:
    operation = attributes.op_name(gather).rpartition("/")[2]
    return bool(operation) and not operation.startswith(_WRITTEN_GATHERS)


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))
