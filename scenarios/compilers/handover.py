"""Writes a module as the real compiler must receive it."""

import re
from collections.abc import Iterator
from dataclasses import replace

from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.marks import ANY_MARK
from hlosim.hlo.ir.scanner import Scanner
from hlosim.hlo.ir.shapes import HOST_SPACE, Shape, tuple_of
from hlosim.hlo.ops.async_forms import is_done, is_start, start_of, stem_of, synchronous_twin
from hlosim.hlo.ops.groups import Grid, listed_groups
from hlosim.hlo.ops.opcodes import COLLECTIVES
from hlosim.hlo.text.shape_syntax import take_shape
from hlosim.hlo.text.stage import Stage, stage_of
from hlosim.scenarios.compilers.provenance import tag
from hlosim.scenarios.compilers.records import Program, Topology

_SHARDY_ATTRIBUTES = re.compile(r'xla\.sdy\.\w+="(?:[^"\\]|\\.)*",?')


def program_of(module: Module, grid: Grid, topology: Topology) -> Program:
    _refuse_python_partitioning(module)
    is_partitioned = stage_of(module) is Stage.PARTITIONED
    arguments, results = _array_attributes(module)
    module = module.clone()
    for number, instruction in enumerate(module.instructions()):
        tag(instruction, number)
        _make_plain(instruction, is_partitioned)
    for computation in module.computations:
        _make_synchronous(computation)
    kept = () if is_partitioned else ("frontend_attributes",)
    header = {key: value for key, value in module.attributes.items() if key in kept}
    _remove(ANY_MARK, header)
    text = str(replace(module, attributes=header, tables={}))
    return Program(
        text, topology, grid.replicas, grid.partitions, is_partitioned, arguments, results
    )


def caveats(module: Module) -> Iterator[str]:
    """Yield a sentence for each thing that the compiler, or the passes before it, cannot see."""
    if stage_of(module) is Stage.NOT_PARTITIONED:
        yield "The compiler partitioned the module too, so no pass saw the collectives it added."
    if any(computation.control_ends() for computation in module.computations):
        yield "The compiler was not told the module's control dependencies, so it chose its own."
    if any("..." in instruction.payload for instruction in module.instructions()):
        yield (
            "The dump leaves out its large constants, so the compiler saw made-up values for "
            "them. Dump with --xla_dump_large_constants."
        )


def _refuse_python_partitioning(module: Module) -> None:
    """Its config is the address of a function, in a process that has long ended."""
    for instruction in module.instructions():
        if attributes.custom_call_target(instruction) == "CustomSPMDPartitioning":
            raise instruction.error(
                "is a `CustomSPMDPartitioning` custom-call, which only the Python of its own "
                "program can partition. Give the dump from after spmd-partitioning, or capture "
                "the program."
            )


def _make_plain(instruction: Instruction, is_partitioned: bool) -> None:
    """Take out what XLA would misread, or the way to it through StableHLO would lose."""
    written = instruction.attributes
    instruction.inherited = ()
    _remove(ANY_MARK, written)  # they would keep equal instructions apart
    if is_partitioned:  # left-over shardings would split the arrays again
        written.pop("sharding", None)
        _remove(_SHARDY_ATTRIBUTES, written)
        if attributes.custom_call_target(instruction) in ("Sharding", "xla.sdy.FuncResultSharding"):
            # XLA aborts on one that names no sharding.
            instruction.opcode = "reshape"
            instruction.attributes = written = {"metadata": written["metadata"]}
    if instruction.opcode == "copy":
        instruction.opcode = "reshape"
    if written.get("replica_groups", "").startswith("mesh"):
        written["replica_groups"] = attributes.list_text(listed_groups(instruction))


def _remove(fields: re.Pattern[str], written: dict[str, str]) -> None:
    if "frontend_attributes" in written:
        others = fields.sub("", written.pop("frontend_attributes"))[1:-1].strip(", ")
        if others:
            written["frontend_attributes"] = f"{{{others}}}"


def _make_synchronous(computation: Computation) -> None:
    """Join each collective's start and done, since the compiler splits and places them itself."""
    joined = {}
    for done in filter(is_done, computation.instructions):
        start = start_of(done)
        if start and is_start(start) and stem_of(start) in COLLECTIVES:
            joined[start] = joined[done] = synchronous_twin(start)
            joined[start].inherited = ()
    computation.replace(joined)


_Attributes = list[dict[str, int | str | bool]]


def _array_attributes(module: Module) -> tuple[_Attributes, _Attributes]:
    """Say, for each array that goes in and each that comes out, what the header says of it."""

    def placed(shape: Shape) -> dict[str, int | str | bool]:
        return {"mhlo.memory_kind": "pinned_host"} if shape.memory_space == HOST_SPACE else {}

    taken, _, given = module.attributes.get("entry_computation_layout", "")[1:].partition("->")
    parameters = _as_laid_out(tuple_of(each.shape for each in module.entry.parameters), taken)
    arguments = {(index[0], index[1:]): placed(leaf) for index, leaf in parameters.leaves.items()}
    outputs = _as_laid_out(module.entry.root.shape, given).leaves
    positions = {index: position for position, index in enumerate(outputs)}
    for donor in attributes.buffer_donors(module):
        arguments.get(donor, {})["jax.buffer_donor"] = True
    for output, donor in attributes.parameter_aliases(module).items():
        if output in positions:
            arguments.get(donor, {})["tf.aliasing_output"] = positions[output]
    return list(arguments.values()), list(map(placed, outputs.values()))


def _as_laid_out(shape: Shape, written: str) -> Shape:
    """Prefer the header's shape, since before the backend only that has the memory spaces."""
    stated = take_shape(Scanner(written))
    return stated if stated and stated.leaves.keys() == shape.leaves.keys() else shape
