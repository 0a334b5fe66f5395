"""The arithmetic of fused attention, whichever library runs it."""

from collections.abc import Sequence
from typing import NamedTuple

from hlosim.hlo.ir.shapes import Shape
from hlosim.sim.costs.matmuls import Matmul, widest_type

FORWARD_MATMULS = 2
BACKWARD_MATMULS = 5  # four gradients, and the scores again


class Mask(NamedTuple):
    """Which keys each query attends to. Fewer queries than keys are the last of the sequence."""

    queries: int
    keys: int
    is_causal: bool
    window: int = 0
    chunk: int = 0
    """If positive, a query sees only the keys up to it in its own run of this many."""

    @property
    def reach(self) -> int:
        return min(self.window, self.keys) if self.window > 0 else self.keys

    @property
    def visible_keys(self) -> float:
        """How many keys the average query attends to."""
        if self.chunk > 0:
            chunks, rest = divmod(self.keys, self.chunk)
            return (chunks * self.chunk**2 + rest**2) / self.keys / 2
        queries = min(self.queries, self.keys)
        cut_short = max(self.reach - (self.keys - queries), 0) if self.is_causal else 0
        return self.reach - cut_short**2 / queries / 2

    @property
    def unread_share(self) -> float:
        """The share of the keys that is outside every query's window."""
        return max(1 - (self.reach + self.queries - 1) / self.keys, 0)


def fused_attention(shapes: Sequence[Shape], rows: int, mask: Mask, count: int) -> Matmul:
    """Describe `count` matmuls of attention, given its queries over all sequences and heads."""
    width = shapes[0].dims[-1]
    is_unpacked = len(shapes) > 2 and shapes[1].rank == shapes[2].rank == shapes[0].rank
    value_width, with_values = shapes[2].dims[-1] if is_unpacked else width, count // 2
    widths = (count - with_values) * width + with_values * value_width
    return Matmul(
        widest_type(shapes[:2]),
        2.0 * rows * mask.visible_keys * widths,
        depth=max(width, 1),
        is_attention=True,
        visible_keys=max(mask.visible_keys, 1),
        unread_bytes=int(mask.unread_share * sum(shape.data_bytes for shape in shapes[1:3])),
        is_backward=count > FORWARD_MATMULS,
    )
