"""The curve of HBM in use over time, which is worked out only when a report asks for it."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby, takewhile
from typing import NamedTuple

from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.schedules.memory.liveness import Liveness
from hlosim.sim.analysis.schedule_times import waiters
from hlosim.sim.engine.timeline import InstructionRef, Span, Timeline


class Level(NamedTuple):
    """An interval, in picoseconds, during which the bytes in HBM stay the same."""

    start: int
    end: int
    bytes: int
    is_ceiling: bool = False
    """Whether it is only the maximum over iterations that were fast-forwarded or merged."""


@dataclass(frozen=True)
class Occupancy:
    """The bytes in HBM while each instruction computes, and while its transfer is waited for."""

    computing: dict[InstructionRef, int] = field(default_factory=dict)
    waiting: dict[InstructionRef, int] = field(default_factory=dict)
    loops: set[InstructionRef] = field(default_factory=set)


@dataclass
class MemoryTimeline(Timeline):
    """A timeline with the occupancy of its spans, so that a sweep drops both together."""

    occupancy: Occupancy = field(default_factory=Occupancy)


def with_memory(timelines: list[Timeline], liveness: Liveness) -> list[Timeline]:
    occupancy = _occupancy(liveness)
    return [MemoryTimeline(**vars(timeline), occupancy=occupancy) for timeline in timelines]


def memory_curve(timeline: Timeline, most_levels: int, peak: Level | None = None) -> list[Level]:
    """Turn a timeline into at most about `most_levels` levels.

    `peak` is added in case its instruction takes no time, and so has no span.
    """
    if not isinstance(timeline, MemoryTimeline):
        return []
    occupancy, levels = timeline.occupancy, list[Level]()
    for span in timeline.spans:
        if span.track not in ("compute", "waiting", "repeats"):
            continue
        start = levels[-1].end if levels else 0
        if span.stream == "repeats":
            levels.append(Level(start, span.end, _highest_repeated(levels, span), True))
            continue
        ref = span.instruction
        size = levels[-1].bytes if levels else min(occupancy.computing.values())
        if span.stream in ("waiting", "copy waits") and ref in occupancy.waiting:
            size = occupancy.waiting[ref]
        else:
            size = occupancy.computing.get(ref, size)
        is_loop = ref in occupancy.loops
        levels.append(Level(start, max(span.end, start), size, is_loop))
    if peak and levels and max(level.bytes for level in levels) < peak.bytes:
        place = bisect_left(levels, peak.start, key=lambda each: each.start)
        instant = levels[place].start if place < len(levels) else levels[-1].end
        levels.insert(place, Level(instant, instant, peak.bytes))
    return _thinned(_joined(levels), most_levels)


def _occupancy(liveness: Liveness) -> Occupancy:
    """Find the live bytes at each instruction. A shared callee gets its worst-case call site."""
    found, outside = Occupancy(), {liveness.module.entry: liveness.argument_bytes}
    for computation in reversed(liveness.computations):  # callers first
        footprint, base = liveness.footprints[computation], outside.get(computation, 0)
        born: Counter[int] = Counter()
        order = computation.instructions
        for buffer, first, _, sign in footprint.lifetimes:
            if sign > 0 and first < len(order) and order[first].opcode in CONTROL_FLOW:
                born[first] += liveness.size(buffer)
        waits = waiters(computation)
        for position, instruction in enumerate(order):
            ref = InstructionRef.at(computation, position)
            found.computing[ref] = base + footprint.live_bytes[position]
            if instruction in waits:
                found.waiting[ref] = base + footprint.live_bytes[waits[instruction]]
            if instruction.opcode == "while":
                found.loops.add(ref)
            for callee in instruction.called if instruction.opcode in CONTROL_FLOW else ():
                # A callee counts its own results.
                around = base + footprint.own_bytes[position] - born[position]
                outside[callee] = max(outside.get(callee, 0), around)
    return found


def _highest_repeated(levels: list[Level], skipped: Span) -> int:
    """Find the highest level of the period that a fast-forwarded span repeats."""
    since = skipped.start - (skipped.end - skipped.start) // skipped.repeats
    period = takewhile(lambda level: level.end > since, reversed(levels))
    return max((level.bytes for level in period), default=levels[-1].bytes if levels else 0)


def _joined(levels: list[Level]) -> list[Level]:
    runs = (list(run) for _, run in groupby(levels, lambda level: (level.bytes, level.is_ceiling)))
    return [run[0]._replace(end=run[-1].end) for run in runs]


def _thinned(levels: list[Level], most: int) -> list[Level]:
    """Merge the levels within each slice of time into their highest, so that no peak is lost."""
    if len(levels) <= most:
        return levels
    width = levels[-1].end // (most // 2) + 1
    slices = groupby(levels, lambda level: (level.start // width, level.end // width))
    runs = (list(run) for _, run in slices)
    return [
        max(run, key=lambda level: level.bytes)._replace(start=run[0].start, end=run[-1].end)
        for run in runs
    ]
