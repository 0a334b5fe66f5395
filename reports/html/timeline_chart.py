"""The timeline of one or two runs, as data for `timeline.js` to draw at any zoom."""

import base64
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from hlosim.hlo.support.units import bytes_text
from hlosim.reports.html.run_charts import picoseconds_text
from hlosim.reports.text import printable
from hlosim.sim.analysis.schedule_times import slowest_recorded
from hlosim.sim.engine.labels import HOST_COPY
from hlosim.sim.engine.timeline import COPY_WAIT, InstructionRef, Period, Span, Timeline
from hlosim.sim.result import Result

_LANES = {
    "loops": "Loops",
    "compute": "Compute",
    "communication": "Transfers",
    "waiting": "Exposed",
    "copies": "Copies",
    "copy-waits": "Copy waits",
}
_MOST_LOOPS = 3
_NOTABLE_LOOP_SHARE = 0.05


@dataclass(frozen=True)
class View:
    """A set of lanes, which shows a whole step or one period of a loop."""

    title: str
    period: int
    """The place of its spans in the packed data."""
    length: int
    lanes: dict[str, str]
    is_loop: bool


@dataclass(frozen=True)
class TimelineChart:
    """The whole chart. The views of one figure share a time scale, and zoom together."""

    figures: list[list[View]]
    packed: str
    caption: str


def timeline_chart(results: dict[str, Result]) -> TimelineChart | None:
    """Chart results side by side, each under its name. A single result's name is empty."""
    packer, columns = _Packer(), []
    for name, result in results.items():
        if result.timelines and slowest_recorded(result.timelines).spans:
            columns.append(list(_views(f"{name}. " if name else "", result, packer)))
    if not columns:
        return None
    figures = [list(filter(None, row)) for row in zip_longest(*columns)]
    caption = "Exposed is where the device waits for a transfer."
    if any("loops" in view.lanes for view in figures[0]):
        caption += " Paler bars repeat an earlier iteration."
    return TimelineChart(figures, packer.packed(), caption)


def _views(prefix: str, result: Result, packer: "_Packer") -> Iterator[View]:
    timeline = slowest_recorded(result.timelines)

    def view(title: str, period: Period, length: int, is_loop: bool) -> View:
        number = packer.add(period, timeline)
        lanes = {lane: label for lane, label in _LANES.items() if lane in packer.lanes[number]}
        return View(prefix + title, number, length, lanes, is_loop)

    duration = picoseconds_text(timeline.end)
    title = f"The whole step, {duration}, on device {timeline.first_device}, the slowest"
    if timeline.end < result.timelines[0].end:
        title += " of those that were recorded"
    if timeline.is_truncated:
        title += ". There were too many events to record them all"
    yield view(title, Period(timeline.spans, 0, timeline.end, 1, 1), timeline.end, False)
    for span, period in _main_loops(timeline):
        length = (span.end - span.start) // span.repeats
        shown = "One" if period.iterations == 1 else period.iterations
        title = f"{shown} of the {period.loop_iterations:,} iterations of {span.instruction.name}"
        if source := timeline.label_of(span.instruction).source:
            title += f" ({source})"
        yield view(f"{title}: {picoseconds_text(length)}", period, length, True)


def _main_loops(timeline: Timeline) -> list[tuple[Span, Period]]:
    """Find the loops whose repeats take the most time, in the order in which they first appear."""
    times: Counter[InstructionRef] = Counter()
    longest: dict[InstructionRef, tuple[Span, Period]] = {}

    def visit(spans: Sequence[Span], runs: int) -> None:
        for span in spans:
            if span.period:
                times[span.instruction] += runs * (span.end - span.start)
                known, _ = longest.setdefault(span.instruction, (span, span.period))
                if span.end - span.start > known.end - known.start:
                    longest[span.instruction] = span, span.period
                visit(span.period.spans, runs * span.repeats)

    visit(timeline.spans, 1)
    least = _NOTABLE_LOOP_SHARE * timeline.end
    main = {ref for ref, time in times.most_common(_MOST_LOOPS) if time >= least}
    return [loop for ref, loop in longest.items() if ref in main]


class _Packer:
    """Collects periods and the texts of their spans, each once however often it repeats.

    A span is packed as its start in its period, its length and its text's number. A loop also has
    its period's number, its repeats, and how many of those are not copies of an earlier iteration.
    """

    def __init__(self) -> None:
        self.lanes: list[set[str]] = []
        """The lanes that each period needs, with those of the loops in it."""
        self._periods: list[dict[str, object]] = []
        self._numbers: dict[int, tuple[int, Period]] = {}
        """By the period's id. It is kept too, so that its id is not used again."""
        self._texts: dict[str, int] = {}

    def add(self, period: Period, timeline: Timeline) -> int:
        if id(period) not in self._numbers:
            rows: dict[str, list[list[int]]] = {}
            nested: set[str] = set()
            for span in period.spans:
                text = self._texts.setdefault(_text(span, timeline), len(self._texts))
                row = [span.start - period.start, span.end - span.start, text]
                if span.period:
                    inner = self.add(span.period, timeline)
                    row += [inner, span.repeats, int(span.stream == "compute")]
                    nested |= self.lanes[inner]
                lane = "loops" if span.period else span.stream.replace(" ", "-")
                rows.setdefault(lane, []).append(row)
            self._numbers[id(period)] = len(self._periods), period
            self._periods.append({"length": period.end - period.start, "lanes": rows})
            self.lanes.append(nested | set(rows))
        return self._numbers[id(period)][0]

    def packed(self) -> str:
        content = {"periods": self._periods, "texts": list(map(printable, self._texts))}
        text = json.dumps(content, separators=(",", ":"))
        return base64.b64encode(zlib.compress(text.encode())).decode()


def _text(span: Span, timeline: Timeline) -> str:
    """Write what hovering over a span shows. Its first line also labels the bar."""
    label, name = timeline.label_of(span.instruction), span.instruction.name
    if period := span.period:
        count = f"{span.repeats * period.iterations:,}"
        if span.stream == "repeats":
            count += f" of its {period.loop_iterations:,}"
        lines = [f"{name}: {count} iterations"]
    else:
        if span.stream == "copy waits":
            name = f"{'wait for a host copy' if label.kind == HOST_COPY else COPY_WAIT}: {name}"
        lines = [name, f"{label.kind} {label.shape}", f"Size: {bytes_text(label.bytes)}"]
    facts = {"Cause": span.cause, "Source": label.source, "op_name": label.op_name}
    return "\n".join(lines + [f"{key}: {value}" for key, value in facts.items() if value])
