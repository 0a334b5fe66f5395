"""What every part of a transformer uses, on one device.

In axes, b is the batch, s and t the sequence, and d the model.
"""

from dataclasses import dataclass

from hlosim.hlo.ir import Instruction
from hlosim.hlo.ir.marks import BESIDE_BODY, BESIDE_MATMULS
from hlosim.hlo.ir.shapes import ELEMENT_BITS
from hlosim.scenarios.models.storage import SCALES, ZEROS
from hlosim.scenarios.models.transformer import Transformer
from hlosim.scenarios.workloads.transformer.fp8 import (
    FORWARD_TYPE,
    GRADIENT_TYPE,
    cast,
    fp8_einsum,
    gradient_as,
    is_stored_as,
)
from hlosim.scenarios.workloads.transformer.repetition import Tensors
from hlosim.scenarios.workloads.transformer.slices import sliced
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor


@dataclass(frozen=True)
class ModelPart:
    """A piece of the model, which writes its instructions on a tape."""

    spec: Transformer
    tape: Tape

    def weights(self, shards: Tensors) -> Tensors:
        """Make a layer's weights ready for use, with their scales and zero points applied."""
        ready = {
            name: self.weight(shard, in_fp8=is_cast_early(self.spec, name, shard))
            for name, shard in shards.items()
        }
        for name, shard in shards.items():
            if self.spec.compute_dtype == shard.dtype == FORWARD_TYPE:
                continue  # the library applies the scales as it multiplies
            for ending, opcode in ((ZEROS, "subtract"), (SCALES, "multiply")):
                if groups := ready.get(name + ending):
                    ready[name] = self._by_group(opcode, ready[name], groups)
        return {name: ready[name] for name in ready if not name.endswith((SCALES, ZEROS))}

    def _by_group(self, opcode: str, weight: Tensor, groups: Tensor) -> Tensor:
        graph, shape = self.tape.graph, weight.value.shape
        size = shape.element_count // groups.value.shape.element_count
        grouped = groups.value.shape.with_dims((*groups.value.shape.dims, size))
        spread = graph.make(
            "broadcast", grouped, [groups.value], dimensions=range(grouped.rank - 1)
        )
        return Tensor(
            graph.op(opcode, weight.value, graph.reshape(spread, shape.dims)), weight.axes
        )

    def weight(self, shard: Tensor, is_outer: bool = False, in_fp8: bool = False) -> Tensor:
        """Cast and all-gather a weight. The backward pass reduce-scatters its gradient."""
        spec, tape = self.spec, self.tape
        if not self.sums_later(spec):
            replicas = spec.replica_axes(shard.axes, is_outer)
            shard = tape.communicate(shard, None, "all-reduce", replicas)
        if in_fp8 and shard.dtype != FORWARD_TYPE:
            shard = cast(tape, tape.convert(shard, spec.activation_dtype), FORWARD_TYPE)
        if len(shard.axes) > 1 and spec.weight_shards > 1:
            is_narrow = ELEMENT_BITS[shard.dtype] <= 8
            shard = shard if is_narrow else tape.convert(shard, spec.activation_dtype)
            whole = tape.communicate(
                shard, "all-gather", "reduce-scatter", spec.weight_axes, "d", BESIDE_BODY
            )
            if spec.gathers == "dus":
                whole.value = self._gathered_by_dus(shard, whole.value)
            shard = whole
        if "e" in shard.axes and spec.experts_in_use < shard.sizes["e"]:
            # Which of them are in use makes no difference to the cost.
            shard = Tensor(sliced(tape.graph, shard.value, 0, spec.experts_in_use, 0), shard.axes)
        if in_fp8:
            return cast(tape, shard, spec.activation_dtype)
        return tape.convert(shard, spec.activation_dtype)

    @staticmethod
    def sums_later(spec: Transformer) -> bool:
        """Say whether replicas all-reduce gradients once, at the end of the step."""
        has_microbatches = spec.grid.pp > 1 or (spec.accumulation or 1) > 1
        return has_microbatches or spec.shard_optimizer or spec.is_megatron

    def _gathered_by_dus(self, shard: Tensor, whole: Instruction) -> Instruction:
        graph = self.tape.graph
        offset, step = graph.constant(0, "s32"), shard.sizes["d"]
        for axis in reversed(self.spec.weight_axes):
            along = graph.op("multiply", graph.place(axis), graph.constant(step, "s32"))
            offset, step = graph.op("add", offset, along), step * graph.sizes[axis]
        starts = [offset if axis == "d" else graph.constant(0, "s32") for axis in shard.axes]
        placed = graph.op("dynamic-update-slice", graph.number(0, whole), shard.value, *starts)
        return graph.collective("all-reduce", placed, self.spec.weight_axes)

    def project(self, x: Tensor, weight: Tensor, axes: str) -> Tensor:
        """Multiply by one of a layer's matrices, in `compute_dtype`."""
        is_left_out = self.spec.quantization and not is_stored_as(weight.value, FORWARD_TYPE)
        if self.spec.compute_dtype == FORWARD_TYPE and not is_left_out:
            return fp8_einsum(self.tape, x, weight, axes, self.spec.fp8_scaling == "current")
        return self.tape.einsum(x, weight, axes)

    def matmul_input(self, x: Tensor, is_only_projected: bool = True) -> Tensor:
        """Save what Megatron's matmuls read, in the type in which they read it."""
        spec, tape = self.spec, self.tape
        in_fp8 = spec.is_megatron and spec.has_known_scales and is_only_projected
        narrow = cast(tape, x, FORWARD_TYPE if in_fp8 else x.dtype)
        if spec.recomputes_nothing:
            narrow.value = tape.save(narrow.value)
        return cast(tape, narrow, x.dtype)

    def fan_out(self, x: Tensor, is_outer: bool = False) -> Tensor:
        """Give every device along `tp` all the tokens, for a matmul that is split over them."""
        tape, dtype = self.tape, x.dtype
        if not self.spec.sequence_parallel:
            return tape.communicate(x, None, "all-reduce", ["tp"])
        if is_stored_as(x.value, FORWARD_TYPE):
            x = tape.record(x.value.operands[0], x.axes, (x, lambda g: g))
        beside = _overlap(x, is_outer)
        whole = tape.communicate(x, "all-gather", "reduce-scatter", ["tp"], _tokens(x), beside)
        return cast(tape, whole, dtype)

    def fan_in(self, x: Tensor, is_outer: bool = False) -> Tensor:
        """Add up the partial results of the devices along `tp`."""
        spec, tape, beside = self.spec, self.tape, _overlap(x, is_outer)
        if not spec.sequence_parallel:
            return tape.communicate(x, "all-reduce", None, ["tp"])
        in_fp8 = spec.is_megatron and spec.has_known_scales and beside
        x = gradient_as(tape, x, x.dtype)  # it is gathered in the type in which matmuls read it
        part = tape.communicate(x, "reduce-scatter", "all-gather", ["tp"], _tokens(x), beside)
        return gradient_as(tape, part, GRADIENT_TYPE if in_fp8 else x.dtype)

    def norm(self, x: Tensor, scale: Tensor) -> Tensor:
        tape = self.tape
        wide = tape.convert(x, "f32")
        mean = tape.scale(tape.total(tape.multiply(wide, wide), "d"), 1 / x.sizes["d"])
        unit = tape.multiply(wide, tape.unary("rsqrt", tape.add(mean, tape.scalar(1e-6, "f32"))))
        return tape.multiply(tape.convert(unit, x.dtype), scale)

    def log_softmax(self, x: Tensor, axis: str, across: list[str]) -> Tensor:
        tape, graph = self.tape, self.tape.graph
        top = graph.reduce(x.value, [x.axes.index(axis)], "maximum")
        top = graph.op("negate", graph.collective("all-reduce", top, across, reducer="maximum"))
        shifted = tape.add(x, Tensor(top, x.axes.replace(axis, "")))
        total = tape.total(tape.unary("exponential", shifted), axis)
        total = tape.communicate(total, "all-reduce", "all-reduce", across)
        return tape.add(shifted, tape.scale(tape.unary("log", total), -1))


def is_cast_early(spec: Transformer, name: str, weight: Tensor) -> bool:
    """Say whether training casts a layer's weight to fp8 before it is gathered.

    That needs a scale which all shards know beforehand. Timed JAX jobs gain too little from fp8
    for their experts to be gathered in it.
    """
    is_projection = len(weight.axes.lstrip("L")) > 1 and not name.endswith("router")
    return spec.has_known_scales and is_projection and (spec.is_megatron or "e" not in weight.axes)


def _overlap(x: Tensor, is_outer: bool) -> str | None:
    """Megatron overlaps `tp` transfers with a layer's matmuls, but not those of experts."""
    return BESIDE_MATMULS if "s" in x.axes and not is_outer else None


def _tokens(x: Tensor) -> str:
    """Name the axis that has the tokens: the sequence, or the slots of an expert's buffer."""
    return "s" if "s" in x.axes else "c"
