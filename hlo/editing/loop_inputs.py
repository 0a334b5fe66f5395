"""The computation of a loop's gather operands, extracted so that it can run outside the body."""

from collections.abc import Callable, Sequence

from hlosim.hlo.analysis.known_values import is_invariant
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.inlining import inline, remove_barriers
from hlosim.hlo.ir import Computation, Instruction, Names, copy_instructions, post_order
from hlosim.hlo.ops.async_forms import is_async
from hlosim.hlo.ops.collectives import collectives_in, wrapped_collectives
from hlosim.hlo.ops.opcodes import has_side_effect


class LoopInputs:
    """A private copy of the body, without tuples, barriers and calls in the way.

    `state` and `following` are its state's elements, now and in the next iteration. `values` are
    its twins of the instructions that were asked about.
    """

    def __init__(
        self,
        builder: Builder,
        loop: Instruction,
        values: Sequence[Instruction],
        opens_fusions: bool,
    ) -> None:
        self._builder = builder
        body = loop.callee("body")
        (parameter,) = body.parameters
        shapes = parameter.shape.elements if parameter.shape.is_tuple else (parameter.shape,)
        self.state = [Instruction("state", shape, "parameter") for shape in shapes]
        whole = builder.tuple_of(self.state) if parameter.shape.is_tuple else self.state[0]
        copies = copy_instructions(body.instructions, {parameter: whole}, str)
        for instruction in copies.values():
            instruction.control_predecessors = ()
        root = builder.tuple_of(
            [*builder.elements(copies[body.root]), *map(copies.__getitem__, values)]
        )
        draft = Computation(body.name, post_order([root]), root)
        _flatten(draft, ("call", "fusion") if opens_fusions else ("call",))
        self.draft = draft
        self.following, self.values = root.operands[: len(shapes)], root.operands[len(shapes) :]

        pairs = list(zip(self.state, self.following, strict=True))
        self.invariants = {
            now
            for n, now in enumerate(self.state)
            if all(
                is_invariant(body, (n,) * parameter.shape.is_tuple + leaf)
                for leaf in now.shape.leaves
            )
        }
        self.counters = {
            now: then for now, then in pairs if now.shape.is_integer and not now.shape.rank
        }
        """With their next values, which follow from counters and invariants alone."""
        while stray := [now for now, then in self.counters.items() if self.obstacle(then)]:
            for instruction in stray:
                del self.counters[instruction]

    def obstacle(self, value: Instruction) -> str | None:
        """Say why the value cannot be made from the invariants and the counters alone."""
        for each in post_order([value]):
            if each.opcode == "parameter":
                if each not in self.invariants and each not in self.counters:
                    return "its operand depends on what earlier iterations computed"
            elif collectives_in(each) or is_async(each):
                return "its operand comes from another transfer"
            elif has_side_effect(each) or each.opcode in ("conditional", "custom-call", "while"):
                return f"its operand comes from a {each.opcode}"
        return None

    def maker(self, state: Sequence[Instruction]) -> Callable[[Instruction], Instruction]:
        """Return a function that makes values of the draft from another state, each only once."""
        made = dict(zip(self.state, state, strict=False))

        def make(value: Instruction) -> Instruction:
            missing = post_order([value], lambda each: [] if each in made else each.operands)
            made.update(self._builder.copy_all(missing, made))
            return made[value]

        return make


def _flatten(draft: Computation, opcodes: Sequence[str]) -> None:
    def is_plain(caller: Instruction) -> bool:
        return (
            caller.opcode in opcodes
            and not wrapped_collectives(caller)
            and not has_side_effect(caller)
        )

    while callers := set(filter(is_plain, draft.instructions)):
        inline(draft, callers, Names(()))
        for instruction in draft.instructions:
            instruction.control_predecessors = ()
    for instruction in draft.instructions:
        if instruction.opcode == "copy-done" and instruction.operands[0].opcode == "copy-start":
            instruction.opcode, instruction.operands = "copy", instruction.operands[0].operands
    remove_barriers(draft)
