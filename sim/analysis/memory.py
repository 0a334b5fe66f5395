"""Works out what a schedule needs of each memory, and what is in HBM at the peak."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hlosim.hlo.analysis.source_lines import SourceLines
from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.shapes import HOST_SPACE, VMEM_SPACE
from hlosim.hlo.ops.async_forms import async_parts, chain_end
from hlosim.hlo.ops.collectives import as_collective, wrapped_collectives
from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.schedules.memory.buffers import Buffer
from hlosim.schedules.memory.liveness import Liveness
from hlosim.sim.analysis.padding import PaddedArrays, padded_arrays
from hlosim.sim.analysis.schedule_times import ScheduleTimes, slowest_recorded, times_of
from hlosim.sim.engine.timeline import Timeline
from hlosim.sim.lowering.steps import PICOSECONDS

BufferKind = Literal["argument", "result", "gathered", "loop state", "temporary"]
MOST_BUFFERS = 30


@dataclass(frozen=True)
class LiveBuffer:
    """A buffer that is in HBM at the peak."""

    name: str
    shape: str
    kind: BufferKind
    bytes: int
    padding_bytes: int
    until: str
    """The name of its last reader, which is empty if it outlives its computation."""
    op_name: str
    source: str
    live_seconds: float | None = None
    """The time from its allocation until it is freed, or None if no spans show that."""


@dataclass(frozen=True)
class IdleGather:
    """Gathered weights that have arrived, and that nothing reads at the peak."""

    name: str
    bytes: int
    idle_seconds: float
    """The time from their arrival, or their last use before the peak, to their next use."""
    next_use: str = ""
    source: str = ""


@dataclass(frozen=True)
class Memory:
    """The peak of each memory, and what HBM holds at its peak."""

    peak_bytes_by_space: dict[str, int]
    peak_at: str
    peak_bytes_by_kind: dict[str, int]
    peak_buffers: list[LiveBuffer]
    """The largest of the buffers that are live at the peak."""
    peak_seconds: float | None = None
    """When the peak is first reached, if the timeline shows that."""
    idle_gathers: list[IdleGather] = field(default_factory=list)
    """The largest of the gathers that are idle at the peak."""
    idle_gather_bytes: int = 0
    """The bytes of all idle gathers, listed or not."""
    padded: list[PaddedArrays] = field(default_factory=list)
    """The shapes that waste most on tile padding at the peak."""
    padding_bytes: int = 0
    """The tile padding of all buffers at the peak."""


class _PeakFrame(NamedTuple):
    """One level of the call stack at the moment of peak memory."""

    computation: Computation
    position: int
    times: ScheduleTimes | None


class _Live(NamedTuple):
    """A buffer's kind, and its live range as positions in its computation."""

    kind: BufferKind
    frame: _PeakFrame
    first: int
    last: int


def memory_of(liveness: Liveness, timelines: list[Timeline]) -> Memory:
    timeline = slowest_recorded(timelines)
    module, spaces = liveness.module, {"hbm": liveness.peak_bytes}
    allocated = (made for inside in liveness.buffers.values() for made in inside.allocated.values())
    used = {buffer.shape.memory_space for made in allocated for buffer in made}
    for name, space in (("vmem", VMEM_SPACE), ("host", HOST_SPACE)):
        spaces[name] = Liveness(module, space, liveness).peak_bytes if space in used else 0
    frames, live = _live_at_peak(liveness, timeline)
    kinds: dict[str, int] = {}
    for buffer, each in live.items():
        kinds[each.kind] = kinds.get(each.kind, 0) + buffer.size_bytes
    largest = sorted(live, key=lambda buffer: -buffer.size_bytes)[:MOST_BUFFERS]
    lines = SourceLines(module)
    idle, innermost = _idle_gathers(liveness, live, lines), frames[-1]
    return Memory(
        spaces,
        innermost.computation.instructions[innermost.position].name,
        {kind: size for kind, size in kinds.items() if size},
        [_described(b, live[b], timeline, lines) for b in largest if b.size_bytes],
        _peak_seconds(frames),
        idle[:MOST_BUFFERS],
        sum(gather.bytes for gather in idle),
        padded_arrays(live, lines),
        sum(max(each.size_bytes - each.shape.data_bytes, 0) for each in live),
    )


