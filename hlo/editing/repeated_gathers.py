"""Finds the layers whose backward pass gathers again what their forward pass has gathered."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np

from hlosim.hlo.analysis.disguised_gathers import DisguisedGather, looks_like_gather, prove_gather
from hlosim.hlo.analysis.equal_gathers import identity_of
from hlosim.hlo.analysis.equal_values import ValueNumbers, argument_name, long_dims
from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.trip_counts import (
    MAX_STEPPED_ITERATIONS,
    Counter,
    find_counter,
    uniform_trip_count,
)
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.transfers import CollectiveEnds, Gather, find_gathers
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ir.marks import is_costed_whole
from hlosim.hlo.ops.groups import Grid
from hlosim.hlo.ops.opcodes import MATMULS, sequenced_computations

_RECOMPUTED = re.compile(r"(^|/)(checkpoint|remat2?)(/|$)")
_LAYER_NUMBER = re.compile(r"[\[_/.](\d+)")


@dataclass(frozen=True)
class GatheredAgain:
    """A gather of the forward pass, and the later ones of the same data."""

    first: Gather
    repeats: list[Gather]
    argument: str
    """The name of the step's argument that is gathered. Empty for an activation."""


@dataclass(frozen=True)
class CountedLoop:
    loop: Instruction
    counter: Counter
    count: int


@dataclass(frozen=True)
class RegatheringLayers:
    """One layer under `jax.checkpoint`, or all the layers of a scan."""

    holder: Computation
    gathers: list[GatheredAgain]
    barrier: Instruction | None = None
    loops: tuple[CountedLoop, CountedLoop] | None = None
    """A scan's forward loop and its backward one."""

    @property
    def count(self) -> int:
        return self.loops[0].count if self.loops else 1

    @property
    def start(self) -> Instruction:
        """Where their backward pass begins."""
        if self.loops:
            return self.loops[1].loop
        return self.barrier or self.gathers[0].repeats[-1].transfer.done


def find_regathering_layers(
    builder: Builder, grid: Grid | None, refusals: dict[str, str]
) -> list[RegatheringLayers]:
    """List them from the last layer to the first, in a module whose calls are inlined."""
    computations = sequenced_computations(builder.module)
    gathers = {each: _gathers(builder, each, grid, refusals) for each in computations}
    finder = _Finder(grid, gathers, builder.module.is_scheduled)
    found: list[RegatheringLayers] = []
    for holder in reversed(computations):
        layers = [*finder.checkpointed(holder)]
        if not builder.module.is_scheduled:  # a backend has peeled and pipelined the loops
            layers += finder.scanned(holder)
        places = {instruction: place for place, instruction in enumerate(holder.instructions)}
        found += sorted(layers, key=lambda each: places[each.start])
    return found


def _gathers(
    builder: Builder, computation: Computation, grid: Grid | None, refusals: dict[str, str]
) -> list[Gather]:
    """List the true and the disguised gathers, in the order in which they end."""
    gathers, scope = find_gathers(builder, computation, refusals), Scope(grid)
    ordered = computation.control_ends()
    for each in filter(looks_like_gather, computation.instructions):
        if each not in ordered and isinstance(proof := prove_gather(each, scope), DisguisedGather):
            gathers.append(Gather(CollectiveEnds(each, each), proof.shard, [each]))
    places = {instruction: place for place, instruction in enumerate(computation.instructions)}
    return sorted(gathers, key=lambda gather: places[gather.transfer.done])


