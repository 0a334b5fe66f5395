"""Puts a finished module into the form that is searched.

    before: a, b = all-gather(x, y);  f(a);  g(b);  ...  h(a)
    after:  a = all-gather(x);  a2 = all-gather(x);  b = all-gather(y);  f(a);  g(b);  ...  h(a2)

Each collective has one array, and the search joins neighbours again where that pays. A gather with
distant readers has a repeat, which the search turns on to save memory.
"""

import json
from collections.abc import Hashable
from dataclasses import dataclass, field

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.inlining import forward_tuple_elements, remove_barriers
from hlosim.hlo.editing.starts import placement_hint, set_placement_hint, split_into_start_and_done
from hlosim.hlo.editing.transfers import CollectiveEnds, find_transfers, transfer_like
from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ops.async_forms import is_async, is_done, is_forced_synchronous, is_start, stem_of
from hlosim.hlo.ops.collectives import collectives_in, reducer_opcode
from hlosim.hlo.ops.opcodes import COLLECTIVES, CONTROL_FLOW, VIEWS, sequenced_computations
from hlosim.hlo.passes.dce import removing_what_dies
from hlosim.schedules.ordering.search.repeats import RepeatedGather, offer_repeats

MAX_OPERATIONS = 30_000
"""In one computation. The search's memory grows with their square, to about 500 MB here."""

_COMBINABLE = ("all-gather", "all-reduce", "reduce-scatter")
_MAY_DIFFER = ("channel_id", "frontend_attributes", "metadata", "origin", "sharding")
_KNOWN_ASYNC = COLLECTIVES | {"copy", "dynamic-slice", "dynamic-update-slice", "fusion", "slice"}
_PINNING = ("_scheduling_group_id", "_xla_stream_annotation")


@dataclass
class Prepared:
    module: Module
    searched: list[Computation] = field(default_factory=list)
    """Callees come first."""
    families: dict[Instruction, Hashable] = field(default_factory=dict)
    """For the start of each collective that may be combined, what its partners must share."""
    joined: set[Instruction] = field(default_factory=set)
    """The starts that the compiler had combined with the one before."""
    repeats: dict[Computation, list[RepeatedGather]] = field(default_factory=dict)


def obstacle(module: Module) -> str | None:
    """Name a construct whose rules of order the search does not know."""
    for computation in sequenced_computations(module):
        if sum(x.opcode not in VIEWS for x in computation.instructions) > MAX_OPERATIONS:
            return f"`{computation.name}` has over the limit of {MAX_OPERATIONS:,} operations"
        users = computation.users()
        for instruction in computation.instructions:
            name = f"`{instruction.name}`"
            if any(
                key in instruction.attributes.get("frontend_attributes", "") for key in _PINNING
            ):
                return f"{name} is given its place or its stream by an annotation"
            if not is_async(instruction):
                continue
            if stem_of(instruction) not in _KNOWN_ASYNC:
                return f"{name} is a {instruction.opcode}, which the search cannot move"
            if is_start(instruction):
                is_paired = [is_done(user) for user in users[instruction]] == [True]
            else:
                is_paired = is_done(instruction) and is_start(instruction.operands[0])
            if not is_paired:
                return f"the start and the done of {name} do not lead straight to each other"
    return None


def prepare(module: Module, frees_synchronous: bool) -> Prepared:
    """Return an edited copy.

    XLA marks a pair as synchronous if its schedule has nothing between the two. In a finished
    module `frees_synchronous` undoes that. Before scheduling, the user set the mark, so it stays.
    """
    prepared = Prepared(module := module.clone())
    prepared.searched = _outside_branches(module)
    builder = Builder(module)
    with removing_what_dies(module):
        for computation in prepared.searched:
            remove_barriers(computation)
            for gather in filter(placement_hint, computation.instructions):
                set_placement_hint(gather, "as-written")  # or a later run would move it again
            if frees_synchronous:
                _free_synchronous(builder, computation)
            _split(builder, computation, prepared)
    for computation in prepared.searched:
        prepared.repeats[computation] = offer_repeats(builder, computation)
        for transfer in find_transfers(computation, computation.users(), _COMBINABLE, {}):
            if not transfer.done.shape.is_tuple:
                prepared.families[transfer.start] = _family(transfer)
    return prepared


def _outside_branches(module: Module) -> list[Computation]:
    """Devices in different branches match their collectives by turn, so those keep their order."""
    computations, kept = sequenced_computations(module), set[Computation]()
    for computation in reversed(computations):
        for caller in computation.having(*CONTROL_FLOW):
            if computation in kept or caller.opcode == "conditional":
                kept.update(caller.called)
    return [computation for computation in computations if computation not in kept]


def _free_synchronous(builder: Builder, computation: Computation) -> None:
    order = []
    for instruction in computation.instructions:
        if collectives_in(instruction) and is_forced_synchronous(instruction):
            config = attributes.backend_config(instruction)
            cleared = config["collective_backend_config"] | {"is_sync": False}
            instruction.attributes["backend_config"] = json.dumps(
                config | {"collective_backend_config": cleared}, separators=(",", ":")
            )
            if config == {"collective_backend_config": {"is_sync": True}}:
                del instruction.attributes["backend_config"]  # to be like those that had no mark
            if instruction.opcode in COLLECTIVES:
                order.append(split_into_start_and_done(instruction, builder.names))
        order.append(instruction)
    computation.instructions = order


def _split(builder: Builder, computation: Computation, prepared: Prepared) -> None:
    pieces: dict[Instruction, list[Instruction]] = {}
    results = {}
    for whole in find_transfers(computation, computation.users(), _COMBINABLE, {}):
        if len(whole.start.operands) < 2 or _family(whole) is None:
            continue
        # Those that hlosim combined take their own origins back, and not a share of every one.
        origins = whole.start.origins
        if has_one_each := len(origins) == len(whole.shapes):
            whole.start.inherited = ()
        members = [
            transfer_like(builder, whole, [operand], [shape], whole.is_async)
            for operand, shape in zip(whole.start.operands, whole.shapes, strict=True)
        ]
        for member, origin in zip(members, origins, strict=True) if has_one_each else ():
            member.start.inherited = (origin._replace(part=1),)
        results[whole.done] = builder.tuple_of([member.done for member in members])
        members.sort(key=lambda member: member.done.shape.element_type)
        prepared.joined.update(member.start for member in members[1:])
        pieces[whole.start] = [member.start for member in members]
        if whole.is_async:
            pieces[whole.done] = [member.done for member in members]
        pieces[whole.done].append(results[whole.done])
    computation.instructions = [
        piece for old in computation.instructions for piece in pieces.get(old, [old])
    ]
    computation.redirect(results)
    forward_tuple_elements(computation)


def _family(transfer: CollectiveEnds) -> Hashable:
    """Return None for one that reduces in a way of its own, and so stays as it is."""
    start = transfer.start
    reducers = tuple(map(reducer_opcode, start.called))
    if None in reducers:
        return None
    shared = sorted(item for item in start.attributes.items() if item[0] not in _MAY_DIFFER)
    frontend = sorted(
        item for item in attributes.frontend_attributes(start).items() if "hlosim" not in item[0]
    )
    shape, has_channel = transfer.shapes[0], "channel_id" in start.attributes
    return (
        start.opcode,
        *(shape.element_type, shape.memory_space, has_channel),
        *(reducers, tuple(shared), tuple(frontend)),
    )
