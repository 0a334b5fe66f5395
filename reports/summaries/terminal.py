"""A summary on the terminal."""

import io

from rich import box
from rich.console import Console
from rich.segment import Segments
from rich.table import Table as RichTable
from rich.text import Text

from hlosim.reports.summaries.summary import Summary, Table
from hlosim.reports.text import printable

_WIDEST = 1000


def print_summary(summary: Summary, to_error: bool = False) -> None:
    _print(Console(highlight=False, stderr=to_error), summary)


def printed_lines(summary: Summary, columns: int) -> list[str]:
    """Return the lines that a summary takes on a terminal of this width. Tables may be wider."""
    console = Console(file=(text := io.StringIO()), width=columns, color_system=None)
    _print(console, summary)
    return text.getvalue().splitlines()


def _print(console: Console, summary: Summary) -> None:
    console.print(_text(summary.title, "bold"))
    for line in summary.verdict:
        console.print(_text(line))
    for table in summary.tables:
        console.print()
        _print_table(console, table)
    if summary.assumptions:
        console.print(_text("\nAssumptions", "bold"))
        bullets = RichTable.grid(padding=(0, 1))
        bullets.add_column()
        bullets.add_column(overflow="fold")
        for assumption in summary.assumptions:
            bullets.add_row(_text("-"), _text(assumption))
        console.print(bullets)
    for heading, command in summary.commands.items():
        console.print(_text(f"\n{heading}", "bold"))
        console.print(_text(command), soft_wrap=True)
    if summary.footer:
        console.print(_text(summary.footer, "dim"))


def _text(text: str, style: str = "") -> Text:
    """Wrap a string as `Text`, which rich does not search for markup."""
    return Text(printable(text), style)


def _print_table(console: Console, table: Table) -> None:
    grid = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    numeric = table.numeric
    for column, header in enumerate(table.headers):
        grid.add_column(_text(header), justify="right" if column in numeric else "left")
    for number, row in enumerate(table.rows):
        grid.add_row(*map(_text, row), style="bold green" if number == table.highlighted else "")
    # Rather overflow a narrow terminal than cut a number short.
    width = _WIDEST if numeric else console.width
    lines = console.render(grid, console.options.update_width(width))
    console.print(Segments(lines), crop=False)
    if table.caption:
        console.print(_text(table.caption, "dim"))
