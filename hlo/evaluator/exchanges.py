"""What each member of a group gets from a collective, given what all the members put in."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from hlosim.hlo.evaluator.scalar_functions import apply_to_elements
from hlosim.hlo.evaluator.values import Array
from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.attributes import integers

Members = list[list[Array]]
"""The arrays of each member, in the group's order."""


def _axis(collective: Instruction) -> int:
    return integers(collective, "dimensions")[0]


def _all_gather(collective: Instruction, given: Members) -> Members:
    return [[np.concatenate(x, _axis(collective)) for x in zip(*given, strict=True)]] * len(given)


def _all_reduce(collective: Instruction, given: Members) -> Members:
    def combine(x: Array, y: Array) -> Array:
        return apply_to_elements(collective.callee("to_apply"), [x, y])[0]

    return [[reduce(combine, each) for each in zip(*given, strict=True)]] * len(given)


def _reduce_to_root(collective: Instruction, given: Members) -> Members:
    total = _all_reduce(collective, given)[0]
    return [total, *[list(map(np.zeros_like, total))] * (len(given) - 1)]


def _reduce_scatter(collective: Instruction, given: Members) -> Members:
    pieces = [np.split(x, len(given), _axis(collective)) for x in _all_reduce(collective, given)[0]]
    return _transposed(pieces)


def _all_to_all(collective: Instruction, given: Members) -> Members:
    if "dimensions" not in collective.attributes:
        return _transposed(given)
    pieces = [np.split(x, len(given), _axis(collective)) for (x,) in given]
    return [[np.concatenate(each, _axis(collective))] for each in _transposed(pieces)]


def _ragged_all_to_all(_: Instruction, given: Members) -> Members:
    results = [output.copy() for _, output, *_ in given]
    for data, _output, starts, sizes, targets, _received in given:
        slices = zip(starts.flat, sizes.flat, targets.flat, strict=True)
        for number, (start, size, target) in enumerate(slices):
            peer = number * len(given) // starts.size
            results[peer][target : target + size] = data[start : start + size]
    return [[result] for result in results]


def _transposed(rows: Members) -> Members:
    return [list(column) for column in zip(*rows, strict=True)]


EXCHANGES: dict[str, Callable[[Instruction, Members], Members]] = {
    "all-gather": _all_gather,
    "all-reduce": _all_reduce,
    "all-to-all": _all_to_all,
    "collective-broadcast": lambda _, given: [given[0]] * len(given),
    "collective-reduce": _reduce_to_root,
    "ragged-all-to-all": _ragged_all_to_all,
    "reduce-scatter": _reduce_scatter,
}
