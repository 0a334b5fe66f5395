"""The bytes that are live in one memory space at each instruction of a schedule."""

import itertools
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.shapes import HBM_SPACE
from hlosim.hlo.ops.custom_calls import Role, role_of
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, sequenced_computations
from hlosim.schedules.memory.buffers import Buffer, Buffers, find_buffers


class Lifetime(NamedTuple):
    """Positions in a computation, both inclusive."""

    buffer: Buffer
    first: int
    last: int
    sign: int = 1
    """-1 for a parameter's memory between its old value's last use and its new value."""


@dataclass(frozen=True)
class Footprint:
    """What a computation needs beyond its parameters, for each instruction in order."""

    lifetimes: list[Lifetime]
    own_bytes: list[int]
    """The bytes of its own buffers that are live."""
    live_bytes: list[int]
    """The same, plus the peak of the instruction's callees."""

    @cached_property
    def peak_bytes(self) -> int:
        return max(self.live_bytes)


class Liveness:
    """Footprints of a module's computations. `update` one after changing its order."""

    def __init__(
        self, module: Module, space: int = HBM_SPACE, like: "Liveness | None" = None
    ) -> None:
        """`like` is the same module's liveness in another space, whose analysis is reused."""
        self.module, self.space = module, space
        self.computations = sequenced_computations(module)
        self.buffers: dict[Computation, Buffers] = (
            like.buffers if like else {each: find_buffers(each) for each in self.computations}
        )
        self._loop_bodies = {
            loop.callee("body") for each in self.computations for loop in each.having("while")
        }
        self.homes: dict[Computation, dict[Buffer, Buffer]] = (
            like.homes if like else {each: self._homes(each) for each in self.computations}
        )
        """Each result's home: the parameter whose memory it reuses, as loop state or a donation."""

    @cached_property
    def footprints(self) -> dict[Computation, Footprint]:
        return self.update_all()

    @cached_property
    def arguments(self) -> list[Buffer]:
        entry = self.module.entry
        return [
            b for parameter in entry.parameters for b in self.buffers[entry].allocated[parameter]
        ]

    @cached_property
    def argument_bytes(self) -> int:
        return sum(map(self.size, self.arguments))

    @property
    def peak_bytes(self) -> int:
        """Arguments included, as in XLA's `peak_memory_in_bytes`."""
        return self.argument_bytes + self.footprints[self.module.entry].peak_bytes

    def size(self, buffer: Buffer) -> int:
        return buffer.shape.padded_bytes if buffer.shape.memory_space == self.space else 0

    def _homes(self, computation: Computation) -> dict[Buffer, Buffer]:
        buffers = self.buffers[computation]
        parameters = [buffers.values[parameter] for parameter in computation.parameters]
        results = buffers.results
        pairs: list[tuple[Buffer | None, Buffer | None]] = []
        if computation in self._loop_bodies:
            pairs = [(result, parameters[0].get(index)) for index, result in results.items()]
        elif computation is self.module.entry:
            pairs = [
                (results.get(output), parameters[number].get(index))
                for output, (number, index) in attributes.parameter_aliases(self.module).items()
                if number < len(parameters)
            ]
        homes = {result: home for result, home in pairs if result and home}
        if computation is self.module.entry:
            donors = attributes.buffer_donors(self.module)
            given = [parameters[n].get(index) for n, index in donors if n < len(parameters)]
            homes |= _match_donors([b for b in given if b], list(results.values()), homes)
        return homes

    def update_all(self) -> dict[Computation, Footprint]:
        self.footprints = {}
        for computation in self.computations:
            self.update(computation)
        return self.footprints

    def update(self, computation: Computation) -> Footprint:
        order, lifetimes = computation.instructions, self._lifetimes(computation)
        change, allocated = [0] * (len(order) + 2), [0] * (len(order) + 2)
        for buffer, first, last, sign in lifetimes:
            size = buffer.shape.padded_bytes
            change[first] += sign * size
            change[last + 1] -= sign * size
            if sign > 0:
                allocated[first] += size
        own = list(itertools.accumulate(change[: len(order)]))
        live = list(own)
        for position, each in enumerate(order):
            if each.opcode in CONTROL_FLOW:
                # A callee's peak holds its results, which were just counted as the caller's.
                live[position] += max(
                    self.footprints[self.fullest_callee(each)].peak_bytes - allocated[position], 0
                )
        self.footprints[computation] = Footprint(lifetimes, own, live)
        return self.footprints[computation]

    def fullest_callee(self, caller: Instruction) -> Computation:
        return max(caller.called, key=lambda callee: self.footprints[callee].peak_bytes)

    def _lifetimes(self, computation: Computation) -> list[Lifetime]:
        """List those of the buffers that take room in this space."""
        buffers, homes = self.buffers[computation], self.homes[computation]
        order, found = computation.instructions, []
        last_read = buffers.last_reads()
        last_read |= dict.fromkeys(buffers.results.values(), len(order))
        for position, each in enumerate(order):
            for buffer in buffers.allocated[each] if each.opcode != "parameter" else ():
                if not self.size(buffer):
                    continue
                if buffer not in homes:
                    # A joined view reuses its operands' memory, so it counts only after them.
                    is_view = each.opcode == "custom-call" and role_of(each) is Role.JOINED_VIEW
                    last = last_read.get(buffer, position)
                    found.append(Lifetime(buffer, position + is_view, last))
                elif (vacated := last_read.get(homes[buffer], position)) > position:
                    found.append(Lifetime(buffer, position, vacated))  # until its home is free
                elif vacated + 1 < position:
                    found.append(Lifetime(homes[buffer], vacated + 1, position - 1, sign=-1))
        return found


def _match_donors(
    donors: list[Buffer], results: list[Buffer], taken: dict[Buffer, Buffer]
) -> dict[Buffer, Buffer]:
    """Pair donated arguments with results of the same size, each in order, as XLA does."""
    by_size: dict[int, list[Buffer]] = defaultdict(list)
    in_use = {*results, *taken.values()}
    for donor in reversed(donors):
        if donor not in in_use:
            by_size[donor.size_bytes].append(donor)
    return {
        result: by_size[result.size_bytes].pop()
        for result in dict.fromkeys(results)
        if result not in taken and result.owner.opcode != "parameter" and by_size[result.size_bytes]
    }
