"""What to sweep when the user names nothing: the trade-off that the module has."""

from hlosim.hlo.ir import Module
from hlosim.hlo.passes import run_passes
from hlosim.hlo.passes.all_gather_cse import AllGatherCse
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.passes.hoist_gathers import HoistGathers
from hlosim.hlo.passes.prefetch_gathers import PrefetchGathers
from hlosim.hlo.passes.regather import Regather
from hlosim.hlo.passes.unroll import Unroll
from hlosim.scenarios.settings.scenario import Axis, Scenario

THRESHOLD = "all-gather-cse.distance_threshold"
_NOTHING_TO_MERGE = "There are no gathers to merge"


def default_sweep(scenario: Scenario, module: Module) -> tuple[dict[str, Axis], list[str]]:
    """Choose the settings to sweep, and give them with notes that explain the choice."""
    for each in scenario.passes:
        if isinstance(each, AllGatherCse) and "distance_threshold" in each.model_fields_set:
            return {THRESHOLD: [each.distance_threshold]}, [
                "The threshold is given, so it is not swept."
            ]
        if isinstance(each, AllGatherCse):
            return {THRESHOLD: "auto"}, []
    module, merging = run_passes(module, scenario.passes), AllGatherCse()
    widest = merging.turning_points(module)[-1]
    merges = widest > 0 or merging.apply(module.clone())
    notes = []
    if not merges and _varies(AllGatherCse(through_barriers=True), module):
        notes.append("Some would merge with --pass all-gather-cse:through_barriers=true.")
    if what_ifs := _loop_what_ifs(module):
        if merges:
            what_ifs.insert(0, AllGatherCse(distance_threshold=widest))
        given = [each.text for each in scenario.passes]
        note = "The model gathers in loops, so this sweeps the loop what-ifs."
        return {"passes": [given, *([*given, each.text] for each in what_ifs)]}, [note, *notes]
    if merges:
        return {THRESHOLD: "auto"}, []
    if _varies(Regather(), module):
        note = f"{_NOTHING_TO_MERGE}, so this sweeps regather.distance: a small one gathers again."
        return {"regather.distance": "auto"}, [note, *notes]
    return {THRESHOLD: "auto"}, [f"{_NOTHING_TO_MERGE}, split or move.", *notes]


def _varies(candidate: Pass, module: Module) -> bool:
    return len(candidate.turning_points(module)) > 1


def _loop_what_ifs(module: Module) -> list[Pass]:
    if not PrefetchGathers().apply(module.clone()):
        return []
    what_ifs: list[Pass] = [Unroll(factor=2)] if Unroll(factor=2).apply(module.clone()) else []
    what_ifs.append(PrefetchGathers())
    sizes = HoistGathers().turning_points(module)[1:]
    part_way = sorted({sizes[len(sizes) * third // 3] for third in (1, 2) if sizes} - {*sizes[-1:]})
    what_ifs += [HoistGathers(max_bytes=size) for size in part_way]
    return [*what_ifs, HoistGathers()] if sizes else what_ifs
