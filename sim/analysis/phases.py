"""Finds the phase of a training step in which each instruction lies.

JAX writes three of the phases into an `op_name`. The optimiser has no mark, and neither has what
the compiler adds, so those are placed by the flow of data.
"""

from typing import Literal

from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ops.async_forms import wrapped_instructions
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, family

Phase = Literal["forward", "backward", "recomputation", "optimiser", "unknown"]

_MARKS: dict[str, Phase] = {
    "rematted_computation": "recomputation",
    "transpose(": "backward",
    "jvp(": "forward",
    "/optimizer/": "optimiser",
}
"""The first of these that an `op_name` holds decides."""
_HEAVY = family("dot convolution ragged-dot scaled-dot sort scatter fft")


def main_instruction(instruction: Instruction) -> Instruction:
    """Return the instruction whose metadata describes a kernel.

    In a fusion that is its matmul or the like, since the root is often only an epilogue.
    """
    if not instruction.callees:
        return instruction
    inside = wrapped_instructions(instruction)
    if heavy := [each for each in inside if each.opcode in _HEAVY and _is_named(each)]:
        return heavy[-1]
    return next(filter(_is_named, [instruction, *reversed(inside)]), instruction)


class Phases:
    """The phases of all instructions that a module runs in sequence."""

    def __init__(self, module: Module) -> None:
        self._parts: dict[Instruction, Instruction] = {}
        self._marks: dict[Instruction, Phase] = {}
        self._marks_inside: dict[Computation, list[Phase]] = {}
        self._phases: dict[Instruction, Phase] = {}
        self._read_marks(module.entry)
        has_names = any(map(_is_named, self._parts.values()))
        self._place(module.entry, "forward" if has_names else "unknown")

    def of(self, instruction: Instruction) -> Phase:
        return self._phases.get(instruction, "unknown")

    def part_of(self, instruction: Instruction) -> Instruction:
        """Return its `main_instruction`, which is already known."""
        return self._parts.get(instruction, instruction)

    def _read_marks(self, computation: Computation, scope: str = "") -> list[Phase]:
        """Note the marks in and below a computation, and return them in order, each once.

        `scope` is the `op_name`s of the calls around it, to which its own are relative.
        """
        if computation not in self._marks_inside:
            found: list[Phase] = []
            for each in computation.instructions:
                part = self._parts[each] = main_instruction(each)
                if mark := _mark_of(each, part, scope):
                    self._marks[each] = mark
                    found.append(mark)
                if each.opcode in CONTROL_FLOW:
                    own_scope = attributes.op_name(each) if each.opcode == "call" else ""
                    for callee in each.called:
                        found += self._read_marks(callee, f"{scope}/{own_scope}")
            self._marks_inside[computation] = list(dict.fromkeys(found))
        return self._marks_inside[computation]

    def _marks_below(self, instruction: Instruction) -> list[Phase]:
        if instruction.opcode not in CONTROL_FLOW:
            return []
        return [mark for callee in instruction.called for mark in self._read_marks(callee)]

    def _place(self, computation: Computation, outer: Phase) -> None:
        """Give one with no mark the phase of its first reader, or else that of its input."""
        if computation.root in self._phases:
            return
        served = self._marks_served(computation)
        after_gradients = self._after_gradients(computation) if outer == "forward" else set()
        own: dict[Instruction, Phase] = {}
        for each in reversed(computation.instructions):
            is_update = each in after_gradients and _is_named(self._parts[each])
            if phase := served.get(each) or ("optimiser" if is_update else own.get(each)):
                own[each] = phase
                for operand in each.operands:
                    own[operand] = phase
        for each in computation.instructions:
            inherited = self._phases[each.operands[0]] if each.operands else outer
            self._phases[each] = own.get(each) or inherited
            if each.opcode in CONTROL_FLOW:
                for callee in each.called:
                    self._place(callee, self._phases[each])

    def _marks_served(self, computation: Computation) -> dict[Instruction, Phase]:
        """Return each instruction's mark, or that of the first marked one which needs it."""
        served: dict[Instruction, Phase] = {}
        for instruction in reversed(computation.instructions):
            first_below = below[0] if (below := self._marks_below(instruction)) else None
            if mark := self._marks.get(instruction) or first_below or served.get(instruction):
                served[instruction] = mark
                for operand in instruction.operands:
                    served[operand] = mark
        return served

    def _after_gradients(self, computation: Computation) -> set[Instruction]:
        found: set[Instruction] = set()
        for each in computation.instructions:
            is_backward = "backward" in (self._marks.get(each), *self._marks_below(each))
            if is_backward or not found.isdisjoint(each.operands):
                found.add(each)
        return found


def _is_named(instruction: Instruction) -> bool:
    return "op_name=" in instruction.attributes.get("metadata", "")


def _mark_of(instruction: Instruction, part: Instruction, scope: str) -> Phase | None:
    if ".remat" in instruction.name:  # XLA's own copy, which keeps the first one's `op_name`
        return "recomputation"
    if written := part.attributes.get("metadata"):
        for mark, phase in _MARKS.items():
            if mark in written or mark in scope:
                return phase
    return None
