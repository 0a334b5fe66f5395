"""The arithmetic and the memory traffic of an instruction, whatever chip runs it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from hlosim.hlo import attributes
from hlosim.hlo.attributes import WindowDimension, integers
from hlosim.hlo.collectives import started_result
from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.opcodes import (
    COLLECTIVES,
    ELEMENTWISE,
    REARRANGING,
    SLICING,
    TRANSCENDENTAL,
    VIEWS,
    async_parts,
    family,
)
from hlosim.hlo.shapes import HBM_SPACE, HOST_SPACE, Shape
from hlosim.sim import custom_calls

_FREE = VIEWS | COLLECTIVES | family("after-all constant parameter partition-id replica-id")
_ONLY_MOVING = (
    REARRANGING
    | SLICING
    | family("dynamic-reshape dynamic-update-slice get-dimension-size set-dimension-size")
)
_UPDATES = family("dynamic-update-slice scatter")


@dataclass
class Work:
    matmul_flops: dict[str, float] = field(default_factory=dict)
    """By the operands' element type."""
    vector_flops: float = 0
    transcendentals: float = 0
    hbm_bytes: float = 0
    host_bytes: float = 0
    unknown: tuple[str, ...] = ()
    """The opcodes and custom-call targets whose arithmetic is not known, and so not counted."""

    @property
    def flops(self) -> float:
        """As XLA counts them: without transcendentals."""
        return sum(self.matmul_flops.values()) + self.vector_flops

    def add_arithmetic(self, other: "Work", fraction: float) -> None:
        for element_type, flops in other.matmul_flops.items():
            self.matmul_flops[element_type] = (
                self.matmul_flops.get(element_type, 0) + flops * fraction
            )
        self.vector_flops += other.vector_flops * fraction
        self.transcendentals += other.transcendentals * fraction
        self.unknown += other.unknown


def work_of(instruction: Instruction) -> Work | None:
    """None for one that launches nothing. Control flow and communication are costed elsewhere."""
    stem, step = async_parts(instruction.opcode)
    if stem in _FREE or step in ("update", "done") or custom_calls.is_free(instruction):
        return None
    if step == "start":
        opcode = "fusion" if stem == "async" else stem
        instruction = replace(instruction, opcode=opcode, shape=started_result(instruction))
    if instruction.opcode == "fusion":
        work, read, written = _fused_work(instruction.callee("calls"))
    else:
        work, read = _arithmetic(instruction), _operand_fractions(instruction)
        written = _written(instruction)
    accesses = [*written, *((o.shape, f) for o, f in zip(instruction.operands, read, strict=False))]
    for shape, fraction in accesses:
        for leaf in shape.leaves.values():
            work.hbm_bytes += leaf.padded_bytes * fraction * (leaf.memory_space == HBM_SPACE)
            work.host_bytes += leaf.padded_bytes * fraction * (leaf.memory_space == HOST_SPACE)
    if instruction.opcode in ("infeed", "outfeed") or custom_calls.crosses_to_host(instruction):
        work.host_bytes = max(shape.data_bytes for shape, _ in accesses)
    return work


Accesses = list[tuple[Shape, float]]
"""Arrays, each with the fraction of it that is touched."""


def _fraction(part: Shape, whole: Shape) -> float:
    return min(part.element_count / max(whole.element_count, 1), 1)


def _operand_fractions(instruction: Instruction) -> list[float]:
    operands = instruction.operands
    fractions = [1.0] * len(operands)
    if instruction.opcode in SLICING:
        fractions[0] = _fraction(instruction.shape, operands[0].shape)
    elif instruction.opcode == "dynamic-update-slice":
        fractions[0] = 0
    elif instruction.opcode == "scatter":
        fractions[0] = _fraction(operands[-1].shape, operands[0].shape)
    return fractions


def _written(instruction: Instruction) -> Accesses:
    shape = instruction.shape
    if instruction.opcode in _UPDATES:
        update = instruction.operands[1 if instruction.opcode == "dynamic-update-slice" else -1]
        return [(shape, _fraction(update.shape, shape))]
    return [(each, 1) for each in custom_calls.without_workspace(instruction)]


def _fused_work(fused: Computation) -> tuple[Work, list[float], Accesses]:
    """Its arithmetic, how much of each parameter it reads, and what it writes."""
    work, needed = Work(), {fused.root: 1.0}
    for each in reversed(fused.instructions):
        fraction = min(needed.get(each, 0), 1)
        if each.opcode == "fusion":
            inner, read, _ = _fused_work(each.callee("calls"))
        elif each.opcode in COLLECTIVES or custom_calls.is_free(each):
            continue
        else:
            inner, read = _arithmetic(each), _operand_fractions(each)
        if each.opcode in _UPDATES and not _updates_parameter(each):
            read[0] = 1
        work.add_arithmetic(inner, fraction)
        for operand, part in zip(each.operands, read, strict=False):
            if not (
                each is fused.root and each.opcode == "tuple" and operand.opcode == "parameter"
            ):
                needed[operand] = needed.get(operand, 0) + part * _spread(each, fraction)
    read = [min(needed.get(parameter, 0), 1) for parameter in fused.parameters]
    outputs = fused.root.operands if fused.root.opcode == "tuple" else [fused.root]
    return work, read, [access for output in outputs for access in _fused_output(output)]


