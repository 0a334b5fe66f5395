"""Cuts any summary down to one screen. What changes the answer's meaning is the last to go."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from hlosim.hlo.support.assumptions import Assumption
from hlosim.reports.summaries.narrowing import narrowed, with_few_rows
from hlosim.reports.summaries.summary import Detail, Summary, Table
from hlosim.reports.summaries.terminal import ScreenLine, lines_of
from hlosim.reports.summaries.wrapping import instruction_lines, wrapped

_AIMED_LINES = 25
_MOST_LINES = 35
"""A screen has 40, and the command, its progress and its messages take the others."""
_SMALL_COLUMNS, _SMALL_LINES = 80, 23
"""One more line is left for the prompt."""
_ROWS = (12, 8, 6)
_LEAST_ROWS = 3
_SENTENCE_LINES = (6, 4, 3, 2)
_ESTIMATES = ("kernel order", "cluster shape", "placement", "matmul rates", "error range")
_ROUTINE_TOPICS = (*_ESTIMATES, "generated", "tuned flags", "method")
"""Most answers make these assumptions, so they share one line."""


def on_one_screen(summary: Summary, columns: int, offers_page: bool) -> list[ScreenLine]:
    page = ", or --out DIR for the page" if offers_page else ""
    verdict, assumptions = (
        [sentence for sentence in sentences if not isinstance(sentence, Detail)]
        for sentences in (summary.verdict, summary.assumptions)
    )
    commands = {
        head: text for head, text in summary.commands.items() if not isinstance(head, Detail)
    }
    footer = f"For everything, add --full{page}."
    summary = replace(
        summary, verdict=verdict, assumptions=assumptions, commands=commands, footer=footer
    )
    for brief, most_lines in _ever_shorter(summary, columns):
        if len(lines := lines_of(brief, columns)) <= most_lines:
            break
    return lines


def _ever_shorter(summary: Summary, columns: int) -> Iterator[tuple[Summary, int]]:
    """Yield forms of a summary, each with the most lines at which no shorter form is wanted."""
    summary = _with_short_texts(summary, _SENTENCE_LINES[0], columns)
    made = list(map(Assumption.of, summary.assumptions))
    particular, routine = _particular(made), _routine_lines(made)
    short = list(dict.fromkeys(assumption.without_detail() for assumption in particular))
    is_small = summary.fits_80_by_24 and columns <= _SMALL_COLUMNS
    most = _SMALL_LINES if is_small else _MOST_LINES
    aimed = min(most, _AIMED_LINES)

    def cut(tables: Sequence[Table], rows: int, assumptions: Sequence[str]) -> Summary:
        few = [narrowed(with_few_rows(table, rows), columns) for table in tables]
        return replace(summary, tables=few, assumptions=[*assumptions, *routine])

    # Details and rows go to reach the aim. All else goes only if the screen would overflow.
    tables = [table for table in summary.tables if table.rows]
    yield cut(tables, _ROWS[0], particular), aimed
    for rows in _ROWS:
        yield cut(tables, rows, short), most if rows == _ROWS[-1] else aimed
    # A table outranks the assumptions only if it shows the recommended row among its rivals.
    needed = int(any(table.highlighted is not None for table in tables[:1]))
    yield cut(tables, _LEAST_ROWS + 1, short), most
    for count in reversed(range(needed, len(tables) + 1)):
        yield cut(tables[:count], _LEAST_ROWS, short), most
    for count in reversed(range(min(len(short), most))):
        yield cut(tables[:needed], _LEAST_ROWS, _first(short, count)), most
    bare = cut([], 0, _first(short, 0))
    for lines in _SENTENCE_LINES:
        brief = _with_short_texts(bare, lines, columns)
        yield brief, _MOST_LINES
    for count in reversed(range(min(len(brief.verdict), _MOST_LINES))):
        yield replace(brief, verdict=_first(brief.verdict, count)), _MOST_LINES


def _particular(made: list[Assumption]) -> list[Assumption]:
    """List the assumptions that are not routine, with one of each topic ahead of the others."""
    listed = [assumption for assumption in made if assumption.topic not in _ROUTINE_TOPICS]
    leaders = {assumption.topic: assumption for assumption in reversed(listed)}
    return sorted(listed, key=lambda assumption: assumption is not leaders[assumption.topic])


def _routine_lines(made: list[Assumption]) -> list[str]:
    topics = {assumption.topic for assumption in made}
    estimated = [topic for topic in _ESTIMATES if topic in topics]
    sentences = {
        "The program is generated.": "generated" in topics,
        "It has the flags of a tuned job.": "tuned flags" in topics,
        f"These are estimates: {', '.join(estimated)}.": bool(estimated),
        "Check the order with --compiler xla.": "kernel order" in topics,
    }
    line = " ".join(sentence for sentence, applies in sentences.items() if applies)
    return [line] if line else []


def _first(sentences: Sequence[str], count: int) -> list[str]:
    left_out = len(sentences) - count
    return [*sentences[:count], *([f"And {left_out:,} more, which --full lists."] * bool(left_out))]


def _with_short_texts(summary: Summary, most_lines: int, columns: int) -> Summary:
    """Clip each sentence. A command is whole or absent, since a part of one could be pasted."""

    def clipped(text: str) -> str:
        lines = wrapped(text, columns - len("   ..."))
        return text if len(lines) <= most_lines else f"{' '.join(lines[:most_lines])} ..."

    commands = {
        heading: text
        if len(instruction_lines(text, columns)) <= 4 * most_lines
        else "It is too long for one screen, so add --full to see it."
        for heading, text in summary.commands.items()
    }
    verdict = list(map(clipped, summary.verdict))
    return replace(summary, title=clipped(summary.title), verdict=verdict, commands=commands)
