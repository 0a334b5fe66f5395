"""Names the kind of work that an instruction does, for any table that adds times up by kind."""

from typing import Literal

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.shapes import HOST_SPACE
from hlosim.hlo.ops.async_forms import async_parts, stem_of, wrapped_instructions
from hlosim.hlo.ops.collectives import collectives_in
from hlosim.hlo.ops.custom_calls import SORTS, Role, role_of
from hlosim.hlo.ops.opcodes import COLLECTIVES, ELEMENTWISE, family
from hlosim.sim.costs.kernel_work import work_of
from hlosim.sim.costs.work import Work

WorkKind = Literal[
    "matmul",
    "attention",
    "convolution",
    "linear algebra",
    "fft",
    "sort",
    "scatter",
    "gather",
    "reduction",
    "elementwise",
    "data movement",
    "host copy",
    "collective",
    "other",
]

_BY_OPCODE: dict[WorkKind, frozenset[str]] = {
    "fft": family("fft"),
    "sort": family("sort topk"),
    "scatter": family("scatter select-and-scatter"),
    "gather": family("gather"),
    "reduction": family("batch-norm-grad batch-norm-training reduce reduce-window scan"),
    "elementwise": ELEMENTWISE - {"copy"} | family("batch-norm-inference rng rng-bit-generator"),
}
"""A fusion has the first of these kinds that it holds an opcode of."""
_CONVOLUTIONS = (
    Role.CONVOLUTION,
    Role.CONVOLUTION_INPUT_GRADIENT,
    Role.CONVOLUTION_FILTER_GRADIENT,
)
_MESSAGES = ("send", "recv")


def kind_of(instruction: Instruction, work: Work | None = None) -> WorkKind:
    """Return the kind of an instruction. For a fusion, that is the kind of its heaviest part.

    A caller that has its work already can save the counting by giving it.
    """
    work = work or work_of(instruction) or Work()
    parts = [instruction, *wrapped_instructions(instruction)]
    if any(matmul.is_attention for matmul in work.matmuls):
        return "attention"
    if work.solves:
        return "linear algebra"
    if work.matmuls:
        return "convolution" if any(map(_is_convolution, parts)) else "matmul"
    opcodes = {async_parts(opcode)[0] for opcode in {part.opcode for part in parts}}
    may_communicate = not opcodes.isdisjoint(COLLECTIVES)
    if (may_communicate and collectives_in(instruction)) or stem_of(instruction) in _MESSAGES:
        return "collective"
    if work.moved_bytes.get(HOST_SPACE):
        return "host copy"
    if "custom-call" in opcodes and any(role_of(part) in SORTS for part in parts):
        return "sort"
    rest: WorkKind = (
        "other" if opcodes & {"custom-call", "while", "conditional"} else "data movement"
    )
    return next((kind for kind, members in _BY_OPCODE.items() if opcodes & members), rest)


def _is_convolution(instruction: Instruction) -> bool:
    """Say whether it slides a window, and is not a dot that the TPU compiler wrote that way."""
    if instruction.opcode != "convolution":
        return role_of(instruction) in _CONVOLUTIONS
    written = instruction.attributes
    return "size=" in written.get("window", "") and "dot_general" not in written.get("metadata", "")
