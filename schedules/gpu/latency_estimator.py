"""The latency estimators of XLA's GPU scheduler. Times are in microseconds.

They decide the order and nothing else. They come from the compiler's own tables and formulas, so
they follow the chip that it is told of and never a user's edits of that chip's rates. The figures
are read from what jax 0.10.2 logs for an H100, and scaled by the data sheets for other chips.
"""

import math
from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from typing import Protocol

from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ops.async_forms import is_async, started_result
from hlosim.hlo.ops.collectives import Collective, collectives_in
from hlosim.hlo.ops.groups import Grid, Groups, device_groups
from hlosim.hlo.ops.opcodes import SLICING, VIEWS

LOW_COST = 1.0
"""Of a start, a done, and any edge but that between them."""

_GPUS_PER_HOST = 8
_NIC_BYTES_PER_US = 25e3
_NIC_CHUNK_BYTES = 4 * 2**20
_HOST_LINK_BYTES_PER_US = 50e3
_MATMUL_LAUNCH_US = 4


class LatencyEstimator(Protocol):
    def cost(self, instruction: Instruction) -> float:
        """Return how long it is estimated to keep the compute stream busy."""

    def latency(self, start: Instruction) -> float:
        """Return how long after this start its done is estimated to be possible."""


class ApproximateEstimator:
    """What the scheduler falls back on without its estimator."""

    def cost(self, instruction: Instruction) -> float:
        is_loop_fusion = instruction.attributes.get("kind") == "kLoop"
        return 1000 if is_loop_fusion or instruction.opcode == "custom-call" else LOW_COST

    def latency(self, start: Instruction) -> float:
        return 5000


@dataclass(frozen=True)
class ChipRates:
    memory_bytes_per_us: float
    link_bytes_per_us: float
    matmul_speedup: float
    """Over an H100."""


_HOPPER = ChipRates(3352e3, 338e3, 1)
_BLACKWELL = ChipRates(8000e3, 676e3, 2)
ESTIMATED_CHIPS = {
    "h100": _HOPPER,
    "h200": ChipRates(4800e3, 338e3, 1),
    "b200": _BLACKWELL,
    "gb200": _BLACKWELL,
    "b300": _BLACKWELL,
    "gb300": _BLACKWELL,
    None: _HOPPER,
}
"""The presets that the estimator knows. A GPU that extends no preset is taken for an H100."""


@dataclass(frozen=True)
class SpeedOfLight:
    """XLA's analytical estimator."""

    rates: ChipRates
    grid: Grid

    def cost(self, instruction: Instruction) -> float:
        if instruction.opcode in VIEWS or not (instruction.operands or instruction.callees):
            return 0
        if is_async(instruction):
            return LOW_COST
        if instruction.opcode == "custom-call":
            return 10
        if instruction.opcode in ("call", "conditional", "copy", "while"):
            return 0.01
        body = instruction.callee("calls") if instruction.opcode == "fusion" else None
        for each in body.instructions if body else [instruction]:
            if each.opcode == "dot":
                return _MATMUL_LAUNCH_US + _matmul_us(each) / self.rates.matmul_speedup
        moved = _fused_bytes(body) if body else _moved_bytes(instruction)
        return moved / self.rates.memory_bytes_per_us

    def latency(self, start: Instruction) -> float:
        if collectives := collectives_in(start):
            return sum(map(self._collective_us, collectives))
        if start.opcode == "copy-start":
            return started_result(start).data_bytes / _HOST_LINK_BYTES_PER_US
        return LOW_COST

    def _collective_us(self, collective: Collective) -> float:
        size, kind = collective.size_bytes, collective.kind
        members, local = _spread(device_groups(collective.instruction, self.grid))
        rounds = 2 if kind == "all-reduce" else 1
        if kind == "collective-permute":
            return 45 + _hop_us(size) if local < members else 12 + size / 72e3
        if local == members:
            return 40 + rounds * (members - 1) / members * size / self.rates.link_bytes_per_us
        hops = members - local if kind == "all-to-all" else rounds * (members - 1) / local
        return 45 + hops * _hop_us(size / members) + 3 * size / self.rates.memory_bytes_per_us


@lru_cache(maxsize=256)
def _spread(groups: Groups) -> tuple[int, int]:
    """Return the size of the group that spans most hosts, and its most members in one host."""
    hosts = (Counter(device // _GPUS_PER_HOST for device in row) for row in groups.rows)
    widest = max(hosts, key=len, default=Counter([0]))
    return widest.total(), max(widest.values())


def _hop_us(size_bytes: float) -> float:
    chunks = math.ceil(size_bytes / _NIC_CHUNK_BYTES)
    return 1.025 * size_bytes / _NIC_BYTES_PER_US + 6 * chunks + 31


def _matmul_us(dot: Instruction) -> float:
    """The table goes by types, and has few rows for some, which it then thinks very slow."""
    lhs = dot.operands[0].shape
    depth = math.prod(lhs.dims[d] for d in attributes.integers(dot, "lhs_contracting_dims"))
    types, result = {operand.shape.element_type for operand in dot.operands}, dot.shape.element_type
    if types & {"f32", "f64"}:
        teraflops = 72 if attributes.integers(dot, "lhs_batch_dims") else 400
    elif result == "f32":
        teraflops = 8
    elif all(each.startswith("f8") for each in types):
        teraflops = 2400
    else:
        teraflops = 98 if result == "f16" else 750
    return 2 * dot.shape.element_count * depth / (teraflops * 1e6)


def _moved_bytes(instruction: Instruction) -> int:
    if instruction.opcode == "dynamic-update-slice":
        return 2 * instruction.operands[1].shape.data_bytes
    read = [instruction] if instruction.opcode in SLICING else instruction.operands
    return sum(value.shape.data_bytes for value in (instruction, *read))


def _fused_bytes(body: Computation) -> int:
    """Count what it writes, and as much of each parameter as is read."""
    read: dict[Instruction, int] = {}
    for instruction in body.instructions:
        for number, operand in enumerate(instruction.operands):
            is_updated = instruction.opcode == "dynamic-update-slice" and not number
            if operand.opcode == "parameter" and not is_updated:
                part = instruction if instruction.opcode in SLICING and not number else operand
                read[operand] = max(read.get(operand, 0), part.shape.data_bytes)
    outputs = body.root.operands if body.root.opcode == "tuple" else [body.root]
    written = (x.operands[1] if x.opcode == "dynamic-update-slice" else x for x in outputs)
    return sum(read.values()) + sum(instruction.shape.data_bytes for instruction in written)