class _Finder:
    def __init__(
        self, grid: Grid | None, gathers: dict[Computation, list[Gather]], is_scheduled: bool
    ) -> None:
        self._devices, self._gathers, self._numbers = Scope(grid), gathers, ValueNumbers()
        self._is_scheduled = is_scheduled

    def checkpointed(self, holder: Computation) -> list[RegatheringLayers]:
        """Group repeated gathers into layers, by the barrier that `jax.checkpoint` leaves."""
        scope, layers = Scope(None), dict[Hashable, RegatheringLayers]()
        for first, *repeats in self._by_data(holder, scope).values():
            if not repeats:
                continue
            argument, barrier = argument_name(first.shard, scope), _barrier_before(repeats[-1])
            layer: Hashable
            if barrier and barrier is not _barrier_before(first):
                layer = barrier
            elif self._is_scheduled and _is_recomputed(repeats[-1]) and not _is_recomputed(first):
                # The backend has removed the barriers, so only names tell the layers apart.
                layer = number[1] if (number := _LAYER_NUMBER.search(argument)) else first
            else:
                continue
            layers.setdefault(layer, RegatheringLayers(holder, [], barrier)).gathers.append(
                GatheredAgain(first, repeats, argument)
            )
        return list(layers.values())

    def scanned(self, holder: Computation) -> Iterator[RegatheringLayers]:
        """Pair each loop with an earlier one that gathered the same slices in reverse order."""
        scope, waiting = Scope(None), list[tuple[CountedLoop, dict[Hashable, GatheredAgain]]]()
        for counted in self._gathering_loops(holder, scope):
            loop, counter, body = counted.loop, counted.counter, counted.loop.callee("body")
            values = counter.values(np.arange(counted.count))
            in_order = scope.iterations(loop, counter.index, values)
            forwards = self._by_data(body, in_order)
            backwards = self._by_data(body, scope.iterations(loop, counter.index, values[::-1]))
            for earlier in reversed(waiting):
                forward, firsts = earlier
                if gathers := [
                    GatheredAgain(first.first, backwards[data], first.argument)
                    for data, first in firsts.items()
                    if data in backwards
                ]:
                    waiting.remove(earlier)
                    barrier = _barrier_before(gathers[0].repeats[-1])
                    yield RegatheringLayers(holder, gathers, barrier, (forward, counted))
                    break
            else:
                firsts = {
                    data: GatheredAgain(first, [], argument_name(first.shard, in_order))
                    for data, (first, *_) in forwards.items()
                    if data not in backwards  # or else every iteration gathers the same
                }
                waiting.append((counted, firsts))

    def _gathering_loops(self, holder: Computation, scope: Scope) -> Iterator[CountedLoop]:
        for loop in holder.having("while"):
            if not self._gathers[loop.callee("body")] or is_costed_whole(loop):
                continue
            counter, count = find_counter(loop, scope), uniform_trip_count(loop, scope) or 0
            if not counter or len(counter.index) != 1 or loop in holder.control_ends():
                continue
            if 0 < count <= MAX_STEPPED_ITERATIONS and count == counter.trip_count():
                yield CountedLoop(loop, counter, count)

    def _by_data(self, computation: Computation, scope: Scope) -> dict[Hashable, list[Gather]]:
        """Group a computation's gathers by the data that they gather."""
        equal: dict[Hashable, list[Gather]] = {}
        for gather in self._gathers[computation]:
            if identity := identity_of(gather.transfer.start, self._devices):
                # A partitioner gathers a scan's slice before it is squeezed, or after.
                shape, traits = gather.shape, identity.traits
                form = shape.with_explicit_layout() if self._is_scheduled else long_dims(shape)
                axis = [long_dims(shape.with_dims(shape.dims[:d])) for d in traits.dimensions]
                data = self._numbers.of(gather.shard, scope), form, traits.groups, *axis
                equal.setdefault(data, []).append(gather)
        return equal


def _barrier_before(gather: Gather) -> Instruction | None:
    value = gather.shard
    while value.operands and value.opcode not in (*MATMULS, "opt-barrier", "while"):
        value = value.operands[0]
    return value if value.opcode == "opt-barrier" else None


def _is_recomputed(gather: Gather) -> bool:
    return bool(_RECOMPUTED.search(attributes.op_name(gather.transfer.start)))
