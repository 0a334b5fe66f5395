"""Writes the search's choices into a copy of the module."""

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.combining import combine
from hlosim.hlo.editing.transfers import CollectiveEnds
from hlosim.hlo.ir import Computation, Instruction, Module, post_order
from hlosim.hlo.ops.opcodes import previous_effects
from hlosim.hlo.passes.dce import removing_what_dies
from hlosim.schedules.ordering.search.graph import members
from hlosim.schedules.ordering.search.scoring import BARRIER, OFF, Scorer


def written(prepared: Module, scorers: dict[Computation, Scorer]) -> Module:
    module = prepared.clone()
    builder = Builder(module)
    with removing_what_dies(module) as spared:
        for original, computation in zip(prepared.computations, module.computations, strict=True):
            if scorer := scorers.get(original):
                twins = dict(zip(original.instructions, computation.instructions, strict=True))
                _write(builder, computation, scorer, twins)
                spared.discard(computation)
    return module


def _write(
    builder: Builder,
    computation: Computation,
    scorer: Scorer,
    twins: dict[Instruction, Instruction],
) -> None:
    graph = scorer.graph
    sequence, batches = _sequence(scorer)
    order = [twins[instruction] for instruction in sequence]
    unused = [x for x in graph.repeats if scorer.kinds[graph.number[x.second.start]] == OFF]
    computation.redirect({twins[x.second.done]: twins[x.first.done] for x in unused})
    gone = {twins[end] for x in unused for end in (x.second.start, x.second.done)}
    rest = [instruction for instruction in computation.instructions if instruction not in gone]
    computation.instructions = post_order([*computation.parameters, *order, *rest])
    combined = [
        [CollectiveEnds(twins[start], twins[graph.dones.get(start, start)]) for start in batch]
        for batch in batches
        if len(batch) > 1
    ]
    if combined:
        # The views that a later member reads must not hold back the start of the whole.
        ahead = {x[0].start: [y for member in x for y in member.start.operands] for x in combined}
        computation.instructions = post_order(
            y for x in computation.instructions for y in (*ahead.get(x, ()), x)
        )
        combine(builder, computation, previous_effects(computation), combined)


def _sequence(scorer: Scorer) -> tuple[list[Instruction], list[list[Instruction]]]:
    """Return the kernels, starts and dones in order, and the starts of each window."""
    graph, sequence = scorer.graph, list[Instruction]()
    batches: list[list[Instruction]] = []
    dones: list[Instruction] = []
    copies: dict[int, float] = {}
    """The seconds that each copy in the background still needs. Its done waits that long."""
    for node, is_clear in zip(scorer.order, scorer.timing.is_clear, strict=True):
        instruction, kind = graph.nodes[node], scorer.kinds[node]
        if is_clear:
            sequence, dones = sequence + dones if dones else sequence, []
        if kind == OFF:
            continue
        is_transfer = OFF < kind < BARRIER
        awaited = set(members(graph.needs[node])) if copies else set()
        for copy in [
            x for x, left in copies.items() if left <= 0 or x in awaited or kind == BARRIER
        ]:
            del copies[copy]
            place = (
                sequence.index(batches[-1][0]) if is_transfer and not is_clear else len(sequence)
            )
            sequence.insert(place, graph.dones[graph.nodes[copy]])
        sequence.append(instruction)
        copies = {copy: left - scorer.kernel_times[node][0] for copy, left in copies.items()}
        if is_transfer:
            batches += [[]] if is_clear else []
            batches[-1].append(instruction)
            dones += [graph.dones[instruction]] if instruction in graph.dones else []
        elif instruction in graph.dones:
            copies[node] = scorer.kernel_times[node][0]
    return [*sequence, *dones, *(graph.dones[graph.nodes[copy]] for copy in copies)], batches
