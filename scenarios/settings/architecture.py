"""Which model a transformer is, as opposed to how it is run."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from hlosim.sim.hardware.schema import Section

Layers = Annotated[int, Field(gt=0, le=10_000)]
Size = Annotated[int, Field(gt=0, le=2**24)]

MODEL_KEYS = (
    "model",
    "layers",
    "d_model",
    "d_ffn",
    "heads",
    "kv_heads",
    "head_dim",
    "vocab",
    "gated",
    "experts",
    "experts_per_token",
)
"""The keys that say which model it is, as opposed to how it is run."""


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

    @model_validator(mode="after")
    def _is_a_model(self) -> Self:
        if self.heads % self.kv or (self.head_dim is None and self.d_model % self.heads):
            raise ValueError(
                "`heads` must divide `d_model` (or give `head_dim`), and `kv_heads` must divide "
                "`heads`."
            )
        if self.experts_per_token > self.experts:
            raise ValueError("`experts_per_token` cannot be above `experts`.")
        return self

    @property
    def kv(self) -> int:
        return self.kv_heads or self.heads

    @property
    def width(self) -> int:
        return self.head_dim or self.d_model // self.heads
