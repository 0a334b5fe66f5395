"""In the worker: gets calls of cuDNN's fused kernels through a compiler that has no GPU.

After jax 0.10.2, XLA asks a GPU to build these kernels. It schedules them like any other
custom-call, so they go through under names that it does not know, and get their own back
afterwards. `xla_gpu_experimental_disable_binary_libraries` compiles them too, but takes cuDNN away
from convolutions as well.
"""

import importlib
from typing import Any

# Each alias is as long as its target, so that a serialised module stays valid.
_ATTENTION = {"__cudnn$fmha": "hlcudnn$fmha"}
_BLOCK_SCALED_DOT = {"__op$block_scaled_dot": "hlop$block_scaled_dot"}


def hide(device: Any) -> None:
    """Rename the calls in every module that this process compiles from now on."""
    # Before Blackwell, a real job too expands a block-scaled dot into plain operations.
    is_blackwell = float(device.compute_capability) >= 10
    aliases = _ATTENTION | (_BLOCK_SCALED_DOT if is_blackwell else {})

    def renamed(module: bytes) -> bytes | None:
        hidden = module
        for target, alias in aliases.items():
            hidden = hidden.replace(target.encode(), alias.encode())
        return None if hidden == module else hidden

    # This stage comes after partitioning, which is when JAX writes the calls.
    hooks = importlib.import_module("jax.extend.xla")
    hooks.register_hlo_module_transformation(
        renamed, name="hide-cudnn-calls", stage=hooks.PipelineStage.PRE_SCHEDULER, platforms="cuda"
    )


def restored(text: str) -> str:
    for target, alias in (_ATTENTION | _BLOCK_SCALED_DOT).items():
        text = text.replace(alias, target)
    return text
