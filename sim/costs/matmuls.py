"""The matrix arithmetic in a dot, a convolution or a library call."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hlosim.hlo import attributes
from hlosim.hlo.attributes import WindowDimension, integers
from hlosim.hlo.ir import Instruction
from hlosim.hlo.shapes import Shape
from hlosim.sim.costs.custom_calls import stated_cost, without_workspace

_CAUSAL_MASK_TYPES = range(2, 6)  # Transformer Engine's NVTE_Mask_Type
_PASSES = {"highest": 6, "f32_f32_f32": 6, "x9": 9, "x6": 6, "x3": 3, "high": 3}


@dataclass(frozen=True)
class Matmul:
    element_type: str
    """That of the wider operand."""
    flops: float
    outputs: float = math.inf
    depth: float = math.inf
    passes: int = 1
    """Of bf16 that the requested precision takes."""
    is_attention: bool = False


def matmul_of(instruction: Instruction) -> Matmul | None:
    """None for anything else, and for a library call whose config does not say enough."""
    shapes = [operand.shape for operand in instruction.operands]
    if instruction.opcode == "dot":
        return _dot(instruction, instruction.shape, integers(instruction, "lhs_contracting_dims"))
    if instruction.opcode == "convolution":
        return _convolution(instruction, [*shapes, instruction.shape], instruction.shape)
    if instruction.opcode != "custom-call":
        return None
    try:
        return _library_call(instruction, shapes, without_workspace(instruction)[0])
    except (LookupError, TypeError, ValueError):
        return None


def _library_call(call: Instruction, given: list[Shape], result: Shape) -> Matmul | None:
    target = attributes.custom_call_target(call)
    is_backward = "backward" in target.lower()
    if target.startswith("__cublas"):
        path = ("gemm_backend_config", "dot_dimension_numbers", "lhs_contracting_dimensions")
        return _dot(call, result, [int(d) for d in attributes.config_value(call, *path)])
    if target.startswith("__cudnn$conv"):  # its attributes describe the forward convolution
        if target.endswith("BackwardInput"):
            return _convolution(call, [result, given[1], given[0]], result)
        forward = [given[0], result, given[1]] if is_backward else [*given[:2], result]
        return _convolution(call, forward, result)
    if target.startswith("__cudnn$fmha"):
        config = attributes.backend_config(call)["cudnn_fmha_backend_config"]
        *rows, keys = map(int, config["intermediate_tensor_shape"]["dimensions"])
        visible = _visible(
            keys,
            "CAUSAL" in config.get("mask_type", ""),
            int(config.get("sliding_window_length", 0)),
        )
        return _attention(call, math.prod(rows) * given[0].dims[-1] * visible, is_backward)
    if target.startswith("te_fused_attn"):

        def number(key: str) -> int:
            return int(re.findall(r"-?\d+", str(attributes.backend_config(call).get(key, -1)))[0])

        if (keys := number("kv_max_seqlen")) < 0:
            return None
        visible = _visible(
            keys, number("mask_type") in _CAUSAL_MASK_TYPES, number("window_size_left")
        )
        return _attention(
            call, math.prod((*given[0].dims[:2], *given[0].dims[-2:])) * visible, is_backward
        )
    if flops := stated_cost(call, "flops"):
        return Matmul(
            _operand_type(call),
            flops,
            is_attention="attention" in call.attributes.get("metadata", ""),
        )
    return None


def _operand_type(instruction: Instruction) -> str:
    arrays = [x.shape.with_dims([1]) for x in instruction.operands[:2] if not x.shape.is_tuple]
    return max(arrays, key=lambda shape: shape.data_bytes).element_type if arrays else "bf16"


def _sized(instruction: Instruction, flops: float, result: Shape) -> Matmul:
    asked = str(attributes.config_value(instruction, "gemm_backend_config", "precision_config"))
    asked += "".join(
        instruction.attributes.get(key, "") for key in ("operand_precision", "algorithm")
    )
    passes = next(
        (count for word, count in _PASSES.items() if word in asked.lower().replace("tf32", "")), 1
    )
    outputs = max(result.element_count, 1)
    return Matmul(_operand_type(instruction), flops, outputs, max(flops / 2 / outputs, 1), passes)


def _dot(dot: Instruction, result: Shape, contracting: Sequence[int]) -> Matmul:
    depth = math.prod(dot.operands[0].shape.dims[d] for d in contracting)
    return _sized(dot, 2.0 * result.element_count * depth, result)


def _convolution(convolution: Instruction, forward: list[Shape], result: Shape) -> Matmul:
    """Only taps that land on real input count: TPU matmuls hide batch dimensions in padding."""
    image, kernel, output = (
        dict(zip(labels, shape.dims, strict=True))
        for labels, shape in zip(attributes.dim_labels(convolution), forward, strict=True)
    )
    window = attributes.window(convolution)
    taps = math.prod(_real_taps(each, image[str(d)]) for d, each in enumerate(window))
    return _sized(convolution, 2.0 * output["b"] * output["f"] * kernel["i"] * taps, result)


@lru_cache(maxsize=1024)
def _real_taps(window: WindowDimension, input_size: int) -> int:
    starts = np.arange(window.positions(input_size)) * window.stride - window.pad_low
    offsets = np.arange(window.size) * window.window_dilation
    few, many = sorted((starts, offsets), key=len)
    last = (input_size - 1) * window.base_dilation
    return sum(
        int(((places >= 0) & (places <= last) & (places % window.base_dilation == 0)).sum())
        for places in (many + each for each in few)
    )


def _visible(keys: int, is_causal: bool, window: int) -> float:
    """How many keys the average query attends to."""
    reach = min(window, keys) if window > 0 else keys
    return reach * (1 - reach / keys / 2) if is_causal else reach


def _attention(call: Instruction, products: float, is_backward: bool) -> Matmul:
    """Two matmuls forwards. Backwards, four, and the scores again."""
    return Matmul(
        _operand_type(call), 2.0 * products * (5 if is_backward else 2), is_attention=True
    )
