"""The search never changes a value, and its quick scores are the engine's."""

from random import Random

import numpy as np
import pytest

import hlosim
from hlosim.hlo.ops.collectives import collectives_of
from hlosim.hlo.ops.verifier import verify
from hlosim.schedules.memory.assignment import Assignment
from hlosim.schedules.ordering.checker import faults
from hlosim.schedules.ordering.search.graph import Graph
from hlosim.schedules.ordering.search.unrolling import unrolled_by_two
from hlosim.sim.reordering.bound import lower_bound_seconds
from hlosim.sim.reordering.orders import step_seconds
from hlosim.sim.reordering.perturbations import FAST_LINKS, FREE_OVERLAP, SLOW_LINKS, perturbed
from in_place_programs import random_program, run_in_place
from random_orders import searcher_of, wander
from support import BUNDLED, DATA, loaded, random_arguments

CHAIN = BUNDLED / "regather16.3.hlo.gz"
LLAMA = DATA / "corpus/gpu/llama_8b_fsdp8.hlo.gz"


def wandered(seeds):
    for seed in seeds:
        module = random_program(random := Random(seed))
        searcher, costs, _ = searcher_of(module, "h100:1x2")
        wander(searcher, random, 300)
        yield module, searcher.found().module, random_arguments(module, seed), costs


def test_every_order_that_it_can_reach_gives_the_same_values_in_place():
    changes = set()
    for module, reordered, arguments, costs in wandered(range(60)):
        verify(reordered)
        np.testing.assert_array_equal(
            run_in_place(reordered, arguments), hlosim.evaluate(module, arguments)
        )
        assert faults(module, reordered) == []
        assert lower_bound_seconds(reordered, costs) <= step_seconds(reordered, costs)
        for count in (lambda x: 1, lambda x: len(x.inputs)):
            before, after = (sum(map(count, collectives_of(x))) for x in (module, reordered))
            changes.add((count.__code__.co_names, np.sign(after - before)))
    # Collectives were split and combined, and gathers were repeated and merged.
    assert len(changes) == 6


def test_orders_of_unrolled_loops_give_the_same_values_in_place():
    unrolled = 0
    for seed in range(40):
        module = random_program(random := Random(seed))
        if longer := unrolled_by_two(module):
            searcher = searcher_of(longer, "h100:1x2")[0]
            wander(searcher, random, 300)
            reordered, arguments = searcher.found().module, random_arguments(module, seed)
            expected = hlosim.evaluate(module, arguments)
            np.testing.assert_array_equal(run_in_place(reordered, arguments), expected)
            np.testing.assert_array_equal(hlosim.evaluate(reordered, arguments), expected)
            assert faults(module, reordered) == []
            unrolled += 1
    assert unrolled > 10


def test_the_checker_catches_each_way_to_unroll_wrongly():
    module = loaded(LLAMA)
    right = unrolled_by_two(module)
    assert faults(module, right) == []
    for wrong, complaint in (
        (str(right).replace('{"n":"16"}', '{"n":"15"}'), "another number of times"),
        (str(module).replace('{"n":"32"}', '{"n":"16"}'), "gives other results"),
        (str(module).replace('{"n":"32"}', '{"n":"16"}'), "offsets of its old iterations"),
    ):
        assert complaint in " ".join(faults(module, hlosim.parse(wrong)))


def test_without_the_edges_for_hazards_values_do_change(monkeypatch):
    monkeypatch.setattr(Graph, "_add_hazards", lambda *_: None)
    wrong = [
        faults(module, reordered)
        for module, reordered, arguments, _ in wandered(range(10))
        if not np.array_equal(run_in_place(reordered, arguments), run_in_place(module, arguments))
    ]
    assert len(wrong) > 3 and all(wrong)


@pytest.mark.parametrize(("path", "hardware"), [(CHAIN, "h100:4x4"), (LLAMA, "h100:1x8")])
def test_the_scorer_agrees_with_the_engine_under_each_set_of_costs(path, hardware):
    searcher, costs, lowered = searcher_of(loaded(path), hardware)
    others, random = perturbed(costs), Random(0)
    for moves in (0, 300, 1000):
        wander(searcher, random, moves)
        found = searcher.found()
        scores = sum(lowered.runs(c) * np.array(x.seconds()) for c, x in searcher.scorers.items())
        models = [costs, *(others[label] for label in (SLOW_LINKS, FAST_LINKS, FREE_OVERLAP))]
        assert scores == pytest.approx([step_seconds(found.module, x) for x in models], rel=0.002)


def test_scores_that_are_kept_up_to_date_equal_fresh_ones():
    searcher, _, _ = searcher_of(loaded(CHAIN), "h100:4x4")
    wander(searcher, Random(1), 2000)
    for scorer in searcher.scorers.values():
        kept = scorer.timing, scorer.filling
        scorer.adopt(scorer.decisions())
        assert kept == (scorer.timing, scorer.filling)


def test_a_search_that_ends_slower_than_it_began_gives_back_its_start(monkeypatch):
    searcher, costs, _ = searcher_of(loaded(CHAIN), "h100:4x4")
    start = searcher.found()
    monkeypatch.setattr(searcher, "_anneal_all", lambda *_: wander(searcher, Random(0), 2000))
    found = searcher.search(10 * start.peak_bytes, 1)
    assert step_seconds(found.module, costs) == step_seconds(start.module, costs)


def test_it_gathers_again_to_meet_a_limit_and_finds_the_same_order_twice():
    module = loaded(CHAIN)
    limit = Assignment(module).peak_bytes // 2
    first, second = (
        searcher_of(module, "h100:4x4")[0].search(limit, 400_000, may_slow=True) for _ in range(2)
    )
    assert str(first.module) == str(second.module)
    assert Assignment(first.module).peak_bytes == first.peak_bytes <= limit
    assert sum(len(x.inputs) for x in collectives_of(first.module) if x.kind == "all-gather") > 24
