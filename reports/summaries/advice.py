"""What `hlosim run --advise` adds to a run's summary."""

from collections.abc import Iterator
from dataclasses import replace

from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.reports.summaries.cells import Cell
from hlosim.reports.summaries.summary import Summary, Table
from hlosim.reports.summaries.verdicts import speedup_text
from hlosim.reports.text import signed
from hlosim.scenarios.studies.advice.adviser import Advice, Suggestion
from hlosim.scenarios.studies.advice.trials import Reason

_MOST_SPELLED_OUT = 2
_REASONS: dict[Reason, str] = {
    "no_gain": "Not worth it",
    "untried": "Not tried",
}


def with_advice(summary: Summary, advice: Advice) -> Summary:
    numbered = list(enumerate(advice.suggestions, 1))
    lines = [line for number, suggestion in numbered for line in _steps(number, suggestion)]
    if advice.unsure:
        lines += _unsure_lines(advice.unsure)
    for reason, heading in _REASONS.items():
        if titles := [trial.title for trial in advice.set_aside if trial.reason == reason]:
            lines.append(f"{heading}: {'; '.join(titles)}.")
    lines += advice.notes
    if not numbered:
        was_tried = any(trial.reason != "untried" for trial in advice.set_aside)
        verdict = "No what-if clearly helps." if was_tried else "No what-if was tried."
        return replace(summary, verdict=[*summary.verdict, verdict, *lines])
    table = Table(
        ["What to try, each on its own", "Step", "Memory", "Fit", "Figures"],
        [_row(number, suggestion, advice.baseline_step_seconds) for number, suggestion in numbered],
        caption="\n".join(lines),
    )
    return replace(summary, tables=[table, *summary.tables])


def _row(number: int, suggestion: Suggestion, step_seconds: float) -> list[str]:
    change = -suggestion.seconds_saved
    return [
        f"{number}. {suggestion.title}",
        Cell(f"{signed(change, seconds_text)} ({change / (step_seconds or 1):+.1%})", change),
        Cell(signed(suggestion.bytes_added, bytes_text), suggestion.bytes_added),
        suggestion.fit,
        "verified" if suggestion.verified else "estimate",
    ]


def _unsure_lines(unsure: list[Suggestion]) -> Iterator[str]:
    yield "Too close to call, so time them on your job:"
    for number, change in enumerate(unsure):
        found = change.judgement
        facts = [speedup_text(found), found.doubt] if found else []
        yield f"- {change.title}: {'; '.join(filter(None, facts))}."
        if number < _MOST_SPELLED_OUT:
            yield f"  {change.how}"
    if len(unsure) > _MOST_SPELLED_OUT:
        yield "--json says how to make each."


def _steps(number: int, suggestion: Suggestion) -> list[str]:
    details = (suggestion.caution, f"To simulate it: {suggestion.what_if}")
    return [f"{number}. {suggestion.how}", *(f"   {line}" for line in details if line)]
