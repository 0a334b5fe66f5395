"""Simulated annealing over one computation's order, under a limit on its memory.

It counts the nodes that it visits and never seconds, so every host finds the same order.
"""

from collections.abc import Sequence
from math import log
from random import Random

from hlosim.schedules.ordering.search.moves import Moves
from hlosim.schedules.ordering.search.scoring import Scorer

_ROUNDS = 48
_HEAT, _COOLING = 0.06, 0.004
"""The first temperature, in mean times of a node, and the last as a share of that."""
_VISITS_PER_TRY = 25
"""What it costs to make a move and take it back."""


def anneal(
    scorer: Scorer,
    limit_bytes: int,
    visits: int,
    ceilings: Sequence[float] | None,
    warmth: float = 1,
) -> None:
    """Leave the scorer with the best order that was seen, which may be the one that it has.

    Best means within the limit, then no slower than `ceilings` under any costs, then fastest.
    """
    random, weights = Random(visits), list(scorer.weights)
    moves, node_seconds = Moves(scorer, random), scorer.seconds()[0] / len(scorer.order)
    buffer_bytes = max(*scorer.occupancy.taken, 1)

    def rank(seconds: list[float]) -> tuple[int, bool, float]:
        is_slower = any(x > most for x, most in zip(seconds, ceilings or (), strict=False))
        mean = sum(weight * x for weight, x in zip(weights, seconds, strict=True))
        return max(scorer.peak_bytes, limit_bytes), is_slower, mean

    best, best_rank, price = scorer.decisions(), rank(scorer.seconds()), node_seconds
    for number in range(_ROUNDS):
        temperature = node_seconds * _HEAT * warmth * (_COOLING / warmth) ** (number / _ROUNDS)
        _round(
            scorer, moves, random, temperature, limit_bytes, price, buffer_bytes, visits // _ROUNDS
        )
        seconds = scorer.seconds()
        if rank(seconds) < best_rank:
            best, best_rank = scorer.decisions(), rank(seconds)
        # Whatever is being broken costs more in the next round.
        if scorer.peak_bytes > limit_bytes:
            price *= 1.4
        elif number < _ROUNDS / 2:
            price /= 1.2
        for costs, most in enumerate(ceilings or ()):
            if seconds[costs] > most and number > _ROUNDS / 3:
                scorer.weights[costs] = min(scorer.weights[costs] * 1.25, 4)
        scorer.adopt(scorer.decisions())
    scorer.weights = weights
    scorer.adopt(best)


def _round(
    scorer: Scorer,
    moves: Moves,
    random: Random,
    temperature: float,
    limit_bytes: int,
    price: float,
    buffer_bytes: int,
    visits: int,
) -> None:
    """`price` is the seconds that one node costs for each `buffer_bytes` over the limit."""

    def fine(fullest_bytes: list[int]) -> float:
        if max(fullest_bytes) <= limit_bytes:
            return 0
        over = [x for x in fullest_bytes if x > limit_bytes]
        # The least excess costs something too, or a few bytes of it would never go.
        return price * ((sum(over) - len(over) * limit_bytes) / buffer_bytes + 0.1 * len(over))

    stop, added, fullest = scorer.visits + visits, scorer.timing.added, scorer.filling.fullest_bytes
    while scorer.visits < stop:
        scorer.visits += _VISITS_PER_TRY
        timing = scorer.time(*moves.make())
        first, end = timing.first, timing.first + len(timing.added)
        allowed = sum(added[first:end]) + fine(fullest[first:end]) - sum(timing.added)
        allowed -= temperature * log(1 - random.random())
        if allowed >= 0 and fine((filling := scorer.fill(timing)).fullest_bytes) <= allowed:
            scorer.keep(timing, filling)
        else:
            moves.undo()
