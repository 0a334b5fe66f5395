"""The arithmetic and the memory traffic of an instruction, whatever chip runs it."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.trip_counts import uniform_trip_count
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ir.attributes import integers
from hlosim.hlo.ir.shapes import HBM_SPACE, HOST_SPACE, Shape
from hlosim.hlo.ops import custom_calls
from hlosim.hlo.ops.async_forms import (
    follows_start,
    is_start,
    stem_of,
    synchronous_twin,
)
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
from hlosim.hlo.support.assumptions import Assumption
from hlosim.sim.costs.bounds import possible_matmuls
from hlosim.sim.costs.fft_and_sort import MemoryPasses, passes_of, sorted_length
from hlosim.sim.costs.indexing import NO_LOOKUPS, Lookups, lookups_of, wasted_bytes
from hlosim.sim.costs.kernel_kinds import (
    AccessPattern,
    KernelKind,
    access_pattern_of,
    below_bitcasts,
    updates_parameter,
)
from hlosim.sim.costs.library_calls import library_matmul
from hlosim.sim.costs.linear_algebra import Solve, solve_of
from hlosim.sim.costs.matmuls import Matmul, matmul_of
from hlosim.sim.costs.pallas_kernels import cache_bytes, only_streams

_FREE = VIEWS | COLLECTIVES | family("after-all constant parameter partition-id replica-id")
_ONLY_MOVING = (
    REARRANGING
    | SLICING
    | family("dynamic-reshape dynamic-update-slice get-dimension-size set-dimension-size")
)
_PLAIN = ELEMENTWISE | family("bitcast broadcast reshape")
"""In a fusion these read all of their operands, and the last three only change how that is done."""
_UPDATES = family("dynamic-update-slice scatter")
_TWIN_OPCODES = {Role.SORT: "sort", Role.TOP_K: "topk", Role.PARTIAL_TOP_K: "topk"}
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
_PLAIN_WALK, _ONE_PASS = AccessPattern(), MemoryPasses()


@dataclass
class Work:
    matmuls: list[Matmul] = field(default_factory=list)
    vector_flops: float = 0
    vector_slots: float = 0
    """What a TPU's vector unit is occupied by: padding, rearranging and slow functions included."""
    transcendentals: float = 0
    moved_bytes: dict[int, int] = field(default_factory=lambda: defaultdict(int))
    """By memory space."""
    unknown: tuple[str, ...] = ()
    """The opcodes and custom-call targets whose arithmetic is not known, and so not counted."""
    is_scalar: bool = False
    """Whether it touches only single numbers, as a loop's counter and a slice's offset do."""
    walk: AccessPattern = _PLAIN_WALK
    passes: MemoryPasses = _ONE_PASS
    wasted_bytes: int = 0
    """What a GPU moves on top of `moved_bytes`, as gathers and scatters use parts of sectors."""
    scatters: tuple[Instruction, ...] = ()
    guesses: tuple[str, ...] = ()
    """Sentences that say what had to be assumed."""
    solves: tuple[Solve, ...] = ()
    lookups: Lookups = NO_LOOKUPS
    possible_matmuls: tuple[Matmul, ...] = ()
    """The most that its `unknown` parts could compute. It widens the range, and takes no time."""
    possible_bytes: int = 0
    """The same for what they could move beyond `moved_bytes`."""

    @property
    def kind(self) -> KernelKind:
        return "matmul" if self.matmuls else self.walk.kind

    @property
    def flops(self) -> float:
        """As XLA counts them: without transcendentals."""
        solving = sum(solve.runs * solve.flops for solve in self.solves) if self.solves else 0
        return sum(each.flops for each in self.matmuls) + solving + self.vector_flops

    def add_arithmetic(self, other: "Work", fraction: float) -> None:
        self.matmuls += [replace(each, flops=each.flops * fraction) for each in other.matmuls]
        self.vector_flops += other.vector_flops * fraction
        self.vector_slots += other.vector_slots * fraction
        self.transcendentals += other.transcendentals * fraction
        self.unknown += other.unknown
        self.wasted_bytes += round(other.wasted_bytes * fraction)
        self.scatters += other.scatters
        self.guesses += other.guesses
        if other.lookups is not NO_LOOKUPS:
            self.lookups = self.lookups.plus(other.lookups, fraction)
        for solve in other.solves:
            self.solves += (replace(solve, runs=solve.runs * fraction),)
        for matmul in other.possible_matmuls:
            self.possible_matmuls += (replace(matmul, flops=matmul.flops * fraction),)


