"""Widens the step's range for kernels whose cost model is rough or missing.

A rough model may be too fast or too slow. A kernel with no model is charged for its bytes alone.
"""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from hlosim.hlo.ir import Instruction, Module, attributes
from hlosim.hlo.ops.custom_calls import Role, role_of
from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.units import seconds_text
from hlosim.sim.analysis.data_dependence import modelled_kernels
from hlosim.sim.costs.indexing import element_seconds
from hlosim.sim.costs.linear_algebra import peak_seconds, solve_seconds
from hlosim.sim.costs.matmul_times import matmul_seconds, peak_rate
from hlosim.sim.costs.model import CostModel
from hlosim.sim.costs.own_transfers import own_transfer
from hlosim.sim.costs.work import Work
from hlosim.sim.engine.timeline import Timeline
from hlosim.sim.hardware.schema import Chip
from hlosim.sim.lowering.steps import PICOSECONDS

_ROUGH_FACTOR = 3
"""A model that rests on one timing or none may be this many times too fast or too slow."""
_UNTUNED_STREAMING, _UNTUNED_MATMUL = 4, 2
"""How many times as long as XLA's own a kernel from elsewhere may take for the same work."""
_NOTABLE_SHARE = 0.05


@dataclass(frozen=True)
class Uncosted:
    """Kernels whose work is not known, and which one `--cost` would settle."""

    name: str
    """A custom-call's target, an opcode, or the name of one kernel."""
    count: int
    """How often they ran in all. Both times are sums over those runs."""
    seconds: float
    """What they were charged."""
    most_seconds: float
    """An upper estimate of their time, from their shapes."""
    is_bounded: bool
    """False if shapes say nothing of their time, as for a call to Python."""
    override: str


@dataclass
class CostUncertainty:
    less_seconds: float = 0
    more_seconds: float = 0
    """How much shorter and how much longer the step could be."""
    uncosted: list[Uncosted] = field(default_factory=list)
    is_lower_bound: bool = False
    has_grouped_matmuls: bool = False
    least_seconds: float = 0
    """The time of the matrix arithmetic at the chip's peak, which no step can beat."""
    assumptions: list[str] = field(default_factory=list)


class _RoughPart(NamedTuple):
    what: str
    less_seconds: float
    more_seconds: float


def cost_uncertainty(timeline: Timeline, scheduled: Module, costs: CostModel) -> CostUncertainty:
    chip = costs.cluster.hardware.chip
    uncosted: dict[str, Uncosted] = {}
    rough: dict[str, list[tuple[_RoughPart, int, Instruction]]] = {}
    is_grouped, least = False, 0.0
    for kernel, runs, seconds, work in modelled_kernels(timeline, scheduled, costs):
        is_grouped |= any(matmul.group_rows is not None for matmul in work.matmuls)
        least += runs * min(_at_peak(work, chip), seconds)
        parts = list(_rough_parts(work, chip))
        most = _most_seconds(work, seconds, chip) if work.unknown else seconds
        transfer = own_transfer(kernel, costs.cluster, costs.grid)
        if transfer and transfer.traffic and transfer.worst_seconds:
            counted = costs.cluster.seconds(transfer.traffic, transfer.size_bytes)
            extra = max(transfer.worst_seconds - max(counted, seconds), 0)
            parts.append(_RoughPart("expert parallelism", 0, extra))
        elif transfer:
            most += transfer.worst_seconds
        if most > seconds or work.unknown:
            _add_uncosted(uncosted, kernel, runs, seconds, most, work)
        for part in parts:
            rough.setdefault(part.what, []).append((part, runs, kernel))

    notable = _NOTABLE_SHARE * timeline.end / PICOSECONDS
    ranked = sorted(uncosted.values(), key=lambda x: (x.is_bounded, x.seconds - x.most_seconds))
    unknown_seconds = sum(kernels.most_seconds - kernels.seconds for kernels in ranked)
    is_lower_bound = unknown_seconds > notable or not all(x.is_bounded for x in ranked)
    uncertainty = CostUncertainty(0, unknown_seconds, ranked, is_lower_bound, is_grouped, least)
    for what, found in rough.items():
        less = sum(runs * part.less_seconds for part, runs, _ in found)
        more = sum(runs * part.more_seconds for part, runs, _ in found)
        uncertainty.less_seconds += less
        uncertainty.more_seconds += more
        if more > notable:
            *_, worst = max(found, key=lambda entry: entry[0].more_seconds * entry[1])
            uncertainty.assumptions.append(
                Assumption(
                    "rough cost",
                    f"The time of {what} is rough, and could be {seconds_text(more)} more, which "
                    "the range allows for.",
                    override=f"{_override(worst.loaded_name)}, or a profile",
                )
            )
    return uncertainty


def _at_peak(work: Work, chip: Chip) -> float:
    matmuls = sum(matmul.flops / peak_rate(matmul, chip) for matmul in work.matmuls)
    return matmuls + sum(peak_seconds(solve, chip) for solve in work.solves)


def _rough_parts(work: Work, chip: Chip) -> Iterator[_RoughPart]:
    for solve in work.solves:
        seconds = solve_seconds(solve, chip)
        least = max(seconds / _ROUGH_FACTOR, peak_seconds(solve, chip))
        yield _RoughPart("dense linear algebra", seconds - least, seconds * (_ROUGH_FACTOR - 1))
    if seconds := element_seconds(work.lookups, chip):
        what = "scatters and gathers of single elements"
        yield _RoughPart(what, seconds - seconds / _ROUGH_FACTOR, seconds * (_ROUGH_FACTOR - 1))
    for matmul in work.matmuls:
        if matmul.worst_slowdown > 1:
            extra = matmul_seconds(matmul, chip) * (matmul.worst_slowdown - 1)
            yield _RoughPart("Pallas attention", 0, extra)
        if chip.pallas and matmul.groups and matmul.groups.is_compilers:
            extra = matmul_seconds(matmul, chip) * (_ROUGH_FACTOR - 1)
            yield _RoughPart("XLA's own ragged dots, costed as tuned Pallas kernels,", 0, extra)


def _most_seconds(work: Work, seconds: float, chip: Chip) -> float:
    arithmetic = sum(matmul_seconds(matmul, chip) for matmul in work.possible_matmuls)
    streaming = seconds + work.possible_bytes / (chip.memory_bandwidth * chip.memory_efficiency)
    return max(_UNTUNED_STREAMING * streaming, streaming + _UNTUNED_MATMUL * arithmetic)


def _add_uncosted(
    found: dict[str, Uncosted],
    kernel: Instruction,
    runs: int,
    seconds: float,
    most_seconds: float,
    work: Work,
) -> None:
    name, role = attributes.custom_call_target(kernel) or kernel.opcode, role_of(kernel)
    # All Pallas kernels share a target, and `--cost` does not reach inside a fusion.
    if role in (Role.PALLAS, Role.GPU_PALLAS) or name not in work.unknown:
        name = kernel.loaded_name
    known = found.get(name) or Uncosted(name, 0, 0, 0, role is not Role.CALLBACK, _override(name))
    found[name] = replace(
        known,
        count=known.count + runs,
        seconds=known.seconds + runs * seconds,
        most_seconds=known.most_seconds + runs * most_seconds,
    )


def _override(name: str) -> str:
    return f"--cost {shlex.quote(f'{name}=TIME')}"
