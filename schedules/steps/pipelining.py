"""Moves a loop's gathers one iteration early and its reductions one late, as XLA's pipeliner does.

    before: for i < n: out[i] = reduce(f(gather(w[i])))
    early:  g = gather(w[0]); for i < n - 1: out[i], g = reduce(f(g)), gather(w[i + 1]); ...
    late:   y = f(...); for 0 < i < n: out[i - 1], y = reduce(y), f(...); out[n - 1] = reduce(y)

Either way one iteration is written out beside the loop, so no collective runs more often.
Copies from the host move as gathers do, and copies to it as reductions do.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from hlosim.hlo.analysis.known_values import is_invariant
from hlosim.hlo.analysis.trip_counts import (
    Counter,
    computation_scopes,
    find_counter,
    uniform_trip_count,
)
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.inlining import forward_tuple_elements
from hlosim.hlo.editing.loops import add_state, loops_of, set_trip_count, unshare_loops
from hlosim.hlo.editing.starts import set_placement_hint
from hlosim.hlo.ir import Computation, Instruction, Module, attributes, post_order
from hlosim.hlo.ir.marks import is_costed_whole
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.custom_calls import Role, role_of
from hlosim.hlo.ops.groups import Grid
from hlosim.hlo.ops.opcodes import ELEMENTWISE, REARRANGING, SLICING, family, has_side_effect
from hlosim.hlo.passes.dce import remove_dead_instructions

_FORMATTING = ELEMENTWISE | REARRANGING | SLICING | family("constant partition-id replica-id")
_AFTER_A_REDUCTION = _FORMATTING | family("all-reduce get-tuple-element reduce reduce-scatter")


def pipeline_collectives(
    module: Module, grid: Grid, is_wanted: Callable[[Instruction], bool]
) -> set[Instruction]:
    """Pipeline the wanted collectives of every loop that allows it, and return those that moved."""
    bodies = (loop.callee("body") for _, loop in loops_of(module))
    if not any(is_wanted(instruction) for body in bodies for instruction in body.instructions):
        return set()
    unshare_loops(builder := Builder(module))
    loops = [
        _Loop(builder, holder, each, counter, count)
        for holder, scope in reversed(computation_scopes(module, grid).items())
        for each in holder.instructions
        if each.opcode == "while" and _is_plain(each) and not is_costed_whole(each)
        if (counter := find_counter(each, scope)) and len(counter.index) == 1
        if (count := uniform_trip_count(each, scope))
    ]
    moved: set[Instruction] = set()
    grown: dict[Computation, None] = {}
    for loop in loops:
        # Writing out an iteration at every level of a nest would double the program at each.
        if loop.body in grown:
            grown[loop.holder] = None
        elif found := [*loop.reduce_late(is_wanted), *loop.gather_early(is_wanted)]:
            moved.update(found)
            grown[loop.holder] = None
    for holder in grown:
        forward_tuple_elements(holder)
    module.restore_order()
    return moved


def pipeline_across_iterations(
    module: Module, grid: Grid, is_wanted: Callable[[Instruction], bool]
) -> None:
    """Pipeline the wanted transfers, and hint that each may overlap the whole of an iteration."""
    moved = pipeline_collectives(module, grid, is_wanted)
    for _, loop in loops_of(module) if moved else ():
        for transfer in filter(is_wanted, moved.intersection(loop.callee("body").instructions)):
            set_placement_hint(transfer, "whole-iteration")


def _can_go_early(instruction: Instruction) -> bool:
    return instruction.opcode == "all-gather" or role_of(instruction) is Role.TO_DEVICE


def _can_go_late(instruction: Instruction) -> bool:
    return (
        instruction.opcode in ("all-reduce", "reduce-scatter")
        or role_of(instruction) is Role.TO_HOST
    )


def _is_plain(loop: Instruction) -> bool:
    """Say whether its state is a tuple that is taken apart and rebuilt, with nothing ordered."""
    body = loop.callee("body")
    (state,) = body.parameters
    return (
        body.root.opcode == "tuple"
        and all(user.opcode == "get-tuple-element" for user in body.users()[state])
        and not (loop.control_predecessors or body.control_ends() or has_side_effect(loop))
    )


@dataclass
class _Loop:
    builder: Builder
    holder: Computation
    loop: Instruction
    counter: Counter
    count: int
    peeled_ahead: int = 0

    @property
    def body(self) -> Computation:
        return self.loop.callee("body")

    def reduce_late(self, is_wanted: Callable[[Instruction], bool]) -> list[Instruction]:
        """Delay each reduction that only fills a row of the state, along with all that follows."""
        body, builder = self.body, self.builder
        stores, deferrable = self._stores_and_what_only_feeds_them()
        tail: dict[Instruction, None] = {}
        for instruction in (each for each in body.instructions if each in deferrable):
            if (_can_go_late(instruction) and is_wanted(instruction)) or any(
                operand in tail for operand in instruction.operands
            ):
                tail[instruction] = None
        if self.count < 2:
            return []
        stores = {store: index for store, index in stores.items() if store in tail}
        stacks = {store.operands[0]: index for store, index in stores.items()}
        inputs = {x: None for instruction in tail for x in instruction.operands if x not in tail}
        carried = [each for each in inputs if each not in stacks and not _is_fill(each)]
        if not carried:
            return []
        size = len(self.loop.shape.elements)

        first = self._copy_iteration(self.loop.operands[0])
        for store, index in stores.items():
            first[body.root].operands[index] = first[store.operands[0]]
        self.loop.operands = [first[body.root]]
        reads = self._carry({instruction: first[instruction] for instruction in carried}, carried)
        for instruction in tail:
            instruction.operands = [reads.get(operand, operand) for operand in instruction.operands]
        body.restore_order()

        users, results = self._users_outside(), builder.elements(self.loop)
        bound = {stack: results[index] for stack, index in stacks.items()}
        bound |= zip(reads.values(), results[size:], strict=True)
        last = builder.copy_all(_ancestors(stores, bound), bound)
        for store, index in stores.items():
            results[index] = last[store]
        self.peeled_ahead += 1
        self._finish(users, builder.tuple_of(results))
        return [*tail, *(last[instruction] for instruction in tail)]

    def gather_early(self, is_wanted: Callable[[Instruction], bool]) -> list[Instruction]:
        """Advance each gather whose operand follows from the counter and unchanging state alone."""
        body, builder, (index,) = self.body, self.builder, self.counter.index
        reads = self._reads()
        known = {read for read, n in reads.items() if n == index or is_invariant(body, (n,))}
        gathers = []
        for instruction in body.instructions:
            if known.issuperset(instruction.operands):
                if instruction.opcode in _FORMATTING:
                    known.add(instruction)
                elif _can_go_early(instruction) and is_wanted(instruction):
                    gathers.append(instruction)
        if not gathers or self.count < 2:
            return []
        chain = _ancestors(gathers, reads)
        initial = builder.elements(self.loop.operands[0])
        first = builder.copy_all(chain, {read: initial[n] for read, n in reads.items()})
        following = {r: body.root.operands[index] if n == index else r for r, n in reads.items()}
        ahead = builder.copy_all(chain, following)
        body.replace(
            self._carry({each: first[each] for each in gathers}, [ahead[each] for each in gathers])
        )
        remove_dead_instructions(body, set())
        self._finish(self._users_outside(), self._copy_iteration(self.loop)[body.root])
        self._stop_after_count()
        return [made[instruction] for instruction in gathers for made in (first, ahead)]

    def _reads(self) -> dict[Instruction, int]:
        """Map each instruction that reads an element of the state to that element's index."""
        (state,) = self.body.parameters
        readers = (each for each in self.body.instructions if state in each.operands)
        return {instruction: attributes.integer(instruction, "index") for instruction in readers}

    def _stores_and_what_only_feeds_them(self) -> tuple[dict[Instruction, int], set[Instruction]]:
        """A store updates part of an element of the state that the loop reads nowhere else."""
        body, users, reads = self.body, self.body.users(), self._reads()
        readers: dict[int, list[Instruction]] = {}
        for read, index in reads.items():
            readers.setdefault(index, []).extend(users[read])
        condition = self.loop.callee("condition")
        tested = {
            attributes.integer(instruction, "index", -1)
            for instruction in condition.users()[condition.parameters[0]]
        }
        stores = {
            each: index
            for index, each in enumerate(body.root.operands)
            if each.opcode == "dynamic-update-slice" and reads.get(each.operands[0]) == index
            if readers[index] == [each] and users[each] == [body.root]
            if body.root.operands.count(each) == 1 and tested.isdisjoint((index, -1))
        }
        deferrable = set(stores)
        for instruction in reversed(body.instructions):
            is_light = instruction.opcode in _AFTER_A_REDUCTION or _can_go_late(instruction)
            if is_light and deferrable.issuperset(users[instruction]):
                deferrable.add(instruction)
        return stores, deferrable

    def _copy_iteration(self, state: Instruction) -> dict[Instruction, Instruction]:
        return self.builder.copy_all(self.body.instructions, {self.body.parameters[0]: state})

    def _carry(
        self, initial: dict[Instruction, Instruction], following: list[Instruction]
    ) -> dict[Instruction, Instruction]:
        """Add an element of state for each key, and return how the body reads it."""
        reads = add_state(self.builder, self.holder, self.loop, list(initial.values()))
        self.body.root.operands[-len(reads) :] = following
        self.body.restore_order()
        forward_tuple_elements(self.body)
        return dict(zip(initial, reads, strict=True))

    def _users_outside(self) -> list[Instruction]:
        return [each for each in self.holder.instructions if self.loop in each.operands]

    def _finish(self, users: list[Instruction], result: Instruction) -> None:
        """Give the loop's users another result, now that it runs one iteration fewer."""
        for instruction in users:
            instruction.operands = [result if x is self.loop else x for x in instruction.operands]
        self.holder.restore_order()
        self.count -= 1
        set_trip_count(self.loop, self.count)

    def _stop_after_count(self) -> None:
        builder, counter, condition = self.builder, self.counter, self.loop.callee("condition")
        end = counter.first + (self.peeled_ahead + self.count) * counter.step
        operands = [
            builder.element(condition.parameters[0], counter.index[0]),
            builder.constant(end, counter.element_type),
        ]
        direction = "LT" if counter.step > 0 else "GT"
        condition.root = builder.make("compare", Shape("pred"), operands, direction=direction)
        condition.restore_order()


def _is_fill(value: Instruction) -> bool:
    """Say whether it is a constant or a broadcast of one, which is made anew and never carried."""
    return (value.operands[0] if value.opcode == "broadcast" else value).opcode == "constant"


def _ancestors(values: Iterable[Instruction], given: Iterable[Instruction]) -> list[Instruction]:
    """List the values and what they are made from, as far back as the given ones."""
    ends = set(given)
    return post_order(values, lambda each: [] if each in ends else each.operands)
