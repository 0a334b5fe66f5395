"""Among many chips, the TPU compiler reduces a whole array and then slices it.

before: reduce-scatter(gradient)
after:  dynamic-slice(all-reduce(gradient), offsets[device])
"""

import numpy as np

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.transfers import CollectiveEnds, find_transfers, transfer_like
from hlosim.hlo.ir import Instruction, Module, attributes
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.groups import Grid, Rows, device_groups
from hlosim.hlo.ops.opcodes import sequenced_computations

LARGEST_FUSED_GROUP = 8
"""Every reduce-scatter fusion in modules compiled at default flags is among 4 or 8 chips."""


def expand_wide_reduce_scatters(module: Module, grid: Grid) -> int:
    """Rewrite those in groups too large to fuse, and return how many there were."""
    builder, count = Builder(module), 0
    for computation in sequenced_computations(module):
        if not computation.having("reduce-scatter"):
            continue
        replacements = {}
        for transfer in find_transfers(computation, computation.users(), ["reduce-scatter"], {}):
            rows = device_groups(transfer.start, grid).rows
            if not transfer.is_async and len(rows[0]) > LARGEST_FUSED_GROUP:
                replacements[transfer.done] = _reduce_and_slice(builder, transfer, rows, grid)
        computation.replace(replacements)
        count += len(replacements)
    return count


def _reduce_and_slice(
    builder: Builder, scatter: CollectiveEnds, rows: Rows, grid: Grid
) -> Instruction:
    builder.source, operands = scatter.start, scatter.start.operands
    (dimension,) = attributes.integers(scatter.start, "dimensions")
    reduction = transfer_like(builder, scatter, operands, [x.shape for x in operands], False).done
    reduction.opcode, reduction.name = "all-reduce", builder.names.fresh("all-reduce")
    del reduction.attributes["dimensions"]
    place, zero = _place_in_group(builder, rows, grid), builder.constant(0, "u32")
    windows = []
    for whole, kept in zip(builder.elements(reduction), scatter.shapes, strict=True):
        size = builder.constant(kept.dims[dimension], "u32")
        starts = [zero] * kept.rank
        starts[dimension] = builder.make("multiply", place.shape, [place, size])
        windows.append(
            builder.make("dynamic-slice", kept, [whole, *starts], dynamic_slice_sizes=kept.dims)
        )
    return builder.tuple_of(windows) if scatter.done.shape.is_tuple else windows[0]


def _place_in_group(builder: Builder, rows: Rows, grid: Grid) -> Instruction:
    places = np.zeros(grid.devices, np.uint32)
    places[np.array(rows)] = np.arange(len(rows[0]))
    table = builder.constant(places.reshape(grid.replicas, grid.partitions), "u32")
    ids = [builder.make(opcode, Shape("u32")) for opcode in ("replica-id", "partition-id")]
    entry = builder.make(
        "dynamic-slice", Shape("u32", (1, 1)), [table, *ids], dynamic_slice_sizes=(1, 1)
    )
    return builder.make("reshape", Shape("u32"), [entry])
