"""Says where a device's compute time goes: to which kinds of work, phases, lines and kernels."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

from hlosim.hlo.analysis.source_lines import SourceLines
from hlosim.hlo.ir import Instruction, Module, attributes
from hlosim.hlo.ir.marks import PIPELINE_TICK, model_flops
from hlosim.hlo.ir.shapes import HBM_SPACE, HOST_SPACE, VMEM_SPACE
from hlosim.sim.analysis.kinds import kind_of
from hlosim.sim.analysis.phases import Phases
from hlosim.sim.costs.matmul_times import matmul_seconds
from hlosim.sim.costs.model import CostModel
from hlosim.sim.costs.roofline import roofline
from hlosim.sim.costs.work import Work
from hlosim.sim.engine.timeline import COPY_WAIT, Runs, Stream, Timeline
from hlosim.sim.hardware.schema import Chip
from hlosim.sim.lowering.steps import PICOSECONDS

MOST_SOURCES = 50
MOST_COSTLY = 30
NO_SOURCE, OTHER_SOURCES = "(no source line)", "(other lines)"
_NOT_KERNELS: dict[Stream, str] = {"idle": "idle", "copy waits": COPY_WAIT}
_NOT_SCOPES = ("checkpoint", "rematted_computation", PIPELINE_TICK)

Bound = Literal["arithmetic", "memory", "host link", "launch", "unknown"]


@dataclass(frozen=True)
class Breakdown:
    """Three splits of `compute_seconds` into seconds, each with the largest part first."""

    by_kind: dict[str, float]
    by_phase: dict[str, float]
    by_source: dict[str, float]
    """By source line or, for a generated transformer, by part of the model."""


@dataclass(frozen=True)
class CostlyInstruction:
    """A kernel, with those that are just like it, as in the layers of an unrolled model."""

    name: str
    shape: str
    kind: str
    phase: str
    instructions: int
    """How many instructions it stands for."""
    count: int
    """How often they ran in all. `seconds`, `flops` and `hbm_bytes` are sums over those runs."""
    seconds: float
    flops: float
    hbm_bytes: int
    bound: Bound
    op_name: str
    source: str


@dataclass(frozen=True)
class Peaks:
    """The two roofs of a device's roofline, as its maker states them."""

    bf16_flops_per_second: float
    hbm_bytes_per_second: float


class _KernelSignature(NamedTuple):
    """Kernels with equal signatures are listed as one."""

    kind: str
    phase: str
    source: str
    shape: str
    flops: float
    hbm_bytes: int


def compute_breakdown(
    timeline: Timeline, scheduled: Module, costs: CostModel
) -> tuple[Breakdown, list[CostlyInstruction], float]:
    """Split the compute time of a timeline that has `runs`, and list its costliest kernels.

    The third value is the FLOPs of the recomputation phase.
    """
    schedules = {each.name: each.instructions for each in scheduled.computations}
    phases, sources = Phases(scheduled), _Sources(scheduled)
    by_kind, by_phase, by_source = Counter[str](), Counter[str](), Counter[str]()
    alike: dict[_KernelSignature, list[tuple[Instruction, Runs]]] = {}
    for (stream, ref), runs in timeline.runs.items():
        if not runs.picoseconds or (stream != "compute" and stream not in _NOT_KERNELS):
            continue
        instruction = schedules[ref.computation][ref.position]
        phase, source = phases.of(instruction), sources.of(phases.part_of(instruction))
        if not (kind := _NOT_KERNELS.get(stream)):
            work = costs.cost(instruction).work or Work()
            # Given FLOPs are costed as a matmul's, whatever the instruction is.
            kind = kind_of(instruction, None if costs.overrides.costs else work)
            shape, moved = instruction.shape.text_without_layout, work.moved_bytes.get(HBM_SPACE, 0)
            signature = _KernelSignature(kind, phase, source, shape, work.flops, moved)
            alike.setdefault(signature, []).append((instruction, runs))
        by_kind[kind] += runs.picoseconds
        by_phase[phase] += runs.picoseconds
        by_source[source or NO_SOURCE] += runs.picoseconds
    ranked = sorted(alike, key=lambda each: -sum(runs.picoseconds for _, runs in alike[each]))
    return (
        Breakdown(_in_seconds(by_kind), _in_seconds(by_phase), _in_seconds(_bounded(by_source))),
        [_described(each, alike[each], phases, costs) for each in ranked[:MOST_COSTLY]],
        math.fsum(
            signature.flops * runs.times
            for signature, members in alike.items()
            if signature.phase == "recomputation"
            for _, runs in members
        ),
    )


class _Sources:
    """Names where instructions came from, and reads each distinct metadata only once."""

    def __init__(self, module: Module) -> None:
        self._read = _model_part if model_flops(module) else SourceLines(module).of
        self._known: dict[str, str] = {}

    def of(self, instruction: Instruction) -> str:
        written = instruction.attributes.get("metadata", "")
        if written not in self._known:
            self._known[written] = self._read(instruction)
        return self._known[written]


def _model_part(instruction: Instruction) -> str:
    scopes = attributes.op_name(instruction).split("/")[:-1]
    return "/".join(each for each in scopes if "(" not in each and each not in _NOT_SCOPES)


def _bounded(times: Counter[str]) -> Counter[str]:
    kept = Counter(dict(times.most_common(MOST_SOURCES)))
    return kept + Counter({OTHER_SOURCES: times.total() - kept.total()})


def _in_seconds(times: Counter[str]) -> dict[str, float]:
    return {name: picoseconds / PICOSECONDS for name, picoseconds in times.most_common()}


def _described(
    signature: _KernelSignature,
    members: list[tuple[Instruction, Runs]],
    phases: Phases,
    costs: CostModel,
) -> CostlyInstruction:
    slowest, _ = max(members, key=lambda member: member[1].picoseconds)
    count = sum(runs.times for _, runs in members)
    return CostlyInstruction(
        slowest.name,
        signature.shape,
        signature.kind,
        signature.phase,
        len(members),
        count,
        sum(runs.picoseconds for _, runs in members) / PICOSECONDS,
        count * signature.flops,
        count * signature.hbm_bytes,
        _bound_of(costs.cost(slowest).work, costs.cluster.hardware.chip),
        attributes.op_name(phases.part_of(slowest)),
        signature.source,
    )


def _bound_of(work: Work | None, chip: Chip) -> Bound:
    """Say what limits a kernel in hlosim's model, even if its time came from elsewhere."""
    if work is None or work.unknown:
        return "unknown"
    seconds, is_hbm_busiest = roofline(work, chip)
    if seconds < 2 * chip.launch:
        return "launch"
    if 2 * work.moved_bytes.get(HOST_SPACE, 0) / chip.host_bandwidth > seconds:
        return "host link"
    if is_hbm_busiest or not (work.flops or work.transcendentals):
        return "memory"
    arithmetic = max(
        sum(matmul_seconds(matmul, chip) for matmul in work.matmuls),
        work.vector_slots / (chip.vector * chip.vector_efficiency),
    )
    in_vmem = work.moved_bytes.get(VMEM_SPACE, 0)
    is_vmem_busiest = chip.vmem_bandwidth and in_vmem / chip.vmem_bandwidth > arithmetic
    return "memory" if is_vmem_busiest else "arithmetic"
