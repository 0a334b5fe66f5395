"""Small transformers whose layers differ, and a training step of one under the evaluator."""

import numpy as np
import pytest

import hlosim
from hlosim.scenarios.settings.models import MODELS
from hlosim.scenarios.settings.transformer import Mesh, Transformer
from hlosim.scenarios.workloads.transformer.programs import generate

TINY = {"d_model": 4, "d_ffn": 6, "heads": 2, "vocab": 6, "sequence": 4, "batch": 4}
TINY |= {"attention": "unfused", "compute_dtype": "f32"}
EXPERTS = {"experts": 2, "experts_per_token": 2, "d_expert": 4, "shared_experts": 1}
DENSE_FIRST = TINY | EXPERTS | {"layers": 4, "expert_layers": {"start": 1}}
ALTERNATING = TINY | EXPERTS | {"layers": 5, "expert_layers": {"start": 1, "step": 2}}
WINDOWS = TINY | {"layers": 5, "window": 2, "full_attention_layers": {"start": 1, "step": 2}}


def spec_of(sizes, **changes):
    return Transformer.model_validate(sizes | changes)


def named(name, **changes):
    return spec_of(MODELS[name] | {"sequence": 16384, "batch": 256}, **changes)


class Step:
    """Runs a module on the weights of each of the model's layers, with zeros for filler."""

    def __init__(self, spec):
        self.spec, self.module, random = spec, generate(spec), np.random.default_rng(0)
        shapes = {(None, name): w for name, w in spec.outer_weights(Mesh()).items()}
        for n, kind in enumerate(spec.layer_kinds):
            shapes |= {(n, name): w for name, w in spec.layer_weights(Mesh(), kind).items()}
        self.weights = {key: random.normal(0.1, 0.4, w.dims) for key, w in shapes.items()}
        self.data = random.integers(0, spec.vocab, (2, spec.batch, spec.sequence))
        sizes = spec.grid.sizes
        self.places = [dict(zip(sizes, at, strict=True)) for at in np.ndindex(*sizes.values())]

    def shards(self, weights, place):
        """List one device's part of every weight, in the order of the module's parameters."""
        spec, stack = self.spec, self.spec.stack

        def cut(array, axes):
            cuts = dict.fromkeys("nfv", "tp") | {"e": "ep", "d": "fsdp" if axes != "d" else None}
            for d, axis in enumerate(map(cuts.get, axes)):
                array = np.split(array, spec.grid.sizes[axis], d)[place[axis]] if axis else array
                if axis == "fsdp" and "cp" in spec.weight_axes:
                    array = np.split(array, spec.grid.cp, d)[place["cp"]]
            return array

        own = [cut(weights[None, name], w.axes) for name, w in spec.outer_weights(Mesh()).items()]
        for prefix, kind, rows in stack.groups:
            numbers = range(spec.layers) if "leading" in prefix else stack.stages[place["pp"]]
            for name, w in spec.layer_weights(Mesh(), kind).items():
                layers = [
                    np.zeros(w.dims) if numbers[row] is None else weights[numbers[row], name]
                    for row in rows
                ]
                parts = np.stack([cut(each, w.axes) for each in layers])
                own.append(parts if spec.loop == "scan" else parts[0])
        return own

    def train(self, weights=None):
        """The loss, and each device's gradients, which Adam's first moment holds a tenth of."""
        grid, arguments = self.spec.grid, []
        for number, place in enumerate(self.places):
            own = self.shards(weights or self.weights, place)
            peers = grid.cp * grid.tp
            rows = np.split(self.data, grid.devices // peers, 1)[number // peers]
            rows = rows[..., place["cp"] :: grid.cp]
            data = rows.reshape(2, *self.module.entry.parameters[-1].shape.dims)
            arguments.append([*own, *map(np.zeros_like, own * 2), *data])
        results = hlosim.evaluate(self.module, arguments)
        return float(results[0][-1]), [
            [10 * x for x in r[len(own) : 2 * len(own)]] for r in results
        ]


def written_out(model):
    """The loss and the gradients of one device that runs one layer after another."""
    step = Step(spec_of(model, loop="unrolled"))
    loss, (gradients,) = step.train()
    return loss, dict(zip(step.weights, gradients, strict=True))


def assert_gradients_of_one_device(model, changes):
    """Train the model in this arrangement, check it, and return the step."""
    expected_loss, expected = written_out(model)
    step = Step(spec_of(model, **changes))
    loss, gradients = step.train()
    assert loss == pytest.approx(expected_loss, 1e-5)
    for place, own in zip(step.places, gradients, strict=True):
        for got, wanted in zip(own, step.shards(expected, place), strict=True):
            np.testing.assert_allclose(got, wanted, rtol=1e-3, atol=1e-5)
    return step
