"""A whole step: training, prefill or decode."""

from itertools import chain

from hlosim.hlo.ir import Instruction, Module
from hlosim.hlo.ir.marks import (
    mark_eager,
    mark_experts,
    mark_generated,
    mark_model_flops,
    mark_tokens_per_step,
)
from hlosim.hlo.ir.shapes import Shape
from hlosim.hlo.ops.groups import MAX_DEVICES
from hlosim.hlo.support.assumptions import Assumption
from hlosim.hlo.support.errors import SettingError
from hlosim.hlo.support.gc import collector_paused
from hlosim.scenarios.models.catalogue import MODELS
from hlosim.scenarios.models.stacks import LAYER
from hlosim.scenarios.models.storage import Stored, stored_in_layer, stored_outside_layers
from hlosim.scenarios.models.transformer import Transformer, mesh_text
from hlosim.scenarios.workloads.transformer.decoding import Decoder
from hlosim.scenarios.workloads.transformer.graph import (
    BACKWARD,
    FORWARD,
    OPTIMISER,
    GraphBuilder,
    Values,
)
from hlosim.scenarios.workloads.transformer.layers import (
    run_layers,
    run_leading_layers,
    stack_notes,
)
from hlosim.scenarios.workloads.transformer.megatron import Microbatches
from hlosim.scenarios.workloads.transformer.one_f_one_b import run_one_f_one_b
from hlosim.scenarios.workloads.transformer.optimiser import Update
from hlosim.scenarios.workloads.transformer.pipelines import describe_pipeline, run_gpipe
from hlosim.scenarios.workloads.transformer.slices import sliced
from hlosim.scenarios.workloads.transformer.tape import Tape, Tensor
from hlosim.scenarios.workloads.transformer.vocabulary import Vocabulary

MAX_UNROLLED_LAYERS = 1000


@collector_paused()
def generate(spec: Transformer) -> Module:
    spec.check_mesh()
    if spec.grid.devices > MAX_DEVICES or (
        spec.loop == "unrolled" and spec.layers > MAX_UNROLLED_LAYERS
    ):
        raise SettingError(
            f"the limits are {MAX_DEVICES:,} devices and {MAX_UNROLLED_LAYERS:,} unrolled layers."
        )
    program = _StepBuilder(spec)
    module = {"train": program.train, "prefill": program.prefill, "decode": program.decode}[
        spec.task
    ]()
    mark_generated(module)
    if spec.is_megatron:
        mark_eager(module)
    mark_model_flops(module, spec.model_flops)
    mark_tokens_per_step(module, spec.tokens_per_step)
    if spec.experts > 1:
        mark_experts(module)
    mesh = mesh_text(spec.grid.sizes)
    module.notes.append(
        Assumption(
            "generated",
            f"The program is generated: {spec.parameters / 1e9:.3g} billion parameters, on {mesh}.",
            "It has no biases or dropout.",
        )
    )
    if spec.trains_in_f32_by_default:
        module.notes.append(
            Assumption(
                "weights dtype",
                "Weights and Adam's state are taken to be f32.",
                override="`weights_dtype`",
            )
        )
    if spec.is_megatron and spec.task == "train" and not spec.gradients_dtype:
        module.notes.append(
            Assumption(
                "gradients dtype",
                f"Gradients are taken to be summed in {spec.summed_dtype}.",
                "Megatron-LM's default is f32. NeMo's and Bridge's benchmark recipes use bf16.",
                override="`gradients_dtype`",
            )
        )
    module.notes += stack_notes(spec)
    if spec.grid.cp > 1:
        module.notes.append(
            Assumption(
                "context balance",
                "Tokens are dealt out over `cp` so that attention is balanced.",
                "With one run of a sequence on each device, the last would have up to twice as "
                "much.",
            )
        )
    if spec.compute_dtype == "f8e4m3fn":
        module.notes.append(
            Assumption(
                "fp8",
                f"The layers' matrices are multiplied in fp8, with {spec.fp8_scaling} scaling.",
                "Attention, the router and the logits stay in bf16.",
                override="`fp8_scaling`",
            )
        )
    if spec.experts > 1:
        module.notes.append(_routing_note(spec))
    if spec.quantization:
        module.notes.append(_quantization_note(spec))
    describe_pipeline(spec, module)
    return module


