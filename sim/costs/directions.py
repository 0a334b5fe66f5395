"""Which way a background copy goes. Each way has a DMA engine of its own."""

from typing import Literal

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.shapes import HOST_SPACE, Shape
from hlosim.hlo.ops.async_forms import synchronous_twin

Direction = Literal["to host", "from host", "on device"]


def direction_of(start: Instruction) -> Direction:
    if _touches_host(synchronous_twin(start).shape):
        return "to host"
    return "from host" if _touches_host(start.shape) else "on device"


def _touches_host(shape: Shape) -> bool:
    return any(leaf.memory_space == HOST_SPACE for leaf in shape.leaves.values())
