"""Keeps in bf16 each f32 array that is only ever read as bf16.

before: dot(x, all-gather(f32 w))
after:  dot(x, all-gather(convert(w)))

A TPU's matmul rounds its operands to bf16 at the default precision. So rounding them where they
are made changes no result, and halves what is stored, gathered and permuted on the way.
"""

import re
from collections import defaultdict
from dataclasses import replace

from hlosim.hlo.analysis.disguised_gathers import DisguisedGather, looks_like_gather, prove_gather
from hlosim.hlo.analysis.known_values import Scope
from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.editing.loops import unshare_loops
from hlosim.hlo.ir import Computation, Instruction, Module, attributes
from hlosim.hlo.ir.shapes import Shape, ShapeIndex, tuple_of
from hlosim.hlo.ops.opcodes import MATMULS, family, sequenced_computations
from hlosim.schedules.target import Target

_ArrayAt = tuple[Instruction, ShapeIndex]
"""One array of an instruction's result."""

_TUPLING = family("get-tuple-element opt-barrier tuple")
_MOVING = family(
    """all-gather all-to-all broadcast collective-permute concatenate copy dynamic-slice
    dynamic-update-slice gather pad reshape reverse select slice transpose"""
)
"""These pass elements on unchanged, so the elements may as well be rounded beforehand."""
_ONE_PASS = family("default dot_bf16_bf16_bf16 dot_bf16_bf16_f32")


def narrow_to_bf16(module: Module, target: Target) -> None:
    readers = (x for c in module.computations for x in c.having("all-gather", *MATMULS))
    if not any(x.shape.element_type == "f32" for each in readers for x in each.operands):
        return
    unshare_loops(builder := Builder(module))
    computations = sequenced_computations(module)
    flow = _ArrayUses(computations, target)
    narrow = flow.sources_of(flow.read_narrow) - flow.sources_of(flow.read_wide)
    for computation in computations:
        _Rewriter(builder, flow.moves, narrow).apply(computation)
    module.restore_order()


class _ArrayUses:
    """Which f32 arrays are copied into which, and how each is read in the end."""

    def __init__(self, computations: list[Computation], target: Target) -> None:
        self.read_narrow: list[_ArrayAt] = []
        self.read_wide: list[_ArrayAt] = []
        self.moves: set[Instruction] = set()
        """The instructions whose type follows that of their operands."""
        self._sources: dict[_ArrayAt, list[_ArrayAt]] = defaultdict(list)
        loops = [loop for holder in computations for loop in holder.having("while")]
        in_loops = {callee for loop in loops for callee in loop.called}
        for loop in loops:
            self._add_loop(loop)
        for computation in computations:
            if computation not in in_loops:
                self.read_wide += _arrays(computation.root)
            # Narrowing a slice would copy the whole stack before the loop, which may not fit.
            keeps_stacks = computation in in_loops and not target.hoists_converts
            for each in computation.instructions:
                if each in self.moves:
                    continue
                if _only_moves(each, target) and not (keeps_stacks and _slices_loop_state(each)):
                    self._add_move(each)
                    continue
                reads = self.read_narrow if _reads_bf16(each) else self.read_wide
                reads += [array for operand in each.operands for array in _arrays(operand)]
                if each.shape.is_tuple or each.opcode == "parameter":
                    self.read_wide += _arrays(each)

    def sources_of(self, arrays: list[_ArrayAt]) -> set[_ArrayAt]:
        """Return these arrays, and all from which their elements come."""
        found, pending = set(arrays), list(arrays)
        for array in pending:
            new = set(self._sources.get(array, ())) - found
            found |= new
            pending += new
        return found

    def _add_loop(self, loop: Instruction) -> None:
        parameters = [callee.parameters[0] for callee in loop.called]
        self.moves.update([loop, *parameters])
        if not loop.shape.is_tuple:  # there is no tuple before which to put a convert
            self.read_wide += _arrays(loop)
        for array in _arrays(loop):
            for instruction in (loop.operands[0], loop.callee("body").root, *parameters):
                self._tie(array, (instruction, array[1]))

    def _add_move(self, move: Instruction) -> None:
        self.moves.add(move)
        for array in _arrays(move):
            index = array[1]
            if move.opcode == "get-tuple-element":
                sources = [(move.operands[0], (attributes.integer(move, "index"), *index))]
            elif move.opcode == "tuple":
                sources = [(move.operands[index[0]], index[1:])]
            else:
                sources = [(operand, index) for operand in move.operands]
            for source in sources:
                if source[1]:  # a convert cannot reach into a tuple
                    self._tie(array, source)
                elif source[0].shape.element_type == "f32":
                    self._sources[array].append(source)

    def _tie(self, one: _ArrayAt, other: _ArrayAt) -> None:
        """Have the two keep the same type."""
        self._sources[one].append(other)
        self._sources[other].append(one)


