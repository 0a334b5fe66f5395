"""Layers spread over pipeline stages."""

from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.ir.marks import PIPELINE_TICK, mark_bubble
from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.units import bytes_text
from hlosim.scenarios.models.least_memory import saved_bytes
from hlosim.scenarios.models.stacks import LAYER
from hlosim.scenarios.models.transformer import Transformer
from hlosim.scenarios.workloads.transformer.layers import run_layers
from hlosim.scenarios.workloads.transformer.megatron import PipelineWork
from hlosim.scenarios.workloads.transformer.repetition import Scan, Tensors
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor

_IN_STEP = Assumption(
    "bubble",
    "Stages compute on filler during the pipeline's bubble, so `bubble_seconds` is a part of "
    "compute, and FLOPs include it.",
    "All stages hold the vocabulary and share its work.",
)
_OUT_OF_STEP = Assumption(
    "bubble",
    "Every device is shown running the pipeline's critical path, so `bubble_seconds` is a part of "
    "compute, and FLOPs include it.",
    "That path is the last stage's head, the fullest stage's layers and the bubble. The memory is "
    "that of the fullest stage.",
)


def describe_pipeline(spec: Transformer, module: Module) -> None:
    """Record the size of the bubble, and say what the schedule assumes."""
    stages, laps, count = spec.grid.pp, spec.pipeline_laps, spec.pipeline_microbatches
    if stages == 1:
        return
    if spec.is_megatron:
        path = PipelineWork.of(spec)
        mark_bubble(module, path.bubble_ticks, path.ticks)
        module.notes.append(_OUT_OF_STEP)
    else:
        mark_bubble(module, stages - 1, count * laps + stages - 1)
        module.notes.append(_IN_STEP)
        if spec.pipeline != "gpipe" and laps == 1:
            module.notes.append(_held_in_step(spec))
    if spec.pipeline != "interleaved" and (spec.virtual_stages or 1) > 1:
        module.notes.append("`virtual_stages` has no effect without `pipeline: interleaved`.")


def _held_in_step(spec: Transformer) -> str:
    stages, slots = spec.grid.pp, spec.pipeline_slots
    excess = saved_bytes(spec) // slots * (slots - stages)
    saving = f", which is at least {bytes_text(excess)} less on a device" if excess else ""
    return (
        f"Stages run 1F1B in step, so each holds {slots} microbatches of activations. With "
        f"`framework: megatron` they hold at most {stages}{saving}."
    )


def run_gpipe(spec: Transformer, tape: Tape, x: Tensor, weights: Tensors) -> Tensor:
    """Run GPipe, in which at each tick every stage works on a microbatch and hands it on.

    The embedding and the loss are split by batch over the stages, so that none holds all the
    logits.
    """
    graph, stages, count = tape.graph, spec.grid.pp, spec.pipeline_microbatches
    whole = tape.communicate(x, "all-gather", "reduce-scatter", ["pp"], "b")
    rows, *rest = whole.value.shape.dims

    def is_stage(number: int) -> Instruction:
        return graph.op("compare", graph.place("pp"), graph.constant(number, "s32"), direction="EQ")

    def padded(value: Instruction, before: int, after: int) -> Instruction:
        zero = graph.constant(0, value.shape.element_type)
        return graph.op("pad", value, zero, padding=f"{before}_{after}" + "x0_0" * 3)

    def extended(x: Tensor, before: int, after: int) -> Tensor:
        return tape.record(
            padded(x.value, before, after), x.axes, (x, lambda g: padded(g, -before, -after))
        )

    def tick(
        inner: Tape, _: Instruction, carried: Tensor, given: Tensors
    ) -> tuple[Tensor, list[Tensor]]:
        x = inner.add(carried, inner.mask(given["input"], is_stage(0)))
        y, _cache = run_layers(spec, inner, x, given)
        sent = inner.record(graph.shift(y.value, 1), y.axes, (y, lambda g: graph.shift(g, -1)))
        return sent, [inner.mask(y, is_stage(stages - 1))]

    inputs = extended(tape.reshape(whole, "Tbsd", (count, rows // count, *rest)), 0, stages - 1)
    layers = {name: tensor for name, tensor in weights.items() if name.startswith(LAYER)}
    nothing = Tensor(graph.fill(0, x.value.shape.with_dims(inputs.value.shape.dims[1:])), x.axes)
    with tape.scope(PIPELINE_TICK):
        ticks = Scan(
            "ticks", count + stages - 1, tick, {"input": inputs}, layers, spec.optimizer_dtype
        )
        _, (outputs,) = ticks.run(tape, nothing)
    outputs = tape.reshape(extended(outputs, 1 - stages, 0), x.axes, (rows, *rest))
    return tape.communicate(outputs, "reduce-scatter", "all-gather", ["pp"], "b")
