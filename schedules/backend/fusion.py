"""Groups instructions into the kernels that a backend would make of them.

Working from the end, a producer joins its consumers' kernel if they all share one. It is repeated
in several kernels only where recomputing it reads less than reading its result would.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from hlosim.hlo.ir import Computation, Instruction, Module, Names, copy_instructions
from hlosim.hlo.opcodes import (
    ELEMENTWISE,
    MATMULS,
    REARRANGING,
    SLICING,
    family,
    sequenced_computations,
)

_RELABELLING = family("bitcast reshape")
_FOLDED_INTO_MATMULS = _RELABELLING | family("dynamic-slice slice transpose")
_PRODUCERS = (ELEMENTWISE | REARRANGING | SLICING) - {"copy"}
_ROOTS = _PRODUCERS | MATMULS | family("dynamic-update-slice reduce reduce-window scatter")
_MAX_REPEATED_CHAIN = 12


@dataclass(eq=False)
class _Kernel:
    members: list[Instruction] = field(default_factory=list)
    """From the root backwards."""
    has_matmul: bool = False

    def add(self, instruction: Instruction) -> None:
        self.members.append(instruction)
        self.has_matmul |= instruction.opcode in MATMULS

    def accepts(self, producer: Instruction, fuses_around_matmuls: bool) -> bool:
        if producer.opcode in MATMULS:
            return fuses_around_matmuls and not self.has_matmul
        if self.has_matmul and not fuses_around_matmuls:
            return producer.opcode in _FOLDED_INTO_MATMULS or _widens_bytes(producer)
        return producer.opcode in _PRODUCERS or _is_scalar_constant(producer)


def fuse(
    module: Module, fuses_around_matmuls: bool, may_fuse: Callable[[Instruction], bool]
) -> None:
    """TPU backends fuse elementwise work into both ends of a matmul; GPU ones call a library."""
    names = Names.of(module)
    sequenced = set(sequenced_computations(module))
    computations = []
    for computation in module.computations:
        if computation in sequenced:
            _separate_fills(computation, names)
            kernels = _plan_kernels(computation, fuses_around_matmuls, may_fuse)
            # Bodies are copied before any root is rewritten, since a root may be in other kernels.
            bodies = [(kernel, _body(kernel, names)) for kernel in kernels]
            for kernel, (body, operands) in bodies:
                if _rewrite_root(kernel, body, operands):
                    computations.append(body)
        computations.append(computation)
    module.computations = computations


def _widens_bytes(each: Instruction) -> bool:
    """A GPU's Triton matmuls read 8-bit weights as they are."""
    return each.opcode == "convert" and each.operands[0].shape.element_type.startswith(
        ("s8", "u8", "f8")
    )


def _is_scalar_constant(instruction: Instruction) -> bool:
    return (
        instruction.opcode == "constant"
        and not instruction.shape.is_tuple
        and not instruction.shape.dims
    )


def _separate_fills(computation: Computation, names: Names) -> None:
    """Each use of a constant fill gets its own, so that none has to stay in memory."""
    used: set[Instruction] = set()
    for user in computation.instructions:
        for number, fill in enumerate(user.operands):
            if fill.opcode == "broadcast" and _is_scalar_constant(fill.operands[0]):
                if fill in used:
                    user.operands[number] = fill.copy(names.fresh(fill.name), fill.operands)
                used.add(fill)
    computation.restore_order()


def _repeatable(computation: Computation) -> set[Instruction]:
    cost: dict[Instruction, tuple[int, int]] = {}  # bytes read, and instructions, to recompute it
    for each in computation.instructions:
        if _is_scalar_constant(each):
            cost[each] = (0, 0)
        elif each.opcode in _PRODUCERS:
            sources = [cost.get(o, (o.shape.data_bytes, 0)) for o in dict.fromkeys(each.operands)]
            read, length = sum(s[0] for s in sources), 1 + sum(s[1] for s in sources)
            size = each.shape.data_bytes
            is_view = each.opcode in _FOLDED_INTO_MATMULS
            if (read < size or is_view) and length <= _MAX_REPEATED_CHAIN:
                cost[each] = (min(read, size), length)
    return set(cost)


def _plan_kernels(
    computation: Computation, fuses_around_matmuls: bool, may_fuse: Callable[[Instruction], bool]
) -> list[_Kernel]:
    users, repeatable = computation.users(), _repeatable(computation)
    pinned = computation.control_ends()
    kernels: list[_Kernel] = []
    places: dict[Instruction, list[_Kernel]] = {}
    for each in reversed(computation.instructions):
        is_fusible = each.opcode in _ROOTS or _is_scalar_constant(each)
        if not is_fusible or each in pinned or not may_fuse(each):
            continue
        consumers = dict.fromkeys(k for user in users[each] for k in places.get(user, [None]))
        willing = [k for k in consumers if k and k.accepts(each, fuses_around_matmuls)]
        stands_alone = each is computation.root or len(willing) < len(consumers)
        if each not in repeatable and (stands_alone or len(willing) != 1):
            willing, stands_alone = [], True
        if stands_alone:
            kernels.append(_Kernel())
            willing.append(kernels[-1])
        for kernel in willing:
            kernel.add(each)
        places[each] = willing
    return [k for k in kernels if len(k.members) > 1 or k.members[0].opcode in _RELABELLING]


def _body(kernel: _Kernel, names: Names) -> tuple[Computation, list[Instruction]]:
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


def _rewrite_root(kernel: _Kernel, body: Computation, operands: list[Instruction]) -> bool:
    """Turn the root into the kernel, in place, and say whether that needs the body."""
    root = kernel.members[0]
    root.operands = operands
    root.inherited = tuple(
        origin
        for each in body.instructions[::-1]
        if each.opcode != "parameter"
        for origin in each.origins
    )
    root.attributes = {key: value for key, value in root.attributes.items() if key == "metadata"}
    if all(member.opcode in _RELABELLING for member in kernel.members):
        root.opcode = "bitcast"  # layout assignment makes nearly every reshape free
        return False
    root.opcode, root.callees = "fusion", {"calls": (body,)}
    root.attributes["kind"] = "kOutput" if kernel.has_matmul else "kLoop"
    return True
