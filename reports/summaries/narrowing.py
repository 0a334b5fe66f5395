"""Cuts a table down to the rows and columns that matter most."""

from dataclasses import replace

from hlosim.reports.summaries.cells import Cell
from hlosim.reports.summaries.summary import Table
from hlosim.reports.summaries.terminal import column_widths, excess_width
from hlosim.reports.summaries.wrapping import head_of, plain, width_of

_CLIPPED_WIDTHS = (28, 12)
"""A column is first clipped to a width that most names fit in, and only then to less."""
_WORDS_OF_A_SENTENCE = 7


def with_few_rows(table: Table, most: int) -> Table:
    """Keep the highlighted row and then the foremost, in their order, and say how many went."""
    count = len(table.rows)
    if count <= most + 1:  # a line to say that one is missing would gain nothing
        return table
    marked = [] if table.highlighted is None else [table.highlighted]
    kept = sorted(list(dict.fromkeys([*marked, *table.foremost, *range(most)]))[:most])
    return replace(
        table,
        rows=[table.rows[number] for number in kept],
        highlighted=kept.index(marked[0]) if marked else None,
        foremost=(),
        caption=f"{most} of {count:,} rows. {table.caption}",
    )


def narrowed(table: Table, columns: int) -> Table:
    """Drop empty columns, and then, until the table fits, drop minor ones and clip the widest."""
    table = _without(table, [n for n, _ in enumerate(table.headers) if _is_empty(table, n)])
    for header in table.minor:
        if header in table.headers and excess_width(column_widths(table), columns) > 0:
            table = _without(table, [table.headers.index(header)])
    for least in _CLIPPED_WIDTHS:
        widths = dict(enumerate(column_widths(table)))
        # Sentences go under their rows whole, and a figure that lost digits would mislead.
        kept = {n: width for n, width in widths.items() if not _has_sentences(table, n)}
        names = [n for n in kept if not _has_figures(table, n)]
        while names and excess_width(list(kept.values()), columns) > 0:
            if kept[widest := max(names, key=kept.__getitem__)] <= least:
                break
            kept[widest] = min(kept[widest] - 1, columns)
        headers, *rows = (
            list(map(_clipped, row, (widths | kept).values()))
            for row in (table.headers, *table.rows)
        )
        table = replace(table, headers=headers, rows=rows)
    return table


def _has_sentences(table: Table, column: int) -> bool:
    return any(len(row[column].split()) >= _WORDS_OF_A_SENTENCE for row in table.rows)


def _is_empty(table: Table, column: int) -> bool:
    return not any(row[column] for row in table.rows)


def _has_figures(table: Table, column: int) -> bool:
    cells = (row[column] for row in table.rows)
    return any(isinstance(cell, Cell) and cell.value is not None for cell in cells)


def _without(table: Table, dropped: list[int]) -> Table:
    headers, *rows = (
        [cell for n, cell in enumerate(row) if n not in dropped]
        for row in (table.headers, *table.rows)
    )
    return replace(table, headers=headers, rows=rows)


def _clipped(cell: str, width: int) -> str:
    """Drop a path's leading folders, or else the middle, since names differ most at their ends."""
    if width_of(text := plain(cell)) <= width:
        return cell
    while width_of(text) > width and "/" in text.partition(" ")[0]:
        text = text.partition("/")[2]
    if width_of(text) <= width:
        return text
    head = head_of(text, width // 2 - 1)
    return f"{head}...{head_of(text[::-1], width - width_of(head) - 3)[::-1]}"
