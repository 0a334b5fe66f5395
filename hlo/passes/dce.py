"""Dead-code elimination, as a pass and as the clean-up after other passes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.ops.async_forms import follows_start, start_of
from hlosim.hlo.ops.opcodes import has_side_effect
from hlosim.hlo.passes.base import Pass


class DeadCodeElimination(Pass):
    """Remove instructions and computations that nothing uses."""

    name = "dce"

    def apply(self, module: Module) -> bool:
        return remove_dead_code(module)


def remove_dead_code(module: Module, spare: Iterable[Instruction | Computation] = ()) -> bool:
    """Remove what nothing uses, and say whether there was any.

    Parameters, side effects and both ends of a control edge always stay.
    """
    spared = set(spare)
    changed = False
    called = {module.entry}
    for computation in reversed(module.computations):
        if computation in called or computation in spared:
            changed |= remove_dead_instructions(computation, spared)
            called.add(computation)
            called.update(computation.called)
    changed |= len(called) < len(module.computations)
    module.computations = [each for each in module.computations if each in called]
    return changed


def remove_dead_from(module: Module, edited: Iterable[Computation]) -> None:
    """Remove what edits to these computations made dead, in a module that had nothing dead.

    It looks at no others, such as the bodies of fusions, unless one may have lost its caller.
    """
    lost_callee = False
    for computation in edited:
        called = set(computation.called)
        if remove_dead_instructions(computation, set()):
            lost_callee |= called != set(computation.called)
    if lost_callee:
        remove_dead_code(module)


@contextmanager
def removing_what_dies(module: Module) -> Iterator[set[Instruction | Computation]]:
    """Remove what the edits in the block make dead, but not what was dead already.

    It gives the set of those that will be spared, for a pass that replaces one of them.
    """
    unused: set[Instruction | Computation] = {*module.instructions(), *module.computations}
    unused.difference_update(computation.root for computation in module.computations)
    for computation in module.computations:
        unused.difference_update(*(each.operands for each in computation.instructions))
        unused.difference_update(computation.called)
    yield unused
    remove_dead_code(module, unused)


def remove_dead_instructions(
    computation: Computation, spared: set[Instruction | Computation]
) -> bool:
    used = {computation.root}
    kept = []
    for instruction in reversed(computation.instructions):
        if (
            instruction in used
            or instruction in spared
            or instruction.opcode == "parameter"
            or instruction.control_predecessors
            or has_side_effect(instruction)
            or (follows_start(instruction) and _must_finish(instruction))
        ):
            used.update(instruction.operands, instruction.control_predecessors)
            kept.append(instruction)
    changed = len(kept) < len(computation.instructions)
    computation.instructions = kept[::-1]
    return changed


def _must_finish(step: Instruction) -> bool:
    """Say whether the start stays whatever becomes of this step, and so needs it."""
    start = start_of(step)
    return not start or has_side_effect(start) or bool(start.control_predecessors)
