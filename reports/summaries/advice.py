"""What `hlosim run --advise` adds to a run's summary."""

from dataclasses import replace

from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.reports.summaries.summary import Summary, Table
from hlosim.reports.text import signed
from hlosim.scenarios.studies.advice.adviser import Advice, Suggestion
from hlosim.scenarios.studies.advice.trials import Reason

_REASONS: dict[Reason, str] = {
    "too_close_to_call": "Too close to call without the real compiler",
    "no_gain": "Not worth it",
    "untried": "Not tried",
}


def with_advice(summary: Summary, advice: Advice) -> Summary:
    numbered = list(enumerate(advice.suggestions, 1))
    lines = [line for number, each in numbered for line in _steps(number, each)]
    for reason, heading in _REASONS.items():
        if titles := [each.title for each in advice.set_aside if each.reason == reason]:
            lines.append(f"{heading}: {'; '.join(titles)}.")
    lines += advice.notes
    if not numbered:
        was_tried = any(each.reason != "untried" for each in advice.set_aside)
        verdict = "No what-if clearly helps." if was_tried else "No what-if was tried."
        return replace(summary, verdict=[*summary.verdict, verdict, *lines])
    table = Table(
        ["What to try, each on its own", "Step", "Memory", "Fit", "Figures"],
        [_row(number, each, advice.baseline_step_seconds) for number, each in numbered],
        range(1, 3),
        caption="\n".join(lines),
    )
    return replace(summary, tables=[table, *summary.tables])


def _row(number: int, suggestion: Suggestion, step_seconds: float) -> list[str]:
    change = -suggestion.seconds_saved
    return [
        f"{number}. {suggestion.title}",
        f"{signed(change, seconds_text)} ({change / (step_seconds or 1):+.1%})",
        signed(suggestion.bytes_added, bytes_text),
        suggestion.fit,
        "verified" if suggestion.verified else "estimate",
    ]


def _steps(number: int, suggestion: Suggestion) -> list[str]:
    details = (suggestion.caution, f"To simulate it: {suggestion.what_if}")
    return [f"{number}. {suggestion.how}", *(f"   {each}" for each in details if each)]
