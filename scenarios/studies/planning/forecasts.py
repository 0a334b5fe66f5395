"""An analytic forecast of a transformer's step time and memory, from its sizes alone.

`least_seconds` is a lower bound on the simulated time, and prunes candidates. The other figures are
rough, and only order the search.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np

from hlosim.hlo.ir.shapes import ELEMENT_BITS
from hlosim.hlo.support.errors import SettingError
from hlosim.scenarios.models.attention import kept_widths
from hlosim.scenarios.models.least_memory import saved_bytes
from hlosim.scenarios.models.transformer import Mesh, Transformer
from hlosim.sim.costs.masks import AttentionSizes, Mask
from hlosim.sim.costs.matmul_times import matmul_seconds, peak_rate
from hlosim.sim.costs.matmuls import GroupSizes, Matmul
from hlosim.sim.hardware.schema import Hardware
from hlosim.sim.network.standalone import set_up
from hlosim.sim.network.traffic import PERMUTE

_SURE_RECOMPUTATION = 0.9
"""The share of the forecast recomputation that the bound counts. A compiler may drop some."""
_OVERLAP_COST = {"gpu": 0.9, "tpu": 0.4}
_GATHERED_LAYERS = {"gpu": 3.5, "tpu": 1}
"""How many layers' worth of whole weights and gradients are live at once."""
_HEAD_COPIES = 2
"""The head is live with its gradient."""
_WHOLE_RESIDUALS = {"gpu": 7, "tpu": 1}
"""How many live tensors of width `d_model` sequence parallelism does not shard."""
_BACKWARD_ATTENTION = 2.5
_RESIDUAL_PASSES, _MLP_PASSES, _LOGIT_PASSES = 12, 5, 3
"""How often kernels other than matmuls read or write each of these in a forward pass."""
_SAVED_PASSES = 6
"""How often a saved tensor is read or written on its way into its stack and out."""
_UPDATE_PASSES, _GRADIENT_PASSES, _SUM_PASSES = 7, 4, 3
"""The passes over a weight to update it, to make a gradient, and to add that to earlier ones."""


@dataclass(frozen=True)
class Forecast:
    """The seconds of a step's parts, and the memory that it works in."""

    least_seconds: float = 0
    compute: float = 0
    """Kernels, with a pipeline's bubble."""
    blocking: float = 0
    """Transfers that the next kernel waits for."""
    background: float = 0
    """Transfers that can run beside kernels."""
    host: float = 0
    """Copies to and from the host, which have links of their own."""
    overlap_cost: float = 0
    """The share of a background transfer's time that still adds to the step."""
    working_bytes: float = 0
    """What the peak adds to `least_bytes`: one layer's tensors, weights and gradients."""

    @cached_property
    def likely(self) -> float:
        shorter, longer = sorted((self.compute, self.background))
        return self.blocking + max(longer, self.host) + self.overlap_cost * shorter


