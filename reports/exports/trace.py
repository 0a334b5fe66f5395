"""A run as a trace that Perfetto and chrome://tracing open."""

from collections.abc import Iterator
from typing import Any

from hlosim.reports.html.run_charts import slowest_curve
from hlosim.sim.analysis.memory_curve import Level, memory_curve
from hlosim.sim.engine.timeline import Span, Timeline
from hlosim.sim.result import Result

_PICOSECONDS_PER_MICROSECOND = 1e6
_PICOSECONDS_PER_NANOSECOND = 1000
_MOST_LEVELS = 10_000


def trace_events(result: Result) -> dict[str, Any]:
    events: list[dict[str, Any]] = []
    for process, timeline in enumerate(each for each in result.timelines if each.max_spans):
        events.append(_name("process_name", process, 0, _title(timeline)))
        events += _memory_counter(
            slowest_curve(result, _MOST_LEVELS)
            if process == 0
            else memory_curve(timeline, _MOST_LEVELS),
            process,
        )
        opened: set[int] = set()
        for thread, (track, spans) in enumerate(_tracks(timeline.spans).items()):
            events.append(_name("thread_name", process, thread, track))
            events += [
                _slice(each, timeline) | {"pid": process, "tid": thread}
                for span in spans
                for each in _with_first_iteration(span, opened)
            ]
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _with_first_iteration(span: Span, opened: set[int]) -> Iterator[Span]:
    """Yield a span and, the first time that it is a loop that only computes, what nests in it."""
    yield span
    if span.stream != "compute" or not (period := span.period) or id(period) in opened:
        return
    opened.add(id(period))
    length, nominal = span.end - span.start, period.end * span.repeats
    for each in period.spans:
        start, end = (span.start + time * length // nominal for time in (each.start, each.end))
        yield from _with_first_iteration(each._replace(start=start, end=end), opened)
    rest = span.start + length // span.repeats
    yield Span("repeats", span.instruction, rest, span.end, span.repeats - 1, period)


def _slice(span: Span, timeline: Timeline) -> dict[str, Any]:
    # Perfetto rounds a start and a duration apart, which would make neighbours overlap.
    start, end = (
        min(time + -time % _PICOSECONDS_PER_NANOSECOND, timeline.end)
        for time in (span.start, span.end)
    )
    args = timeline.label_of(span.instruction)._asdict() | {
        "instruction": span.instruction.name,
        "cause": span.cause,
        "iterations": span.period and span.period.iterations * span.repeats,
    }
    return {
        "ph": "X",
        "name": span.name,
        "cat": span.stream,
        "ts": start / _PICOSECONDS_PER_MICROSECOND,
        "dur": (end - start) / _PICOSECONDS_PER_MICROSECOND,
        "args": {key: value for key, value in args.items() if value not in (None, "")},
    }


def _memory_counter(levels: list[Level], process: int) -> list[dict[str, Any]]:
    return [
        {
            "ph": "C",
            "pid": process,
            "name": "HBM",
            "ts": level.start / _PICOSECONDS_PER_MICROSECOND,
            "args": {"bytes": level.bytes},
        }
        for level in levels
    ]


def _name(what: str, process: int, thread: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": what, "pid": process, "tid": thread, "args": {"name": name}}


def _title(timeline: Timeline) -> str:
    alike = f" and {timeline.devices - 1} like it" if timeline.devices > 1 else ""
    cut = " (cut short)" if timeline.is_truncated else ""
    return f"device {timeline.first_device}{alike}{cut}"


def _tracks(spans: list[Span]) -> dict[str, list[Span]]:
    """Sort spans into tracks. Those on one must not overlap, so concurrent ones get their own."""
    tracks: dict[str, list[Span]] = {}
    for span in sorted(spans, key=lambda each: each.start):
        name, number = str(span.track), 1
        while name in tracks and tracks[name][-1].end > span.start:
            name = f"{span.track} {(number := number + 1)}"
        tracks.setdefault(name, []).append(span)
    return dict(sorted(tracks.items(), key=lambda item: (item[0] != "compute", item[0])))
