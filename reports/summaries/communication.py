"""What a run waits for, as sentences and tables."""

from hlosim.hlo.support.units import seconds_text
from hlosim.reports.summaries.cells import Cell, bytes_cell, count_cell, seconds_cell
from hlosim.reports.summaries.summary import Table, and_more
from hlosim.reports.summaries.time_parts import copy_waits
from hlosim.sim.analysis.critical_path import CriticalPath
from hlosim.sim.engine.causes import Cause
from hlosim.sim.engine.timeline import COPY_WAIT
from hlosim.sim.result import Result

_CAUSES_ON_ONE_SCREEN = 2
CAUSE_MEANINGS: dict[Cause, str] = {
    "synchronous": "the compiler lets nothing run beside a transfer",
    "nothing to overlap with": "the work beside a transfer ends first",
    "shared link": "another transfer is in the way",
    "late peer": "another device arrives late",
}


def why_exposed(result: Result, in_full: bool) -> list[str]:
    causes = [
        f"{CAUSE_MEANINGS[cause]} ({cause}, {seconds_text(seconds)})"
        for cause, seconds in result.exposed_seconds_by_cause.items()
    ]
    named = causes if in_full else causes[:_CAUSES_ON_ONE_SCREEN]
    return [f"Why it is exposed: {'; '.join(named)}."] if named else []


def critical_path_lines(result: Result) -> list[str]:
    if not result.exposed_seconds_by_cause or not (path := result.critical_path):
        return []
    first, *others = path.devices
    where = and_more(f"device {first}", len(others))
    waits = " or waits for copies," if copy_waits(result) else ""
    return [
        f"The critical path is {seconds_text(path.compute_seconds)} of compute{waits} and "
        f"{seconds_text(path.transfer_seconds)} of transfers, on {where}."
    ]


def communication_tables(result: Result) -> list[Table]:
    path = [_path_table(result.critical_path)] if result.critical_path else []
    return [_all_exposed(result), _kinds_table(result), *path]


def few_exposed(result: Result) -> Table:
    rows = [
        [
            wait.name,
            count_cell(wait.count),
            seconds_cell(wait.exposed_seconds),
            wait.cause,
            wait.source,
        ]
        for wait in result.exposed
    ]
    return Table(["Most exposed", "Count", "Exposed", "Cause", "Source"], rows)


def _causes_text(seconds: dict[Cause, float]) -> str:
    ranked = sorted(seconds, key=lambda cause: -seconds[cause])
    return ", ".join(f"{cause} {seconds_text(seconds[cause])}" for cause in ranked)


def _all_exposed(result: Result) -> Table:
    rows = [
        [
            wait.name,
            seconds_cell(wait.exposed_seconds),
            _causes_text(wait.seconds_by_cause) if len(wait.seconds_by_cause) > 1 else wait.cause,
            wait.kind,
            count_cell(wait.count),
            bytes_cell(wait.bytes),
            seconds_cell(wait.seconds),
            wait.source,
            wait.op_name,
        ]
        for wait in result.exposed
    ]
    headers = ["Most exposed", "Exposed", "Cause", "Kind", "Count", "Bytes", "Time"]
    caption = "Sums over all the times that each ran on the slowest device."
    return Table([*headers, "Source", "op_name"], rows, caption=caption)


def _kinds_table(result: Result) -> Table:
    rows = [
        [
            kind,
            count_cell(totals.count),
            bytes_cell(totals.bytes),
            seconds_cell(totals.seconds),
            seconds_cell(totals.exposed_seconds),
            ", ".join(totals.algorithms),
        ]
        for kind, totals in sorted(result.collectives.items(), key=lambda i: -i[1].exposed_seconds)
    ]
    headers = ["Collective", "Count", "Bytes", "Time", "Exposed", "Algorithm"]
    return Table(headers, rows)


def _path_table(path: CriticalPath) -> Table:
    rows = [
        [
            leg.name,
            seconds_cell(leg.seconds),
            "wait" if leg.name == COPY_WAIT else leg.kind,
            Cell(str(leg.device), leg.device),
            count_cell(leg.count),
        ]
        for leg in path.legs
    ]
    caption = (
        "Each begins when the one before ends. In order of first appearance, with repeats summed; "
        "a run of kernels goes by the name of its longest."
    )
    if path.other_seconds:
        caption += f" Shorter ones, not listed, take {seconds_text(path.other_seconds)}."
    headers = ["Critical path", "Time", "Kind", "Device", "Count"]
    longest = max(range(len(rows)), key=lambda n: path.legs[n].seconds, default=None)
    return Table(headers, rows, longest, f"{caption} The longest is marked.")
