"""Classifies a loop's iterations by the branches that they take, and compresses the sequence."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hlosim.hlo.analysis.known_values import PerDevice, Scope
from hlosim.hlo.analysis.trip_counts import MAX_STEPPED_ITERATIONS, Counter, find_counter
from hlosim.hlo.ir import Computation, Instruction
from hlosim.hlo.ops.groups import Ids
from hlosim.hlo.ops.opcodes import CONTROL_FLOW

MAX_EVALUATIONS = 20_000_000
"""The most evaluations of one selector: iterations, times devices if those differ."""

_BATCH = 1 << 16
_LONGEST_PERIOD = 64

CallPath = tuple[tuple[Instruction, int], ...]
"""A call stack: each caller, with the index of its callee."""

ConditionalSite = tuple[CallPath, Instruction]
"""A conditional. Its computation may have several callers, which pass different values."""


@dataclass(frozen=True)
class Pattern:
    """`count` times its parts in order. A number stands for one iteration of that kind."""

    parts: tuple["Pattern | int", ...]
    count: int = 1


@dataclass(frozen=True)
class Iterations:
    kinds: list[dict[ConditionalSite, Ids]]
    """For each kind of iteration, the branches that the devices take."""
    pattern: Pattern
    sequence: Ids
    """The kind of each iteration."""
    counter: Counter

    def example(self, kind: int) -> int:
        """Pick an iteration of this kind, avoiding iteration 0, whose state is the initial one."""
        return int(np.argmax(later)) + 1 if (later := self.sequence[1:] == kind).any() else 0


def branch_numbers(conditional: Instruction, selector: PerDevice) -> Ids:
    if conditional.operands[0].shape.element_type == "pred":
        return np.where(selector, 0, 1)
    last, number = len(conditional.branches) - 1, selector.astype(np.int64)
    return np.where((number < 0) | (number > last), last, number)


def callees(caller: Instruction) -> list[Computation]:
    """List a caller's computations as they run, or for a conditional by branch number."""
    if caller.opcode == "while":
        return [caller.callee("condition"), caller.callee("body")]
    return list(caller.branches if caller.opcode == "conditional" else caller.called)


def sort_iterations(
    loop: Instruction, scope: Scope, path: CallPath, count: int, most: int
) -> Iterations | None:
    """Sort the iterations into kinds by the branches that the counter picks.

    Returns None if it decides no branch, or the pattern has over `most` parts.
    """
    if not count or not (counter := find_counter(loop, scope)):
        return None
    # The counter alone, once: the length of the answer says whether the devices differ.
    once = _counting(loop, scope, counter, np.arange(1))
    widths = {
        site: len(value)
        for site in _sites(loop, path)
        if _selector(site, len(path), scope.any_iteration(loop)) is None
        and (value := _selector(site, len(path), once)) is not None
    }
    if not widths or count * max(widths.values()) > MAX_EVALUATIONS:
        return None
    kinds: dict[bytes, int] = {}
    parts, stride = [], max(_BATCH // max(widths.values()), 1)
    for first in range(0, count, stride):
        numbers, columns = np.arange(first, min(first + stride, count)), []
        batches = {w: _counting(loop, scope, counter, numbers.repeat(w)) for w in widths.values()}
        for site, width in widths.items():
            if (value := _selector(site, len(path), batches[width])) is None:
                return None
            columns.append(branch_numbers(site[1], value).reshape(len(numbers), width))
        table = np.hstack(columns).astype(np.int32)
        rows, inverse = np.unique(table.view(f"V{table[0].nbytes}").ravel(), return_inverse=True)
        known = [kinds.setdefault(row.tobytes(), len(kinds)) for row in rows]
        if len(kinds) > most:
            return None
        parts.append(np.array(known, np.int64)[inverse])
    if not (pattern := find_pattern(sequence := np.concatenate(parts), most)):
        return None
    ends = np.cumsum(list(widths.values()))[:-1]
    choices = (np.split(np.frombuffer(row, np.int32).astype(np.int64), ends) for row in kinds)
    decided = [dict(zip(widths, each, strict=True)) for each in choices]
    return Iterations(decided, pattern, sequence, counter)


def iteration_scope(loop: Instruction, scope: Scope, number: int, counter: Counter | None) -> Scope:
    """Return the scope of one iteration.

    It knows the whole loop state, or only the counter if stepping to that iteration would take too
    long.
    """
    if counter and number > MAX_STEPPED_ITERATIONS:
        return _counting(loop, scope, counter, np.array([number]))
    iteration = scope.calling(loop.operands)
    for _ in range(number):
        iteration = iteration.next_iteration(loop)
    return iteration


def _counting(loop: Instruction, scope: Scope, counter: Counter, numbers: Ids) -> Scope:
    return scope.iterations(loop, counter.index, counter.values(numbers))


def _sites(caller: Instruction, path: CallPath) -> Iterator[ConditionalSite]:
    for number, callee in enumerate(callees(caller)):
        inside = (*path, (caller, number))
        for instruction in callee.having(*CONTROL_FLOW):
            if instruction.opcode == "conditional":
                yield inside, instruction
            yield from _sites(instruction, inside)


def _selector(site: ConditionalSite, depth: int, scope: Scope) -> PerDevice | None:
    """Evaluate a conditional's selector, given the scope of the loop at this depth of its path."""
    path, conditional = site
    for caller, number in path[depth + 1 :]:
        if caller.opcode == "while":
            scope = scope.any_iteration(caller)
        else:
            is_call = caller.opcode == "call"
            scope = scope.calling(caller.operands if is_call else [caller.operands[number + 1]])
    return scope.value(conditional.operands[0])


def find_pattern(sequence: Ids, most: int) -> Pattern | None:
    """Compress a sequence into runs, periods of runs, and periods of those.

    Returns None if over `most` parts are left.
    """
    starts = np.flatnonzero(np.diff(sequence, prepend=-1))
    base = len(sequence) + 1
    runs = sequence[starts] * base + np.diff(starts, append=len(sequence))
    distinct, inverse = np.unique(runs, return_inverse=True)
    patterns = [Pattern((run // base,), run % base) for run in distinct.tolist()]
    numbers: dict[tuple[tuple[int, ...], int], int] = {}
    symbols: list[int] = inverse.tolist()
    while True:
        shorter: list[int] = []
        for unit, times in _periods(symbols):
            if times > 1 and (unit, times) not in numbers:
                numbers[unit, times] = len(patterns)
                patterns.append(Pattern(tuple(patterns[each] for each in unit), times))
            shorter += [numbers[unit, times]] if times > 1 else unit
            if len(shorter) > most:
                return None
        if len(shorter) == len(symbols):
            return Pattern(tuple(patterns[each] for each in symbols))
        symbols = shorter


def _periods(symbols: list[int]) -> Iterator[tuple[tuple[int, ...], int]]:
    """Yield, from the left, each unit whose repeats reach farthest, with their count."""
    start = 0
    while start < len(symbols):
        best, reach = 1, start + 1
        for period in range(1, min(_LONGEST_PERIOD, (len(symbols) - start) // 2) + 1):
            is_multiple = period % best == 0 and reach - start >= 2 * period
            if is_multiple or symbols[start + period] != symbols[start]:
                continue
            unit, end = symbols[start : start + period], start + period
            while symbols[end : end + period] == unit:
                end += period
            if end > max(reach, start + period):
                best, reach = period, end
        yield tuple(symbols[start : start + best]), (reach - start) // best
        start = reach
