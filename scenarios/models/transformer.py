"""A transformer workload, and what follows from its sizes alone."""

import math
from collections import Counter
from collections.abc import Callable

from hlosim.scenarios.models.architecture import LayerKind
from hlosim.scenarios.models.attention import attention_products
from hlosim.scenarios.models.layout import StepLayout
from hlosim.scenarios.models.layout_checks import check_layout
from hlosim.scenarios.models.least_memory import least_bytes
from hlosim.scenarios.models.mesh import Mesh, mesh_text
from hlosim.scenarios.models.remat import Remat
from hlosim.scenarios.models.weights import Weight, layer_weights, outer_weights

__all__ = ["Mesh", "Remat", "Transformer", "Weight", "mesh_text"]


class Transformer(StepLayout):
    """A transformer's sizes, and the way in which a step of it is run."""

    def check_mesh(self) -> None:
        """Refuse a layout that does not divide the model or the batch, or suit the task."""
        check_layout(self)

    def least_bytes(self) -> int:
        """Bound a device's memory from below: weights, Adam's state, saved tensors or a cache."""
        return least_bytes(self)

    def layer_weights(self, mesh: Mesh, kind: LayerKind | None = None) -> dict[str, Weight]:
        """Give the weights of one layer, by name. Its kind is by default that of the last."""
        return layer_weights(self, mesh, kind or self.layer_kinds[-1])

    def outer_weights(self, mesh: Mesh) -> dict[str, Weight]:
        return outer_weights(self, mesh)

    def _layer_parameters(self, counts: Callable[[str], bool]) -> int:
        """Add up, over all layers, the elements of the weights whose axes pass a test."""
        return sum(
            layers * math.prod(w.dims)
            for kind, layers in Counter(self.layer_kinds).items()
            for w in self.layer_weights(Mesh(), kind).values()
            if counts(w.axes)
        )

    @property
    def parameters(self) -> int:
        outer = sum(math.prod(w.dims) for w in self.outer_weights(Mesh()).values())
        return outer + self._layer_parameters(lambda _: True)

    @property
    def expert_parameters(self) -> int:
        """The parameters of the routed experts, which `ep` shares out."""
        return self._layer_parameters(lambda axes: "e" in axes)

    @property
    def weight_products(self) -> float:
        """The multiply-adds of one token with the layers' matrices, in a forward pass."""
        dense = self._layer_parameters(lambda axes: len(axes) > 1 and "e" not in axes)
        return dense + self.expert_parameters * self.experts_per_token / self.experts

    @property
    def attention_products(self) -> float:
        """The multiply-adds of an average token's scores and context, in a forward pass."""
        return sum(
            attention_products(self, self.sequence, kind.window, self.task == "decode")
            for kind in self.layer_kinds
        )

    @property
    def model_flops(self) -> float:
        """A step's FLOPs as MFU counts them: no recomputation, and the causal half of attention."""
        head = self.vocab * self.d_model / (self.sequence if self.task == "prefill" else 1)
        products = self.weight_products + self.attention_products + head
        return (6 if self.task == "train" else 2) * products * self.tokens_per_step
