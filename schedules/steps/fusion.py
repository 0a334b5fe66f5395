"""Groups instructions into the kernels that a backend would make of them.

Working from the end, a producer joins its consumers' kernel if they all share one. It is repeated
in several kernels only where recomputing it reads less than reading its result would.

A producer that others need too joins the first of its consumers, which then writes both results.
Being first, that one can depend on none of the others.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from hlosim.hlo.ir import Computation, Instruction, Module, Names, Users, copy_instructions
from hlosim.hlo.ir.marks import is_expert_matmul
from hlosim.hlo.ir.shapes import tuple_of
from hlosim.hlo.ops.opcodes import (
    ELEMENTWISE,
    MATMULS,
    REARRANGING,
    SLICING,
    family,
    sequenced_computations,
)
from hlosim.hlo.passes.dce import remove_dead_instructions
from hlosim.schedules.steps.quantised_matmuls import dequantises_for

_RELABELLING = family("bitcast reshape")
_FOLDED_INTO_MATMULS = _RELABELLING | family("dynamic-slice slice transpose")
_PRODUCERS = (ELEMENTWISE | REARRANGING | SLICING) - {"copy"}
_ROOTS = _PRODUCERS | MATMULS | family("dynamic-update-slice reduce reduce-window scatter")
_STREAMING = ELEMENTWISE | _RELABELLING | family("reduce transpose")
"""These visit each element of their operands once, so a kernel can write it out on the way."""
_MAX_REPEATED_CHAIN = 12
_MAX_MATMULS_REPEATED_IN = 3
_LONGEST_ROW = 2048
"""The longest that the TPU compiler has been seen to reduce twice in one kernel."""


@dataclass
class Choices:
    """What one backend decides for itself about a computation's instructions."""

    roots: set[Instruction] = field(default_factory=set)
    producers: set[Instruction] = field(default_factory=set)
    """These may be the root of a kernel, and these may join one, whatever their opcodes."""
    repeated: set[Instruction] = field(default_factory=set)
    written: set[Instruction] = field(default_factory=set)
    """These end a kernel."""
    prologues: set[Instruction] = field(default_factory=set)
    """These join the matmul that they feed."""
    epilogues: dict[Instruction, Instruction] = field(default_factory=dict)
    """From a matmul onwards, each instruction's user that is in the matmul's kernel too."""


@dataclass(eq=False)
class _PlannedFusion:
    position: int
    members: list[Instruction] = field(default_factory=list)
    """From the root backwards."""
    has_matmul: bool = False
    only_relabels: bool = True
    streamed: set[Instruction] = field(default_factory=set)
    """The values that it has whole, element by element, on the way to its root."""
    side_outputs: list[Instruction] = field(default_factory=list)

    @property
    def is_loop(self) -> bool:
        return not self.has_matmul and self.members[0].opcode != "sort"

    def add(self, instruction: Instruction) -> None:
        if instruction.opcode in _STREAMING and (instruction in self.streamed or not self.members):
            self.streamed.update(instruction.operands)
        self.members.append(instruction)
        self.has_matmul |= instruction.opcode in MATMULS
        self.only_relabels &= instruction.opcode in _RELABELLING

    def accepts(self, producer: Instruction, fuses_around_matmuls: bool) -> bool:
        if self.members[0].opcode == "sort":  # it makes its own indices, and nothing else
            return producer.opcode in ("broadcast", "iota")
        if producer.opcode in MATMULS:
            return fuses_around_matmuls and not self.has_matmul
        if self.has_matmul and not fuses_around_matmuls:
            is_addend = producer in self.streamed and _is_scalar_fill(producer)
            is_folded = producer.opcode in _FOLDED_INTO_MATMULS or is_addend
            return is_folded or dequantises_for(producer, self.members)
        if not fuses_around_matmuls and _precedes_update(producer, self.members[0]):
            return False
        return producer.opcode in _PRODUCERS or _is_scalar_constant(producer)


def fuse(
    module: Module,
    may_fuse: Callable[[Instruction], bool],
    *,
    fuses_around_matmuls: bool,
    choose: Callable[[Computation], Choices] = lambda _: Choices(),
) -> None:
    """TPU backends fuse elementwise work into both ends of a matmul; GPU ones call a library."""
    names = Names.of(module)
    sequenced = set(sequenced_computations(module))
    computations = []
    for computation in module.computations:
        if computation in sequenced:
            _separate_fills(computation, names)
            kernels = _plan_kernels(
                computation, fuses_around_matmuls, may_fuse, choose(computation)
            )
            # Bodies are copied before any root is rewritten, since a root may be in other kernels.
            bodies = [(kernel, _body(kernel, names)) for kernel in kernels]
            for kernel, (body, operands) in bodies:
                if _rewrite_root(kernel, body, operands):
                    computations.append(body)
                if kernel.side_outputs:
                    _split_outputs(kernel, body, names)
            computation.restore_order()
            remove_dead_instructions(computation, set())
        computations.append(computation)
    module.computations = computations