class MeshNetwork:
    """Times collectives along mesh axes with the simulator's network model."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        # Routing takes milliseconds, and thousands of candidates share a few dozen axes.
        self._routed = cache(self._route)

    def seconds(self, kind: str, mesh: Mesh, axis: str, size_bytes: float) -> float:
        if getattr(mesh, axis) == 1 or not size_bytes:
            return 0
        sizes = mesh.sizes
        stride = math.prod(list(sizes.values())[list(sizes).index(axis) + 1 :])
        with suppress(SettingError):  # the simulation lists unusable hardware as a failure
            return self._routed(kind, mesh.devices, sizes[axis], stride)(size_bytes)
        return 0

    def _route(self, kind: str, devices: int, size: int, stride: int) -> Callable[[float], float]:
        rows = np.arange(devices).reshape(-1, size, stride).swapaxes(1, 2).reshape(-1, size)
        if kind == PERMUTE:
            rows = np.stack([rows[:, :-1].ravel(), rows[:, 1:].ravel()], axis=1)
        cluster, traffic = set_up(self._hardware, kind, rows.tolist())
        return cache(partial(cluster.seconds, traffic))


@dataclass(frozen=True)
class ModelTotals:
    """A model's totals over all its layers. Products are those of one token's forward pass."""

    weight_products: float
    attention_products: float
    head_products: float
    expert_weights: float
    other_weights: float
    expert_products: float
    """The part of `weight_products` that is in routed experts."""
    mlp_width: float
    """The width of the MLPs that a token passes through in an average layer."""

    def own_weights(self, mesh: Mesh) -> float:
        """Count the weights that a device uses, in all layers and once they are gathered."""
        return (self.other_weights + self.expert_weights / mesh.ep) / mesh.tp


def model_totals(spec: Transformer) -> ModelTotals:
    experts = spec.expert_parameters
    return ModelTotals(
        spec.weight_products,
        spec.attention_products,
        spec.vocab * spec.d_model,
        experts,
        spec.parameters - experts,
        experts * spec.experts_per_token / spec.experts,
        sum(map(spec.active_width, spec.layer_kinds)) / spec.layers,
    )


def forecast(
    spec: Transformer, model: ModelTotals, hardware: Hardware, network: MeshNetwork
) -> Forecast:
    # What one microbatch saves for the backward pass in one (virtual) stage.
    slot_bytes = saved_bytes(spec) / spec.pipeline_slots
    working = _working_bytes(spec, model, hardware) + (slot_bytes if spec.grid.pp > 1 else 0)
    if spec.task != "train":
        # With no backward pass there is little to choose, so time is left to the simulation.
        return Forecast(working_bytes=working)
    ticks = spec.pipeline_microbatches * spec.pipeline_laps
    padding = 1 + spec.stack.filler_layers / spec.layers if spec.grid.pp > 1 else 1
    stretch = padding * (ticks + spec.grid.pp - 1) / ticks
    least, compute = _kernel_seconds(spec, model, hardware, slot_bytes)
    blocking, background = _layer_transfer_seconds(spec, model, network)
    sums = _gradient_sum_seconds(spec, model, network)
    is_summed_last = spec.grid.pp > 1 or (spec.accumulation or 1) > 1
    return Forecast(
        least,
        compute * stretch,
        blocking * stretch + (sums if is_summed_last else 0),
        background * stretch + (0 if is_summed_last else sums),
        _host_seconds(spec, hardware) * stretch,
        _OVERLAP_COST[hardware.chip.kind],
        working,
    )


def _working_bytes(spec: Transformer, model: ModelTotals, hardware: Hardware) -> float:
    mesh, size = spec.grid, _element_bytes(spec)
    tokens = _tokens_at_once(spec) if spec.task != "decode" else spec.local_batch
    mlp = model.mlp_width / mesh.tp
    routed = 2 * spec.experts_per_token * spec.d_model if spec.experts > 1 else 0
    residuals = _WHOLE_RESIDUALS[hardware.chip.kind] + 3 / spec.sequence_shards
    layer = tokens * size * (3 * mlp + routed + residuals * spec.d_model)
    weights = model.own_weights(mesh)
    layers = _GATHERED_LAYERS[hardware.chip.kind]
    gathered = size * (
        layers * weights / spec.layers + _HEAD_COPIES * model.head_products / mesh.tp
    )
    gradient_bytes = ELEMENT_BITS[spec.summed_dtype] / 8 if spec.task == "train" else 0
    gradients = gradient_bytes * weights / (mesh.pp * spec.weight_shards)
    # An SPMD pipeline queues every microbatch's input, and its gradient, spread over the stages.
    queued = 2 * spec.local_batch * spec.local_sequence * spec.d_model * size / spec.sequence_shards
    has_queue = mesh.pp > 1 and not spec.is_megatron
    return layer + gathered + gradients + (queued / mesh.pp if has_queue else 0)


def _element_bytes(spec: Transformer) -> float:
    return ELEMENT_BITS[spec.activation_dtype] / 8


def _tokens_at_once(spec: Transformer) -> float:
    return spec.local_batch / spec.pipeline_microbatches * spec.local_sequence


def _saved(spec: Transformer) -> set[str]:
    return {*spec.policy.keep, *spec.policy.offload}


def _recomputed_share(spec: Transformer, model: ModelTotals) -> float:
    """Give the share of a layer's weight multiply-adds that the backward pass recomputes."""
    queries, keys = (spec.d_model * spec.width * heads for heads in (spec.heads, spec.kv))
    mlp = max(model.weight_products / spec.layers - 2 * (queries + keys), 0)
    products = {"query": queries, "key": keys, "value": keys, "attention_out": queries}
    saved = _saved(spec)
    again: float = sum(count for name, count in products.items() if name not in saved)
    again += 0 if "mlp_in" in saved else mlp * (2 / 3 if spec.gated else 1 / 2)
    return again / (mlp + 2 * (queries + keys))


