"""Which memory each instruction writes and reads, whatever the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import chain

from hlosim.hlo.analysis.known_values import is_invariant
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ir.attributes import Aliases
from hlosim.hlo.ir.shapes import Shape, ShapeIndex
from hlosim.hlo.ops.async_forms import (
    follows_start,
    is_done,
    is_start,
    operands_index,
    result_index,
    stem_of,
    synchronous_twin,
)
from hlosim.hlo.ops.custom_calls import Role, role_of
from hlosim.hlo.ops.opcodes import VIEWS

_UPDATING = ("bitcast", "dynamic-update-slice", "fusion", "scatter")
"""These may lie between a fusion's parameter and the output that updates it in place."""


@dataclass(eq=False, slots=True)
class Buffer:
    owner: Instruction
    index: ShapeIndex
    shape: Shape
    size_bytes: int
    """In HBM, so 0 for one in any other memory space."""


Value = dict[ShapeIndex, Buffer]
"""The buffer behind each array of an instruction's result."""


@dataclass
class Buffers:
    """Of one computation. It takes every in-place update to be safe: see `backend.copies`."""

    computation: Computation
    values: dict[Instruction, Value] = field(default_factory=dict)
    allocated: dict[Instruction, list[Buffer]] = field(default_factory=dict)
    read: dict[Instruction, list[Buffer]] = field(default_factory=dict)

    @property
    def results(self) -> Value:
        return self.values[self.computation.root]

    def last_reads(self) -> dict[Buffer, int]:
        """Give each buffer that is read the position of its last reader in the current order."""
        return {
            buffer: position
            for position, instruction in enumerate(self.computation.instructions)
            for buffer in self.read[instruction]
        }


def find_buffers(computation: Computation, in_place: bool = True) -> Buffers:
    """Work out the buffers that each instruction allocates, reads and returns.

    Without `in_place`, an update gets a buffer of its own, which tells old values from new.
    """
    buffers = Buffers(computation)
    values, allocated, read = buffers.values, buffers.allocated, buffers.read
    for each in computation.instructions:
        allocated[each], read[each] = [], []
        if each.opcode == "get-tuple-element":  # the two common views, kept quick
            whole, position = values[each.operands[0]], (attributes.integer(each, "index"),)
            values[each] = {part: whole[position + part] for part in each.shape.leaves}
            continue
        operands = [values[operand] for operand in each.operands]
        if each.opcode == "tuple":
            parts = chain.from_iterable(map(dict.values, operands))
            values[each] = dict(zip(each.shape.leaves, parts, strict=True))
            continue
        value, reused = {}, _reused_operands(each)
        for index in overwritten_operands(each) if reused and not in_place else ():
            reused.pop(index, None)
        for index, leaf in each.shape.leaves.items():
            source = reused.get(index)
            buffer = source and source[0] < len(operands) and operands[source[0]].get(source[1])
            if not buffer:
                allocated[each].append(buffer := Buffer(each, index, leaf, leaf.hbm_bytes))
            value[index] = buffer
        values[each] = value
        if each.opcode not in VIEWS:
            read[each] = list({b: None for operand in operands for b in operand.values()})
    return buffers


def _reused_operands(instruction: Instruction) -> Aliases:
    """Map each array of the result that needs no memory of its own to the operand that holds it."""
    if not instruction.operands:
        return {}
    if rule := _REUSE.get(instruction.opcode):
        return rule(instruction)
    if instruction.opcode == "custom-call" and role_of(instruction) is Role.VIEW:
        return _first_operand(instruction)
    if follows_start(instruction):
        return _reused_by_async_step(instruction)
    reused = overwritten_operands(instruction)
    if is_start(instruction) and (held := operands_index(stem_of(instruction))):
        if instruction.shape.at(held).is_tuple and not instruction.operands[0].shape.is_tuple:
            return reused | _tuple_of_operands(instruction, held)
        return reused | _same_place(instruction, held, 0, ())
    return reused


def _reused_by_async_step(step: Instruction) -> Aliases:
    if step.opcode == "recv-done":
        return _same_place(step, (0,), 0, (0,))
    if is_done(step):
        return _same_place(step, (), 0, result_index(stem_of(step)))
    reused = _first_operand(step)
    if bound := step.operands[1:]:  # they join the end of the operands that it holds
        first = len(step.shape.at((0,)).elements) - len(bound)
        for number in range(len(bound)):
            reused |= _same_place(step, (0, first + number), 1 + number, ())
    return reused


