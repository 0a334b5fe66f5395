"""The two ends of the model: from tokens to vectors, and from vectors to logits and the loss."""

from hlosim.hlo.ir import Instruction
from hlosim.scenarios.workloads.transformer.parts import ModelPart
from hlosim.scenarios.workloads.transformer.repetition import Scan, Tensors
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor


class Vocabulary(ModelPart):
    def _own_ids(self, tokens: Tensor, rows: int) -> Tensor:
        """Turn token ids into rows of this device's part of the vocabulary."""
        graph = self.tape.graph
        first = graph.op("multiply", graph.place("tp"), graph.constant(-rows, "s32"))
        return self.tape.constants().add(tokens, Tensor(first, ""))

    def embed(self, tokens: Tensor, shard: Tensor) -> Tensor:
        with self.tape.scope("embedding"):
            return self._looked_up(tokens, shard)

    def _looked_up(self, tokens: Tensor, shard: Tensor) -> Tensor:
        tape, graph, table = self.tape, self.tape.graph, self.weight(shard, is_outer=True)
        ids = self._own_ids(tokens, table.sizes["v"])
        found = tape.take(table, ids)
        unsigned = graph.convert(tape.constants().spread(ids, found).value, "u32")
        is_own = graph.op(
            "compare", unsigned, graph.number(table.sizes["v"], unsigned), direction="LT"
        )
        return self.fan_in(tape.mask(found, is_own), is_outer=True)

    def _head(self, x: Tensor, weights: Tensors) -> tuple[Tensor, Tensor]:
        """Give the two operands of the matmul that makes the logits."""
        scale, head = (
            self.weight(w, is_outer=True)
            for w in (weights["final_norm"], weights.get("head") or weights["embedding"])
        )
        return self.norm(x, scale), head

    def logits(self, x: Tensor, weights: Tensors) -> Tensor:
        """Give the logits for inference, from tokens that every device along `tp` has."""
        with self.tape.scope("logits"):
            return self.tape.einsum(*self._head(x, weights), "bsv")

    def loss(self, x: Tensor, weights: Tensors, targets: Tensor) -> Tensor:
        """Compute this device's share of the mean cross-entropy, from the last layer's output."""
        loss = self._chunked_loss if self.spec.loss_chunks > 1 else self._cross_entropy
        with self.tape.scope("loss"):
            x, head = self._head(x, weights)
            return loss(self.fan_out(x, is_outer=True), head, targets)

    def _chunked_loss(self, x: Tensor, head: Tensor, targets: Tensor) -> Tensor:
        """Compute the loss in chunks of tokens, whose logits the backward pass recomputes."""
        tape, count = self.tape, self.spec.loss_chunks
        dims = (count, 1, targets.value.shape.element_count // count)
        chunks = {
            "x": tape.reshape(x, "Tbsd", (*dims, self.spec.d_model)),
            "targets": tape.constants().reshape(targets, "Tbs", dims),
        }

        def step(
            inner: Tape, _: Instruction, total: Tensor, own: Tensors
        ) -> tuple[Tensor, list[Tensor]]:
            ends = Vocabulary(self.spec, inner)
            return inner.add(total, ends._cross_entropy(own["x"], own["head"], own["targets"])), []

        scan = Scan("loss_chunks", count, step, chunks, {"head": head})
        return scan.run(tape, tape.scalar(0, "f32"))[0]

    def _cross_entropy(self, x: Tensor, head: Tensor, targets: Tensor) -> Tensor:
        tape = self.tape
        logits = tape.einsum(x, head, "bsv")
        chances = self.log_softmax(tape.convert(logits, "f32"), "v", ["tp"])
        ids = tape.constants().spread(self._own_ids(targets, logits.sizes["v"]), chances)
        is_target = tape.graph.op("compare", tape.iota("v", chances), ids.value, direction="EQ")
        return tape.scale(
            tape.total(tape.mask(chances, is_target), "bsv"), -1 / self.spec.tokens_per_step
        )