def work_of(instruction: Instruction) -> Work | None:
    """Return the work of its kernel, or None if it launches none.

    Control flow and communication are costed elsewhere.
    """
    is_free = stem_of(instruction) in _FREE or custom_calls.is_free(instruction)
    if is_free or follows_start(instruction):
        return None
    if is_start(instruction):
        instruction = synchronous_twin(instruction)
    if body := _body_of(instruction):
        work, read, written = _fused_work(body)
    else:
        work, read = _arithmetic(instruction), _operand_fractions(instruction)
        written = _written(instruction)
    # A start may leave its operands for an update to bind.
    inputs = instruction.operands or (body.parameters if body else [])
    reads = list(zip(inputs, read, strict=False))
    if not work.matmuls:  # a matmul goes through its two sides in different orders
        reads = _once_each(reads)
    accesses = [*written, *((each.shape, fraction) for each, fraction in reads)]
    for shape, fraction in accesses:
        for leaf in shape.leaves.values():
            work.moved_bytes[leaf.memory_space] += round(leaf.padded_bytes * fraction)
    work.passes = passes_of(body.root if body else instruction)
    if work.passes.extra_bytes:
        work.moved_bytes[_home_of(instruction.shape)] += work.passes.extra_bytes
    if not work.matmuls:
        work.walk = access_pattern_of(instruction, body, _largest(written))
    if unread := sum(each.unread_bytes for each in work.matmuls):
        work.moved_bytes[HBM_SPACE] = max(work.moved_bytes[HBM_SPACE] - unread, 0)
    if work.unknown and (cached := min(cache_bytes(instruction), work.moved_bytes[HBM_SPACE])):
        work.moved_bytes[HBM_SPACE] -= cached
        work.possible_bytes = cached
    if stated := custom_calls.stated_cost(instruction, "bytes_accessed"):
        work.moved_bytes[HBM_SPACE] = round(stated)
    if _crosses_to_host(instruction):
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


def _home_of(shape: Shape) -> int:
    return next(iter(shape.leaves.values())).memory_space


def _largest(accesses: "Accesses") -> int:
    """Return the most elements that are touched in any one array."""
    counts = (x.element_count * part for shape, part in accesses for x in shape.leaves.values())
    return round(max(counts, default=0))


def _crosses_to_host(instruction: Instruction) -> bool:
    return role_of(instruction) in HOST_MOVES or instruction.opcode in ("infeed", "outfeed")


def _stays_on_host(accesses: "Accesses") -> bool:
    """Offloaded data is copied straight to its place, so placing it there costs nothing more."""
    spaces = {
        leaf.memory_space for shape, _ in accesses for leaf in shape.leaves.values() if leaf.rank
    }
    return spaces == {HOST_SPACE}


Accesses = list[tuple[Shape, float]]
"""Arrays, each with the fraction of it that is touched."""


def _once_each(reads: list[tuple[Instruction, float]]) -> list[tuple[Instruction, float]]:
    """Merge the reads of an array that is passed twice, as in `x * x`."""
    totals: dict[Instruction, float] = defaultdict(float)
    for each, fraction in reads:
        totals[each] += fraction
    return [(each, min(total, 1)) for each, total in totals.items()]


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
    work, needed = Work(vector_flops=0.0), {fused.root: 1.0}
    has_dot = bool(fused.having("dot"))
    for each in reversed(fused.instructions):
        if each.opcode in ("constant", "parameter"):
            continue
        fraction = min(needed.get(each, 0), 1)
        if each.opcode in _PLAIN:  # most of a body, kept quick
            _add_plain(work, each, fraction)
            for operand in each.operands:
                needed[operand] = needed.get(operand, 0) + _spread(each, fraction)
            continue
        if each.opcode == "while":
            inner, read, fraction = _loop_work(each), [1.0], float(fraction > 0)
        elif each.callees and (body := _body_of(each)):
            inner, read, _ = _fused_work(body)
        elif stem_of(each) in COLLECTIVES or custom_calls.is_free(each):
            # The transfer pays for moving its operands, but what computes them must still run.
            computed = (x for x in each.operands if not _is_handed_over(x))
            needed |= dict.fromkeys(computed, 1.0)
            continue
        else:
            inner, read = _arithmetic(each), _operand_fractions(each)
        if each.opcode in _UPDATES and not updates_parameter(each):
            read[0] = 1
        if each.opcode == "transpose" and has_dot:
            inner = Work()  # it only changes how the next operation reads
        work.add_arithmetic(inner, fraction)
        for operand, part in zip(each.operands, read, strict=False):
            if not (
                each is fused.root and each.opcode == "tuple" and operand.opcode == "parameter"
            ):
                needed[operand] = needed.get(operand, 0) + part * _spread(each, fraction)
    read = [min(needed.get(parameter, 0), 1) for parameter in fused.parameters]
    outputs = fused.root.operands if fused.root.opcode == "tuple" else [fused.root]
    return work, read, [access for output in outputs for access in _fused_output(output)]


def _is_handed_over(operand: Instruction) -> bool:
    """Say whether it is one of the fusion's own operands, under whatever name."""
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


