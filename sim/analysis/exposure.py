"""Finds the collectives that a device waited for longest, and why it had to."""

from collections import Counter
from dataclasses import dataclass
from typing import get_args

from hlosim.hlo.analysis.source_lines import SourceLines
from hlosim.hlo.ir import Instruction, Module, attributes
from hlosim.hlo.ops.collectives import metadata_source
from hlosim.sim.engine.causes import Cause
from hlosim.sim.engine.timeline import InstructionRef, Timeline
from hlosim.sim.lowering.steps import PICOSECONDS

MOST_EXPOSED = 20
_CAUSES: tuple[Cause, ...] = get_args(Cause)


@dataclass(frozen=True)
class ExposedCollective:
    """An instruction that was waited for. Its figures are sums over its `count` runs."""

    name: str
    kind: str
    bytes: int
    count: int
    seconds: float
    exposed_seconds: float
    cause: Cause
    """The cause that explains most of the wait."""
    seconds_by_cause: dict[Cause, float]
    op_name: str
    source: str


def exposed_collectives(timeline: Timeline, module: Module) -> list[ExposedCollective]:
    waits: Counter[tuple[InstructionRef, str]] = Counter()
    for (ref, kind, measure), amount in timeline.by_instruction.items():
        if measure in _CAUSES:
            waits[ref, kind] += amount
    ranked = sorted(waits, key=lambda each: (-waits[each], each))[:MOST_EXPOSED]
    lines = SourceLines(module)
    return [
        _described(timeline, ref, kind, ref.instruction_in(module), lines) for ref, kind in ranked
    ]


def exposed_seconds_by_cause(timeline: Timeline) -> dict[Cause, float]:
    """Split the waits for all collectives by their cause, the largest first."""
    waits: Counter[Cause] = Counter()
    for (_, _, measure), amount in timeline.by_instruction.items():
        if measure in _CAUSES:
            waits[measure] += amount
    return _in_seconds(waits)


def _in_seconds(waits: Counter[Cause]) -> dict[Cause, float]:
    return {cause: time / PICOSECONDS for cause, time in waits.most_common() if time}


def _described(
    timeline: Timeline, ref: InstructionRef, kind: str, start: Instruction, lines: SourceLines
) -> ExposedCollective:
    amounts = timeline.by_instruction
    waits = Counter({cause: amounts.get((ref, kind, cause), 0) for cause in _CAUSES})
    return ExposedCollective(
        ref.name,
        kind,
        amounts[ref, kind, "bytes"],
        amounts[ref, kind, "count"],
        amounts[ref, kind, "busy"] / PICOSECONDS,
        waits.total() / PICOSECONDS,
        waits.most_common(1)[0][0],
        _in_seconds(waits),
        attributes.op_name(metadata_source(start)),
        lines.of_collective(start),
    )
