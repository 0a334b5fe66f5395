"""Maps compiled instructions back to their sources, so that given costs still find them.

XLA renames everything, but copies an instruction's `op_name` to whatever it makes of it. So each
`op_name` is tagged with its instruction's index before the compile, and the tags are read after it.
"""

import re
from collections.abc import Callable, Iterator

from hlosim.hlo.ir import Instruction, Module, attributes
from hlosim.hlo.ir.origins import Origin, scaled
from hlosim.hlo.ops.async_forms import follows_start, stem_of
from hlosim.hlo.ops.opcodes import CONTROL_FLOW, unfused_computations

CompiledForms = dict[Instruction, list[Instruction]]
"""For an instruction that went in, the kernels, starts and loops that do its work now."""

_TAG = re.compile(r"hlosim<(\d+)>")
# An `op_name` also goes to helpers, such as a matmul's transposes. Only these do its work.
_BECOMES = {
    "dot": ("custom-call", "convolution"),
    "convolution": ("custom-call",),
    "ragged-dot": ("custom-call", "dot"),
    "sort": ("custom-call",),
    "topk": ("custom-call", "sort"),
    "all-reduce": ("reduce-scatter", "all-gather"),
    "reduce-scatter": ("all-reduce",),
}


def tag(instruction: Instruction, number: int) -> None:
    # XLA names an instruction after the last part, and profiles go by those names.
    last = attributes.metadata(instruction).get("op_name", "").rpartition("/")[2]
    name = re.sub(r"[^\w.-]", "_", last, flags=re.ASCII) or stem_of(instruction)
    instruction.attributes["metadata"] = f'{{op_name="hlosim<{number}>/{name}"}}'


def restore(
    finished: Module, given: Module, has_setting: Callable[[Instruction], bool]
) -> CompiledForms:
    """Give the finished module's instructions their origins and metadata, in place."""
    numbered = list(given.instructions())
    sources: dict[Instruction, list[Instruction]] = {}
    for instruction in finished.instructions():
        scheduling_name = attributes.metadata(instruction).get("scheduling_name")
        numbers = _TAG.findall(instruction.attributes.pop("metadata", ""))
        tagged = [numbered[int(number)] for number in dict.fromkeys(numbers)]
        sources[instruction] = [source for source in tagged if _does_work_of(instruction, source)]
        nearest = (sources[instruction] or tagged)[-1:]
        if nearest and "metadata" in nearest[0].attributes:
            instruction.attributes["metadata"] = nearest[0].attributes["metadata"]
            for call in reversed(tagged):  # XLA puts the tag of a call that it inlines in front
                if call.opcode == "call":
                    attributes.qualify_op_name(instruction, attributes.op_name(call))
        if scheduling_name:  # without it, a kernel is costed as one from an old XLA
            attributes.set_metadata(instruction, "scheduling_name", scheduling_name)
    finished.tables = dict(given.tables)

    compiled: CompiledForms = {}
    taken = {origin.name for instruction in numbered for origin in instruction.origins}
    for computation in unfused_computations(finished):
        for instruction in computation.instructions:
            parts = () if follows_start(instruction) else _with_insides(instruction)
            found = list(dict.fromkeys(source for part in parts for source in sources[part]))
            found.sort(key=has_setting, reverse=True)  # a cost in FLOPs is read from the first
            for source in found:
                compiled.setdefault(source, []).append(instruction)
            instruction.inherited = tuple(_origins(found))
            if not found and instruction.name in taken:  # by chance, so a setting must not find it
                instruction.inherited = (Origin(f"{instruction.name}.xla", instruction.opcode),)
    return compiled


def _does_work_of(instruction: Instruction, source: Instruction) -> bool:
    was, now = stem_of(source), stem_of(instruction)
    return not follows_start(source) and (now == was or now in _BECOMES.get(was, ()))


def _with_insides(instruction: Instruction) -> Iterator[Instruction]:
    """Yield it, and then what it fuses or wraps, from the root up."""
    yield instruction
    if instruction.opcode not in CONTROL_FLOW:
        for callee in instruction.callees.get("calls", ()):
            for each in reversed(callee.instructions):
                if each.opcode != "parameter":
                    yield from _with_insides(each)


def _origins(sources: list[Instruction]) -> Iterator[Origin]:
    """Give each source a share by its size, which suits a combined collective."""
    sizes = [
        max(sum(leaf.data_bytes for leaf in each.shape.leaves.values()), 1) for each in sources
    ]
    total = sum(sizes)
    for source, size in zip(sources, sizes, strict=True):
        yield from scaled(source.origins, part=size / total)
