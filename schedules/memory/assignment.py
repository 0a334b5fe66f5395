"""The memory that a finished schedule takes, by the rules of XLA's buffer assignment.

Arguments, results and constants have allocations of their own for the whole run. Temporaries,
the largest first, reuse a result's allocation while it is free. The rest share a heap, in
which a kernel's result may take the place of an operand that dies there.
"""

from collections.abc import Iterator

from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.schedules.memory.alias_sets import AliasSet, find_alias_sets
from hlosim.schedules.memory.buffers import Buffer
from hlosim.schedules.memory.free_intervals import FreeIntervals
from hlosim.schedules.memory.liveness import Lifetime, Liveness
from hlosim.schedules.memory.sharing import may_overwrite


class Assignment(Liveness):
    """The footprints in HBM of a module whose order is final. Its peak is XLA's.

    A buffer that reuses a result's allocation adds no bytes, and so has no lifetime.
    """

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._arrays = {
            instruction: value[()]
            for buffers in self.buffers.values()
            for instruction, value in buffers.values.items()
            if () in value
        }
        self._alias_sets = find_alias_sets(self)
        self._allocations: dict[AliasSet, int] = {}
        """The number of the allocation of each alias set that is not on the heap."""
        self._reserved: list[Buffer] = []
        """The results and constants that have allocations besides the arguments'."""
        self._assign()

    def _assign(self) -> None:
        results = {self._alias_sets[b] for b in self.buffers[self.module.entry].results.values()}
        arguments, free_intervals = set(self.arguments), FreeIntervals(self._takes_over)
        for number, alias_set in enumerate(self._largest_first(results)):
            buffer, is_constant = alias_set.buffer, alias_set.buffer.owner.opcode == "constant"
            if buffer in arguments or alias_set in results or is_constant:
                self._allocations[alias_set] = number
                if buffer not in arguments:
                    self._reserved.append(buffer)
                if alias_set in results and not is_constant:
                    free_intervals.open(number, alias_set.live_ranges)
            elif alias_set.has_all_ranges:
                found = free_intervals.allocate(
                    alias_set.live_ranges, self._operand_allocations(buffer.owner)
                )
                if found is not None:
                    self._allocations[alias_set] = found

    def _largest_first(self, results: set[AliasSet]) -> list[AliasSet]:
        """Of equal ones, XLA takes the results first, and then goes in post order."""
        order = (x for computation in reversed(self.computations) for x in computation.post_order())
        ranks = {instruction: rank for rank, instruction in enumerate(order)}
        return sorted(
            (
                alias_set
                for alias_set in dict.fromkeys(self._alias_sets.values())
                if alias_set.buffer.size_bytes
            ),
            key=lambda t: (-t.buffer.size_bytes, t not in results, ranks[t.buffer.owner]),
        )

    def _operand_allocations(self, kernel: Instruction) -> Iterator[int]:
        for operand in () if kernel.shape.is_tuple else kernel.operands:
            if (array := self._arrays.get(operand)) and self._alias_sets[
                array
            ] in self._allocations:
                yield self._allocations[self._alias_sets[array]]

    def _takes_over(self, new: Buffer, old: Buffer) -> bool:
        """Say whether `new` may be written over `old` by the last instruction to read that."""
        return any(
            self._arrays.get(operand) is old and may_overwrite(new.owner, new.index, operand)
            for operand in new.owner.operands
        )

    def _lifetimes(self, computation: Computation) -> list[Lifetime]:
        homes, end = self.homes[computation], len(computation.instructions)
        on_heap = [
            lifetime
            for lifetime in super()._lifetimes(computation)
            if self._alias_sets[lifetime.buffer] not in self._allocations
            or (lifetime.sign > 0 and lifetime.buffer in homes)  # it waits for its home
        ]
        reserved = self._reserved if computation is self.module.entry else []
        return [*self._with_sharing(on_heap), *(Lifetime(buffer, 0, end) for buffer in reserved)]

    def _with_sharing(self, on_heap: list[Lifetime]) -> Iterator[Lifetime]:
        """Start a result one place later if it takes over from an operand, which counts there.

        XLA does so only for plain values, and looks through no bitcast or tuple for the operand.
        """
        ends = {x.buffer: x.last for x in on_heap if self._alias_sets[x.buffer].has_one_value}
        for lifetime in on_heap:
            new, first = lifetime.buffer, lifetime.first
            for operand in new.owner.operands if self._alias_sets[new].has_one_value else ():
                old = self._arrays.get(operand)
                dies_here = old and old.owner is operand and ends.get(old) == first
                if old and dies_here and may_overwrite(new.owner, new.index, operand):
                    del ends[old]
                    first += 1
                    break
            yield lifetime if first == lifetime.first else lifetime._replace(first=first)
