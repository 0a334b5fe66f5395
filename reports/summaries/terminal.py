"""A summary as lines of text, none of which is wider than the terminal."""

import os
import shutil
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TextIO

from hlosim.reports.summaries.summary import Summary, Table
from hlosim.reports.summaries.wrapping import instruction_lines, plain, width_of, wrapped
from hlosim.reports.text import printable

MOST_COLUMNS = 100
_LEAST_COLUMNS = 40
_LEAST_WRAPPED = 24
_GAP = "  "
_BOLD, _DIM, _GREEN = "1", "2", "1;32"


class ScreenLine(NamedTuple):
    """One line on the screen."""

    text: str
    style: str = ""
    """The codes of ANSI's Select Graphic Rendition."""


def screen_columns() -> int:
    columns = shutil.get_terminal_size((MOST_COLUMNS, 0)).columns
    return max(_LEAST_COLUMNS, min(MOST_COLUMNS, columns))


def print_lines(lines: Sequence[ScreenLine], stream: TextIO) -> None:
    is_styled = stream.isatty() and not os.getenv("NO_COLOR") and os.getenv("TERM") != "dumb"
    texts = (
        f"\x1b[{style}m{text}\x1b[0m" if style and is_styled else text for text, style in lines
    )
    stream.write("".join(f"{text}\n" for text in texts))


def lines_of(summary: Summary, columns: int, breaks_commands: bool = True) -> list[ScreenLine]:
    """Lay out all that a summary holds."""
    lines = _prose(summary.title, columns, _BOLD)
    for sentence in summary.verdict:
        lines += _prose(sentence, columns, indent="  ")
    for table in summary.tables:
        lines += [ScreenLine(""), *_table_lines(table, columns)]
    if summary.assumptions:
        lines += [ScreenLine(""), ScreenLine("Assumptions", _BOLD)]
    for assumption in summary.assumptions:
        lines += _prose(f"- {assumption}", columns, indent="  ")
    if summary.footer:
        lines += _prose(summary.footer, columns, _DIM)
    for heading, text in summary.commands.items():
        lines += [ScreenLine(""), *_prose(heading, columns, _BOLD)]
        pasted = instruction_lines(text, columns) if breaks_commands else [printable(text)]
        lines += map(ScreenLine, pasted)
    return lines


def column_widths(table: Table) -> list[int]:
    return [
        max(width_of(plain(cell)) for cell in column)
        for column in zip(table.headers, *table.rows, strict=True)
    ]


def excess_width(widths: Sequence[int], columns: int) -> int:
    """Say by how much a table with columns of these widths is too wide."""
    return sum(widths) + len(_GAP) * (len(widths) - 1) - columns


def _prose(text: str, columns: int, style: str = "", indent: str = "") -> list[ScreenLine]:
    return [ScreenLine(line, style) for line in wrapped(text, columns, indent)]


def _table_lines(table: Table, columns: int) -> Iterator[ScreenLine]:
    """Lay out a table. If it is too wide, its last column wraps, or the widest go under a row."""
    numeric, widths = table.numeric, dict(enumerate(column_widths(table)))
    last = len(widths) - 1
    room = widths[last] - excess_width(list(widths.values()), columns)
    words = (word for row in (table.headers, *table.rows) for word in row[last].split())
    is_wrapped = _LEAST_WRAPPED <= room < widths[last] and all(
        width_of(word) <= room for word in words
    )
    if is_wrapped:
        widths[last] = room
    while excess_width(list(widths.values()), columns) > 0:
        # The first column names the row, so it goes last unless it takes half of the line.
        del widths[max(widths, key=lambda n: (n > 0 or widths[n] > columns / 2, widths[n]))]

    def aligned(row: list[str]) -> str:
        cells = ((n, plain(row[n]).replace("\n", " ")) for n in widths)
        padded = (
            (str.rjust if n in numeric else str.ljust)(text, widths[n] + len(text) - width_of(text))
            for n, text in cells
        )
        return _GAP.join(padded).rstrip()

    if table.title:
        yield from _prose(table.title, columns, _BOLD)
    yield ScreenLine(aligned(table.headers), _BOLD)
    yield ScreenLine("-" * excess_width(list(widths.values()), 0), _DIM)
    for number, row in enumerate(table.rows):
        style = _GREEN if number == table.highlighted else ""
        first, *more = wrapped(row[last], room) if is_wrapped else [row[last]]
        yield ScreenLine(aligned([*row[:last], first]), style)
        yield from (ScreenLine(aligned([*[""] * last, line]), style) for line in more)
        for n, header in enumerate(table.headers):
            if n not in widths and row[n]:
                yield from _prose(f"    {header}: {row[n]}", columns, indent="      ")
    if table.caption:
        yield from _prose(table.caption, columns, _DIM)
