"""Collectives as what-if passes see them: in either form, and one array at a time."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.starts import split_into_start_and_done
from hlosim.hlo.ir import Computation, Instruction, Users, attributes
from hlosim.hlo.ir.origins import scaled
from hlosim.hlo.ir.shapes import Shape, tuple_of
from hlosim.hlo.ops.async_forms import is_done, start_shape, stem_of
from hlosim.hlo.ops.collectives import as_collective, is_ordering_token, wrapped_collectives

WRAPPED = (
    "it is inside a fusion or an async computation, as in the TPU compiler's overlapped chains. "
    "Use a dump from before the backend (--xla_dump_hlo_pass_re=spmd)"
)


@dataclass(frozen=True, eq=False)
class CollectiveEnds:
    """The start and the done of a collective. A synchronous one is both."""

    start: Instruction
    done: Instruction

    @property
    def kind(self) -> str:
        return stem_of(self.start)

    @property
    def is_async(self) -> bool:
        return self.start is not self.done

    @property
    def shapes(self) -> tuple[Shape, ...]:
        return self.done.shape.elements or (self.done.shape,)


@dataclass(frozen=True, eq=False)
class Gather:
    """One array of an all-gather."""

    transfer: CollectiveEnds
    shard: Instruction
    results: list[Instruction]
    """The done, or the elements taken from it."""

    @property
    def name(self) -> str:
        return self.transfer.start.name

    @property
    def shape(self) -> Shape:
        return self.results[0].shape


def find_transfers(
    computation: Computation, users: Users, kinds: Collection[str], refusals: dict[str, str]
) -> list[CollectiveEnds]:
    """List the collectives that can be moved or rebuilt.

    `refusals` gets the reason for each of the others.
    """
    ordered = computation.control_ends()
    found = []
    for each in computation.instructions:
        if each.callees and any(inner.kind in kinds for inner in wrapped_collectives(each)):
            refusals[each.name] = WRAPPED
        if not (collective := as_collective(each)) or collective.kind not in kinds:
            continue
        done = each if each.opcode in kinds else next(iter(users[each]), each)
        if each.opcode not in kinds and (users[each] != [done] or not is_done(done)):
            refusals[each.name] = "its start does not lead straight to its done"
        elif each in ordered or done in ordered:
            refusals[each.name] = "it has control edges"
        elif attributes.flag(each, "constrain_layout"):
            refusals[each.name] = "its layout is constrained"
        elif any(operand.shape.is_tuple for operand in each.operands):
            refusals[each.name] = "its operand is a tuple"
        elif collective.kind != "all-reduce" and any(
            is_ordering_token(shape, collective) for shape in collective.inputs
        ):
            refusals[each.name] = "it carries an ordering token"
        else:
            found.append(CollectiveEnds(each, done))
    return found


def find_gathers(
    builder: Builder, computation: Computation, refusals: dict[str, str]
) -> list[Gather]:
    """List each array of each all-gather that can be rebuilt.

    A user that takes a combined gather whole is first given a tuple of its elements.
    """
    users = computation.users()
    transfers = find_transfers(computation, users, ["all-gather"], refusals)
    for done in (each.done for each in transfers if each.done.shape.is_tuple):
        rebuilt = builder.tuple_of(builder.elements(done))
        for user in users[done]:
            if user.opcode != "get-tuple-element":
                user.operands = [rebuilt if each is done else each for each in user.operands]
        if computation.root is done:
            computation.root = rebuilt
    computation.restore_order()
    users = computation.users()
    return [
        Gather(transfer, shard, results)
        for transfer in transfers
        for number, shard in enumerate(transfer.start.operands)
        if (results := results_of(transfer.done, number, users))
    ]


def results_of(done: Instruction, number: int, users: Users) -> list[Instruction]:
    if not done.shape.is_tuple:
        return [done]
    return [user for user in users[done] if attributes.integer(user, "index", -1) == number]


def transfer_like(
    builder: Builder,
    like: CollectiveEnds,
    operands: Sequence[Instruction],
    shapes: Sequence[Shape],
    is_async: bool,
) -> CollectiveEnds:
    """Make the same collective on other operands, with a channel of its own."""
    made = like.start.copy(builder.names.fresh(like.kind), operands)
    made.inherited = scaled(like.start.origins, share_of_bytes(operands, like.start.operands))
    made.opcode, made.shape = like.kind, shapes[0] if len(shapes) == 1 else tuple_of(shapes)
    for key in ("origin", "sharding"):
        made.attributes.pop(key, None)
    builder.renumber_channel(made)
    return CollectiveEnds(
        split_into_start_and_done(made, builder.names) if is_async else made, made
    )


def share_of_bytes(some: Iterable[Instruction], whole: Iterable[Instruction]) -> float:
    part, total = (sum(each.shape.data_bytes for each in arrays) for arrays in (some, whole))
    return part / total if total else 1


def drop_unused_operands(computation: Computation, transfers: Collection[CollectiveEnds]) -> None:
    """Shrink combined collectives to the arrays that are still taken from them."""
    if not transfers:
        return
    users = computation.users()
    alone: dict[Instruction, Instruction] = {}
    for transfer in transfers:
        start, done = transfer.start, transfer.done
        if done not in users or not done.shape.is_tuple or done is computation.root:
            continue
        taken = {n: r for n in range(len(start.operands)) if (r := results_of(done, n, users))}
        if len(taken) in (0, len(start.operands)):
            continue
        shapes = [done.shape.elements[number] for number in taken]
        kept = [start.operands[number] for number in taken]
        start.inherited = scaled(start.origins, share_of_bytes(kept, start.operands))
        start.operands = kept
        done.shape = tuple_of(shapes) if len(shapes) > 1 else shapes[0]
        if transfer.is_async:
            start.shape = start_shape(transfer.kind, start.operands, done.shape)
        for end in (start, done):
            end.attributes.pop("sharding", None)
        for number, results in enumerate(taken.values()):
            for result in results:
                result.attributes["index"] = str(number)
            alone |= dict.fromkeys(results if len(taken) == 1 else [], done)
    computation.replace(alone)
