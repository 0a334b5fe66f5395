"""The matrix arithmetic in a Pallas kernel.

One for a TPU may state its cost: see `tpu_calls`. One for a GPU never does, but it carries its
code as MLIR bytecode, whose table of strings names the JAX primitives that it was made from.
"""

import math
import re
from dataclasses import replace
from functools import lru_cache

from hlosim.hlo.ir import Instruction, attributes
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.custom_calls import Role, role_of, stated_cost
from hlosim.hlo.support.assumptions import Assumption
from hlosim.sim.costs.attention import BACKWARD_MATMULS, FORWARD_MATMULS, fused_attention
from hlosim.sim.costs.masks import Mask
from hlosim.sim.costs.matmuls import Matmul

MATMULS_BY_PASS = {"fwd": FORWARD_MATMULS, "dq": 3, "dkv": 4}
CAUSAL_GUESS = Assumption(
    "attention mask",
    "A Pallas attention kernel with no cost_estimate is taken to be causal.",
    "With no mask it takes twice as long, and with a window less.",
    override="--cost NAME=TIME",
)
UNMASKED_SLOWDOWN = 2
_TRITON_SLOWDOWN = 2
"""The rates of attention are fitted to kernels that overlap softmax with matmuls. Triton's do not,
and FlashAttention-2, which they follow, has half the rate of FlashAttention-3 on an H100."""

_PRIMITIVE = re.compile(r"\\000?([a-z_][a-z_0-9]*):(?=\\)")
_PRODUCTS = frozenset({"dot_general", "wgmma", "tcgen05_mma", "mma"})
_LOOPS = frozenset({"scan", "while"})
_KERNEL_NAME = re.compile(r'\bname = \\?"(\w+)')
_ATTENTION_NAME = re.compile(r"mha_|attention|attn|flash")
PAGED = re.compile(r"paged|kv_cache")


def gpu_kernel(call: Instruction, _: Shape) -> Matmul | None:
    """Describe a kernel that is attention, by its code if that can be read, or else by its name."""
    primitives, label = _primitives_of(call), label_of(call)
    if primitives:
        is_attention = bool(primitives & _PRODUCTS and primitives & {"exp", "exp2"})
    else:
        is_attention = bool(_ATTENTION_NAME.search(label))
    # How many pages a query reads is data.
    if not is_attention or PAGED.search(label) or not (inputs := _attention_inputs(call)):
        return None
    queries, keys = inputs[:2]
    if keys.rank > queries.rank:  # decoding, with the keys split among blocks
        mask = Mask(1, math.prod(keys.dims[queries.rank - 2 : -1]), is_causal=False)
    else:
        # Heads may come before the sequence or after it, and are fewer.
        axis = max(range(keys.rank > 2, keys.rank - 1), key=lambda axis: keys.dims[axis])
        mask = Mask(queries.dims[axis], keys.dims[axis], _is_causal(primitives))
    results = _with_heads(list(call.shape.leaves.values()), queries, inputs[2])
    is_backward = len(inputs) > 3 or len(results) > 1
    gradients = {1: MATMULS_BY_PASS["dq"], 2: MATMULS_BY_PASS["dkv"]}
    count = gradients.get(len(results), BACKWARD_MATMULS) if is_backward else FORWARD_MATMULS
    matmul = fused_attention(inputs, math.prod(queries.dims[:-1]), mask, count)
    is_guess = mask.is_causal and not primitives
    is_triton = "triton" in attributes.custom_call_target(call)
    return replace(
        matmul,
        # JAX's kernel for all three gradients runs the loops of the other two in turn.
        repeats=sum(gradients.values()) / count if count == BACKWARD_MATMULS else 1,
        guess=CAUSAL_GUESS if is_guess else None,
        worst_slowdown=(UNMASKED_SLOWDOWN if is_guess else 1)
        * (_TRITON_SLOWDOWN if is_triton else 1),
    )


def only_streams(call: Instruction) -> bool:
    """Say whether it is a Pallas kernel that is known to be bound by its bytes."""
    if role_of(call) is Role.PALLAS:
        return bool(stated_cost(call, "bytes_accessed"))
    primitives = _primitives_of(call) if role_of(call) is Role.GPU_PALLAS else frozenset()
    return bool(primitives) and primitives.isdisjoint(_PRODUCTS | _LOOPS)


def cache_bytes(call: Instruction) -> int:
    """Return the size of a paged kernel's key-value cache, which it reads only in part."""
    if role_of(call) not in (Role.PALLAS, Role.GPU_PALLAS) or not PAGED.search(label_of(call)):
        return 0
    shapes = [call.shape, *(operand.shape for operand in call.operands)]
    sizes = [leaf.padded_bytes for shape in shapes for leaf in shape.leaves.values()]
    return max(sizes, default=0) * sizes.count(max(sizes, default=0))


def _is_causal(primitives: frozenset[str]) -> bool:
    """A causal kernel compares positions, and stops at the diagonal: its loop has no fixed end."""
    return not primitives or (
        {"while", "select_n"} <= primitives and bool({"ge", "le"} & primitives)
    )


def _attention_inputs(call: Instruction) -> list[Shape]:
    """Return the queries, keys and values, then any other such arrays, or none if it has none."""
    shapes = (operand.shape for operand in call.operands)
    floats = [shape for shape in shapes if shape.rank > 1 and not shape.is_integer]
    if len(floats) < 3:
        return []
    queries, keys, values = floats[:3]
    is_batch_shared = keys.rank <= 3 or queries.dims[0] == keys.dims[0]
    if queries.dims[-1] != keys.dims[-1] or keys.dims[:-1] != values.dims[:-1]:
        return []
    return floats[:3] + _with_heads(floats[3:], queries, values) if is_batch_shared else []


def _with_heads(shapes: list[Shape], queries: Shape, values: Shape) -> list[Shape]:
    """Leave out the softmax's statistics, which have one number for each query."""
    widths = (queries.dims[-1], values.dims[-1])
    return [shape for shape in shapes if shape.rank >= queries.rank and shape.dims[-1] in widths]


def label_of(call: Instruction) -> str:
    names = _KERNEL_NAME.findall(call.attributes.get("backend_config", ""))
    return " ".join([call.name, attributes.op_name(call), *names])


def _primitives_of(call: Instruction) -> frozenset[str]:
    return _primitives_in(call.attributes.get("backend_config", ""))


@lru_cache(maxsize=64)
def _primitives_in(config: str) -> frozenset[str]:
    return frozenset(_PRIMITIVE.findall(config))
