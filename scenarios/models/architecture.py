"""Which model a transformer is, as opposed to how it is run."""

from functools import lru_cache
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, ValidationInfo, model_validator

from hlosim.sim.hardware.schema import Section

MAX_LAYERS = 10_000
MAX_SIZE = 2**24

Layers = Annotated[int, Field(gt=0, le=MAX_LAYERS)]
LayerNumber = Annotated[int, Field(ge=0, le=MAX_LAYERS)]
Size = Annotated[int, Field(gt=0, le=MAX_SIZE)]


class LayerSet(Section):
    """Some of a model's layers, which count from 0: a range of them, or only those listed."""

    start: LayerNumber = 0
    stop: LayerNumber | None = None
    step: Layers = 1
    only: tuple[LayerNumber, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_a_list(cls, given: Any) -> Any:
        return {"only": given} if isinstance(given, list | tuple) else given

    def among(self, layers: int) -> set[int]:
        stop = layers if self.stop is None else min(self.stop, layers)
        numbers = set(range(self.start, stop, self.step))
        return numbers if self.only is None else numbers.intersection(self.only)


_ALL_LAYERS, _NO_LAYERS = LayerSet(), LayerSet(stop=0)


def layer_set(numbers: list[int], layers: int) -> dict[str, Any]:
    """Write layer numbers as a range where possible, so that it extends to a deeper model."""
    if not numbers:
        return {"stop": 0}
    start, last = numbers[0], numbers[-1]
    step = numbers[1] - start if numbers[1:] else start + 1
    if numbers != list(range(start, last + 1, step)):
        return {"only": numbers}
    return {"start": start, "step": step} | ({"stop": last + 1} if last + step < layers else {})


class Latent(Section):
    """Multi-head latent attention. A query or key has `head_dim` plain and `rope_dim` rotary parts.

    Without `q_rank`, one matrix makes the queries.
    """

    q_rank: Size | None = None
    kv_rank: Size
    rope_dim: Size
    value_dim: Size


class LayerKind(NamedTuple):
    """What sets one layer apart from another of the same model."""

    has_experts: bool
    window: int | None
    """The tokens that a query may see, or None for full attention."""
    quantization: tuple[int, ...] = ()
    """The indices of the layout's `quantization` entries that apply to the layer."""


@lru_cache(maxsize=64)
def _layer_kinds(
    layers: int, sparse: LayerSet, full: LayerSet, window: int | None
) -> tuple[LayerKind, ...]:
    """List each layer's kind. A plan asks this of one model for thousands of layouts."""
    with_experts, without_window = sparse.among(layers), full.among(layers)
    return tuple(
        LayerKind(number in with_experts, None if number in without_window else window)
        for number in range(layers)
    )


class Architecture(Section):
    """A transformer's sizes."""

    model: str | None = None
    layers: Layers
    d_model: Size
    d_ffn: Size
    heads: Size
    kv_heads: Size | None = None
    head_dim: Size | None = None
    vocab: Size = 32000
    gated: bool = True
    tied_embeddings: bool = False
    experts: Size = 1
    experts_per_token: Size = 1
    d_expert: Size | None = None
    shared_experts: Annotated[int, Field(ge=0, le=MAX_SIZE)] = 0
    expert_layers: LayerSet | None = None
    """The layers that have experts, by default all. The others have an MLP of `d_ffn`."""
    window: Size | None = None
    window_kind: Literal["sliding", "chunked"] = "sliding"
    full_attention_layers: LayerSet | None = None
    """The layers that `window` does not apply to, by default none."""
    latent: Latent | None = None
    rotary: bool = True

    @model_validator(mode="after")
    def _is_a_model(self, info: ValidationInfo) -> Self:
        key = {
            name: f"`{(info.context or {}).get(name, name)}`" for name in type(self).model_fields
        }
        if self.heads % self.kv or (self.head_dim is None and self.d_model % self.heads):
            raise ValueError(
                f"{key['heads']} must divide {key['d_model']} (or give `head_dim`), and "
                f"{key['kv_heads']} must divide {key['heads']}."
            )
        if self.latent and (self.kv != self.heads or not self.rotary):
            raise ValueError(
                "`latent` attention makes a key for each head, with a rotary part. Set `kv_heads` "
                "to `heads`, and leave `rotary` on."
            )
        if self.experts_per_token > self.experts:
            raise ValueError(f"{key['experts_per_token']} cannot be above {key['experts']}.")
        if self.experts == 1 and (self.d_expert or self.shared_experts or self.expert_layers):
            raise ValueError(
                "`d_expert`, `shared_experts` and `expert_layers` need `experts` above 1."
            )
        return self

    @property
    def kv(self) -> int:
        return self.kv_heads or self.heads

    @property
    def width(self) -> int:
        return self.head_dim or self.d_model // self.heads

    @property
    def key_width(self) -> int:
        return self.width + (self.latent.rope_dim if self.latent else 0)

    @property
    def value_width(self) -> int:
        return self.latent.value_dim if self.latent else self.width

    @property
    def expert_width(self) -> int:
        return self.d_expert or self.d_ffn

    @property
    def layer_kinds(self) -> tuple[LayerKind, ...]:
        """The kind of each layer, from the first to the last."""
        sparse = (self.expert_layers or _ALL_LAYERS) if self.experts > 1 else _NO_LAYERS
        full = self.full_attention_layers or _NO_LAYERS
        return _layer_kinds(self.layers, sparse, full, self.window)

    @property
    def mlp_widths(self) -> dict[str, int]:
        """The widths that some layer's MLP or experts have, by the key that gives each."""
        has_experts = {kind.has_experts for kind in self.layer_kinds}
        dense = {"d_ffn": self.d_ffn} if False in has_experts else {}
        key = "d_expert" if self.d_expert else "d_ffn"
        return dense | ({key: self.expert_width} if True in has_experts else {})

    def active_width(self, kind: LayerKind) -> int:
        """Add up the widths of the MLPs that one token passes through in a layer."""
        experts = self.experts_per_token + self.shared_experts
        return experts * self.expert_width if kind.has_experts else self.d_ffn
