"""The layers of a decode step, which read and extend a cache of keys and values."""

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.shapes import Shape
from hlosim.scenarios.models.attention import cached_heads, cached_tokens
from hlosim.scenarios.models.stacks import Block, Group
from hlosim.scenarios.workloads.transformer.graph import Values
from hlosim.scenarios.workloads.transformer.layers import Layer, of_block, of_layer
from hlosim.scenarios.workloads.transformer.parts import ModelPart
from hlosim.scenarios.workloads.transformer.repetition import Tensors
from hlosim.scenarios.workloads.transformer.tape import Tensor


class Decoder(ModelPart):
    def cache_shapes(self, group: Group) -> dict[str, Shape]:
        """Give the group's caches by name. A layer with a window holds only what it can see."""
        spec = self.spec
        rows = (
            len(group.places),
            spec.local_batch,
            cached_tokens(spec.sequence, group.kind.window),
        )
        return {
            name: Shape(spec.cached_dtype, (*rows, *heads))
            for name, heads in zip(
                ("keys", "values"), cached_heads(spec, spec.grid.tp), strict=True
            )
        }

    def run(self, block: Block, x: Tensor, weights: Tensors, held: Values) -> tuple[Tensor, Values]:
        """Apply a block's layers. `held` has each group's key and value caches, and is returned."""
        graph, own, is_scanned = self.tape.graph, of_block(weights, block), self.spec.loop == "scan"

        def step(index: Instruction, state: Values) -> tuple[Values, Values]:
            y, values, updated = Tensor(state[0], x.axes), state[1 + len(held) :], []
            rows = {
                name: Tensor(graph.row(value, index) if is_scanned else value, w.axes.lstrip("L"))
                for (name, w), value in zip(own.items(), values, strict=True)
            }
            for n, group in enumerate(block):
                y, caches = self._layer(group, index, y, rows, state[1 + 2 * n : 3 + 2 * n])
                updated += caches
            return [y.value, *updated, *values], []

        state = [x.value, *held, *(w.value for w in own.values())]
        if is_scanned:
            state = graph.loop("layers", len(block[0].places), state, step)[0]
        else:
            state = step(graph.constant(0, "s32"), state)[0]
        return Tensor(state[0], x.axes), state[1 : 1 + len(held)]

    def _layer(
        self, group: Group, index: Instruction, x: Tensor, rows: Tensors, held: Values
    ) -> tuple[Tensor, Values]:
        graph, updated = self.tape.graph, list[Instruction]()

        def extend(stack: Instruction, new: Tensor) -> Tensor:
            last = stack.shape.dims[2] - 1
            starts = [index, *(graph.constant(at, "s32") for at in (0, last, 0, 0))]
            stored = graph.convert(new.value, self.spec.cached_dtype)
            row = graph.reshape(stored, (1, *new.value.shape.dims))
            updated.append(graph.op("dynamic-update-slice", stack, row, *starts))
            return Tensor(graph.convert(graph.row(updated[-1], index), new.dtype), "bsnk")

        def cache(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
            return extend(held[0], keys), extend(held[1], values)

        layer = Layer(self.spec, self.tape)
        return layer.apply(x, of_layer(rows, group.prefix), group.kind.window, cache)[0], updated
