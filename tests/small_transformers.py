"""Small generated transformers, and a step of one under the evaluator."""

import math
import re
from functools import cache

import numpy as np
import pytest

import hlosim
from hlosim.scenarios.models.catalogue import MODELS
from hlosim.scenarios.models.transformer import Mesh, Transformer
from hlosim.scenarios.workloads.transformer.programs import generate

UNFUSED_F32 = {"attention": "unfused", "compute_dtype": "f32"}
"""The evaluator cannot run flash attention, and f32 leaves little rounding to allow for."""
GROUPED = {"layers": 2, "d_model": 8, "d_ffn": 12, "heads": 4, "kv_heads": 2, "vocab": 10}
GROUPED |= {"sequence": 3, "batch": 8}
EXACT = GROUPED | UNFUSED_F32
TINY = {"d_model": 4, "d_ffn": 6, "heads": 2, "vocab": 6, "sequence": 4, "batch": 4} | UNFUSED_F32
EXPERTS = {"experts": 2, "experts_per_token": 2, "d_expert": 4, "shared_experts": 1}
"""Every token visits every expert, since even queues depend on how the batch is split."""
DENSE_FIRST = TINY | EXPERTS | {"layers": 4, "expert_layers": {"start": 1}}
ALTERNATING = TINY | EXPERTS | {"layers": 5, "expert_layers": {"start": 1, "step": 2}}
WINDOWS = TINY | {"layers": 5, "window": 2, "full_attention_layers": {"start": 1, "step": 2}}
LLAMA = MODELS["llama3-8b"] | {"sequence": 4096, "batch": 16}


def spec_of(sizes, **changes):
    return Transformer.model_validate(sizes | changes)


def named(name, **changes):
    return spec_of(MODELS[name] | {"sequence": 16384, "batch": 256}, **changes)


def simulated(**changes):
    return hlosim.simulate(generate(spec_of(LLAMA, **{"mesh": {"fsdp": 8}} | changes)), "h100")


