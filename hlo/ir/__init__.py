"""A program in memory: instructions, computations and modules, and how they print."""

from hlosim.hlo.ir.graph import Computation, Instruction, Users, copy_instructions, post_order
from hlosim.hlo.ir.module import ChipKind, DumpPlatform, Module, Names

__all__ = [
    "ChipKind",
    "Computation",
    "DumpPlatform",
    "Instruction",
    "Module",
    "Names",
    "Users",
    "copy_instructions",
    "post_order",
]
