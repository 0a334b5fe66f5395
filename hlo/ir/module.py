"""A module is a whole program: its computations, its header and what is known of its source."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal

from hlosim.hlo.ir.graph import Computation, Instruction, copy_instructions, post_order
from hlosim.hlo.ir.pickling import flattened, rebuilt
from hlosim.hlo.ir.printer import attribute_text, computation_text

ChipKind = Literal["tpu", "gpu"]
DumpPlatform = ChipKind | Literal["cpu"]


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
    backend: DumpPlatform | None = None
    """Its compiler, noted before passes remove the marks that show it."""

    @property
    def is_scheduled(self) -> bool:
        return self.attributes.get("is_scheduled") == "true"

    def instructions(self) -> Iterator[Instruction]:
        return chain.from_iterable(computation.instructions for computation in self.computations)

    def restore_order(self) -> None:
        """After edits, pull new computations in front of their first caller."""
        self.computations = post_order(self.computations, lambda caller: caller.called)

    def clone(self) -> Module:
        clones: dict[Computation, Computation] = {}
        for computation in self.computations:
            copies = copy_instructions(computation.instructions, {}, lambda name: name)
            for instruction in [each for each in copies.values() if each.callees]:
                for key, callees in instruction.callees.items():
                    instruction.callees[key] = tuple(clones[callee] for callee in callees)
            clones[computation] = Computation(
                computation.name,
                list(copies.values()),
                copies[computation.root],
                dict(computation.attributes),
            )
        return Module(
            self.name,
            list(clones.values()),
            clones[self.entry],
            dict(self.attributes),
            dict(self.tables),
            self.source,
            list(self.notes),
            self.backend,
        )

    def __reduce__(self) -> tuple[Callable[..., Module], tuple[object, ...]]:
        rest = (self.attributes, self.tables, self.source, self.notes, self.backend)
        entry = self.computations.index(self.entry)
        return _unpickled, (self.name, flattened(self.computations), entry, rest)

    def __str__(self) -> str:
        blocks = [f"HloModule {self.name}{attribute_text(self.attributes)}"]
        blocks += ["\n".join([title, *rows]) for title, rows in self.tables.items()]
        blocks += [computation_text(each, each is self.entry) for each in self.computations]
        return "\n\n".join(blocks) + "\n"

    def __repr__(self) -> str:
        return f"<HloModule {self.name}>"


def _unpickled(name: str, flat: list[Any], entry: int, rest: tuple[Any, ...]) -> Module:
    computations = rebuilt(flat)
    return Module(name, computations, computations[entry], *rest)


class Names:
    """Hands out names that are not taken yet."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._last_suffix: dict[str, int] = {}

    @classmethod
    def of(cls, module: Module) -> Names:
        """Reserve the module's names, and its origins' too, so that no override hits a new one."""
        taken = {computation.name for computation in module.computations}
        for instruction in module.instructions():
            taken.add(instruction.name)
            if instruction.inherited:
                taken.add(instruction.inherited[0].name)
        return cls(taken)

    def fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._last_suffix[stem] = suffix = self._last_suffix.get(stem, 0) + 1
            name = f"{stem}.{suffix}"
        self._taken.add(name)
        return name
