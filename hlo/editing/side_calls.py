"""Turns an asynchronous call that computes into a plain call, so that its body is simulated.

    before: start = call-start(x), to_apply=f;  y = call-done(start)
    after:  y = call(x), to_apply=f

One that only communicates or moves data stays as it is, and overlaps as any transfer does.
"""

from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.ops import custom_calls
from hlosim.hlo.ops.async_forms import (
    bound_operands,
    is_done,
    is_wrapper,
    start_of,
    stem_of,
    steps_before,
    wrapped_instructions,
)
from hlosim.hlo.ops.collectives import wrapped_collectives
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, MAIN_WORK
from hlosim.hlo.support.assumptions import Assumption


def with_side_calls_in_line(module: Module) -> Module:
    """Return a new module, or the given one if it has no such call."""
    if not any(map(_side_call_starts, module.computations)):
        return module
    module, names = module.clone(), []
    for computation in module.computations:
        starts = _side_call_starts(computation)
        gone = {step: done for done in starts for step in steps_before(done)}
        for done, start in starts.items():
            _make_plain(done, start)
        computation.replace(gone)
        names += [start.loaded_name for start in starts.values()]
    more = f" (and {len(names) - 1} more like it)" if names[1:] else ""
    module.notes.append(
        Assumption(
            "side stream",
            f"`{names[0]}`{more} runs on another stream or core.",
            "It is costed as work in line on this device, so what it overlaps is not credited.",
            override="--cost NAME=TIME",
        )
    )
    return module


def _side_call_starts(computation: Computation) -> dict[Instruction, Instruction]:
    """Map the done of each such call to its start."""
    ends = ((each, start_of(each)) for each in computation.instructions if is_done(each))
    return {done: start for done, start in ends if start and _needs_following(start)}


def _needs_following(start: Instruction) -> bool:
    if not is_wrapper(start) or stem_of(start) == "fusion":
        return False
    if stem_of(start) in ("conditional", "while"):
        return True
    if stem_of(start) == "custom-call" and "async_execution_thread" not in start.attributes:
        return False  # its callee is a comparator or the like
    # An `async-start` holds one operation, which is costed as a kernel unless it is control flow.
    wanted = CONTROL_FLOW if stem_of(start) == "async" else MAIN_WORK
    inside = wrapped_instructions(start)
    if any(instruction.opcode == "call" for instruction in inside) and wrapped_collectives(start):
        wanted = MAIN_WORK - {"call"}  # SparseCore's collectives are each inside a call
    return any(each.opcode in wanted and not custom_calls.is_free(each) for each in inside)


def _make_plain(done: Instruction, start: Instruction) -> None:
    done.operands, done.inherited = bound_operands(done), start.origins
    done.attributes = dict(start.attributes)
    if stem_of(start) in CONTROL_FLOW:
        done.opcode, done.callees = stem_of(start), start.callees
    else:
        done.opcode, done.callees = "call", {"to_apply": (start.called[0],)}
        done.attributes.pop("custom_call_target", None)
    done.control_predecessors += start.control_predecessors
