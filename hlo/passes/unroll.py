"""Writes out a loop's iterations, so that their gathers can merge and overlap.

before: while(state), 5 times body
after:  while(body(state)), 2 times body(body(.))        with factor=2
"""

from typing import Literal, Self

from pydantic import PositiveInt, model_validator

from hlosim.hlo.analysis.equal_values import first_equals
from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.analysis.trip_counts import computation_scopes, known_trip_counts
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.inlining import forward_tuple_elements, keep_layouts
from hlosim.hlo.editing.loops import loops_of, note_unrolling, set_trip_count, unshare_loops
from hlosim.hlo.ir import Computation, Instruction, Module, post_order
from hlosim.hlo.ops.async_forms import chain_end
from hlosim.hlo.ops.collectives import as_collective, wrapped_collectives
from hlosim.hlo.ops.opcodes import VIEWS, has_side_effect
from hlosim.hlo.passes.base import slice_grid
from hlosim.hlo.passes.what_if import Refusals, WhatIf, editable_loops
from hlosim.hlo.support.errors import SettingError, suggest

MAX_INSTRUCTIONS = 5_000_000
_CHAINS = (
    "it holds the TPU compiler's overlapped chains of fusions. "
    "Use a dump from before the backend (--xla_dump_hlo_pass_re=spmd)"
)


class Unroll(WhatIf):
    """Unroll loops of known trip count, by a factor or fully."""

    name = "unroll"

    factor: PositiveInt | Literal["full"] = "full"
    full: bool | None = None
    """Another way to say `factor=full`."""
    loop: str = "all"

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.full not in (None, self.factor == "full"):
            raise ValueError("give either factor=N or full=true.")
        return self

    def rewrite(self, builder: Builder, refusals: Refusals) -> bool:
        module = builder.module
        unshare_loops(builder)
        counts, changed = known_trip_counts(module, slice_grid(module)), set[Computation]()
        for holder, loop in self._chosen(module, refusals):
            count = counts.get(loop)
            factor = self.factor if isinstance(self.factor, int) else count or 0
            if self.factor == 1:
                continue
            if count is None:
                refusals[loop.name] = "its trip count is unknown, or differs between devices"
            elif reason := _obstacle(loop, min(count, factor + count % max(factor, 1)), module):
                refusals[loop.name] = reason
            else:
                changed.update(_unroll(builder, holder, loop, count, factor))
        module.restore_order()
        scopes = computation_scopes(module, slice_grid(module))
        for computation in (each for each in module.computations if each in changed):
            forward_tuple_elements(computation)
            _fold_counters(builder, computation, scopes.get(computation, Scope(None)))
            if not module.is_scheduled:
                _share_equal_shards(computation)
        return bool(changed)

    def _chosen(self, module: Module, refusals: Refusals) -> list[tuple[Computation, Instruction]]:
        loops, name = loops_of(module), self.loop.removeprefix("%")
        chosen = [
            (holder, loop) for holder, loop in loops if name in ("all", loop.name, loop.loaded_name)
        ]
        if not chosen and name != "all":
            hint = suggest(name, (loop.name for _, loop in loops))
            raise SettingError(f"pass unroll: there is no loop named `{name}`. {hint}")
        editable = set(editable_loops(module, refusals))
        return [each for each in chosen if each in editable]


def all_inside(computation: Computation) -> list[Instruction]:
    callees = post_order([computation], lambda c: [x for i in c.instructions for x in i.called])
    return [instruction for callee in callees for instruction in callee.instructions]


def _obstacle(loop: Instruction, copies: int, module: Module) -> str | None:
    body = all_inside(loop.callee("body"))
    if any(
        has_side_effect(instruction) or as_collective(instruction)
        for instruction in all_inside(loop.callee("condition"))
    ):
        return "its condition has side effects or communicates"
    carriers = (i for i in body if i.opcode == "fusion" and i.attributes.get("kind") != "kCustom")
    if any(map(chain_end, body)) or any(map(wrapped_collectives, carriers)):
        return _CHAINS
    written = sum(len(computation.instructions) for computation in module.computations)
    if copies * len(body) + written > MAX_INSTRUCTIONS:
        raise SettingError(
            f"pass unroll: `{loop.name}` would make over the limit of {MAX_INSTRUCTIONS:,} "
            "instructions. Give a smaller factor."
        )
    return None


def _unroll(
    builder: Builder, holder: Computation, loop: Instruction, count: int, factor: int
) -> list[Computation]:
    """Unroll one loop, and return the computations that changed.

    The remainder is peeled off the front, so the condition can stay as it is.
    """
    body = loop.callee("body")
    (parameter,) = body.parameters

    def iterations(state: Instruction, times: int) -> tuple[list[Instruction], Instruction]:
        made: list[Instruction] = []
        for _ in range(times):
            made += keep_layouts(body, bound := {parameter: state}, builder.names)
            copies = builder.copy_all(body.instructions, bound)
            made += [copies[each] for each in body.instructions if each is not parameter]
            state = copies[body.root]
        return made, state

    stays = 0 < 2 * factor <= count
    peeled, state = iterations(loop.operands[0], count % factor if stays else count)
    place = holder.instructions.index(loop)
    holder.instructions[place:place] = peeled
    for instruction in peeled[: len(body.instructions)]:
        if instruction.opcode not in VIEWS:
            instruction.control_predecessors += loop.control_predecessors
    if not stays:
        holder.replace({loop: state})
        return [holder]
    loop.operands = [state]
    more, body.root = iterations(body.root, factor - 1)
    body.instructions += more
    set_trip_count(loop, count // factor)
    note_unrolling(loop, factor, count % factor)
    return [holder, body]


def _fold_counters(builder: Builder, computation: Computation, scope: Scope) -> None:
    """Turn scalars that are now the same known number on every device into constants."""
    ordered, constants = computation.control_ends(), {}
    for instruction in computation.instructions:
        shape = instruction.shape
        is_scalar = not shape.rank and (shape.is_integer or shape.element_type == "pred")
        if is_scalar and instruction.operands and instruction not in ordered:
            value = scope.value(instruction)
            if value is not None and len(value) == 1:
                constants[instruction] = builder.constant(value[0], shape.element_type)
                constants[instruction].shape = shape
    computation.replace(constants)


def _share_equal_shards(computation: Computation) -> None:
    """Merge the cheap work that prepares what is gathered, as XLA's ordinary CSE would."""
    first = first_equals(computation, through_barriers=False)
    ordered = computation.control_ends()
    for instruction in computation.instructions:
        if instruction.opcode == "all-gather":
            instruction.operands = [x if x in ordered else first[x] for x in instruction.operands]
