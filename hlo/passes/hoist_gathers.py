"""Gathers leave their loop, and their results join its state.

before: for i: use(all-gather(w[i]))
after:  all = all-gather(w); for i: use(all[i])
"""

from dataclasses import dataclass
from itertools import accumulate

from hlosim.hlo.analysis.equal_values import first_equals
from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.trip_counts import computation_scopes
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.loop_inputs import LoopInputs
from hlosim.hlo.editing.loops import add_state, loops_of, unshare_loops
from hlosim.hlo.editing.stacking import NotStackableError, Stacker
from hlosim.hlo.editing.transfers import Gather, drop_unused_operands, find_gathers, transfer_like
from hlosim.hlo.ir import Computation, Instruction, Module, attributes, post_order
from hlosim.hlo.ir.shapes import HBM_SPACE
from hlosim.hlo.passes.base import slice_grid
from hlosim.hlo.passes.what_if import Refusals, WhatIf, editable_loops, inline_communicating_calls
from hlosim.hlo.support.units import Bytes


@dataclass(frozen=True)
class _Hoist:
    gather: Gather
    result: Instruction
    """Ahead of the loop."""
    index: Instruction | None
    """In the loop: which slice of that an iteration takes. None if it takes it all."""


class HoistGathers(WhatIf):
    """Gather loop-invariant values, or all their slices at once, before the loop."""

    name = "hoist-gathers"
    threshold_option = "max_bytes"

    max_bytes: Bytes | None = None
    """For all the results that one loop carries."""

    def rewrite(self, builder: Builder, refusals: Refusals) -> bool:
        unshare_loops(builder)
        scopes, changed = computation_scopes(builder.module, slice_grid(builder.module)), False
        for holder, loop in editable_loops(builder.module, refusals):
            chosen, total = [], 0
            for hoist in _possible_hoists(builder, scopes.get(holder, Scope(None)), loop, refusals):
                if (
                    self.max_bytes is None
                    or total + hoist.result.shape.data_bytes <= self.max_bytes
                ):
                    chosen.append(hoist)
                    total += hoist.result.shape.data_bytes
                else:
                    refusals[hoist.gather.name] = "its loop would carry more than max_bytes"
            if chosen:
                _carry(builder, holder, loop, chosen)
                changed = True
        return changed

    def turning_points(self, module: Module) -> list[int]:
        """List the sizes at which each loop's gathers, in order, begin to fit."""
        inline_communicating_calls(draft := module.clone())
        builder, totals = Builder(draft), {0}
        scopes = computation_scopes(draft, slice_grid(draft))
        for holder, loop in loops_of(draft):
            hoists = _possible_hoists(builder, scopes.get(holder, Scope(None)), loop, {})
            totals.update(accumulate(hoist.result.shape.data_bytes for hoist in hoists))
        return sorted(totals)


def _possible_hoists(
    builder: Builder, scope: Scope, loop: Instruction, refusals: Refusals
) -> list[_Hoist]:
    """List the gathers that could leave the loop, which runs in this scope.

    Their new instructions are made, but belong to no computation yet.
    """
    body = loop.callee("body")
    if not (gathers := find_gathers(builder, body, refusals)):
        return []
    inputs = LoopInputs(builder, loop, [each.shard for each in gathers], opens_fusions=True)
    varying = set(inputs.state) - inputs.invariants
    for instruction in inputs.draft.instructions:
        varying.update([] if varying.isdisjoint(instruction.operands) else [instruction])
    outside = inputs.maker(builder.elements(loop.operands[0]))
    inside = inputs.maker(builder.elements(body.parameters[0]))
    stacker = Stacker(builder, varying, outside, first_equals(inputs.draft, through_barriers=True))

    def hoisted(gather: Gather, shard: Instruction) -> _Hoist:
        if reason := inputs.obstacle(shard):
            raise NotStackableError(reason)
        shape, is_async = gather.shape.in_space(HBM_SPACE), gather.transfer.is_async
        if shard not in varying:
            whole = transfer_like(builder, gather.transfer, [outside(shard)], [shape], is_async)
            return _Hoist(gather, whole.done, None)
        stack = stacker.stack(shard)
        if not _is_same_everywhere(stack.index, inputs, loop, scope):
            raise NotStackableError("the index of its slice may differ between devices")
        shape = shape.with_dims((stack.values.shape.dims[0], *shape.dims))
        whole = transfer_like(builder, gather.transfer, [stack.values], [shape], is_async)
        (axis,) = attributes.integers(whole.start, "dimensions")
        whole.start.attributes["dimensions"] = f"{{{axis + 1}}}"
        return _Hoist(gather, whole.done, inside(stack.index))

    hoists = []
    for gather, shard in zip(gathers, inputs.values, strict=True):
        try:
            hoists.append(hoisted(gather, shard))
        except NotStackableError as reason:
            refusals[gather.name] = str(reason)
    return hoists


def _is_same_everywhere(
    index: Instruction, inputs: LoopInputs, loop: Instruction, scope: Scope
) -> bool:
    """Say whether all devices take the same slice.

    Otherwise a gather of slices is not a slice of the gather.
    """
    for instruction in post_order(
        [index], lambda x: [inputs.counters[x]] if x in inputs.counters else x.operands
    ):
        if instruction.opcode in ("partition-id", "replica-id"):
            return False
        if instruction.opcode == "parameter":
            place = (inputs.state.index(instruction),) if loop.shape.is_tuple else ()
            initial = scope.value(loop.operands[0], place)
            if initial is None or len(initial) > 1:
                return False
    return True


def _carry(builder: Builder, holder: Computation, loop: Instruction, hoists: list[_Hoist]) -> None:
    body = loop.callee("body")
    replacements: dict[Instruction, Instruction] = {}
    for hoist, whole in zip(
        hoists, add_state(builder, holder, loop, [h.result for h in hoists]), strict=True
    ):
        builder.source = hoist.gather.transfer.start
        part = whole if hoist.index is None else _slice(builder, whole, hoist.index, hoist.gather)
        replacements |= dict.fromkeys(hoist.gather.results, part)
    body.replace(replacements)
    drop_unused_operands(body, {hoist.gather.transfer: None for hoist in hoists})


def _slice(builder: Builder, whole: Instruction, index: Instruction, gather: Gather) -> Instruction:
    """Take one iteration's part, in the gather's own layout, which a bitcast would read."""
    shape, zero = gather.shape, builder.constant(0, index.shape.element_type)
    sizes, starts = (1, *shape.dims), [index, *[zero] * shape.rank]
    part = builder.make(
        "dynamic-slice", shape.with_dims(sizes), [whole, *starts], dynamic_slice_sizes=sizes
    )
    row = builder.reshape(part, shape.dims)
    if shape.minor_to_major != row.shape.minor_to_major:
        row.opcode = "reshape"
    row.shape = shape
    return row
