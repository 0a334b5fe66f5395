"""Counts the arithmetic of a single operation, by its opcode or custom-call target."""

import math
from collections.abc import Callable

from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.attributes import integers
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops import custom_calls
from hlosim.hlo.ops.custom_calls import HOST_MOVES, Role, role_of
from hlosim.hlo.ops.opcodes import (
    COLLECTIVES,
    ELEMENTWISE,
    REARRANGING,
    SLICING,
    TRANSCENDENTAL,
    VIEWS,
    family,
)
from hlosim.sim.costs.bounds import possible_matmuls
from hlosim.sim.costs.fft_and_sort import sorted_length
from hlosim.sim.costs.indexing import lookups_of, wasted_bytes
from hlosim.sim.costs.library_calls import library_matmul
from hlosim.sim.costs.linear_algebra import solve_of
from hlosim.sim.costs.matmuls import matmul_of
from hlosim.sim.costs.pallas_kernels import only_streams
from hlosim.sim.costs.work import Work

FREE_OPCODES = VIEWS | COLLECTIVES | family("after-all constant parameter partition-id replica-id")
_RESIZING = family("dynamic-reshape get-dimension-size set-dimension-size")
_ONLY_MOVING = REARRANGING | SLICING | _RESIZING | {"dynamic-update-slice"}
_EQUIVALENT_OPCODES = {Role.SORT: "sort", Role.TOP_K: "topk", Role.PARTIAL_TOP_K: "topk"}
_STREAMING_ROLES = (Role.STREAMING, Role.EXPERT_EXCHANGE, Role.EXPERT_ROUTING)
_OPERATIONS_PER_ELEMENT = {
    "batch-norm-inference": 4,  # centre, divide, scale and shift
    "batch-norm-training": 7,  # those, two sums and a square
    "batch-norm-grad": 9,
}
_PHILOX_OPERATIONS, _THREEFRY_OPERATIONS = 25, 58
"""For each 32 random bits. Ten rounds of 10 operations make four words, and twenty of 5, with the
keys added five times, make two."""
_SLOTS_PER_TRANSCENDENTAL = 3
_SLOTS_PER_REDUCTION = 5
_SLOTS_PER_SHUFFLE = 10
"""These three are round numbers near a fit to the TPU compiler's estimates."""


def crosses_to_host(instruction: Instruction) -> bool:
    return role_of(instruction) in HOST_MOVES or instruction.opcode in ("infeed", "outfeed")


def arithmetic_of(instruction: Instruction) -> Work:
    opcode, shape = instruction.opcode, instruction.shape
    if opcode in ELEMENTWISE:
        add_elementwise(work := Work(), instruction, 1)
        return work
    if matmul := matmul_of(instruction) or library_matmul(instruction):
        slow = custom_calls.stated_cost(instruction, "transcendentals")
        # The rate of attention already includes its exponentials.
        slots = 0 if matmul.is_attention else _SLOTS_PER_TRANSCENDENTAL * slow
        return Work([matmul], transcendentals=slow, vector_slots=slots)
    if (kind := _EQUIVALENT_OPCODES.get(role_of(instruction), opcode)) in _VECTOR_FLOPS:
        flops, given = _VECTOR_FLOPS[kind](instruction), instruction.operands[0].shape
        padding = _slots(given) / max(given.element_count, 1)
        return Work(
            vector_flops=flops,
            vector_slots=_SLOTS_PER_REDUCTION * flops * padding,
            wasted_bytes=wasted_bytes(instruction),
            scatters=(instruction,) if opcode == "scatter" else (),
            lookups=lookups_of(instruction),
        )
    if opcode in FREE_OPCODES or opcode in _ONLY_MOVING or crosses_to_host(instruction):
        slots = _SLOTS_PER_SHUFFLE * _slots(shape) if _shuffles(instruction) else 0
        wasted, lookups = wasted_bytes(instruction), lookups_of(instruction)
        return Work(vector_slots=slots, wasted_bytes=wasted, lookups=lookups)
    if solve := solve_of(instruction):
        return Work(solves=(solve,))
    if (operations := _streamed_operations(instruction)) is not None:
        return Work(vector_flops=operations, vector_slots=operations)
    return Work(
        unknown=(attributes.custom_call_target(instruction) or opcode,),
        possible_matmuls=tuple(possible_matmuls(instruction)),
    )


