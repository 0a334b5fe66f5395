"""What a search for flags found, ending with the line to paste."""

from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.reports.summaries.cells import bytes_cell, count_cell, seconds_cell, share_cell
from hlosim.reports.summaries.summary import (
    Detail,
    Summary,
    Table,
    finished_by,
    lower_bound_lines,
    memory_verdict,
    step_cell,
)
from hlosim.reports.summaries.sweeps import failure_lines, fit_text, marks
from hlosim.reports.summaries.time_parts import copy_waits
from hlosim.reports.summaries.verdicts import judgement_text
from hlosim.scenarios.compilers.spelling import shell_line
from hlosim.scenarios.studies.tuning.answer import Tuning
from hlosim.sim.result import Result

_CAPTION = (
    "> recommended; * no other point is both faster and smaller. Each time is hlosim's simulation "
    "of the schedule that the compiler made, not a measurement."
)


def summarise_tuning(tuning: Tuning) -> Summary:
    baseline = tuning.points[0].result
    title = (
        f"{tuning.name} on {baseline.hardware} ({finished_by(baseline)}; "
        f"{tuning.compiles} of at most {tuning.most_compiles} compiles)"
    )
    over = tuning.points[tuning.recommended or 0].over_budget
    verdict = ["The best point is not within the budget."] if over else []
    verdict += [*_verdict(tuning), *lower_bound_lines(point.result for point in tuning.points)]
    verdict += [*_without_distrusted(tuning), *failure_lines(tuning, tuning.failure_labels)]
    verdict += tuning.notes
    assumptions = tuning.points[tuning.recommended or 0].result.assumptions
    return Summary(
        title, verdict, [_table(tuning)], [*assumptions, *_skipped(tuning)], _commands(tuning)
    )


def _change(new: float, old: float) -> str:
    return share_cell(new / old - 1, "+.1%") if old else ""


def _figures(result: Result, baseline: Result) -> str:
    time = _change(result.step_seconds, baseline.step_seconds)
    memory = _change(result.peak_memory_bytes, baseline.peak_memory_bytes)
    return (
        f"A step takes {step_cell(result)} ({time}). "
        f"Peak memory ({memory}) is {memory_verdict(result)}."
    )


def _verdict(tuning: Tuning) -> list[str]:
    first, number = tuning.points[0], tuning.recommended
    if number is None:
        number = min(
            range(len(tuning.points)), key=lambda n: tuning.points[n].result.peak_memory_bytes
        )
        return [
            f"No point fits. The nearest is point {number}: {tuning.labels[number]}.",
            f"Its peak memory is {memory_verdict(tuning.points[number].result)}.",
        ]
    best, baseline = tuning.points[number], first.result
    if not number:
        own = "Your own flags are" if baseline.flags else "The defaults are"
        return [
            f"{own} as good as anything that was tried."
            if len(tuning.points) > 1
            else "No other flags were compiled, so there is nothing to compare with.",
            f"A step takes {step_cell(baseline)}. Peak memory is {memory_verdict(baseline)}.",
            *best.over_budget,
        ]
    lines = [
        f"Recommended: point {number}, {tuning.labels[number]}.",
        _figures(best.result, baseline),
        *best.over_budget,
    ]
    if fit_text(first) != fit_text(best):
        lines.append(f"Point 0, at {bytes_text(baseline.peak_memory_bytes)}: {fit_text(first)}.")
    lines.append(f"{judgement_text(tuning.judgement(number))}.")
    if tuning.is_within_error:
        lines.append("Point 0 may be as fast. Measure both.")
    elif best.result.step_seconds < baseline.step_seconds:
        lines.append(_where_from(best.result, baseline))
    return lines


def _where_from(result: Result, baseline: Result) -> str:
    exposed, compute = (
        " to ".join(seconds_text(getattr(side, part)) for side in (baseline, result))
        for part in ("exposed_communication_seconds", "compute_seconds")
    )
    rest = "the rest of the step" if copy_waits(baseline) or copy_waits(result) else "compute"
    return f"Exposed communication goes from {exposed}, and {rest} from {compute}."


def _without_distrusted(tuning: Tuning) -> list[str]:
    if tuning.trusted is None:
        return []
    result, baseline = tuning.points[tuning.trusted].result, tuning.points[0].result
    return [
        f"Without the flags that hlosim distrusts, the best is point {tuning.trusted}: "
        f"{step_cell(result)} "
        f"({_change(result.step_seconds, baseline.step_seconds)})."
    ]


def _skipped(tuning: Tuning) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in tuning.skipped.items():
        by_reason.setdefault(reason, []).append(name)
    return [
        Detail(f"Not searched, as {why}: {', '.join(names)}.") for why, names in by_reason.items()
    ]


def _table(tuning: Tuning) -> Table:
    baseline = tuning.points[0].result
    rows = [
        [
            count_cell(number),
            step_cell(point.result),
            _change(point.result.step_seconds, baseline.step_seconds) if number else "",
            seconds_cell(point.result.exposed_communication_seconds),
            bytes_cell(point.result.peak_memory_bytes),
            fit_text(point),
            marks(point, number == tuning.recommended),
            label,
        ]
        for number, (point, label) in enumerate(zip(tuning.points, tuning.labels, strict=True))
    ]
    headers = ["Point", "Step", "Change", "Exposed", "Peak memory", "Fit", "", "Flags"]
    fastest = sorted(range(len(rows)), key=lambda n: tuning.points[n].result.step_seconds)
    foremost = [0, *filter(None, [tuning.trusted]), *fastest]
    return Table(
        headers, rows, tuning.recommended, _CAPTION, "Points", foremost=foremost, minor=["Exposed"]
    )


def _commands(tuning: Tuning) -> dict[str, str]:
    offers = {
        "Without the distrusted flags": tuning.trusted_environment,
        "To paste": tuning.environment,
    }
    return {
        heading: f"export {shell_line(variables)}"
        for heading, variables in offers.items()
        if any(variables.values())
    }
