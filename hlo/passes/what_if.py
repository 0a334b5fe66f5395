"""What the passes that XLA has no twin of share."""

from abc import abstractmethod

from hlosim.hlo.collectives import as_collective
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.inlining import inline_calls
from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.passes.dce import removing_what_dies

Refusals = dict[str, str]
"""Why each instruction that was left alone was, by its name."""


class WhatIf(Pass):
    """It works on a draft with communicating calls inlined, which is kept only if it changes."""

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
    """JAX wraps a collective in a call of its own, which would hide its users."""

    def communicates(call: Instruction) -> bool:
        return any(map(as_collective, call.called[0].instructions))

    inline_calls(module, communicates)
