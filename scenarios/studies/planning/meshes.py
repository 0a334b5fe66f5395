"""The meshes that a plan tries for a transformer on some devices."""

import itertools
import math
from collections.abc import Mapping, Sequence

from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.models.divisions import divisors, nearest_text
from hlosim.scenarios.models.layout_checks import divides
from hlosim.scenarios.models.transformer import Mesh, Transformer

_MOST_TENSOR_WAYS = 8
"""Training takes a wider `tp` only if no other mesh suits: its transfers outweigh its matmuls."""
_MOST_STAGES = 16
_FEWEST_CONTEXT_TOKENS = 512
_MOST_PADDING = 0.1
"""The share of a model's layers that the search may add, to even out a pipeline's stages."""

AxisSizes = Mapping[str, Sequence[int]]


def meshes(
    spec: Transformer,
    devices: int,
    fsdp_spans: Sequence[int],
    given: AxisSizes,
) -> list[Mesh]:
    """List the meshes that divide the model. `given` has the sizes to try for some axes.

    Weights are sharded over all remaining devices, within blocks of each of `fsdp_spans` devices
    (such as an NVLink domain), or not at all.
    """
    if not (found := _filling(spec, devices, fsdp_spans, given)):
        raise SettingError(_why_none_fills(spec, devices, fsdp_spans, given))
    if not (suitable := [mesh for mesh in found if divides(on_mesh(spec, mesh))]):
        if len(found) > 1:  # the search chose the axes, so the user can only change the batch
            _check_batch(spec, found)
        on_mesh(spec, found[0]).check_mesh()  # to say why
    if spec.task != "train" or "tp" in given:
        return suitable
    return [mesh for mesh in suitable if mesh.tp <= _MOST_TENSOR_WAYS] or suitable


def _filling(
    spec: Transformer, devices: int, fsdp_spans: Sequence[int], given: AxisSizes
) -> list[Mesh]:
    """List the meshes of exactly that many devices."""
    sizes = {**_sensible_sizes(spec, devices), **given}
    found = []
    for pp, ep, tp, cp in itertools.product(*(sizes[axis] for axis in ("pp", "ep", "tp", "cp"))):
        rest, remainder = divmod(devices, pp * ep * tp * cp)
        if remainder:
            continue
        widths = {
            math.gcd(rest, spec.d_model, max(n // (ep * tp * cp), 1))
            for n in (1, *fsdp_spans, devices)
        }
        widths = {rest // dp for dp in given["dp"] if rest % dp == 0} if "dp" in given else widths
        for fsdp in given.get("fsdp", sorted(widths)):
            if rest % fsdp == 0 and rest // fsdp in given.get("dp", [rest // fsdp]):
                found.append(Mesh(pp=pp, dp=rest // fsdp, fsdp=fsdp, ep=ep, cp=cp, tp=tp))
    return found


def _why_none_fills(
    spec: Transformer, devices: int, fsdp_spans: Sequence[int], given: AxisSizes
) -> str:
    axis = next((x for x, sizes in given.items() if all(devices % size for size in sizes)), None)
    if axis is None:
        return f"the sizes given for {', '.join(given)} do not multiply to that. List others."

    def works(size: int) -> bool:
        found = _filling(spec, devices, fsdp_spans, {**given, axis: [size]})
        return any(divides(on_mesh(spec, mesh)) for mesh in found)

    cure = nearest_text(axis, given[axis][0], divisors(devices), works) or "List other sizes."
    return f"the devices must be a multiple of {axis} ({given[axis][0]}). {cure}"


def _check_batch(spec: Transformer, found: list[Mesh]) -> None:
    """Name the nearest batches, if another batch would let one of the meshes suit."""
    batches = set()
    for mesh in found:
        microbatches = (spec.microbatches or mesh.pp) if mesh.pp > 1 else 1
        least = mesh.data_shards * (spec.accumulation or 1) * microbatches
        if divides(on_mesh(spec.model_copy(update={"batch": least}), mesh)):
            batches |= {spec.batch // least * least, (spec.batch // least + 1) * least}
    if batches:
        below = max((each for each in batches if each < spec.batch), default=0)
        above = min(each for each in batches if each > spec.batch)
        raise SettingError(
            f"none divides the batch ({spec.batch}). Use a batch of "
            f"{f'{below} or ' if below else ''}{above}."
        )


def on_mesh(spec: Transformer, mesh: Mesh) -> Transformer:
    """Lay a transformer over a mesh, with `pad_layers` if a few more layers even out its stages."""
    filler = -spec.layers % mesh.pp
    is_free = spec.pad_layers is None
    if is_free and 0 < filler <= _MOST_PADDING * spec.layers and not spec.pads_layers:
        return spec.model_copy(update={"mesh": mesh, "pad_layers": True})
    return spec.model_copy(update={"mesh": mesh})


def _sensible_sizes(spec: Transformer, devices: int) -> dict[str, Sequence[int]]:
    most_stages = _MOST_STAGES if spec.task == "train" else 1
    most_parts = 1 if spec.task == "decode" else max(spec.sequence // _FEWEST_CONTEXT_TOKENS, 1)
    return {
        "pp": [n for n in divisors(devices) if n <= most_stages],
        "ep": divisors(math.gcd(spec.experts, devices)),
        "tp": divisors(math.gcd(spec.heads, devices)),
        "cp": [n for n in divisors(devices) if n <= most_parts],
    }
