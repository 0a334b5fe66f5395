"""Where a run's compute goes, as sentences and tables."""

from hlosim.hlo.support.units import bytes_text, flops_text
from hlosim.reports.summaries.cells import Cell, count_cell, seconds_cell, share_cell
from hlosim.reports.summaries.summary import Table
from hlosim.reports.summaries.time_parts import copy_waits
from hlosim.sim.analysis.breakdown import NO_SOURCE, Breakdown, CostlyInstruction
from hlosim.sim.engine.timeline import COPY_WAIT
from hlosim.sim.result import Result

_LEAST_NAMED_SHARE = 0.005


def compute_lines(result: Result) -> list[str]:
    """Give the utilisation and the largest kinds, and the phases if the step has several."""
    if not result.breakdown or result.mfu is None or not result.compute_seconds:
        return []
    name = "MFU" if result.model_flops else "Hardware utilisation"
    kinds, phases = _kinds_of_compute(result.breakdown), result.breakdown.by_phase
    lines = [f"Compute: {_shares(kinds, 3)}."] if kinds else []
    if len(phases) > 1:
        waits = ", with the waits for copies" if copy_waits(result) else ""
        lines.append(f"By phase{waits}: {_shares(phases, 4)}.")
    flops = flops_text(result.flops)
    return [f"{name} is {result.mfu:.1%}. Each device does {flops}.", *lines]


def _kinds_of_compute(breakdown: Breakdown) -> dict[str, float]:
    return {kind: seconds for kind, seconds in breakdown.by_kind.items() if kind != COPY_WAIT}


def _shares(seconds: dict[str, float], most: int) -> str:
    total = sum(seconds.values())
    shares = [(name, time / total) for name, time in seconds.items()][:most]
    return ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= _LEAST_NAMED_SHARE)


def compute_tables(result: Result) -> list[Table]:
    if not (breakdown := result.breakdown):
        return []
    # A wait has a phase and a source, from which it cannot be told apart afterwards.
    whole = "Compute and copy waits" if copy_waits(result) else "Compute"
    tables = [
        _split_table("Compute by kind", _kinds_of_compute(breakdown)),
        _split_table(f"{whole} by phase", breakdown.by_phase),
    ]
    if set(breakdown.by_source) != {NO_SOURCE}:
        tables.append(_split_table(f"{whole} by source", breakdown.by_source))
    return [*tables, _all_costliest(result)]


def _split_table(header: str, seconds: dict[str, float]) -> Table:
    total = sum(seconds.values())
    rows = [[name, seconds_cell(time), share_cell(time / total)] for name, time in seconds.items()]
    return Table([header, "Time", "Share"], rows)


def costly_name(kernel: CostlyInstruction) -> str:
    return f"{kernel.name} +{kernel.instructions - 1}" if kernel.instructions > 1 else kernel.name


def few_costliest(result: Result) -> Table:
    return _all_costliest(result).only("Costliest", "Time", "Kind", "Bound by", "Source")


def _all_costliest(result: Result) -> Table:
    rows = [
        [
            costly_name(row),
            seconds_cell(row.seconds),
            row.kind,
            row.phase,
            row.bound,
            count_cell(row.count),
            Cell(f"{flops_text(row.flops / row.seconds)}/s", row.flops / row.seconds),
            Cell(f"{bytes_text(row.hbm_bytes / row.seconds)}/s", row.hbm_bytes / row.seconds),
            row.source,
            row.shape,
            row.op_name,
        ]
        for row in result.costliest
    ]
    headers = ["Costliest", "Time", "Kind", "Phase", "Bound by", "Count", "Arithmetic", "HBM"]
    caption = "Sums over all runs on the slowest device. `+3` stands for three more just like it."
    return Table([*headers, "Source", "Shape", "op_name"], rows, caption=caption)
