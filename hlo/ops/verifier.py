"""Checks that a module is well formed.

The invariants:
- Names are unique within a computation, and its parameters are numbered from 0 without gaps.
- Operands and control predecessors belong to the same computation and come first, so the order
  of a scheduled module can be executed. Callees come before their callers, and calls nest and
  multiply no further than the layers that look into them can follow.
- An instruction has the dimensions that its operands imply. Element types may differ, because
  backends mix precisions.
- A callee's parameters match what its caller passes, and a loop returns the state that it takes.
- A collective's groups hold each device once, and its shapes agree with the size of a group.
- A done follows a start of its own kind, and every start is used.
"""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache

from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.scanner import MAX_RECURSIVE_NESTING
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.async_forms import (
    async_parts,
    follows_start,
    is_start,
    start_of,
    started_result,
    stem_of,
)
from hlosim.hlo.ops.collectives import Collective, as_collective, is_ordering_token
from hlosim.hlo.ops.devices import count_devices
from hlosim.hlo.ops.groups import (
    Grid,
    Mode,
    device_groups,
    groups_text,
    listed_groups,
    lists_pairs,
    mode_of,
    parse_groups,
)
from hlosim.hlo.ops.opcodes import COLLECTIVES, ROOTED_COLLECTIVES
from hlosim.hlo.ops.shape_inference import infer_shape
from hlosim.hlo.support.errors import InvalidModuleError, located
from hlosim.hlo.support.words import counted

MAX_CALLED_INSTRUCTIONS = 1_000_000
MAX_GROWTH_BY_CALLS = 10
"""With its calls written out, a module may have that many instructions, or grow this much."""

_ID_WORDS = {Mode.PARTITIONS: "partition", Mode.DEVICES: "device"}
_GROUP_ATTRIBUTES = frozenset({"replica_groups", "source_target_pairs"})
_OPERAND_COUNTS = {
    **dict.fromkeys(("bitcast", "bitcast-convert", "broadcast", "reshape"), 1),
    **dict.fromkeys(("ragged-dot", "select-and-scatter"), 3),
}
"""For the opcodes whose operands shape inference does not count."""


def verify(module: Module) -> None:
    """Raise InvalidModuleError at the first broken invariant."""
    with located(module.source):
        defined: set[Computation] = set()
        for computation in module.computations:
            _check_structure(computation, defined)
            defined.add(computation)
        check_calls(module)
        grid = count_devices(module).known_grid
        for instruction in module.instructions():
            _check_shape(instruction)
            if instruction.callees:
                _check_callees(instruction)
            collective = as_collective(instruction)
            if not collective:
                _check_is_local(instruction)
            elif not collective.inputs:
                raise instruction.error("needs an operand.")
            elif collective.kind == "collective-permute":
                attributes.required(instruction, "source_target_pairs")
            if grid and (collective or instruction.opcode in ("send", "recv")):
                _check_groups(instruction, grid)
            if grid and collective:
                _check_collective_shapes(collective, grid)
        for computation in module.computations:
            _check_async_chains(computation)


def _check_is_local(instruction: Instruction) -> None:
    """Refuse a collective of an unknown opcode, which would be costed as a kernel on one device."""
    has_groups = not _GROUP_ATTRIBUTES.isdisjoint(instruction.attributes)
    if has_groups and not follows_start(instruction):
        raise instruction.error(
            f"has groups of devices, but `{instruction.opcode}` is not a collective that hlosim "
            f"knows. Write the nearest of {', '.join(sorted(COLLECTIVES))}."
        )


def check_calls(module: Module) -> None:
    """Refuse calls that nest too deeply, or multiply too often, to be followed one by one."""
    written = sum(len(each.instructions) for each in module.computations)
    most = max(MAX_CALLED_INSTRUCTIONS, MAX_GROWTH_BY_CALLS * written)
    depths = dict.fromkeys(module.computations, 0)
    sizes = {each: len(each.instructions) for each in module.computations}
    for computation in module.computations:
        for caller in (each for each in computation.instructions if each.callees):
            depth = 1 + max((depths[callee] for callee in caller.called), default=0)
            if depth > MAX_RECURSIVE_NESTING:
                raise caller.error(
                    f"nests calls more than {MAX_RECURSIVE_NESTING} deep. Inline some of them."
                )
            depths[computation] = max(depths[computation], depth)
            sizes[computation] += sum(sizes[callee] for callee in caller.called)
            if sizes[computation] > most:
                raise caller.error(
                    f"would make over the limit of {most:,} instructions with its calls written "
                    "out. Write what repeats as a loop."
                )