def _precedes_update(producer: Instruction, root: Instruction) -> bool:
    """An array is updated where it lies, and threads may read no other part than their own."""
    if root.opcode == "scatter":
        return producer is root.operands[0]
    if root.opcode != "dynamic-update-slice" or producer.opcode not in SLICING:
        return False
    return producer.operands[0] is root.operands[0] and producer.operands[1:] != root.operands[2:]


def _is_scalar_fill(instruction: Instruction) -> bool:
    return instruction.opcode == "broadcast" and not instruction.operands[0].shape.rank


def _is_scalar_constant(instruction: Instruction) -> bool:
    return (
        instruction.opcode == "constant"
        and not instruction.shape.is_tuple
        and not instruction.shape.dims
    )


def _separate_fills(computation: Computation, names: Names) -> None:
    """Each use of a constant fill gets its own, so that none has to stay in memory."""
    fills = {x for x in computation.having("broadcast") if _is_scalar_constant(x.operands[0])}
    used: set[Instruction] = set()
    for user in [each for each in computation.instructions if not fills.isdisjoint(each.operands)]:
        for number, fill in enumerate(user.operands):
            if fill in used:
                user.operands[number] = fill.copy(names.fresh(fill.name), fill.operands)
            elif fill in fills:
                used.add(fill)
    if used:
        computation.restore_order()


def cheap_to_recompute(
    computation: Computation, slack: float = 1, longest: int = _MAX_REPEATED_CHAIN
) -> set[Instruction]:
    """Find what can be recomputed by reading less than `slack` times its own size."""
    cost: dict[Instruction, tuple[int, int]] = {}  # bytes read, and instructions, to recompute it
    for instruction in computation.instructions:
        if instruction.opcode in _PRODUCERS:
            read, length, size = 0, 1, instruction.shape.data_bytes
            for operand in set(instruction.operands):
                more_read, more_length = cost.get(operand) or (operand.shape.data_bytes, 0)
                read, length = read + more_read, length + more_length
            is_view = instruction.opcode in _FOLDED_INTO_MATMULS
            if (read < slack * size or is_view) and length <= longest:
                cost[instruction] = (min(read, size), length)
        elif _is_scalar_constant(instruction):
            cost[instruction] = (0, 0)
    return set(cost)


def _matmul_epilogues(computation: Computation, users: Users) -> set[Instruction]:
    """Matmuls, and the elementwise work that is all that reads their results."""
    found: set[Instruction] = set()
    for instruction in computation.instructions:
        if instruction.opcode in MATMULS or (
            instruction.opcode in _STREAMING
            and not found.isdisjoint(instruction.operands)
            and any(o in found and len(users[o]) == 1 for o in instruction.operands)
        ):
            found.add(instruction)
    return found


def _plan_kernels(
    computation: Computation,
    fuses_around_matmuls: bool,
    may_fuse: Callable[[Instruction], bool],
    choices: Choices,
) -> list[_PlannedFusion]:
    users, repeatable = computation.users(), cheap_to_recompute(computation)
    epilogues = _matmul_epilogues(computation, users)
    position = {instruction: place for place, instruction in enumerate(computation.instructions)}
    pinned = computation.control_ends()
    kernels: list[_PlannedFusion] = []
    places: dict[Instruction, list[_PlannedFusion]] = {}
    matmul_roots = set(choices.epilogues.values())
    for each in reversed(computation.instructions):
        if each in choices.epilogues:
            places[each] = places[choices.epilogues[each]]
            places[each][0].add(each)
            continue
        is_fusible = each.opcode in _ROOTS or _is_scalar_constant(each) or each in choices.roots
        if fuses_around_matmuls and (each.opcode == "ragged-dot" or is_expert_matmul(each)):
            continue  # a Pallas kernel, which takes in nothing around it
        if not is_fusible or each in pinned or not may_fuse(each):
            continue
        consumers = {k: None for user in users[each] for k in places.get(user, [None])}
        willing = [k for k in consumers if k and k.accepts(each, fuses_around_matmuls)]
        if each in choices.producers:
            willing = [k for k in consumers if k and k.is_loop]
        if each in choices.prologues:
            willing = [k for k in consumers if k and (k.has_matmul or k in willing)]
        if each in choices.written or each in matmul_roots:
            willing = []
        if fuses_around_matmuls and len(consumers) == 1:
            willing = willing or [k for k in consumers if k and _is_softmax(each, k)]
        stands_alone = each is computation.root or len(willing) < len(consumers)
        may_repeat = each in repeatable or (
            not stands_alone and each not in epilogues and _hides(each, willing)
        )
        may_repeat |= each in choices.prologues
        may_repeat |= not stands_alone and each in choices.repeated
        if not may_repeat and (stands_alone or len(willing) != 1):
            unfused = [position[user] for user in users[each] if user not in places]
            first = min([*unfused, *(k.position for k in consumers if k)], default=None)
            willing = [k for k in willing if k.position == first and _may_write(k, each)]
            stands_alone = not willing
            for kernel in willing:
                kernel.side_outputs.append(each)
        if stands_alone:
            kernels.append(_PlannedFusion(position[each], has_matmul=each in matmul_roots))
            willing.append(kernels[-1])
        for kernel in willing:
            kernel.add(each)
        places[each] = willing
    return [k for k in kernels if len(k.members) > 1 or k.only_relabels]


