"""What `hlosim run` says: one screen of it, or all, with its budget and any advice."""

from dataclasses import replace

from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.reports.summaries.communication import (
    communication_tables,
    critical_path_lines,
    few_exposed,
    why_exposed,
)
from hlosim.reports.summaries.compute import compute_lines, compute_tables, few_costliest
from hlosim.reports.summaries.memory_tables import few_buffers, memory_tables, padding_lines
from hlosim.reports.summaries.summary import (
    Summary,
    Table,
    amounts,
    and_more,
    finished_by,
    memory_verdict,
    step_cell,
)
from hlosim.reports.summaries.time_parts import copy_waits, shown_compute_seconds
from hlosim.scenarios.studies.runs import Run
from hlosim.sim.result import Result

_FEW_ROWS = 3
_NOTABLE_SHARE = 0.05
_MOSTLY_EXPOSED_SHARE = 0.25
"""From this share of the step on, the one table on the screen is of collectives."""


def page_summary(result: Result) -> Summary:
    summary = summarise_run(result, in_full=True)
    buffers = _under("Memory", memory_tables(result.memory))
    return replace(summary, tables=[*summary.tables, *buffers])


def _under(section: str, tables: list[Table]) -> list[Table]:
    return [replace(table, section=section) for table in tables]


def summarise_run(result: Result, in_full: bool = False) -> Summary:
    """Summarise a run on one screen, or `in_full` but for the tables of buffers."""
    exposed = result.exposed_communication_seconds
    share = exposed / result.step_seconds if result.step_seconds else 0
    time = (
        f"A step takes {step_cell(result)}: {_compute_text(result)} "
        f"and {seconds_text(exposed)} ({share:.0%}) of exposed communication. {_how_sure(result)}"
    )
    memory, fits = f"Peak memory is {memory_verdict(result)}.", result.fit == "fits"
    verdict = [
        *([*result.over_budget, *result.notes] if isinstance(result, Run) else []),
        *([memory, time] if result.fit == "does not fit" else [time, memory]),
        *(_at_the_peak(result) if in_full or not fits else []),
        *padding_lines(result),
        *compute_lines(result),
        *_bubble(result),
        *(_idleness(result) if in_full else []),
        *_unevenness(result),
        *(why_exposed(result, in_full) if in_full or share > _NOTABLE_SHARE else []),
        *(critical_path_lines(result) if in_full else []),
    ]
    if in_full:
        tables = _under("Compute", compute_tables(result))
        tables += _under("Communication", communication_tables(result))
    elif not fits:
        tables = [replace(few_buffers(result.memory), caption="")]
    else:
        few = few_exposed if share >= _MOSTLY_EXPOSED_SHARE else few_costliest
        tables = [replace(few(result), caption="")]
    devices = f"{result.devices:,} devices" if result.devices > 1 else "1 device"
    title = f"{result.module} on {result.hardware} ({devices}, {finished_by(result)})"
    most_rows = None if in_full else _FEW_ROWS
    tables = [replace(table, rows=table.rows[:most_rows]) for table in tables if table.rows]
    summary = Summary(title, verdict, tables, result.assumptions)
    if isinstance(result, Run) and result.advice:
        from hlosim.reports.summaries.advice import with_advice

        return with_advice(summary, result.advice, in_full)
    return replace(summary, fits_80_by_24=True)


def _compute_text(result: Result) -> str:
    """Give the compute, and apart from it any waits for copies."""
    parts = [("compute", shown_compute_seconds(result)), *copy_waits(result).items()]
    return ", ".join(f"{seconds_text(seconds)} of {name.lower()}" for name, seconds in parts)


def _how_sure(result: Result) -> str:
    low, high = map(seconds_text, result.step_seconds_range)
    if not result.is_lower_bound:
        return f"Known errors allow {low} to {high}."
    worst, *others = result.uncosted
    reach = f"By its shapes the step could take {high}. " if worst.is_bounded else ""
    return (
        f"That is a lower bound, since {and_more(f'`{worst.name}`', len(others))} could not be "
        f"costed. {reach}Override with {worst.override}."
    )


def _at_the_peak(result: Result) -> list[str]:
    memory = result.memory
    elsewhere = {k: v for k, v in memory.peak_bytes_by_space.items() if v and k != "hbm"}
    line = f"At the peak: {amounts(memory.peak_bytes_by_kind)}."
    if memory.idle_gather_bytes:
        line += (
            f" Gathered weights that sit idle there take {bytes_text(memory.idle_gather_bytes)}."
        )
    return [f"{line} Outside HBM: {amounts(elsewhere)}." if elsewhere else line]


def _bubble(result: Result) -> list[str]:
    if not result.bubble_seconds:
        return []
    bubble, share = seconds_text(result.bubble_seconds), result.bubble_seconds / result.step_seconds
    return [f"The pipeline's bubble is {bubble} of the compute ({share:.0%} of the step)."]


def _idleness(result: Result) -> list[str]:
    if result.idle_seconds <= _NOTABLE_SHARE * result.step_seconds:
        return []
    idle = seconds_text(result.idle_seconds)
    return [f"Nothing runs in {idle} of the compute: launch gaps and waits for the host."]


def _unevenness(result: Result) -> list[str]:
    lines = []
    if percentiles := result.step_seconds_percentiles:
        listed = (f"{name} {seconds_text(seconds)}" for name, seconds in percentiles.items())
        lines.append(f"With jitter: {', '.join(listed)}.")
    if worst := result.straggler:
        state = f"at {worst.speed:.0%} of its speed" if worst.speed else "which is dead"
        lines.append(
            f"The straggler is {worst.name}, {state}: it costs {seconds_text(worst.cost_seconds)}."
        )
        if worst.all_faults_cost_seconds != worst.cost_seconds:
            lines.append(f"All faults together cost {seconds_text(worst.all_faults_cost_seconds)}.")
    return lines