def _live_at_peak(
    liveness: Liveness, timeline: Timeline
) -> tuple[list[_PeakFrame], dict[Buffer, _Live]]:
    """Return the call stack at the peak, and the buffers that are live there."""
    module: Module = liveness.module
    frames, live = list[_PeakFrame](), dict[Buffer, _Live]()
    computation, outer = module.entry, dict[Buffer, Buffer]()
    while True:
        footprint, order = liveness.footprints[computation], computation.instructions
        buffers = liveness.buffers[computation]
        position = footprint.live_bytes.index(footprint.peak_bytes)
        at, results = order[position], set(buffers.results.values())
        frames.append(frame := _PeakFrame(computation, position, times_of(computation, timeline)))
        if computation is module.entry:
            live = dict.fromkeys(liveness.arguments, _Live("argument", frame, 0, len(order)))
        descends = (
            at.opcode in CONTROL_FLOW and footprint.peak_bytes > footprint.own_bytes[position]
        )
        for buffer, first, last, sign in footprint.lifetimes:
            belongs_to_callee = descends and buffer.owner is at and first == position
            if not first <= position <= last or belongs_to_callee:
                continue
            if sign < 0:
                live.pop(outer.get(buffer, buffer), None)
            elif buffer in results and computation is module.entry:
                live[buffer] = _Live("result", frame, first, len(order))
            else:
                is_state = at.opcode == "while" and buffer in buffers.read[at]
                kind: BufferKind = "loop state" if is_state else "temporary"
                live[buffer] = _Live(
                    "gathered" if _is_gathered(buffer) else kind, frame, first, last
                )
        if not descends:
            return frames, live
        computation = liveness.fullest_callee(at)
        if at.opcode == "while":
            inside = liveness.buffers[computation].values[computation.parameters[0]]
            outer = {inside[i]: outer.get(b, b) for i, b in buffers.values[at].items()}


def _is_gathered(buffer: Buffer) -> bool:
    collectives = [as_collective(buffer.owner), *wrapped_collectives(buffer.owner)]
    return any(
        each and each.kind == "all-gather" and each.output.data_bytes >= buffer.shape.data_bytes
        for each in collectives
    )


def _peak_seconds(frames: list[_PeakFrame]) -> float | None:
    """Find when the peak is first reached.

    A loop that was simulated as one kernel has no times inside, so its start stands in.
    """
    for computation, position, times in reversed(frames):
        if times:
            boundaries = times.boundaries
            is_timed = boundaries[position + 1] > boundaries[position]
            is_innermost = computation is frames[-1].computation
            return boundaries[position] / PICOSECONDS if is_timed or is_innermost else None
    return None


def _idle_gathers(
    liveness: Liveness, live: dict[Buffer, _Live], lines: SourceLines
) -> list[IdleGather]:
    gathered = {buffer: each for buffer, each in live.items() if each.kind == "gathered"}
    uses: dict[Buffer, list[int]] = {buffer: [] for buffer in gathered}
    for computation in {each.frame.computation for each in gathered.values()}:
        read = liveness.buffers[computation].read
        for position, reader in enumerate(computation.instructions):
            for buffer in read[reader]:
                if buffer in uses and not _only_finishes(reader):
                    uses[buffer].append(position)
    # A combined gather has many buffers. It is listed once, with the soonest use of any.
    by_gather: dict[Instruction, list[tuple[int, str, int]]] = {}
    for buffer, each in gathered.items():
        if buffer.size_bytes and (gap := _idle_gap(buffer, each, uses[buffer])):
            by_gather.setdefault(buffer.owner, []).append((*gap, buffer.size_bytes))
    found = []
    for gather, gaps in by_gather.items():
        (shortest, next_use, _), size = min(gaps), sum(size for *_, size in gaps)
        seconds = shortest / PICOSECONDS
        found.append(IdleGather(gather.name, size, seconds, next_use, lines.of_collective(gather)))
    return sorted(found, key=lambda each: (-each.bytes, -each.idle_seconds))


def _only_finishes(reader: Instruction) -> bool:
    return async_parts(reader.opcode)[1] in ("update", "done") or (
        reader.opcode == "fusion" and chain_end(reader) == "done"
    )


def _idle_gap(buffer: Buffer, live: _Live, uses: list[int]) -> tuple[int, str] | None:
    """Find how long a buffer lies unused around the peak, and the reader that ends that."""
    computation, peak, times = live.frame
    if not times or peak in uses or buffer.owner not in times.arrivals:
        return None
    boundaries, order = times.boundaries, computation.instructions
    since = max([times.arrivals[buffer.owner], *(boundaries[u + 1] for u in uses if u < peak)])
    following = min((use for use in uses if use > peak), default=min(live.last, len(order)))
    if since > boundaries[peak + 1] or boundaries[following] <= since:
        return None
    return boundaries[following] - since, _name_at(computation, following)


def _name_at(computation: Computation, position: int) -> str:
    order = computation.instructions
    return order[position].name if position < len(order) else ""


def _live_seconds(live: _Live, timeline: Timeline) -> float | None:
    if live.kind == "argument":
        return timeline.end / PICOSECONDS
    if not live.frame.times:
        return None
    boundaries = live.frame.times.boundaries
    return (
        boundaries[min(live.last + 1, len(boundaries) - 1)] - boundaries[live.first]
    ) / PICOSECONDS


def _described(buffer: Buffer, live: _Live, timeline: Timeline, lines: SourceLines) -> LiveBuffer:
    owner, shape = buffer.owner, buffer.shape
    return LiveBuffer(
        owner.name,
        shape.text_without_layout,
        live.kind,
        shape.padded_bytes,
        shape.padded_bytes - shape.data_bytes,
        _name_at(live.frame.computation, live.last),
        attributes.op_name(owner),
        lines.of(owner),
        _live_seconds(live, timeline),
    )
