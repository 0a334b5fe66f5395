"""A transformer workload, and what follows from its sizes alone."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self, get_args

from pydantic import model_validator

from hlosim.hlo.errors import SettingError
from hlosim.hlo.groups import MAX_DEVICES
from hlosim.hlo.shapes import ELEMENT_BITS
from hlosim.scenarios.settings.architecture import Architecture, LayerKind, Size
from hlosim.scenarios.settings.attention import (
    attention_products,
    attention_weights,
    cached_heads,
    cached_tokens,
    check_heads,
    kept_widths,
    latent_ranks,
)
from hlosim.scenarios.settings.divisions import check_at_most, check_divides
from hlosim.scenarios.settings.stacks import LEADING, Stack, stack_of
from hlosim.scenarios.settings.values import DeviceCount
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
Float = Literal["f32", "bf16", "f16"]

SHARED = "shared_"
"""How the names of the shared experts' weights begin."""


class Mesh(Section):
    """The size of each axis of parallelism, outermost first, so `tp` has the nearest devices."""

    pp: DeviceCount = 1
    dp: DeviceCount = 1
    fsdp: DeviceCount = 1
    ep: DeviceCount = 1
    cp: DeviceCount = 1
    tp: DeviceCount = 1

    @model_validator(mode="after")
    def _is_within_the_limit(self) -> Self:
        if self.devices > MAX_DEVICES:
            raise ValueError(f"it has {self.devices:,} devices. The limit is {MAX_DEVICES:,}.")
        return self

    @property
    def sizes(self) -> dict[str, int]:
        return {axis: getattr(self, axis) for axis in Mesh.model_fields}

    @property
    def devices(self) -> int:
        return math.prod(self.sizes.values())

    @property
    def data_shards(self) -> int:
        return self.dp * self.fsdp * self.ep


def mesh_text(sizes: dict[str, int]) -> str:
    return " ".join(f"{axis}={size}" for axis, size in sizes.items() if size > 1) or "one device"


