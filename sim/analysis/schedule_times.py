"""Works out when each instruction of a computation ran, from the spans of a timeline."""

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from hlosim.hlo.ir import Computation, Instruction, post_order
from hlosim.hlo.ops.async_forms import chain_end, is_done, is_forced_synchronous, start_of
from hlosim.hlo.ops.collectives import chain_key, wrapped_collectives
from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.sim.engine.timeline import InstructionRef, Stream, Timeline


@dataclass(frozen=True)
class ScheduleTimes:
    """The times of the first run of a computation, in picoseconds."""

    boundaries: list[int]
    """When each instruction began, and then when the last one ended."""
    arrivals: dict[Instruction, int]
    """When each transfer that it started ended, by the instruction that started it."""


def slowest_recorded(timelines: Sequence[Timeline]) -> Timeline:
    """Pick the slowest class of devices that has spans. Only a few classes record them."""
    return next(timeline for timeline in timelines if timeline.max_spans)


def waiters(computation: Computation) -> dict[Instruction, int]:
    """Map each asynchronous start to the position at which a device waits for its transfer."""
    found: dict[Instruction, int] = {}
    chains: dict[Hashable, Instruction] = {}
    for position, instruction in enumerate(computation.instructions):
        if is_done(instruction):
            if (start := start_of(instruction)) and not is_forced_synchronous(start):
                found[start] = position
        elif instruction.opcode == "fusion" and (end := chain_end(instruction)):
            for chain in map(chain_key, wrapped_collectives(instruction)):
                if end == "start":
                    chains[chain] = instruction
                elif chain in chains:
                    found[chains[chain]] = position
    return found


def times_of(computation: Computation, timeline: Timeline) -> ScheduleTimes | None:
    """Time the first run of a computation, or return None if the spans do not show all of it."""
    order, waits = computation.instructions, waiters(computation)
    callers: dict[str, list[int]] = {}
    for number, caller in enumerate(order):
        reached_from = caller.called if caller.opcode in CONTROL_FLOW else ()
        for callee in post_order(reached_from, _control_flow_callees):
            callers.setdefault(callee.name, []).append(number)
    began: int | None = None
    reached, ends, seen = 0, dict[int, int](), set[tuple[Stream, InstructionRef]]()
    for stream, ref, start, end, _, _, _ in timeline.spans:
        if stream not in ("compute", "waiting"):
            continue
        if ref.computation != computation.name:
            inside = callers.get(ref.computation, ())
            later = bisect_left(inside, reached)
            position = inside[later] if later < len(inside) else -1
        elif (stream, ref) in seen:
            break  # the next iteration
        elif stream == "waiting":
            position = waits.get(order[ref.position], ref.position)
        else:
            position = ref.position
        if position >= reached:
            began, reached = start if began is None else began, position
            ends[position] = end
            seen.add((stream, ref))
        # A wait for what another computation started has no place here, and ends nothing.
        elif began is not None and stream == "compute":
            break
    else:
        if timeline.is_truncated:
            return None
    if began is None:
        return None
    boundaries = [began]
    for position in range(len(order)):
        boundaries.append(ends.get(position, boundaries[-1]))
    return ScheduleTimes(boundaries, _arrivals(computation, boundaries, timeline))


def _control_flow_callees(computation: Computation) -> list[Computation]:
    return [callee for caller in computation.having(*CONTROL_FLOW) for callee in caller.called]


def _arrivals(
    computation: Computation, boundaries: Sequence[int], timeline: Timeline
) -> dict[Instruction, int]:
    arrivals: dict[Instruction, int] = {}
    for span in [each for each in timeline.spans if each.stream == "communication"]:
        ref = span.instruction
        if ref.computation == computation.name and span.start >= boundaries[ref.position]:
            arrivals.setdefault(computation.instructions[ref.position], span.end)
    return arrivals
