"""The ways to lay a transformer over some devices."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

from hlosim.hlo.errors import SettingError
from hlosim.scenarios.settings.transformer import Mesh, Transformer

_TENSOR_WAYS = (1, 2, 4, 8)
_STAGES = (1, 4)


def usual_mesh(spec: Transformer, devices: int) -> Mesh:
    if spec.task != "train":
        tp = math.gcd(devices, spec.kv, spec.d_ffn)
        return Mesh(dp=devices // tp, tp=tp)
    fsdp = math.gcd(devices, spec.d_model)
    return Mesh(dp=devices // fsdp, fsdp=fsdp)


def meshes(
    spec: Transformer,
    devices: int,
    neighbourhoods: Sequence[int],
    given: Mapping[str, Sequence[int]],
) -> list[Mesh]:
    """List the meshes that divide the model. `given` has the sizes to try for some axes.

    Weights are sharded over all that is left, over each of the `neighbourhoods`, or not at all.
    """
    found = []
    for pp, ep, tp in itertools.product(
        given.get("pp", _STAGES if spec.task == "train" else (1,)),
        given.get("ep", sorted({1, math.gcd(spec.experts, devices)})),
        given.get("tp", _TENSOR_WAYS),
    ):
        rest, remainder = divmod(devices, pp * ep * tp)
        if remainder:
            continue
        widths = {
            math.gcd(rest, spec.d_model, max(n // (ep * tp), 1))
            for n in (1, *neighbourhoods, devices)
        }
        widths = {rest // dp for dp in given["dp"] if rest % dp == 0} if "dp" in given else widths
        for fsdp in given.get("fsdp", sorted(widths)):
            if rest % fsdp == 0 and rest // fsdp in given.get("dp", [rest // fsdp]):
                found.append(Mesh(pp=pp, dp=rest // fsdp, fsdp=fsdp, ep=ep, tp=tp))
    if not found:
        raise SettingError("the sizes given for its axes do not multiply to that. List others.")
    suitable = [mesh for mesh in found if _divides(spec.model_copy(update={"mesh": mesh}))]
    if not suitable:
        spec.model_copy(update={"mesh": found[0]}).check_mesh()  # to say why
    return suitable


def accumulations(spec: Transformer) -> Iterator[Transformer]:
    """Yield the same step in ever more turns, each of which holds fewer activations."""
    sequences = spec.batch // spec.grid.data_shards if spec.task == "train" else 1
    small = [n for n in range(1, math.isqrt(sequences) + 1) if sequences % n == 0]
    for turns in sorted({*small, *(sequences // n for n in small)}):
        if turns >= (spec.accumulation or 1) and _divides(
            each := spec.model_copy(update={"accumulation": turns})
        ):
            yield each


def _divides(spec: Transformer) -> bool:
    try:
        spec.check_mesh()
    except SettingError:
        return False
    return True
