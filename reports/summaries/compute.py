"""Where a run's compute goes, as sentences and tables."""

from hlosim.hlo.support.units import bytes_text, flops_text, seconds_text
from hlosim.reports.summaries.summary import Table
from hlosim.sim.analysis.breakdown import NO_SOURCE, CostlyInstruction
from hlosim.sim.result import Result

_LEAST_NAMED_SHARE = 0.005


def compute_lines(result: Result) -> list[str]:
    """Give the MFU and the largest kinds, and the phases if the step has several."""
    if not result.breakdown or result.mfu is None or not result.compute_seconds:
        return []
    counted = "model FLOPs" if result.model_flops else "all FLOPs run"
    kinds, phases = result.breakdown.by_kind, result.breakdown.by_phase
    lines = [f"Compute: {_shares(kinds, 3, result)}."]
    if len(phases) > 1:
        lines.append(f"By phase: {_shares(phases, 4, result)}.")
    flops = flops_text(result.flops)
    return [f"MFU is {result.mfu:.1%}, by {counted}. Each device does {flops}.", *lines]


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
        [name, seconds_text(time), f"{time / result.compute_seconds:.1%}"]
        for name, time in seconds.items()
    ]
    return Table([header, "Time", "Share"], rows, range(1, 3))


def costly_name(each: CostlyInstruction) -> str:
    return f"{each.name} +{each.instructions - 1}" if each.instructions > 1 else each.name


def few_costliest(result: Result) -> Table:
    rows = [
        [costly_name(each), seconds_text(each.seconds), each.kind, each.bound, each.source]
        for each in result.costliest
    ]
    return Table(["Costliest", "Time", "Kind", "Bound by", "Source"], rows, range(1, 2))


def _all_costliest(result: Result) -> Table:
    rows = [
        [
            costly_name(each),
            each.kind,
            each.phase,
            each.bound,
            f"{each.count:,}",
            seconds_text(each.seconds),
            f"{flops_text(each.flops / each.seconds)}/s",
            f"{bytes_text(each.hbm_bytes / each.seconds)}/s",
            each.source,
            each.shape,
            each.op_name,
        ]
        for each in result.costliest
    ]
    headers = ["Costliest", "Kind", "Phase", "Bound by", "Count", "Time", "Arithmetic", "HBM"]
    caption = "Sums over all runs on the slowest device. `+3` stands for three more just like it."
    return Table([*headers, "Source", "Shape", "op_name"], rows, range(4, 8), caption=caption)
