"""Writes the instructions of one device's program: arithmetic, collectives and loops."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

import numpy as np

from hlosim.hlo.editing.builder import Builder
from hlosim.hlo.ir import Computation, Instruction, Module, post_order
from hlosim.hlo.ir.attributes import list_text
from hlosim.hlo.ir.marks import BESIDE_BODY, mark_beside, mark_expert_matmul
from hlosim.hlo.ir.shapes import ELEMENT_BITS, Layout, Shape, tuple_of
from hlosim.scenarios.models.transformer import Mesh

Values = list[Instruction]
LoopState = dict[str, Instruction]

FORWARD, BACKWARD, OPTIMISER = "jvp()", "transpose(jvp())", "optimizer"
RECOMPUTATION = f"{BACKWARD}/checkpoint/rematted_computation"
"""These are the phases of a training step, as an `op_name` from JAX has them."""
_UNNAMED = ("constant", "get-tuple-element", "tuple")


@lru_cache(maxsize=16)
def _shifted_pairs(devices: int, distance: int, wraps: bool) -> str:
    return list_text(
        (d, (d + distance) % devices)
        for d in range(devices)
        if wraps or 0 <= d + distance < devices
    )


def _packed(shape: Shape) -> Shape:
    """Put two 4-bit elements in a byte. Without a layout that says so, each takes a whole one."""
    if ELEMENT_BITS.get(shape.element_type) != 4:
        return shape
    return replace(shape, layout=Layout(shape.minor_to_major, "E(4)"))


class GraphBuilder(Builder):
    """A builder of one device's program. It adds only the instructions that a result needs."""

    def __init__(self, name: str, mesh: Mesh, uses_replicas: bool, is_eager: bool = False) -> None:
        nothing = Instruction("nothing", tuple_of([]), "tuple")
        count = {"replica_count" if uses_replicas else "num_partitions": str(mesh.devices)}
        super().__init__(Module(name, [], Computation("main", [], nothing), count))
        self.sizes, self._uses_replicas = mesh.sizes, uses_replicas
        self._is_eager = is_eager
        self.recomputation = RECOMPUTATION
        """The phase of what is written again for the backward pass."""
        self._reducers: dict[tuple[str, str], Computation] = {}
        self.quantised: dict[tuple[Instruction, str], tuple[Instruction, Instruction]] = {}
        """For an array and an fp8 type, the narrowed array and its scale."""
        self.expert_axis = ""
        """A dot with this batch axis stands for a grouped kernel."""
        self.phase, self.scopes = "", list[str]()
        """The phase and name scopes that go in the `op_name` of new instructions."""

    def make(
        self,
        opcode: str,
        shape: Shape,
        operands: Iterable[Instruction] = (),
        **attributes: str | int | Iterable[int],
    ) -> Instruction:
        made = super().make(opcode, _packed(shape), operands, **attributes)
        if opcode not in _UNNAMED:
            last = "dot_general" if opcode == "dot" else opcode.replace("-", "_")
            path = "/".join(filter(None, ("jit(step)", self.phase, *self.scopes, last)))
            made.attributes["metadata"] = f'{{op_name="{path}"}}'
        return made

    @contextmanager
    def during(self, phase: str) -> Iterator[None]:
        before, self.phase = self.phase, phase
        yield
        self.phase = before

    def op(
        self, opcode: str, *operands: Instruction, **attributes: str | int | Sequence[int]
    ) -> Instruction:
        made = super().op(opcode, *operands, **attributes)
        made.shape = _packed(made.shape)
        return made

    def parameter(self, name: str, shape: Shape, number: int) -> Instruction:
        return Instruction(self.names.fresh(name), _packed(shape), "parameter", payload=str(number))

    def computation(self, name: str, parameters: Values, root: Instruction) -> Computation:
        return Computation(self.names.fresh(name), post_order([*parameters, root]), root)

    def finish(self, parameters: Values, root: Instruction) -> Module:
        self.module.entry = self.computation("main_spmd", parameters, root)
        self.module.computations = [self.module.entry]
        self.module.restore_order()
        return self.module

    def number(self, value: float, like: Instruction) -> Instruction:
        return self.fill(np.asarray(value), like.shape)

    def zeros(self, like: Instruction, element_type: str | None = None) -> Instruction:
        return self.fill(0, Shape(element_type or like.shape.element_type, like.shape.dims))

    def allocate(self, shape: Shape) -> Instruction:
        """Give memory with nothing in it yet. Only a JAX program pays to fill it."""
        return (
            self.custom_call("AllocateBuffer", shape, []) if self._is_eager else self.fill(0, shape)
        )

    def added(self, total: Instruction, more: Instruction) -> Instruction:
        """Add to a running sum, which may be of a wider type."""
        return self.op("add", total, self.convert(more, total.shape.element_type))

    def reducer(self, opcode: str, element_type: str) -> dict[str, tuple[Computation, ...]]:
        if (opcode, element_type) not in self._reducers:
            pair = [self.parameter(name, Shape(element_type), n) for n, name in enumerate("ab")]
            self._reducers[opcode, element_type] = self.computation(
                opcode, pair, self.op(opcode, *pair)
            )
        return {"to_apply": (self._reducers[opcode, element_type],)}

    def reduce(self, x: Instruction, axes: Sequence[int], opcode: str = "add") -> Instruction:
        if not axes:
            return x
        kind, kept = (
            x.shape.element_type,
            [size for d, size in enumerate(x.shape.dims) if d not in axes],
        )
        initial = self.constant(np.asarray(0 if opcode == "add" else -np.inf), kind)
        made = self.make("reduce", x.shape.with_dims(kept), [x, initial], dimensions=axes)
        made.callees = self.reducer(opcode, kind)
        return made

    def einsum(
        self,
        x: Instruction,
        left: str,
        y: Instruction,
        right: str,
        result: str,
        element_type: str | None = None,
    ) -> Instruction:
        def natural(a: str, b: str) -> str:
            free = [each for each in a + b if (each in a) != (each in b)]
            return "".join([*(each for each in result if each in a and each in b), *free])

        if natural(right, left) == result:
            x, left, y, right = y, right, x, left
        batch = [each for each in result if each in left and each in right]
        summed = [each for each in left if each in right and each not in result]
        dims = {
            f"{side}_{role}_dims": [axes.index(each) for each in chosen]
            for side, axes in (("lhs", left), ("rhs", right))
            for role, chosen in (("batch", batch), ("contracting", summed))
            if chosen
        }
        product = self.op("dot", x, y, **dims)
        if self.expert_axis in batch:
            mark_expert_matmul(product)
        if element_type:
            product.shape = Shape(element_type, product.shape.dims)
        return self.transpose(product, [natural(left, right).index(a) for a in result])

    def row(self, stack: Instruction, index: Instruction) -> Instruction:
        dims = stack.shape.dims[1:]
        starts = [index, *[self.constant(0, "s32")] * len(dims)]
        return self.reshape(
            self.op("dynamic-slice", stack, *starts, dynamic_slice_sizes=(1, *dims)), dims
        )

    def with_row(self, stack: Instruction, index: Instruction, row: Instruction) -> Instruction:
        starts = [index, *[self.constant(0, "s32")] * row.shape.rank]
        return self.op(
            "dynamic-update-slice", stack, self.reshape(row, (1, *row.shape.dims)), *starts
        )

    def custom_call(
        self, target: str, shape: Shape, operands: Values, **attributes: str
    ) -> Instruction:
        return self.make(
            "custom-call", shape, operands, custom_call_target=f'"{target}"', **attributes
        )

    def loop(
        self,
        name: str,
        count: int,
        state: Values,
        body: Callable[[Instruction, Values], tuple[Values, Values]],
        reverse: bool = False,
    ) -> tuple[Values, Values]:
        """Write a while loop like `jax.lax.scan`, and give its last state and stacked outputs.

        `body` maps the index and state to the next state and the outputs. It may use no outside
        instruction except through the state.
        """
        whole = self.parameter("state", tuple_of([Shape("s32"), *(x.shape for x in state)]), 0)
        turn, *inside = self.elements(whole)
        index = self.op("subtract", self.constant(count - 1, "s32"), turn) if reverse else turn
        following, rows = body(index, inside)
        empty = [self.allocate(row.shape.with_dims((count, *row.shape.dims))) for row in rows]
        whole.shape = tuple_of([*whole.shape.elements, *(each.shape for each in empty)])
        stacks = [
            self.with_row(s, index, row)
            for s, row in zip(self.elements(whole)[1 + len(state) :], rows, strict=True)
        ]
        root = self.tuple_of([self.op("add", turn, self.constant(1, "s32")), *following, *stacks])
        tested = self.parameter("state", whole.shape, 0)
        goes_on = self.op(
            "compare", self.element(tested, 0), self.constant(count, "s32"), direction="LT"
        )

        made = self.make(
            "while", whole.shape, [self.tuple_of([self.constant(0, "s32"), *state, *empty])]
        )
        made.name = self.names.fresh(name)
        made.callees = {
            "condition": (self.computation(f"{name}_test", [tested], goes_on),),
            "body": (self.computation(f"{name}_body", [whole], root),),
        }
        results = self.elements(made)[1:]
        return results[: len(state)], results[len(state) :]

    def conditional(
        self, name: str, holds: Instruction, given: Values, *branches: Callable[[Values], Values]
    ) -> Values:
        """Write a choice between two branches. They may use nothing but what they are `given`."""
        whole, callees = self.tuple_of(given), {}
        for key, branch in zip(("true_computation", "false_computation"), branches, strict=True):
            inside = self.parameter("given", whole.shape, 0)
            root = self.tuple_of(branch(self.elements(inside)))
            callees[key] = (self.computation(f"{name}_branch", [inside], root),)
        made = self.make("conditional", root.shape, [holds, whole, whole])
        made.name = self.names.fresh(name)
        made.callees = {**callees}
        return self.elements(made)

    def place(self, axis: str) -> Instruction:
        """Compute this device's position along a mesh axis."""
        device = self.convert(
            self.op("replica-id" if self._uses_replicas else "partition-id"), "s32"
        )
        stride = math.prod(list(self.sizes.values())[list(self.sizes).index(axis) + 1 :])
        along = self.op("divide", device, self.constant(stride, "s32"))
        return self.op("remainder", along, self.constant(self.sizes[axis], "s32"))

    def collective(
        self,
        kind: str,
        x: Instruction,
        axes: Sequence[str],
        dimension: int | None = None,
        reducer: str = "add",
        beside: str | None = None,
    ) -> Instruction:
        """Write a collective among the devices that differ only along these mesh axes.

        `beside` is the work with which Megatron overlaps it.
        """
        size, names = math.prod(self.sizes[axis] for axis in axes), list(self.sizes)
        if size == 1:
            return x
        dims, devices = list(x.shape.dims), math.prod(self.sizes.values())
        order = sorted(range(len(names)), key=lambda n: names[n] in axes)
        groups = f"[{devices // size},{size}]<={list(self.sizes.values())}T{tuple(order)}".replace(
            " ", ""
        )
        made = self._between_devices(self.make(kind, x.shape, [x], replica_groups=groups), beside)
        if dimension is not None:
            made.attributes["dimensions"] = list_text([dimension])
            dims[dimension] = {
                "all-gather": dims[dimension] * size,
                "reduce-scatter": dims[dimension] // size,
            }.get(kind, dims[dimension])
            made.shape = replace(x.shape, dims=tuple(dims))
        if "reduce" in kind:
            made.callees = self.reducer(reducer, x.shape.element_type)
        return made

    def shift(self, x: Instruction, step: int, wraps: bool = False) -> Instruction:
        """Send a value to the next pipeline stage, or with a step of -1 to the one before.

        If it `wraps`, the first stage follows the last.
        """
        devices = math.prod(self.sizes.values())
        pairs = _shifted_pairs(devices, step * devices // self.sizes["pp"], wraps)
        return self._between_devices(
            self.make("collective-permute", x.shape, [x], source_target_pairs=pairs), BESIDE_BODY
        )

    def pass_round(self, x: Instruction, axis: str) -> Instruction:
        """Send a value to the next device along a mesh axis, and from the last to the first."""
        devices = np.arange(math.prod(self.sizes.values())).reshape(*self.sizes.values())
        targets = np.roll(devices, -1, list(self.sizes).index(axis))
        pairs = list(enumerate(targets.ravel().tolist()))
        return self._between_devices(
            self.make("collective-permute", x.shape, [x], source_target_pairs=list_text(pairs)),
            BESIDE_BODY,
        )

    def sum_among_nearest(self, x: Instruction, count: int) -> Instruction:
        """Write an all-reduce within each run of `count` consecutive devices."""
        devices = math.prod(self.sizes.values())
        groups = f"[{devices // count},{count}]<=[{devices}]"
        made = self._between_devices(self.make("all-reduce", x.shape, [x], replica_groups=groups))
        made.callees = self.reducer("add", x.shape.element_type)
        return made

    def _between_devices(self, collective: Instruction, beside: str | None = None) -> Instruction:
        if beside and self._is_eager:
            mark_beside(collective, beside)
        if not self._uses_replicas:
            collective.attributes["channel_id"] = str(next(self.channel_ids))
            if collective.opcode not in ("all-to-all", "collective-permute"):
                collective.attributes["use_global_device_ids"] = "true"
        return collective
