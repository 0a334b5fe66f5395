"""What commands print, and what the docs show of it. There, a line of `...` stands for any lines."""

import re
from difflib import SequenceMatcher
from itertools import groupby

from hlosim.reports.summaries.wrapping import width_of

GAP = "..."


def assert_on_one_screen(text):
    lines = text.splitlines()
    assert len(lines) < 40, text
    assert [line for line in lines if width_of(line) > 100 or line != line.rstrip()] == []
    assert re.findall(r"`|\de\+\d|-0(?:\.0+)?%", text) == []


def is_shown(shown, printed):
    """Whether these are exactly the printed lines, but for the gaps."""
    pattern = "".join(r"(?:.*\n)*?" if line == GAP else re.escape(f"{line}\n") for line in shown)
    return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in printed)))


def refreshed(shown, printed):
    """Take the same excerpts from new output. Each is found by its first and its last line."""
    if is_shown(shown, printed):
        return shown
    excerpts = [list(lines) for is_gap, lines in groupby(shown, GAP.__eq__) if not is_gap]
    lines, end = [], 0
    for excerpt in excerpts:
        if end == len(printed):
            break
        is_top = excerpt is excerpts[0] and shown[0] != GAP
        is_bottom = excerpt is excerpts[-1] and shown[-1] != GAP
        start = 0 if is_top else most_like(excerpt[0], printed, end, end)
        lines += [GAP] * (start > end)
        last = most_like(excerpt[-1], printed, start, start + len(excerpt) - 1)
        end = len(printed) if is_bottom else last + 1
        while end < len(printed) and printed[end].startswith("  "):  # the rest of a sentence
            end += 1
        lines += printed[start:end]
    return lines + [GAP] * (end < len(printed))


def most_like(line, printed, start, expected):
    """Find the line with the most similar words, and of equals the nearest to where it was."""

    def words(text):
        return re.sub(r"\d[\d,.]*", "0", text).split()

    def likeness(number):
        ratio = SequenceMatcher(None, words(line), words(printed[number])).ratio()
        return ratio, -abs(number - expected)

    return max(range(start, len(printed)), key=likeness)
