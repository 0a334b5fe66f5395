"""Breaks sentences and commands into lines of a given width."""

import re
import unicodedata
from collections.abc import Iterator

from hlosim.reports.text import printable

_QUOTED_NAME = re.compile(r"`([^`\n]*)`")
_SENTENCE_END = re.compile(r"[\w)\]`]\.$")
_WORD = re.compile(r" *[^ ]+(?:(?<=\d) (?:[mun]?s|[KMGT]iB)\b[^ ]*)?")
"""A figure stays on one line with its unit."""


def plain(text: str) -> str:
    """Make prose safe to print, and drop the backticks that mark the names in it."""
    return _QUOTED_NAME.sub(r"\1", printable(text)).expandtabs(1)


def width_of(text: str) -> int:
    """Count the columns that a terminal gives to a text."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def head_of(text: str, columns: int) -> str:
    """Give as much of a text's start as fits."""
    text = text[:columns]
    while width_of(text) > columns:
        text = text[:-1]
    return text


def wrapped(text: str, columns: int, indent: str = "") -> list[str]:
    """Break prose between words, and inside a word only if it is longer than a line."""
    lines = []
    for paragraph in plain(text).split("\n"):
        line = ""
        for word in _WORD.findall(paragraph):
            if line and width_of(line + word) > columns:
                lines.append(line)
                line, word = indent, word.lstrip()
            line += word
            while width_of(line) > columns:
                head = head_of(line, columns)
                lines.append(head.rstrip())
                line = indent + line[len(head) :]
        lines.append(line)
    return lines


def instruction_lines(text: str, columns: int) -> list[str]:
    """Break lines to paste so that they still work, and any sentences among them as prose."""
    return [
        piece
        for line in text.split("\n")
        for piece in (wrapped if _SENTENCE_END.search(line) else _continued)(line, columns)
    ]


def _continued(command: str, columns: int) -> Iterator[str]:
    """Break a command with backslashes. Single quotes are closed first, as they would keep one."""
    rest = printable(command)
    while width_of(rest) > columns:
        # Nothing is indented, since spaces would split a word that goes on in the next line.
        places = _places_to_break(head_of(rest, columns - 2))
        after_spaces = [end for end in places if rest[end - 1] == " " and end > columns / 3]
        end = max([end for end in after_spaces if rest[end] == "-"] or after_spaces or places)
        yield f"{rest[:end]}{places[end]}\\"
        rest = places[end] + rest[end:]
    yield rest


def _places_to_break(command: str) -> dict[int, str]:
    """Map each place where a command may break to the quote that must be closed there."""
    places, quote, is_escaped = {}, "", False
    for end, letter in enumerate(command, 1):
        if letter in "'\"" and not is_escaped and quote in ("", letter):
            quote = "" if quote else letter
        is_escaped = letter == "\\" and not is_escaped and quote != "'"
        if not is_escaped:
            places[end] = "'" if quote == "'" else ""
    return places
