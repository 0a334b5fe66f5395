"""Recognises the files of a folder that hlosim 0.1.0 wrote, which recorded no hashes.

A file counts as unchanged if it is as old as the record, has the very form that 0.1.0 gave it, and
agrees with the other files wherever they hold the same thing.
"""

import base64
import csv
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hlosim.reports.ownership import SEAL, content_of, digest, json_object
from hlosim.reports.text import printable, value_text

_WRITTEN_TOGETHER_SECONDS = 2
_PLOTS = ("trade-off", "search", "scatter", "cost", "scaling", "memory", "bandwidth", "meshes")
_PAGE = re.compile(
    rb"<!doctype html>\n.*?script-src 'sha256-.*</script>\n</body>\n</html>", re.DOTALL
)
_PNG = re.compile(rb"\x89PNG.{,64}Software\0Matplotlib.*IEND.{4}", re.DOTALL)
_PROFILE = re.compile(rb'(?:costs \{ name: ".*" cost_us: \d+\.\d{3} \}\n)*')
_NAMELESS_GZIP = b"\x1f\x8b\x08\0\0\0\0\0"
_MARKS = (
    *("recommended", "over_budget", "best_of_cluster", "faster_but_tight", "nearest"),
    *("fewest_chips", "cheapest", "fewest_chip_hours"),
)
_DERIVED_COLUMN = re.compile(
    r"(?:step_seconds|peak|straggler)_\w+|(?:memory|flags)\..+"
    r"|[a-z-]+\.(?:count|bytes|seconds|exposed_seconds)"
)


def unchanged_files(record: Path) -> dict[str, str]:
    """Give the hash of each file that came with such a record, and that shows no change."""
    listed, folder = json_object(content_of(record)), record.parent
    if "format" not in listed or SEAL in listed:
        return {}
    is_capture = "scheduled" in listed
    found = dict(_of_capture(record, listed) if is_capture else _of_report(record, listed))
    times = {name: (folder / name).stat().st_mtime for name in found}
    # The record was written last. If it is much newer than all the rest, someone edited it.
    written = times.get(record.name, 0)
    if written - max((times[n] for n in times if n != record.name), default=written) > (
        _WRITTEN_TOGETHER_SECONDS
    ):
        return {}
    return {
        name: digest(content)
        for name, content in found.items()
        if abs(times[name] - written) <= _WRITTEN_TOGETHER_SECONDS
    }


def _of_capture(record: Path, listed: dict[str, Any]) -> Iterator[tuple[str, bytes]]:
    if (content := content_of(record)) == json.dumps(listed).encode():
        yield record.name, content
    for key in ("scheduled", "before_cse"):
        name = Path(str(listed.get(key))).name
        if (content := content_of(record.with_name(name or "-"))).startswith(_NAMELESS_GZIP):
            yield name, content


def _of_report(record: Path, listed: dict[str, Any]) -> Iterator[tuple[str, bytes]]:
    def read(name: str) -> bytes:
        return content_of(record.with_name(name))

    # Without a page, the record may be what the user saved from --json.
    if not (page := read("report.html")):
        return
    checks = {
        record.name: read(record.name) == json.dumps(listed, indent=2).encode() + b"\n",
        "report.html": bool(_PAGE.fullmatch(page)),
    }
    if "step_seconds" in listed:
        checks["trace.json"] = _is_trace(read("trace.json"))
        checks["roofline.svg"] = b'<figure id="roofline">%b</figure>' % read("roofline.svg") in page
        if listed.get("schedule") == "dumped":
            checks["profile.pbtxt"] = bool(_PROFILE.fullmatch(read("profile.pbtxt")))
    if isinstance(points := listed.get("points"), list):
        checks["points.csv"] = _is_table_of(points, read("points.csv"))
    for plot in _PLOTS:
        if (svg := read(f"{plot}.svg")) and b'base64,%b"' % base64.b64encode(svg) in page:
            checks[f"{plot}.svg"] = True
            checks[f"{plot}.png"] = bool(_PNG.fullmatch(read(f"{plot}.png")))
    yield from ((name, read(name)) for name in checks if checks[name] and read(name))


def _is_trace(content: bytes) -> bool:
    trace = json_object(content)
    return (
        list(trace) == ["traceEvents", "displayTimeUnit"]
        and json.dumps(trace).encode() == content
        and content.startswith(b'{"traceEvents": [{"ph": "M", "name": "process_name", "pid": 0, ')
    )


def _is_table_of(points: list[Any], content: bytes) -> bool:
    """Say whether a CSV file has a row for each point, and nothing that the points do not hold."""
    text = content.decode(errors="replace")
    try:
        header, *rows = csv.reader(io.StringIO(text, newline=""))
        csv.writer(again := io.StringIO(), lineterminator="\n").writerows([header, *rows])
        return again.getvalue() == text and all(
            _is_row_of(point, dict(zip(header, row, strict=True)))
            for point, row in zip(points, rows, strict=True)
        )
    except (ValueError, LookupError, TypeError, csv.Error):
        return False


def _is_row_of(point: dict[str, Any], row: dict[str, str]) -> bool:
    given = point | point["settings"]
    figures = {key for key, value in point.items() if isinstance(value, float)}
    leaves = [0, *_leaves(point)]

    def is_sound(column: str, cell: str) -> bool:
        if column in _MARKS:
            return cell in ("True", "False")
        if column in given:
            return _shows(cell, given[column])
        return bool(_DERIVED_COLUMN.fullmatch(column)) and (
            not cell or any(_shows(cell, leaf) for leaf in leaves)
        )

    return figures <= row.keys() and all(map(is_sound, row, row.values()))


def _shows(cell: str, value: Any) -> bool:
    if isinstance(value, bool):
        return cell.lower() == str(value).lower()
    if isinstance(value, int | float):
        return cell in (str(value), str(float(value)))
    return cell.removeprefix("'") == ("" if value is None else printable(value_text(value)))


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _leaves(inner)
    else:
        yield value
