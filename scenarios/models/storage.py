"""The arrays that hold a transformer's weights: each in its type, with any scales."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from hlosim.hlo.ir.shapes import ELEMENT_BITS
from hlosim.scenarios.models.architecture import LayerKind
from hlosim.scenarios.models.layout import StepLayout
from hlosim.scenarios.models.quantization import Quantized, QuantizedFormat
from hlosim.scenarios.models.weights import Weight, layer_weights, outer_weights

SCALES, ZEROS = "_scales", "_zeros"
"""The suffixes of the names of a quantised matrix's scales and zero points."""


class Stored(NamedTuple):
    """An array, with the axes and dimensions of a `Weight`."""

    axes: str
    dims: tuple[int, ...]
    dtype: str

    @property
    def size_bytes(self) -> float:
        return math.prod(self.dims) * ELEMENT_BITS[self.dtype] / 8


def stored_outside_layers(spec: StepLayout) -> dict[str, Stored]:
    arrays = {}
    for name, weight in outer_weights(spec, spec.grid).items():
        form = _format_of(name, spec.quantization)
        arrays[name] = Stored(*weight, form.dtype if form else spec.stored_dtype)
    if spec.is_megatron and spec.grid.pp > 1:
        arrays.pop("head", None)  # each of the two end stages has one table
    return arrays


def stored_in_layer(spec: StepLayout, kind: LayerKind) -> dict[str, Stored]:
    entries, arrays = [spec.quantization[number] for number in kind.quantization], {}
    for name, weight in layer_weights(spec, spec.grid, kind).items():
        form = _format_of(f"expert_{name}" if "e" in weight.axes else name, entries)
        arrays[name] = Stored(*weight, form.dtype if form else spec.stored_dtype)
        if form and form.group_size:
            groups = _groups(weight, form.group_size, spec.weight_shards)
            arrays[name + SCALES] = Stored(*groups, form.scale_dtype)
            if form.zero_points:
                arrays[name + ZEROS] = Stored(*groups, form.dtype)
    return arrays


def _format_of(matrix: str, entries: Iterable[Quantized]) -> QuantizedFormat | None:
    return next((entry for entry in entries if matrix in entry.matrices), None)


def _groups(weight: Weight, group_size: int, shards: int) -> Weight:
    """Give the shape of the scales: one for each group. No group spans two experts or shards."""
    experts = weight.dims[:1] if "e" in weight.axes else ()
    elements = math.prod(weight.dims[len(experts) :]) // shards
    count = elements // math.gcd(elements, group_size)
    return Weight("edq" if experts else "dq", (*experts, shards, count))
