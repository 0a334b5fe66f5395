"""A cursor over HLO text, and the patterns of its smallest parts.

The patterns take whole values at a time, because a token-by-token lexer in Python is several
times too slow for dumps of many megabytes.
"""

import re

from hlosim.hlo.support.errors import ParseError

COMMENT = r"//[^\n]*|/\*[\s\S]*?\*/"
SPACE = rf"(?>\s*(?:(?:{COMMENT})\s*)*)"
NAME = r"(?>[A-Za-z_][\w.\-]*)"
STRING = r'"(?>[^"\\]*(?:\\[\s\S][^"\\]*)*)"'

MAX_NESTING = 200
MAX_RECURSIVE_NESTING = 100
"""The limit for tuples, calls and inline instructions, whose levels each take stack frames."""


def _bracketed(depth: int) -> str:
    """Return a pattern for anything in brackets, up to `depth` deep."""
    inner = f"|{_bracketed(depth - 1)}" if depth > 1 else ""
    return rf'[(\[{{](?>(?:(?>[^()\[\]{{}}"/]+)|{STRING}|{COMMENT}|/{inner})*)[)\]}}]'


BRACKETED = _bracketed(6)

_SPACE = re.compile(SPACE)
_COMMENT = re.compile(COMMENT)
_BRACKETED = re.compile(BRACKETED)
_BRACKET_OR_SKIPPED = re.compile(rf'[()\[\]{{}}]|{STRING}|{COMMENT}|"')
_VALUE_RUN = re.compile(rf'(?>(?:(?>[^\s,()\[\]{{}}"/]+)|{STRING}|{BRACKETED})*)')


def without_comments(text: str) -> str:
    """Remove the comments from text that holds no strings."""
    return _COMMENT.sub("", text) if "/" in text else text


class Scanner:
    """A position in a text, which moves on as patterns are taken."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = 0
        self.inside = ""
        """The computation being read, to say where a cut-off file ends."""
        self._counted_to = 0
        self._line = 1

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.position)
        if found:
            self.position = found.end()
        return found

    def expect(self, pattern: re.Pattern[str], expected: str) -> re.Match[str]:
        found = self.take(pattern)
        if not found:
            raise self.unexpected(expected)
        return found

    def peek(self) -> str:
        """Skip space and comments, and give the next character; "" at the end."""
        self.take(_SPACE)
        return self.text[self.position : self.position + 1]

    def take_symbol(self, symbol: str) -> bool:
        found = self.peek() == symbol
        self.position += found
        return found

    def expect_symbol(self, symbol: str) -> None:
        if not self.take_symbol(symbol):
            raise self.unexpected(f"`{symbol}`")

    def bracketed(self) -> str:
        """Take the text from the opening bracket under the cursor to the one that closes it."""
        if found := self.take(_BRACKETED):
            return found[0]
        start, depth = self.position, 0
        for part in _BRACKET_OR_SKIPPED.finditer(self.text, start):
            if part[0] == '"':
                break
            depth += (part[0] in "([{") - (part[0] in ")]}")
            if depth > MAX_NESTING:
                raise self.error(f"brackets nest more than {MAX_NESTING} deep.")
            if depth == 0:
                self.position = part.end()
                return self.text[start : self.position]
        raise self.error(
            f"this `{self.text[start]}` is never closed. If the file was cut off, copy it again."
        )

    def value(self) -> str:
        """Take an attribute's value: words, strings and brackets with no space between them."""
        start = self.position
        self.take(_VALUE_RUN)
        while self.text.startswith(("(", "[", "{"), self.position):
            self.bracketed()
            self.take(_VALUE_RUN)
        if self.position == start:
            raise self.unexpected("a value")
        return self.text[start : self.position]

    def line(self, position: int) -> int:
        if position < self._counted_to:
            return self.text.count("\n", 0, position) + 1
        self._line += self.text.count("\n", self._counted_to, position)
        self._counted_to = position
        return self._line

    def error(self, complaint: str, position: int | None = None) -> ParseError:
        position = self.position if position is None else position
        if self.inside and "}" not in self.text[self.text.find("\n", position) :]:
            last_line = self.line(len(self.text.rstrip()))
            if self.line(position) >= last_line and not self.text.rstrip().endswith("}"):
                return self._cut_off()
        return ParseError(f"line {self.line(position)}: {complaint}")

    def unexpected(self, expected: str) -> ParseError:
        if not self.peek():
            if self.inside:
                return self._cut_off()
            return self.error(f"expected {expected}, but the text ends.", len(self.text.rstrip()))
        found = self.text[self.position : self.position + 40].splitlines()[0]
        return self.error(f"expected {expected}, but found `{found}`.")

    def _cut_off(self) -> ParseError:
        return ParseError(
            f"line {self.line(len(self.text.rstrip()))}: the file ends inside the computation "
            f"`{self.inside}`, so it was cut off. Copy or dump the whole module again."
        )
