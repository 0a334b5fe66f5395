"""Algebraic rules, applied until none fires.

before: add(acc, reshape(dynamic-update-slice(broadcast(0), row, i, 0)))
after:  dynamic-update-slice(acc, add(dynamic-slice(acc, 0, i, 0), reshape(row)), 0, i, 0)
"""

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.ops.opcodes import unfused_computations
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.passes.dce import remove_dead_instructions, removing_what_dies
from hlosim.hlo.passes.simplify import arithmetic, movement, updates
from hlosim.hlo.passes.simplify.context import Context, SimplifyRule

_RULES: dict[str, list[SimplifyRule]] = {
    "add": [updates.add_where_the_update_lands],
    "broadcast": [movement.rearranged_fill],
    "constant": [arithmetic.uniform_constant],
    "convolution": [arithmetic.empty_product],
    "dot": [arithmetic.empty_product],
    "dynamic-slice": [updates.full_size_slice, updates.zero_idle_indices],
    "dynamic-update-slice": [updates.full_or_empty_update, updates.zero_idle_indices],
    "multiply": [arithmetic.integer_times_zero, arithmetic.product_of_exponentials],
    "power": [arithmetic.trivial_power],
    "reduce": [arithmetic.reduce_of_concatenate],
    "reshape": [
        movement.same_shape,
        movement.rearranged_fill,
        movement.reshape_of_reshape,
        updates.reshape_ahead_of_update,
    ],
    "reverse": [movement.rearranged_fill],
    "slice": [movement.same_shape, movement.slice_of_slice],
    "sort": [movement.rearranged_fill],
    "transpose": [movement.rearranged_fill],
}


class Simplify(Pass):
    """Accumulate sparse gradients in place, and apply other algebraic rules to a fixed point."""

    name = "simplify"

    layout_sensitive: bool = False
    enable_unconditional_reduce_of_concat_replacement: bool = True

    def apply(self, module: Module) -> bool:
        builder, changed = Builder(module), False
        with removing_what_dies(module) as spared:
            for computation in unfused_computations(module):
                while self._sweep(computation, builder):
                    remove_dead_instructions(computation, spared)  # some rules count users
                    changed = True
        return changed

    def _sweep(self, computation: Computation, builder: Builder) -> bool:
        context = Context(
            builder,
            computation,
            computation.users(),
            self.layout_sensitive,
            self.enable_unconditional_reduce_of_concat_replacement,
        )
        ordered = computation.control_ends()
        replacements: dict[Instruction, Instruction] = {}
        for each in computation.instructions:
            each.operands = [replacements.get(operand, operand) for operand in each.operands]
            if each.opcode not in _RULES or each in ordered or not context.may_rewrite(each):
                continue
            builder.source = each
            for rule in _RULES[each.opcode]:
                if (simpler := rule(each, context)) and context.can_stand_for(simpler, each):
                    if simpler not in context.users:
                        _inherit(simpler, each)
                    replacements[each] = simpler
                    break
        computation.replace(replacements)
        return bool(replacements)


def _inherit(made: Instruction, replaced: Instruction) -> None:
    made.inherited = replaced.origins
    if "sharding" in replaced.attributes:
        made.attributes["sharding"] = replaced.attributes["sharding"]