def _check_structure(computation: Computation, defined: set[Computation]) -> None:
    earlier: set[Instruction] = set()
    names: set[str] = set()
    for instruction in computation.instructions:
        for predecessor in instruction.predecessors:
            if predecessor not in earlier:
                raise instruction.error(f"runs before `{predecessor.name}`, which it needs.")
        if instruction.name in names:
            raise instruction.error(f"is defined twice in `{computation.name}`.")
        if instruction.callees and not defined.issuperset(instruction.called):
            raise instruction.error("calls a computation that is not defined above it.")
        earlier.add(instruction)
        names.add(instruction.name)
    if computation.root not in earlier:
        raise InvalidModuleError(f"the root of `{computation.name}` is not among its instructions.")
    for number, parameter in enumerate(computation.parameters):
        if int(parameter.payload) != number:
            raise parameter.error(
                f"is parameter {parameter.payload}, but the next number in `{computation.name}` "
                f"is {number}. Number the parameters from 0 without gaps."
            )


def _check_shape(instruction: Instruction) -> None:
    opcode, shape, operands = instruction.opcode, instruction.shape, instruction.operands
    if (count := _OPERAND_COUNTS.get(opcode)) and len(operands) != count:
        raise instruction.error(f"has {len(operands)} operands, but {opcode} takes {count}.")
    if opcode == "select-and-scatter" and len(attributes.window(instruction)) != shape.rank:
        raise instruction.error("needs a `window` with a size for each dimension.")
    if opcode == "broadcast":
        kept = attributes.integers(instruction, "dimensions")
        sizes = tuple(shape.dims[d] if 0 <= d < shape.rank else None for d in kept)
        if sizes != operands[0].shape.dims:
            raise instruction.error(f"cannot broadcast {operands[0].shape} to {shape} that way.")
    elif opcode == "reshape":
        if not shape.dynamic_dims and shape.element_count != operands[0].shape.element_count:
            raise instruction.error(f"cannot reshape {operands[0].shape} to {shape}.")
    elif (implied := infer_shape(instruction)) and not implied.has_dims_of(shape):
        raise instruction.error(
            f"is written as {shape.text_without_layout}, but its operands give "
            f"{implied.text_without_layout}."
        )


def _check_callees(instruction: Instruction) -> None:
    operands = instruction.operands
    match instruction.opcode:
        case "call" | "fusion":
            _check_call(instruction, instruction.called[0], operands, instruction.shape)
        case "while":
            _check_call(instruction, instruction.callee("body"), operands, operands[0].shape)
            _check_call(instruction, instruction.callee("condition"), operands, Shape("pred"))
        case "conditional":
            if len(operands) != len(instruction.branches) + 1:
                raise instruction.error("needs a selector and then one operand for each branch.")
            for branch, operand in zip(instruction.branches, operands[1:], strict=True):
                _check_call(instruction, branch, [operand], instruction.shape)


def _check_call(
    caller: Instruction, callee: Computation, arguments: Sequence[Instruction], result: Shape
) -> None:
    parameters = callee.parameters
    if len(parameters) != len(arguments):
        raise caller.error(
            f"passes {counted(len(arguments), 'operand')} to `{callee.name}`, "
            f"which takes {len(parameters)}."
        )
    for parameter, argument in zip(parameters, arguments, strict=True):
        if not parameter.shape.has_dims_of(argument.shape):
            raise caller.error(
                f"passes {argument.shape} to `{parameter.name}`, which is {parameter.shape}."
            )
    if not callee.root.shape.has_dims_of(result):
        raise caller.error(f"needs {result} from `{callee.name}`, which gives {callee.root.shape}.")


def _check_groups(instruction: Instruction, grid: Grid) -> None:
    mode, rows = mode_of(instruction), listed_groups(instruction)
    if mode is Mode.DEVICES and not rows:
        raise instruction.error("sets use_global_device_ids, so it must list its replica_groups.")
    word = _ID_WORDS.get(mode, "replica")
    may_omit = stem_of(instruction) in ROOTED_COLLECTIVES
    complaint = _groups_complaint(
        groups_text(instruction), mode.id_count(grid), word, lists_pairs(instruction), may_omit
    )
    if complaint:
        raise instruction.error(complaint)


