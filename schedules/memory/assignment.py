"""The memory that a finished schedule takes, by the rules of XLA's buffer assignment.

Arguments, results and constants have allocations of their own for the whole run. Temporaries,
the largest first, lodge in a result's allocation while it is vacant. The rest share a heap, in
which a kernel's result may take the place of an operand that dies there.
"""

from collections.abc import Iterator

from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.schedules.memory.buffers import Buffer
from hlosim.schedules.memory.liveness import Lifetime, Liveness
from hlosim.schedules.memory.sharing import may_overwrite
from hlosim.schedules.memory.tenants import Tenant, find_tenants
from hlosim.schedules.memory.vacancies import Vacancies


class Assignment(Liveness):
    """The footprints in HBM of a module whose order is final. Its peak is XLA's.

    A buffer that lodges in a result's allocation adds no bytes, and so has no lifetime.
    """

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._arrays = {
            instruction: value[()]
            for buffers in self.buffers.values()
            for instruction, value in buffers.values.items()
            if () in value
        }
        self._tenants = find_tenants(self)
        self._allocations: dict[Tenant, int] = {}
        """The number of the allocation of each tenant that is not on the heap."""
        self._reserved: list[Buffer] = []
        """The results and constants that have allocations besides the arguments'."""
        self._assign()

    def _assign(self) -> None:
        results = {self._tenants[b] for b in self.buffers[self.module.entry].results.values()}
        arguments, vacancies = set(self.arguments), Vacancies(self._takes_over)
        for number, tenant in enumerate(self._largest_first(results)):
            buffer, is_constant = tenant.buffer, tenant.buffer.owner.opcode == "constant"
            if buffer in arguments or tenant in results or is_constant:
                self._allocations[tenant] = number
                if buffer not in arguments:
                    self._reserved.append(buffer)
                if tenant in results and not is_constant:
                    vacancies.open(number, tenant.stays)
            elif tenant.has_all_stays:
                found = vacancies.lodge(tenant.stays, self._operand_allocations(buffer.owner))
                if found is not None:
                    self._allocations[tenant] = found

    def _largest_first(self, results: set[Tenant]) -> list[Tenant]:
        """Of equal ones, XLA takes the results first, and then goes in post order."""
        order = (x for computation in reversed(self.computations) for x in computation.post_order())
        ranks = {instruction: rank for rank, instruction in enumerate(order)}
        return sorted(
            (
                tenant
                for tenant in dict.fromkeys(self._tenants.values())
                if tenant.buffer.size_bytes
            ),
            key=lambda t: (-t.buffer.size_bytes, t not in results, ranks[t.buffer.owner]),
        )

    def _operand_allocations(self, kernel: Instruction) -> Iterator[int]:
        for operand in () if kernel.shape.is_tuple else kernel.operands:
            if (array := self._arrays.get(operand)) and self._tenants[array] in self._allocations:
                yield self._allocations[self._tenants[array]]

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
            if self._tenants[lifetime.buffer] not in self._allocations
            or (lifetime.sign > 0 and lifetime.buffer in homes)  # it waits for its home
        ]
        reserved = self._reserved if computation is self.module.entry else []
        return [*self._with_sharing(on_heap), *(Lifetime(buffer, 0, end) for buffer in reserved)]

    def _with_sharing(self, on_heap: list[Lifetime]) -> Iterator[Lifetime]:
        """Start a result one place later if it takes over from an operand, which counts there.

        XLA does so only for plain values, and looks through no bitcast or tuple for the operand.
        """
        ends = {x.buffer: x.last for x in on_heap if self._tenants[x.buffer].has_one_value}
        for lifetime in on_heap:
            new, first = lifetime.buffer, lifetime.first
            for operand in new.owner.operands if self._tenants[new].has_one_value else ():
                old = self._arrays.get(operand)
                dies_here = old and old.owner is operand and ends.get(old) == first
                if old and dies_here and may_overwrite(new.owner, new.index, operand):
                    del ends[old]
                    first += 1
                    break
            yield lifetime if first == lifetime.first else lifetime._replace(first=first)
