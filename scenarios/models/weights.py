"""The names and shapes of a transformer's weights."""

from typing import NamedTuple

from hlosim.scenarios.models.architecture import Architecture, LayerKind
from hlosim.scenarios.models.attention import attention_weights
from hlosim.scenarios.models.mesh import Mesh

SHARED = "shared_"
"""The prefix of the names of the shared experts' weights."""


class Weight(NamedTuple):
    """The shape of one weight."""

    axes: str
    """Each dimension has a letter. FSDP shards `d`, unless that is the only one."""
    dims: tuple[int, ...]
    """The weight's dimensions on one device, once it is gathered."""


def layer_weights(model: Architecture, mesh: Mesh, kind: LayerKind) -> dict[str, Weight]:
    """Give the weights of one layer, by name.

    In their axes, f is the MLP's width and e an expert.
    """
    d = model.d_model
    return {
        "attention_norm": Weight("d", (d,)),
        **{name: Weight(*each) for name, each in attention_weights(model, mesh.tp).items()},
        "mlp_norm": Weight("d", (d,)),
        **_feed_forward_weights(model, mesh, kind),
    }


def _feed_forward_weights(model: Architecture, mesh: Mesh, kind: LayerKind) -> dict[str, Weight]:
    def mlp(width: int, *experts: int) -> dict[str, Weight]:
        d, f, e = model.d_model, width // mesh.tp, "e" if experts else ""
        inward = ["gate", "up"] if model.gated else ["up"]
        weights = dict.fromkeys(inward, Weight(f"{e}df", (*experts, d, f)))
        return weights | {"down": Weight(f"{e}fd", (*experts, f, d))}

    if not kind.has_experts:
        return mlp(model.d_ffn)
    shared = mlp(model.shared_experts * model.expert_width) if model.shared_experts else {}
    return {
        "router": Weight("dr", (model.d_model, model.experts)),
        **mlp(model.expert_width, model.experts // mesh.ep),
        **{f"{SHARED}{name}": weight for name, weight in shared.items()},
    }


def outer_weights(model: Architecture, mesh: Mesh) -> dict[str, Weight]:
    table = Weight("vd", (-(-model.vocab // mesh.tp), model.d_model))
    tables = dict.fromkeys(["embedding"] if model.tied_embeddings else ["embedding", "head"], table)
    return tables | {"final_norm": Weight("d", (model.d_model,))}
