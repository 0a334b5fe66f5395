"""The two ends of the model: from tokens to vectors, and from vectors to logits and the loss."""

from hlosim.scenarios.workloads.transformer.parts import Part
from hlosim.scenarios.workloads.transformer.repetition import Tensors
from hlosim.scenarios.workloads.transformer.tape import Tensor


class Vocabulary(Part):
    def _own_ids(self, tokens: Tensor, rows: int) -> Tensor:
        """Turn token ids into rows of this device's part of the vocabulary."""
        graph = self.tape.graph
        first = graph.op("multiply", graph.place("tp"), graph.constant(-rows, "s32"))
        return self.tape.constants().add(tokens, Tensor(first, ""))

    def embed(self, tokens: Tensor, shard: Tensor) -> Tensor:
        tape, graph, table = self.tape, self.tape.graph, self.weight(shard, is_outer=True)
        ids = self._own_ids(tokens, table.sizes["v"])
        found = tape.take(table, ids)
        unsigned = graph.convert(tape.constants().spread(ids, found).value, "u32")
        is_own = graph.op(
            "compare", unsigned, graph.number(table.sizes["v"], unsigned), direction="LT"
        )
        return self.fan_in(tape.mask(found, is_own))

    def logits(self, x: Tensor, weights: Tensors) -> Tensor:
        scale, head = (
            self.weight(w, is_outer=True)
            for w in (weights["final_norm"], weights.get("head", weights["embedding"]))
        )
        return self.tape.einsum(self.fan_out(self.norm(x, scale)), head, "bsv")

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Compute this device's share of the mean cross-entropy."""
        tape = self.tape
        chances = self.log_softmax(tape.convert(logits, "f32"), "v", ["tp"])
        ids = tape.constants().spread(self._own_ids(targets, logits.sizes["v"]), chances)
        is_target = tape.graph.op("compare", tape.iota("v", chances), ids.value, direction="EQ")
        return tape.scale(
            tape.total(tape.mask(chances, is_target), "bsv"), -1 / self.spec.tokens_per_step
        )