def _spread(instruction: Instruction, fraction: float) -> float:
    """A slice of a broadcast may need all of the small operand; elsewhere parts need parts."""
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
    if source.opcode == "fusion" and (root := source.callee("calls").root).opcode in _UPDATES:
        return _fused_output(root)  # as in the GPU's async copy into a slice of host memory
    accesses: Accesses = []
    while source.opcode in _UPDATES and updates_parameter(source):
        accesses.append((output.shape, _written(source)[0][1]))
        source = below_bitcasts(source.operands[0])
    return accesses or [(output.shape, 1)]


def _arithmetic(instruction: Instruction) -> Work:
    opcode, shape = instruction.opcode, instruction.shape
    if opcode in ELEMENTWISE:
        _add_plain(work := Work(), instruction, 1)
        return work
    if matmul := matmul_of(instruction) or library_matmul(instruction):
        slow = custom_calls.stated_cost(instruction, "transcendentals")
        return Work([matmul], transcendentals=slow, vector_slots=_SLOTS_PER_TRANSCENDENTAL * slow)
    if (kind := _TWIN_OPCODES.get(role_of(instruction), opcode)) in _VECTOR_FLOPS:
        flops, given = _VECTOR_FLOPS[kind](instruction), instruction.operands[0].shape
        padding = _slots(given) / max(given.element_count, 1)
        return Work(
            vector_flops=flops,
            vector_slots=_SLOTS_PER_REDUCTION * flops * padding,
            wasted_bytes=wasted_bytes(instruction),
            scatters=(instruction,) if opcode == "scatter" else (),
            lookups=lookups_of(instruction),
        )
    if opcode in _FREE or opcode in _ONLY_MOVING or _crosses_to_host(instruction):
        slots = _SLOTS_PER_SHUFFLE * _slots(shape) if _shuffles(instruction) else 0
        return Work(
            vector_slots=slots,
            wasted_bytes=wasted_bytes(instruction),
            lookups=lookups_of(instruction),
        )
    if solve := solve_of(instruction):
        return Work(solves=(solve,))
    if opcode == "scan":
        return _scan_work(instruction)
    if (operations := _streamed_operations(instruction)) is not None:
        return Work(vector_flops=operations, vector_slots=operations)
    return Work(
        unknown=(attributes.custom_call_target(instruction) or opcode,),
        possible_matmuls=tuple(possible_matmuls(instruction)),
    )


def _scan_work(scan: Instruction) -> Work:
    """Its body runs once for each slice of the input, whether that is one element or many."""
    work = Work()
    for body in scan.called:
        one_slice = body.parameters[0].shape.element_count
        work.add_arithmetic(_fused_work(body)[0], _inputs(scan) / max(one_slice, 1))
    return work


def _streamed_operations(instruction: Instruction) -> float | None:
    """Count the arithmetic of what does a fixed amount for each element. Others give None."""
    opcode, role = instruction.opcode, role_of(instruction)
    if opcode in _OPERATIONS_PER_ELEMENT:
        return _OPERATIONS_PER_ELEMENT[opcode] * _inputs(instruction)
    if opcode in ("rng", "rng-bit-generator") or role is Role.RANDOM_BITS:
        results = list(instruction.shape.leaves.values())
        bits = results[1:] if opcode == "rng-bit-generator" and results[1:] else results
        is_threefry = role is Role.RANDOM_BITS or "fry" in attributes.string(
            instruction, "algorithm"
        )
        words = sum(shape.data_bytes for shape in bits) / 4
        return words * (_THREEFRY_OPERATIONS if is_threefry else _PHILOX_OPERATIONS)
    is_streaming = role in _STREAMING_ROLES or only_streams(instruction)
    return 0 if is_streaming or opcode == "rng-get-and-update-state" else None


def _add_plain(work: Work, instruction: Instruction, fraction: float) -> None:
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
    """Whether elements change lanes, which a plain copy spares them."""
    if instruction.opcode == "copy" and not instruction.shape.is_tuple:
        return instruction.shape.minor_to_major != instruction.operands[0].shape.minor_to_major
    return instruction.opcode in ("reshape", "reverse", "transpose")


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


def _fft_flops(fft: Instruction) -> float:
    return 5 * _inputs(fft) * math.log2(max(math.prod(integers(fft, "fft_length")), 2))


_VECTOR_FLOPS: dict[str, Callable[[Instruction], float]] = {
    "fft": _fft_flops,
    "map": lambda i: _inputs(i) * _callee_flops(i),
    "reduce": lambda i: _inputs(i) * _callee_flops(i),
    "reduce-window": lambda i: i.shape.element_count * max(_window_taps(i) - 1, 0),
    "scatter": lambda i: i.operands[-1].shape.element_count * _callee_flops(i),
    "select-and-scatter": lambda i: i.operands[1].shape.element_count * _window_taps(i),
    "sort": lambda i: _inputs(i) * math.log2(max(sorted_length(i), 2)),
    "topk": _inputs,
}
