"""Recognises the name of a collective in any of its usual spellings."""

import re

from hlosim.sim.network.traffic import PERMUTE

_KINDS = {
    "allgather": "all-gather",
    "allreduce": "all-reduce",
    "alltoall": "all-to-all",
    "all2all": "all-to-all",
    "reducescatter": "reduce-scatter",
    "broadcast": "collective-broadcast",
    "permute": PERMUTE,
    "sendrecv": PERMUTE,
    "psumscatter": "reduce-scatter",
    "psum": "all-reduce",
}
# In `alltoallv` and its like each peer gets another size, which a timing does not record.
_UNEVEN = re.compile(r"ragged|(?:all|gather|scatter)v(?!\d)")


def kind_named(text: str) -> str | None:
    """Return the collective that a text such as `all_reduce_perf` or `AllReduce` names."""
    if _UNEVEN.search(text.lower()):
        return None
    letters = re.sub("[^a-z2]", "", text.lower())
    return next((kind for word, kind in _KINDS.items() if word in letters), None)


def timed_kinds() -> list[str]:
    """List the collectives whose timings can be fitted."""
    return sorted(set(_KINDS.values()))
