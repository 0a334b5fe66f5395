"""What `hlosim inspect` says."""

from hlosim.hlo.analysis.merge_reasons import NearMiss
from hlosim.hlo.support.words import counted
from hlosim.reports.summaries.cells import Cell, bytes_cell, count_cell
from hlosim.reports.summaries.summary import Summary, Table, and_more
from hlosim.scenarios.studies.inspection import Inspection


def summarise_inspection(inspection: Inspection) -> Summary:
    compiler = f" by the {inspection.backend.upper()} compiler" if inspection.backend else ""
    slices = f" x {inspection.slices} slices" if inspection.slices > 1 else ""
    verdict = [
        f"{inspection.stage.capitalize()}{compiler}, for "
        f"{counted(inspection.replicas, 'replica')} x {counted(inspection.partitions, 'partition')}"
        f"{slices}.",
        f"It has {counted(inspection.instructions, 'instruction')} in "
        f"{counted(inspection.computations, 'computation')}.",
    ]
    if inspection.problem:
        verdict.append(f"It cannot be simulated: {inspection.problem}")
    if inspection.disguised_gathers:
        verdict.append(
            f"It has {counted(inspection.disguised_gathers, 'all-gather')} disguised as "
            "all-reduces. "
            "Try --pass dus-to-all-gather."
        )
    if inspection.regathering_layers:
        layers = counted(inspection.regathering_layers, "layer")
        verdict.append(
            f"The backward pass gathers again in {layers}, which could keep "
            f"{bytes_cell(inspection.regathered_bytes)} instead. No flag changes that. "
            "Try hlosim sweep."
        )
    if turns := inspection.cse_thresholds[1:]:
        verdict.append(
            f"all-gather-cse merges more at {counted(len(turns), 'threshold')}, from {turns[0]} "
            f"to {turns[-1]}. Try hlosim sweep."
        )
    collectives = [
        [kind, Cell(str(count), count)] for kind, count in inspection.collectives.items()
    ]
    loops = [
        [name, "unknown" if n is None else count_cell(n)]
        for name, n in inspection.trip_counts.items()
    ]
    merges = [
        [m.gather, m.into, Cell(str(m.threshold), m.threshold), bytes_cell(m.live_bytes)]
        for m in inspection.merges
    ]
    tables = [
        Table(["Collective", "Count in the text"], collectives),
        Table(["Loop", "Trip count"], loops),
        Table(["Gather", "Merges into", "From threshold", "Keeps live"], merges),
        Table(
            ["Near miss", "Like", "Why it does not merge"], _near_miss_rows(inspection.near_misses)
        ),
        Table(
            ["Table look-up", "Indexed array"], list(map(list, inspection.table_lookups.items()))
        ),
    ]
    return Summary(
        inspection.module, verdict, [t for t in tables if t.rows], inspection.assumptions
    )


def _near_miss_rows(misses: list[NearMiss]) -> list[list[str]]:
    by_reason: dict[str, list[NearMiss]] = {}
    for miss in misses:
        by_reason.setdefault(miss.reason, []).append(miss)
    return [
        [and_more(first.gather, len(more)), first.like or "a gather", reason]
        for reason, (first, *more) in by_reason.items()
    ]
