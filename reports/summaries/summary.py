"""What a report says, as plain text and tables. The terminal and the HTML page both show this."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from hlosim.hlo.support.units import bytes_text, seconds_text
from hlosim.reports.summaries.cells import Cell
from hlosim.sim.result import Result


class Detail(str):
    """A sentence, or the heading of a command, that only `--full` and the page show."""


@dataclass(frozen=True)
class Table:
    """A table of text that the terminal and the page can both show."""

    headers: list[str]
    rows: list[list[str]]
    """Figures are `Cell`s."""
    highlighted: int | None = None
    caption: str = ""
    section: str = "Details"
    """The heading under which the page shows it."""
    scenarios: Sequence[dict[str, dict[str, Any]]] = ()
    """For each row, the scenarios that the page offers to copy, by their headings."""
    foremost: Sequence[int] = ()
    """The rows to keep if not all fit the screen, in order. The first rows come next."""
    minor: Sequence[str] = ()
    """The columns to drop if not all fit the screen, in order."""
    title: str = ""
    """For a table whose first header does not say what it is."""

    @property
    def numeric(self) -> set[int]:
        """The columns that hold figures, which are aligned on the right."""
        return {n for row in self.rows for n, cell in enumerate(row) if isinstance(cell, Cell)}

    @property
    def naming_column(self) -> int:
        """The first column that is more than a mark, which the page keeps in view."""
        columns = zip(self.headers, *self.rows, strict=False)
        return next((n for n, cells in enumerate(columns) if max(map(len, cells)) > 2), 0)

    def only(self, *headers: str) -> "Table":
        """Select columns by their headers, in this order."""
        columns = list(map(self.headers.index, headers))
        rows = [[row[column] for column in columns] for row in self.rows]
        return replace(self, headers=list(headers), rows=rows)


@dataclass(frozen=True)
class Summary:
    """A report as plain text: a title, its findings, tables and assumptions."""

    title: str
    verdict: list[str]
    tables: list[Table]
    assumptions: Sequence[str] = ()
    commands: dict[str, str] = field(default_factory=dict)
    """Lines to paste into a shell, by their headings. They come last."""
    footer: str = ""
    """A line for the terminal, which says where the rest is."""
    fits_80_by_24: bool = False
    """Whether it gives up more, so that it fits a terminal of that size."""


def amounts(sizes: dict[str, int]) -> str:
    ranked = sorted(sizes, key=lambda name: -sizes[name])
    return ", ".join(f"{name} {bytes_text(sizes[name])}" for name in ranked) or "nothing"


def step_cell(result: Result) -> Cell:
    """Give the step time, marked if it is only a lower bound."""
    prefix = "at least " if result.is_lower_bound else ""
    return Cell(prefix + seconds_text(result.step_seconds), result.step_seconds)


def lower_bound_lines(results: Iterable[Result]) -> list[str]:
    """Warn that a comparison is unsure if any of its step times is only a lower bound."""
    worst = {r.uncosted[0].name: r.uncosted[0] for r in results if r.is_lower_bound}
    if not worst:
        return []
    first, *others = worst.values()
    names = and_more(f"`{first.name}`", len(others))
    return [
        f'A time marked "at least" is a lower bound, since {names} could not be costed. '
        "Gains, rates and costs that follow from it can be far off. "
        f"Override with {first.override}."
    ]


def memory_verdict(result: Result) -> str:
    usable = bytes_text(result.usable_memory_bytes)
    outcome = {
        "fits": "it fits",
        "tight": f"tight, as the allocator may need more above {usable}",
        "does not fit": "it does not fit",
    }
    peak, capacity = bytes_text(result.peak_memory_bytes), bytes_text(result.memory_capacity_bytes)
    if result.is_short_of_host_memory:
        host = host_shortfall(result.host_bytes, result.host_memory_capacity_bytes or 0)
        joint = "and" if result.peak_memory_bytes > result.memory_capacity_bytes else "but"
        return f"{peak} of {capacity}, {joint} {host}: it does not fit"
    least = result.peak_memory_bytes_range[0]
    if result.fit == "does not fit" and least <= result.memory_capacity_bytes:
        doubt = f"unless the peak is too high (known errors allow {bytes_text(least)})"
        return f"{peak} of {capacity}: it does not fit, {doubt}"
    return f"{peak} of {capacity}: {outcome[result.fit]}"


def host_shortfall(needed_bytes: int, capacity_bytes: int) -> str:
    needed, capacity = bytes_text(needed_bytes), bytes_text(capacity_bytes)
    return f"host memory is short, at {needed} of {capacity} for each device"


def and_more(first: str, others: int) -> str:
    """Name the first of several things, and count the others if there are any."""
    return f"{first} and {others:,} more" if others else first


def finished_by(result: Result) -> str:
    """Say who chose the kernels and their order, as every report does in its first lines."""
    version = f" of {result.compiler_version}" if result.compiler_version else ""
    who = f"compiler: {result.compiler}{version}"
    is_its_order = result.schedule in ("dumped", "compiler")
    return who if is_its_order else f"{who}, {result.schedule} schedule"
