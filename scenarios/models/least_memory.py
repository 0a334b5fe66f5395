"""A lower bound on a device's memory, from a transformer's sizes alone. Plans prune by it."""

import math
from collections.abc import Set
from functools import lru_cache

from hlosim.hlo.ir.shapes import ELEMENT_BITS
from hlosim.scenarios.models.attention import cached_heads, cached_tokens, kept_widths
from hlosim.scenarios.models.layout import StepLayout
from hlosim.scenarios.models.stacks import LEADING
from hlosim.scenarios.models.storage import Stored, stored_in_layer, stored_outside_layers


def least_bytes(spec: StepLayout) -> int:
    """Add up the weights and Adam's state, and the saved tensors and logits or the cache."""
    # A plan asks for thousands of layouts, and most differ only in their activations.
    alike = {"batch": 1, "remat": None, "microbatches": None, "loss_chunks": 1}
    turns = min(spec.accumulation or 1, 2)
    state = _all_state_bytes(spec.model_copy(update=alike | {"accumulation": turns}))
    if spec.task != "train":
        return state + _cache_bytes(spec)
    return state + saved_bytes(spec) + logits_bytes(spec)


@lru_cache(maxsize=256)
def _all_state_bytes(spec: StepLayout) -> int:
    layers = sum(
        len(places) * _state_bytes(spec, stored_in_layer(spec, kind), LEADING in prefix)
        for prefix, kind, places in spec.stack.groups
    )
    return int(_state_bytes(spec, stored_outside_layers(spec), is_outer=True) + layers)


def _state_bytes(spec: StepLayout, weights: dict[str, Stored], is_outer: bool) -> float:
    """Count what a device holds all through a step for these weights, Adam's state included."""
    wide = ELEMENT_BITS[spec.summed_dtype] / 8
    state = sum(ELEMENT_BITS[dtype] for dtype in spec.optimizer_state.values()) / 8
    sums = wide if (spec.accumulation or 1) > 1 else 0
    total = 0.0
    for weight in weights.values():
        replicas = spec.replica_axes(weight.axes, is_outer) if spec.shard_optimizer else []
        training = sums + state / spec.optimizer_shards(replicas) if spec.task == "train" else 0
        total += weight.size_bytes + math.prod(weight.dims) * training
    return total / spec.weight_shards


def _cache_bytes(spec: StepLayout) -> int:
    """Count the bytes of one device's cache, in prefill and decode."""
    tokens = sum(cached_tokens(spec.sequence, kind.window) for kind in spec.layer_kinds)
    width = sum(map(math.prod, cached_heads(spec, spec.grid.tp)))
    bits = spec.local_batch * tokens * width * ELEMENT_BITS[spec.cached_dtype]
    return bits // 8 // spec.grid.cp


def saved_bytes(spec: StepLayout) -> int:
    """Count the peak bytes of activations saved on the device for the backward pass."""
    return _stacked_bytes(spec, {"layer_input", *spec.policy.keep} - {*spec.policy.offload})


def offloaded_bytes(spec: StepLayout) -> int:
    """Count the peak bytes of activations offloaded to the host.

    For unrolled layers the bound is 0, since the scheduler may fetch a tensor back early.
    """
    if not spec.policy.offload or spec.task != "train":
        return 0
    is_looped = all(len(group.places) > 1 for group in spec.stack.groups)
    return _stacked_bytes(spec, {*spec.policy.offload}) if is_looped else 0


def _stacked_bytes(spec: StepLayout, names: Set[str]) -> int:
    mesh, stack = spec.grid, spec.stack
    layers, kinds = stack.depth, [(x.kind, len(x.places)) for block in stack.blocks for x in block]
    mlp = sum(spec.active_width(kind) * count for kind, count in kinds) // (layers * mesh.tp)
    visits = sum(count for kind, count in kinds if kind.has_experts) * spec.experts_per_token
    between = spec.d_model // spec.sequence_shards
    widths = kept_widths(spec, mesh.tp) | {"mlp_in": mlp * (1 + spec.gated)}
    widths |= dict.fromkeys(("layer_input", "attention_out"), between)
    widths |= dict.fromkeys(("expert_in", "expert_out"), visits * between // layers)
    if spec.is_megatron:  # it needs no result of an expert, and may keep their tokens in fp8
        widths["expert_out"] = 0
        widths["expert_in"] //= 1 + spec.has_known_scales
    passes = spec.pipeline_microbatches * spec.pipeline_laps
    column = layers * _column_bytes(spec) * spec.pipeline_slots // passes
    return column * sum(widths.get(name, 0) for name in names)


def logits_bytes(spec: StepLayout) -> int:
    """Count the logits that a device holds at once."""
    mesh = spec.grid
    if spec.is_megatron and mesh.pp > 1:
        return 0  # the stage that holds the most activations makes none
    whole = _column_bytes(spec) * spec.vocab // (mesh.tp * mesh.pp * spec.loss_chunks)
    return whole if spec.pipeline == "gpipe" else whole // spec.pipeline_microbatches


def _column_bytes(spec: StepLayout) -> int:
    """Count the bytes of an activation with one element for each of a device's tokens."""
    return spec.local_batch * spec.local_sequence * ELEMENT_BITS[spec.activation_dtype] // 8
