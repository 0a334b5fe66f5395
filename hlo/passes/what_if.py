"""The base of the what-if passes, which are those that have no counterpart in XLA."""

from abc import abstractmethod

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.inlining import inline_calls
from hlosim.hlo.editing.loops import loops_of
from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.ir.marks import is_costed_whole
from hlosim.hlo.ops.collectives import as_collective
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.passes.dce import removing_what_dies

Refusals = dict[str, str]
"""Why each instruction that was left alone was, by its name."""


class WhatIf(Pass):
    """A pass that edits a draft with communicating calls inlined, and keeps it if it changed."""

    @abstractmethod
    def rewrite(self, builder: Builder, refusals: Refusals) -> bool:
        """Edit `builder.module`, and say whether that was more than preparation."""

    def apply(self, module: Module) -> bool:
        draft, refusals = module.clone(), Refusals()
        with removing_what_dies(draft):
            inline_communicating_calls(draft)
            changed = self.rewrite(Builder(draft), refusals)
            draft.restore_order()
        if changed:
            module.computations, module.entry = draft.computations, draft.entry
            module.notes = draft.notes
        self.note_refusals(module, refusals)
        return changed


def inline_communicating_calls(module: Module) -> None:
    """Inline the calls that JAX wraps a collective in, since they would hide its users."""
    communicating: set[Computation] = set()
    for each in sequenced_computations(module):  # callees first
        if any(map(as_collective, each.instructions)) or not communicating.isdisjoint(each.called):
            communicating.add(each)

    def is_wanted(call: Instruction) -> bool:
        return call.called[0] in communicating and not is_costed_whole(call)

    inline_calls(module, is_wanted)


def with_calls_inlined(module: Module) -> Module:
    """Return a copy in which the gathers of the forward and the backward pass can meet."""
    with removing_what_dies(draft := module.clone()):
        inline_communicating_calls(draft)
    return draft


def editable_loops(module: Module, refusals: Refusals) -> list[tuple[Computation, Instruction]]:
    """List the loops that work may be moved out of, and note why the others are left alone."""
    loops = loops_of(module)
    for _, loop in loops:
        if is_costed_whole(loop):
            refusals[loop.name] = "its time was given as a whole"
    return [(holder, loop) for holder, loop in loops if not is_costed_whole(loop)]
