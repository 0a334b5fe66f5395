"""Turns a module and its profile into timings that a fit can use.

A fit predicts each kernel and collective alone, but a profile times them within a step, where they
slow each other and hide behind each other. So each timing is what the instruction takes alone,
scaled by how far the simulated step misses it.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from hlosim.hlo.analysis.trip_counts import execution_counts
from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.ops.collectives import as_collective, collectives_in
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.ops.groups import Grid, device_groups
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.units import seconds_text
from hlosim.sim.calibration.comparison import (
    CLOSE,
    Compared,
    compare,
    dominant_outlier,
    traced_trip_counts,
)
from hlosim.sim.calibration.measurement import Measurement, measure
from hlosim.sim.calibration.samples import Predictor, Sample, TimedCollective, TimedKernel, Timings
from hlosim.sim.costs.kernel_work import work_of
from hlosim.sim.costs.overrides import Overrides
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.lowering.steps import PICOSECONDS
from hlosim.sim.profiles.kernel_times import read_profile
from hlosim.sim.profiles.traced_programs import scheduled_instructions
from hlosim.sim.result import Result
from hlosim.sim.simulation import Options, cost_model, simulate

_LEAST_SCALE = 0.1
_NOTABLE_IDLE_SHARE = 0.01
_LONGEST_LAUNCH_GAP_SECONDS = 50e-6


def read_trace(module: Module, trace: Path, hardware: Hardware) -> Timings:
    """Return a timing for each instruction, weighted by its share of the step."""
    try:
        measured = measure(trace, module)
        overrides = Overrides(trip_counts=traced_trip_counts(measured, module))
        result = simulate(module, hardware, Options(overrides=overrides))
    except SettingError as reason:
        note = f"WARNING: each time is fitted as it stands, since no step can be compared: {reason}"
        return Timings(_unscaled_samples(module, trace), [note])
    compared, notes = compare(result, measured, module), list(measured.notes)
    odd = dominant_outlier(compared, measured.step_seconds)
    if (
        odd
        and sum(e.measured_seconds for e in compared if e is not odd) > CLOSE * odd.measured_seconds
    ):
        compared.remove(odd)
        notes.append(
            f"`{odd.name}` is left out, since it is far more wrong than the others. Give it with "
            f"--cost {odd.name}={odd.measured_seconds / odd.runs * 1e6:.6g}us."
        )
    instructions, grid = scheduled_instructions(module), count_devices(module).grid
    scales, samples = _scales(compared, result), list[Sample]()
    for row in (each for each in compared if scales.get(each.name)):
        if sample := _sample(instructions[row.name], grid, 1, row.measured_seconds):
            samples.append(replace(sample, seconds=1 / scales[row.name]))
    # A long step runs its matmuls at a lower rate than the hardware's own.
    in_step = cost_model(overrides.applied(module), hardware, Options(), []).cluster.hardware
    # With 1 / scale for its time, a sample's ratio is its time alone, scaled.
    targets = Predictor(hardware, samples).ratios(in_step).tolist()
    scaled = [replace(each, seconds=t) for each, t in zip(samples, targets, strict=True) if t]
    gaps = _launch_gaps(measured, result, hardware, notes)
    return Timings(_with_mean_weight_one(scaled), notes, launch_gaps=gaps)


def _launch_gaps(
    measured: Measurement, result: Result, hardware: Hardware, notes: list[str]
) -> list[float]:
    """Return the gap between kernels that makes up the idle time, if the hardware's does not."""
    excess = measured.idle_seconds - result.idle_seconds
    runs = result.timelines[0].runs.items()
    kernels = sum(each.times for (stream, _), each in runs if stream == "compute")
    if not kernels or abs(excess) <= _NOTABLE_IDLE_SHARE * measured.step_seconds:
        return []
    if (gap := hardware.chip.launch_gap + excess / kernels) <= _LONGEST_LAUNCH_GAP_SECONDS:
        return [max(gap, 0)]
    notes.append(
        f"WARNING: the device is idle for {seconds_text(measured.idle_seconds)} of each step. That "
        "is too long for launches, so it is not fitted. Look for a stall on the host."
    )
    return []


def _scales(compared: list[Compared], result: Result) -> dict[str, float]:
    """Return the factor by which each instruction must take longer, where the profile tells."""
    scales = {
        row.name: row.measured_seconds / row.predicted_seconds
        for row in compared
        if row.predicted_seconds and not row.is_wait
    }
    busy = {
        ref.name: runs.picoseconds / PICOSECONDS
        for (stream, ref), runs in result.timelines[0].runs.items()
        if stream in ("communication", "copies")
    }
    # Transfers queue, so one's wait may be another's fault, and each kind is scaled as one.
    waited: dict[str, list[Compared]] = defaultdict(list)
    for row in compared:
        if row.is_wait and busy.get(row.name):
            waited[row.kind].append(row)
    for transfers in waited.values():
        in_flight = min(sum(busy[transfer.name] for transfer in transfers), result.step_seconds)
        if sum(transfer.measured_seconds for transfer in transfers) > CLOSE * in_flight or (
            sum(transfer.predicted_seconds for transfer in transfers) > CLOSE * in_flight
        ):  # a transfer that is hidden in both says nothing of its speed
            scale = max(1 - sum(each.miss_seconds for each in transfers) / in_flight, _LEAST_SCALE)
            scales |= dict.fromkeys((transfer.name for transfer in transfers), scale)
    return scales


def _unscaled_samples(module: Module, trace: Path) -> list[Sample]:
    measured, grid = read_profile(trace, module), count_devices(module).grid
    samples = (
        _sample(instruction, grid, seconds, runs * seconds)
        for computation, runs in execution_counts(module, grid).items()
        for instruction in computation.instructions
        if (seconds := measured.get(instruction.name))
    )
    return _with_mean_weight_one(list(filter(None, samples)))


def _sample(instruction: Instruction, grid: Grid, seconds: float, weight: float) -> Sample | None:
    work, collectives = work_of(instruction), collectives_in(instruction)
    if not collectives:
        return TimedKernel(work, seconds, weight) if work and not work.unknown else None
    if not as_collective(instruction) and (len(collectives) > 1 or (work and work.flops)):
        return None  # its time is not that of one transfer
    first = collectives[0]
    groups = device_groups(first.instruction, grid).rows
    return TimedCollective(first.kind, first.size_bytes, seconds, None, groups, weight)


def _with_mean_weight_one(samples: list[Sample]) -> list[Sample]:
    total = sum(sample.weight for sample in samples)
    return [replace(e, weight=e.weight * len(samples) / total) for e in samples if e.weight]
