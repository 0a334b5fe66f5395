"""Reads a profile, as a JSON trace or an `xplane.pb`, and picks out each kernel once."""

import json
import math
import os
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.reading import decode_text, read_bytes, unzipped
from hlosim.hlo.support.units import DURATION
from hlosim.hlo.text.other_formats import is_binary_proto
from hlosim.hlo.text.protos import decode_xplane
from hlosim.hlo.text.xplanes import MODULE_LINE, xplane_records
from hlosim.sim.profiles.events import Event, tagged_event

HOW_TO_TRACE = (
    "Trace the very program that the module is the after_optimizations dump of, with "
    "jax.profiler.trace(DIR)."
)

OPS_LINE = "XLA Ops"
_KERNEL_LINES = ("Stream", OPS_LINE)
"""How the lines that hold kernels are named, best first. The profiler derives others from them."""
_ACCELERATOR = re.compile(r"/device:(?!CPU)|\b[GT]PU\b")


def kernel_events(path: Path) -> Iterator[Event]:
    """Yield each device's kernels in order, without the host's launches or derived copies."""
    by_process: dict[str, list[Event]] = defaultdict(list)
    for event in sorted(_events(path), key=lambda each: each.start_seconds):
        is_sound = 0 <= event.seconds <= DURATION.most and math.isfinite(event.start_seconds)
        if is_sound and not event.name.startswith("end: "):
            by_process[event.process].append(event)
    # Only on a CPU does the host run the kernels itself.
    for process in [each for each in by_process if _ACCELERATOR.search(each)] or by_process:
        events = by_process[process]
        programs = [each for each in events if each.line.startswith(MODULE_LINE)]
        lines = ([e for e in events if e.line.startswith(name)] for name in _KERNEL_LINES)
        for event in next(filter(None, lines), None) or _without_copies(events):
            yield _with_module(event, programs)


def _without_copies(events: list[Event]) -> list[Event]:
    """Keep one of the events that time the same run, where no line's name says which is derived."""
    runs = [(e.instruction, e.device, e.start_seconds, e.seconds) for e in events]
    lines = {run: event.line for run, event in zip(runs, events, strict=True)}
    return [event for run, event in zip(runs, events, strict=True) if event.line == lines[run]]


def _with_module(event: Event, programs: list[Event]) -> Event:
    """Give an untagged event the module that was running, since modules share names."""
    index = bisect_right(programs, event.start_seconds, key=lambda each: each.start_seconds)
    if event.module or not index:
        return event
    program = programs[index - 1]
    if event.start_seconds > program.end_seconds:
        return event
    # A TPU records each execution. On a GPU that line is derived, and may join several.
    run = str(index) if event.line.startswith(OPS_LINE) else event.run
    return event._replace(module=program.name.partition("(")[0], program=program.name, run=run)


def profile_file(path: Path) -> Path:
    """Give the file that is read for a profile, which may be named by its directory.

    That is in the last folder by name, since the profiler names each for its time. Within that
    folder a JSON trace comes first, since reading it does not import `protobuf`.
    """
    if not os.path.isdir(path):  # noqa: PTH112 (a long name must not raise)
        return path
    traces, xplanes = [*path.rglob("*trace.json*")], [*path.rglob("*.xplane.pb*")]
    if not traces and not xplanes:
        raise SettingError(f"{path} holds no *trace.json.gz or *.xplane.pb. {HOW_TO_TRACE}")
    return max(traces + xplanes, key=lambda each: (each.parent, each in traces, each.name))


def _events(path: Path) -> list[Event]:
    path = profile_file(path)
    data = unzipped(read_bytes(path), str(path))
    if is_binary_proto(data, path.name):
        return [tagged_event(*event) for event in xplane_records(decode_xplane(data, str(path)))]
    try:
        return list(_json_events(json.loads(decode_text(data, str(path)))))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
        raise SettingError(
            f"{path} is neither a JSON trace with `traceEvents` nor an xplane.pb. {HOW_TO_TRACE}"
        ) from None


def _json_events(content: Any) -> Iterator[Event]:
    records = content["traceEvents"] if isinstance(content, dict) else content
    processes, lines = dict[object, str](), dict[object, str]()
    for record in records:
        if record.get("name") == "process_name":
            processes[record.get("pid")] = str(_tags(record).get("name"))
        elif record.get("name") == "thread_name":
            lines[record.get("pid"), record.get("tid")] = str(_tags(record).get("name"))
    for record in records:
        if record.get("ph") == "X" and isinstance(record.get("dur"), int | float):
            pid = record.get("pid")
            yield tagged_event(
                f"{processes.get(pid, '')} {pid}",
                lines.get((pid, record.get("tid")), str(record.get("tid"))),
                str(record.get("name")),
                (float(record.get("ts", 0)) * 1e-6, record["dur"] * 1e-6),
                _tags(record),
            )


def _tags(record: dict[str, Any]) -> dict[str, Any]:
    return record["args"] if isinstance(record.get("args"), dict) else {}
