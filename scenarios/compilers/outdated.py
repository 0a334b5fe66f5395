"""Finds the stored captures that an earlier worker got wrong. All others are still served."""

import gzip
import re
from pathlib import Path

from hlosim.scenarios.compilers.inputs import Inputs
from hlosim.scenarios.compilers.records import Capture, Request

_FP8_ARRAY = re.compile(rb"\bf8e\w+\[")
_HOST_KIND = "pinned_host"
_ASKS_FOR_THE_MACHINE = (
    r"\b(?:(?:local_)?(?:devices|device_count)|process_count|(?:default|get)_backend)\("
)
_LARGEST_SOURCE_BYTES = 2**22


def is_outdated(request: Request, needs_before_cse: bool, capture: Capture, inputs: Inputs) -> bool:
    """Say whether a capture whose manifest has no `revision` must be made again."""
    if needs_before_cse and capture.before_cse is None:
        return True
    if _mentions(_ASKS_FOR_THE_MACHINE, inputs):  # it was shown one CPU
        return True
    if request.topology.platform != "cuda":
        return False
    return _may_have_widened_fp8(capture) or _may_have_lost_memory_kinds(request, inputs)


def _may_have_widened_fp8(capture: Capture) -> bool:
    """The GPU was described with no CUDA version, so cuBLAS got FP8 matmuls as BF16 ones."""
    text = gzip.decompress(capture.scheduled.read_bytes())
    return b"__cublas$" in text and bool(_FP8_ARRAY.search(text))


def _may_have_lost_memory_kinds(request: Request, inputs: Inputs) -> bool:
    """A dropped kind leaves no trace in the module, so look for it in what the user wrote."""
    return _HOST_KIND in repr(request.arguments) or _mentions(_HOST_KIND, inputs)


def _mentions(pattern: str, inputs: Inputs) -> bool:
    files = [Path(name) for name, digest in inputs.files.items() if digest]
    return any(
        re.search(pattern.encode(), file.read_bytes())
        for file in files
        if not re.search(r"-packages/jax(lib|_plugins)?/", str(file))
        and file.stat().st_size <= _LARGEST_SOURCE_BYTES
    )