def _spread(instruction: Instruction, fraction: float) -> float:
    """A slice of a broadcast may need all of the small operand; elsewhere parts need parts."""
    return float(fraction > 0) if instruction.opcode in ("broadcast", "pad") else fraction


def _below_bitcasts(instruction: Instruction) -> Instruction:
    while instruction.opcode == "bitcast":
        instruction = instruction.operands[0]
    return instruction


def _updates_parameter(update: Instruction) -> bool:
    while update.opcode in _UPDATES:
        update = _below_bitcasts(update.operands[0])
    return update.opcode == "parameter"


def _fused_output(output: Instruction) -> Accesses:
    source = _below_bitcasts(output)
    is_passed_on = source is output and output.opcode == "parameter"
    if is_passed_on or source.opcode in COLLECTIVES or custom_calls.is_free(source):
        return []
    accesses: Accesses = []
    while source.opcode in _UPDATES and _updates_parameter(source):
        accesses.append((output.shape, _written(source)[0][1]))
        source = _below_bitcasts(source.operands[0])
    return accesses or [(output.shape, 1)]


def _arithmetic(instruction: Instruction) -> Work:
    opcode = instruction.opcode
    if opcode in TRANSCENDENTAL:
        return Work(transcendentals=instruction.shape.element_count)
    if opcode in ELEMENTWISE:
        return Work(vector_flops=instruction.shape.element_count)
    if opcode in _MATMUL_FLOPS:
        flops = _MATMUL_FLOPS[opcode](instruction)
        if flops is not None:
            return Work({_matmul_type(instruction): flops})
    if opcode in _VECTOR_FLOPS:
        return Work(vector_flops=_VECTOR_FLOPS[opcode](instruction))
    if opcode in _FREE | _ONLY_MOVING | {"infeed", "outfeed"} or custom_calls.crosses_to_host(
        instruction
    ):
        return Work()
    return Work(unknown=(attributes.custom_call_target(instruction) or opcode,))


def _matmul_type(instruction: Instruction) -> str:
    """The wider operand sets the rate."""
    types = [operand.shape.with_dims([1]) for operand in instruction.operands[:2]]
    arrays = [shape for shape in types if not shape.is_tuple]
    return max(arrays, key=lambda shape: shape.data_bytes).element_type if arrays else "bf16"


def _dot_flops(dot: Instruction) -> float:
    lhs = dot.operands[0].shape
    depth = math.prod(lhs.dims[d] for d in integers(dot, "lhs_contracting_dims"))
    return 2.0 * dot.shape.element_count * depth


def _convolution_flops(convolution: Instruction) -> float:
    """Only taps that land on real input count: TPU matmuls hide batch dimensions in padding."""
    shapes = (convolution.operands[0].shape, convolution.operands[1].shape, convolution.shape)
    given, kernel, result = (
        dict(zip(labels, shape.dims, strict=True))
        for labels, shape in zip(attributes.dim_labels(convolution), shapes, strict=True)
    )
    window = attributes.window(convolution)
    taps = math.prod(_real_taps(each, given[str(d)]) for d, each in enumerate(window))
    return 2.0 * result["b"] * result["f"] * kernel["i"] * taps


@lru_cache(maxsize=1024)
def _real_taps(window: WindowDimension, input_size: int) -> int:
    starts = np.arange(window.positions(input_size)) * window.stride - window.pad_low
    offsets = np.arange(window.size) * window.window_dilation
    few, many = sorted((starts, offsets), key=len)
    last = (input_size - 1) * window.base_dilation
    return sum(
        int(((places >= 0) & (places <= last) & (places % window.base_dilation == 0)).sum())
        for places in (many + each for each in few)
    )


def _inputs(instruction: Instruction) -> int:
    return instruction.operands[0].shape.element_count


def _callee_flops(instruction: Instruction) -> int:
    return sum(
        each.opcode in ELEMENTWISE for callee in instruction.called for each in callee.instructions
    )


def _window_taps(instruction: Instruction) -> int:
    """A window as long as its axis is a running or a whole reduction, which takes two passes."""
    sizes = zip(attributes.window(instruction), instruction.operands[0].shape.dims, strict=True)
    return math.prod(min(w.size, 2) if w.size >= length else w.size for w, length in sizes)


def _sort_flops(sort: Instruction) -> float:
    length = sort.operands[0].shape.dims[integers(sort, "dimensions")[0]]
    return _inputs(sort) * math.log2(max(length, 2))


def _fft_flops(fft: Instruction) -> float:
    return 5 * _inputs(fft) * math.log2(max(math.prod(integers(fft, "fft_length")), 2))


_MATMUL_FLOPS: dict[str, Callable[[Instruction], float | None]] = {
    "convolution": _convolution_flops,
    "custom-call": custom_calls.matmul_flops,
    "dot": _dot_flops,
}

_VECTOR_FLOPS: dict[str, Callable[[Instruction], float]] = {
    "fft": _fft_flops,
    "map": lambda i: _inputs(i) * _callee_flops(i),
    "reduce": lambda i: _inputs(i) * _callee_flops(i),
    "reduce-window": lambda i: i.shape.element_count * max(_window_taps(i) - 1, 0),
    "scatter": lambda i: i.operands[-1].shape.element_count * _callee_flops(i),
    "select-and-scatter": lambda i: i.operands[1].shape.element_count * _window_taps(i),
    "sort": _sort_flops,
}
