"""What a schedule needs of each memory, and what is in HBM at the peak."""

from dataclasses import dataclass
from typing import Literal

from hlosim.hlo import attributes
from hlosim.hlo.analysis.source_lines import SourceLines
from hlosim.hlo.collectives import as_collective, wrapped_collectives
from hlosim.hlo.ir import Module
from hlosim.hlo.opcodes import CONTROL_FLOW
from hlosim.hlo.shapes import HOST_SPACE, VMEM_SPACE
from hlosim.schedules.buffers import Buffer
from hlosim.schedules.liveness import Liveness

Kind = Literal["argument", "result", "gathered", "loop state", "temporary"]
MOST_BUFFERS = 30


@dataclass(frozen=True)
class LiveBuffer:
    name: str
    shape: str
    kind: Kind
    bytes: int
    padding_bytes: int
    until: str
    """Its last reader, or empty if it outlives its computation."""
    op_name: str
    source: str


@dataclass(frozen=True)
class Memory:
    peak_bytes_by_space: dict[str, int]
    peak_at: str
    peak_bytes_by_kind: dict[str, int]
    peak_buffers: list[LiveBuffer]
    """The largest."""


def memory_of(liveness: Liveness) -> Memory:
    module, spaces = liveness.module, {"hbm": liveness.peak_bytes}
    buffers = [
        b for each in liveness.buffers.values() for made in each.allocated.values() for b in made
    ]
    used = {buffer.shape.memory_space for buffer in buffers}
    for name, space in (("vmem", VMEM_SPACE), ("host", HOST_SPACE)):
        spaces[name] = Liveness(module, space, liveness).peak_bytes if space in used else 0
    at, live = _live_at_peak(liveness)
    kinds: dict[str, int] = {}
    for buffer, (kind, _) in live.items():
        kinds[kind] = kinds.get(kind, 0) + buffer.size_bytes
    largest = sorted(live, key=lambda buffer: -buffer.size_bytes)[:MOST_BUFFERS]
    lines = SourceLines(module)
    described = [_described(b, *live[b], lines) for b in largest if b.size_bytes]
    return Memory(spaces, at, {kind: size for kind, size in kinds.items() if size}, described)


def _live_at_peak(liveness: Liveness) -> tuple[str, dict[Buffer, tuple[Kind, str]]]:
    """Follows the peak down into the loop or call in which it lies."""
    module: Module = liveness.module
    live: dict[Buffer, tuple[Kind, str]] = dict.fromkeys(liveness.arguments, ("argument", ""))
    computation, outer = module.entry, dict[Buffer, Buffer]()
    while True:
        footprint, order = liveness.footprints[computation], computation.instructions
        buffers, position = (
            liveness.buffers[computation],
            footprint.live_bytes.index(footprint.peak_bytes),
        )
        at, results = order[position], set(buffers.results.values())
        descends = (
            at.opcode in CONTROL_FLOW and footprint.peak_bytes > footprint.own_bytes[position]
        )
        for buffer, first, last, sign in footprint.lifetimes:
            if not first <= position <= last or (descends and buffer.owner is at):
                continue
            if sign < 0:
                live.pop(outer.get(buffer, buffer), None)
            elif buffer in results and computation is module.entry:
                live[buffer] = ("result", "")
            else:
                is_state = at.opcode == "while" and buffer in buffers.read[at]
                kind: Kind = (
                    "gathered"
                    if _is_gathered(buffer)
                    else "loop state"
                    if is_state
                    else "temporary"
                )
                live[buffer] = (kind, order[last].name if last < len(order) else "")
        if not descends:
            return at.name, live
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


def _described(buffer: Buffer, kind: Kind, until: str, lines: SourceLines) -> LiveBuffer:
    owner, shape = buffer.owner, buffer.shape
    return LiveBuffer(
        owner.name,
        shape.text_without_layout,
        kind,
        shape.padded_bytes,
        shape.padded_bytes - shape.data_bytes,
        until,
        attributes.metadata(owner).get("op_name", ""),
        lines.of(owner),
    )
