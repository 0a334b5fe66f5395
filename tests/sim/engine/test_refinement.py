import numpy as np
import pytest

import hlosim
from hlosim.sim.engine import refinement
from hlosim.sim.engine.refinement import LabelledEdges, refine, scrambled
from support import FAULTS


def refined(colours, edges):
    these, those, labels = np.array(edges).T
    both = [
        LabelledEdges(these, those, scrambled(labels)),
        LabelledEdges(those, these, scrambled(labels)),
    ]
    return numbered(refine(scrambled(colours), both).tolist())


def numbered(colours):
    numbers = {}
    return [numbers.setdefault(each, len(numbers)) for each in colours]


def by_the_definition(colours, edges):
    """Recolours every node by its neighbours, as often as there are nodes."""
    edges = [*edges, *((b, a, label) for a, b, label in edges)]
    for _ in colours:
        seen = [[] for _ in colours]
        for a, b, label in edges:
            seen[a].append((colours[b], label))
        colours = numbered(zip(colours, map(tuple, map(sorted, seen)), strict=True))
    return colours


def test_the_partition_is_the_coarsest_equitable_one():
    random, folded = np.random.default_rng(0), 0
    for _ in range(200):
        nodes = int(random.integers(2, 30))
        colours = (random.random(nodes) < 0.1).astype(int).tolist()
        edges = [(n, n + 1, 0) for n in range(nodes - 1) if random.random() < 0.8]
        edges += random.integers(0, [nodes, nodes, 2], (random.integers(1, 4), 3)).tolist()
        expected = by_the_definition(colours, edges)
        assert refined(colours, edges) == expected
        folded += len(set(expected)) < nodes
    assert folded > 50


@pytest.mark.parametrize("nodes", [500, 2000])
def test_a_chain_folds_at_its_middle_with_work_in_proportion_to_its_length(nodes, monkeypatch):
    hashed = []
    monkeypatch.setattr(refinement, "scrambled", lambda x: hashed.append(len(x)) or scrambled(x))
    classes = refined([0] * nodes, [(n, n + 1, 0) for n in range(nodes - 1)])
    assert classes == [min(n, nodes - 1 - n) for n in range(nodes)]
    assert sum(hashed) < 10 * nodes


@pytest.mark.slow
def test_one_permute_along_ten_thousand_devices():
    result = hlosim.simulate(hlosim.load(FAULTS / "long_chain.hlo"))
    assert (result.devices, result.collectives["collective-permute"].count) == (10240, 1)
