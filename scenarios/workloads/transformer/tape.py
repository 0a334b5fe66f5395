"""Arrays with named dimensions, and reverse-mode differentiation of what is done to them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.shapes import Shape
from hlosim.scenarios.models.transformer import Remat
from hlosim.scenarios.workloads.transformer.graph import BACKWARD, GraphBuilder

GradientRule = Callable[[Instruction], Instruction]
"""Maps the gradient of a result to the gradient of one operand (a vector-Jacobian product)."""


@dataclass(eq=False)
class Tensor:
    value: Instruction
    axes: str
    gradient: Instruction | None = None

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.value.shape.dims, strict=True))

    @property
    def dtype(self) -> str:
        return self.value.shape.element_type


@dataclass
class Tape:
    """Records a forward pass, so that `backward` can emit its gradients.

    `saved` collects the values kept for the backward pass. A tape that rematerialises is given an
    earlier tape's values as `recalled`, and reads them in the same order.
    """

    graph: GraphBuilder
    policy: Remat
    recalled: Iterator[Instruction] | None = None
    is_training: bool = True
    saved: list[Instruction] = field(default_factory=list)
    steps: list[Callable[[], None]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._outer_phase = self.graph.phase
        if self.recalled:  # everything emitted from here until `backward` is recomputation
            self.graph.phase = self.graph.recomputation

    def backward(self) -> None:
        self.graph.phase = BACKWARD
        for step in reversed(self.steps):
            step()
        self.graph.phase = self._outer_phase

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Put a name in the `op_name` of what is written, and of its gradients."""
        scopes = self.graph.scopes

        def enter() -> None:
            scopes.append(name)

        def leave() -> None:
            scopes.pop()

        enter()
        self.steps.append(leave)
        yield
        self.steps.append(enter)
        leave()

    def send(self, tensor: Tensor, gradient: Instruction) -> None:
        tensor.gradient = (
            self.graph.added(tensor.gradient, gradient) if tensor.gradient else gradient
        )

    def gradient_of(self, tensor: Tensor) -> Instruction:
        return tensor.gradient or self.graph.number(0, tensor.value)

    def record(self, value: Instruction, axes: str, *rules: tuple[Tensor, GradientRule]) -> Tensor:
        result = Tensor(value, axes)

        def step() -> None:
            for operand, rule in rules if result.gradient else ():
                self.send(operand, rule(self.gradient_of(result)))

        self.steps.append(step)
        return result

    def save(self, value: Instruction) -> Instruction:
        if self.recalled:
            return next(self.recalled)
        self.saved.append(value)
        return value

    def keep(self, name: str, tensor: Tensor) -> Tensor:
        """Save a tensor for the backward pass, if the policy keeps its name."""
        value, call = tensor.value, self.graph.custom_call
        if name in self.policy.offload:
            away = self.save(call("MoveToHost", value.shape, [value]))
            tensor.value = call("MoveToDevice", value.shape, [away]) if self.recalled else value
        elif name in self.policy.keep or name == "layer_input":
            tensor.value = self.save(value)
        return tensor

    def spread(self, x: Tensor, like: Tensor) -> Tensor:
        if x.axes == like.axes:
            return x
        kept, shape = [like.axes.index(a) for a in x.axes], Shape(x.dtype, like.value.shape.dims)
        added = [d for d, axis in enumerate(like.axes) if axis not in x.axes]
        value = self.graph.make("broadcast", shape, [x.value], dimensions=kept)
        return self.record(value, like.axes, (x, lambda g: self.graph.reduce(g, added)))

    def total(self, x: Tensor, axes: str) -> Tensor:
        left = "".join(axis for axis in x.axes if axis not in axes)
        value = self.graph.reduce(x.value, [x.axes.index(axis) for axis in axes])
        return self.record(
            value, left, (x, lambda g: self.constants().spread(Tensor(g, left), x).value)
        )

    def constants(self) -> "Tape":
        """Make a tape for work that no gradient flows through."""
        return Tape(self.graph, self.policy)

    def add(self, x: Tensor, y: Tensor) -> Tensor:
        y = self.spread(y, x)
        return self.record(
            self.graph.op("add", x.value, y.value), x.axes, (x, lambda g: g), (y, lambda g: g)
        )

    def multiply(self, x: Tensor, y: Tensor) -> Tensor:
        y, op = self.spread(y, x), self.graph.op
        rules = (x, lambda g: op("multiply", g, y.value)), (y, lambda g: op("multiply", g, x.value))
        return self.record(op("multiply", x.value, y.value), x.axes, *rules)

    def scalar(self, value: float, dtype: str) -> Tensor:
        return Tensor(self.graph.number(value, self.graph.constant(0, dtype)), "")

    def scale(self, x: Tensor, factor: float) -> Tensor:
        return self.multiply(x, self.scalar(factor, x.dtype))

    def unary(self, opcode: str, x: Tensor) -> Tensor:
        op, number = self.graph.op, self.graph.number

        def rule(gradient: Instruction) -> Instruction:
            y = result.value
            slope = {
                "exponential": y,
                "log": op("divide", number(1, y), x.value),
                "logistic": op("multiply", y, op("subtract", number(1, y), y)),
                "rsqrt": op("multiply", number(-0.5, y), op("divide", y, x.value)),
            }[opcode]
            return op("multiply", gradient, slope)

        result = self.record(op(opcode, x.value), x.axes, (x, rule))
        return result

    def convert(self, x: Tensor, dtype: str) -> Tensor:
        return self.record(
            self.graph.convert(x.value, dtype),
            x.axes,
            (x, lambda g: self.graph.convert(g, x.dtype)),
        )

    def reshape(self, x: Tensor, axes: str, dims: Sequence[int]) -> Tensor:
        return self.record(
            self.graph.reshape(x.value, dims),
            axes,
            (x, lambda g: self.graph.reshape(g, x.value.shape.dims)),
        )

    def rename(self, x: Tensor, axes: str) -> Tensor:
        return self.reshape(x, axes, x.value.shape.dims)

    def einsum(self, x: Tensor, y: Tensor, axes: str) -> Tensor:
        einsum = self.graph.einsum
        return self.record(
            einsum(x.value, x.axes, y.value, y.axes, axes),
            axes,
            (x, lambda g: einsum(g, axes, y.value, y.axes, x.axes)),
            (y, lambda g: einsum(x.value, x.axes, g, axes, y.axes)),
        )

    def take(self, table: Tensor, rows: Tensor) -> Tensor:
        """Look up rows of a matrix."""
        graph, rank = self.graph, len(rows.axes)

        def rule(gradient: Instruction) -> Instruction:
            operands = graph.number(0, table.value), rows.value, gradient
            dims = {
                "update_window_dims": [rank],
                "inserted_window_dims": [0],
                "scatter_dims_to_operand_dims": [0],
            }
            made = graph.op("scatter", *operands, index_vector_dim=rank, **dims)
            made.callees = graph.reducer("add", table.dtype)
            return made

        dims = {"offset_dims": [rank], "collapsed_slice_dims": [0], "start_index_map": [0]}
        sizes = [1, table.value.shape.dims[1]]
        value = graph.op(
            "gather", table.value, rows.value, index_vector_dim=rank, slice_sizes=sizes, **dims
        )
        return self.record(value, rows.axes + table.axes[1], (table, rule))

    def iota(self, axis: str, like: Tensor) -> Instruction:
        return self.graph.make(
            "iota", Shape("s32", like.value.shape.dims), iota_dimension=like.axes.index(axis)
        )

    def mask(self, x: Tensor, holds: Instruction, otherwise: float = 0) -> Tensor:
        graph = self.graph
        if not holds.shape.rank:
            holds = graph.make(
                "broadcast", Shape("pred", x.value.shape.dims), [holds], dimensions=[]
            )

        def chosen(value: Instruction, fill: float) -> Instruction:
            return graph.op("select", holds, value, graph.number(fill, value))

        return self.record(chosen(x.value, otherwise), x.axes, (x, lambda g: chosen(g, 0)))

    def communicate(
        self,
        x: Tensor,
        forward: str | None,
        backward: str | None,
        axes: Sequence[str],
        along: str | None = None,
        beside: str | None = None,
    ) -> Tensor:
        """Apply one collective (or none) in the forward pass, and another to the gradient."""
        dimension = x.axes.index(along) if along else None

        def run(kind: str | None, value: Instruction) -> Instruction:
            if not kind:
                return value
            return self.graph.collective(kind, value, axes, dimension, beside=beside)

        return self.record(run(forward, x.value), x.axes, (x, lambda g: run(backward, g)))
