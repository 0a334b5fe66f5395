"""What a chart or a trace says about an instruction, besides its name and its times."""

from functools import cached_property
from typing import NamedTuple

from hlosim.hlo.analysis.source_lines import SourceLines
from hlosim.hlo.ir import Instruction, Module, attributes
from hlosim.hlo.ir.shapes import HOST_SPACE
from hlosim.hlo.ops.collectives import collectives_in, metadata_source
from hlosim.hlo.ops.opcodes import CONTROL_FLOW

HOST_COPY = "host copy"
"""The kind of any asynchronous copy to or from the host, whatever its opcode."""
_LONGEST_SHAPE = 120


class InstructionLabel(NamedTuple):
    """The description of one instruction."""

    kind: str
    shape: str
    bytes: int
    """The size of its result, or for a collective the larger of its input and its output."""
    source: str
    op_name: str


class InstructionLabels:
    """The labels of a scheduled module. They are made when first asked for, or when pickled."""

    def __init__(self, module: Module) -> None:
        self._module = module

    def at(self, computation: str, position: int) -> InstructionLabel:
        return self._by_computation[computation][position]

    @cached_property
    def _by_computation(self) -> dict[str, list[InstructionLabel]]:
        lines, found, pending = SourceLines(self._module), {}, [self._module.entry]
        while pending:
            if (computation := pending.pop()).name not in found:
                order = computation.instructions
                found[computation.name] = [_label(instruction, lines) for instruction in order]
                pending += [c for each in order if _runs_callees(each) for c in each.called]
        return found

    def __getstate__(self) -> dict[str, object]:
        return {"_by_computation": self._by_computation}  # and not the graph


def _runs_callees(caller: Instruction) -> bool:
    return caller.opcode in CONTROL_FLOW or caller.opcode == "async-start"


def _label(instruction: Instruction, lines: SourceLines) -> InstructionLabel:
    kind, shape, origin = instruction.opcode, instruction.shape, instruction
    if collectives := collectives_in(instruction):
        kind, shape = collectives[0].kind, collectives[0].output
        size = sum(collective.size_bytes for collective in collectives)
        origin, source = metadata_source(instruction), lines.of_collective(instruction)
    else:
        source = lines.of(instruction)
        if kind == "copy-start":  # its own shape holds the source too
            shape = instruction.operands[0].shape
        kind, size = HOST_COPY if _is_host_copy(instruction) else kind, shape.data_bytes
    if len(text := shape.text_without_layout) > _LONGEST_SHAPE:
        text = f"{len(shape.leaves):,} arrays"
    op_name = attributes.metadata(origin).get("op_name", "")
    return InstructionLabel(kind, text, size, source, op_name)


def _is_host_copy(start: Instruction) -> bool:
    if not start.opcode.endswith("-start"):
        return False
    arrays = (leaf for each in (start, *start.operands) for leaf in each.shape.leaves.values())
    return any(array.memory_space == HOST_SPACE for array in arrays)
