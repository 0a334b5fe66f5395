"""Finds the preset for the GPU architecture that XLA writes into a dump's file name."""

import re
from pathlib import PurePath
from typing import NamedTuple

_ARCHITECTURE = re.compile(r"(?<![a-z\d])(?:sm_?(\d{1,2})\.?(\d)[af]?|gfx[\da-f]{3,4})(?![a-z\d])")


class DumpTarget(NamedTuple):
    """An architecture such as `sm_9.0` or `gfx942`, and the preset that is nearest to it."""

    architecture: str
    preset: str


def preset_for_dump(source: str) -> DumpTarget | None:
    """Read a name such as `module_0004.jit_f.sm_9.0_gpu_after_optimizations.txt`."""
    found = _ARCHITECTURE.search(PurePath(source).name)
    if not found:
        return None
    if not found[1]:
        return DumpTarget(found[0], "mi355x" if found[0] == "gfx950" else "mi300x")
    major = int(found[1])
    if (major, int(found[2])) == (10, 3):
        return DumpTarget(found[0], "b300")
    return DumpTarget(found[0], "a100" if major < 9 else "h100" if major == 9 else "b200")
