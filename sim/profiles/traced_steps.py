"""Cuts one device's kernels into the executions of their module, and keeps the whole ones."""

import operator
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import reduce
from itertools import groupby, pairwise
from typing import NamedTuple

from hlosim.hlo.analysis.trip_counts import execution_counts
from hlosim.hlo.ir import Computation, Module
from hlosim.hlo.ops.async_forms import is_async
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.sim.profiles.events import Event

TracedStep = list[Event]

_ROUNDING_SECONDS = 1e-9


class Place(NamedTuple):
    """Where an instruction stands in a step."""

    rank: int
    """Its number in the schedule, with each loop's body written out once."""
    runs: int
    computation: str
    is_async: bool
    is_conditional: bool


def places_in(module: Module) -> dict[str, Place]:
    """Give a place to each instruction that may have kernels of its own."""
    runs = execution_counts(module, count_devices(module).known_grid)
    places: dict[str, Place] = {}
    seen: set[Computation] = set()

    def visit(computation: Computation, is_conditional: bool) -> None:
        seen.add(computation)
        times = max(runs.get(computation, 1), 1)
        for instruction in computation.instructions:
            if instruction.opcode not in CONTROL_FLOW:
                places[instruction.name] = Place(
                    len(places), times, computation.name, is_async(instruction), is_conditional
                )
                continue
            for callee in (callee for callee in instruction.called if callee not in seen):
                visit(callee, is_conditional or instruction.opcode == "conditional")

    visit(module.entry, is_conditional=False)
    return places


def whole_steps(events: list[Event], places: dict[str, Place]) -> tuple[list[TracedStep], int]:
    """Return the whole steps among kernels in order of time, and the number that were cut off."""
    if all(event.run for event in events):
        by_run: dict[str, TracedStep] = defaultdict(list)
        for event in events:
            by_run[event.run].append(event)
        steps = list(by_run.values())
    else:
        cuts = sorted({0, *_beginnings(events, places), len(events)})
        steps = [events[start:end] for start, end in pairwise(cuts)]
    counts = [
        Counter(event.instruction for event in step if not places[event.instruction].is_conditional)
        for step in steps
    ]
    # Only the first and the last can be cut off, so any others show what a step must hold.
    needed = reduce(operator.and_, counts[1:-1]) if counts[2:] else reduce(operator.or_, counts)
    whole = [step for step, count in zip(steps, counts, strict=True) if count >= needed]
    return whole, len(steps) - len(whole)


def _beginnings(events: list[Event], places: dict[str, Place]) -> Iterator[int]:
    """Find where each step begins, from the first of the instructions that run least often."""
    timed = {event.instruction: places[event.instruction] for event in events}
    marker = min(
        timed,
        key=lambda n: (timed[n].is_conditional, timed[n].is_async, timed[n].runs, timed[n].rank),
    )
    place = timed[marker]
    peers = {name for name, each in timed.items() if each.is_async <= place.is_async} - {marker}
    if any(timed[name].computation == place.computation for name in peers) or (
        peers and place.runs == 1
    ):
        # An instruction may launch several kernels, so it runs again only after another has.
        in_line = (
            n for n, e in enumerate(events) if e.instruction in peers or e.instruction == marker
        )
        bursts = groupby(in_line, key=lambda n: events[n].instruction)
        launches = [next(burst) for name, burst in bursts if name == marker]
    else:
        kernel = next(event.name for event in events if event.instruction == marker)
        launches = [n for n, e in enumerate(events) if (e.instruction, e.name) == (marker, kernel)]
    for index in launches[_phase(events, launches, place.runs) :: place.runs]:
        yield _first_of_step(events, index, places)


def _phase(events: list[Event], launches: list[int], runs: int) -> int:
    """Find which iteration opens a step, if all kernels are in loops: the one after a pause."""

    def pause(phase: int) -> float:
        gaps = [
            events[n].start_seconds - events[n - 1].end_seconds for n in launches[phase::runs] if n
        ]
        return max(statistics.median_low(gaps), 0) if gaps else 0

    if len(launches) <= runs:
        return 0
    longest = max(range(runs), key=pause)
    return longest if pause(longest) > 2 * pause(0) + _ROUNDING_SECONDS else 0


def _first_of_step(events: list[Event], marker: int, places: dict[str, Place]) -> int:
    """Go back from a step's marker over the kernels that lead up to it or run beside it."""
    rank, began = places[events[marker].instruction].rank, events[marker].start_seconds

    def leads_up(event: Event) -> bool:
        place = places[event.instruction]
        is_beside = place.is_async and event.end_seconds > began + _ROUNDING_SECONDS
        return place.rank < rank or is_beside

    first = marker
    while first and leads_up(events[first - 1]):
        first -= 1
    # Steps do not overlap, so what starts beside the step before is part of that one.
    ended = events[first - 1].end_seconds - _ROUNDING_SECONDS if first else events[0].start_seconds
    return next((n for n in range(first, marker) if events[n].start_seconds >= ended), marker)
