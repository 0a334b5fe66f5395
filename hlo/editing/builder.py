"""Makes instructions for a module. They join a computation when it next restores its order."""

import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from hlosim.hlo.evaluator.values import Array, literal_text, rounded
from hlosim.hlo.ir import Computation, Instruction, Module, Names, copy_instructions
from hlosim.hlo.ir.attributes import list_text
from hlosim.hlo.ir.shapes import TOKEN, Shape, array_of, tuple_of
from hlosim.hlo.ops.async_forms import is_wrapper
from hlosim.hlo.ops.collectives import as_collective, unused_channel_id
from hlosim.hlo.ops.opcodes import CONTROL_FLOW
from hlosim.hlo.ops.shape_inference import infer_shape


class Builder:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.names = Names.of(module)
        self.channel_ids = itertools.count(unused_channel_id(module))
        self.source: Instruction | None = None
        """The instruction from which new ones take their line and their metadata."""

    def make(
        self,
        opcode: str,
        shape: Shape,
        operands: Iterable[Instruction] = (),
        **attributes: str | int | Iterable[int],
    ) -> Instruction:
        written = {
            key: str(value) if isinstance(value, str | int) else list_text(value)
            for key, value in attributes.items()
        }
        made = Instruction(self.names.fresh(opcode), shape, opcode, list(operands), written)
        if self.source:
            made.line = self.source.line
            if "metadata" in self.source.attributes:
                written["metadata"] = self.source.attributes["metadata"]
        return made

    def op(
        self, opcode: str, *operands: Instruction, **attributes: str | int | Sequence[int]
    ) -> Instruction:
        """Make one whose shape follows from its operands."""
        made = self.make(opcode, TOKEN, operands, **attributes)
        made.shape = infer_shape(made) or operands[0].shape
        return made

    def convert(self, x: Instruction, element_type: str) -> Instruction:
        is_same = x.shape.element_type == element_type
        return x if is_same else self.make("convert", Shape(element_type, x.shape.dims), [x])

    def slice_along(self, x: Instruction, axis: int, start: int, stop: int) -> Instruction:
        bounds = [(start, stop) if d == axis else (0, n) for d, n in enumerate(x.shape.dims)]
        return self.op("slice", x, slice="{" + ", ".join(f"[{a}:{b}]" for a, b in bounds) + "}")

    def scalar_function(
        self, opcode: str, element_types: Sequence[str], **attributes: str
    ) -> dict[str, tuple[Computation, ...]]:
        """Make the callee of a reduction or a sort: one operation on its first two parameters."""
        parameters = [
            Instruction(self.names.fresh("scalar"), Shape(kind), "parameter", payload=str(number))
            for number, kind in enumerate(element_types)
        ]
        root = self.op(opcode, *parameters[:2], **attributes)
        return {"to_apply": (Computation(self.names.fresh(opcode), [*parameters, root], root),)}

    def constant(self, value: Array | int, element_type: str) -> Instruction:
        array = rounded(np.asarray(value), element_type)
        made = self.make("constant", array_of(element_type, array.shape))
        made.payload = literal_text(array)
        return made

    def fill(self, value: Array | int, shape: Shape) -> Instruction:
        scalar = self.constant(value, shape.element_type)
        return self.make("broadcast", shape, [scalar], dimensions=()) if shape.rank else scalar

    def reshape(self, operand: Instruction, dims: Iterable[int]) -> Instruction:
        shape = operand.shape.with_dims(dims)
        if shape.dims == operand.shape.dims:
            return operand
        # No backend will come after a scheduled module to make its reshapes free.
        is_free = self.module.is_scheduled and not operand.shape.layout
        return self.make("bitcast" if is_free else "reshape", shape, [operand])

    def transpose(self, operand: Instruction, order: Sequence[int]) -> Instruction:
        dims = [operand.shape.dims[d] for d in order]
        if (moved := [d for d in order if operand.shape.dims[d] != 1]) == sorted(moved):
            return self.reshape(operand, dims)
        return self.make("transpose", operand.shape.with_dims(dims), [operand], dimensions=order)

    def tuple_of(self, elements: Sequence[Instruction]) -> Instruction:
        return self.make("tuple", tuple_of(instruction.shape for instruction in elements), elements)

    def element(self, whole: Instruction, index: int) -> Instruction:
        return self.make("get-tuple-element", whole.shape.elements[index], [whole], index=index)

    def elements(self, whole: Instruction) -> list[Instruction]:
        """Return a tuple's elements, or an array alone."""
        if not whole.shape.is_tuple:
            return [whole]
        return [self.element(whole, index) for index in range(len(whole.shape.elements))]

    def renumber_channel(self, collective: Instruction) -> None:
        if "channel_id" in collective.attributes:
            collective.attributes["channel_id"] = str(next(self.channel_ids))

    def copy_all(
        self, instructions: Sequence[Instruction], bound: Mapping[Instruction, Instruction]
    ) -> dict[Instruction, Instruction]:
        """Copy instructions, giving the copies their own names, channels, bodies and fusions."""
        copies = copy_instructions(instructions, bound, self.names.fresh)
        for made in (copies[each] for each in instructions if each not in bound):
            if made.opcode in CONTROL_FLOW or is_wrapper(made):
                made.callees = {k: tuple(map(self.clone, v)) for k, v in made.callees.items()}
            elif as_collective(made):
                self.renumber_channel(made)
        return copies

    def clone(self, computation: Computation) -> Computation:
        """Copy a computation. The copy joins the module when that next restores its order."""
        copies = self.copy_all(computation.instructions, {})
        return Computation(
            self.names.fresh(computation.name),
            list(copies.values()),
            copies[computation.root],
            dict(computation.attributes),
        )
