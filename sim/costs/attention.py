"""The arithmetic of fused attention, whichever library runs it."""

from collections.abc import Sequence

from hlosim.hlo.ir.shapes import Shape
from hlosim.sim.costs.masks import AttentionSizes, Mask
from hlosim.sim.costs.matmuls import Matmul, widest_type

FORWARD_MATMULS = 2
BACKWARD_MATMULS = 5  # four gradients, and the scores again


def fused_attention(shapes: Sequence[Shape], rows: int, mask: Mask, count: int) -> Matmul:
    """Describe `count` matmuls of attention, given its queries over all sequences and heads."""
    width = shapes[0].dims[-1]
    is_unpacked = len(shapes) > 2 and shapes[1].rank == shapes[2].rank == shapes[0].rank
    value_width, with_values = shapes[2].dims[-1] if is_unpacked else width, count // 2
    widths = (width,) * (count - with_values) + (value_width,) * with_values
    context_bytes = shapes[0].data_bytes * value_width // max(width, 1)
    array_bytes = context_bytes + sum(shape.data_bytes for shape in shapes[:3])
    is_backward = count > FORWARD_MATMULS
    return Matmul(
        widest_type(shapes[:2]),
        2.0 * rows * mask.visible_keys * sum(widths),
        depth=max(width, 1),
        is_attention=True,
        visible_keys=max(mask.visible_keys, 1),
        unread_bytes=int(mask.unread_share * sum(shape.data_bytes for shape in shapes[1:3])),
        is_backward=is_backward,
        attention=AttentionSizes(mask, widths, array_bytes * (1 + is_backward)),
    )
