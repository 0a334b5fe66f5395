"""Work on what a gather takes from a constant table is done to the table instead.

before: multiply(gather({1,2,3}, ids), broadcast(10))
after:  gather({10,20,30}, ids)
"""

from hlosim.hlo.analysis.indexed_arrays import (
    Constant,
    Expr,
    Reshaped,
    ScalarIndexed,
    Unknown,
)
from hlosim.hlo.analysis.table_lookups import describe, gather_obstacle, last_lookups
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.evaluator.values import is_elided
from hlosim.hlo.ir import Computation, Instruction, Module
from hlosim.hlo.ops.opcodes import unfused_computations
from hlosim.hlo.ops.shape_inference import free_dimensions
from hlosim.hlo.passes.base import Pass
from hlosim.hlo.passes.dce import remove_dead_instructions, removing_what_dies


class FoldTableLookups(Pass):
    """Move elementwise work, reshapes, dots and gathers of gathers into constant tables."""

    name = "fold-table-lookups"

    def apply(self, module: Module) -> bool:
        builder, changed = Builder(module), False
        refusals: dict[str, str] = {}
        with removing_what_dies(module) as spared:
            for computation in unfused_computations(module):
                gathers = [each for each in computation.instructions if each.opcode == "gather"]
                refusals |= {each.name: why for each in gathers if (why := _obstacle(each))}
                while gathers and _fold(computation, builder):
                    remove_dead_instructions(computation, spared)
                    changed = True
        self.note_refusals(module, refusals)
        return changed


def _obstacle(gather: Instruction) -> str | None:
    table = gather.operands[0]
    if table.opcode != "constant":
        return None
    if is_elided(table):
        return "the dump leaves out its table (dump with --xla_dump_large_constants=true)"
    return gather_obstacle(gather)


def _fold(computation: Computation, builder: Builder) -> bool:
    nodes, ordered = describe(computation, builds_tables=True), computation.control_ends()
    existing = {node: instruction for instruction, node in reversed(nodes.items())}

    def built(node: Expr) -> Instruction:
        return existing.get(node) or _build(node, list(map(built, _parts(node))), builder)

    replacements = {}
    for each in last_lookups(computation, nodes):
        parts = _parts(nodes[each])
        is_plain = each.opcode == "gather" and parts[0] is nodes[each.operands[0]]
        if not is_plain and existing[nodes[each]] is each and each not in ordered:
            builder.source = each
            replacements[each] = _build(nodes[each], list(map(built, parts)), builder)
            replacements[each].shape = each.shape
    computation.replace(replacements)
    return bool(replacements)


def _parts(node: Expr) -> list[Expr]:
    if isinstance(node, ScalarIndexed):
        return [node.source, node.indices]
    return [node.operand] if isinstance(node, Reshaped) else []


def _build(node: Expr, parts: list[Instruction], builder: Builder) -> Instruction:
    match node:
        case Unknown():
            return node.instruction
        case Constant():
            assert node.table is not None  # an elided one is never made, only used
            return builder.constant(node.table, node.shape.element_type)
        case Reshaped():
            return builder.make("reshape", node.shape, parts)
        case ScalarIndexed():
            sizes = node.source.shape.dims
            return builder.make(
                "gather",
                node.shape,
                parts,
                offset_dims=free_dimensions(node.shape.rank, node.output_dims),
                collapsed_slice_dims=[node.axis],
                start_index_map=[node.axis],
                index_vector_dim=node.indices.shape.rank,
                slice_sizes=[1 if d == node.axis else size for d, size in enumerate(sizes)],
            )