class Remat(Section):
    """What a layer saves for the backward pass besides its input. The rest is computed again."""

    keep: tuple[Kept, ...] = ()
    offload: tuple[Kept, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _from_short_forms(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return {"keep": given}
        if given in ("none", None):
            return {"keep": get_args(Kept)}
        if isinstance(given, str) and given != "full":
            raise ValueError(
                f"`{given}` is not `none`, `full`, a list to keep, or `{{keep: [], offload: []}}`."
            )
        return {} if given == "full" else given


class Weight(NamedTuple):
    """The shape of one weight."""

    axes: str
    """Each dimension has a letter. FSDP shards `d`, unless that is the only one."""
    dims: tuple[int, ...]
    """The weight's dimensions on one device, once it is gathered."""


class Transformer(Architecture):
    """A transformer's sizes, and the way in which a step of it is run."""

    task: Literal["train", "prefill", "decode"] = "train"
    sequence: Size
    batch: Size
    """The number of sequences in a step, over all devices."""
    mesh: Mesh | None = None
    accumulation: Size | None = None
    microbatches: Size | None = None
    pipeline: Literal["gpipe", "1f1b", "interleaved"] = "gpipe"
    virtual_stages: Size | None = None
    pad_layers: bool | None = None

    attention: Literal["flash", "unfused"] = "flash"
    context: Literal["all-gather", "ring"] = "all-gather"
    remat: Remat | None = None
    sequence_parallel: bool = False
    shard_optimizer: bool = False
    loss_chunks: Size = 1
    master_weights: bool = False
    compute_dtype: Literal[Float, "f8e4m3fn"] = "bf16"
    weights_dtype: Literal[Float, "f8e4m3fn", "s8"] | None = None
    loop: Literal["scan", "unrolled"] = "scan"
    gathers: Literal["all-gather", "dus"] = "all-gather"
    devices: Literal["partitions", "replicas"] = "partitions"

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if self.task == "train" and self.weights_dtype in ("f8e4m3fn", "s8"):
            raise ValueError(
                f"{self.weights_dtype} weights are for `prefill` and `decode`. Train in f32 or "
                "bf16."
            )
        if self.compute_dtype == "f8e4m3fn" and self.weights_dtype == "s8":
            raise ValueError("fp8 matmuls cannot read s8 weights. Remove `weights_dtype`.")
        return self

    @property
    def grid(self) -> Mesh:
        return self.mesh or Mesh()

    @property
    def policy(self) -> Remat:
        return self.remat or Remat()

    @property
    def activation_dtype(self) -> str:
        """The type of what lies between matmuls. Only their operands are ever fp8."""
        return "bf16" if self.compute_dtype == "f8e4m3fn" else self.compute_dtype

    @property
    def stored_dtype(self) -> str:
        if self.task != "train":
            return self.weights_dtype or self.compute_dtype
        return self.weights_dtype or (self.activation_dtype if self.master_weights else "f32")

    @property
    def optimizer_dtype(self) -> str:
        """The type of Adam's state, and of the gradients that it is given."""
        return "f32" if self.master_weights else self.stored_dtype

    @property
    def sequence_shards(self) -> int:
        """The number of `tp` devices that share out the tokens between matmuls."""
        return self.grid.tp if self.sequence_parallel else 1

    @property
    def local_sequence(self) -> int:
        """The number of a sequence's tokens on one `cp` device."""
        return self.sequence // self.grid.cp

    @property
    def weight_axes(self) -> list[str]:
        """The mesh axes over which matrices are sharded, to be gathered when they are used.

        Training shards them over `cp` too, unless it is to shard the optimiser alone.
        """
        is_whole = self.task != "train" or (self.shard_optimizer and self.grid.fsdp == 1)
        return ["fsdp"] if is_whole or self.grid.cp == 1 else ["fsdp", "cp"]

    @property
    def weight_shards(self) -> int:
        return math.prod(self.grid.sizes[axis] for axis in self.weight_axes)

    @property
    def local_batch(self) -> int:
        """The number of sequences on one device, in one turn of gradient accumulation."""
        return self.batch // (self.grid.data_shards * (self.accumulation or 1))

    @property
    def pipeline_microbatches(self) -> int:
        """The number of microbatches. The default, one a sequence, makes the bubble smallest."""
        return (self.microbatches or self.local_batch) if self.grid.pp > 1 else 1

    @property
    def pipeline_laps(self) -> int:
        """The number of virtual stages on a device: how often a microbatch passes through it."""
        is_interleaved = self.pipeline == "interleaved" and self.grid.pp > 1
        return (self.virtual_stages or 2) if is_interleaved else 1

    @property
    def pipeline_slots(self) -> int:
        """The most passes through a virtual stage whose activations a device holds at once."""
        stages, laps = self.grid.pp, self.pipeline_laps
        ticks = self.pipeline_microbatches * laps + stages - 1
        return ticks if self.pipeline == "gpipe" else min((laps + 1) * stages - 1, ticks)

    @property
    def tokens_per_step(self) -> int:
        return self.batch * (1 if self.task == "decode" else self.sequence)

    @property
    def pads_layers(self) -> bool:
        """Whether filler may even out a pipeline's stages, as layers of several kinds need."""
        return len(set(self.layer_kinds)) > 1 if self.pad_layers is None else self.pad_layers

    @property
    def stack(self) -> Stack:
        """The layers of one device. A window that takes in the whole sequence counts as none."""
        kinds = self.layer_kinds
        if self.window and self.window >= self.sequence:
            kinds = tuple(kind._replace(window=None) for kind in kinds)
        return stack_of(kinds, self.grid.pp, self.pipeline_laps, self.loop == "scan")

    def layer_weights(self, mesh: Mesh, kind: LayerKind | None = None) -> dict[str, Weight]:
        """Give the weights of one layer, by name. Its kind is by default that of the last.

        In their axes, f is the MLP's width and e an expert.
        """
        d = self.d_model
        return {
            "attention_norm": Weight("d", (d,)),
            **{name: Weight(*each) for name, each in attention_weights(self, mesh.tp).items()},
            "mlp_norm": Weight("d", (d,)),
            **self._feed_forward_weights(mesh, kind or self.layer_kinds[-1]),
        }

    def _feed_forward_weights(self, mesh: Mesh, kind: LayerKind) -> dict[str, Weight]:
        def mlp(width: int, *experts: int) -> dict[str, Weight]:
            d, f, e = self.d_model, width // mesh.tp, "e" if experts else ""
            inward = ["gate", "up"] if self.gated else ["up"]
            weights = dict.fromkeys(inward, Weight(f"{e}df", (*experts, d, f)))
            return weights | {"down": Weight(f"{e}fd", (*experts, f, d))}

        if not kind.has_experts:
            return mlp(self.d_ffn)
        shared = mlp(self.shared_experts * self.expert_width) if self.shared_experts else {}
        return {
            "router": Weight("dr", (self.d_model, self.experts)),
            **mlp(self.expert_width, self.experts // mesh.ep),
            **{f"{SHARED}{name}": weight for name, weight in shared.items()},
        }

    def outer_weights(self, mesh: Mesh) -> dict[str, Weight]:
        table = Weight("vd", (-(-self.vocab // mesh.tp), self.d_model))
        tables = dict.fromkeys(
            ["embedding"] if self.tied_embeddings else ["embedding", "head"], table
        )
        return tables | {"final_norm": Weight("d", (self.d_model,))}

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

    def replica_axes(self, axes: str, is_outer: bool) -> list[str]:
        """List the mesh axes along which a weight is the same and the data differs."""
        is_whole = "d" not in axes or len(axes.lstrip("L")) == 1
        is_replicated = {
            "pp": is_outer,
            "dp": True,
            "fsdp": is_whole,
            "ep": "e" not in axes,
            "cp": is_whole or "cp" not in self.weight_axes,
            "tp": self.sequence_parallel and not {*axes} & {*"nfv"},
        }
        return [axis for axis, holds in is_replicated.items() if holds]

    def optimizer_shards(self, replicas: Sequence[str]) -> int:
        """Count the devices that share out Adam's state for a weight with these `replica_axes`."""
        if not self.shard_optimizer:
            return 1
        return math.prod(getattr(self.grid, axis) for axis in replicas)

    def _held_bytes(self, weights: dict[str, Weight], is_outer: bool) -> float:
        """Count what a device holds all through a step for these weights, Adam's state included."""
        stored, wide = (ELEMENT_BITS[x] / 8 for x in (self.stored_dtype, self.optimizer_dtype))
        state = wide * (2 if self.optimizer_dtype == self.stored_dtype else 3)
        sums = wide if (self.accumulation or 1) > 1 else 0
        total = 0.0
        for each in weights.values():
            shards = self.optimizer_shards(self.replica_axes(each.axes, is_outer))
            training = sums + state / shards if self.task == "train" else 0
            total += math.prod(each.dims) * (stored + training)
        return total / self.weight_shards

    @property
    def cache_bytes(self) -> int:
        """The size of one device's cache, in prefill and decode."""
        tokens = sum(cached_tokens(self.sequence, kind.window) for kind in self.layer_kinds)
        width = sum(map(math.prod, cached_heads(self, self.grid.tp)))
        bits = self.local_batch * tokens * width * ELEMENT_BITS[self.activation_dtype]
        return bits // 8 // self.grid.cp

    def least_bytes(self) -> int:
        """Bound a device's memory from below: weights, Adam's state, saved tensors or a cache."""
        mesh, stack = self.grid, self.stack
        layers = stack.depth
        kinds = [each.kind for block in stack.blocks for each in block for _ in each.places]
        weights = int(
            self._held_bytes(self.outer_weights(mesh), is_outer=True)
            + sum(
                len(places) * self._held_bytes(self.layer_weights(mesh, kind), LEADING in prefix)
                for prefix, kind, places in stack.groups
            )
        )
        rows = (
            layers
            * self.local_batch
            * self.local_sequence
            * ELEMENT_BITS[self.activation_dtype]
            // 8
        )
        if self.task != "train":
            return weights + self.cache_bytes
        mlp = sum(map(self.active_width, kinds)) // (layers * mesh.tp) * (1 + self.gated)
        visits = sum(kind.has_experts for kind in kinds) * self.experts_per_token
        widths = kept_widths(self, mesh.tp) | {"mlp_in": mlp}
        widths |= dict.fromkeys(
            ("layer_input", "attention_out"), self.d_model // self.sequence_shards
        )
        widths |= dict.fromkeys(
            ("expert_in", "expert_out"), visits * widths["layer_input"] // layers
        )
        kept = {"layer_input", *self.policy.keep} - {*self.policy.offload}
        logits = rows // layers * self.vocab // (mesh.tp * mesh.pp * self.loss_chunks)
        if mesh.pp > 1 and self.pipeline != "gpipe":
            logits //= self.pipeline_microbatches
        rows = rows * self.pipeline_slots // (self.pipeline_microbatches * self.pipeline_laps)
        return weights + logits + rows * sum(widths.get(name, 0) for name in kept)

    def check_mesh(self) -> None:
        """Refuse a layout that does not divide the model or the batch, or suit the task."""
        mesh, turns = self.grid, self.accumulation or 1
        if self.task != "train" and (mesh.pp > 1 or turns > 1):
            raise SettingError(
                f"`{self.task}` takes no `pp` and no `accumulation`. Use `tp`, `ep` or `dp`."
            )
        if self.task == "decode" and self.sequence_parallel:
            raise SettingError(
                "`decode` has one token a sequence to split. Remove `sequence_parallel`."
            )
        if self.task == "decode" and mesh.cp > 1:
            raise SettingError(
                "`decode` has one token a sequence to split. Use `tp` or `dp`, not `cp`."
            )
        check_divides("cp", mesh.cp, {"sequence": self.sequence})
        tokens = self.local_sequence
        split_by_tp = self.mlp_widths
        if self.sequence_parallel:
            split_by_tp["the sequence of one device"] = tokens
        check_heads(self, mesh.tp, split_by_tp)
        sharded = {"d_model": self.d_model} | latent_ranks(self)
        check_divides(" x ".join(self.weight_axes), self.weight_shards, sharded)
        check_divides("ep", mesh.ep, {"experts": self.experts})
        self._check_stages()
        check_divides("dp x fsdp x ep", mesh.data_shards, {"batch": self.batch})
        check_divides(
            "accumulation", turns, {"the batch of one device": self.batch // mesh.data_shards}
        )
        check_divides(
            "microbatches",
            self.pipeline_microbatches,
            {"the batch of one device": self.local_batch},
            lambda count: count % mesh.pp == 0,
        )
        check_divides("pp", mesh.pp, {"microbatches": self.pipeline_microbatches})
        if self.task == "train":
            check_divides("loss_chunks", self.loss_chunks, {"the sequence of one device": tokens})

    def _check_stages(self) -> None:
        stages, laps = self.grid.pp, self.pipeline_laps
        if laps > 1 and self.loop == "unrolled":
            raise SettingError(
                "an interleaved pipeline picks each tick's layers from their stack, so it needs "
                "`loop: scan`."
            )
        if not self.pads_layers:
            cure = "Or even out the stages with `pad_layers: true`."
            cure = cure if stages * laps <= self.layers else ""
            check_divides("pp", stages, {"layers": self.layers}, other_cure=cure)
            of_stage = {"the layers of a stage": self.layers // stages}
            check_divides("virtual_stages", laps, of_stage, other_cure=cure)
        check_at_most("pp", stages, self.layers, f"layers ({self.layers})")
        limit = f"layers ({self.layers}) over pp ({stages})"
        check_at_most("virtual_stages", laps, self.layers // stages, limit)
        if self.pad_layers is False and self.stack.filler_layers:
            raise SettingError(
                f"with pp ({stages}) the stages have layers of different kinds. Remove "
                "`pad_layers: false`, or change `pp`."
            )
