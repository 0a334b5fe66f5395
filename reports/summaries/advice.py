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

_UNSURE = "Too close to call, so time them on your job:"
_REASONS: dict[Reason, str] = {
    "no_gain": "Not worth it",
    "untried": "Not tried",
}


def with_advice(summary: Summary, advice: Advice, in_full: bool) -> Summary:
    """Add every change to a run's summary, or else lead with the best and say how to make it."""
    numbered = list(enumerate(advice.suggestions, 1))
    rows = [_row(number, change, advice.baseline_step_seconds) for number, change in numbered]
    headers = ["What to try, each on its own", "Step", "Memory", "Fit", "Figures"]
    table = Table(headers, rows, section="What to try")
    if not in_full:
        return _with_the_best(summary, advice, table)
    lines = [line for number, suggestion in numbered for line in _steps(number, suggestion)]
    if advice.unsure:
        lines += _unsure_lines(advice.unsure)
    lines += [*_set_aside(advice), *advice.notes]
    if not numbered:
        return replace(summary, verdict=[*summary.verdict, _nothing_helps(advice), *lines])
    return replace(summary, tables=[replace(table, caption="\n".join(lines)), *summary.tables])


def _with_the_best(summary: Summary, advice: Advice, table: Table) -> Summary:
    if not advice.suggestions:
        lead, tables, rest = [_nothing_helps(advice)], summary.tables, _set_aside(advice)
    else:
        _, time, memory, *_ = table.rows[0]
        title = advice.suggestions[0].title
        lead = [f"Try this first: {title}. The step changes by {time}, and memory by {memory}."]
        tables, rest = [replace(table, highlighted=0)], []
    if titles := list(map(_with_speedup, advice.unsure)):
        lead.append(f"{_UNSURE} {'; '.join(titles)}.")
    commands = {
        f"How to try it ({best.title})": "\n".join(filter(None, [best.how, best.caution]))
        for best in (advice.suggestions or advice.unsure)[:1]
    }
    verdict = [*lead, *summary.verdict, *rest, *advice.notes]
    return replace(summary, verdict=verdict, tables=tables, commands=commands)


def _with_speedup(change: Suggestion) -> str:
    found = change.judgement
    return f"{change.title}, {speedup_text(found)}" if found else change.title


def _nothing_helps(advice: Advice) -> str:
    was_tried = any(trial.reason != "untried" for trial in advice.set_aside)
    return "No what-if clearly helps." if was_tried else "No what-if was tried."


def _set_aside(advice: Advice) -> list[str]:
    return [
        f"{heading}: {'; '.join(titles)}."
        for reason, heading in _REASONS.items()
        if (titles := [trial.title for trial in advice.set_aside if trial.reason == reason])
    ]


def _row(number: int, suggestion: Suggestion, step_seconds: float) -> list[str]:
    change = -suggestion.seconds_saved
    return [
        f"{number}. {suggestion.title}",
        Cell(f"{signed(change, seconds_text)} ({change / (step_seconds or 1):+z.1%})", change),
        Cell(signed(suggestion.bytes_added, bytes_text), suggestion.bytes_added),
        suggestion.fit,
        "verified" if suggestion.verified else "estimate",
    ]


def _unsure_lines(unsure: list[Suggestion]) -> Iterator[str]:
    yield _UNSURE
    for change in unsure:
        found = change.judgement
        facts = [speedup_text(found), found.doubt] if found else []
        yield f"- {change.title}: {'; '.join(filter(None, facts))}."
        yield f"  {change.how}"


def _steps(number: int, suggestion: Suggestion) -> list[str]:
    details = (suggestion.caution, f"To simulate it: {suggestion.what_if}")
    return [f"{number}. {suggestion.how}", *(f"   {line}" for line in details if line)]
