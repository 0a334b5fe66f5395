"""Independent collectives of one kind become one, which saves latency and loses overlap.

before: a = all-reduce(x); b = all-reduce(y)
after:  (a, b) = all-reduce(x, y)
"""

from collections.abc import Hashable

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.combining import Combiner
from hlosim.hlo.editing.starts import placement_hint
from hlosim.hlo.editing.transfers import CollectiveEnds
from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ops.async_forms import is_forced_synchronous
from hlosim.hlo.ops.opcodes import sequenced_computations
from hlosim.hlo.passes.base import slice_grid
from hlosim.hlo.passes.what_if import Refusals, WhatIf
from hlosim.hlo.support.units import Bytes

_KINDS = ("all-gather", "all-reduce", "reduce-scatter")


class CombineCollectives(WhatIf):
    """Join independent collectives of one kind among the same devices, up to a size."""

    name = "combine-collectives"
    replaces = "combiners"

    threshold_bytes: Bytes = 31457287

    def rewrite(self, builder: Builder, refusals: Refusals) -> bool:
        combiner = Combiner(dict.fromkeys(_KINDS, self.threshold_bytes), _size, _key)
        grid, computations = slice_grid(builder.module), sequenced_computations(builder.module)
        changes = [
            combiner.apply(builder, computation, grid, refusals) for computation in computations
        ]
        return any(changes)


def _size(transfer: CollectiveEnds) -> int:
    return max(
        transfer.done.shape.data_bytes, sum(x.shape.data_bytes for x in transfer.start.operands)
    )


def _key(start: Instruction) -> Hashable:
    return (
        attributes.integers(start, "dimensions"),
        is_forced_synchronous(start),
        placement_hint(start),
    )
