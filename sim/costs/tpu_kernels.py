"""How long attention and grouped matmuls take on a TPU, where both are Pallas kernels.

A kernel in a finished module and the generator's stand-in for it come here alike.
"""

import math

from hlosim.sim.costs.matmuls import Matmul
from hlosim.sim.hardware.schema import Chip, PallasKernels

_LANES = 128
_TUNED_BLOCKS = (512, 1024, 2048)
"""A kernel that states no blocks is taken to have the quickest of these."""


def attention_seconds(matmul: Matmul, ideal: float, chip: Chip, pallas: PallasKernels) -> float:
    """Time attention, which computes whole blocks of scores with heads padded to the matrix unit.

    `ideal` is the time of its FLOPs at the peak.
    """
    assert matmul.attention
    mask, widths, _, block, counts_whole_blocks = matmul.attention
    if not matmul.flops:
        return 0
    # The efficiency is that of heads 128 wide, which fill only half of a unit that is 256 wide.
    efficiency = (chip.attention_efficiency or chip.matmul_efficiency) / _filled(_LANES, pallas)
    efficiency *= chip.attention_backward_speed if matmul.is_backward else 1
    padding = sum(width / _filled(width, pallas) for width in widths) / sum(widths)
    key_seconds = ideal * padding / min(efficiency, 1) / matmul.visible_keys
    queries = matmul.flops / 2 / sum(widths) / matmul.visible_keys

    def in_blocks(block_queries: int, block_keys: int) -> float:
        block_queries, block_keys = min(block_queries, mask.queries), min(block_keys, mask.keys)
        side = max(block_queries, block_keys)
        keys = matmul.visible_keys if counts_whole_blocks else mask.keys_in_blocks(side)
        masked_keys = min(mask.edges * side, keys)
        blocks = queries / block_queries * keys / block_keys
        arithmetic = key_seconds * (keys + pallas.masked_block_cost * masked_keys)
        return arithmetic + blocks * pallas.block_latency

    return in_blocks(*block) if block else min(in_blocks(side, side) for side in _TUNED_BLOCKS)


def grouped_seconds(matmul: Matmul, ideal: float, chip: Chip, pallas: PallasKernels) -> float:
    """Time a grouped matmul. A tile of rows that two groups share is computed for both."""
    assert matmul.groups
    rows, weight_dims, *_ = matmul.groups
    efficiency = chip.matmul_efficiency * chip.grouped_speed
    efficiency *= pallas.weight_gradient_speed if matmul.is_backward else 1
    filled = math.prod(_filled(size, pallas) for size in weight_dims)
    return ideal * (1 + chip.grouped_half_rows / rows) / filled / efficiency


def copy_seconds(matmul: Matmul, chip: Chip) -> float:
    """Time the copies that bring a kernel's arrays into the layout that it needs, and back.

    Attention needs heads before the sequence. A grouped matmul needs row-major arrays, which the
    compiler avoids where the last axis is no multiple of the lanes.
    """
    size_bytes = 0
    if chip.pallas and matmul.attention:
        size_bytes = matmul.attention.array_bytes
    elif chip.pallas and matmul.groups and any(n % _LANES for n in matmul.groups.weight_dims):
        size_bytes = matmul.groups.array_bytes
    return 2 * size_bytes / (chip.memory_bandwidth * chip.memory_efficiency)


def _filled(size: int, pallas: PallasKernels) -> float:
    """Return the share of the matrix unit's passes that an axis of this size fills."""
    return size / (math.ceil(size / pallas.mxu_width) * pallas.mxu_width) if size else 1
