"""Cuts a summary down to a terminal of 80 x 24, where what was assumed comes before any table."""

import math
from dataclasses import replace

from hlosim.hlo.support.assumptions import Assumption
from hlosim.reports.summaries.summary import Summary, Table
from hlosim.reports.summaries.terminal import printed_lines

_COLUMNS = 80
_LINES = 23
"""One more is left for the prompt."""
_ROWS = 3
_LONGEST_NAME = 28
_ROUTINE_TOPICS = ("kernel order", "cluster shape", "placement", "matmul rates", "error range")
"""Most runs make these assumptions, so they share one line."""
_FOOTER = "For every table and assumption, add --full, or --out DIR for the page."


def on_one_screen(summary: Summary) -> Summary:
    """Drop assumptions' details, longest first; then the tables; then the last assumptions."""
    assumptions = list(map(Assumption.of, summary.assumptions))
    particular = [made for made in assumptions if made.topic not in _ROUTINE_TOPICS]
    routine = _routine_lines({made.topic for made in assumptions})
    summary = replace(summary, footer=_FOOTER)
    for tables in (list(map(_narrowed, summary.tables)), []):
        listed = list(particular)
        while True:
            brief = replace(summary, tables=tables, assumptions=[*listed, *routine])
            if _height(brief) <= _LINES:
                return brief
            if not (detailed := [made for made in listed if made.detail]):
                break
            longest = max(detailed, key=len)
            listed[listed.index(longest)] = longest.without_detail()
    for kept in reversed(range(min(len(listed), _LINES))):
        left_out = f"And {len(listed) - kept} more, which --full lists."
        brief = replace(brief, assumptions=[*listed[:kept], *routine, left_out])
        if _height(brief) <= _LINES:
            break
    return brief


def _routine_lines(topics: set[str]) -> list[str]:
    if not (named := [topic for topic in _ROUTINE_TOPICS if topic in topics]):
        return []
    check = " Check the order with --compiler xla." if "kernel order" in topics else ""
    return [f"These are estimates: {', '.join(named)}.{check}"]


def _narrowed(table: Table) -> Table:
    """Keep the first rows. Their last cells are sources, which lose only whole leading folders."""
    rows = [[_clipped(name), *rest] for name, *rest in table.rows[:_ROWS]]
    table = replace(table, rows=rows, caption="")
    bare = table.only(*table.headers[:-1])
    if not any(row[-1] for row in rows):
        return bare
    room = _COLUMNS - 2 - max(map(len, printed_lines(Summary("", [], [bare]), _COLUMNS)))
    for row in rows:
        while len(row[-1]) > room and "/" in row[-1]:
            row[-1] = row[-1].partition("/")[2]
    return table


def _clipped(name: str) -> str:
    """Shorten a name in its middle, since names differ most at their ends."""
    head = _LONGEST_NAME // 3
    tail = _LONGEST_NAME - head - 3
    return name if len(name) <= _LONGEST_NAME else f"{name[:head]}...{name[-tail:]}"


def _height(summary: Summary) -> int:
    """Count its lines on the screen, where the terminal wraps those of a wide table."""
    return sum(math.ceil(len(line) / _COLUMNS) or 1 for line in printed_lines(summary, _COLUMNS))
