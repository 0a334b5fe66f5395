"""Measures the pipeline bubble: the time in which a generated stage computes on dummy data."""

from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.marks import PIPELINE_TICK, bubble_share
from hlosim.hlo.ops.async_forms import wrapped_instructions
from hlosim.sim.engine.timeline import Timeline
from hlosim.sim.lowering.steps import PICOSECONDS


def bubble_seconds(timeline: Timeline, scheduled: Module) -> float:
    """Scale the pipeline's kernel time by its share of dummy ticks, which cost as real ones do."""
    if not (share := bubble_share(scheduled)):
        return 0.0
    ran = {ref.computation for _, ref in timeline.runs}
    in_tick = {each.name: _in_tick(each) for each in scheduled.computations if each.name in ran}
    ticks = sum(
        runs.picoseconds
        for (stream, ref), runs in timeline.runs.items()
        if stream in ("compute", "copy waits") and in_tick[ref.computation][ref.position]
    )
    return share * ticks / PICOSECONDS


def _in_tick(computation: Computation) -> list[bool]:
    """Flag the instructions of a pipeline tick. One with no op_name is like the one before it."""
    found, is_inside = [], False
    for instruction in computation.instructions:
        if name := _op_name(instruction):
            is_inside = f"/{PIPELINE_TICK}/" in name
        found.append(is_inside)
    return found


def _op_name(instruction: Instruction) -> str:
    if own := attributes.op_name(instruction):
        return own
    parts = reversed(wrapped_instructions(instruction))
    return next(filter(None, map(attributes.op_name, parts)), "")
