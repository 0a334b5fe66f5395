"""Takes the search to any of the orders that it can reach."""

from hlosim.schedules.ordering.search.moves import Moves
from hlosim.schedules.ordering.search.preparing import prepare
from hlosim.schedules.ordering.search.searcher import Searcher
from hlosim.sim.hardware.files import load_hardware
from hlosim.sim.reordering.search_costs import LoweredCosts
from hlosim.sim.simulation import Options, cost_model


def searcher_of(module, hardware):
    costs = cost_model(module, load_hardware(hardware), Options(), [])
    prepared = prepare(module, frees_synchronous=True)
    lowered = LoweredCosts(prepared.module, costs)
    return Searcher(prepared, lowered), costs, lowered


def wander(searcher, random, count):
    """Take moves whatever they cost, and so reach orders that no search would keep."""
    for scorer in searcher.scorers.values():
        moves = Moves(scorer, random)
        for _ in range(count):
            timing = scorer.time(*moves.make())
            if random.random() < 0.7:
                scorer.keep(timing, scorer.fill(timing))
            else:
                moves.undo()