def _first_operand(instruction: Instruction) -> Aliases:
    return {leaf: (0, leaf) for leaf in instruction.shape.leaves}


def overwritten_operands(instruction: Instruction) -> Aliases:
    """Map each part of the result that is written over an operand to that operand."""
    rule = _OVERWRITING.get(instruction.opcode)
    overwritten = rule(instruction) if rule else {}
    if "output_to_operand_aliasing" in instruction.attributes:
        for output, (number, index) in attributes.operand_aliases(instruction).items():
            overwritten |= _same_place(instruction, output, number, index)
    return overwritten


def _changed_state(loop: Instruction) -> Aliases:
    body = loop.callee("body")
    return {leaf: (0, leaf) for leaf in loop.shape.leaves if not is_invariant(body, leaf)}


def _updated_by_start(start: Instruction) -> Aliases:
    """An update is in place when it is asynchronous too, though no attribute says so."""
    result = result_index(stem_of(start))
    plain = synchronous_twin(start)
    return {result + index: source for index, source in _OVERWRITING[plain.opcode](plain).items()}


def _leading_operands(instruction: Instruction) -> Aliases:
    if instruction.shape.is_tuple and not instruction.operands[0].shape.is_tuple:
        return _tuple_of_operands(instruction, ())
    return _first_operand(instruction)


def _same_place(
    instruction: Instruction, output: ShapeIndex, operand: int, index: ShapeIndex
) -> Aliases:
    return {
        leaf: (operand, index + leaf[len(output) :])
        for leaf in instruction.shape.leaves
        if leaf[: len(output)] == output
    }


def _tuple_of_operands(instruction: Instruction, output: ShapeIndex) -> Aliases:
    return {output + leaf: (leaf[0], leaf[1:]) for leaf in instruction.shape.at(output).leaves}


def _updated_parameters(fused: Computation) -> Aliases:
    """Find the outputs of a fusion that are in-place updates of its parameters."""
    root = fused.root
    if root.opcode not in _UPDATING and root.opcode != "tuple":
        return {}
    outputs = (
        {(i,): instruction for i, instruction in enumerate(root.operands)}
        if root.opcode == "tuple"
        else {(): root}
    )
    updated: Aliases = {}
    for index, source in outputs.items():
        is_update = False
        while source.opcode in _UPDATING:
            inner = (0, ()) if source.opcode != "fusion" else overwritten_operands(source).get(())
            if inner is None:
                break
            is_update |= source.opcode != "bitcast"
            source = source.operands[inner[0]]
        if is_update and source.opcode == "parameter":
            updated[index] = (int(source.payload), ())
    return updated


def _forwarded_parameters(callee: Computation, first_operand: int) -> Aliases:
    return {
        index: (first_operand + int(buffer.owner.payload), buffer.index)
        for index, buffer in find_buffers(callee).results.items()
        if buffer.owner.opcode == "parameter"
    }


def _forwarded_by_every_branch(conditional: Instruction) -> Aliases:
    first, *others = (
        _forwarded_parameters(branch, number + 1)
        for number, branch in enumerate(conditional.branches)
    )

    def source(aliases: Aliases, index: ShapeIndex) -> tuple[Instruction, ShapeIndex] | None:
        if index not in aliases:
            return None
        operand, part = conditional.operands[aliases[index][0]], aliases[index][1]
        while operand.opcode == "tuple" and part:
            operand, part = operand.operands[part[0]], part[1:]
        return operand, part

    return {i: first[i] for i in first if all(source(o, i) == source(first, i) for o in others)}


_REUSE: dict[str, Callable[[Instruction], Aliases]] = {
    **dict.fromkeys(VIEWS | {"while"}, _first_operand),
    "call": lambda i: overwritten_operands(i) | _forwarded_parameters(i.callee("to_apply"), 0),
    "conditional": _forwarded_by_every_branch,
    "fusion": overwritten_operands,
}
_OVERWRITING: dict[str, Callable[[Instruction], Aliases]] = {
    "all-reduce-start": _leading_operands,
    "dynamic-update-slice": _first_operand,
    "fusion": lambda i: _updated_parameters(i.callee("calls")),
    **dict.fromkeys(
        ("dynamic-update-slice-start", "fusion-start", "scatter-start"), _updated_by_start
    ),
    "scatter": _leading_operands,
    "while": _changed_state,
}
