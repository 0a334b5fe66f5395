"""Computes an instruction's values for all iterations before the loop, stacked in one array.

in the loop:  convert(reshape(dynamic-slice(weights, i, 0, 0)))    for each i
ahead of it:  convert(weights)                                     with i as dimension 0
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Instruction, attributes, post_order
from hlosim.hlo.ir.attributes import integers, list_text
from hlosim.hlo.ir.origins import scaled
from hlosim.hlo.ops.opcodes import ELEMENTWISE


class NotStackableError(Exception):
    """With the reason."""


@dataclass(frozen=True)
class StackedValues:
    values: Instruction
    index: Instruction
    """In the loop: which of them an iteration takes, clamped as a dynamic slice clamps."""


@dataclass
class Stacker:
    builder: Builder
    varying: set[Instruction]
    outside: Callable[[Instruction], Instruction]
    """Makes a value that does not vary ahead of the loop."""
    first_equal: Mapping[Instruction, Instruction]

    def stack(self, value: Instruction) -> StackedValues:
        stacks: dict[Instruction, StackedValues] = {}
        for each in post_order([value], self._stacked_operands):
            if each.opcode == "dynamic-slice" and each.operands[0] not in self.varying:
                stacks[each] = self._of_slices(each)
                continue
            inputs = [stacks[operand] for operand in self._stacked_operands(each)]
            if len({(self.first_equal[s.index], s.values.shape.dims[0]) for s in inputs}) != 1:
                raise NotStackableError("its operand is not made from slice i of invariant arrays")
            stacks[each] = replace(inputs[0], values=self._applied(each, stacks, inputs[0].values))
        return stacks[value]

    def _stacked_operands(self, instruction: Instruction) -> list[Instruction]:
        arrays = instruction.operands[: 1 if instruction.opcode == "dynamic-slice" else None]
        return [each for each in arrays if each in self.varying]

    def _of_slices(self, window: Instruction) -> StackedValues:
        whole, *starts = window.operands
        sizes, full = window.shape.dims, whole.shape.dims
        moving = [
            d for d, start in enumerate(starts) if start in self.varying and sizes[d] != full[d]
        ]
        if len(moving) != 1 or sizes[moving[0]] != 1 or starts[0].shape.rank:
            raise NotStackableError("its operand is not a slice of size 1 along one dimension")
        (axis,), builder, source = moving, self.builder, self.outside(whole)
        dims = tuple(full[d] if d == axis else size for d, size in enumerate(sizes))
        if dims != full:
            zero = builder.constant(0, starts[0].shape.element_type)
            fixed = [zero if each in self.varying else self.outside(each) for each in starts]
            source = builder.make(
                "dynamic-slice",
                whole.shape.with_dims(dims),
                [source, *fixed],
                dynamic_slice_sizes=dims,
            )
        leading = builder.transpose(source, [axis, *(d for d in range(len(dims)) if d != axis)])
        return StackedValues(builder.reshape(leading, (full[axis], *sizes)), starts[axis])

    def _applied(
        self, instruction: Instruction, stacks: dict[Instruction, StackedValues], first: Instruction
    ) -> Instruction:
        """Apply the instruction to all the values at once. `first` is its first stacked operand."""
        builder, opcode, count = self.builder, instruction.opcode, first.shape.dims[0]
        shape = instruction.shape.with_dims((count, *instruction.shape.dims))
        shifted = [d + 1 for d in integers(instruction, "dimensions")]
        if opcode == "copy":
            return first
        if opcode == "reshape":
            return builder.reshape(first, shape.dims)
        if opcode == "bitcast" and _keeps_elements(instruction):
            before, after = (
                x.shape.minor_to_major[::-1] for x in (instruction.operands[0], instruction)
            )
            memory = builder.transpose(first, [0, *(d + 1 for d in before)])
            physical = builder.reshape(memory, [count, *(instruction.shape.dims[d] for d in after)])
            return builder.transpose(
                physical, [0, *(after.index(d) + 1 for d in range(len(after)))]
            )

        made = instruction.copy(builder.names.fresh(instruction.name), [first])
        made.shape, made.inherited = shape, scaled(instruction.origins, count)
        made.attributes.pop("sharding", None)
        if opcode in ELEMENTWISE:
            made.operands = [
                self._spread(operand, stacks, shape.dims) for operand in instruction.operands
            ]
        elif opcode in ("broadcast", "transpose"):
            made.attributes["dimensions"] = list_text([0, *shifted])
        elif opcode == "slice":
            bounds = (
                f"[{b.start}:{b.stop}:{b.step}]" for b in attributes.slice_bounds(instruction)
            )
            made.attributes["slice"] = f"{{{', '.join([f'[0:{count}]', *bounds])}}}"
        elif (
            opcode == "reduce"
            and len(instruction.operands) == 2
            and instruction.operands[1] not in stacks
        ):
            made.operands.append(self.outside(instruction.operands[1]))
            made.attributes["dimensions"] = list_text(shifted)
        else:
            raise NotStackableError(f"its slice passes through a {opcode}")
        return made

    def _spread(
        self, operand: Instruction, stacks: dict[Instruction, StackedValues], dims: tuple[int, ...]
    ) -> Instruction:
        kept = list(range(1, operand.shape.rank + 1))
        if operand in stacks:
            source, kept = stacks[operand].values, [0, *kept]
        else:
            source = self.outside(operand)
        if source.shape.dims == dims:
            return source
        return self.builder.make(
            "broadcast", source.shape.with_dims(dims), [source], dimensions=kept
        )


def _keeps_elements(bitcast: Instruction) -> bool:
    before, after = bitcast.operands[0].shape, bitcast.shape
    return (before.element_type, before.element_count) == (after.element_type, after.element_count)
