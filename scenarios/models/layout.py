"""How a step of a transformer is laid out over devices, and each device's share of it."""

import math
from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import model_validator

from hlosim.scenarios.models.architecture import Architecture, Size
from hlosim.scenarios.models.mesh import Mesh
from hlosim.scenarios.models.quantization import NARROW_TYPES, Narrow, Quantization
from hlosim.scenarios.models.remat import Remat
from hlosim.scenarios.models.stacks import LayerStack, fullest_part, stack_of

Float = Literal["f32", "bf16", "f16"]


class StepLayout(Architecture):
    """The settings of a step, with the sizes that they leave to one device."""

    task: Literal["train", "prefill", "decode"] = "train"
    framework: Literal["jax", "megatron"] = "jax"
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
    fp8_scaling: Literal["delayed", "current"] = "delayed"
    weights_dtype: Literal[Float, Narrow] | None = None
    moments_dtype: Float | None = None
    gradients_dtype: Float | None = None
    cache_dtype: Literal[Float, Narrow] | None = None
    quantization: Quantization = ()
    """The matrices that are not stored in `weights_dtype`."""
    loop: Literal["scan", "unrolled"] = "scan"
    gathers: Literal["all-gather", "dus"] = "all-gather"
    devices: Literal["partitions", "replicas"] = "partitions"

    @model_validator(mode="before")
    @classmethod
    def _without_loop(cls, given: Any) -> Any:
        """Megatron's layers are never stacked, whichever way they are written."""
        is_megatron = isinstance(given, dict) and given.get("framework") == "megatron"
        return (
            given | {"loop": "scan"} if is_megatron and given.get("loop") == "unrolled" else given
        )

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        narrow = [entry.dtype for entry in self.quantization]
        narrow += [dtype for dtype in NARROW_TYPES if dtype == self.weights_dtype]
        if narrow and self.task == "train":
            raise ValueError(
                f"{narrow[0]} weights are for `prefill` and `decode`. Train in f32 or bf16."
            )
        if self.cache_dtype and self.task == "train":
            raise ValueError("Training has no cache. Remove `cache_dtype`, or set `task`.")
        if self.gradients_dtype and not self.is_megatron:
            raise ValueError(
                "`gradients_dtype` is for `framework: megatron`. Remove it: a JAX job's gradients "
                "have the type of its weights."
            )
        if narrow and self.compute_dtype == "f8e4m3fn" and "f8e4m3fn" not in narrow:
            raise ValueError(
                f"fp8 matmuls cannot read {narrow[0]} weights. Remove `compute_dtype`, or give "
                "another `weights_dtype`."
            )
        return self

    @property
    def grid(self) -> Mesh:
        return self.mesh or Mesh()

    @property
    def is_megatron(self) -> bool:
        return self.framework == "megatron"

    @property
    def recomputes_nothing(self) -> bool:
        """Whether a layer also saves what lies between the tensors that `remat` can name."""
        return self.is_megatron and self.task == "train" and self.policy.saves_all

    @property
    def policy(self) -> Remat:
        return self.remat or Remat()

    @property
    def activation_dtype(self) -> str:
        """The type of activations. Only the operands of matmuls are ever cast to fp8."""
        return "bf16" if self.compute_dtype == "f8e4m3fn" else self.compute_dtype

    @property
    def has_known_scales(self) -> bool:
        """Whether it trains in fp8 with scales that are known beforehand."""
        is_delayed = self.compute_dtype == "f8e4m3fn" and self.fp8_scaling == "delayed"
        return is_delayed and self.task == "train"

    @property
    def cached_dtype(self) -> str:
        return self.cache_dtype or self.activation_dtype

    @property
    def stored_dtype(self) -> str:
        if self.task != "train":
            wide = self.activation_dtype if self.quantization else self.compute_dtype
            return self.weights_dtype or wide
        return self.weights_dtype or (self.activation_dtype if self.master_weights else "f32")

    @property
    def trains_in_f32_by_default(self) -> bool:
        return self.task == "train" and not (self.weights_dtype or self.master_weights)

    @property
    def optimizer_dtype(self) -> str:
        """The type in which Adam updates a weight, and of the gradients that it is given."""
        return "f32" if self.master_weights else self.stored_dtype

    @property
    def summed_dtype(self) -> str:
        """The type in which gradients are summed, over microbatches and over replicas."""
        return self.gradients_dtype or self.optimizer_dtype

    @property
    def optimizer_state(self) -> dict[str, str]:
        """The types of what Adam holds for each weight: two moments, and perhaps a wider copy."""
        state = dict.fromkeys(("m", "v"), self.moments_dtype or self.optimizer_dtype)
        is_wider = self.optimizer_dtype != self.stored_dtype
        return {**state, "master": self.optimizer_dtype} if is_wider else {**state}

    @property
    def sequence_shards(self) -> int:
        """The number of `tp` devices over which sequence parallelism splits the tokens."""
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
        return math.prod(getattr(self.grid, axis) for axis in self.weight_axes)

    @property
    def local_batch(self) -> int:
        """The number of sequences on one device, in one step of gradient accumulation."""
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
        """The most microbatch passes through a virtual stage whose activations are live at once."""
        stages, laps = self.grid.pp, self.pipeline_laps
        passes = self.pipeline_microbatches * laps
        if self.is_megatron:  # on the first stage
            return min(stages if laps == 1 else (laps + 1) * stages - 1, passes)
        if self.pipeline == "gpipe" or stages == 1:
            return passes + stages - 1
        return min((laps + 1) * stages - 1, passes + 1)  # the extra slot is for idle ticks

    @property
    def tokens_per_step(self) -> int:
        return self.batch * (1 if self.task == "decode" else self.sequence)

    @property
    def experts_in_use(self) -> int:
        """The expected number of a device's experts that get a token, and so are read.

        Each token of the `ep` devices picks its experts at random. Training updates them all.
        """
        own = self.experts // self.grid.ep
        if self.task == "train":
            return own
        tokens = self.tokens_per_step // (self.grid.dp * self.grid.fsdp * self.grid.cp)
        idle_share = (1 - self.experts_per_token / self.experts) ** tokens
        # Devices that share out the experts wait for the busiest.
        rounded = math.ceil if self.grid.ep > 1 else round
        return int(rounded(own * (1 - idle_share)))

    @property
    def pads_layers(self) -> bool:
        """Whether filler layers may even out a pipeline's stages, as mixed layer kinds need."""
        return len(set(self.layer_kinds)) > 1 if self.pad_layers is None else self.pad_layers

    @property
    def stack(self) -> LayerStack:
        """The layers of one device. A window that covers the whole sequence counts as none."""
        kinds = self.layer_kinds
        if self.window and self.window >= self.sequence:
            kinds = tuple(kind._replace(window=None) for kind in kinds)
        if self.quantization:
            covered = [entry.layers.among(self.layers) for entry in self.quantization]
            kinds = tuple(
                kind._replace(quantization=tuple(n for n, s in enumerate(covered) if layer in s))
                for layer, kind in enumerate(kinds)
            )
        if self.is_megatron:
            parts = self.grid.pp * self.pipeline_laps
            kinds = fullest_part(kinds, parts) * parts
        return stack_of(kinds, self.grid.pp, self.pipeline_laps, self.loop == "scan")

    def replica_axes(self, axes: str, is_outer: bool) -> list[str]:
        """List the mesh axes along which a weight is the same and the data differs."""
        is_whole = "d" not in axes or len(axes.lstrip("L")) == 1
        is_replicated = {
            "pp": is_outer and not self.is_megatron,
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
