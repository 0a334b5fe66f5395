"""The mesh that a transformer gets when its scenario names none."""

import math

from hlosim.hlo.ir.shapes import ELEMENT_BITS
from hlosim.scenarios.models.divisions import divisors
from hlosim.scenarios.models.layout_checks import divides
from hlosim.scenarios.models.transformer import Mesh, Transformer
from hlosim.sim.hardware.schema import Hardware

_LIVE_RESIDUALS, _LIVE_HIDDEN = 4, 3
"""Roughly how many tensors of the model's width, and of its MLP's, a layer holds at once."""


def usual_mesh(spec: Transformer, devices: int, hardware: Hardware) -> Mesh:
    if spec.task == "train":
        fsdp = math.gcd(devices, spec.d_model)
        return Mesh(dp=devices // fsdp, fsdp=fsdp)
    meshes = _serving_meshes(spec, devices, hardware)
    layouts = [spec.model_copy(update={"mesh": mesh}) for mesh in meshes]
    needs = {}
    for layout in filter(divides, layouts):
        needs[layout.grid] = _likely_bytes(layout)
        if needs[layout.grid] <= hardware.chip.usable_bytes:
            return layout.grid
    # If no mesh divides the model and the batch, return the usual one, for the error to name.
    return min(needs, key=needs.__getitem__, default=meshes[0])


def _serving_meshes(spec: Transformer, devices: int, hardware: Hardware) -> list[Mesh]:
    """List the meshes for inference, in order of preference.

    The first has one `tp` device for each key-value head, and replicates the model over the rest.
    Then come a wider `tp`, a narrower one, `ep`, and last a `tp` that spans slices or domains.
    """
    usual = math.gcd(devices, spec.kv, spec.d_ffn)
    domain = hardware.interconnect.max_chips * hardware.chip.devices
    others = [
        Mesh(dp=devices // (ep * tp), ep=ep, tp=tp)
        for tp in divisors(math.gcd(devices, spec.heads))
        for ep in divisors(math.gcd(devices // tp, spec.experts))
    ]
    others.sort(key=lambda mesh: (mesh.tp > domain, mesh.ep, mesh.tp < usual, abs(mesh.tp - usual)))
    return [Mesh(dp=devices // usual, tp=usual), *others]


def _likely_bytes(spec: Transformer) -> int:
    """Add a guess at one layer's activations to the weights and the cache."""
    tokens = spec.tokens_per_step // spec.grid.data_shards
    hidden = max(map(spec.active_width, spec.layer_kinds)) // spec.grid.tp
    routed = 2 * spec.experts_per_token * spec.d_model if spec.experts > 1 else 0
    width = _LIVE_RESIDUALS * spec.d_model + _LIVE_HIDDEN * hidden + routed
    return spec.least_bytes() + tokens * width * ELEMENT_BITS[spec.activation_dtype] // 8
