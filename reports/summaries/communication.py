"""What a run waits for, as sentences and tables."""

from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.reports.summaries.summary import Table, and_more
from hlosim.sim.analysis.critical_path import CriticalPath
from hlosim.sim.engine.causes import Cause
from hlosim.sim.result import Result

_CAUSES_ON_ONE_SCREEN = 2


def why_exposed(result: Result, in_full: bool) -> list[str]:
    causes = list(result.exposed_seconds_by_cause.items())
    named = dict(causes if in_full else causes[:_CAUSES_ON_ONE_SCREEN])
    return [f"Why it is exposed: {_causes_text(named)}."] if named else []


def critical_path_lines(result: Result) -> list[str]:
    if not result.exposed_seconds_by_cause or not (path := result.critical_path):
        return []
    first, *others = path.devices
    where = and_more(f"device {first}", len(others))
    return [
        f"The critical path is {seconds_text(path.compute_seconds)} of compute and "
        f"{seconds_text(path.transfer_seconds)} of transfers, on {where}."
    ]


def communication_tables(result: Result) -> list[Table]:
    path = [_path_table(result.critical_path)] if result.critical_path else []
    return [_all_exposed(result), _kinds_table(result), *path]


def few_exposed(result: Result) -> Table:
    rows = [
        [each.name, f"{each.count:,}", seconds_text(each.exposed_seconds), each.cause, each.source]
        for each in result.exposed
    ]
    return Table(["Most exposed", "Count", "Exposed", "Cause", "Source"], rows, range(1, 3))


def _causes_text(seconds: dict[Cause, float]) -> str:
    ranked = sorted(seconds, key=lambda cause: -seconds[cause])
    return ", ".join(f"{cause} {seconds_text(seconds[cause])}" for cause in ranked)


def _all_exposed(result: Result) -> Table:
    rows = [
        [
            each.name,
            each.kind,
            f"{each.count:,}",
            bytes_text(each.bytes),
            seconds_text(each.seconds),
            seconds_text(each.exposed_seconds),
            _causes_text(each.seconds_by_cause) if len(each.seconds_by_cause) > 1 else each.cause,
            each.op_name,
            each.source,
        ]
        for each in result.exposed
    ]
    headers = ["Most exposed", "Kind", "Count", "Bytes", "Time", "Exposed", "Cause"]
    caption = "Sums over all the times that each ran on the slowest device."
    return Table([*headers, "op_name", "Source"], rows, range(2, 6), caption=caption)


def _kinds_table(result: Result) -> Table:
    rows = [
        [
            kind,
            f"{totals.count:,}",
            bytes_text(totals.bytes),
            seconds_text(totals.seconds),
            seconds_text(totals.exposed_seconds),
            ", ".join(totals.algorithms),
        ]
        for kind, totals in sorted(result.collectives.items(), key=lambda i: -i[1].exposed_seconds)
    ]
    headers = ["Collective", "Count", "Bytes", "Time", "Exposed", "Algorithm"]
    return Table(headers, rows, range(1, 5))


def _path_table(path: CriticalPath) -> Table:
    rows = [
        [leg.name, leg.kind, str(leg.device), f"{leg.count:,}", seconds_text(leg.seconds)]
        for leg in path.legs
    ]
    caption = (
        "Each begins when the one before ends. In order of first appearance, with repeats summed; "
        "a run of kernels goes by the name of its longest."
    )
    if path.other_seconds:
        caption += f" Shorter ones, not listed, take {seconds_text(path.other_seconds)}."
    headers = ["Critical path", "Kind", "Device", "Count", "Time"]
    return Table(headers, rows, range(2, 5), caption=caption)