def _routing_note(spec: Transformer) -> str:
    own = spec.experts // spec.grid.ep
    if spec.experts_in_use == own:
        return Assumption("routing", "Tokens are taken to spread evenly over the experts.")
    return Assumption(
        "routing",
        f"In each layer a device reads {spec.experts_in_use} of its {own} experts, as "
        "expected if tokens choose at random.",
        "Tokens that choose alike make the step faster.",
    )


def _quantization_note(spec: Transformer) -> str:
    types = " and ".join(dict.fromkeys(entry.dtype for entry in spec.quantization))
    return Assumption(
        "quantization",
        f"Quantised matrices are stored in {types} with their scales, and the other weights "
        f"in {spec.stored_dtype}.",
        f"They are multiplied in {spec.compute_dtype}, which is `compute_dtype`.",
        override="`weights_dtype` or `quantization`",
    )


class _StepBuilder:
    def __init__(self, spec: Transformer) -> None:
        self.spec, self.parameters = spec, list[Instruction]()
        name = f"{spec.model if spec.model in MODELS else 'transformer'}_{spec.task}"
        self.graph = GraphBuilder(name, spec.grid, spec.devices == "replicas", spec.is_megatron)
        if spec.recomputes_nothing:  # the little that is written again is a part of its kernels
            self.graph.recomputation = BACKWARD
        self.weights = {
            name: self._shard(name, each) for name, each in stored_outside_layers(spec).items()
        } | {
            f"{prefix}.{name}": self._shard(
                f"{prefix}.{name}", each, len(places) if spec.loop == "scan" else None
            )
            for prefix, kind, places in spec.stack.groups
            for name, each in stored_in_layer(spec, kind).items()
        }

    def _argument(self, name: str, shape: Shape) -> Instruction:
        self.parameters.append(self.graph.parameter(name, shape, len(self.parameters)))
        return self.parameters[-1]

    def _shard(self, name: str, weight: Stored, rows: int | None = None) -> Tensor:
        ways = self.spec.weight_shards if len(weight.axes) > 1 else 1
        sizes = zip(weight.axes, weight.dims, strict=True)
        dims = [size // ways if axis == "d" else size for axis, size in sizes]
        shape = Shape(weight.dtype, (rows, *dims) if rows else tuple(dims))
        return Tensor(self._argument(name, shape), f"L{weight.axes}" if rows else weight.axes)

    def _finish(self, donated: Values, results: Values) -> Module:
        aliases = (f"{{{n}}}: ({each.payload}, {{}}, may-alias)" for n, each in enumerate(donated))
        if donated:
            self.graph.module.attributes["input_output_alias"] = f"{{ {', '.join(aliases)} }}"
        return self.graph.finish(self.parameters, self.graph.tuple_of(results))

    def _gradients(self, values: Values, tokens: Instruction, targets: Instruction) -> Values:
        """Compute this device's share of the loss, and then each weight's gradient."""
        weights = {
            n: Tensor(x, each.axes)
            for (n, each), x in zip(self.weights.items(), values, strict=True)
        }
        ends = Vocabulary(self.spec, tape := Tape(self.graph, self.spec.policy))
        x = ends.embed(Tensor(tokens, "bs"), weights["embedding"])
        x = run_leading_layers(self.spec, tape, x, weights)
        if self.spec.grid.pp > 1 and self.spec.pipeline != "gpipe":
            loss = Tensor(run_one_f_one_b(self.spec, tape, x, weights, targets), "")
        else:
            x = (
                run_gpipe(self.spec, tape, x, weights)
                if self.spec.grid.pp > 1
                else run_layers(self.spec, tape, x, weights)[0]
            )
            loss = ends.loss(x, weights, Tensor(targets, "bs"))
            tape.send(loss, self.graph.number(1, loss.value))
        tape.backward()
        return [loss.value, *map(tape.gradient_of, weights.values())]

    def train(self) -> Module:
        spec, graph, turns = self.spec, self.graph, self.spec.accumulation or 1
        graph.phase = FORWARD
        weights = [each.value for each in self.weights.values()]
        updates = [
            Update(spec, graph, w.value, spec.replica_axes(w.axes, not name.startswith(LAYER)))
            for name, w in self.weights.items()
        ]
        states = [
            [self._argument(f"{kind}.{x.weight.name}", Shape(dtype, x.state_dims)) for x in updates]
            for kind, dtype in spec.optimizer_state.items()
        ]
        count, rows = turns, spec.local_batch // spec.grid.pp
        if spec.is_megatron:
            count = turns * spec.pipeline_microbatches
            rows = spec.local_batch // spec.pipeline_microbatches
        shape = Shape("s32", (count, rows, spec.local_sequence))
        data = [self._argument(name, shape) for name in ("tokens", "targets")]

        def accumulate(turn: Instruction, state: Values) -> tuple[Values, Values]:
            sums, fixed = state[: len(weights) + 1], state[len(weights) + 1 :]
            more = self._gradients(fixed[2:], graph.row(fixed[0], turn), graph.row(fixed[1], turn))
            with graph.during(BACKWARD):
                sums = [graph.added(*pair) for pair in zip(sums, more, strict=True)]
            return [*sums, *fixed], []

        if spec.is_megatron:
            loss, *gradients = Microbatches(spec, graph, self.weights).gradients(*data)
        elif turns > 1:
            zeros = [
                graph.constant(0, "f32"),
                *(graph.zeros(x, spec.optimizer_dtype) for x in weights),
            ]
            loss, *gradients = graph.loop(
                "accumulation", turns, [*zeros, *data, *weights], accumulate
            )[0][: len(zeros)]
        else:
            loss, *gradients = self._gradients(
                weights, *(graph.reshape(x, shape.dims[1:]) for x in data)
            )
        with graph.during(OPTIMISER):
            updated = [
                update.apply(gradient, state)
                for update, gradient, *state in zip(updates, gradients, *states, strict=True)
            ]
        loss = graph.collective("all-reduce", loss, list(graph.sizes))
        return self._finish(
            [*weights, *chain(*states)], [*chain(*zip(*updated, strict=True)), loss]
        )

    def _start(self, length: int) -> tuple[Vocabulary, Tensor]:
        ends = Vocabulary(self.spec, Tape(self.graph, self.spec.policy, is_training=False))
        tokens = self._argument("tokens", Shape("s32", (self.spec.local_batch, length)))
        return ends, ends.embed(Tensor(tokens, "bs"), self.weights["embedding"])

    def _last_token(self, x: Instruction) -> Instruction:
        length = x.shape.dims[1]
        return sliced(self.graph, x, length - 1, length, 1)

    def prefill(self) -> Module:
        """Write the step that fills the cache and gives the logits of the last token."""
        ends, x = self._start(self.spec.local_sequence)
        x, caches = run_layers(self.spec, ends.tape, x, self.weights)
        last = self._last_token(x.value)
        splitting = ["cp", "tp"] if self.spec.sequence_parallel else ["cp"]
        last = self._last_token(self.graph.collective("all-gather", last, splitting, 1))
        return self._finish(
            [],
            [
                *(each.value for each in caches),
                ends.logits(Tensor(last, x.axes), self.weights).value,
            ],
        )

    def decode(self) -> Module:
        """Write the step that adds a token to each sequence, in the last place of a full cache."""
        ends, x = self._start(1)
        decoder, donated, updated = Decoder(self.spec, ends.tape), [], []
        for block in self.spec.stack.blocks:
            held = [
                self._argument(f"{group.prefix}.{name}", shape)
                for group in block
                for name, shape in decoder.cache_shapes(group).items()
            ]
            x, caches = decoder.run(block, x, self.weights, held)
            donated += held
            updated += caches
        return self._finish(donated, [*updated, ends.logits(x, self.weights).value])
