"""What the GPU compiler makes of a running sum, product, maximum or minimum.

JAX writes one as a `reduce-window` as long as its axis or, from 0.12, as a `scan`. A scan along
rows is one Triton kernel. Any other becomes a tree: it runs within blocks, then over the blocks'
totals, and adds the two.
"""

from collections.abc import Callable
from dataclasses import dataclass

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Computation, Instruction, attributes
from hlosim.hlo.ops.collectives import reducer_opcode
from hlosim.hlo.ops.opcodes import BINARY, ELEMENTWISE
from hlosim.hlo.passes.dce import remove_dead_instructions
from hlosim.schedules.gpu.merged_kernels import merged_body

_BLOCK = 16
_LONGEST_TRITON_ROW = 2**20


@dataclass(frozen=True)
class Running:
    builder: Builder
    opcode: str
    identity: Instruction
    is_reversed: bool = False

    def over(self, x: Instruction, axis: int) -> Instruction:
        builder, dims = self.builder, x.shape.dims
        if dims[axis] <= _BLOCK:
            return self._window(x, axis)
        count = -(-dims[axis] // _BLOCK)
        padded = self._padded(x, axis, 0, count * _BLOCK - dims[axis])
        blocks = builder.reshape(padded, (*dims[:axis], count, _BLOCK, *dims[axis + 1 :]))
        # Each of the two readers of the blocks' results works them out for itself.
        last = 0 if self.is_reversed else _BLOCK - 1
        totals = builder.slice_along(self._window(blocks, axis + 1), axis + 1, last, last + 1)
        totals = self.over(builder.reshape(totals, (*dims[:axis], count, *dims[axis + 1 :])), axis)
        first = int(self.is_reversed)
        shifted = self._padded(totals, axis, 1 - first, first)
        carried = builder.make(
            "broadcast",
            blocks.shape,
            [builder.slice_along(shifted, axis, first, first + count)],
            dimensions=[d for d in range(blocks.shape.rank) if d != axis + 1],
        )
        whole = builder.op(self.opcode, self._window(blocks, axis + 1), carried)
        whole = builder.reshape(whole, padded.shape.dims)
        return whole if padded is x else builder.slice_along(whole, axis, 0, dims[axis])

    def _padded(self, x: Instruction, axis: int, low: int, high: int) -> Instruction:
        padding = _along(x, axis, f"{low}_{high}", "0_0")
        return self.builder.op("pad", x, self.identity, padding=padding) if low or high else x

    def _window(self, x: Instruction, axis: int) -> Instruction:
        length = x.shape.dims[axis]
        pad = f"0_{length - 1}" if self.is_reversed else f"{length - 1}_0"
        window = f"{{size={_along(x, axis, str(length), '1')} pad={_along(x, axis, pad, '0_0')}}}"
        made = self.builder.make("reduce-window", x.shape, [x, self.identity], window=window)
        made.callees = self.builder.scalar_function(self.opcode, [x.shape.element_type] * 2)
        return made


def _along(x: Instruction, axis: int, there: str, elsewhere: str) -> str:
    return "x".join(there if d == axis else elsewhere for d in range(x.shape.rank))


def running_window(builder: Builder, reduction: Instruction) -> Instruction | None:
    x, windows = reduction.operands[0], attributes.window(reduction)
    axes = [d for d, window in enumerate(windows) if window.size > 1]
    opcode = reducer_opcode(reduction.callee("to_apply"))
    if len(axes) != 1 or not opcode or not reduction.shape.has_dims_of(x.shape):
        return None
    window, length = windows[axes[0]], x.shape.dims[axes[0]]
    if length <= _BLOCK or window.size != length or window.pad_low not in (0, length - 1):
        return None
    return Running(builder, opcode, reduction.operands[1], not window.pad_low).over(x, axes[0])


def scan(builder: Builder, running: Instruction) -> Instruction | None:
    """Expand one of the form that JAX writes: one array, one operation and a constant start."""
    steps = [x for x in running.called[0].instructions if x.opcode not in ("parameter", "tuple")]
    if len(running.operands) != 2 or len(steps) != 1 or steps[0].opcode not in BINARY:
        return None
    (x, start), axis = running.operands, attributes.integers(running, "dimensions")[0]
    length, is_reversed = x.shape.dims[axis], attributes.flag(running, "is_reverse")
    identity = start.operands[0] if start.opcode == "broadcast" else start
    is_row = axis == x.shape.rank - 1 and length <= _LONGEST_TRITON_ROW
    if is_row or identity.shape.rank or not attributes.flag(running, "is_associative"):
        return None
    whole = Running(builder, steps[0].opcode, identity, is_reversed).over(x, axis)
    last = 0 if is_reversed else length - 1
    carry = builder.reshape(builder.slice_along(whole, axis, last, last + 1), start.shape.dims)
    return builder.tuple_of([whole, carry])


def fuse_scans(
    builder: Builder, computation: Computation, may_fuse: Callable[[Instruction], bool]
) -> None:
    """Let a scan's kernel do the elementwise work of its only reader. A kernel has one scan."""
    if not (scans := computation.having("scan")):
        return
    users, pinned = computation.users(), computation.control_ends()
    for running in scans:
        members = [running]
        while len(members) < 3 and len(users[members[-1]]) == 1:
            members += users[members[-1]]
        reader = members[-1]
        is_loop = reader.opcode in ELEMENTWISE or (
            reader.attributes.get("kind") == "kLoop" and not reader.called[0].having("reduce")
        )
        is_free = pinned.isdisjoint(members) and all(map(may_fuse, members))
        if len(members) == 3 and is_loop and is_free:
            members[:0] = [x for x in running.operands[1:] if x.opcode in ("broadcast", "fusion")]
            operands = list({x: None for m in members for x in m.operands if x not in members})
            body = merged_body(builder.names.fresh("fused_scan"), members, operands, builder.names)
            reader.inherited = (*reader.origins, *running.origins)
            reader.opcode, reader.operands, reader.callees = "fusion", operands, {"calls": (body,)}
            reader.attributes = {k: v for k, v in reader.attributes.items() if k == "metadata"}
            reader.attributes["kind"] = "kCustom"
    remove_dead_instructions(computation, set())
