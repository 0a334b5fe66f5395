"""Mixture-of-experts routing: top-k selection, dispatch of tokens and combining of results."""

from dataclasses import dataclass

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.shapes import Shape
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor


@dataclass(frozen=True)
class Routing:
    """A buffer with one place for each visit, sorted by expert. A visit is a (token, expert) pair.

    In axes, t is a token, j one of its visits, r an expert and c a place. The buffer is a
    permutation of the visits, so gradients are gathered by the inverse permutation and need no
    scatter.
    """

    tape: Tape
    gates: Tensor
    """The router's weight for each visit."""
    visits: Instruction
    """The visit in each place."""
    places: Tensor
    """The place of each visit."""

    def dispatch(self, tokens: Tensor, length: int) -> Tensor:
        """Fill a queue of this length. Places beyond the last visit hold zeros."""
        graph, copies = self.tape.graph, self.places.sizes["j"]
        sources = Tensor(graph.op("divide", self.visits, graph.number(copies, self.visits)), "c")
        return self.tape.record(
            self._resized(self._rows(tokens.value, sources), length),
            "cd",
            (tokens, lambda g: graph.reduce(self._rows(g, self.places), [1])),
        )

    def queued_gates(self, dtype: str, length: int) -> Tensor:
        """Fill a queue of this length with each visit's gate, as a row of one element."""
        tape, graph = self.tape, self.tape.graph
        gates = tape.convert(self.gates, dtype)
        column = graph.reshape(gates.value, (*self.visits.shape.dims, 1))
        return tape.record(
            self._resized(self._rows(column, Tensor(self.visits, "c")), length),
            "cd",
            (gates, lambda g: graph.reshape(self._rows(g, self.places), gates.value.shape.dims)),
        )

    def results(self, queue: Tensor) -> Tensor:
        """Give each token the outputs of its experts."""
        tape, (length, width) = self.tape, queue.value.shape.dims

        def to_queue(gradient: Instruction) -> Instruction:
            flat = tape.graph.reshape(gradient, (*self.visits.shape.dims, width))
            return self._resized(self._rows(flat, Tensor(self.visits, "c")), length)

        rows = queue.value
        if length > self.visits.shape.element_count:
            # Fused with the lookup, the experts' matmul would seem to skip the spare places.
            rows = tape.graph.op("opt-barrier", rows)
        return tape.record(self._rows(rows, self.places), "tjd", (queue, to_queue))

    def _rows(self, table: Instruction, numbers: Tensor) -> Instruction:
        return self.tape.constants().take(Tensor(table, "xd"), numbers).value

    def _resized(self, queue: Instruction, length: int) -> Instruction:
        graph, spare = self.tape.graph, length - queue.shape.dims[0]
        zero = graph.constant(0, queue.shape.element_type)
        return graph.op("pad", queue, zero, padding=f"0_{spare}x0_0") if spare else queue


def route(tape: Tape, chances: Tensor, copies: int) -> Routing:
    """Route each token to the experts with the highest router probabilities."""
    graph, (tokens, experts) = tape.graph, chances.value.shape.dims
    best, choices = graph.elements(graph.op("topk", chances.value, k=copies, largest="true"))

    def to_chances(gradient: Instruction) -> Instruction:
        rows = tape.iota("t", Tensor(choices, "tj"))
        cells = graph.op("add", graph.op("multiply", rows, graph.number(experts, rows)), choices)
        made = graph.op(
            "scatter",
            graph.fill(0, gradient.shape.with_dims([tokens * experts])),
            cells,
            gradient,
            update_window_dims=[],
            inserted_window_dims=[0],
            scatter_dims_to_operand_dims=[0],
            index_vector_dim=2,
            unique_indices="true",  # a token chooses no expert twice
        )
        made.callees = graph.reducer("add", chances.dtype)
        return graph.reshape(made, (tokens, experts))

    visits = _argsort(tape, graph.reshape(choices, [tokens * copies]))
    places = Tensor(graph.reshape(_argsort(tape, visits), (tokens, copies)), "tj")
    return Routing(tape, tape.record(best, "tj", (chances, to_chances)), visits, places)


def _argsort(tape: Tape, keys: Instruction) -> Instruction:
    graph = tape.graph
    numbers = graph.make("iota", keys.shape, iota_dimension=0)
    made = graph.op("sort", keys, numbers, dimensions=[0], is_stable="true")
    sides = [graph.parameter("side", Shape("s32"), number) for number in range(4)]
    less = graph.computation("less", sides, graph.op("compare", *sides[:2], direction="LT"))
    made.callees = {"to_apply": (less,)}
    return graph.element(made, 1)