def _hides(producer: Instruction, kernels: list[_PlannedFusion]) -> bool:
    """Whether it only feeds a few matmuls, beside which the vector unit has time to repeat it."""
    return (
        producer.opcode in ELEMENTWISE
        and 0 < len(kernels) <= _MAX_MATMULS_REPEATED_IN
        and all(fusion.has_matmul and producer not in fusion.streamed for fusion in kernels)
    )


def _is_softmax(reduction: Instruction, kernel: _PlannedFusion) -> bool:
    """Whether it reduces short rows that the kernel reduces again, as attention's maximum does."""
    if reduction.opcode != "reduce" or kernel.members[0].opcode != "reduce":
        return False
    rows = reduction.operands[0]
    is_short = rows.shape.element_count <= _LONGEST_ROW * reduction.shape.element_count
    return not reduction.shape.is_tuple and rows in kernel.streamed and is_short


def _may_write(kernel: _PlannedFusion, producer: Instruction) -> bool:
    """Whether the kernel can have the producer's result as one more output."""
    return (
        producer in kernel.streamed
        and producer.shape.rank > 0
        and not kernel.members[0].shape.is_tuple
        and not kernel.only_relabels
    )


def _body(kernel: _PlannedFusion, names: Names) -> tuple[Computation, list[Instruction]]:
    members, root = kernel.members[::-1], kernel.members[0]
    inside = set(members)
    operands = list({o: None for each in members for o in each.operands if o not in inside})
    parameters = {
        operand: Instruction(operand.name, operand.shape, "parameter", payload=str(number))
        for number, operand in enumerate(operands)
    }
    copies = copy_instructions(members, parameters, lambda name: name)
    return Computation(
        names.fresh(f"fused_{root.name}"), list(copies.values()), copies[root]
    ), operands


def _rewrite_root(kernel: _PlannedFusion, body: Computation, operands: list[Instruction]) -> bool:
    """Turn the root into the kernel, in place, and say whether that needs the body."""
    root = kernel.members[0]
    root.operands = operands
    members = reversed(body.instructions[len(operands) :])
    root.inherited = tuple([origin for instruction in members for origin in instruction.inherited])
    root.attributes = {key: value for key, value in root.attributes.items() if key == "metadata"}
    if kernel.only_relabels:
        root.opcode = "bitcast"  # layout assignment makes nearly every reshape free
        return False
    root.opcode, root.callees = "fusion", {"calls": (body,)}
    root.attributes["kind"] = "kOutput" if kernel.has_matmul else "kLoop"
    return True


def _split_outputs(kernel: _PlannedFusion, body: Computation, names: Names) -> None:
    """Move the root's fusion into one that returns a tuple, of which each output is a part."""
    root = kernel.members[0]
    outputs = [root, *kernel.side_outputs]
    inner = dict(zip(kernel.members, reversed(body.instructions), strict=False))
    fusion = root.copy(root.name, root.operands)
    fusion.shape = tuple_of(instruction.shape for instruction in outputs)
    results = [inner[instruction] for instruction in outputs]
    body.root = Instruction(names.fresh("tuple"), fusion.shape, "tuple", results)
    body.instructions.append(body.root)
    root.name = names.fresh(root.name)
    for index, each in enumerate(outputs):
        each.opcode, each.operands = "get-tuple-element", [fusion]
        each.attributes, each.callees, each.inherited = {"index": str(index)}, {}, ()
