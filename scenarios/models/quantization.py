"""The formats in which a quantised model stores its matrices."""

from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator

from hlosim.scenarios.models.architecture import LayerSet, Size
from hlosim.sim.hardware.schema import Section

Narrow = Literal["f8e4m3fn", "s8", "s4", "u4", "f4e2m1fn"]
NARROW_TYPES = get_args(Narrow)

LayerMatrix = Literal[
    "query", "key", "value", "out", "query_down", "kv_down", "kv_up",
    "gate", "up", "down",
    "expert_gate", "expert_up", "expert_down",
    "shared_gate", "shared_up", "shared_down",
]  # fmt: skip


class QuantizedFormat(Section):
    """How the elements of a matrix are stored."""

    dtype: Narrow
    group_size: Size | None = None
    """How many weights share a scale. None means one scale a row, whose bytes are ignored."""
    scale_dtype: Literal["f32", "bf16", "f8e4m3fn", "u8"] = "bf16"
    zero_points: bool = False
    """Whether each group also has an offset, of the weights' type."""


class Quantized(QuantizedFormat):
    """Matrices that are stored in one format."""

    matrices: tuple[Literal[LayerMatrix, "head", "embedding"], ...] = get_args(LayerMatrix)
    layers: LayerSet = LayerSet.model_construct()


Quantization = Annotated[
    tuple[Quantized, ...],
    BeforeValidator(lambda given: [given] if isinstance(given, dict) else given or ()),
]
