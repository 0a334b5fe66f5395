"""Tells the program that matters from the small helpers that are logged or dumped beside it."""

import re
from collections import Counter
from collections.abc import Iterable

from hlosim.hlo.ops.opcodes import COLLECTIVES, MATMULS, family

_OPCODE = re.compile(r"[\]})=] +([a-z][a-z\-]*?)(?:-start)?\(")
_DEVICE_COUNT = re.compile(r"\b(?:num_partitions|replica_count)=(\d{1,7})")
_HEAVY = COLLECTIVES | MATMULS | {"custom-call"}
_NO_ARITHMETIC = family(
    "bitcast broadcast call concatenate constant convert copy dynamic-slice fusion "
    "get-tuple-element iota parameter reshape slice transpose tuple"
)


def importance(text: str) -> tuple[int, int, int]:
    """Return a key that is largest for the module that does the most work.

    Matmuls, kernels and collectives count first, on all devices together, then other arithmetic,
    then length. It reads the text, since parsing every module of a dump would take long.
    """
    devices = max(map(int, _DEVICE_COUNT.findall(text.lstrip().partition("\n")[0])), default=1)
    return importance_of_opcodes(_OPCODE.findall(text), devices, len(text))


def importance_of_opcodes(opcodes: Iterable[str], devices: int, size: int) -> tuple[int, int, int]:
    counts = Counter(each.removesuffix("-start") for each in opcodes)
    heavy = sum(counts[opcode] for opcode in _HEAVY)
    arithmetic = sum(count for opcode, count in counts.items() if opcode not in _NO_ARITHMETIC)
    return devices * heavy, devices * arithmetic, size
