"""The last layers keep what their forward pass gathered, so their backward pass need not gather.

    before: a = f(all-gather(w)); ...; h(all-gather(opt-barrier(w)))
    after:  g = all-gather(w); a = f(g); ...; h(g)

In a scan, the forward loop stacks what it gathers and the backward loop takes slices of that. It
is what JAX makes of a gather that has moved out of `jax.checkpoint`. No compiler does it.
"""

from collections.abc import Iterator

from pydantic import NonNegativeInt

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.loops import add_state, split_loop, unshare_loops
from hlosim.hlo.editing.repeated_gathers import (
    CountedLoop,
    GatheredAgain,
    RegatheringLayers,
    find_regathering_layers,
)
from hlosim.hlo.editing.transfers import drop_unused_operands
from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.passes.base import slice_grid
from hlosim.hlo.passes.what_if import Refusals, WhatIf, with_calls_inlined


class KeepGathers(WhatIf):
    """Keep the last layers' gathered weights for the backward pass, and gather them only once."""

    name = "keep-gathers"
    threshold_option = "layers"

    layers: NonNegativeInt | None = None
    """How many layers keep theirs, counting from the last. Unset: all."""

    def rewrite(self, builder: Builder, refusals: Refusals) -> bool:
        unshare_loops(builder)
        found = find_regathering_layers(builder, slice_grid(builder.module), refusals)
        chosen = list(self.chosen(found))
        unrolled: dict[Computation, list[GatheredAgain]] = {}
        for layers, _ in chosen:
            if not layers.loops:
                unrolled.setdefault(layers.holder, []).extend(layers.gathers)
        for holder, gathers in unrolled.items():
            _use_instead(builder, holder, [(gather, gather.first.results[0]) for gather in gathers])
        for layers, count in chosen:
            if layers.loops:
                _keep_in_scan(builder, layers, *layers.loops, count)
        return bool(chosen)

    def turning_points(self, module: Module) -> list[int]:
        return list(range(sum(layers.count for layers in regathering_layers(module)) + 1))

    def chosen(self, found: list[RegatheringLayers]) -> Iterator[tuple[RegatheringLayers, int]]:
        """Yield those that keep their gathers, each with how many of its layers do."""
        left = sum(layers.count for layers in found) if self.layers is None else self.layers
        for layers in found:
            if count := min(left, layers.count):
                left -= count
                yield layers, count


def regathering_layers(module: Module) -> list[RegatheringLayers]:
    """List the layers that gather again, from the last to the first, and edit nothing."""
    return find_regathering_layers(Builder(with_calls_inlined(module)), slice_grid(module), {})


def _use_instead(
    builder: Builder, computation: Computation, kept: list[tuple[GatheredAgain, Instruction]]
) -> None:
    repeats = {
        repeat: builder.reshape(value, repeat.shape.dims)
        for gather, value in kept
        for repeat in gather.repeats
    }
    computation.replace({x: value for repeat, value in repeats.items() for x in repeat.results})
    computation.restore_order()
    drop_unused_operands(computation, {repeat.transfer: None for repeat in repeats})


def _keep_in_scan(
    builder: Builder,
    layers: RegatheringLayers,
    forward: CountedLoop,
    backward: CountedLoop,
    count: int,
) -> None:
    """Give the kept layers loops of their own, and pass their gathers from one to the other."""
    holder, gathers, total = layers.holder, layers.gathers, layers.count
    split_loop(builder, holder, forward.loop, forward.counter, range(total - count, total))
    split_loop(builder, holder, backward.loop, backward.counter, range(count))

    builder.source = gathers[0].first.transfer.start
    shapes = [each.first.shape for each in gathers]
    empty = [builder.fill(0, shape.with_dims((count, *shape.dims))) for shape in shapes]
    stacks = add_state(builder, holder, forward.loop, empty)
    body, slot = forward.loop.callee("body"), _iterations_from(builder, forward, total - count)
    for place, (gather, stack) in enumerate(zip(gathers, stacks, strict=True), -len(gathers)):
        row = builder.reshape(gather.first.results[0], (1, *gather.first.shape.dims))
        body.root.operands[place] = builder.make(
            "dynamic-update-slice", stack.shape, [stack, row, *_starts(builder, slot, row)]
        )
    body.restore_order()

    builder.source = gathers[0].repeats[0].transfer.start
    filled = builder.elements(forward.loop)[-len(gathers) :]
    stacks = add_state(builder, holder, backward.loop, filled)
    slot, kept = builder.op("negate", _iterations_from(builder, backward, count - 1)), []
    for gather, stack, shape in zip(gathers, stacks, shapes, strict=True):
        sizes = (1, *shape.dims)
        operands = [stack, *_starts(builder, slot, stack)]
        row = builder.make(
            "dynamic-slice", shape.with_dims(sizes), operands, dynamic_slice_sizes=sizes
        )
        kept.append((gather, row))
    _use_instead(builder, backward.loop.callee("body"), kept)


def _iterations_from(builder: Builder, counted: CountedLoop, iteration: int) -> Instruction:
    """In the body, compute the current iteration minus `iteration`, as numbered before a split."""
    counter = counted.counter
    value = builder.element(counted.loop.callee("body").parameters[0], counter.index[0])
    origin = builder.constant(counter.first + iteration * counter.step, counter.element_type)
    distance = builder.op("subtract", value, origin)
    if counter.step == 1:
        return distance
    return builder.op("divide", distance, builder.constant(counter.step, counter.element_type))


def _starts(builder: Builder, slot: Instruction, array: Instruction) -> list[Instruction]:
    return [slot, *[builder.constant(0, slot.shape.element_type)] * (array.shape.rank - 1)]
