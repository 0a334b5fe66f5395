"""Instructions, and the computations that they form.

One record serves every opcode, and attributes stay as they were written (see `attributes`), so
opcodes and attributes that hlosim has never heard of survive a round trip.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import TypeVar

from hlosim.hlo.ir.origins import Origin, Origins
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.support.errors import InvalidModuleError

CALLEE_LISTS = ("branch_computations", "called_computations")
"""The attributes that name a list of computations, where the others name one."""


@dataclass(slots=True, eq=False, repr=False)
class Instruction:
    name: str
    shape: Shape
    opcode: str
    operands: list[Instruction] = field(default_factory=list)
    attributes: dict[str, str] = field(default_factory=dict)
    callees: dict[str, tuple[Computation, ...]] = field(default_factory=dict)
    """The attributes that name computations, such as `body` and `to_apply`."""
    control_predecessors: tuple[Instruction, ...] = ()
    payload: str = ""
    """A constant's literal or a parameter's number."""
    line: int = 0
    """Where it, or what it was made from, stands in the source text."""
    inherited: Origins = ()
    """Its provenance. Empty if it was loaded from the source or created from scratch."""

    @property
    def origins(self) -> Origins:
        """The instructions of the loaded module that it stands for. A fusion's root is first."""
        return self.inherited or (Origin(self.name, self.opcode),)

    @property
    def loaded_name(self) -> str:
        """The name by which the user knows it, and by which a setting finds it."""
        return self.inherited[0].name if self.inherited else self.name

    @property
    def predecessors(self) -> Sequence[Instruction]:
        """Everything that must run first."""
        if self.control_predecessors:
            return [*self.operands, *self.control_predecessors]
        return self.operands

    @property
    def called(self) -> list[Computation]:
        found: list[Computation] = []
        for callees in self.callees.values():
            found += callees
        return found

    @property
    def branches(self) -> tuple[Computation, ...]:
        """A conditional's computations. Branch i takes operand i + 1; true comes before false."""
        if "branch_computations" in self.callees:
            return self.callees["branch_computations"]
        return self.callee("true_computation"), self.callee("false_computation")

    def callee(self, attribute: str) -> Computation:
        if not self.callees.get(attribute):
            raise self.error(f"needs `{attribute}=` to name a computation.")
        return self.callees[attribute][0]

    def copy(self, name: str, operands: Iterable[Instruction]) -> Instruction:
        """Make a copy of the same origin, with another name and operands and no control edges."""
        return Instruction(
            name,
            self.shape,
            self.opcode,
            list(operands),
            self.attributes.copy(),
            self.callees.copy(),
            (),
            self.payload,
            self.line,
            self.inherited or self.origins,
        )

    def error(self, complaint: str) -> InvalidModuleError:
        place = f"line {self.line}: " if self.line else ""
        return InvalidModuleError(f"{place}`{self.name or self.opcode}` {complaint}")

    def __repr__(self) -> str:
        return f"<{self.name} = {self.shape} {self.opcode}>"


Users = dict[Instruction, list[Instruction]]


@dataclass(slots=True, eq=False, repr=False)
class Computation:
    name: str
    instructions: list[Instruction]
    """Predecessors come first. In a scheduled module this is the order of execution."""
    root: Instruction
    attributes: dict[str, str] = field(default_factory=dict)

    @property
    def parameters(self) -> list[Instruction]:
        return sorted(self.having("parameter"), key=lambda parameter: int(parameter.payload))

    @property
    def called(self) -> list[Computation]:
        """The computations that its instructions name, as often as they do."""
        return [callee for each in self.instructions if each.callees for callee in each.called]

    def having(self, *opcodes: str) -> list[Instruction]:
        """List the instructions that have one of these opcodes, in order."""
        return [instruction for instruction in self.instructions if instruction.opcode in opcodes]

    def users(self) -> Users:
        """List each instruction's users, once each, in text order. Edits do not update it."""
        users: Users = {instruction: [] for instruction in self.instructions}
        for instruction in self.instructions:
            for operand in instruction.operands:
                known = users[operand]
                if not known or known[-1] is not instruction:
                    known.append(instruction)
        return users

    def control_ends(self) -> set[Instruction]:
        """Return the instructions at either end of a control edge."""
        followers = (each for each in self.instructions if each.control_predecessors)
        return {end for each in followers for end in (each, *each.control_predecessors)}

    def post_order(self) -> list[Instruction]:
        """Order it depth first from each instruction that nothing uses, operands left to right."""
        used = {operand for instruction in self.instructions for operand in instruction.operands}
        return post_order(each for each in self.instructions if each not in used)

    def redirect(self, replacements: Mapping[Instruction, Instruction]) -> None:
        """Replace all uses of each key with its value, including its use as the root."""

        def final(instruction: Instruction) -> Instruction:
            while instruction in replacements:
                instruction = replacements[instruction]
            return instruction

        if not replacements:
            return
        replaced = set(replacements)
        for each in self.instructions:
            if not replaced.isdisjoint(each.operands):
                each.operands = [final(x) if x in replaced else x for x in each.operands]
            if each.control_predecessors:
                earlier = dict.fromkeys(map(final, each.control_predecessors))
                each.control_predecessors = tuple(e for e in earlier if e is not each)
        self.root = final(self.root)

    def replace(self, replacements: Mapping[Instruction, Instruction]) -> None:
        """Replace each key with its value and remove it. A new value takes the key's position."""
        if replacements:
            order = []
            for instruction in self.instructions:
                order.append(instruction)
                if instruction in replacements:
                    order.append(replacements[instruction])
            self.instructions = post_order(order)
            self.redirect(replacements)
            self.instructions = [each for each in self.instructions if each not in replacements]

    def restore_order(self) -> None:
        """After edits, pull new and misplaced instructions in front of their first user."""
        self.instructions = post_order([*self.instructions, self.root])

    def __repr__(self) -> str:
        return f"<computation {self.name}>"


def copy_instructions(
    instructions: Iterable[Instruction],
    bound: Mapping[Instruction, Instruction],
    rename: Callable[[str], str],
) -> dict[Instruction, Instruction]:
    """Map each instruction to a copy, or to its value in `bound` if it has one there."""
    copies = dict(bound)
    copy_of = copies.__getitem__
    for each in instructions:
        if each not in bound:
            copies[each] = twin = each.copy(rename(each.name), map(copy_of, each.operands))
            if each.control_predecessors:
                twin.control_predecessors = tuple(map(copy_of, each.control_predecessors))
    return copies


Node = TypeVar("Node", Instruction, Computation)


def post_order(
    roots: Iterable[Node],
    predecessors: Callable[[Node], Collection[Node]] = attrgetter("predecessors"),
) -> list[Node]:
    """Order the nodes depth first, each after all that it needs, operands left to right.

    It does not recurse, since real chains are longer than Python's stack.
    """
    order: list[Node] = []
    seen: set[Node] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        if seen.issuperset(needed := predecessors(root)):  # as most are, in a list nearly in order
            order.append(root)
            continue
        stack = [(root, iter(needed))]
        while stack:
            instruction, remaining = stack[-1]
            for earlier in remaining:
                if earlier not in seen:
                    seen.add(earlier)
                    stack.append((earlier, iter(predecessors(earlier))))
                    break
            else:
                order.append(instruction)
                stack.pop()
    return order