class Step:
    """Runs a generated module on whole weights and data, which it cuts up as the mesh says.

    A weight's key is its layer, or None, and its name. Every layout of a model gets the same ones.
    """

    def __init__(self, spec):
        self.spec, self.module, random = spec, generate(spec), np.random.default_rng(0)
        shapes = {(None, name): w for name, w in spec.outer_weights(Mesh()).items()}
        for n, kind in enumerate(spec.layer_kinds):
            shapes |= {(n, name): w for name, w in spec.layer_weights(Mesh(), kind).items()}
        self.weights = {key: random.normal(0.1, 0.4, w.dims) for key, w in shapes.items()}
        self.data = random.integers(0, spec.vocab, (2, spec.batch, spec.sequence))
        sizes = spec.grid.sizes
        self.places = [dict(zip(sizes, at, strict=True)) for at in np.ndindex(*sizes.values())]

    def _part(self, array, dimension, mesh_axes, place):
        for axis in mesh_axes:
            array = np.split(array, self.spec.grid.sizes[axis], dimension)[place[axis]]
        return array

    def _shard(self, array, axes, place):
        copies = self.spec.grid.tp // self.spec.kv
        if copies > 1 and "n" in axes:  # the devices that hold one head share out its queries
            head, copy = divmod(place["tp"], copies)
            array = array.take([head], axes.index("n"))
            array = np.split(array, copies, axes.index("g"))[copy] if "g" in axes else array
        cuts = {"e": ["ep"], "f": ["tp"], "v": ["tp"], "n": ["tp"] if copies < 2 else []}
        cuts["d"] = self.spec.weight_axes if axes != "d" else []
        for dimension, axis in enumerate(axes):
            array = self._part(array, dimension, cuts.get(axis, []), place)
        return array

    def _shards(self, weights, place):
        """Yield a device's part of each weight, and the mesh axes along which that is the same."""
        spec, stack = self.spec, self.spec.stack
        for name, w in spec.outer_weights(Mesh()).items():
            yield self._shard(weights[None, name], w.axes, place), spec.replica_axes(w.axes, True)
        for prefix, kind, rows in stack.groups:
            is_leading = "leading" in prefix
            numbers = range(spec.layers) if is_leading else stack.stages[place["pp"]]
            for name, w in spec.layer_weights(Mesh(), kind).items():
                layers = [
                    np.zeros(w.dims) if numbers[row] is None else weights[numbers[row], name]
                    for row in rows
                ]
                parts = np.stack([self._shard(each, w.axes, place) for each in layers])
                own = parts if spec.loop == "scan" else parts[0]
                yield own, spec.replica_axes(w.axes, is_leading)

    def shards(self, weights, place):
        """List a device's part of each weight in the parameters' order, with zeros for filler."""
        return [own for own, _ in self._shards(weights, place)]

    def optimiser_shards(self, weights, place):
        """List the part of each weight for which a device has Adam's state."""
        parts = []
        for own, replicas in self._shards(weights, place):
            ways = math.prod(self.spec.grid.sizes[axis] for axis in replicas)
            is_split = self.spec.shard_optimizer and ways > 1
            flat = np.pad(own.ravel(), (0, -own.size % ways))
            parts.append(self._part(flat, 0, replicas, place) if is_split else own)
        return parts

    def tokens(self, place):
        """List a device's tokens, and in training its targets."""
        rows = self._part(self.data, 1, ["pp", "dp", "fsdp", "ep"], place)
        rows = rows[: 2 if self.spec.task == "train" else 1, :, place["cp"] :: self.spec.grid.cp]
        return [each.reshape(self.module.entry.parameters[-1].shape.dims) for each in rows]

    def arguments(self, place, weights=None):
        """List a device's arguments for prefill, or for the first step of training."""
        weights = weights or self.weights
        parts = self.optimiser_shards(weights, place) if self.spec.task == "train" else []
        masters = parts if self.spec.optimizer_dtype != self.spec.stored_dtype else []
        moments = map(np.zeros_like, parts * 2)
        return [*self.shards(weights, place), *moments, *masters, *self.tokens(place)]

    def run(self, weights=None):
        return hlosim.evaluate(self.module, [self.arguments(x, weights) for x in self.places])

    def train(self, weights=None):
        """Give the loss, and each device's gradients, which Adam's first moment has a tenth of."""
        results, count = self.run(weights), len(self.shards(self.weights, self.places[0]))
        losses = [float(each[-1]) for each in results]
        assert losses == pytest.approx(losses[:1] * len(losses), 1e-6)
        return losses[0], [[10 * x for x in each[count : 2 * count]] for each in results]


def written_out(model):
    """Give the loss and the gradients of one device that runs one layer after another."""
    return _written_out(spec_of(model, loop="unrolled"))


@cache
def _written_out(spec):
    step = Step(spec)
    loss, (gradients,) = step.train()
    return loss, dict(zip(step.weights, gradients, strict=True))


def without_rounding(module):
    """Give the same program with f32 in place of each narrower type. Its scales stay."""
    return hlosim.parse(re.sub(r"\b(bf16|f16|f8e4m3fn|f8e5m2)\[", "f32[", str(module)))


def assert_gradients_of_one_device(model, layout):
    """Train the model in this layout, check it, and return the step."""
    expected_loss, expected = written_out(model)
    step = Step(spec_of(model, **layout))
    if step.spec.compute_dtype != "f32":
        step.module = without_rounding(step.module)
    loss, gradients = step.train()
    assert loss == pytest.approx(expected_loss, 1e-5)
    for place, own in zip(step.places, gradients, strict=True):
        wanted = step.optimiser_shards(expected, place)
        for parameter, *pair in zip(step.module.entry.parameters, own, wanted, strict=False):
            np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-5, err_msg=parameter.name)
    return step


def slopes(model, names, distance):
    """Move the weights of each name along their gradient. Yield its length and the loss's slope."""
    step, gradients = Step(spec_of(model)), written_out(model)[1]
    for name in names:
        own = {key: each for key, each in gradients.items() if key[1] == name}
        length = math.hypot(*map(np.linalg.norm, own.values()))
        up, down = (
            step.train(step.weights | {k: step.weights[k] + by * x for k, x in own.items()})[0]
            for by in (distance / length, -distance / length)
        )
        yield name, length, (up - down) / (2 * distance)
