"""What `hlosim run --advise` adds to a run's summary."""

from dataclasses import replace

from hlosim.hlo.units import bytes_text, seconds_text
from hlosim.reports.summaries.summary import Summary, Table
from hlosim.reports.text import signed
from hlosim.scenarios.studies.advice import Advice
from hlosim.sim.result import Result


def with_advice(summary: Summary, advice: Advice | None, result: Result) -> Summary:
    if advice is None:
        return summary
    rows = [
        [
            each.what_if,
            f"{signed(-each.seconds_saved, seconds_text)} "
            f"({-each.seconds_saved / (result.step_seconds or 1):+.1%})",
            signed(each.bytes_added, bytes_text),
            each.fit,
        ]
        for each in advice.suggestions
    ]
    lines = [f"{number}. {each.how}" for number, each in enumerate(advice.suggestions, 1)]
    if advice.no_gain:
        lines.append(f"No gain from: {'; '.join(advice.no_gain)}.")
    lines += advice.notes
    if not rows:
        verdict = "None of the what-ifs tried helps." if advice.no_gain else "No what-if was tried."
        return replace(summary, verdict=[*summary.verdict, verdict, *lines])
    numbered = [[f"{number}. {first}", *rest] for number, (first, *rest) in enumerate(rows, 1)]
    table = Table(
        ["What to try, each on its own", "Step", "Memory", "Fit"],
        numbered,
        range(1, 3),
        caption="\n".join(lines),
    )
    return replace(summary, tables=[table, *summary.tables])
