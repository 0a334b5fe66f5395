"""The builder and the analyses that a simplification rule can use."""

from collections.abc import Callable
from dataclasses import dataclass

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Computation, Instruction, Users


@dataclass(frozen=True)
class Context:
    builder: Builder
    computation: Computation
    users: Users
    layout_sensitive: bool
    splits_unequal_pieces: bool

    def may_rewrite(self, instruction: Instruction) -> bool:
        is_used = bool(self.users[instruction]) or instruction is self.computation.root
        shapes = (each.shape for each in (instruction, *instruction.operands))
        return is_used and not any(shape.is_tuple or shape.dynamic_dims for shape in shapes)

    def can_stand_for(self, new: Instruction, old: Instruction) -> bool:
        these, those = ((s.element_type, s.dims, s.memory_space) for s in (new.shape, old.shape))
        # A bitcast, fused or not, reads through the layout, which is then part of the value.
        minds_layout = self.layout_sensitive or any(
            u.opcode in ("bitcast", "fusion") for u in self.users[old]
        )
        same_layout = new.shape.with_explicit_layout() == old.shape.with_explicit_layout()
        return these == those and (same_layout or not minds_layout)


SimplifyRule = Callable[[Instruction, Context], Instruction | None]
"""Gives what is to stand for the instruction, or None if the rule does not apply."""
