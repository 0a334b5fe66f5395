"""A table's figures: the text that is shown, and the value that the page sorts by."""

from typing import Self

from hlosim.hlo.support.units import bytes_text, seconds_text


class Cell(str):
    """The text of a figure, with its value in the base unit. Words are plain strings."""

    value: float | None

    def __new__(cls, text: str, value: float | None = None) -> Self:
        cell = super().__new__(cls, text)
        cell.value = value
        return cell


def seconds_cell(seconds: float) -> Cell:
    return Cell(seconds_text(seconds), seconds)


def bytes_cell(size: float) -> Cell:
    return Cell(bytes_text(size), size)


def count_cell(count: float) -> Cell:
    return Cell(f"{count:,.0f}", count)


def share_cell(share: float, spec: str = ".1%") -> Cell:
    """Show a share. One that rounds to nothing has no minus sign."""
    return Cell(format(share, spec.replace(".", "z.")), share)
