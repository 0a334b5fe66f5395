"""When the instructions of a schedule ran, read back from the spans of a timeline."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hlosim.hlo.collectives import (
    chain_mark,
    is_forced_synchronous,
    start_of,
    wrapped_collectives,
)
from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.opcodes import CONTROL_FLOW
from hlosim.sim.engine.timeline import Timeline

_COPY_WAIT = "wait for a copy"


@dataclass(frozen=True)
class Times:
    """Of the first run of a computation, in picoseconds."""

    edges: list[int]
    """When each instruction began, and then when the last one ended."""
    arrivals: dict[str, int]
    """When each transfer that it started ended, by the name of its start."""


def slowest_recorded(timelines: Sequence[Timeline]) -> Timeline:
    """Only a few classes of devices record their spans, and the very slowest may not."""
    return next(each for each in timelines if each.max_spans)


def waiters(computation: Computation) -> dict[str, int]:
    """A wait is named after its transfer's start. This is where the device really stands."""
    found: dict[str, int] = {}
    chains: dict[str | None, str] = {}
    for position, each in enumerate(computation.instructions):
        if each.opcode.endswith("-done"):
            if (start := start_of(each)) and not is_forced_synchronous(start):
                found[start.name] = position
        elif each.opcode == "fusion" and (mark := chain_mark(each)):
            for collective in wrapped_collectives(each):
                channel = collective.instruction.attributes.get("channel_id")
                if mark == "AsyncCollectiveStart":
                    chains[channel] = each.name
                elif mark == "AsyncCollectiveDone" and channel in chains:
                    found[chains[channel]] = position
    return found


def times_of(computation: Computation, timeline: Timeline) -> Times | None:
    """None if the timeline does not show a whole run of it."""
    order, waits = computation.instructions, waiters(computation)
    own = {each.name: position for position, each in enumerate(order)}
    callers: dict[str, list[int]] = {}
    for number, caller in enumerate(order):
        for name in _names_inside(caller) if caller.opcode in CONTROL_FLOW else ():
            callers.setdefault(name, []).append(number)
    began: int | None = None
    reached, ends, seen = 0, dict[int, int](), set[tuple[str, str]]()
    for stream, name, start, end in timeline.spans:
        if stream not in ("compute", "waiting"):
            continue
        position = waits.get(name, own.get(name)) if stream == "waiting" else own.get(name)
        if position is None:
            position = next((each for each in callers.get(name, ()) if each >= reached), -1)
        elif (stream, name) in seen:
            break  # the next iteration
        if position >= reached:
            began, reached = start if began is None else began, position
            ends[position] = end
            seen.add((stream, name))
        # A wait has no place if it is for a copy, or for what another computation started.
        elif began is not None and stream == "compute" and name != _COPY_WAIT:
            break
    else:
        if timeline.is_truncated:
            return None
    if began is None:
        return None
    edges = [began]
    for position in range(len(order)):
        edges.append(ends.get(position, edges[-1]))
    return Times(edges, _arrivals(own, edges, timeline))


def _names_inside(caller: Instruction) -> Iterator[str]:
    pending: list[Computation] = list(caller.called)
    visited = set(pending)
    while pending:
        for each in pending.pop().instructions:
            yield each.name
            if each.opcode in CONTROL_FLOW:
                pending += [callee for callee in each.called if callee not in visited]
                visited.update(each.called)


def _arrivals(own: dict[str, int], edges: Sequence[int], timeline: Timeline) -> dict[str, int]:
    arrivals: dict[str, int] = {}
    for stream, name, start, end in timeline.spans:
        if stream == "communication" and name in own and start >= edges[own[name]]:
            arrivals.setdefault(name, end)
    return arrivals