def _streamed_operations(instruction: Instruction) -> float | None:
    """Count the arithmetic of what does a fixed amount for each element. Others give None."""
    opcode, role = instruction.opcode, role_of(instruction)
    if opcode in _OPERATIONS_PER_ELEMENT:
        return _OPERATIONS_PER_ELEMENT[opcode] * _input_elements(instruction)
    if opcode in ("rng", "rng-bit-generator") or role is Role.RANDOM_BITS:
        results = list(instruction.shape.leaves.values())
        bits = results[1:] if opcode == "rng-bit-generator" and results[1:] else results
        algorithm = attributes.string(instruction, "algorithm")
        is_threefry = role is Role.RANDOM_BITS or "fry" in algorithm
        words = sum(shape.data_bytes for shape in bits) / 4
        return words * (_THREEFRY_OPERATIONS if is_threefry else _PHILOX_OPERATIONS)
    is_streaming = role in _STREAMING_ROLES or only_streams(instruction)
    return 0 if is_streaming or opcode == "rng-get-and-update-state" else None


def add_elementwise(work: Work, instruction: Instruction, fraction: float) -> None:
    shape = instruction.shape
    if instruction.opcode in TRANSCENDENTAL:
        work.transcendentals += shape.element_count * fraction
        work.vector_slots += _SLOTS_PER_TRANSCENDENTAL * _slots(shape) * fraction
    elif instruction.opcode in ELEMENTWISE:
        work.vector_flops += shape.element_count * fraction
        work.vector_slots += _slots(shape) * fraction


def _slots(shape: Shape) -> float:
    return shape.element_count * shape.padded_bytes / max(shape.data_bytes, 1)


def _shuffles(instruction: Instruction) -> bool:
    """Say whether elements move between vector lanes, which costs more than a plain copy."""
    if instruction.opcode == "copy" and not instruction.shape.is_tuple:
        return instruction.shape.minor_to_major != instruction.operands[0].shape.minor_to_major
    return instruction.opcode in ("reshape", "reverse", "transpose")


def _input_elements(instruction: Instruction) -> int:
    return instruction.operands[0].shape.element_count


def _callee_flops(instruction: Instruction) -> int:
    return sum(
        each.opcode in ELEMENTWISE for callee in instruction.called for each in callee.instructions
    )


def _window_taps(instruction: Instruction) -> int:
    """A window as long as its axis is a running or a whole reduction, which takes two passes."""
    sizes = zip(attributes.window(instruction), instruction.operands[0].shape.dims, strict=True)
    return math.prod(min(w.size, 2) if w.size >= length else w.size for w, length in sizes)


def _fft_flops(fft: Instruction) -> float:
    return 5 * _input_elements(fft) * math.log2(max(math.prod(integers(fft, "fft_length")), 2))


_VECTOR_FLOPS: dict[str, Callable[[Instruction], float]] = {
    "fft": _fft_flops,
    "map": lambda i: _input_elements(i) * _callee_flops(i),
    "reduce": lambda i: _input_elements(i) * _callee_flops(i),
    "reduce-window": lambda i: i.shape.element_count * max(_window_taps(i) - 1, 0),
    "scatter": lambda i: i.operands[-1].shape.element_count * _callee_flops(i),
    "select-and-scatter": lambda i: i.operands[1].shape.element_count * _window_taps(i),
    "sort": lambda i: _input_elements(i) * math.log2(max(sorted_length(i), 2)),
    "topk": _input_elements,
}
