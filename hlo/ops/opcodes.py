"""Families of opcodes that more than one part of hlosim tells apart."""

from itertools import pairwise

from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.ops.async_forms import is_wrapper


def family(names: str) -> frozenset[str]:
    return frozenset(names.split())


TRANSCENDENTAL = family(
    """acos acosh asin asinh atan2 atanh cbrt cosh cosine erf exp2 exponential exponential-minus-one
    log log-plus-one log2 logistic power rsqrt sine sinh sqrt tan tanh"""
)
BINARY = family(
    """add and atan2 compare complex divide maximum minimum mulhi multiply or power remainder
    shift-left shift-right-arithmetic shift-right-logical subtract xor"""
)
UNARY = (TRANSCENDENTAL - BINARY) | family(
    """abs ceil convert count-leading-zeros floor imag is-finite negate not popcnt real
    reduce-precision round-nearest-afz round-nearest-even sign"""
)
ELEMENTWISE = UNARY | BINARY | family("clamp fma select stochastic-convert")

REARRANGING = family(
    "bitcast bitcast-convert broadcast concatenate copy iota pad reshape reverse shuffle transpose"
)
SLICING = family("dynamic-slice gather slice")
"""These read only as much of their first operand as they return."""

COLLECTIVES = family(
    """all-gather all-reduce all-to-all collective-broadcast collective-permute collective-reduce
    ragged-all-to-all reduce-scatter"""
)
ROOTED_COLLECTIVES = family("collective-broadcast collective-reduce")
"""One member of each group sends to the others, or receives from them."""
CONTROL_FLOW = family("call conditional while")
MATMULS = family("convolution dot ragged-dot scaled-dot")
MAIN_WORK = CONTROL_FLOW | MATMULS | {"custom-call"}
"""The opcodes that run long enough to overlap a transfer with."""
VIEWS = family("add-dependency bitcast domain get-tuple-element opt-barrier tuple")
"""These alias their operands, and move no data."""
LOCAL = ELEMENTWISE | REARRANGING | SLICING | VIEWS | family("constant dot parameter")
"""Most of a module has one of these opcodes, which have no callee, side effect or transfer."""

_SIDE_EFFECTS = family("infeed outfeed recv recv-done rng rng-get-and-update-state send send-done")


def has_side_effect(instruction: Instruction) -> bool:
    """Say whether it has one, itself or in a callee."""
    pending = [instruction]
    for each in pending:
        if each.opcode in LOCAL:
            continue
        if each.opcode in _SIDE_EFFECTS:
            return True
        if each.attributes.get("custom_call_has_side_effect") == "true":
            return True
        if each.callees:
            for callee in each.called:
                pending += callee.instructions
    return False


def sequenced_computations(module: Module) -> list[Computation]:
    """Return the computations that run instruction by instruction, callees first.

    The rest (fusion bodies, reducers and the like) are parts of a single instruction.
    """
    reached = {module.entry}
    for computation in reversed(module.computations):
        if computation in reached:
            for instruction in computation.instructions:
                if instruction.opcode in CONTROL_FLOW:
                    reached.update(instruction.called)
    return [computation for computation in module.computations if computation in reached]


def unfused_computations(module: Module) -> list[Computation]:
    """Return the computations that no fusion or async operation wraps, and so may be edited."""
    wrapped: set[Computation] = set()
    for computation in reversed(module.computations):
        for instruction in computation.instructions:
            if computation in wrapped or is_wrapper(instruction):
                wrapped.update(instruction.called)
    return [computation for computation in module.computations if computation not in wrapped]


def previous_effects(computation: Computation) -> dict[Instruction, Instruction]:
    """Map each side effect but the first to the one before it, which it may not pass."""
    effects = filter(has_side_effect, computation.instructions)
    return {later: earlier for earlier, later in pairwise(effects)}


def ordering_predecessors(computation: Computation) -> dict[Instruction, list[Instruction]]:
    """Return what must run before each instruction, side effects keeping their given order."""
    found = {x: [*x.operands, *x.control_predecessors] for x in computation.instructions}
    for later, earlier in previous_effects(computation).items():
        found[later].append(earlier)
    for earlier_ones in found.values():
        if len(earlier_ones) > 1 and len(set(earlier_ones)) < len(earlier_ones):
            earlier_ones[:] = dict.fromkeys(earlier_ones)
    return found
