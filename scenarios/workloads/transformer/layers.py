"""One layer, and the stack of them that a device runs."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import partial

from hlosim.hlo.ir import Instruction
from hlosim.scenarios.models.architecture import LayerKind
from hlosim.scenarios.models.stacks import Block, Group
from hlosim.scenarios.models.transformer import Transformer
from hlosim.scenarios.workloads.transformer.attention import Attention, Cache
from hlosim.scenarios.workloads.transformer.feed_forward import FeedForward
from hlosim.scenarios.workloads.transformer.parts import ModelPart
from hlosim.scenarios.workloads.transformer.repetition import Scan, Tensors, checkpoint
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor

LayerOutput = tuple[Tensor, list[Tensor]]
"""What layers give: their result, and for prefill their keys and values."""


class Layer(ModelPart):
    def apply(
        self, x: Tensor, weights: Tensors, window: int | None, cache: Cache | None = None
    ) -> LayerOutput:
        """Give the layer's output, along with its keys and values."""
        spec, tape = self.spec, self.tape
        w = self.weights(weights)
        x = tape.keep("layer_input", x)
        with tape.scope("attention"):
            normed = self.matmul_input(self.norm(x, w["attention_norm"]))
            attended, cached = Attention(spec, tape).apply(normed, w, cache, window)
            x = tape.add(x, attended)
        with tape.scope("mlp"):
            normed = self.matmul_input(self.norm(x, w["mlp_norm"]), "router" not in w)
            x = tape.add(x, FeedForward(spec, tape).apply(normed, w))
        return x, cached


def run_layers(spec: Transformer, tape: Tape, x: Tensor, weights: Tensors) -> LayerOutput:
    """Apply the layers that `weights` holds: those of a stage, or of one virtual stage.

    A virtual stage has an equal part of the rows of every stacked weight.
    """
    return _run_blocks(spec, tape, x, weights, spec.stack.blocks)


def run_leading_layers(spec: Transformer, tape: Tape, x: Tensor, weights: Tensors) -> Tensor:
    """Apply the layers, if any, that come between the embedding and a pipeline."""
    return _run_blocks(spec, tape, x, weights, spec.stack.leading)[0]


def _run_blocks(
    spec: Transformer, tape: Tape, x: Tensor, weights: Tensors, blocks: Sequence[Block]
) -> LayerOutput:
    caches = []
    for block in blocks:
        own = of_block(weights, block)
        if spec.loop == "scan":
            turns = next(iter(own.values())).sizes["L"]
            step = partial(_period, spec, block) if block[1:] else partial(_layer, spec, block[0])
            x, cache = Scan("layers", turns, step, own, {}).run(tape, x)
        else:
            x, cache = _period(spec, block, tape, x.value, x, own)
        caches += cache
    return x, caches


def _period(
    spec: Transformer, block: Block, tape: Tape, index: Instruction, x: Tensor, weights: Tensors
) -> LayerOutput:
    """Emit one layer of each group, unrolled. Each is rematerialised in the backward pass."""
    caches = []
    for group in block:
        own = of_block(weights, (group,))
        x, cache = checkpoint(tape, partial(_layer, spec, group), index, x, own)
        caches += cache
    return x, caches


def _layer(
    spec: Transformer, group: Group, tape: Tape, _: Instruction, x: Tensor, weights: Tensors
) -> LayerOutput:
    x, cache = Layer(spec, tape).apply(x, of_layer(weights, group.prefix), group.kind.window)
    return x, [tape.convert(each, spec.cached_dtype) for each in cache if spec.task == "prefill"]


def of_block(weights: Tensors, block: Block) -> Tensors:
    prefixes = tuple(f"{group.prefix}." for group in block)
    return {name: tensor for name, tensor in weights.items() if name.startswith(prefixes)}


def of_layer(weights: Tensors, prefix: str) -> Tensors:
    start = f"{prefix}."
    return {name.removeprefix(start): w for name, w in weights.items() if name.startswith(start)}


def stack_notes(spec: Transformer) -> list[str]:
    """Describe the kinds of layer, and any filler or leading layers that a pipeline needed."""
    stack, kinds, notes = spec.stack, Counter(spec.layer_kinds), []
    if len(kinds) > 1 or (spec.experts > 1 and not spec.layer_kinds[0].has_experts):
        counts = (f"{count} {_kind_text(spec, kind)}" for kind, count in kinds.items())
        notes.append(f"Of its {spec.layers} layers it has {'; '.join(counts)}.")
    if spec.model and spec.latent:
        notes.append("There is no layer for multi-token prediction.")
    if stack.leading_layers:
        notes.append(
            f"The layers before layer {stack.leading_layers} run ahead of the pipeline. Every "
            "stage holds their weights, and takes a share of the batch through them."
        )
    if stack.filler_layers:
        piped = spec.layers - stack.leading_layers
        notes.append(
            f"Stages must run the same kinds of layer, so the pipeline's {piped} layers are padded "
            f"to {piped + stack.filler_layers}, which is {stack.depth} a stage. Filler takes time "
            "and memory, but is not in the parameters or the model's FLOPs."
        )
    fullest = math.ceil(spec.layers / (spec.grid.pp * spec.pipeline_laps)) * spec.pipeline_laps
    if stack.depth > fullest:
        notes.append(
            f"Stages with programs of their own would have at most {fullest} layers, not "
            f"{stack.depth}, so such a job is faster and smaller than this one."
        )
    return notes


def _kind_text(spec: Transformer, kind: LayerKind) -> str:
    attention = f"a {spec.window_kind} window of {kind.window}" if kind.window else "full attention"
    return f"with {'experts' if kind.has_experts else 'a dense MLP'} and {attention}"
