"""Which of a layer's tensors are saved for the backward pass, and where."""

from typing import Any, Literal, get_args

from pydantic import model_validator

from hlosim.sim.hardware.schema import Section

Kept = Literal[
    "layer_input",
    "query",
    "key",
    "value",
    "scores",
    "context",
    "attention_out",
    "mlp_in",
    "expert_in",
    "expert_out",
]


class Remat(Section):
    """What a layer saves for the backward pass besides its input. The rest is computed again."""

    keep: tuple[Kept, ...] = ()
    offload: tuple[Kept, ...] = ()

    @property
    def saves_all(self) -> bool:
        return {*self.keep, *self.offload} >= {*get_args(Kept)}

    @model_validator(mode="before")
    @classmethod
    def _from_short_forms(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return {"keep": given}
        word = given.lower() if isinstance(given, str) else given
        if word in ("none", None):
            return {"keep": get_args(Kept)}
        if isinstance(given, str) and word != "full":
            raise ValueError(
                f"`{given}` is not `none`, `full`, a list to keep, or `{{keep: [], offload: []}}`."
            )
        return {} if word == "full" else given
