"""Works out a whole kernel's work: the arithmetic of all that it fuses, and the bytes it moves."""

import math
from collections import defaultdict

from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.trip_counts import uniform_trip_count
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ir.marks import prefetched_bytes
from hlosim.hlo.ir.shapes import HBM_SPACE, HOST_SPACE, VMEM_SPACE, Shape
from hlosim.hlo.ops import custom_calls
from hlosim.hlo.ops.async_forms import follows_start, is_start, stem_of, synchronous_twin
from hlosim.hlo.ops.custom_calls import Role, role_of
from hlosim.hlo.ops.opcodes import COLLECTIVES, ELEMENTWISE, MATMULS, SLICING, VIEWS, family
from hlosim.hlo.support.assumptions import Assumption
from hlosim.schedules.steps.quantised_matmuls import dequantising
from hlosim.sim.costs.arithmetic import (
    FREE_OPCODES,
    add_elementwise,
    arithmetic_of,
    crosses_to_host,
)
from hlosim.sim.costs.fft_and_sort import passes_of
from hlosim.sim.costs.kernel_kinds import access_pattern_of, below_bitcasts, updates_parameter
from hlosim.sim.costs.pallas_kernels import cache_bytes
from hlosim.sim.costs.work import Work

_PLAIN = ELEMENTWISE | family("bitcast broadcast reshape")
"""In a fusion these read all of their operands, and the last three only change how that is done."""
_UPDATES = family("dynamic-update-slice scatter")


def work_of(instruction: Instruction) -> Work | None:
    """Return the work of its kernel, or None if it launches none.

    Control flow and communication are costed elsewhere.
    """
    is_free = stem_of(instruction) in FREE_OPCODES or custom_calls.is_free(instruction)
    if is_free or follows_start(instruction):
        return None
    if is_start(instruction):
        instruction = synchronous_twin(instruction)
    if body := _body_of(instruction):
        work, read, written = _fused_work(body)
    else:
        work, read = _operation_work(instruction), _operand_fractions(instruction)
        written = _written(instruction)
    # A start may leave its operands for an update to bind.
    inputs = instruction.operands or (body.parameters if body else [])
    reads = list(zip(inputs, read, strict=False))
    if not work.matmuls:  # a matmul goes through its two sides in different orders
        reads = _merge_repeated_reads(reads)
    accesses = [*written, *((each.shape, fraction) for each, fraction in reads)]
    for shape, fraction in accesses:
        for leaf in shape.leaves.values():
            work.moved_bytes[leaf.memory_space] += round(leaf.padded_bytes * fraction)
    work.passes = passes_of(body.root if body else instruction)
    if work.passes.extra_bytes:
        work.moved_bytes[_memory_space_of(instruction.shape)] += work.passes.extra_bytes
    if not work.matmuls:
        work.access = access_pattern_of(instruction, body, _largest(written))
    if unread := sum(matmul.unread_bytes for matmul in work.matmuls):
        work.moved_bytes[HBM_SPACE] = max(work.moved_bytes[HBM_SPACE] - unread, 0)
    if work.unknown and (cached := min(cache_bytes(instruction), work.moved_bytes[HBM_SPACE])):
        work.moved_bytes[HBM_SPACE] -= cached
        work.possible_bytes = cached
    if stated := custom_calls.stated_cost(instruction, "bytes_accessed"):
        work.moved_bytes[HBM_SPACE] = round(stated)
    if work.matmuls and (early := min(prefetched_bytes(instruction), work.moved_bytes[HBM_SPACE])):
        work.moved_bytes[HBM_SPACE] -= early
        work.moved_bytes[VMEM_SPACE] += early
    if crosses_to_host(instruction):
        work.moved_bytes[HOST_SPACE] = max(shape.data_bytes for shape, _ in accesses)
    work.is_scalar = instruction.opcode != "custom-call" and all(
        not shape.is_tuple and round(shape.element_count * fraction) <= 1
        for shape, fraction in accesses
    )
    return None if _stays_on_host(accesses) else work


def _body_of(instruction: Instruction) -> Computation | None:
    """Return the computation that says all that it does, if there is one."""
    if instruction.opcode in ("call", "fusion"):
        return instruction.callee("to_apply" if instruction.opcode == "call" else "calls")
    if instruction.opcode != "custom-call" or role_of(instruction) is not Role.UNKNOWN:
        return None
    is_async = "async_execution_thread" in instruction.attributes
    for callee in instruction.called[:1]:  # unless it is only a comparator or the like
        if is_async or callee.root.shape.has_dims_of(instruction.shape):
            return callee
    return None


def _memory_space_of(shape: Shape) -> int:
    return next(iter(shape.leaves.values())).memory_space


def _largest(accesses: "Accesses") -> int:
    """Return the most elements that are touched in any one array."""
    counts = (x.element_count * part for shape, part in accesses for x in shape.leaves.values())
    return round(max(counts, default=0))


def _stays_on_host(accesses: "Accesses") -> bool:
    """Offloaded data is copied straight to its place, so placing it there costs nothing more."""
    spaces = {
        leaf.memory_space for shape, _ in accesses for leaf in shape.leaves.values() if leaf.rank
    }
    return spaces == {HOST_SPACE}