@lru_cache(maxsize=512)
def _groups_complaint(text: str, count: int, word: str, are_pairs: bool, may_omit: bool) -> str:
    """Check groups by their text, since hashing many thousand ids takes as long as checking."""
    if not (rows := parse_groups(text)):
        return ""
    cure = "Correct the groups, or the count with --replicas or --partitions."
    if (highest := max(map(max, rows))) >= count:
        return f"names {word} {highest}, but the module has {count} {word}(s). {cure}"
    if are_pairs and set(map(len, rows)) != {2}:
        return "must list (source, target) pairs, such as {{0,1},{1,0}}."
    ids = [each for row in rows for each in row]
    for listed in (ids[::2], ids[1::2]) if are_pairs else (ids,):
        repeated, times = Counter(listed).most_common(1)[0]
        if times > 1:
            where = " on one side of its pairs" if are_pairs else ""
            return f"lists {word} {repeated} twice{where}."
    if len(ids) < count and not are_pairs and not may_omit:
        missing = min(set(range(count)) - set(ids))
        return f"leaves {word} {missing} of {count} out of its groups. {cure}"
    return ""


def _check_collective_shapes(collective: Collective, grid: Grid) -> None:
    instruction, kind = collective.instruction, collective.kind
    if kind == "ragged-all-to-all" or "slice_sizes" in instruction.attributes:
        return
    inputs = [leaf for shape in collective.inputs for leaf in shape.leaves.values()]
    outputs = list(collective.output.leaves.values())
    if len(inputs) != len(outputs):
        raise instruction.error(
            f"has {counted(len(inputs), 'operand')} but {counted(len(outputs), 'result')}."
        )
    if kind in ("all-reduce", "collective-reduce", "reduce-scatter"):
        instruction.callee("to_apply")
    sizes = [block.shape[1] for block in device_groups(instruction, grid).blocks]
    if len(sizes) > 1 and kind != "all-reduce" and kind not in ROOTED_COLLECTIVES:
        raise instruction.error(f"has groups of sizes {sizes}, but {kind} needs equal ones.")
    for given, result in zip(inputs, outputs, strict=True):
        if kind in ("all-gather", "reduce-scatter") and not is_ordering_token(given, collective):
            _check_scaled(collective, given, result, sizes[0])
        elif not given.has_dims_of(result):
            raise instruction.error(f"turns {given} into {result}, but {kind} keeps the shape.")
    if kind == "all-to-all":
        is_split = "dimensions" in instruction.attributes
        pieces = inputs[0].dims[_axis(instruction, inputs[0])] if is_split else len(inputs)
        if pieces % sizes[0]:
            raise instruction.error(f"cannot split {pieces} among a group of {sizes[0]}.")


def _check_scaled(collective: Collective, given: Shape, result: Shape, group_size: int) -> None:
    instruction, gathers = collective.instruction, collective.kind == "all-gather"
    shard, whole = (given, result) if gathers else (result, given)
    axis = _axis(instruction, shard)
    expected = tuple(size * group_size if d == axis else size for d, size in enumerate(shard.dims))
    if whole.dims != expected:
        raise instruction.error(
            f"{'gathers' if gathers else 'scatters'} {group_size} shards of {shard.dims[axis]:,} "
            f"along dimension {axis}, which makes {shard.with_dims(expected)}, but its "
            f"{'shape' if gathers else 'operand'} is {whole.text_without_layout}. "
            "Correct the shape or the replica_groups."
        )


def _axis(instruction: Instruction, shape: Shape) -> int:
    dimensions = attributes.integers(instruction, "dimensions")
    if len(dimensions) != 1 or not 0 <= dimensions[0] < shape.rank:
        raise instruction.error(f"must name one dimension of {shape}, such as dimensions={{0}}.")
    return dimensions[0]


def _check_async_chains(computation: Computation) -> None:
    unused: dict[Instruction, None] = {}
    for instruction in computation.instructions:
        for operand in instruction.operands if unused else ():
            unused.pop(operand, None)
        stem, step = async_parts(instruction.opcode)
        if is_start(instruction):
            started_result(instruction)
            unused[instruction] = None
        elif step and not instruction.operands:
            raise instruction.error("needs its start as an operand.")
        elif step and (start := start_of(instruction)):
            kinds = {stem, stem_of(start)}
            if len(kinds) > 1 and "async" not in kinds:
                raise instruction.error(f"cannot finish `{start.name}`, a {start.opcode}.")
    for start in unused:
        if start is not computation.root:
            stem = stem_of(start)
            raise start.error(f"starts but never finishes. Add its {stem}-done.")
