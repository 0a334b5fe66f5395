"""What to sweep when the user names nothing: the trade-off that the module has."""

from dataclasses import replace

from hlosim.hlo.ir import Module
from hlosim.hlo.ops.collectives import collectives_of
from hlosim.hlo.passes import run_passes
from hlosim.hlo.passes.all_gather_cse import AllGatherCse
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.passes.dus_to_all_gather import DusToAllGather
from hlosim.hlo.passes.hoist_gathers import HoistGathers
from hlosim.hlo.passes.keep_gathers import KeepGathers, regathering_layers
from hlosim.hlo.passes.prefetch_gathers import PrefetchGathers
from hlosim.hlo.passes.regather import Regather
from hlosim.hlo.passes.unroll import Unroll
from hlosim.hlo.support.words import counted
from hlosim.scenarios.compilers.merging import CompilerMerges, gather_count
from hlosim.scenarios.settings.captures import is_finished_capture
from hlosim.scenarios.settings.scenario import Axis, Scenario
from hlosim.scenarios.workloads.loading import Workloads
from hlosim.schedules.scheduling import BACKENDS
from hlosim.sim.assumptions import default_hardware

THRESHOLD = "all-gather-cse.distance_threshold"
LAYERS = "keep-gathers.layers"
_KEPT_SHARES = 4
"""Beside the loop what-ifs, a scan's layers are kept a quarter at a time."""
_DISGUISED = "Some all-reduces are gathers in disguise, so this tries true gathers."
_FINISHED = (
    "This module is finished, so its order of kernels stays, and it hides disguised gathers and "
    "what a scan gathers again. To find those, sweep a capture or the dump from after partitioning."
)


def default_sweep(scenario: Scenario, workloads: Workloads) -> tuple[Scenario, list[str]]:
    """Give a scenario the settings to sweep, with notes that explain the choice."""
    if is_finished_capture(scenario):  # passes come before the backend
        earlier = scenario.with_settings({"workload.stage": "before-cse"})
        scenario = earlier if workloads.captured(earlier).before_cse else scenario
    module = workloads.module(scenario)
    for each in scenario.passes:
        if isinstance(each, AllGatherCse | KeepGathers):
            return _own_option(scenario, each, module)
    module, given = run_passes(module, scenario.passes), [each.text for each in scenario.passes]
    if has_disguised := DusToAllGather().apply(module):
        scenario = scenario.with_passes([DusToAllGather()])
    scenario, axes, notes = _trade_off(scenario, module, workloads)
    if has_disguised:
        notes = [_DISGUISED, *notes] if axes else [_DISGUISED]
        if "passes" in axes:
            axes = {"passes": [given, *axes["passes"]]}
        else:
            axes = {DusToAllGather.name: [False, True], **axes}
    if module.is_scheduled and any(collectives_of(module)):
        notes.append(_FINISHED)
    return replace(scenario, sweep=axes or {THRESHOLD: "auto"}), notes


def _own_option(
    scenario: Scenario, given: AllGatherCse | KeepGathers, module: Module
) -> tuple[Scenario, list[str]]:
    option = str(given.threshold_option)
    key = f"{given.name}.{option}"
    if option in given.model_fields_set:
        note = f"{key} is given, so it is not swept."
        return replace(scenario, sweep={key: [getattr(given, option)]}), [note]
    notes = []
    if (
        isinstance(given, AllGatherCse)
        and not given.through_barriers
        and regathering_layers(module)
    ):
        notes.append("No threshold merges what jax.checkpoint gathers again: try keep-gathers.")
    return replace(scenario, sweep={key: "auto"}), notes


def _trade_off(
    scenario: Scenario, module: Module, workloads: Workloads
) -> tuple[Scenario, dict[str, Axis], list[str]]:
    """Choose the settings that lead from gathering again to keeping. There may be none."""
    layers, merging = regathering_layers(module), _merging(module)
    count = sum(each.count for each in layers)
    again = f"The backward pass gathers again in {counted(count, 'layer')}, which no flag changes"
    if what_ifs := _loop_what_ifs(module):
        shares = {-(-count * share // _KEPT_SHARES) for share in range(1, _KEPT_SHARES + 1)}
        what_ifs = [*(KeepGathers(layers=n) for n in sorted(shares - {0})), *what_ifs]
        if merging and not layers:
            what_ifs.insert(0, _widest(merging, module))
        given = [each.text for each in scenario.passes]
        notes = ["The model gathers in loops, so this sweeps the loop what-ifs."]
        notes += [f"{again}. keep-gathers keeps those of the last ones."] if layers else []
        return scenario, {"passes": [given, *([*given, each.text] for each in what_ifs)]}, notes
    kind = (workloads.hardware(scenario) or default_hardware(module, [])).chip.kind
    merges, backend = CompilerMerges(module, kind), BACKENDS[kind]
    if layers:
        axes = dict[str, Axis]()
        is_free = not module.is_scheduled and backend.cse_flag not in scenario.settings.flags
        if is_free and not merges.is_idle_at(merges.merge_all):
            axes[f"flags.{backend.cse_flag}"] = [backend.default_cse_distance, merges.merge_all]
        note = f"{again}, so this sweeps how many of them keep their gathers, from the last."
        return scenario, axes | {LAYERS: "auto"}, [note]
    if merging:
        widest = _widest(merging, module)
        if gather_count(merged := run_passes(module, [widest])) < merges.most_left:
            return scenario.with_passes([merging]), {THRESHOLD: "auto"}, []
        # The compiler's ordinary CSE merges them all, whatever the threshold.
        scenario, module = scenario.with_passes([widest]), merged
    if len(Regather().turning_points(module)) > 1:
        note = (
            "This sweeps regather.distance: a small one gathers again for each distant use, and "
            "the largest keeps every gather, as the program does now."
        )
        return scenario, {"regather.distance": "auto"}, [note]
    return scenario, {}, ["No gather was found that could be merged, split or moved."]


def _merging(module: Module) -> AllGatherCse | None:
    """Give the plainest pass that merges all the equal gathers, if there are any."""
    left = {}
    for merging in (AllGatherCse(), AllGatherCse(through_barriers=True)):
        if _widest(merging, module).apply(merged := module.clone()):
            left[merging] = gather_count(merged)
    return min(left, key=left.__getitem__, default=None)


def _widest(merging: AllGatherCse, module: Module) -> AllGatherCse:
    return merging.model_copy(update={"distance_threshold": merging.turning_points(module)[-1]})


def _loop_what_ifs(module: Module) -> list[Pass]:
    if not PrefetchGathers().apply(module.clone()):
        return []
    what_ifs: list[Pass] = [Unroll(factor=2)] if Unroll(factor=2).apply(module.clone()) else []
    what_ifs.append(PrefetchGathers())
    sizes = HoistGathers().turning_points(module)[1:]
    part_way = sorted({sizes[len(sizes) * third // 3] for third in (1, 2) if sizes} - {*sizes[-1:]})
    what_ifs += [HoistGathers(max_bytes=size) for size in part_way]
    return [*what_ifs, HoistGathers()] if sizes else what_ifs
