"""One layer, and the stack of them that a device runs."""

from hlosim.hlo.ir import Instruction
from hlosim.scenarios.settings.transformer import Transformer
from hlosim.scenarios.workloads.transformer.attention import Attention, Cache
from hlosim.scenarios.workloads.transformer.feed_forward import FeedForward
from hlosim.scenarios.workloads.transformer.parts import Part
from hlosim.scenarios.workloads.transformer.repetition import Scan, Tensors, checkpoint
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor

LAYER = "layer"


class Layer(Part):
    def apply(
        self, x: Tensor, weights: Tensors, cache: Cache | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Give the layer's output, along with its keys and values."""
        spec, tape = self.spec, self.tape
        w = {name: self.weight(each) for name, each in weights.items()}
        x = tape.keep("layer_input", x)
        attended, cached = Attention(spec, tape).apply(
            self.norm(x, w["attention_norm"]), w, cache, spec.window
        )
        x = tape.add(x, attended)
        return tape.add(x, FeedForward(spec, tape).apply(self.norm(x, w["mlp_norm"]), w)), cached


def layer_prefixes(spec: Transformer) -> list[str]:
    """List how the names of each group of layer weights begin."""
    depth = spec.layers // spec.grid.pp
    return [LAYER] if spec.loop == "scan" else [f"{LAYER}{n}" for n in range(depth)]


def run_layers(
    spec: Transformer, tape: Tape, x: Tensor, weights: Tensors
) -> tuple[Tensor, list[Tensor]]:
    """Apply this device's layers. For prefill, their keys and values come back too."""

    def step(inner: Tape, _: Instruction, x: Tensor, own: Tensors) -> tuple[Tensor, list[Tensor]]:
        x, cache = Layer(spec, inner).apply(x, own)
        return x, cache if spec.task == "prefill" else []

    if spec.loop == "scan":
        return Scan("layers", spec.layers // spec.grid.pp, step, of_layer(weights, LAYER), {}).run(
            tape, x
        )
    caches = []
    for prefix in layer_prefixes(spec):
        x, cache = checkpoint(tape, step, x.value, x, of_layer(weights, prefix))
        caches += cache
    return x, caches


def of_layer(weights: Tensors, prefix: str) -> Tensors:
    return {
        name.partition(".")[2]: each
        for name, each in weights.items()
        if name.startswith(f"{prefix}.")
    }
