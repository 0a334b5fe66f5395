"""Finds modules in what surrounds them: a log, Markdown, a quoted string or debug output.

Lines are blanked and never removed, so that an error names the line of the user's own file.
"""

import ast
import re
import warnings

from hlosim.hlo.ir.scanner import NAME, SPACE
from hlosim.hlo.support.errors import ParseError

# The name must end the line or lead to attributes, since XLA also logs "HloModule dump enabled".
_HEADER = re.compile(r"HloModule[ \t]+[^\s,]+[ \t\r]*(?:,\s*\w+\s*=|$)", re.MULTILINE)
_SPACE = re.compile(SPACE)
_QUOTE = re.compile(
    r"""\s*(?:Out\s*\[\d+\]:\s*)?(?=\(?b?['"]\s*(?:HloModule|module|#loc\d*)\b.*\\n)"""
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_FENCED = re.compile(r"^[ \t]*(```|~~~).*\n([\s\S]*?)^[ \t]*\1", re.MULTILINE)
_END_MARK = re.compile(r"```|~~~|</pre>|</code>|^Graph Hash:|^## END_GRAPH", re.MULTILINE)
_ENTRY = re.compile(r"^([ \t]*)ENTRY\s", re.MULTILINE)
_BODY = re.compile(rf"\{{\s*(?:ROOT\s+)?%?{NAME}\s*=\s*(?:\(|\w+\[|[\w\-]+\()")
_AFTER_HEADER = re.compile(rf"\s*(?:ENTRY\s|FileNames\s*$|%?{NAME} (?:\(.*->.*)?\{{\s*$)")
# How Abseil, TensorFlow and Python's logging start a line.
_LOG_LINE = re.compile(r"[IWEF]\d{4} \d\d:|\d{4}-\d\d-\d\d[ T]\d\d:|(?:DEBUG|INFO|WARNING|ERROR):")
_MLIR_START = re.compile(
    r'^[ \t]*(?:#loc\d* = |module (?:@|attributes|\{)|func\.func |"builtin\.module")', re.MULTILINE
)
_MOST_PREFIX_WORDS = 16
_SAMPLED_LINES = 40


def module_texts(text: str) -> list[tuple[int, str]]:
    """Return each module's text, with the number of lines above it. Plain HLO is unchanged."""
    if quote := _QUOTE.match(text):
        text = _unquoted(text, quote.end())
    space = _SPACE.match(text)
    if space and _HEADER.match(text, space.end()):
        return [(0, _without_later_output(text))]
    text = _COLOUR.sub("", text)
    starts = sorted({text.rfind("\n", 0, match.start()) + 1 for match in _HEADER.finditer(text)})
    starts = [start for start in starts if not text.startswith("//", start)]
    if not starts:
        return _headless_blocks(text) or [(0, text)]
    found, above = [], text.count("\n", 0, starts[0])
    for start, end in zip(starts, [*starts[1:], len(text)], strict=True):
        module = _END_MARK.split(_without_prefixes(text[start:end]), maxsplit=1)[0]
        found.append((above, module[: _end_of_entry(module)]))
        above += text.count("\n", start, end)
    return found


def stablehlo_in(text: str) -> str | None:
    """Return the StableHLO in a text that has no HLO, without what is above it or after a fence."""
    start = _MLIR_START.search(text)
    if not start or _HEADER.search(text):
        return None
    above = "\n" * text.count("\n", 0, start.start())
    return above + _END_MARK.split(text[start.start() :], maxsplit=1)[0]


def _unquoted(text: str, start: int) -> str:
    """Return the content of a string as a notebook shows it or `json.dumps` writes it."""
    try:
        with warnings.catch_warnings(action="ignore"):  # about unknown escapes, which are kept
            value = ast.literal_eval(text[start:].strip())
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        value = None
    if not isinstance(value, str | bytes):
        line = text.count("\n", 0, start) + 1
        raise ParseError(
            f"line {line}: this quoted string was cut off or is damaged. "
            "Write the text to a file instead of copying it from the screen."
        )
    return value if isinstance(value, str) else value.decode(errors="replace")


def _headless_blocks(text: str) -> list[tuple[int, str]]:
    blocks = (match for match in _FENCED.finditer(text) if _BODY.search(match[2]))
    return [(text.count("\n", 0, match.start(2)), match[2]) for match in blocks]


def _without_later_output(text: str) -> str:
    """Drop what was printed after the module, unless it is more HLO for the parser to judge."""
    if text[-80:].rstrip().endswith("}"):
        return text
    end = _end_of_entry(text)
    return text if _BODY.search(text, end) or _HEADER.search(text, end) else text[:end]


def _end_of_entry(text: str) -> int:
    entry = _ENTRY.search(text)
    closing = entry and re.compile(rf"\n{entry[1]}\}}(?:,.*)?").search(text, entry.end())
    return closing.end() if closing else len(text)


def _without_prefixes(text: str) -> str:
    """Strip the logger's prefix from a module, and blank the lines that others logged in it."""
    header = _HEADER.search(text)
    start = header.start() if header else 0
    first, *lines = text[start:].split("\n")
    if prefix := _repeated_prefix(text[:start], lines[:_SAMPLED_LINES]):
        lines = [line[found.end() :] if (found := prefix.match(line)) else "" for line in lines]
    return "\n".join([first, *("" if _LOG_LINE.match(line) else line for line in lines)])


def _repeated_prefix(before_header: str, lines: list[str]) -> re.Pattern[str] | None:
    """Return a pattern for the words before the header that later lines repeat, numbers aside."""
    words = [
        r"\d+".join(map(re.escape, re.split(r"\d+", word)))
        for word in before_header.split()[:_MOST_PREFIX_WORDS]
    ]
    for count in range(len(words), 0, -1):
        prefix = re.compile(r"\s*" + r"\s+".join(words[:count]))
        matches = filter(None, map(prefix.match, lines))
        if any(_AFTER_HEADER.match(match.string, match.end()) for match in matches):
            return prefix
    return None
