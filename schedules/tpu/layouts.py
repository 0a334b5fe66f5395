"""A loop that slices an input along its minor dimension gets a copy of it in another layout.

That dimension lies along the lanes of a tile, where a TPU cannot start at an unknown offset. Every
collective matmul that walks a weight's gradient or an activation's features is such a loop.
"""

from dataclasses import replace

from hlosim.hlo.analysis.known_values import is_invariant
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.shapes import Layout
from hlosim.hlo.ops.opcodes import sequenced_computations


def copy_sliced_inputs(module: Module) -> None:
    builder = Builder(module)
    for computation in sequenced_computations(module):
        copies: dict[Instruction, Instruction] = {}
        for loop in computation.instructions:
            if loop.opcode != "while" or loop.operands[0].opcode != "tuple":
                continue
            builder.source, state = loop, list(loop.operands[0].operands)
            for index in _sliced_along_lanes(loop.callee("body")):
                if (source := state[index]) not in copies:
                    lanes, *others = source.shape.minor_to_major
                    shape = replace(source.shape, layout=Layout((*others, lanes)))
                    copies[source] = builder.make("copy", shape, [source])
                state[index] = copies[source]
            if state != loop.operands[0].operands:
                loop.operands[0] = builder.tuple_of(state)
        if copies:
            computation.restore_order()


def _sliced_along_lanes(body: Computation) -> list[int]:
    """Return the places of those inputs in the loop's state."""
    found = set()
    for instruction in body.instructions:
        if instruction.opcode != "dynamic-slice" or instruction.shape.rank < 2:
            continue
        source = instruction.operands[0]
        lanes = source.shape.dims[-1]
        if instruction.shape.dims[-1] == lanes or instruction.operands[-1].opcode == "constant":
            continue
        while source.opcode in ("pad", "reshape"):
            source = source.operands[0]
        if source.opcode == "get-tuple-element" and source.operands[0].opcode == "parameter":
            shape = source.shape
            is_in_hbm = shape.rank > 1 and not shape.memory_space
            if is_in_hbm and shape.dims[shape.minor_to_major[0]] == lanes:
                found.add(attributes.integer(source, "index"))
    return [index for index in sorted(found) if is_invariant(body, (index,))]