class _Rewriter:
    """Gives one computation's narrow arrays their type, with converts where they begin."""

    def __init__(self, builder: Builder, moves: set[Instruction], narrow: set[_ArrayAt]) -> None:
        self._builder, self._moves, self._narrow = builder, moves, narrow
        self._shared: dict[Instruction, Instruction] = {}

    def apply(self, computation: Computation) -> None:
        redundant = {}
        for each in computation.instructions:
            is_move = each in self._moves
            if not is_move and not _reads_bf16(each):
                continue
            for number, operand in enumerate(each.operands):
                result = (each, (number,) if each.opcode == "tuple" else ())
                if (result if is_move else (operand, ())) in self._narrow:
                    each.operands[number] = self._as_bf16(operand, each)
            if is_move:
                self._retype(each)
            elif each.opcode == "convert" and each.operands[0].shape.element_type == "bf16":
                redundant[each] = each.operands[0]
        computation.restore_order()
        computation.replace(redundant)

    def _as_bf16(self, value: Instruction, user: Instruction) -> Instruction:
        if value.shape.element_type != "f32":
            return value
        if value in self._shared:
            return self._shared[value]
        self._builder.source = user
        if value.opcode == "constant":
            made = value.copy(self._builder.names.fresh(value.name), [])
            made.shape = replace(value.shape, element_type="bf16")
        else:
            made = self._builder.convert(value, "bf16")
        # Where the f32 array stays, it is narrowed for each use, unless loops hold the result.
        if (value, ()) in self._narrow or user.opcode == "tuple":
            self._shared[value] = made
        return made

    def _retype(self, move: Instruction) -> None:
        def retyped(shape: Shape, index: ShapeIndex) -> Shape:
            if shape.is_tuple:
                return tuple_of(retyped(x, (*index, n)) for n, x in enumerate(shape.elements))
            return replace(shape, element_type="bf16") if (move, index) in self._narrow else shape

        move.shape = retyped(move.shape, ())
        if move.opcode == "all-reduce" and (move, ()) in self._narrow:
            move.callees = self._builder.scalar_function("add", ["bf16", "bf16"])


def _arrays(instruction: Instruction) -> list[_ArrayAt]:
    leaves = instruction.shape.leaves.items()
    return [(instruction, index) for index, leaf in leaves if leaf.element_type == "f32"]


def _reads_bf16(instruction: Instruction) -> bool:
    """Say whether it is a matmul of one pass, or the program's own rounding of a gather."""
    if instruction.opcode == "convert":
        return (
            instruction.shape.element_type == "bf16"
            and instruction.operands[0].opcode == "all-gather"
        )
    if instruction.opcode not in MATMULS:
        return False
    asked = " ".join(
        instruction.attributes.get(key, "") for key in ("operand_precision", "algorithm")
    )
    return set(re.findall(r"\w+", asked.lower())) <= _ONE_PASS


def _only_moves(instruction: Instruction, target: Target) -> bool:
    if instruction.opcode in _TUPLING:
        return not any(operand.shape.memory_space for operand in instruction.operands)
    if instruction.shape.is_tuple or any(
        x.shape.memory_space for x in (instruction, *instruction.operands)
    ):
        return False
    if instruction.shape.element_type == "f32" and looks_like_gather(instruction):
        return isinstance(prove_gather(instruction, Scope(target.grid.one_slice)), DisguisedGather)
    return instruction.opcode in _MOVING


def _slices_loop_state(instruction: Instruction) -> bool:
    return (
        instruction.opcode == "dynamic-slice"
        and instruction.operands[0].opcode == "get-tuple-element"
    )
