"""The bytes that are live in HBM at each instruction of a schedule."""

import itertools
from collections import defaultdict
from dataclasses import dataclass

from hlosim.hlo import attributes
from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.opcodes import CONTROL_FLOW, ELEMENTWISE, sequenced_computations
from hlosim.schedules.buffers import Buffer, Buffers, find_buffers


@dataclass(frozen=True)
class Footprint:
    """What a computation needs beyond its parameters, for each instruction in order."""

    own_bytes: list[int]
    live_bytes: list[int]
    """With what the instruction's callees need at their fullest."""

    @property
    def peak_bytes(self) -> int:
        return max(self.live_bytes)


class Liveness:
    """Footprints of a module's computations. `update` one after changing its order."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.computations = sequenced_computations(module)
        self.buffers = {each: find_buffers(each) for each in self.computations}
        self._loop_bodies = {
            instruction.callee("body")
            for computation in self.computations
            for instruction in computation.instructions
            if instruction.opcode == "while"
        }
        self.footprints: dict[Computation, Footprint] = {}
        for computation in self.computations:
            self.update(computation)

    @property
    def argument_bytes(self) -> int:
        return sum(parameter.shape.hbm_bytes for parameter in self.module.entry.parameters)

    @property
    def peak_bytes(self) -> int:
        """Arguments included, as in XLA's `peak_memory_in_bytes`."""
        return self.argument_bytes + self.footprints[self.module.entry].peak_bytes

    def homes(self, computation: Computation) -> dict[Buffer, Buffer]:
        """The results that belong in a parameter's memory: loop state and donated arguments."""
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

    def update(self, computation: Computation) -> Footprint:
        buffers, order = self.buffers[computation], computation.instructions
        homes = self.homes(computation)
        last_read = buffers.last_reads() | dict.fromkeys(buffers.results.values(), len(order))
        change = [0] * (len(order) + 2)
        inside_callee = [0] * len(order)
        for position, instruction in enumerate(order):
            if instruction.opcode == "parameter":
                continue
            spare = _spare_operands(instruction, buffers, last_read, position)
            allocated = 0
            for buffer in buffers.allocated[instruction]:
                end = last_read.get(buffer, position)
                if buffer in homes:
                    # It moves home once the old value has been read for the last time.
                    end = last_read.get(homes[buffer], -1)
                    if end <= position:
                        continue
                reuses = buffer.size_bytes in spare
                if reuses:
                    spare.remove(buffer.size_bytes)
                change[position + reuses] += buffer.size_bytes
                change[end + 1] -= buffer.size_bytes
                allocated += buffer.size_bytes
            if instruction.opcode in CONTROL_FLOW:
                # A callee's peak holds its results, which were just counted as the caller's.
                fullest = max(self.footprints[callee].peak_bytes for callee in instruction.called)
                inside_callee[position] = max(fullest - allocated, 0)
        own = list(itertools.accumulate(change[: len(order)]))
        live = [outer + inner for outer, inner in zip(own, inside_callee, strict=True)]
        self.footprints[computation] = Footprint(own, live)
        return self.footprints[computation]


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


def _spare_operands(
    instruction: Instruction, buffers: Buffers, last_read: dict[Buffer, int], position: int
) -> list[int]:
    """The sizes of the operands that end here and that the result may overwrite as it goes."""
    ending = [
        buffer
        for buffer in buffers.read[instruction]
        if last_read[buffer] == position and buffer.owner.opcode != "parameter"
    ]
    if not ending or instruction.opcode in ELEMENTWISE:
        return [buffer.size_bytes for buffer in ending]
    if attributes.custom_call_target(instruction) == "ConcatBitcast":
        return [sum(buffer.size_bytes for buffer in ending)]
    if instruction.opcode != "fusion":
        return []
    scattered = _read_out_of_place(instruction.callee("calls"))
    unsafe = {
        buffer
        for number, operand in enumerate(instruction.operands)
        if number in scattered
        for buffer in buffers.values[operand].values()
    }
    return [buffer.size_bytes for buffer in ending if buffer not in unsafe]


def _read_out_of_place(fused: Computation) -> set[int]:
    """The parameters that reach an output through anything but elementwise operations."""
    moved: set[Instruction] = set()
    for each in reversed(fused.instructions):
        if each in moved or not (each.opcode in ELEMENTWISE or each.opcode in ("tuple", "bitcast")):
            moved.update(each.operands)
    return {int(each.payload) for each in moved if each.opcode == "parameter"}