def _kernel_seconds(
    spec: Transformer, model: ModelTotals, hardware: Hardware, slot_bytes: float
) -> tuple[float, float]:
    """Give the least and the likely time of one device's kernels."""
    chip, mesh = hardware.chip, spec.grid
    tokens, saved = spec.tokens_per_step / mesh.devices, _saved(spec)
    again, attends_again = _recomputed_share(spec, model), "context" not in saved
    peak = peak_rate(Matmul(spec.compute_dtype, 0), chip)
    burst, sustained = chip.matmul_efficiency, chip.long_run_efficiency

    def weight_flops(recomputed: float) -> float:
        return 2 * tokens * ((3 + recomputed) * model.weight_products + 3 * model.head_products)

    def at_best(flops: float) -> float:
        early = min(flops / peak, chip.burst * burst)
        return early / burst + (flops / peak - early) / sustained

    backward = _BACKWARD_ATTENTION / chip.attention_backward_speed  # in forward passes
    attention = 2 * tokens * model.attention_products * (1 + backward + attends_again)
    fused = _fused_attention(spec, model, attention)
    # The share that is recomputed is known only for plain attention.
    least = at_best(weight_flops(0 if spec.latent else _SURE_RECOMPUTATION * again))
    if spec.attention == "flash":
        # On a TPU, heads over 128 wide may pass `attention_efficiency`.
        is_wide = chip.pallas and spec.key_width > 128
        efficiency = 1 if is_wide else chip.attention_efficiency or burst
        least += attention / peak_rate(fused, chip) / efficiency

    rows = _tokens_at_once(spec) * spec.experts_per_token * mesh.ep / spec.experts
    typical = Matmul(
        spec.compute_dtype,
        peak * burst,
        _tokens_at_once(spec) * spec.d_model / mesh.tp,
        min(rows, spec.d_model),
    )
    flops = weight_flops(again) + (2 * tokens * model.head_products if spec.loss_chunks > 1 else 0)
    moved = _activation_traffic(spec, model, again, slot_bytes) + _weight_traffic(spec, model)
    slowdown = matmul_seconds(typical, chip)
    if chip.pallas and model.expert_products:
        groups = GroupSizes(rows, (spec.d_model, spec.expert_width // mesh.tp))
        grouped = matmul_seconds(replace(typical, groups=groups), chip)
        slowdown += (grouped - slowdown) * model.expert_products / model.weight_products
    likely = (
        at_best(flops) * slowdown
        + matmul_seconds(fused, chip)
        + moved / (chip.memory_bandwidth * chip.memory_efficiency)
    )
    return least, likely


def _fused_attention(spec: Transformer, model: ModelTotals, flops: float) -> Matmul:
    """Describe attention as one kernel, with the keys that a query sees in an average layer."""
    widths = (spec.key_width, spec.value_width)
    keys = model.attention_products / (spec.layers * spec.heads * sum(widths))
    mask = Mask(spec.sequence, spec.sequence, is_causal=True)
    return Matmul(
        spec.activation_dtype,
        flops,
        depth=spec.key_width,
        is_attention=True,
        visible_keys=keys,
        attention=AttentionSizes(mask, widths, 0) if keys >= mask.visible_keys else None,
    )


def _activation_traffic(
    spec: Transformer, model: ModelTotals, recomputed: float, slot_bytes: float
) -> float:
    """Count the bytes of activations that kernels other than matmuls read and write in a step."""
    mesh, tokens = spec.grid, spec.tokens_per_step / spec.grid.devices
    residual = _RESIDUAL_PASSES * spec.d_model * mesh.tp / spec.sequence_shards
    layer = residual + _MLP_PASSES * model.mlp_width
    elements = tokens * ((3 + recomputed) * spec.layers * layer + 3 * _LOGIT_PASSES * spec.vocab)
    passes = (spec.accumulation or 1) * spec.pipeline_microbatches * spec.pipeline_laps
    return elements * _element_bytes(spec) + _SAVED_PASSES * passes * slot_bytes


def _weight_traffic(spec: Transformer, model: ModelTotals) -> float:
    """Count the bytes that a step reads and writes to sum its gradients and apply them."""
    mesh = spec.grid
    gradients = (spec.accumulation or 1) * spec.pipeline_microbatches
    passes = _UPDATE_PASSES / (mesh.dp if spec.shard_optimizer else 1)
    passes += _GRADIENT_PASSES * gradients + _SUM_PASSES * (gradients - 1)
    elements = passes * model.own_weights(mesh) / (mesh.pp * spec.weight_shards)
    # Each chunk of the loss adds to the gradient of the whole head.
    elements += 2 * gradients * (spec.loss_chunks - 1) * model.head_products / mesh.tp
    return elements * ELEMENT_BITS[spec.summed_dtype] / 8


def _layer_transfer_seconds(
    spec: Transformer, model: ModelTotals, network: MeshNetwork
) -> tuple[float, float]:
    """Give the time of the layers' blocking transfers, and of their background ones."""
    mesh, size, saved = spec.grid, _element_bytes(spec), _saved(spec)
    depth, tokens = spec.layers / mesh.pp, _tokens_at_once(spec)
    runs = (spec.accumulation or 1) * spec.pipeline_microbatches * depth
    residual = tokens * spec.d_model * size
    gather = partial(network.seconds, "all-gather", mesh)
    blocking = (8 if "attention_out" in saved else 10) * gather("tp", residual)
    blocking += 6 * network.seconds("all-to-all", mesh, "ep", residual * spec.experts_per_token)
    keys = 2 * tokens * mesh.cp * max(spec.kv / mesh.tp, 1) * spec.width * size
    blocking += 3 * gather("cp", keys)
    weights = model.own_weights(mesh) / spec.layers
    background = 3 * gather("fsdp", weights * size * mesh.fsdp / spec.weight_shards)
    background += 3 * gather("cp", weights * size) if "cp" in spec.weight_axes else 0
    handover = network.seconds(PERMUTE, mesh, "pp", residual / spec.sequence_shards)
    blocking += 2 * spec.pipeline_laps * handover / depth
    return runs * blocking, runs * background


def _host_seconds(spec: Transformer, hardware: Hardware) -> float:
    """Give the time that offloaded tensors take on their way to the host and back."""
    mesh = spec.grid
    widths = kept_widths(spec, mesh.tp) if spec.policy.offload else {}
    between = spec.d_model / spec.sequence_shards
    width = sum(widths.get(name, between) for name in spec.policy.offload)
    tokens = spec.tokens_per_step * mesh.tp / mesh.devices
    return 2 * tokens * spec.layers * width * _element_bytes(spec) / hardware.chip.host_bandwidth


def _gradient_sum_seconds(spec: Transformer, model: ModelTotals, network: MeshNetwork) -> float:
    mesh = spec.grid
    size = ELEMENT_BITS[spec.summed_dtype] / 8 / (mesh.pp * spec.weight_shards * mesh.tp)
    shared = size * model.other_weights
    own = shared + size * model.expert_weights / mesh.ep
    sums = {"dp": own, "cp": 0 if "cp" in spec.weight_axes else own, "ep": shared}
    return 2 * sum(network.seconds("all-gather", mesh, axis, sums[axis]) for axis in sums)
