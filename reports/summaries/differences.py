"""What `hlosim diff` says."""

import math
from collections.abc import Callable

from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.units import bytes_text, flops_text, seconds_text
from hlosim.reports.summaries.cells import Cell, count_cell
from hlosim.reports.summaries.summary import (
    Summary,
    Table,
    finished_by,
    lower_bound_lines,
    step_cell,
)
from hlosim.reports.summaries.time_parts import copy_waits, shown_compute_seconds
from hlosim.reports.summaries.verdicts import judgement_text
from hlosim.reports.text import signed
from hlosim.scenarios.studies.differences import Alike, Change, Difference
from hlosim.sim.result import Result


def summarise_difference(found: Difference) -> Summary:
    old, new = found.before, found.after
    verdict = [
        *found.over_budget,
        *_within_budget(found),
        f"Step time: {_change(old.step_seconds, new.step_seconds, seconds_text)}, to "
        f"{step_cell(new)}" + (f", from {step_cell(old)}." if old.is_lower_bound else "."),
        f"{judgement_text(found.judgement, _measure(old, new))}.",
        *lower_bound_lines([old, new]),
        f"Peak memory: {_change(old.peak_memory_bytes, new.peak_memory_bytes, bytes_text)}, to "
        f"{bytes_text(new.peak_memory_bytes)}"
        + (f" (was: {old.fit}; now: {new.fit})." if old.fit != new.fit else f" ({new.fit})."),
        *found.notes,
    ]
    if found.has_modules and not found.changes:
        verdict.append("The collectives are the same.")
    waits = [sum(copy_waits(side).values()) for side in (old, new)]
    figures: list[tuple[str, float, float, Callable[[float], str]]] = [
        ("Compute", shown_compute_seconds(old), shown_compute_seconds(new), seconds_text),
        *([("Waits for copies", waits[0], waits[1], seconds_text)] if any(waits) else []),
        (
            "Exposed communication",
            old.exposed_communication_seconds,
            new.exposed_communication_seconds,
            seconds_text,
        ),
        ("Arithmetic", old.flops, new.flops, flops_text),
    ]
    kinds = old.memory.peak_bytes_by_kind, new.memory.peak_bytes_by_kind
    figures += [
        (f"Memory: {kind}", kinds[0].get(kind, 0), kinds[1].get(kind, 0), bytes_text)
        for kind in kinds[0] | kinds[1]
    ]
    rows = [
        [name, Cell(_change(a, b, text), b - a), Cell(text(a), a), Cell(text(b), b)]
        for name, a, b, text in figures
    ]
    changed = [number for number, (_, a, b, _) in enumerate(figures) if a != b]
    headers = ["", "Change", "Before", "After"]
    tables = [Table(headers, rows, section="What changed", foremost=changed)]
    if found.changes:
        caption = "Sizes are the runs in a step x the bytes of each, as the module is written."
        headers = ["Collective", "Change", "Group", "Before", "After", "Such as"]
        rows = list(map(_row, found.changes))
        tables.append(Table(headers, rows, None, caption, "What changed", minor=["Group"]))
    assumptions = [
        text
        if text in old.assumptions and text in new.assumptions
        else Assumption.of(text).holding("For A" if text in old.assumptions else "For B")
        for text in dict.fromkeys(old.assumptions + new.assumptions)
    ]
    title = f"From A ({found.names[0]}) to B ({found.names[1]})"
    if old.hardware == new.hardware:
        title += f", on {new.hardware}"
    compilers = dict.fromkeys(map(finished_by, (old, new)))
    return Summary(f"{title} ({'; then '.join(compilers)})", verdict, tables, assumptions)


def _measure(old: Result, new: Result) -> str:
    """Name what the speed-up compares, unless that is simply the step times."""
    has_tokens = old.tokens_per_step and new.tokens_per_step
    is_same_work = not has_tokens or old.tokens_per_step == new.tokens_per_step
    if is_same_work and old.devices == new.devices:
        return ""
    return f"{'tokens' if has_tokens else 'steps'} a second on each device"


def _within_budget(found: Difference) -> list[str]:
    if found.over_budget or not found.budget.stated:
        return []
    limits = found.budget.limits(found.before)
    amounts = ((limits.step_seconds, seconds_text), (limits.peak_memory_bytes, bytes_text))
    named = " and ".join(text(limit) for limit, text in amounts if limit < math.inf)
    return [f"B is within the budget of {named}."]


def _change(before: float, after: float, text: Callable[[float], str]) -> str:
    if before == after:
        return "no change"
    return signed(after - before, text) + (f" ({after / before - 1:+z.1%})" if before else "")


def _row(change: Change) -> list[str]:
    def amount(group: Alike | None) -> str:
        if not group:
            return ""
        return Cell(f"{group.count:,} x {bytes_text(group.bytes)}", group.count * group.bytes)

    latest = next(filter(None, (change.after, change.before)))
    return [
        latest.kind,
        ", ".join(change.verdicts),
        count_cell(latest.group_size),
        amount(change.before),
        amount(change.after),
        f"{latest.example} {latest.source}".strip(),
    ]
