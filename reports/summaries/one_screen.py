"""Cuts a summary down to a terminal of 80 x 24, where what was assumed comes before any table."""

import math
import re
import textwrap
from dataclasses import replace

from hlosim.reports.summaries.summary import Summary, Table

_COLUMNS = 80
_LINES = 23
"""One more is left for the prompt."""
_ROWS = 3
_LONGEST_NAME = 28
_ROUTINE = {
    "The module is from before the backend": "kernels and their order (check: --compiler xla)",
    "The hardware is taken to be": "the cluster's shape",
    "Devices are placed on chips as": "placement",
    "Matmuls run at their": "matmul rates",
    "The range is the one that held": "the range",
}
"""The starts of the assumptions that most runs make, with a few words to stand for each."""
_THE_REST = "For every table and assumption, add --full, or --out DIR for the page."


def on_one_screen(summary: Summary) -> Summary:
    """Shorten the longest assumptions; then drop the tables; and only then the last assumptions."""
    particular = [each for each in summary.assumptions if not each.startswith(tuple(_ROUTINE))]
    topics = [
        topic
        for start, topic in _ROUTINE.items()
        if any(each.startswith(start) for each in summary.assumptions)
    ]
    routine = [f"Estimated: {', '.join(topics)}."] if topics else []
    for tables in (list(map(_narrowed, summary.tables)), []):
        listed = list(particular)
        longest_last = sorted(range(len(listed)), key=lambda number: len(listed[number]))
        while True:
            brief = replace(summary, tables=tables, assumptions=listed + routine, footer=_THE_REST)
            if _height(brief) <= _LINES:
                return brief
            if not longest_last:
                break
            number = longest_last.pop()
            listed[number] = re.split(r"(?<=\.) (?=[A-Z])", listed[number])[0]
    for kept in reversed(range(min(len(listed), _LINES))):
        left_out = f"And {len(listed) - kept} more, which --full lists."
        brief = replace(brief, assumptions=[*listed[:kept], *routine, left_out])
        if _height(brief) <= _LINES:
            break
    return brief


def _narrowed(table: Table) -> Table:
    """Keep the first rows. Their last cells are sources, which lose only whole leading folders."""
    rows = [[_clipped(name), *rest] for name, *rest in table.rows[:_ROWS]]
    if not any(row[-1] for row in rows):
        return replace(table, headers=table.headers[:-1], rows=[row[:-1] for row in rows])
    room = _COLUMNS - _width([row[:-1] for row in (table.headers, *rows)]) - 2
    for row in rows:
        while len(row[-1]) > room and "/" in row[-1]:
            row[-1] = row[-1].partition("/")[2]
    return replace(table, rows=rows)


def _clipped(name: str) -> str:
    """Shorten a name in its middle, since names differ most at their ends."""
    head = _LONGEST_NAME // 3
    tail = _LONGEST_NAME - head - 3
    return name if len(name) <= _LONGEST_NAME else f"{name[:head]}...{name[-tail:]}"


def _width(rows: list[list[str]]) -> int:
    return sum(max(map(len, column)) + 2 for column in zip(*rows, strict=True)) - 2


def _height(summary: Summary) -> int:
    """Count the lines that `print_summary` takes for it."""

    def wrapped(texts: list[str], columns: int) -> int:
        return sum(len(textwrap.wrap(each, columns, break_on_hyphens=False)) for each in texts)

    tables = sum(
        1 + (2 + len(each.rows)) * math.ceil(_width([each.headers, *each.rows]) / _COLUMNS)
        for each in summary.tables
    )
    assumptions = 2 + wrapped(summary.assumptions, _COLUMNS - 2) if summary.assumptions else 0
    prose = wrapped([summary.title, *summary.verdict, summary.footer], _COLUMNS)
    return prose + tables + assumptions