Accesses = list[tuple[Shape, float]]
"""Arrays, each with the fraction of it that is touched."""


def _merge_repeated_reads(
    reads: list[tuple[Instruction, float]],
) -> list[tuple[Instruction, float]]:
    """Merge the reads of an array that is passed twice, as in `x * x`."""
    totals: dict[Instruction, float] = defaultdict(float)
    for instruction, fraction in reads:
        totals[instruction] += fraction
    return [(instruction, min(total, 1)) for instruction, total in totals.items()]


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
    """Return its arithmetic, the fraction of each parameter that it reads, and what it writes."""
    work, needed = Work(vector_flops=0.0), {fused.root: 1.0}
    has_dot = bool(fused.having("dot"))
    # A TPU widens narrow weights as it loads them, and scales the sums in their place.
    unpacking = dequantising(fused) if fused.having(*MATMULS) else ()
    for each in reversed(fused.instructions):
        if each.opcode in ("constant", "parameter"):
            continue
        fraction = min(needed.get(each, 0), 1)
        if each.opcode in _PLAIN:  # most of a body, kept quick
            slots = work.vector_slots
            add_elementwise(work, each, fraction)
            if each in unpacking:
                work.vector_slots = slots
            for operand in each.operands:
                needed[operand] = needed.get(operand, 0) + _demand(each, fraction)
            continue
        if each.opcode == "while":
            inner, read, fraction = _loop_work(each), [1.0], float(fraction > 0)
        elif each.callees and (body := _body_of(each)):
            inner, read, _ = _fused_work(body)
        elif stem_of(each) in COLLECTIVES or custom_calls.is_free(each):
            # The transfer pays for moving its operands, but what computes them must still run.
            computed = (x for x in each.operands if not _is_parameter_alias(x))
            needed |= dict.fromkeys(computed, 1.0)
            continue
        else:
            inner, read = _operation_work(each), _operand_fractions(each)
        if each.opcode in _UPDATES and not updates_parameter(each):
            read[0] = 1
        if each.opcode == "transpose" and has_dot:
            inner = Work()  # it only changes how the next operation reads
        work.add_arithmetic(inner, fraction)
        for operand, part in zip(each.operands, read, strict=False):
            if not (
                each is fused.root and each.opcode == "tuple" and operand.opcode == "parameter"
            ):
                needed[operand] = needed.get(operand, 0) + part * _demand(each, fraction)
    read = [min(needed.get(parameter, 0), 1) for parameter in fused.parameters]
    outputs = fused.root.operands if fused.root.opcode == "tuple" else [fused.root]
    return work, read, [access for output in outputs for access in _fused_output(output)]


def _is_parameter_alias(operand: Instruction) -> bool:
    """Say whether it is a parameter of the fusion, or a view of one."""
    while operand.opcode in VIEWS and len(operand.operands) == 1:
        operand = operand.operands[0]
    return operand.opcode == "parameter"


def _loop_work(loop: Instruction) -> Work:
    """Return the arithmetic of all iterations of a loop that runs inside one kernel."""
    work, trips = Work(), uniform_trip_count(loop, Scope(None))
    if trips is None:
        work.guesses = (
            Assumption(
                "trip count",
                f"The trip count of `{loop.loaded_name}`, inside a fusion or a custom-call, could "
                "not be worked out, so it is taken to be 1.",
                override="--cost on its caller",
            ),
        )
    work.add_arithmetic(_fused_work(loop.callee("body"))[0], 1 if trips is None else trips)
    return work


def _demand(instruction: Instruction, fraction: float) -> float:
    """Return the fraction of its operands that is needed for this fraction of its result."""
    if instruction.opcode == "pad":  # at most as many elements as are needed of its result
        return min(fraction / (_fraction(instruction.operands[0].shape, instruction.shape) or 1), 1)
    if instruction.opcode == "reduce-window":  # each result that is needed reads a whole window
        taps = math.prod(window.size for window in attributes.window(instruction))
        return min(fraction * taps, 1)
    return float(fraction > 0) if instruction.opcode == "broadcast" else fraction


def _fused_output(output: Instruction) -> Accesses:
    source = below_bitcasts(output)
    is_passed_on = source is output and output.opcode == "parameter"
    if is_passed_on or source.opcode in COLLECTIVES or custom_calls.is_free(source):
        return []
    if source.opcode == "call" and not _fused_output(source.callee("to_apply").root):
        return []  # as around a collective on SparseCore
    if source.opcode == "fusion" and (root := source.callee("calls").root).opcode in _UPDATES:
        return _fused_output(root)  # as in the GPU's async copy into a slice of host memory
    accesses: Accesses = []
    while source.opcode in _UPDATES and updates_parameter(source):
        accesses.append((output.shape, _written(source)[0][1]))
        source = below_bitcasts(source.operands[0])
    return accesses or [(output.shape, 1)]


def _operation_work(operation: Instruction) -> Work:
    """Return one operation's arithmetic. A scan runs its body once for each slice of its input."""
    if operation.opcode != "scan":
        return arithmetic_of(operation)
    work, elements = Work(), operation.operands[0].shape.element_count
    for body in operation.called:
        one_slice = body.parameters[0].shape.element_count
        work.add_arithmetic(_fused_work(body)[0], elements / max(one_slice, 1))
    return work
