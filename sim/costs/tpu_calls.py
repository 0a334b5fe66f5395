"""Reads what a Pallas kernel for a TPU multiplies, from its name, shapes and stated cost."""

import math
import re
from dataclasses import replace

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.custom_calls import stated_cost
from hlosim.sim.costs.attention import BACKWARD_MATMULS, FORWARD_MATMULS, fused_attention
from hlosim.sim.costs.masks import Mask
from hlosim.sim.costs.matmuls import Matmul, in_groups, widest_type, with_group_sizes
from hlosim.sim.costs.pallas_kernels import (
    CAUSAL_GUESS,
    MATMULS_BY_PASS,
    PAGED,
    UNMASKED_SLOWDOWN,
    label_of,
)

_ATTENTION_PASS = re.compile(r"(?:splash|flash)_m[hq]a_(?:bwd_)?(fwd|dq|dkv)")
_ATTENTION = re.compile(r"attention|splash")
_SETTING = re.compile(r'(block_\w+|[qkv]_layout)\\?": (\d{1,9})')
_FUSED_BACKWARD = re.compile(r"use_fused_bwd_kernel\W+true")
_SEQUENCE_MINOR = 2  # splash's QKVLayout
_LEAST_SEQUENCE = 128
_SAME_COUNT = 0.02
"""A stated count of FLOPs may include the softmax's."""


def tpu_kernel(call: Instruction, result: Shape) -> Matmul | None:
    """Describe a kernel by its largest operands, since the first are often only indices."""
    label, flops = label_of(call), stated_cost(call, "flops")
    matrices = [operand.shape for operand in call.operands if operand.shape.rank > 1]
    floats = [shape for shape in matrices if not shape.is_integer]
    # Beside 8-bit data there may be floats, which are smaller: its scales.
    data = [shape for shape in matrices if shape.element_type not in ("s32", "u32", "pred")]
    factors = sorted(data, key=lambda shape: -shape.element_count)[:2]
    named = _ATTENTION_PASS.search(label)
    if not named and not (flops and _ATTENTION.search(label)):
        return _product(call, flops, [*factors, result]) if flops else None
    if not PAGED.search(label) and (found := _attention(call, floats, named and named[1])):
        return found
    is_backward = named is not None and named[1] != "fwd"
    plain = Matmul(widest_type(floats[:2]), flops, is_attention=True, is_backward=is_backward)
    return plain if flops else None


def _product(call: Instruction, flops: float, arrays: list[Shape]) -> Matmul:
    """Recognise a grouped matmul or its weights' gradient: two matrices, and a stack of them."""
    matmul = Matmul(widest_type(arrays[:-1]), flops)
    if sorted(shape.rank for shape in arrays) != [2, 2, 3]:
        return matmul
    weights = max(arrays, key=lambda shape: shape.rank)
    groups, depth, width = weights.dims
    rows = matmul.flops / 2 / (depth * width)
    lengths = (size for shape in arrays if shape is not weights for size in shape.dims)
    if rows > max(lengths) * (1 + _SAME_COUNT):  # rows meet more than one of the stack
        return matmul
    if weights is not arrays[-1]:
        matmul = in_groups(matmul, rows, groups, weights)
    is_compilers = "ragged_dot_tiling" in call.attributes.get("frontend_attributes", "")
    matmul = with_group_sizes(matmul, arrays, weights, is_compilers)
    # What copies the call needs are instructions of their own.
    return replace(matmul, groups=matmul.groups and matmul.groups._replace(array_bytes=0))


def _attention(call: Instruction, floats: list[Shape], named_pass: str | None) -> Matmul | None:
    """Describe attention whose first arrays are its queries, keys and values, if they are."""
    written = call.attributes.get("frontend_attributes", "")
    settings = {name: int(value) for name, value in _SETTING.findall(written)}
    inputs = [
        _sequence_before_width(shape, settings.get(f"{name}_layout") == _SEQUENCE_MINOR)
        for name, shape in zip("qkv", floats, strict=False)
    ]
    if len(inputs) < 3 or inputs[0].dims[-1] != inputs[1].dims[-1]:
        return None
    queries, keys = (shape.dims[-2] for shape in inputs[:2])
    rows, stated = math.prod(inputs[0].dims[:-1]), stated_cost(call, "flops")
    count = _matmul_count(call, floats, named_pass)
    unmasked = fused_attention(inputs, rows, Mask(queries, keys, False), count)
    # A device's share of the queries is spread over the sequence, and sees half of it on average.
    causal = fused_attention(inputs, rows, Mask(keys, keys, True), count)
    if stated > unmasked.flops * (1 + _SAME_COUNT):
        return None
    suffix = "" if count == FORWARD_MATMULS else f"_{named_pass}"
    sides = settings.get(f"block_q{suffix}", 0), settings.get(f"block_kv{suffix}", 0)
    block = sides if all(sides) else None
    listed = _listed_share(call, block, queries * keys)
    if listed == 1 and not stated:
        matmul = replace(causal, guess=CAUSAL_GUESS, worst_slowdown=UNMASKED_SLOWDOWN)
    elif listed == 1 and math.isclose(stated, causal.flops, rel_tol=_SAME_COUNT):
        matmul = replace(causal, flops=stated)
    else:
        share = min(listed, stated / unmasked.flops or 1)
        like = causal if share < 1 else unmasked
        flops = share * unmasked.flops if share < 1 else stated
        sizes = like.attention and like.attention._replace(counts_whole_blocks=True)
        matmul = replace(like, flops=flops, visible_keys=share * keys, attention=sizes)
    return replace(matmul, attention=matmul.attention and matmul.attention._replace(block=block))


def _sequence_before_width(shape: Shape, is_sequence_minor: bool) -> Shape:
    """Order the axes as heads, sequence and width."""
    *outer, length, width = shape.dims
    if is_sequence_minor:
        return shape.with_dims((*outer, width, length))
    if length < _LEAST_SEQUENCE:
        return shape.with_dims((*sorted((*outer, length)), width))
    return shape


def _matmul_count(call: Instruction, floats: list[Shape], named_pass: str | None) -> int:
    """A fused backward kernel is named `dkv`, but also gives the queries' gradient."""
    if named_pass is None:
        has_gradient = any(shape.dims[:-1] == floats[0].dims[:-1] for shape in floats[3:])
        return BACKWARD_MATMULS if has_gradient else FORWARD_MATMULS
    if named_pass != "dkv":
        return MATMULS_BY_PASS[named_pass]
    results = [x for x in call.shape.leaves.values() if x.rank >= floats[1].rank]
    is_fused = _FUSED_BACKWARD.search(call.attributes.get("frontend_attributes", ""))
    return BACKWARD_MATMULS if is_fused or len(results) > 2 else MATMULS_BY_PASS["dkv"]


def _listed_share(call: Instruction, block: tuple[int, int] | None, scores: int) -> float:
    """Return the share of the blocks that splash visits: its index operands have one entry each.

    Tokamax's are lists. JAX's come first, and are a grid for each head that a window narrows.
    """
    lists = (x.shape for x in call.operands if x.shape.is_integer and x.shape.rank == 1)
    count = max((shape.element_count for shape in lists), default=0)
    if (first := call.operands[0].shape).is_integer and first.rank == 3:
        count = math.prod(first.dims[1:])
    return min(count * math.prod(block) / scores, 1) if block and count > 1 else 1
