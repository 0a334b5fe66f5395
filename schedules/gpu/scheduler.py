"""The order that XLA's GPU compiler would choose."""

import json

from hlosim.hlo.editing.inlining import remove_barriers
from hlosim.hlo.ir import Computation, Instruction, Module, Names, attributes
from hlosim.hlo.ops.async_forms import async_parts, is_async, is_done, start_of
from hlosim.hlo.ops.opcodes import (
    COLLECTIVES,
    CONTROL_FLOW,
    ROOTED_COLLECTIVES,
    family,
    sequenced_computations,
)
from hlosim.hlo.passes.dce import remove_dead_from
from hlosim.schedules.gpu.flags import LATENCY_HIDING, SchedulerFlags
from hlosim.schedules.gpu.latency_estimator import (
    ESTIMATED_CHIPS,
    ApproximateEstimator,
    LatencyEstimator,
    SpeedOfLight,
)
from hlosim.schedules.gpu.latency_hiding import MemoryPressure, hide_latency
from hlosim.schedules.memory.liveness import Liveness
from hlosim.schedules.ordering.base import make_collectives_async
from hlosim.schedules.ordering.xla_memory_order import order_for_memory
from hlosim.schedules.target import Target

_BEYOND_THE_ESTIMATOR = ROOTED_COLLECTIVES | family("ragged-all-to-all recv send")
_COLLECTIVE_STARTS = frozenset(f"{kind}-start" for kind in COLLECTIVES)
_NO_WORK = family("bitcast constant get-tuple-element parameter tuple")
_SCHEDULERS_SHARE = 0.8
"""Of the device's memory."""
_NO_LATENCY_HIDING = (
    "XLA's latency-hiding scheduler is off for this chip, module and flags, so transfers overlap "
    f"only by chance. The flag {LATENCY_HIDING}=true turns it on."
)
_OVER_THE_LIMIT = (
    "The step needs more than the memory limit of XLA's scheduler, which then gives up overlap to "
    "save memory. The compiler would also recompute values, and the estimate does not."
)


def order(module: Module, target: Target) -> None:
    """Schedule a module whose kernels are made, in place."""
    settings, names = SchedulerFlags.of(target.flags), Names.of(module)
    computations = sequenced_computations(module)
    for computation in computations:
        make_collectives_async(computation, names, settings.asynchronous)
    order_for_memory(liveness := Liveness(module))
    overlapping = [c for c in computations if any(map(is_async, c.instructions))]
    if overlapping and (estimator := _estimator(module, target, settings)):
        _hide_latency(liveness, overlapping, estimator, target, settings)
    elif overlapping:
        module.notes.append(_NO_LATENCY_HIDING)
    for computation in computations:
        remove_barriers(computation)
        _mark_synchronous(computation)
    remove_dead_from(module, computations)


def _estimator(module: Module, target: Target, settings: SchedulerFlags) -> LatencyEstimator | None:
    """Return the latency-hiding scheduler's estimator, or None if that scheduler would not run."""
    if settings.hides_latency is False:
        return None
    opcodes = {instruction.opcode for instruction in module.instructions()}
    if (
        settings.allows_estimator
        and target.preset in ESTIMATED_CHIPS
        and _BEYOND_THE_ESTIMATOR.isdisjoint(async_parts(opcode)[0] for opcode in opcodes)
    ):
        return SpeedOfLight(ESTIMATED_CHIPS[target.preset], target.grid.one_slice)
    return ApproximateEstimator() if settings.hides_latency else None


def _hide_latency(
    liveness: Liveness,
    computations: list[Computation],
    estimator: LatencyEstimator,
    target: Target,
    settings: SchedulerFlags,
) -> None:
    limit = room_bytes(liveness, target.memory_bytes, settings)
    state_bytes, communicating = _state_bytes(liveness), _communicating(liveness.computations)
    for computation in computations:
        uncounted = set(liveness.homes[computation])
        memory = MemoryPressure(
            liveness.buffers[computation], uncounted, limit, state_bytes[computation]
        )
        hide_latency(memory, estimator, settings.overlap_limit, communicating)
    liveness.update_all()
    if liveness.peak_bytes - liveness.argument_bytes > limit:
        liveness.module.notes.append(_OVER_THE_LIMIT)


def room_bytes(liveness: Liveness, memory_bytes: int, settings: SchedulerFlags) -> float:
    """Return what the compiler lets temporaries take."""
    entry = liveness.module.entry
    outputs = set(liveness.buffers[entry].results.values())
    outputs.difference_update(liveness.homes[entry], liveness.arguments)
    fixed_bytes = liveness.argument_bytes + sum(map(liveness.size, outputs))
    return max(_SCHEDULERS_SHARE * memory_bytes - fixed_bytes, 0) * settings.memory_percent / 100


def _state_bytes(liveness: Liveness) -> dict[Computation, int]:
    """Return the bytes that each computation is handed, apart from the module's arguments."""
    handed = {liveness.module.entry: 0}
    for computation in reversed(liveness.computations):
        for instruction in computation.having(*CONTROL_FLOW):
            read = liveness.buffers[computation].read[instruction]
            made = sum(b.size_bytes for b in read if b.owner.opcode != "parameter")
            handed |= dict.fromkeys(instruction.called, handed[computation] + made)
    return handed


def _communicating(computations: list[Computation]) -> set[Computation]:
    """Return those that hold the start of a collective, themselves or in a callee."""
    found: set[Computation] = set()
    for computation in computations:
        if computation.having(*_COLLECTIVE_STARTS) or not found.isdisjoint(computation.called):
            found.add(computation)
    return found


def _mark_synchronous(computation: Computation) -> None:
    """Mark each collective with no work between its start and its done, as the compiler does."""
    idle: set[Instruction] = set()
    for instruction in computation.instructions:
        if instruction.opcode in _COLLECTIVE_STARTS:
            idle.add(instruction)
        elif is_done(instruction) and (start := start_of(instruction)) and start in idle:
            config = attributes.backend_config(start) | {
                "collective_backend_config": {"is_sync": True}
            }
            start.attributes["backend_config"] = json.dumps(config, separators=(",", ":"))
        elif instruction.opcode not in _NO_WORK and not is_async(instruction):
            idle.clear()
