"""The backend for a program that stands for Megatron, which launches kernels with no compiler.

The GPU compiler's fusions stand for its hand-written kernels. No collective is merged or moved to
another iteration, no flag applies, and nothing is copied for a loop's sake.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import pairwise

from hlosim.hlo.ir import Computation, Instruction, Module, Names, Users
from hlosim.hlo.ir.marks import BESIDE_BODY, BESIDE_MATMULS, mark_window, runs_beside
from hlosim.hlo.ir.shapes import HBM_SPACE
from hlosim.hlo.ops.custom_calls import VIEW_TARGET
from hlosim.hlo.ops.opcodes import ELEMENTWISE, VIEWS, family, sequenced_computations
from hlosim.hlo.passes.dce import remove_dead_code
from hlosim.schedules.gpu.backend import GPU, fuse_kernels
from hlosim.schedules.gpu.cse import merge_equal_instructions
from hlosim.schedules.gpu.expansions import expand
from hlosim.schedules.gpu.fusion_choices import chooser
from hlosim.schedules.memory.liveness import Liveness
from hlosim.schedules.ordering.base import make_collectives_async
from hlosim.schedules.ordering.xla_memory_order import order_for_memory
from hlosim.schedules.steps.flattening import flatten
from hlosim.schedules.steps.fusion import Choices
from hlosim.schedules.steps.offloading import offload
from hlosim.schedules.target import Target

_OUTPUT_CHANGES = family("convert reshape transpose")
"""What a GEMM can do to its product as it writes it."""
_BETWEEN_MATMULS = VIEWS | ELEMENTWISE | {"fusion"}


def _make_kernels(module: Module, target: Target) -> None:
    flatten(module, target)
    expand(module, target)
    for computation in sequenced_computations(module):
        merge_equal_instructions(computation, target.may_fuse)
    offload(module)
    for computation in sequenced_computations(module):
        _unstack(computation)
    remove_dead_code(module)
    fuse_kernels(module, target, partial(_choose, module, target))
    remove_dead_code(module)


def _unstack(computation: Computation) -> None:
    """Make each read or write of a stack's row free. The job has a list of arrays, not a stack."""
    for each in computation.having("dynamic-slice", "dynamic-update-slice"):
        arrays = each.operands[: 1 if each.opcode == "dynamic-slice" else 2]
        shapes = [each.shape, *(array.shape for array in arrays)]
        if all(x.dims[1:] == each.shape.dims[1:] and x.memory_space == HBM_SPACE for x in shapes):
            each.opcode, each.operands = "custom-call", arrays
            each.attributes.pop("dynamic_slice_sizes", None)
            each.attributes["custom_call_target"] = f'"{VIEW_TARGET}"'


def _choose(module: Module, target: Target, computation: Computation) -> Choices:
    """Let each matmul scale its product and add it to an array, as a library's GEMM does."""
    choices, users = chooser(module, target.may_fuse)(computation), computation.users()
    taken: set[Instruction] = set()
    for dot in filter(target.may_fuse, computation.having("dot")):
        chain = [dot]
        while len(users[chain[-1]]) == 1 and chain[-1].opcode != "add":
            user = users[chain[-1]][0]
            if user in taken or not target.may_fuse(user) or not _is_epilogue(user):
                break
            chain.append(user)
        while chain[-1].opcode in _OUTPUT_CHANGES:  # these cost nothing in the next kernel
            chain.pop()
        taken.update(chain)
        choices.epilogues |= pairwise(chain)
    return choices


def _is_epilogue(user: Instruction) -> bool:
    if user.opcode == "multiply":
        return any(x.opcode == "broadcast" and not x.operands[0].shape.rank for x in user.operands)
    return user.opcode == "add" or user.opcode in _OUTPUT_CHANGES


def _order(module: Module, target: Target) -> None:
    """Run each collective where its data is ready, and note the kernels that it overlaps."""
    order_for_memory(Liveness(module))
    names = Names.of(module)
    for computation in sequenced_computations(module):
        users = computation.users()
        position = {each: place for place, each in enumerate(computation.instructions)}
        for each in filter(runs_beside, computation.instructions):
            if kernels := sorted(_overlapped(each, computation, users), key=position.__getitem__):
                mark_window(each, kernels[0], kernels[-1])
        make_collectives_async(computation, names)


def _overlapped(collective: Instruction, within: Computation, users: Users) -> list[Instruction]:
    beside = runs_beside(collective)
    if beside == BESIDE_BODY:
        return [*within.parameters, within.root]
    if beside != BESIDE_MATMULS:
        return [loop for loop in within.having("while") if loop.name == beside]
    if collective.opcode == "all-gather":
        return _nearest_matmuls(collective, users.__getitem__)
    found = _nearest_matmuls(collective, lambda instruction: instruction.operands)
    for matmul in found:  # those of queries, keys and values add to one another
        found += filter(_is_matmul, map(_viewed, matmul.operands))
    return found


def _nearest_matmuls(
    start: Instruction, neighbours: Callable[[Instruction], Iterable[Instruction]]
) -> list[Instruction]:
    reached = [start]
    for each in reached:
        if each is start or (each.opcode in _BETWEEN_MATMULS and not _is_matmul(each)):
            reached += [other for other in neighbours(each) if other not in reached]
    return list(filter(_is_matmul, reached))


def _is_matmul(kernel: Instruction) -> bool:
    return kernel.opcode == "dot" or any(body.having("dot") for body in kernel.called)


def _viewed(value: Instruction) -> Instruction:
    return _viewed(value.operands[0]) if value.opcode == "bitcast" else value


EAGER = replace(
    GPU,
    make_kernels=_make_kernels,
    order=_order,
    place_buffers=lambda *_: None,
    tuned_flags={None: {}},
)
