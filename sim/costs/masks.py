"""Which of attention's scores are needed, and which a kernel that works in blocks computes."""

import math
from typing import NamedTuple


class Mask(NamedTuple):
    """Which keys each query attends to. Fewer queries than keys are the last of the sequence."""

    queries: int
    keys: int
    is_causal: bool
    window: int = 0
    chunk: int = 0
    """If positive, a query sees only the keys up to it in its own run of this many."""

    @property
    def reach(self) -> int:
        return min(self.window, self.keys) if self.window > 0 else self.keys

    @property
    def visible_keys(self) -> float:
        """How many keys the average query attends to."""
        if self.chunk > 0:
            chunks, rest = divmod(self.keys, self.chunk)
            return (chunks * self.chunk**2 + rest**2) / self.keys / 2
        queries = min(self.queries, self.keys)
        cut_short = max(self.reach - (self.keys - queries), 0) if self.is_causal else 0
        return self.reach - cut_short**2 / queries / 2

    @property
    def unread_share(self) -> float:
        """The share of the keys that is outside every query's window."""
        return max(1 - (self.reach + self.queries - 1) / self.keys, 0)

    @property
    def edges(self) -> int:
        """How many blocks the mask cuts through for each query: on the diagonal, and a window's."""
        return self.is_causal + (self.reach < self.keys)

    def keys_in_blocks(self, block: int) -> float:
        """Count the keys of the average query in every block that has any that it attends to."""
        if self.is_causal and self.edges == 2:
            band = (math.ceil(self.reach / block) + 1) * block
            return min(band, self._replace(window=0).keys_in_blocks(block))
        return min(max(self.visible_keys + self.edges * block / 2, block), self.keys)


class AttentionSizes(NamedTuple):
    """What the time of fused attention on a TPU depends on, beside its FLOPs."""

    mask: Mask
    widths: tuple[int, ...]
    """The width of the heads in each of its matmuls."""
    array_bytes: int
    """The size of its queries, keys, values and context, and of their gradients if it has any."""
    block: tuple[int, int] | None = None
    """The queries and the keys in a block, if the kernel states them."""
    counts_whole_blocks: bool = False
    """Whether its FLOPs include the hidden scores of blocks that the mask cuts through."""
