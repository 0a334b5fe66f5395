"""Where a run's compute goes, as sentences and tables."""

from hlosim.hlo.support.units import bytes_text, flops_text
from hlosim.reports.summaries.cells import Cell, count_cell, seconds_cell, share_cell
from hlosim.reports.summaries.summary import Table
from hlosim.sim.analysis.breakdown import NO_SOURCE, CostlyInstruction
from hlosim.sim.result import Result

_LEAST_NAMED_SHARE = 0.005


def compute_lines(result: Result) -> list[str]:
    """Give the utilisation and the largest kinds, and the phases if the step has several."""
    if not result.breakdown or result.mfu is None or not result.compute_seconds:
        return []
    name = "MFU" if result.model_flops else "Hardware utilisation"
    kinds, phases = result.breakdown.by_kind, result.breakdown.by_phase
    lines = [f"Compute: {_shares(kinds, 3, result)}."]
    if len(phases) > 1:
        lines.append(f"By phase: {_shares(phases, 4, result)}.")
    flops = flops_text(result.flops)
    return [f"{name} is {result.mfu:.1%}. Each device does {flops}.", *lines]


def _shares(seconds: dict[str, float], most: int, result: Result) -> str:
    shares = [(name, time / result.compute_seconds) for name, time in seconds.items()][:most]
    return ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= _LEAST_NAMED_SHARE)


def compute_tables(result: Result) -> list[Table]:
    if not (breakdown := result.breakdown):
        return []
    tables = [
        _split_table("Compute by kind", breakdown.by_kind, result),
        _split_table("Compute by phase", breakdown.by_phase, result),
    ]
    if set(breakdown.by_source) != {NO_SOURCE}:
        tables.append(_split_table("Compute by source", breakdown.by_source, result))
    return [*tables, _all_costliest(result)]


def _split_table(header: str, seconds: dict[str, float], result: Result) -> Table:
    rows = [
        [name, seconds_cell(time), share_cell(time / result.compute_seconds)]
        for name, time in seconds.items()
    ]
    return Table([header, "Time", "Share"], rows)


def costly_name(kernel: CostlyInstruction) -> str:
    return f"{kernel.name} +{kernel.instructions - 1}" if kernel.instructions > 1 else kernel.name


def few_costliest(result: Result) -> Table:
    return _all_costliest(result).only("Costliest", "Time", "Kind", "Bound by", "Source")


def _all_costliest(result: Result) -> Table:
    rows = [
        [
            costly_name(row),
            row.kind,
            row.phase,
            row.bound,
            count_cell(row.count),
            seconds_cell(row.seconds),
            Cell(f"{flops_text(row.flops / row.seconds)}/s", row.flops / row.seconds),
            Cell(f"{bytes_text(row.hbm_bytes / row.seconds)}/s", row.hbm_bytes / row.seconds),
            row.source,
            row.shape,
            row.op_name,
        ]
        for row in result.costliest
    ]
    headers = ["Costliest", "Kind", "Phase", "Bound by", "Count", "Time", "Arithmetic", "HBM"]
    caption = "Sums over all runs on the slowest device. `+3` stands for three more just like it."
    return Table([*headers, "Source", "Shape", "op_name"], rows, caption=caption)
