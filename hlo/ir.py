"""Instructions, computations and modules.

One record serves every opcode, and attributes stay as they were written (see `attributes`), so
opcodes and attributes that hlosim has never heard of survive a round trip.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Literal, TypeVar

from hlosim.hlo.errors import InvalidModuleError
from hlosim.hlo.shapes import Shape

Backend = Literal["tpu", "gpu", "cpu"]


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

    @property
    def predecessors(self) -> Sequence[Instruction]:
        """Everything that must run first."""
        if self.control_predecessors:
            return [*self.operands, *self.control_predecessors]
        return self.operands

    @property
    def called(self) -> list[Computation]:
        return [callee for callees in self.callees.values() for callee in callees]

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
        """A twin under another name, with other operands and no control edges."""
        return Instruction(
            name,
            self.shape,
            self.opcode,
            list(operands),
            dict(self.attributes),
            dict(self.callees),
            payload=self.payload,
            line=self.line,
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
        found = (each for each in self.instructions if each.opcode == "parameter")
        return sorted(found, key=lambda parameter: int(parameter.payload))

    def users(self) -> Users:
        """Each instruction's users, once each, in text order. Edits do not update it."""
        users: Users = {instruction: [] for instruction in self.instructions}
        for instruction in self.instructions:
            for operand in dict.fromkeys(instruction.operands):
                users[operand].append(instruction)
        return users

    def control_ends(self) -> set[Instruction]:
        """The instructions at either end of a control edge."""
        followers = (each for each in self.instructions if each.control_predecessors)
        return {end for each in followers for end in (each, *each.control_predecessors)}

    def post_order(self) -> list[Instruction]:
        """Depth first from each instruction that nothing uses, operands left to right."""
        used = {operand for each in self.instructions for operand in each.operands}
        return post_order(each for each in self.instructions if each not in used)

    def redirect(self, replacements: Mapping[Instruction, Instruction]) -> None:
        """Give every use of each key, being the root included, to its value."""

        def final(instruction: Instruction) -> Instruction:
            while instruction in replacements:
                instruction = replacements[instruction]
            return instruction

        if not replacements:
            return
        for each in self.instructions:
            each.operands = [final(operand) for operand in each.operands]
            if each.control_predecessors:
                earlier = dict.fromkeys(map(final, each.control_predecessors))
                each.control_predecessors = tuple(e for e in earlier if e is not each)
        self.root = final(self.root)

    def replace(self, replacements: Mapping[Instruction, Instruction]) -> None:
        """Drop each key, and let its value stand for it. A new one takes its place in the order."""
        if replacements:
            pairs = ((each, replacements.get(each, each)) for each in self.instructions)
            self.instructions = post_order(each for pair in pairs for each in pair)
            self.redirect(replacements)
            self.instructions = [each for each in self.instructions if each not in replacements]

    def restore_order(self) -> None:
        """After edits, pull new and misplaced instructions in front of their first user."""
        self.instructions = post_order([*self.instructions, self.root])

    def __repr__(self) -> str:
        return f"<computation {self.name}>"


@dataclass(slots=True, eq=False, repr=False)
class Module:
    name: str
    computations: list[Computation]
    """Callees come before their callers."""
    entry: Computation
    attributes: dict[str, str] = field(default_factory=dict)
    tables: dict[str, list[str]] = field(default_factory=dict)
    """The stack-frame tables, row by row as written."""
    source: str = ""
    """Where the text came from, for messages."""
    notes: list[str] = field(default_factory=list)
    """What loading and passes assumed. Results list these."""
    backend: Backend | None = None
    """Its compiler, noted before passes remove the marks that show it."""

    @property
    def is_scheduled(self) -> bool:
        return self.attributes.get("is_scheduled") == "true"

    def instructions(self) -> Iterator[Instruction]:
        for computation in self.computations:
            yield from computation.instructions

    def restore_order(self) -> None:
        """After edits, pull new computations in front of their first caller."""
        self.computations = post_order(
            self.computations,
            lambda caller: [c for each in caller.instructions if each.callees for c in each.called],
        )

    def clone(self) -> Module:
        twins: dict[Computation, Computation] = {}
        for computation in self.computations:
            copies = copy_instructions(computation.instructions, {}, lambda name: name)
            for each in copies.values():
                for key, callees in each.callees.items():
                    each.callees[key] = tuple(twins[callee] for callee in callees)
            twins[computation] = Computation(
                computation.name,
                list(copies.values()),
                copies[computation.root],
                dict(computation.attributes),
            )
        return Module(
            self.name,
            list(twins.values()),
            twins[self.entry],
            dict(self.attributes),
            dict(self.tables),
            self.source,
            list(self.notes),
            self.backend,
        )

    def __reduce__(self) -> tuple[Callable[..., Module], tuple[object, ...]]:
        from hlosim.hlo.pickling import flattened, rebuilt  # it imports this file

        return rebuilt, flattened(self)

    def __str__(self) -> str:
        from hlosim.hlo.text.printer import module_text  # the printer imports this file

        return module_text(self)

    def __repr__(self) -> str:
        return f"<HloModule {self.name}>"


class Names:
    """Hands out names that are not taken yet."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._last_suffix: dict[str, int] = {}

    @classmethod
    def of(cls, module: Module) -> Names:
        instructions = (instruction.name for instruction in module.instructions())
        return cls([*instructions, *(computation.name for computation in module.computations)])

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._last_suffix[stem] = suffix = self._last_suffix.get(stem, 0) + 1
            name = f"{stem}.{suffix}"
        self._taken.add(name)
        return name


def copy_instructions(
    instructions: Iterable[Instruction],
    bound: Mapping[Instruction, Instruction],
    rename: Callable[[str], str],
) -> dict[Instruction, Instruction]:
    """Each original's copy. One that is in `bound` is not copied: its value there stands for it."""
    copies = dict(bound)
    for each in instructions:
        if each not in bound:
            copies[each] = twin = each.copy(rename(each.name), [copies[o] for o in each.operands])
            if each.control_predecessors:
                twin.control_predecessors = tuple(copies[p] for p in each.control_predecessors)
    return copies


Node = TypeVar("Node", Instruction, Computation)


def post_order(
    roots: Iterable[Node],
    predecessors: Callable[[Node], Iterable[Node]] = attrgetter("predecessors"),
) -> list[Node]:
    """Depth first, without recursion: real chains are longer than Python's stack."""
    order: list[Node] = []
    seen: set[Node] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(predecessors(root)))]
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
