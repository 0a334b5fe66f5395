"""Edits to a loop: its own body and condition, more state, another trip count."""

import json
import re
from collections.abc import Sequence

from hlosim.hlo.analysis.trip_counts import Counter
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.marks import UNROLLED
from hlosim.hlo.ir.shapes import tuple_of
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.words import counted

_PER_ELEMENT_ATTRIBUTES = ("origin", "sharding")
_COUNTER_ANNOTATIONS = ("known_induction_variable", "known_init_step", "dynamic_variables")


def loops_of(module: Module) -> list[tuple[Computation, Instruction]]:
    """List each loop with the computation that holds it, inner loops first."""
    return [(holder, loop) for holder in module.computations for loop in holder.having("while")]


def unshare_loops(builder: Builder) -> None:
    """Clone until one chain of callers leads to each loop, its body and its condition."""
    module = builder.module
    involved: set[Computation] = set()
    for computation in module.computations:
        for each in computation.instructions:
            if each.opcode == "while":
                involved.update([computation, *each.called])
            elif each.callees and not involved.isdisjoint(each.called):
                involved.add(computation)

    taken: set[Computation] = set()

    def own(callee: Computation) -> Computation:
        if callee in taken:
            return builder.clone(callee)
        taken.update([callee] if callee in involved else [])
        return callee

    for each in [instruction for instruction in module.instructions() if instruction.callees]:
        each.callees = {key: tuple(map(own, callees)) for key, callees in each.callees.items()}
    module.restore_order()


def add_state(
    builder: Builder, holder: Computation, loop: Instruction, initial: Sequence[Instruction]
) -> list[Instruction]:
    """Append to the loop's state, and give the new elements as the body reads them.

    The body's root becomes a tuple that hands them on unchanged. The loop must not be shared.
    """
    body, condition = loop.callee("body"), loop.callee("condition")
    loop.operands = [builder.tuple_of([*builder.elements(loop.operands[0]), *initial])]
    for computation, state in ((holder, loop), *((c, c.parameters[0]) for c in (body, condition))):
        _widen(builder, computation, state, initial)
    reads = builder.elements(body.parameters[0])[-len(initial) :]
    body.root = builder.tuple_of([*builder.elements(body.root), *reads])
    for computation in (holder, body, condition):
        computation.restore_order()
    return reads


def _widen(
    builder: Builder, computation: Computation, state: Instruction, extra: Sequence[Instruction]
) -> None:
    """Users that take the state whole get it without the extra elements."""
    old = state.shape
    state.shape = tuple_of([*(old.elements if old.is_tuple else [old]), *(e.shape for e in extra)])
    for key in _PER_ELEMENT_ATTRIBUTES:
        state.attributes.pop(key, None)
    kept = builder.elements(state)[: -len(extra)]
    narrow = builder.tuple_of(kept) if old.is_tuple else kept[0]
    for each in computation.instructions:
        if each.opcode != "get-tuple-element" and state in each.operands:
            each.operands = [narrow if operand is state else operand for operand in each.operands]
    if computation.root is state:
        computation.root = narrow


def split_loop(
    builder: Builder, holder: Computation, loop: Instruction, counter: Counter, own: range
) -> None:
    """Leave a loop only its first or its last iterations, and give the others to a copy of it."""
    if len(own) == (count := counter.trip_count() or 0):
        return
    twin = builder.copy_all([loop], {loop.operands[0]: loop.operands[0]})[loop]
    first, second = (twin, loop) if own.start else (loop, twin)
    if second is twin:
        holder.redirect({loop: twin})
    (place,), first_count = counter.index, own.start or own.stop
    boundary = counter.first + first_count * counter.step
    condition = first.callee("condition")
    condition.root = builder.op(
        "compare",
        builder.element(condition.parameters[0], place),
        builder.constant(boundary, counter.element_type),
        direction="LT" if counter.step > 0 else "GT",
    )
    state = builder.elements(first)
    state[place] = builder.constant(boundary, counter.element_type)
    second.operands = [builder.tuple_of(state)]
    set_trip_count(first, first_count)
    set_trip_count(second, count - first_count)
    condition.restore_order()
    holder.restore_order()


def set_trip_count(loop: Instruction, count: int) -> None:
    """Annotate the loop with this count. Other annotations of its counter would be stale."""
    config = {
        k: v for k, v in attributes.backend_config(loop).items() if k not in _COUNTER_ANNOTATIONS
    }
    config["known_trip_count"] = {"n": str(count)}
    loop.attributes["backend_config"] = json.dumps(config, separators=(",", ":"))


def note_unrolling(loop: Instruction, factor: int, peeled: int) -> None:
    """Record that each iteration now does `factor` of the old ones, and `peeled` went ahead."""
    earlier_factor, earlier_peeled = _unrolling(loop)
    text = f"{earlier_factor * factor} {earlier_peeled + earlier_factor * peeled}"
    attributes.set_frontend_attribute(loop, UNROLLED, text)


def give_trip_count(loop: Instruction, count: int) -> None:
    """Set the count of the loop as it was loaded, whatever unrolling has made of it since."""
    factor, peeled = _unrolling(loop)
    iterations, left_over = divmod(count - peeled, factor)
    if left_over or iterations < 0:
        raise SettingError(
            f"`{loop.loaded_name}` has been unrolled by {factor}, with "
            f"{counted(peeled, 'iteration')} ahead of it, so it cannot run {count} times. "
            "Give the count and the pass in one run."
        )
    set_trip_count(loop, iterations)


def _unrolling(loop: Instruction) -> tuple[int, int]:
    written = attributes.frontend_attributes(loop).get(UNROLLED, "")
    found = re.fullmatch(r"([1-9]\d*) (\d+)", written)
    return (int(found[1]), int(found[2])) if found else (1, 0)
